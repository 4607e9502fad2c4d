package layout

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
)

// sources is what a save takes from the rest of the folder: the configuration, and the operator's files.
type sources struct {
	// facts is the layout table that "pacer config" wrote.
	facts  map[string]string
	spares blocks
	// own has the *.cfg files, and the *.declared ones as they are to be copied, in order of name.
	own []*ownFile
	// defines names the backends of those.
	defines  map[string]bool
	access   access
	problems []app.Problem
}

// ownFile is a configuration file that is no part of a save.
type ownFile struct {
	name, text string
	backends   []declaredBackend
	// version changes whenever HAProxy would read the file differently.
	version string
	// info is nil for a file that is about to be written.
	info      fs.FileInfo
	changedAt time.Time
	// err says why it cannot be read.
	err error
}

func (f *ownFile) isDeclared() bool { return filepath.Ext(f.name) == declaredExtension }

func (f *ownFile) isPrivate() bool { return f.info != nil && f.info.Mode()&0o004 == 0 }

func (f *ownFile) findVersion() string {
	if f.text == "" && f.err != nil {
		return certs.Digest(fmt.Append(nil, f.info.Size(), f.info.ModTime().UnixNano()))
	}
	config, _, _ := strings.Cut(f.text, recordHeading)
	return certs.Digest([]byte(config))
}

// listOwnFiles finds the files that HAProxy reads or that pacer copies, but does not read them. The stamp
// changes when one of them does, or the facts, and when another file of the operator's comes or goes.
func listOwnFiles(dir string) (files []*ownFile, stamp string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		isConfig := filepath.Ext(name) == ".cfg" && name != backendsLink && name != frontendsLink
		isRead := isConfig || filepath.Ext(name) == declaredExtension || name == factsFile
		if name[0] == '.' || strings.HasPrefix(name, certs.Prefix) {
			continue
		} else if !isRead {
			stamp += name + "\n"
			continue
		}
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		f := &ownFile{name: name, info: info, changedAt: changeTime(filepath.Join(dir, name))}
		stamp += fmt.Sprintln(name, info.Size(), f.changedAt.UnixNano())
		if name != factsFile {
			files = append(files, f)
		}
	}
	return files, stamp, err
}

// changeTime returns when a file's content, name or mode last changed. Unlike the time of modification,
// no copy or move carries it over.
func changeTime(file string) time.Time {
	var stat unix.Stat_t
	_ = unix.Stat(file, &stat) // A file that has gone has the oldest time.
	return time.Unix(stat.Ctim.Unix())
}

func (f *ownFile) read(dir string) {
	text, err := os.ReadFile(filepath.Join(dir, f.name))
	f.text, f.err = string(text), err
	if f.isDeclared() && err == nil {
		f.text, _, f.err = transform.String(unicode.BOMOverride(transform.Nop), f.text)
		f.text = textToCopy(f.text)
	}
}

// readSources reads the listed files of a folder.
func readSources(ctx context.Context, dir string, files []*ownFile, line haproxy.Version) (*sources, error) {
	facts, err := os.ReadFile(filepath.Join(dir, factsFile))
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(filepath.Join(dir, factsFile))
	if err != nil {
		return nil, err
	}
	for _, f := range files {
		f.read(dir)
	}
	s := &sources{facts: parseMap(string(facts)), own: files, access: accessIn(dir).forCopyOf(info)}
	return s, s.prepare(ctx, dir, line)
}

// prepare works out the rest from the facts and the files. The line is that of the HAProxy that is to start.
func (s *sources) prepare(ctx context.Context, dir string, line haproxy.Version) error {
	if err := s.keepGoodCopies(ctx, dir, line); err != nil {
		return err
	}
	s.spares, s.defines = spareSections(s.facts), map[string]bool{}
	for _, f := range s.own {
		f.backends, f.version = parseBackends(f.text), f.findVersion()
		for _, backend := range f.backends {
			s.defines[backend.name] = true
		}
		if f.isDeclared() {
			s.access = s.access.forCopyOf(f.info)
		}
		if f.isDeclared() && isInPrivateFolder(dir, f.name) {
			s.access = s.access.forSecret()
		}
	}
	return nil
}

// keepGoodCopies gives each *.declared file that HAProxy would refuse the text of its last copy. One that has
// no copy yet is left out.
func (s *sources) keepGoodCopies(ctx context.Context, dir string, line haproxy.Version) error {
	var copies map[string]string
	isSettled := map[*ownFile]bool{}
	for {
		f, reason := findRefusal(ctx, dir, line, s.own, isSettled)
		if f == nil {
			return nil
		}
		if copies == nil {
			saved, err := os.ReadFile(filepath.Join(dir, stateDir, backendsFile))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			_, text := cutCopies(string(saved))
			copies = parseCopies(text)
			// The last copy may be of a file that was more private.
			last, _ := os.Stat(filepath.Join(dir, stateDir, backendsFile))
			s.access = s.access.forCopyOf(last)
		}
		outcome := "keeps its last copy"
		f.text, isSettled[f] = copies[f.name], true
		if f.text == "" {
			outcome = "is not copied"
			s.own = slices.DeleteFunc(s.own, func(other *ownFile) bool { return other == f })
		}
		s.problems = append(s.problems, app.Problemf("", app.BackendRefused, "%q %s, as HAProxy might not start with it: %s", f.name, outcome, reason))
	}
}

// Keys of the layout table that say what a process has loaded.
const (
	// folderFact is the folder's path.
	folderFact = "folder"
	// configFact is a digest of all that "pacer config" wrote, and flagFact begins the key of each flag's digest.
	configFact = "config"
	flagFact   = "flag."
	// fileFact begins the key of each file's version. Only a save has those.
	fileFact = "file."
)

// escapePath makes a path one word of ASCII, as an entry must be.
func escapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

func unescapePath(word string) string {
	path, _ := url.PathUnescape(word)
	return path
}

// versions returns that of each file, by name.
func (s *sources) versions() map[string]string {
	versions := map[string]string{}
	for _, f := range s.own {
		versions[f.name] = f.version
	}
	return versions
}

// layout returns the layout table of a save.
func (s *sources) layout() map[string]string {
	table := maps.Clone(s.facts)
	for _, f := range s.own {
		table[fileFact+escapePath(f.name)] = f.version
	}
	return table
}

// savesLike reports whether two sources give the same save. Either may be nil.
func (s *sources) savesLike(other *sources) bool {
	return s != nil && other != nil && s.access == other.access && maps.Equal(s.layout(), other.layout())
}

// findMissing says which of pacer's own files the folder lacks, if any. HAProxy starts without a link, and serves nothing.
func findMissing(dir string) string {
	for _, name := range append([]string{configFile, backendsLink, frontendsLink, internalFile}, policyAndLuaFiles()...) {
		if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
			return fmt.Sprintf(`%s lacks %s, so a new HAProxy would not serve: run "pacer config --update --out %[1]s"`, dir, name)
		}
	}
	return ""
}
