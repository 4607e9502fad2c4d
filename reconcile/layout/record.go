package layout

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/certs"
)

// The record is a comment at the end of the configuration. A file of its own could be left behind by
// a crash, or by an older pacer, and would then describe another configuration.
const (
	recordHeading = "\n# The flags that \"pacer config --update\" keeps. The digest of the lines above is "
	flagPrefix    = "# --"
)

// Record says how a folder's configuration was written.
type Record struct {
	// Format is as [haproxy.LayoutFormat].
	Format string
	// Flags is [Config.Flags]. Format 1 recorded none, so there it has those that the files show.
	Flags map[string]json.RawMessage
	// Digest differs between two configurations that HAProxy would read differently.
	Digest string
	// IsEdited is set if somebody has changed the file, so that the flags may no longer describe it.
	IsEdited bool
	// Edit describes the first change, if that is known.
	Edit string
}

// ReadRecord fails with [io/fs.ErrNotExist] if the folder has no configuration.
func ReadRecord(dir string) (Record, error) {
	text, err := os.ReadFile(filepath.Join(dir, configFile))
	if err != nil {
		return Record{}, err
	}
	facts, err := os.ReadFile(filepath.Join(dir, olderFactsFile))
	if errors.Is(err, fs.ErrNotExist) {
		facts, err = os.ReadFile(filepath.Join(dir, factsFile))
	}
	if err != nil {
		return Record{}, err
	}
	return parseRecord(strings.ReplaceAll(string(text), "\r\n", "\n"), parseMap(string(facts)))
}

func parseRecord(text string, facts map[string]string) (Record, error) {
	config, comment, isRecorded := strings.Cut(text, recordHeading)
	r := Record{Format: facts[formatFact], Flags: map[string]json.RawMessage{}, Digest: certs.Digest([]byte(config))}
	if !isRecorded && r.Format == "1" {
		return r, r.recoverFormat1(config, facts)
	} else if !isRecorded {
		return r, fmt.Errorf("%s has no record of its flags", configFile)
	}
	written, comment, _ := strings.Cut(comment, "\n")
	r.IsEdited = written != r.Digest
	for line := range strings.Lines(comment) {
		flag, isFlag := strings.CutPrefix(strings.TrimSpace(line), flagPrefix)
		name, value, _ := strings.Cut(flag, " ")
		switch {
		case !isFlag:
			r.IsEdited = r.IsEdited || flag != ""
		case !json.Valid([]byte(value)):
			return r, fmt.Errorf("%s has a damaged record of --%.40s", configFile, name)
		default:
			r.Flags[name] = json.RawMessage(value)
		}
	}
	return r, nil
}

// withRecord appends the flags, if there are any, to a configuration.
func withRecord(config []byte, flags map[string]json.RawMessage) ([]byte, error) {
	if len(flags) == 0 {
		return config, nil
	}
	text := bytes.NewBuffer(fmt.Appendln(config, recordHeading+certs.Digest(config)))
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		text.WriteString(flagPrefix + name + " ")
		if !userPattern.MatchString(name) || json.Compact(text, flags[name]) != nil {
			return nil, fmt.Errorf("the flag %.40q cannot be recorded: give it a plain name, and a value in JSON", name)
		}
		text.WriteByte('\n')
	}
	return text.Bytes(), nil
}
