package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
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

// print writes the results, and fails if any target did.
func (f outputFlags) print(term *console.Terminal, results []reconcile.Result, when tense) error {
	out := bufio.NewWriterSize(term.Stdout, 64<<10)
	if f.Output == "json" {
		if err := writeJSON(out, newReport(results)); err != nil {
			return err
		}
	} else {
		diffWriter{out, console.WantsColor(term.Stdout), when}.write(results)
	}
	if err := out.Flush(); err != nil {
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
	reconcile.Operation
	Target string `json:"target,omitempty"`
}

type reportedProblem struct {
	reconcile.Problem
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
		add := func(list *[]reportedOperation, ops []reconcile.Operation) {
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
