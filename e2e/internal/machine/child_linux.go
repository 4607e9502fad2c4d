package machine

import "syscall"

// Child returns the attributes of a process that gets a signal when its parent dies.
func Child(signal syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: signal}
}
