package layout

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// state is what a save holds of one HAProxy. It is kept as text, so that a change renders only itself.
type state struct {
	// backends has the section of each backend that pacer has made or claimed.
	backends blocks
	declared map[string]declaredServers
	tables   map[haproxy.Table]*blocks
	// offered are HAProxy's certificates, and certificates those of them that the folder has.
	offered, certificates []haproxy.Certificate
	// authorities are those that the servers may name.
	authorities []haproxy.Certificate
	// defaultDigest is that of the folder's default certificate, if it has one.
	defaultDigest string
	// changed is what differs from the last save.
	changed changes
}

// changes names, by file, the keys of some blocks.
type changes map[string]map[string]bool

func (c changes) add(file string, keys ...string) {
	for _, key := range keys {
		if c[file] == nil {
			c[file] = map[string]bool{}
		}
		c[file][key] = true
	}
}

// declaredServers are those that pacer has added to a backend of the operator's.
type declaredServers struct {
	lines string
	// rulesID is the id that the backend had when it got them, if that named access rules.
	rulesID int
}

func newState() *state {
	s := &state{declared: map[string]declaredServers{}, tables: map[haproxy.Table]*blocks{}, changed: changes{}}
	for _, table := range haproxy.Tables() {
		if table != haproxy.Layout {
			s.tables[table] = &blocks{}
		}
	}
	return s
}

func mapFile(table haproxy.Table) string { return path.Base(Map(table)) }

// takeWhole replaces the state.
func (s *state) takeWhole(snapshot *haproxy.Snapshot) {
	var own []block
	declared, entries := map[string]declaredServers{}, map[haproxy.Table][]block{}
	for _, backend := range snapshot.Backends {
		if backend.Profile == (app.Profile{}) {
			declared[backend.Name] = declaredServers{serverLines(backend), backend.RulesID}
		} else {
			own = append(own, block{backend.Name, section(backend)})
		}
	}
	for key, value := range snapshot.Entries {
		entries[key.Table] = append(entries[key.Table], block{key.Name, value})
	}
	s.changed.add(backendsFile, s.backends.replace(own)...)
	if !maps.Equal(declared, s.declared) {
		s.changed.add(backendsFile, copiesKey)
	}
	for table, blocks := range s.tables {
		s.changed.add(mapFile(table), blocks.replace(entries[table])...)
	}
	if renderList(snapshot.Authorities) != renderList(s.authorities) {
		s.changed.add(authoritiesFile, headKey)
	}
	s.declared, s.offered, s.authorities = declared, snapshot.Certificates, snapshot.Authorities
}

// takeChanges brings the state up to date.
func (s *state) takeChanges(snapshot *haproxy.Snapshot) {
	for _, backend := range snapshot.Backends {
		last, own := s.declared[backend.Name], ""
		delete(s.declared, backend.Name)
		switch {
		case backend.IsGone:
		case backend.Profile == app.Profile{}:
			s.declared[backend.Name] = declaredServers{serverLines(backend), backend.RulesID}
		default:
			own = section(backend)
		}
		if s.backends.set(backend.Name, own) {
			s.changed.add(backendsFile, backend.Name)
		}
		if last != s.declared[backend.Name] {
			s.changed.add(backendsFile, copiesKey)
		}
	}
	for key, value := range snapshot.Entries {
		if blocks := s.tables[key.Table]; blocks != nil && blocks.set(key.Name, value) {
			s.changed.add(mapFile(key.Table), key.Name)
		}
	}
}

// readState returns the folder's last save, which is empty in a new folder.
func readState(dir string) (*state, error) {
	var failures []error
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
		return string(text)
	}
	s := newState()
	for table, blocks := range s.tables {
		for key, value := range parseMap(read(Map(table))) {
			blocks.set(key, value)
		}
	}
	own, copies := cutCopies(read(path.Join(stateDir, backendsFile)))
	for _, text := range strings.Split("\n"+own, "\n"+backendKeyword)[1:] {
		name, _, _ := strings.Cut(text, " ")
		isFreeSpare := haproxy.IsSpare(name) && s.tables[haproxy.Owners].get(name) == ""
		if !isFreeSpare {
			s.backends.set(name, backendKeyword+strings.TrimSpace(text)+"\n")
		}
	}
	s.declared, s.offered = parseCopiedServers(copies), haproxy.ParseList(read(CertificateList))
	s.authorities = haproxy.ParseList(read(path.Join(stateDir, authoritiesFile)))
	return s, errors.Join(failures...)
}
