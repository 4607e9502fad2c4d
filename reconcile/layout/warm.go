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
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

const (
	// scanInterval is the least time between two looks at the operator's files, unless one is known to have changed.
	scanInterval = 500 * time.Millisecond
	// recheckInterval is how often the *.declared files are checked again, since a file that they name may come or go.
	recheckInterval = time.Minute
)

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

	// running describes the process, and has none of its state.
	running haproxy.Snapshot
	// located is the path of its folder, and versions those of the files that it has loaded. Both are found once.
	located  string
	versions map[string]string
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
	if snapshot.Process.ID != w.running.Process.ID {
		w.scannedAt, w.located, w.versions = time.Time{}, "", nil
	}
	w.running = haproxy.Snapshot{Process: snapshot.Process, Layout: snapshot.Layout, ConfigFiles: snapshot.ConfigFiles}
	switch {
	case snapshot.IsWhole:
		if w.state == nil {
			w.state, w.isSaved = newState(), false
		}
		w.isWhole, w.scannedAt = true, time.Time{}
		w.state.takeWhole(snapshot)
		if snapshot.LacksCertificates {
			w.state.offered = listedCertificates(w.dir)
		}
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
		w.dir, w.sources, w.isSaved, w.report = dir, nil, false, haproxy.Folder{}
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
	case errors.Is(err, errOtherFormat), errors.Is(err, errNoLink):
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
	if w.state != nil {
		for _, file := range slices.Concat(w.state.certificates, w.state.neededAuthorities()) {
			spared = append(spared, file.Name)
		}
	}
	sweep(w.dir, before, spared)
}

// scan reads the sources again if they have changed.
func (w *Warm) scan(ctx context.Context) error {
	if exists(filepath.Join(w.dir, olderFactsFile)) {
		w.sources = nil
		return fmt.Errorf("%w, an older one: %s", errOtherFormat, app.HowToUpgrade)
	}
	files, stamp, err := listOwnFiles(w.dir)
	if err != nil {
		return err
	}
	line := haproxy.ParseVersion(w.running.Process.Version)
	// A new process may be of another line, which refuses other text.
	stamp += fmt.Sprint(line)
	if slices.ContainsFunc(files, (*ownFile).isDeclared) {
		stamp += fmt.Sprint(time.Now().Truncate(recheckInterval).Unix())
	}
	if w.sources != nil && stamp == w.stamp {
		return nil
	}
	last := w.sources
	w.sources, err = readSources(ctx, w.dir, files, line)
	if err != nil {
		w.sources = nil
	}
	w.isSaved = w.isSaved && last.savesLike(w.sources)
	w.stamp, w.scannedAt = stamp, time.Time{}
	return err
}

// examine brings the report up to date.
func (w *Warm) examine() {
	s, loaded := w.sources, w.running.Layout
	w.report = haproxy.Folder{Problems: s.problems, Error: findMissing(w.dir)}
	if len(loaded) > 0 {
		if w.versions == nil {
			w.versions = s.loadedVersions(w.dir, loaded, w.running.Process.Started)
		}
		w.report.PendingReload = s.pendingReload(loaded, w.versions)
	}
	if w.state != nil {
		c := content{w.state, s}
		w.report.LacksServers = !c.hasAllServers()
		w.report.Problems = slices.Concat(s.problems, c.ignoredLines())
	}
	if w.running.Process.Can.AddBackends {
		w.report.Problems = slices.Concat(w.report.Problems, s.unreadable(w.report.PendingReload))
	}
}

var errOtherFormat = errors.New("the folder has another format")

// checkFormat fails if a later pacer has written the folder.
func (w *Warm) checkFormat() error {
	if format := w.sources.facts[formatFact]; format != haproxy.LayoutFormat {
		return fmt.Errorf("%w, %q, than this pacer knows: upgrade pacer", errOtherFormat, format)
	}
	return nil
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
