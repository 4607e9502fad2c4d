package console

import "fmt"

// ExitStatus ends a command that has already said all there is to say.
type ExitStatus int

// The exit statuses other than 0.
const (
	ExitFailed       ExitStatus = 1
	ExitUsage        ExitStatus = 2
	ExitNotConverged ExitStatus = 3
)

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// UsageError is a fault in the command line, as opposed to one in the world.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// Usagef formats a [UsageError].
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }
