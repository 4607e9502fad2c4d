// Package console is how a command meets its user: the standard streams, the log and the exit status.
// It knows nothing of Marathon, ZooKeeper or HAProxy.
package console

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/rs/zerolog"
	"golang.org/x/term"
)

// LogFlags are shared by every command.
type LogFlags struct {
	LogLevel  string `enum:"debug,info,warn,error" default:"info" help:"Lowest level to log: debug, info, warn or error."`
	LogFormat string `enum:"auto,text,json" default:"auto" help:"Format of logs: text, json, or auto for text on a terminal."`
}

// Terminal is where a command reads and writes: results to stdout, and all else to stderr.
type Terminal struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Log            zerolog.Logger
}

// NewTerminal returns a terminal that logs to stderr.
func NewTerminal(stdin io.Reader, stdout, stderr io.Writer, flags LogFlags) *Terminal {
	logs := zerolog.SyncWriter(stderr)
	if flags.LogFormat == "text" || flags.LogFormat == "auto" && isTerminal(stderr) {
		logs = zerolog.ConsoleWriter{
			Out: logs, NoColor: !WantsColor(stderr), TimeFormat: time.TimeOnly,
			FormatMessage: func(message any) string { return Printable(fmt.Sprint(message)) },
		}
	}
	level, _ := zerolog.ParseLevel(flags.LogLevel) // The flag allows only valid ones.
	return &Terminal{stdin, stdout, stderr, zerolog.New(logs).Level(level).With().Timestamp().Logger()}
}

func isTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// WantsColor reports whether w is a terminal whose user has not turned colors off.
func WantsColor(w io.Writer) bool {
	return isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Printable keeps text from elsewhere from steering the terminal, or from forging a line.
func Printable(text string) string {
	return strings.Map(func(char rune) rune {
		if ' ' <= char && char <= '~' || unicode.IsGraphic(char) {
			return char
		}
		return ' '
	}, text)
}

var passwordInURL = regexp.MustCompile(`(://[^/:@\s]*):[^\s"]*@`)

// WithoutPasswords is for errors that quote the command line.
func WithoutPasswords(text string) string { return passwordInURL.ReplaceAllString(text, "$1:***@") }

// manyCommands is about what HAProxy takes in a third of a second.
const manyCommands = 10_000

// Progress returns a reporter of long passes, or nil if nobody is watching.
func (t *Terminal) Progress() func(target string, done, total int) {
	if !isTerminal(t.Stderr) {
		return nil
	}
	var mu sync.Mutex
	return func(target string, done, total int) {
		if total < manyCommands {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		const clearLine = "\r\x1b[K"
		_, _ = fmt.Fprint(t.Stderr, clearLine)
		if done < total {
			_, _ = fmt.Fprintf(t.Stderr, "filling %s: %d%% of %d commands", target, 100*done/total, total)
		}
	}
}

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
