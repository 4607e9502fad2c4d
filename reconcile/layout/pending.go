package layout

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// pendingReload names the flags and files of a folder that differ from those that a process has loaded.
// Loaded is its layout table, and versions is from [sources.loadedVersions].
func (s *sources) pendingReload(loaded, versions map[string]string) []string {
	flags, files := s.pendingFlags(loaded), differingKeys(versions, s.versions())
	if len(flags) > 0 {
		files = slices.DeleteFunc(files, func(name string) bool { return name == configFile })
	}
	return append(flags, files...)
}

// pendingFlags returns the name of the configuration's file, if that has changed and no flag has.
func (s *sources) pendingFlags(loaded map[string]string) (flags []string) {
	isChanged := false
	for _, key := range differingKeys(loaded, s.facts) {
		flag, isFlag := strings.CutPrefix(key, flagFact)
		switch {
		case isFlag:
			flags = append(flags, "--"+flag)
		case !isFlag && key != folderFact && !strings.HasPrefix(key, fileFact):
			isChanged = true
		}
	}
	switch {
	case !isChanged:
		return nil
	case len(flags) == 0:
		return []string{configFile}
	default:
		return flags
	}
}

// loadedVersions returns that of each file as a process has it. The save that it started from is exact for the
// copies. HAProxy reads a *.cfg file itself, and has the present text if that was there when it started.
func (s *sources) loadedVersions(dir string, loaded map[string]string, started time.Time) map[string]string {
	versions := map[string]string{}
	for key, version := range loaded {
		if word, isFile := strings.CutPrefix(key, fileFact); isFile {
			versions[unescapePath(word)] = version
		}
	}
	present := s.versions()
	for _, name := range differingKeys(versions, present) {
		changedAt := changeTime(dir) // That tells of a file that has gone.
		if at := slices.IndexFunc(s.own, func(f *ownFile) bool { return f.name == name }); at >= 0 {
			changedAt = s.own[at].changedAt
		}
		isExact := filepath.Ext(name) == declaredExtension
		if !isExact && !changedAt.After(started) {
			versions[name] = present[name]
		}
	}
	return versions
}

// unreadable reports those of some files that pacer cannot read. It cannot leave their backends out of its own.
func (s *sources) unreadable(names []string) (problems []app.Problem) {
	for _, f := range s.own {
		if f.err != nil && !f.isDeclared() && slices.Contains(names, f.name) {
			problems = append(problems, app.Problemf("", app.BackendRefused,
				"pacer cannot read %q, and HAProxy will not start if that defines a backend that pacer has made: let pacer's user read it, or check with \"haproxy -c\"", f.name))
		}
	}
	return problems
}

// differingKeys returns them in order.
func differingKeys(a, b map[string]string) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	keys = slices.DeleteFunc(keys, func(key string) bool { return a[key] == b[key] })
	slices.Sort(keys)
	return slices.Compact(keys)
}
