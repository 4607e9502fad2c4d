package dumplock

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

// inOwnProgram returns a lock for which no folder can be locked.
func inOwnProgram(process string) Lock {
	lock := New(process)
	lock.folders = []string{"/nonexistent"}
	return lock
}

func canDelete(lock Lock) bool {
	end, ok := lock.BeginDeleting()
	if ok {
		end()
	}
	return ok
}

func TestADeletionGivesWayUntilTheLastDumpEnds(t *testing.T) {
	lock := inOwnProgram(t.Name())
	endFirst, _ := lock.BeginDump(t.Context())
	endSecond, _ := lock.BeginDump(t.Context())
	endFirst()
	if canDelete(lock) {
		t.Error("a deletion began during a dump")
	}
	if !canDelete(inOwnProgram("another HAProxy")) {
		t.Error("the dump of one HAProxy holds up another")
	}
	endSecond()
	if !canDelete(lock) {
		t.Error("a deletion gave way after the dumps")
	}
}

func TestADumpWaitsForADeletionButNotForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := inOwnProgram(t.Name())
		endDeleting, _ := lock.BeginDeleting()
		begun := make(chan func(), 1)
		go func() {
			end, _ := lock.BeginDump(t.Context())
			begun <- end
		}()
		synctest.Wait()
		if len(begun) > 0 {
			t.Fatal("a dump began during a deletion")
		}
		if canDelete(lock) {
			t.Error("a deletion overtook a dump that waits")
		}
		endDeleting()
		(<-begun)()
	})
}

func TestADumpThatGivesUpLeavesNoMark(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := inOwnProgram(t.Name())
		endDeleting, _ := lock.BeginDeleting()
		defer endDeleting()
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		for ctx, want := range map[context.Context]error{t.Context(): errDeleting, cancelled: context.Canceled} {
			_, err := lock.BeginDump(ctx)
			if !errors.Is(err, want) || !canDelete(lock) {
				t.Errorf("got %v, want %v and a free lock", err, want)
			}
		}
	})
}
