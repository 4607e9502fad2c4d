package dumplock

import "testing"

// A mark that is only in a folder is what another program's looks like.
func TestAMarkIsSeenThroughAnyFolderInCommon(t *testing.T) {
	shared := t.TempDir()
	lock := New(shared, shared)
	for path, isInCommon := range map[string]bool{"/": true, shared: true, t.TempDir(): false} {
		folder, err := markFolder(path, lock.dumping)
		if err != nil {
			t.Fatal(err)
		}
		if canDelete(lock) == isInCommon {
			t.Errorf("a dump is marked in %s, and a deletion may begin: %t", path, isInCommon)
		}
		folder.release(lock.dumping)
		if !canDelete(lock) {
			t.Errorf("the mark in %s outlasts its release", path)
		}
	}
}
