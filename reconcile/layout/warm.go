package layout

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

// Warm is a [reconcile.Mirror] that keeps the backends, maps and certificates of a folder from
// [Write] current. It only writes files: nothing asks HAProxy to read them.
type Warm struct {
	dir string
	// What the last good Save was made from, and what it wrote.
	snapshot *reconcile.Snapshot
	stamp    string
	digest   []byte
}

// NewWarm checks that dir was made by [Write].
func NewWarm(dir string) (*Warm, error) {
	if _, err := os.Readlink(filepath.Join(dir, stateDir)); err != nil {
		return nil, fmt.Errorf("%w: give a folder that \"pacer config --out\" wrote, with its symbolic links intact", err)
	}
	return &Warm{dir: dir}, nil
}

// Save brings the folder up to date. If it fails, the last good copy stays in force.
func (w *Warm) Save(snapshot *reconcile.Snapshot) error {
	configs, stamp, err := w.configFiles()
	if err != nil || snapshot == w.snapshot && stamp == w.stamp {
		return err
	}
	declared, err := declaredIn(configs)
	if err != nil {
		return err
	}
	facts, err := os.ReadFile(filepath.Join(w.dir, factsFile))
	if err != nil {
		return err
	}
	s := w.stateOf(snapshot)
	s.backends.addSpares(parseMap(facts))
	// HAProxy would not start with a backend defined twice, and the operator's comes first.
	for _, name := range declared {
		delete(s.backends, name)
		delete(s.tables[reconcile.Owners], name)
	}

	files := s.files()
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_, _ = fmt.Fprintf(hash, "%s %d %s", name, len(files[name]), files[name])
	}
	digest := hash.Sum(nil)
	if stamp != w.stamp || !slices.Equal(digest, w.digest) {
		if err := s.write(w.dir, files); err != nil {
			return err
		}
	}
	w.snapshot, w.stamp, w.digest = snapshot, stamp, digest
	return nil
}

func (w *Warm) stateOf(snapshot *reconcile.Snapshot) state {
	s := newState()
	for _, backend := range snapshot.Backends {
		s.backends.add(backend)
	}
	for key, value := range snapshot.Entries {
		if entries, ok := s.tables[key.Table]; ok {
			entries[key.Name] = value
		}
	}
	for _, certificate := range snapshot.Certificates {
		if certificate.PEM != nil || exists(filepath.Join(w.dir, certificate.Name)) {
			s.certificates = append(s.certificates, certificate)
		}
	}
	return s
}

// configFiles lists the configuration files that pacer does not keep, with a stamp that changes
// when one of them does.
func (w *Warm) configFiles() (files []string, stamp string, err error) {
	entries, err := os.ReadDir(w.dir)
	for _, entry := range entries {
		name := entry.Name()
		if filepath.Ext(name) != ".cfg" || name == backendsLink || strings.HasPrefix(name, ".") {
			continue
		}
		file := filepath.Join(w.dir, name)
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			files = append(files, file)
			stamp += fmt.Sprintln(name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return files, stamp, err
}

var declaration = regexp.MustCompile(`(?m)^[ \t]*(?:backend|listen)[ \t]+["']?([\w.:-]+)`)

func declaredIn(files []string) ([]string, error) {
	var names []string
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		for _, match := range declaration.FindAllSubmatch(text, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names, nil
}
