package main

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

type logFlags struct {
	LogLevel  string `enum:"debug,info,warn,error" default:"info" help:"Lowest level to log: debug, info, warn or error."`
	LogFormat string `enum:"auto,text,json" default:"auto" help:"Format of logs: text, json, or auto for text on a terminal."`
}

// terminal is where a command reads and writes: results to stdout, and all else to stderr.
type terminal struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	log            zerolog.Logger
}

func newTerminal(stdin io.Reader, stdout, stderr io.Writer, flags logFlags) *terminal {
	logs := zerolog.SyncWriter(stderr)
	if flags.LogFormat == "text" || flags.LogFormat == "auto" && isTerminal(stderr) {
		logs = zerolog.ConsoleWriter{
			Out: logs, NoColor: !wantsColor(stderr), TimeFormat: time.TimeOnly,
			FormatMessage: func(message any) string { return printable(fmt.Sprint(message)) },
		}
	}
	level, _ := zerolog.ParseLevel(flags.LogLevel) // The flag allows only valid ones.
	return &terminal{stdin, stdout, stderr, zerolog.New(logs).Level(level).With().Timestamp().Logger()}
}

func isTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func wantsColor(w io.Writer) bool {
	return isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// printable keeps text from elsewhere from steering the terminal, or from forging a line.
func printable(text string) string {
	return strings.Map(func(char rune) rune {
		if ' ' <= char && char <= '~' || unicode.IsGraphic(char) {
			return char
		}
		return ' '
	}, text)
}

var (
	passwordInURL = regexp.MustCompile(`(://[^/:@\s]*):[^\s"]*@`)
	// bareLogin is an address with a password and no scheme, which would pass for a path and be printed.
	bareLogin = regexp.MustCompile(`^[^/:]*:.*@`)
)

// withoutPasswords is for errors that quote the command line.
func withoutPasswords(text string) string { return passwordInURL.ReplaceAllString(text, "$1:***@") }

// manyCommands is about what HAProxy takes in a third of a second.
const manyCommands = 10_000

// progress returns a reporter of long passes, or nil if nobody is watching.
func (t *terminal) progress() func(target string, done, total int) {
	if !isTerminal(t.stderr) {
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
		_, _ = fmt.Fprint(t.stderr, clearLine)
		if done < total {
			_, _ = fmt.Fprintf(t.stderr, "filling %s: %d%% of %d commands", target, 100*done/total, total)
		}
	}
}
