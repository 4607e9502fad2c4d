package runtimeapi

import (
	"context"
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile"
)

// maxRepeats bounds the copies of one map key that are deleted in one go.
const maxRepeats = 64

// pending is a step with the position of the command that it serves.
type pending struct {
	step
	command int
}

// Send implements [reconcile.Session].
func (s *session) Send(ctx context.Context, commands []reconcile.Command) []error {
	results := make([]error, len(commands))
	var unprepared error
	if s.line == (release{}) {
		_, unprepared = s.Read(ctx, reconcile.Query{})
	}
	var listed certificateList
	if unprepared == nil && slices.ContainsFunc(commands, func(c reconcile.Command) bool { return c.Certificate != nil }) {
		listed, unprepared = s.readCertificateList(ctx)
	}
	batch := make([]pending, 0, len(commands))
	for i, command := range commands {
		if results[i] = unprepared; results[i] != nil {
			continue
		}
		var steps []step
		steps, results[i] = stepsFor(command, s.line, listed)
		for _, step := range steps {
			batch = append(batch, pending{step, i})
		}
	}
	for range maxRepeats {
		batch = s.run(ctx, batch, results)
	}
	for _, p := range batch {
		results[p.command] = fmt.Errorf("%q still found its key after %d tries", p.text, maxRepeats)
	}
	return results
}

// run sends one pipelined batch, notes each command's first failure, and returns the steps to repeat.
func (s *session) run(ctx context.Context, batch []pending, results []error) (again []pending) {
	if len(batch) == 0 {
		return nil
	}
	texts := make([]string, len(batch))
	for i, p := range batch {
		texts[i] = p.text
	}
	replies, err := s.exchange(ctx, texts)
	for i, p := range batch {
		switch {
		case results[p.command] != nil:
		case i >= len(replies):
			results[p.command] = err
		case p.repeat && replies[i] == "":
			again = append(again, p)
		default:
			results[p.command] = p.judge(replies[i])
		}
	}
	return again
}
