package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// totals are what was measured over the whole story.
type totals struct {
	rig.Totals
	operations, reloads    int
	streamCut, reloadProof error
}

func (t *totals) add(more rig.Totals) {
	t.Requests += more.Requests
	t.Failures += more.Failures
	t.Misrouted += more.Misrouted
	t.FirstFault = cmp.Or(t.FirstFault, more.FirstFault)
}

// report prints the totals, and fails if any is bad.
func (t totals) report(n *narrator) error {
	var faults []error
	row := func(name string, value int, isGood bool) {
		color := green
		if !isGood {
			color, faults = red, append(faults, fmt.Errorf("a total is bad: %d %s", value, name))
		}
		n.say("  %-12s %s", name, n.paint(color, fmt.Sprintf("%6d", value)))
	}
	cut := 0
	if t.streamCut != nil {
		cut = 1
	}
	n.heading("Totals")
	row("operations", t.operations, t.operations > 0)
	row("requests", t.Requests, t.Requests > 0)
	row("failures", t.Failures, t.Failures == 0)
	row("misrouted", t.Misrouted, t.Misrouted == 0)
	row("streams cut", cut, cut == 0)
	row("reloads", t.reloads, t.reloads == 0)
	if t.FirstFault != "" {
		faults = append(faults, fmt.Errorf("the first bad request had %s", t.FirstFault))
	}
	return errors.Join(append(faults, t.streamCut, t.reloadProof)...)
}
