package layout

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

const (
	backendsFile = "backends.cfg"
	// generationPrefix begins the names of the folders that stateDir links to.
	generationPrefix = "." + stateDir + "-"
)

// state is the part of the folder that changes while pacer runs.
type state struct {
	backends sections
	// declared holds the server lines of the operator's backends, and copies the *.declared files with those lines.
	declared sections
	copies   []byte
	// rulesIDs has the id that each of those backends had when it got its servers, if that named access rules.
	rulesIDs     map[string]int
	tables       map[haproxy.Table]map[string]string
	certificates []haproxy.Certificate
	defaultPEM   []byte
}

func newState() state {
	s := state{backends: sections{}, declared: sections{}, tables: map[haproxy.Table]map[string]string{}}
	for _, table := range haproxy.Tables() {
		if table != haproxy.Layout {
			s.tables[table] = map[string]string{}
		}
	}
	return s
}

// lock keeps other writers out of the folder until the result is closed. Without it, one would sweep
// away the generation that another is about to link to.
func lock(dir string) (io.Closer, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", dir, err), folder.Close())
	}
	return folder, nil
}

// readState returns the folder's state, which is empty in a new folder.
func readState(dir string) (state, error) {
	var failures []error
	read := func(name string) []byte {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
		return text
	}
	s := newState()
	own, copies, _ := bytes.Cut(read(path.Join(stateDir, backendsFile)), []byte(declaredHeading))
	s.backends, s.declared = parseSections(own), parseCopies(copies)
	s.rulesIDs = parseRulesIDs(copies)
	for table := range s.tables {
		s.tables[table] = parseMap(read(Map(table)))
	}
	s.certificates = parseList(read(CertificateList))
	return s, errors.Join(failures...)
}

func (s *state) dropBackend(name string) {
	delete(s.backends, name)
	delete(s.tables[haproxy.Owners], name)
}

// files returns the content of stateDir by file name.
func (s *state) files() map[string][]byte {
	files := map[string][]byte{backendsFile: append(s.backends.render(), s.copies...), path.Base(CertificateList): renderList(s.certificates)}
	for table, entries := range s.tables {
		files[path.Base(Map(table))] = renderMap(entries)
	}
	return files
}

// write fills a new generation and then swaps one link, so that a reader, or a crash, finds either
// all of the old state or all of the new.
func (s *state) write(dir string, files map[string][]byte) (err error) {
	generation, err := os.MkdirTemp(dir, generationPrefix)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(generation))
		}
	}()
	if err := os.Chmod(generation, 0o755); err != nil {
		return err
	}
	if err := os.Symlink(path.Join("..", factsFile), filepath.Join(generation, path.Base(Map(haproxy.Layout)))); err != nil {
		return err
	}
	for name, content := range files {
		if err := renameio.WriteFile(filepath.Join(generation, name), content, 0o644, renameio.WithTempDir(generation)); err != nil {
			return err
		}
	}
	if err := s.writeCertificates(dir); err != nil {
		return err
	}

	// An HAProxy that is starting right now may still be reading the last generation.
	keep := []string{filepath.Base(generation)}
	if last, err := os.Readlink(filepath.Join(dir, stateDir)); err == nil {
		lastList, _ := os.ReadFile(filepath.Join(dir, CertificateList))
		keep = append(append(keep, last), strings.Fields(string(lastList))...)
	}
	if err := renameio.Symlink(filepath.Base(generation), filepath.Join(dir, stateDir)); err != nil {
		return err
	}
	for _, certificate := range s.certificates {
		keep = append(keep, certificate.Name)
	}
	sweep(dir, keep)
	return nil
}

// sweep removes old generations and certificates. What it cannot remove, the next sweep tries again.
func sweep(dir string, keep []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		isOurs := strings.HasPrefix(name, generationPrefix) || strings.HasPrefix(name, certs.Prefix)
		if isOurs && !slices.Contains(keep, name) {
			_ = os.RemoveAll(filepath.Join(dir, name))
		}
	}
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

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
