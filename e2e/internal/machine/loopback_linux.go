package machine

import (
	"errors"
	"syscall"
)

// KeepToLoopback has a socket that is bound to all addresses take only loopback traffic.
func KeepToLoopback(conn syscall.RawConn) error {
	var bindErr error
	err := conn.Control(func(fd uintptr) { bindErr = syscall.BindToDevice(int(fd), "lo") })
	return errors.Join(err, bindErr)
}
