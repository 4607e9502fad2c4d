package haproxytest

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// fingerprint is all that a reload, or the preparation for one, would change.
type fingerprint struct {
	process string
	files   map[string][sha256.Size]byte
}

// NoReload proves that nothing has reloaded HAProxy since Start, Reload or Restart last returned:
// the same process answers, with the same start time, and the files at the top of the
// configuration folder are the same, but for the certificates that pacer saves there.
func (h *Instance) NoReload() error {
	now, err := h.fingerprint()
	if err != nil {
		return err
	}
	if now.process != h.baseline.process {
		return fmt.Errorf("HAProxy was reloaded: it was %s, and is %s", h.baseline.process, now.process)
	}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(now.files)), maps.Keys(h.baseline.files)) {
		if now.files[name] != h.baseline.files[name] {
			return fmt.Errorf("the configuration file %s has changed", name)
		}
	}
	return nil
}

func (h *Instance) rebase() (err error) {
	h.baseline, err = h.fingerprint()
	return err
}

func (h *Instance) fingerprint() (fingerprint, error) {
	info, err := h.Info()
	if err != nil {
		return fingerprint{}, err
	}
	running, err := h.processes()
	if err != nil {
		return fingerprint{}, err
	}
	if info["Pid"] != strconv.Itoa(running.workers[0]) {
		return fingerprint{}, fmt.Errorf("HAProxy is being reloaded: worker %s answered, not %d", info["Pid"], running.workers[0])
	}
	entries, err := os.ReadDir(h.options.Dir)
	if err != nil {
		return fingerprint{}, err
	}
	files := map[string][sha256.Size]byte{}
	for _, entry := range entries {
		mutable := slices.ContainsFunc(append([]string{"pacer-cert.*", "pacer-ca.*"}, h.options.Mutable...), func(pattern string) bool {
			matches, _ := filepath.Match(pattern, entry.Name())
			return matches
		})
		if mutable || !entry.Type().IsRegular() {
			continue
		}
		text, err := os.ReadFile(filepath.Join(h.options.Dir, entry.Name()))
		if err != nil {
			return fingerprint{}, err
		}
		files[entry.Name()] = sha256.Sum256(text)
	}
	process := fmt.Sprintf("process %s, started at %s after %s reloads", info["Pid"], info["Start_time_sec"], running.reloads)
	return fingerprint{process, files}, nil
}
