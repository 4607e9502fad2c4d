package layout

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pacer/pacer/reconcile/wake"
)

// Watch implements [haproxy.Mirror]. Any program that opens the configuration passes for an HAProxy.
func (w *Warm) Watch(ctx context.Context, dir string, onStart, onEdit func()) {
	w.isFollowing.Store(true)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	watchers.Go(func() { follow(ctx, filepath.Join(dir, configFile), unix.IN_OPEN, onStart) })
	follow(ctx, dir, unix.IN_CLOSE_WRITE|unix.IN_MOVE|unix.IN_DELETE, func() {
		w.isEdited.Store(true)
		onEdit()
	})
}

// follow calls notify after some kinds of event at a path, until ctx ends.
func follow(ctx context.Context, path string, mask uint32, notify func()) {
	events := newEvents()
	if events == nil {
		return
	}
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	// The watch is renewed after each event, since that may have replaced the file.
	for buffer := make([]byte, 4096); ; notify() {
		for addWatch(events, path, mask|unix.IN_DELETE_SELF|unix.IN_MOVE_SELF) == 0 {
			if !wake.Sleep(ctx, time.Second) {
				return
			}
		}
		if _, err := events.Read(buffer); err != nil {
			return
		}
	}
}

// newEvents returns nil if this user has too many already.
func newEvents() *os.File {
	descriptor, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(descriptor), "inotify")
}

// addWatch returns the watch's handle, or zero.
func addWatch(events *os.File, path string, mask uint32) (handle int) {
	control(events, func(descriptor int) { handle, _ = unix.InotifyAddWatch(descriptor, path, mask) })
	return max(handle, 0)
}

// control does nothing if the file is nil or closed.
func control(events *os.File, use func(descriptor int)) {
	if raw, err := events.SyscallConn(); err == nil {
		_ = raw.Control(func(descriptor uintptr) { use(int(descriptor)) })
	}
}

// readers tells whether anything has opened a file of a save. The zero value is ready for use.
type readers struct{ events *os.File }

// watch returns a handle on a folder, or zero if it cannot be watched.
func (r *readers) watch(dir string) (handle int) {
	if r.events == nil {
		r.events = newEvents()
	}
	return addWatch(r.events, dir, unix.IN_ALL_EVENTS|unix.IN_ONESHOT)
}

// release ends a watch, and reports whether its folder has been left alone. The first event would have
// ended the watch already, so the events themselves are only thrown away.
func (r *readers) release(handle int) (isUntouched bool) {
	if handle == 0 {
		return false
	}
	control(r.events, func(descriptor int) {
		_, err := unix.InotifyRmWatch(descriptor, uint32(handle))
		isUntouched = err == nil
		_, _ = unix.Read(descriptor, make([]byte, 1024))
	})
	return isUntouched
}
