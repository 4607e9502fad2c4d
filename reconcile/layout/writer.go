package layout

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// save is one that this pacer has written.
type save struct {
	name  string
	files map[string]*savedFile
	// behind is what has changed since.
	behind changes
	// watch is its handle among the [readers].
	watch int
}

// keptForReuse is how many saves a writer has. It uses the oldest again, which no new reader has been led to
// for two saves.
const keptForReuse = 3

// writer writes the saves of one folder. Where it can, it makes each from an earlier one that nothing has
// read, and writes only the difference.
type writer struct {
	// readers is nil unless the saves are to be used again.
	readers *readers
	// saves are the last few, oldest first.
	saves []*save
}

// names returns those of the writer's saves.
func (w *writer) names() (names []string) {
	for _, s := range w.saves {
		names = append(names, s.name)
	}
	return names
}

// forget has the next saves written in full.
func (w *writer) forget() {
	for _, s := range w.saves {
		w.readers.release(s.watch)
	}
	w.saves = nil
}

// isShort reports whether a change would have to be written in full for want of an earlier save.
func (w *writer) isShort() bool { return w.readers != nil && len(w.saves) < keptForReuse }

// write makes a new save the latest, and returns its name.
func (w *writer) write(dir string, c content) (name string, err error) {
	c.followBackends()
	for _, s := range w.saves {
		for file, keys := range c.changed {
			s.behind.add(file, slices.Collect(maps.Keys(keys))...)
		}
	}
	latest := latestSave(dir)
	number, _ := strconv.ParseInt(latest, 10, 64)
	name = strconv.FormatInt(max(number+1, time.Now().UnixNano()), 10)
	next, err := w.begin(dir, name, c.access)
	if err == nil {
		err = next.update(dir, c)
	}
	if err == nil && w.readers != nil {
		next.watch = w.readers.watch(savePath(dir, name, ""))
	}
	if err == nil {
		err = link(name, filepath.Join(dir, latestLink))
	}
	if err != nil {
		_ = os.RemoveAll(filepath.Join(dir, savesDir, name))
		return "", err
	}
	w.saves = append(w.saves, next)
	if latest == "" {
		if err := link(path.Join(latestLink, stateDir), filepath.Join(dir, stateDir)); err != nil {
			return "", err
		}
	}
	clear(c.changed)
	return name, nil
}

// begin returns the folder for a new save. It is empty, or is the oldest save under the new name.
func (w *writer) begin(dir, name string, a access) (*save, error) {
	if len(w.saves) == keptForReuse {
		oldest := w.saves[0]
		w.saves = w.saves[1:]
		if w.readers.release(oldest.watch) && os.Rename(filepath.Join(dir, savesDir, oldest.name), filepath.Join(dir, savesDir, name)) == nil {
			oldest.name, oldest.watch = name, 0
			oldest.behind.add(backendsFile, headKey)
			return oldest, nil
		}
		// That is its largest file, and an HAProxy that needs it has opened it already.
		_ = os.Remove(savePath(dir, oldest.name, backendsFile))
	}
	for _, folder := range []string{savesDir, path.Join(savesDir, name), path.Join(savesDir, name, stateDir)} {
		if err := a.makeDir(filepath.Join(dir, folder)); err != nil {
			return nil, err
		}
	}
	return &save{name: name, files: map[string]*savedFile{}, behind: changes{}}, nil
}

// update gives the save its content, and returns once that is on the disk.
func (s *save) update(dir string, c content) error {
	for name, content := range c.files(s.name) {
		if s.files[name] != nil && len(s.behind[name]) == 0 {
			continue
		}
		file, err := os.OpenFile(savePath(dir, s.name, name), os.O_WRONLY|os.O_CREATE, forOwner)
		if err != nil {
			return err
		}
		saved, behind := s.files[name], s.behind[name]
		isPatchable := saved != nil && saved.isWorthPatching(len(behind))
		if isPatchable && (saved.isPrivate || !content.hasSecret(maps.Keys(behind))) {
			err = saved.patch(file, behind, content.text)
		} else {
			s.files[name], err = rewrite(dir, file, content, c.sources)
		}
		if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	clear(s.behind)
	return nil
}

// rewrite gives a file all of its content. Who may read it is settled first, as it may have been public.
func rewrite(dir string, file *os.File, content fileContent, from *sources) (*savedFile, error) {
	access, isPrivate := from.access, content.hasSecret(content.keys)
	if isPrivate {
		access = from.accessToSecrets(dir, filepath.Base(file.Name()))
	}
	saved := &savedFile{}
	if err := cmp.Or(file.Truncate(0), access.grant(file)); err != nil {
		return saved, err
	}
	err := saved.fill(file, content.keys, content.text)
	saved.isPrivate = isPrivate
	return saved, err
}
