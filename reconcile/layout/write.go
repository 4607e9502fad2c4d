package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/pacer/pacer/reconcile"
)

// HAProxy reads a folder's *.cfg files in order of name, so operators' files sort after the profiles.
const (
	configFile   = "00-pacer.cfg"
	backendsLink = "90-pacer-backends.cfg"
)

// Write makes dir a folder that "haproxy -f dir" starts from. Unless the configuration says to
// overwrite, it fails with [fs.ErrExist] if one of its files is there already.
func Write(dir string, config Config) error {
	if err := config.Validate(); err != nil {
		return err
	}
	for _, name := range []string{configFile, backendsLink, stateDir, factsFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil && !config.Overwrite {
			return fmt.Errorf("%s: %w", filepath.Join(dir, name), fs.ErrExist)
		}
	}
	text, err := renderConfig(config)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	folder, err := lock(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	state, err := readState(dir)
	if err != nil {
		return err
	}
	facts := config.facts()
	state.dropFreeSpares()
	state.backends.addSpares(facts)
	if config.Certificates != nil {
		state.certificates = config.Certificates
	}
	configs, _, err := configFiles(dir)
	if err := errors.Join(err, state.takeDeclared(configs)); err != nil {
		return err
	}

	if err := state.write(dir, state.files()); err != nil {
		return err
	}
	return errors.Join(
		renameio.Symlink(filepath.Join(stateDir, backendsFile), filepath.Join(dir, backendsLink)),
		renameio.WriteFile(filepath.Join(dir, factsFile), renderMap(facts), 0o644),
		renameio.WriteFile(filepath.Join(dir, configFile), text, 0o644),
	)
}

func (s *state) dropFreeSpares() {
	for name := range s.backends {
		if strings.HasPrefix(name, reconcile.SparePrefix) && s.tables[reconcile.Owners][name] == "" {
			delete(s.backends, name)
		}
	}
}
