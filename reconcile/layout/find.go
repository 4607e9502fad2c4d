package layout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// Folders makes the mirrors of one pacer, and keeps two of them from sharing a folder. The zero value is ready for use.
type Folders struct {
	// keepers has the mirror of each folder.
	keepers sync.Map
}

// Named returns a mirror for a folder that [Write] has made. Unless isLocal is set, its HAProxy may read that
// from another machine.
func (f *Folders) Named(dir string, isLocal bool) (*Warm, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		_, err = os.Readlink(filepath.Join(dir, stateDir))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: give a folder that \"pacer config --out\" wrote, with its symbolic links intact", err)
	}
	w := &Warm{folders: f, named: dir, isLocal: isLocal}
	f.keepers.Store(dir, w)
	return w, nil
}

// Found returns a mirror for the folder that HAProxy has started from. If mayBeRemote is set, a folder
// that this machine lacks is no fault.
func (f *Folders) Found(mayBeRemote bool) *Warm {
	return &Warm{folders: f, mayBeRemote: mayBeRemote, isLocal: true}
}

// locate returns the path of a process's folder, or "" if that is not known. The path by which HAProxy read it
// may be one of a container. So that counts only if the same configuration is there, as in a copy of the folder.
func locate(snapshot *haproxy.Snapshot) string {
	recorded := snapshot.Layout[folderFact]
	for _, file := range snapshot.ConfigFiles {
		if !filepath.IsAbs(file) || filepath.Base(file) != configFile {
			continue
		}
		text, err := os.ReadFile(filepath.Join(filepath.Dir(file), factsFile))
		if err == nil && parseMap(string(text))[folderFact] == recorded {
			return filepath.Dir(file)
		}
	}
	return unescapePath(recorded)
}

// find returns "" if there is no folder to keep.
func (w *Warm) find() (string, error) {
	switch {
	case w.named != "":
		return w.named, nil
	case len(w.running.Layout) == 0:
		return "", nil
	}
	if w.located == "" {
		w.located = locate(&w.running)
	}
	dir := w.located
	_, err := os.Lstat(filepath.Join(dir, factsFile))
	if errors.Is(err, fs.ErrNotExist) && w.mayBeRemote {
		return "", nil
	} else if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("HAProxy's folder %s is not here, so nothing is saved there: "+
			"mount it, reload HAProxy from its new place, or give --warm-dir its path or \"off\"", dir)
	}
	if keeper, _ := w.folders.keepers.LoadOrStore(dir, w); keeper != w {
		return "", fmt.Errorf("the folder %s is kept for another --haproxy: give each HAProxy a folder with a path of its own", dir)
	}
	return dir, nil
}
