package layout

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// Warm is a [haproxy.Mirror] that keeps the backends, maps and certificates of a folder from
// [Write] current. It only writes files: nothing asks HAProxy to read them.
type Warm struct {
	dir string
	// What the last good Save was made from, and what it wrote.
	snapshot *haproxy.Snapshot
	stamp    string
	digests  map[string][sha256.Size]byte
}

// NewWarm checks that dir was made by [Write].
func NewWarm(dir string) (*Warm, error) {
	if _, err := os.Readlink(filepath.Join(dir, stateDir)); err != nil {
		return nil, fmt.Errorf("%w: give a folder that \"pacer config --out\" wrote, with its symbolic links intact", err)
	}
	return &Warm{dir: dir}, nil
}

// Save brings the folder up to date. If it fails, the last good copy stays in force.
func (w *Warm) Save(snapshot *haproxy.Snapshot) error {
	folder, err := lock(w.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	configs, stamp, err := configFiles(w.dir)
	if err != nil || snapshot == w.snapshot && stamp == w.stamp {
		return err
	}
	facts, err := os.ReadFile(filepath.Join(w.dir, factsFile))
	if err != nil {
		return err
	}
	s, layout := stateOf(snapshot), parseMap(facts)
	s.backends.addSpares(layout)
	s.takeCertificates(w.dir, snapshot.Certificates, layout[entry.DefaultCertFact] == "true")
	if err := s.takeDeclared(configs); err != nil {
		return err
	}

	files := s.files()
	digests := map[string][sha256.Size]byte{}
	for name, content := range files {
		digests[name] = sha256.Sum256(content)
	}
	if stamp != w.stamp || !maps.Equal(digests, w.digests) {
		if err := s.write(w.dir, files); err != nil {
			return err
		}
	}
	w.snapshot, w.stamp, w.digests = snapshot, stamp, digests
	return nil
}

func stateOf(snapshot *haproxy.Snapshot) state {
	s := newState()
	s.rulesIDs = snapshot.RulesIDs
	for _, backend := range snapshot.Backends {
		s.backends.add(backend)
	}
	for _, backend := range snapshot.Declared {
		s.declared[backend.Name] = serverLines(backend)
	}
	for key, value := range snapshot.Entries {
		if entries, ok := s.tables[key.Table]; ok {
			entries[key.Name] = value
		}
	}
	return s
}
