package reconcile

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/faultlog"
	"github.com/pacer/pacer/reconcile/wake"
)

const (
	// saveInterval is how soon a failed save is tried again, and an operator's new file is noticed.
	saveInterval = time.Second
	// saveRest follows each save, so that a burst of changes shares a few.
	saveRest = 10 * time.Millisecond
	// slowStart is longer than HAProxy takes to start, but for a rare one.
	slowStart = 5 * time.Second
	// stuckSave is how long a save may take before the folder counts as out of date.
	stuckSave = 15 * time.Second
)

// saver feeds a [haproxy.Mirror] on a goroutine of its own, so that a slow disk delays no pass.
type saver struct {
	mirror haproxy.Mirror
	log    zerolog.Logger
	faults *faultlog.Log
	wake   wake.Signal
	// willCatchUp is set for a pacer that keeps running, and so sends a new process what its save lacks.
	willCatchUp bool
	// last and census are the worker's, and describe what it has handed over. last has only the process.
	last   haproxy.Snapshot
	census census
	// authorities are those of the last whole snapshot.
	authorities *certs.Authorities

	mu     sync.Mutex
	drafts []*draft
	// isBusy is set from a post until the end of the save that has it.
	isBusy bool
	folder haproxy.Folder
	// savingSince is zero between saves. unsavedAt is the last time that the folder may have differed from the process.
	savingSince, unsavedAt time.Time
}

func newSaver(mirror haproxy.Mirror, log zerolog.Logger) *saver {
	return &saver{mirror: mirror, log: log, wake: wake.NewSignal(), faults: faultlog.New(log, zerolog.WarnLevel, "saving the warm state")}
}

// startSaver starts the worker's saver, if it has one. Stop returns once all that was handed over is saved.
// onStart, unless it is nil, is called whenever an HAProxy begins to read the folder.
func (w *worker) startSaver(ctx context.Context, onStart func()) (stop func()) {
	if w.saver == nil {
		return func() {}
	}
	// The last save must come after the last pass.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	w.saver.willCatchUp = onStart != nil
	running.Go(func() { w.saver.run(ctx, onStart) })
	return func() {
		w.handOverFarewell()
		cancel()
		running.Wait()
	}
}

// post has a draft saved at once, or a reload would bring back dead tasks, and access that has been taken away.
func (s *saver) post(d *draft) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.IsWhole {
		s.drafts = nil
	}
	s.drafts, s.last = append(s.drafts, d), haproxy.Snapshot{Process: d.Process, Layout: d.Layout, ConfigFiles: d.ConfigFiles}
	s.isBusy = true
	s.wake.Raise()
}

// run saves until ctx ends, and then once more.
func (s *saver) run(ctx context.Context, onStart func()) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watched, stopWatching := "", func() {}
	defer func() { stopWatching() }()
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()

	for isLast := false; !isLast; {
		select {
		case <-ctx.Done():
			isLast = true
		case <-ticker.C:
		case <-s.wake:
		}
		dir, hadNews := s.save(context.WithoutCancel(ctx))
		if dir != watched && onStart != nil {
			stopWatching()
			watching, stop := context.WithCancel(ctx)
			watched, stopWatching = dir, stop
			watcher.Go(func() { s.mirror.Watch(watching, dir, onStart, s.wake.Raise) })
		}
		if hadNews {
			wake.Sleep(ctx, saveRest)
		}
	}
}

// save returns the folder's path, and whether anything had been handed over.
func (s *saver) save(ctx context.Context) (dir string, hadNews bool) {
	s.mu.Lock()
	drafts := s.drafts
	s.drafts, s.savingSince = nil, time.Now()
	s.mu.Unlock()

	for _, d := range drafts {
		s.mirror.Take(d.finish())
	}
	folder := s.mirror.Save(ctx)
	s.logNews(s.setFolder(folder), folder)
	return folder.Dir, len(drafts) > 0
}

// inspect finds the state of the folder, and changes nothing.
func (s *saver) inspect(ctx context.Context, d *draft) {
	s.mirror.Take(d.finish())
	s.setFolder(s.mirror.Inspect(ctx))
}

func (s *saver) setFolder(folder haproxy.Folder) (last haproxy.Folder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isBusy || folder.Error != "" || folder.LacksServers || len(folder.PendingReload) > 0 {
		s.unsavedAt = time.Now()
	}
	s.isBusy = len(s.drafts) > 0
	last, s.folder, s.savingSince = s.folder, folder, time.Time{}
	return last
}

func (s *saver) logNews(last, now haproxy.Folder) {
	var err error
	if now.Error != "" {
		err = errors.New(now.Error)
	}
	s.faults.Note(err)
	if now.Dir != last.Dir && now.Dir != "" {
		s.log.Info().Str("folder", now.Dir).Msg("keeping the folder warm")
	}
	if len(now.PendingReload) > 0 && !slices.Equal(now.PendingReload, last.PendingReload) {
		s.log.Warn().Msg(now.DescribePending())
	}
	logProblems(s.log, last.Problems, now.Problems)
}

// isSettled reports whether the folder has matched the process for longer than a start takes. The saver may be nil.
func (s *saver) isSettled() bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.isBusy && s.folder.Dir != "" && time.Since(s.unsavedAt) > slowStart
}

// report returns the state of the folder, or nil if there is none to keep. The saver may be nil.
func (s *saver) report() *haproxy.Folder {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	folder := s.folder
	if !s.savingSince.IsZero() && time.Since(s.savingSince) > stuckSave {
		folder.Error = fmt.Sprintf("a save has taken over %s: check the disk of HAProxy's folder", stuckSave)
	}
	if reflect.ValueOf(folder).IsZero() {
		return nil
	}
	return &folder
}
