package dumplock

import "golang.org/x/sys/unix"

// markedFolder is an open folder with a read lock on the byte that a mark names. Such a lock needs no
// right to write, and Linux drops it when its program dies.
type markedFolder int

func markFolder(path string, m mark) (markedFolder, error) {
	descriptor, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	folder := markedFolder(descriptor)
	_, err = folder.control(unix.F_OFD_SETLK, unix.F_RDLCK, m)
	if err != nil {
		_ = unix.Close(descriptor)
		return 0, err
	}
	return folder, nil
}

// has asks what would stand in the way of a write lock, which any holder of the mark does.
func (f markedFolder) has(m mark) bool {
	obstacle, err := f.control(unix.F_OFD_GETLK, unix.F_WRLCK, m)
	return err == nil && obstacle != unix.F_UNLCK
}

// release unlocks first, as a child that is being started still has a copy of the descriptor.
func (f markedFolder) release(m mark) {
	_, _ = f.control(unix.F_OFD_SETLK, unix.F_UNLCK, m)
	_ = unix.Close(int(f))
}

func (f markedFolder) control(command int, kind int16, m mark) (int16, error) {
	lock := unix.Flock_t{Type: kind, Start: int64(m), Len: 1}
	err := unix.FcntlFlock(uintptr(f), command, &lock)
	return lock.Type, err
}
