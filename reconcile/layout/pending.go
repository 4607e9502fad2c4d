package layout

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// pendingReload names the flags and files of a folder that differ from those that a process has loaded.
// Loaded is its layout table.
func (s *sources) pendingReload(dir string, loaded map[string]string, started time.Time) []string {
	flags := s.pendingFlags(loaded)
	files := s.pendingFiles(dir, loaded, started)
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
		// A process from an earlier release's folder has recorded no flag.
		case isFlag && loaded[configFact] != "":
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

// pendingFiles goes by the versions in the save that the process started from. Those are exact for the copies
// in that save. HAProxy reads a *.cfg file itself, and has the new text if that was there when it started.
func (s *sources) pendingFiles(dir string, loaded map[string]string, started time.Time) (names []string) {
	hasVersions := loaded[fileFact+configFile] != ""
	for _, key := range differingKeys(loaded, s.layout()) {
		word, isFile := strings.CutPrefix(key, fileFact)
		if !isFile {
			continue
		}
		name, changedAt := unescapePath(word), changeTime(dir) // That tells of a file that has gone.
		if at := slices.IndexFunc(s.own, func(f *ownFile) bool { return f.name == name }); at >= 0 {
			changedAt = s.own[at].changedAt
		}
		if hasVersions && filepath.Ext(name) == declaredExtension || changedAt.After(started) {
			names = append(names, name)
		}
	}
	return names
}

// differingKeys returns them in order.
func differingKeys(a, b map[string]string) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	keys = slices.DeleteFunc(keys, func(key string) bool { return a[key] == b[key] })
	slices.Sort(keys)
	return slices.Compact(keys)
}
