// Package dumplock keeps deletions in an HAProxy apart from its dumps of servers, across all the
// pacers of a machine.
//
// HAProxy pauses a dump whenever its buffer is full, even for a fast reader. Many releases crash if
// the server that the dump has reached is deleted meanwhile. No command lists a large backend exactly
// without a pause, and a lock kept in HAProxy would make every read a change.
//
// Each side sets its own mark and then looks for the other's, so at least one sees the other. A dump
// then waits, since a deletion is short. A deletion gives way, since a dump can last as long as its
// reader likes. Dumps may overlap each other, and so may deletions.
package dumplock

import (
	"context"
	"errors"
	"hash/fnv"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile/wake"
)

const (
	// patience is how long a dump waits. A pacer gives up on a silent HAProxy in the same time.
	patience = 10 * time.Second
	// A waiting dump looks again after firstPause, and doubles that up to longestPause.
	firstPause, longestPause = 100 * time.Microsecond, 4 * time.Millisecond
)

var errDeleting = errors.New("a pacer on this machine has been deleting servers for " + patience.String() +
	", and reading them meanwhile could crash this HAProxy release: check that no pacer is suspended, and that HAProxy answers")

// Lock is the lock of one HAProxy process.
type Lock struct {
	folders           []string
	dumping, deleting mark
}

// New returns the lock of the process with this id. It holds among the programs that have the same
// root folder, or that see one of the folders given. Nothing is written in them.
func New(process string, folders ...string) Lock {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(process))
	// A mark is a position in a file, so it must not be negative.
	first := mark(hash.Sum64()>>3) * 2
	return Lock{folders: append([]string{"/"}, folders...), dumping: first, deleting: first + 1}
}

// BeginDump waits for deletions that are under way, and keeps new ones out until end is called.
func (l Lock) BeginDump(ctx context.Context) (end func(), err error) {
	held := hold(l.dumping, l.folders)
	deadline := time.Now().Add(patience)
	for pause := firstPause; held.sees(l.deleting); pause = min(2*pause, longestPause) {
		wake.Sleep(ctx, pause)
		err = ctx.Err()
		if err == nil && time.Now().After(deadline) {
			err = errDeleting
		}
		if err != nil {
			held.release()
			return nil, err
		}
	}
	return held.release, nil
}

// BeginDeleting keeps dumps out until end is called. It fails at once if one is open.
func (l Lock) BeginDeleting() (end func(), ok bool) {
	held := hold(l.deleting, l.folders)
	if held.sees(l.dumping) {
		held.release()
		return nil, false
	}
	return held.release, true
}

// mark says that a dump, or a deletion, is under way in one HAProxy process.
type mark int64

// own counts the marks that this program holds. It keeps the program's own goroutines apart even
// where no folder takes a lock.
var own = struct {
	sync.Mutex
	count map[mark]int
}{count: map[mark]int{}}

// holder holds one mark.
type holder struct {
	mark mark
	// folders show the mark to other programs.
	folders []markedFolder
}

// hold leaves out a folder that cannot be locked: that is no reason to stop serving.
func hold(m mark, paths []string) holder {
	own.Lock()
	own.count[m]++
	own.Unlock()
	h := holder{mark: m}
	for _, path := range paths {
		folder, err := markFolder(path, m)
		if err == nil {
			h.folders = append(h.folders, folder)
		}
	}
	return h
}

// sees reports whether anyone holds another mark.
func (h holder) sees(other mark) bool {
	own.Lock()
	isHeldHere := own.count[other] > 0
	own.Unlock()
	return isHeldHere || slices.ContainsFunc(h.folders, func(folder markedFolder) bool { return folder.has(other) })
}

func (h holder) release() {
	for _, folder := range h.folders {
		folder.release(h.mark)
	}
	own.Lock()
	defer own.Unlock()
	own.count[h.mark]--
	if own.count[h.mark] == 0 {
		delete(own.count, h.mark)
	}
}
