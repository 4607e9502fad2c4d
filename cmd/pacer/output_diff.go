package main

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// color is an ANSI graphic rendition.
type color string

const (
	bold   color = "1"
	faint  color = "2"
	red    color = "31"
	green  color = "32"
	yellow color = "33"
)

func (c color) paint(text string, on bool) string {
	if !on {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// maxSubjectWidth keeps one long route from pushing every reason off the screen.
const maxSubjectWidth = 72

// textWriter writes for people. Its errors come out when the buffer is flushed.
type textWriter struct {
	out     *bufio.Writer
	colored bool
}

func (w textWriter) line(text string) { _, _ = w.out.WriteString(text + "\n") }

func (w textWriter) diff(results []reconcile.Result, when tense) {
	for i, result := range results {
		if i > 0 {
			w.line("")
		}
		if len(results) > 1 {
			w.line(bold.paint("== "+result.Target, w.colored))
		}
		w.operations("", result.Operations)
		w.operations("Failed:", result.Failed)
		w.operations("Held:", result.Held)
		w.problems(result.Problems, appAndCode)
		if names := closing(result); len(names) > 0 && when == toDo {
			w.line(red.paint("! HAProxy serves these now, and would no longer: "+console.Printable(strings.Join(names, ", ")), w.colored))
		}
		if ports := neededPorts(result); ports != "" {
			w.line(`HAProxy must listen on the apps' ports. "pacer config" needs at least --service-ports ` + ports)
		}
		if needsPassthrough(result) {
			w.line(`An app has TLS passthrough, so "pacer config" needs --no-tls-passthrough=false`)
		}
		if result.Notice != "" {
			w.line(yellow.paint("! "+console.Printable(result.Notice), w.colored))
		}
		w.heading(summaryOf(result, when))
	}
}

func (w textWriter) operations(heading string, ops []haproxy.Operation) {
	if len(ops) == 0 {
		return
	}
	if heading != "" {
		w.heading(heading)
	}
	subjects, width := make([]string, len(ops)), 0
	for i, op := range ops {
		subjects[i] = subjectOf(op)
		width = max(width, min(len(subjects[i]), maxSubjectWidth))
	}
	for i, op := range ops {
		sign, tint := signOf(op.Op)
		note := cmp.Or(op.Error, op.Reason)
		if op.Draining {
			note += "; draining"
		}
		w.line(tint.paint(sign+" "+padded(subjects[i], width), w.colored) + "  " + faint.paint("# "+console.Printable(note), w.colored))
	}
	w.line("")
}

func padded(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-len(text)))
}

func signOf(op haproxy.Op) (string, color) {
	switch {
	case strings.HasPrefix(string(op), "add-") || op == haproxy.OpSetRoute:
		return "+", green
	case strings.HasPrefix(string(op), "remove-"):
		return "-", red
	default:
		return "~", yellow
	}
}

func subjectOf(op haproxy.Operation) string {
	subject := padded(string(op.Op), len(haproxy.OpRemoveBackend)) + " " + op.Service + op.Certificate
	if detail := cmp.Or(op.Address, op.Route, op.Task); detail != "" {
		subject += " " + detail
	} else if op.Backend != "" {
		subject += " as " + op.Backend
	}
	if op.Weight != nil && (*op.Weight != app.DefaultWeight || op.Op == haproxy.OpSetWeight) {
		subject += fmt.Sprintf(" weight %d", *op.Weight)
	}
	return console.Printable(subject)
}

func summaryOf(result reconcile.Result, when tense) string {
	signs, draining := map[string]int{}, 0
	for _, op := range result.Operations {
		sign, _ := signOf(op.Op)
		signs[sign]++
		if op.Draining {
			draining++
		}
	}
	var summary string
	switch {
	case len(result.Operations) > 0 && when == toDo:
		summary = fmt.Sprintf("Plan: %d to add, %d to change, %d to remove", signs["+"], signs["~"], signs["-"])
	case len(result.Operations) > 0:
		summary = fmt.Sprintf("Done: %d added, %d changed, %d removed", signs["+"], signs["~"], signs["-"]-draining)
	case result.Err != nil:
		summary = "Failed, with nothing changed"
	case len(result.Held) > 0:
		summary = "Nothing to apply"
	default:
		summary = "In step: nothing to do"
	}
	count := func(n int, one, many string) {
		if n == 1 {
			summary += "; 1 " + one
		} else if n > 1 {
			summary += fmt.Sprintf("; %d %s", n, many)
		}
	}
	count(draining, "draining", "draining")
	count(len(result.Failed), "failed", "failed")
	count(len(result.Held), "held", "held")
	count(len(result.Problems), "problem", "problems")
	return summary + "."
}
