package layout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// scanInterval is the least time between two looks at the operator's files, unless one is known to have changed.
const scanInterval = 500 * time.Millisecond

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

// Found returns a mirror for the folder that HAProxy's configuration records. If mayBeRemote is set, a folder
// that this machine lacks is no fault.
func (f *Folders) Found(mayBeRemote bool) *Warm {
	return &Warm{folders: f, mayBeRemote: mayBeRemote, isLocal: true}
}

// Warm is a [haproxy.Mirror] that keeps the backends, maps and certificates of a folder from
// [Write] current. It only writes files: nothing asks HAProxy to read them.
type Warm struct {
	folders              *Folders
	named                string
	isLocal, mayBeRemote bool
	// isFollowing is set by Watch. It marks a pacer that keeps running, on a system that tells who opens a file.
	isFollowing atomic.Bool
	// isEdited is set if a file has changed since the last scan.
	isEdited atomic.Bool

	// process is the one that runs, and loaded its layout table.
	process haproxy.Process
	loaded  map[string]string
	// state is nil until a whole snapshot has come. isWhole is set if one has since the last save.
	state   *state
	isWhole bool

	// dir is the folder that the rest is about.
	dir string
	// sources is nil if it must be read again, and isSaved is unset until a save has been made from it.
	sources   *sources
	isSaved   bool
	stamp     string
	scannedAt time.Time
	writer    writer
	// last is the name of this mirror's last save, and seen that of the latest of any at the last look.
	last, seen string
	// report has what the last scan found.
	report haproxy.Folder
}

// Take implements [haproxy.Mirror].
func (w *Warm) Take(snapshot *haproxy.Snapshot) {
	if snapshot.Layout[formatFact] != w.loaded[formatFact] {
		w.state, w.isSaved = nil, false
	}
	if snapshot.Process.ID != w.process.ID {
		w.scannedAt = time.Time{}
	}
	w.process, w.loaded = snapshot.Process, snapshot.Layout
	switch {
	case snapshot.IsWhole:
		if w.state == nil {
			w.state, w.isSaved = newState(), false
		}
		w.isWhole = true
		w.state.takeWhole(snapshot)
	case w.state != nil:
		w.state.takeChanges(snapshot)
	}
}

// Save implements [haproxy.Mirror].
func (w *Warm) Save(ctx context.Context) haproxy.Folder { return w.visit(ctx, w.save) }

// Inspect implements [haproxy.Mirror].
func (w *Warm) Inspect(ctx context.Context) haproxy.Folder {
	return w.visit(ctx, func(ctx context.Context) error {
		if err := w.scan(ctx); err != nil {
			return err
		}
		w.examine()
		return cmp.Or(w.checkFormat(), unix.Access(w.dir, unix.W_OK))
	})
}

// visit finds the folder, does something in it, and reports on it.
func (w *Warm) visit(ctx context.Context, do func(context.Context) error) haproxy.Folder {
	dir, err := w.find()
	if dir != w.dir {
		w.folders.keepers.CompareAndDelete(w.dir, w)
		w.dir, w.sources, w.report = dir, nil, haproxy.Folder{}
	}
	if err != nil {
		return haproxy.Folder{Error: err.Error()}
	} else if dir == "" {
		return haproxy.Folder{}
	}
	err = do(ctx)
	report := w.report
	report.Dir = dir
	if err != nil {
		report.Error = fmt.Sprintf("pacer cannot save in %s: %v%s", dir, err, remedy(dir, err))
	}
	return report
}

// find returns "" if there is no folder to keep.
func (w *Warm) find() (string, error) {
	const otherwise = ", or give --warm-dir"
	dir := unescapePath(w.loaded[folderFact])
	switch {
	case w.named != "":
		return w.named, nil
	case len(w.loaded) == 0:
		return "", nil
	case dir == "":
		return "", errors.New("HAProxy's configuration is too old to record its folder, so nothing is saved there: " + app.HowToUpdate("") + otherwise)
	}
	_, err := os.Lstat(filepath.Join(dir, factsFile))
	if errors.Is(err, fs.ErrNotExist) && w.mayBeRemote {
		return "", nil
	} else if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("HAProxy's folder %s is not here, so nothing is saved there: mount it, or give --warm-dir its path or \"off\"", dir)
	}
	if keeper, _ := w.folders.keepers.LoadOrStore(dir, w); keeper != w {
		return "", fmt.Errorf("the folder %s is kept for another --haproxy: give each HAProxy a folder with a path of its own", dir)
	}
	return dir, nil
}

// remedy returns the advice for a failure, with a colon in front, or nothing.
func remedy(dir string, err error) string {
	switch {
	case errors.Is(err, fs.ErrPermission):
		name := strconv.Itoa(os.Geteuid())
		if own, err := user.LookupId(name); err == nil {
			name = own.Username
		}
		return fmt.Sprintf(`: give the folder to pacer's user, as with "chown -R %s %s"`, name, dir)
	case errors.Is(err, syscall.EROFS):
		return ": mount it for writing or, under systemd, add it to the unit's ReadWritePaths"
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return ": make room on its disk"
	case errors.Is(err, errLocked):
		return `: find that process with "lslocks", and end it`
	case errors.Is(err, errOtherFormat):
		return ""
	default:
		return `: check the folder and its disk, or write it again with "pacer config"`
	}
}

