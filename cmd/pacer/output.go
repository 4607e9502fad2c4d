package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

type outputFlags struct {
	Output string `enum:"text,json" default:"text" help:"Format of the result: text or json."`
}

// tense says whether operations are still to do, or done.
type tense bool

const (
	toDo tense = false
	done tense = true
)

// write prints a command's result: the value as JSON, or else what text writes.
func (f outputFlags) write(term *console.Terminal, value any, text func(textWriter)) error {
	out := bufio.NewWriterSize(term.Stdout, 64<<10)
	if f.Output != "json" {
		text(textWriter{out, console.WantsColor(term.Stdout)})
	} else if err := writeJSON(out, value); err != nil {
		return err
	}
	return out.Flush()
}

// print writes the results, and fails if any target did.
func (f outputFlags) print(term *console.Terminal, results []reconcile.Result, when tense) error {
	var asJSON report
	if f.Output == "json" { // A report copies every operation.
		asJSON = newReport(results)
	}
	if err := f.write(term, asJSON, func(w textWriter) { w.diff(results, when) }); err != nil {
		return err
	}
	var status error
	for _, result := range results {
		if result.Err != nil {
			_, _ = fmt.Fprintf(term.Stderr, "pacer: %s: %s\n", result.Target, console.Printable(result.Err.Error()))
			status = console.ExitFailed
		}
	}
	return status
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// report is the JSON output. Its items name their target only if there are several.
type report struct {
	Operations []reportedOperation `json:"operations"`
	Failed     []reportedOperation `json:"failed"`
	Held       []reportedOperation `json:"held"`
	Problems   []reportedProblem   `json:"problems"`
	Targets    []reportedTarget    `json:"targets"`
	Notice     string              `json:"notice,omitempty"`
	// ServicePorts is set by a plan with no HAProxy.
	ServicePorts string `json:"servicePorts,omitempty"`
}

type reportedOperation struct {
	haproxy.Operation
	Target string `json:"target,omitempty"`
}

type reportedProblem struct {
	app.Problem
	Target string `json:"target,omitempty"`
}

type reportedTarget struct {
	Target string `json:"target"`
	// Status is "ok", "held" or "failed".
	Status string `json:"status"`
	Error  string `json:"error,omitempty"`
}

func newReport(results []reconcile.Result) report {
	r := report{Operations: []reportedOperation{}, Failed: []reportedOperation{}, Held: []reportedOperation{}, Problems: []reportedProblem{}}
	for _, result := range results {
		r.Notice, r.ServicePorts = result.Notice, neededPorts(result)
		label := ""
		if len(results) > 1 {
			label = result.Target
		}
		add := func(list *[]reportedOperation, ops []haproxy.Operation) {
			for _, op := range ops {
				*list = append(*list, reportedOperation{op, label})
			}
		}
		add(&r.Operations, result.Operations)
		add(&r.Failed, result.Failed)
		add(&r.Held, result.Held)
		for _, problem := range result.Problems {
			r.Problems = append(r.Problems, reportedProblem{problem, label})
		}

		target := reportedTarget{Target: result.Target, Status: "ok"}
		if result.Err != nil {
			target.Status, target.Error = "failed", result.Err.Error()
		} else if len(result.Held) > 0 {
			target.Status = "held"
		}
		r.Targets = append(r.Targets, target)
	}
	return r
}
