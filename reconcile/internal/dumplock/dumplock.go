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
