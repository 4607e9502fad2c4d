//go:build !linux

package machine

import "syscall"

// Child returns plain attributes, as only Linux can signal a process when its parent dies.
func Child(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
