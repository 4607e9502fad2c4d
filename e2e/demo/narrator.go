package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

type color string

const (
	bold   color = "1"
	faint  color = "2"
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

// narrator prints the story, and pacer's log in between.
type narrator struct {
	isColorful bool

	mu      sync.Mutex
	out     io.Writer
	partial []byte
	isMuted bool
	news    news
}

// news is what pacer's log has said so far.
type news struct {
	operations, servers, ejections int
	trusting, holding              bool
}

func newNarrator(out *os.File) *narrator {
	return &narrator{out: out, isColorful: term.IsTerminal(int(out.Fd())) && os.Getenv("NO_COLOR") == ""}
}

func (n *narrator) paint(c color, text string) string {
	if !n.isColorful {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func (n *narrator) say(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, _ = fmt.Fprintf(n.out, format+"\n", args...)
}

func (n *narrator) heading(text string) { n.say("\n%s", n.paint(bold, text)) }

func (n *narrator) aside(text string) { n.say("  %s", n.paint(faint, text)) }

// mute leaves out the rest of the log.
func (n *narrator) mute() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isMuted = true
}

func (n *narrator) heard() news {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.news
}

// Write takes pacer's JSON log.
func (n *narrator) Write(text []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.partial = append(n.partial, text...)
	for {
		line, rest, isWhole := bytes.Cut(n.partial, []byte("\n"))
		if !isWhole {
			return len(text), nil
		}
		if told := n.retell(line); told != "" && !n.isMuted {
			_, _ = fmt.Fprintln(n.out, "  "+told)
		}
		n.partial = rest
	}
}

type entry struct {
	Level, Message, Error, Reason      string
	Service, Address, Route, ZooKeeper string
	Draining                           bool
}

// retell returns a line of the log as it is shown, or nothing for one that is left out.
func (n *narrator) retell(line []byte) string {
	var e entry
	if json.Unmarshal(line, &e) != nil {
		return string(line)
	}
	switch {
	case e.Service != "" && e.Level == "info":
		return n.retellOperation(e)
	case e.ZooKeeper != "":
		n.news.trusting = e.Level == "info"
	case strings.Contains(e.Message, "removals are held"):
		n.news.holding = e.Level == "warn"
	case e.Level == "info":
		return ""
	}
	if e.Level == "info" {
		return n.paint(green, "* "+e.Message)
	}
	if cause := cmp.Or(e.Error, e.Reason); cause != "" {
		e.Message += ": " + cause
	}
	return n.paint(yellow, "! "+e.Message)
}

func (n *narrator) retellOperation(e entry) string {
	sign, tint := "+", green
	if strings.HasPrefix(e.Message, "remove-") {
		sign, tint = "-", red
	}
	if e.Draining {
		sign, tint, e.Reason = "~", yellow, "takes no new traffic, and waits for its connections"
	} else {
		n.news.operations++
		n.news.ejections += map[string]int{"add-ejection": 1}[e.Message]
		n.news.servers += map[string]int{"add-server": 1, "remove-server": -1}[e.Message]
	}
	what := fmt.Sprintf("%s %-14s %-10s  %-22s", sign, e.Message, e.Service, cmp.Or(e.Address, e.Route))
	return n.paint(tint, what) + "  " + n.paint(faint, e.Reason)
}
