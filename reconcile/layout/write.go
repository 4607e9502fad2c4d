package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// HAProxy reads a folder's *.cfg files in order of name, so operators' files sort after the profiles.
const (
	configFile   = "00-pacer.cfg"
	backendsLink = "90-pacer-backends.cfg"
)

// trustedFile lists the addresses of outer balancers.
const trustedFile = "pacer-trusted.list"

// stateDir holds everything in the folder that changes while pacer runs.
const stateDir = "pacer-state"

// factsFile holds the layout table. It belongs with the configuration, so the state only links to it:
// the Data Plane API reaches the maps of one folder alone.
const factsFile = "pacer-layout.map"

// CertificateList is HAProxy's name for pacer's certificate list.
const CertificateList = stateDir + "/certificates.list"

// Map returns HAProxy's name for a table. It is also the file's path within the folder, so the
// folder can be mounted anywhere.
func Map(table haproxy.Table) string {
	return stateDir + "/" + string(table) + ".map"
}

// Section returns the name of the defaults section that backends of a profile are made from.
func Section(profile app.Profile) string {
	return "pacer-" + profile.String()
}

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
	if err == nil {
		text, err = withRecord(text, config.Flags)
	}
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
	state.shortenSettings()
	state.backends.addSpares(facts)
	if config.Certificates != nil {
		state.certificates = config.Certificates
	}
	state.takeCertificates(dir, state.certificates, config.hasDefaultCertificate())
	configs, _, err := configFiles(dir)
	if err := errors.Join(err, state.takeDeclared(configs)); err != nil {
		return err
	}

	if err := state.write(dir, state.files()); err != nil {
		return err
	}
	// The configuration comes last, so that it never names a file that is missing.
	extras, err := config.extraFiles()
	if err != nil {
		return err
	}
	for name, content := range extras {
		if err := renameio.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			return err
		}
	}
	err = errors.Join(
		renameio.Symlink(filepath.Join(stateDir, backendsFile), filepath.Join(dir, backendsLink)),
		renameio.WriteFile(filepath.Join(dir, factsFile), renderMap(facts), 0o644),
		renameio.WriteFile(filepath.Join(dir, configFile), text, 0o644),
	)
	// What an earlier configuration has left does no harm if it stays.
	for _, name := range []string{trustedFile, certs.BlankName} {
		if err == nil && extras[name] == nil {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
	if err == nil && !config.hasDefaultCertificate() {
		_ = os.Remove(filepath.Join(dir, certs.DefaultName))
	}
	return err
}

// extraFiles returns, by name, the small files that the configuration names.
func (c Config) extraFiles() (files map[string][]byte, err error) {
	files = map[string][]byte{}
	for _, prefix := range c.TrustedProxies {
		files[trustedFile] = fmt.Appendln(files[trustedFile], prefix.Masked())
	}
	if c.hasDefaultCertificate() {
		files[defaultList] = []byte(certs.DefaultName + " !*\n")
	} else {
		files[defaultList] = []byte(certs.BlankName + " !*\n")
		files[certs.BlankName], err = blankCertificate()
	}
	return files, err
}

// shortenSettings brings the entries of format 1 up to date.
func (s *state) shortenSettings() {
	for service, value := range s.tables[haproxy.Services] {
		owner := s.tables[haproxy.Owners][entry.Settings.Backend.Of(value)]
		if strings.HasPrefix(entry.Owner.Profile.Of(owner), string(app.HTTP)) {
			s.tables[haproxy.Services][service] = entry.Shorten(value)
		}
	}
}

func (s *state) dropFreeSpares() {
	for name := range s.backends {
		if strings.HasPrefix(name, haproxy.SparePrefix) && s.tables[haproxy.Owners][name] == "" {
			delete(s.backends, name)
		}
	}
}