func (w *Warm) save(ctx context.Context) error {
	folder, err := lock(ctx, w.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	// "pacer config" makes a save too, so another writer's is a reason to look at the files.
	latest := latestSave(w.dir)
	isTimeToScan := w.isEdited.Swap(false) || time.Since(w.scannedAt) >= scanInterval
	if isTimeToScan || latest != w.seen || w.sources == nil {
		if err := w.scan(ctx); err != nil {
			return err
		}
	}
	if isTimeToScan {
		w.scannedAt = time.Now()
		w.examine()
		defer w.sweep(time.Now().Add(-keepSaves))
	}
	w.seen = latest
	if err := w.checkFormat(); err != nil {
		return err
	}
	err = w.writeIfDue(latest)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		w.writer.forget()
		w.sweep(time.Now())
		err = w.writeIfDue(latest)
	}
	return err
}

// sweep keeps the saves that are to be used again. It opens none of their files, unless a certificate has gone.
func (w *Warm) sweep(before time.Time) {
	spared := w.writer.names()
	for i := 0; w.state != nil && i < len(w.state.certificates); i++ {
		spared = append(spared, w.state.certificates[i].Name)
	}
	sweep(w.dir, before, spared)
}

// scan reads the sources again if they have changed.
func (w *Warm) scan(ctx context.Context) error {
	files, stamp, err := listOwnFiles(w.dir)
	if err != nil {
		return err
	}
	line := haproxy.ParseVersion(w.process.Version)
	// A new process may be of another line, which refuses other text.
	stamp += fmt.Sprint(line)
	if w.sources != nil && stamp == w.stamp {
		return nil
	}
	w.sources, err = readSources(ctx, w.dir, files, line)
	if err != nil {
		w.sources = nil
	}
	w.stamp, w.isSaved, w.scannedAt = stamp, false, time.Time{}
	return err
}

// examine brings the report up to date.
func (w *Warm) examine() {
	w.report.PendingReload, w.report.Problems = nil, w.sources.problems
	if len(w.loaded) > 0 {
		w.report.PendingReload = w.sources.pendingReload(w.dir, w.loaded, w.process.Started)
	}
	if w.state != nil {
		w.report.Problems = slices.Concat(w.sources.problems, content{w.state, w.sources}.ignoredLines())
	}
}

var errOtherFormat = errors.New("the folder has another format")

// checkFormat fails unless the folder's rules can read the entries of the process.
func (w *Warm) checkFormat() error {
	format, running := w.sources.facts[formatFact], w.loaded[formatFact]
	switch {
	case format != "1" && format != haproxy.LayoutFormat:
		return fmt.Errorf("%w, %q, than this pacer knows: upgrade pacer", errOtherFormat, format)
	case running != "" && running != format:
		return fmt.Errorf("%w, %s, than the running HAProxy's %s: reload HAProxy", errOtherFormat, format, running)
	default:
		return nil
	}
}

// writeIfDue takes the name of the latest save. It leaves alone one of another pacer's until there is news,
// or the two would overwrite each other without end.
func (w *Warm) writeIfDue(latest string) error {
	c := content{w.state, w.sources}
	if c.state == nil {
		return w.renewCopies()
	}
	if !w.isSaved {
		w.writer.forget()
	}
	if w.writer.readers == nil && w.isLocal && w.isFollowing.Load() {
		w.writer = writer{readers: &readers{}}
	}
	if w.isWhole || !w.isSaved {
		if err := c.saveCertificates(w.dir); err != nil {
			return err
		}
	}
	isLost := !exists(filepath.Join(w.dir, stateDir, backendsFile))
	isDue := len(c.changed) > 0 || !w.isSaved || isLost || w.isWhole && latest != w.last
	// A quiet moment serves to make the saves that the next changes are written into.
	for isQuiet := !isDue && latest == w.last; isDue || isQuiet && w.writer.isShort(); isDue = false {
		name, err := w.writer.write(w.dir, c)
		if err != nil {
			return err
		}
		w.last, w.seen = name, name
	}
	w.isSaved, w.isWhole = true, false
	return nil
}

// renewCopies fits the folder's own last save to the operator's files. It is for as long as HAProxy's state is not known.
func (w *Warm) renewCopies() error {
	if w.isSaved {
		return nil
	}
	saved, _ := os.ReadFile(filepath.Join(w.dir, Map(haproxy.Layout)))
	info, err := os.Stat(filepath.Join(w.dir, stateDir, backendsFile))
	if err == nil && info.Mode() == w.sources.access.mode && maps.Equal(parseMap(string(saved)), w.sources.layout()) {
		w.isSaved = true
		return nil
	}
	s, err := readState(w.dir)
	if err != nil {
		return err
	}
	c := content{s, w.sources}
	if err := c.saveCertificates(w.dir); err != nil {
		return err
	}
	_, err = new(writer).write(w.dir, c)
	w.isSaved = err == nil
	return err
}

// IsWarm reports whether an HAProxy that starts from a folder is filled.
func IsWarm(dir string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, Map(entry.FilledKey.Table)))
	return parseMap(string(text))[entry.FilledKey.Name] != ""
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}
