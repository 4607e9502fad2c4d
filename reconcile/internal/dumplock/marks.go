package dumplock

import (
	"slices"
	"sync"
)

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
