//go:build !linux

package machine

import (
	"errors"
	"syscall"
)

// KeepToLoopback works only on Linux.
func KeepToLoopback(syscall.RawConn) error { return errors.ErrUnsupported }
