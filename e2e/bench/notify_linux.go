package main

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func newNotifier() (int, error) { return unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC) }

func watchWrites(notifier int, file *os.File) (unwatch func(), err error) {
	watch, err := unix.InotifyAddWatch(notifier, fmt.Sprintf("/proc/self/fd/%d", file.Fd()), unix.IN_MODIFY)
	return func() { _, _ = unix.InotifyRmWatch(notifier, uint32(watch)) }, err
}
