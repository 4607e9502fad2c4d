package runtimeapi

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/layout"
)

// leadCommands keep HAProxy busy while the rest of a long list is spelled.
const leadCommands = 128

// pending is a step with the position of the command that it serves.
type pending struct {
	step
	command int
}

// Send implements [haproxy.Session].
func (s *session) Send(ctx context.Context, commands []haproxy.Command) []error {
	results := make([]error, len(commands))
	listed, err := s.prepare(ctx, commands)
	if err != nil {
		return slices.Repeat([]error{err}, len(commands))
	}
	spell := func(from, to int) []pending {
		batch := make([]pending, 0, to-from)
		for i := from; i < to; i++ {
			var steps []step
			steps, results[i] = stepsFor(commands[i], s.line, listed)
			for _, step := range steps {
				batch = append(batch, pending{step, i})
			}
		}
		return batch
	}

	batch := spell(0, min(len(commands), leadCommands))
	if len(commands) > leadCommands {
		var speller sync.WaitGroup
		var rest []pending
		speller.Go(func() { rest = spell(leadCommands, len(commands)) })
		batch = s.run(ctx, batch, results)
		speller.Wait()
		batch = append(batch, rest...)
	}
	for range cli.MaxCopies {
		batch = s.run(ctx, batch, results)
	}
	for _, p := range batch {
		results[p.command] = fmt.Errorf("%q still found its key after %d tries", p.text, cli.MaxCopies)
	}
	return results
}

// prepare learns what spelling the commands depends on: the release and, if need be, the certificates.
func (s *session) prepare(ctx context.Context, commands []haproxy.Command) (certificateList, error) {
	if s.processID == "" {
		if _, err := s.Read(ctx, haproxy.Query{}); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(commands, func(c haproxy.Command) bool { return c.Certificate != nil }) {
		return nil, nil
	}
	return s.readCertificateList(ctx)
}

// certificateList has each listed certificate's entries, as "name:line". HAProxy lists a certificate
// as often as it is added, and then deletes it only by line.
type certificateList map[string][]string

// ownTransaction matches an open transaction on a certificate or an authority of pacer's.
var ownTransaction = regexp.MustCompile(`(?m)^\*(pacer-[\w.-]+)( - .*)?$`)

// readCertificateList also ends the transaction that a killed pacer may have left, which would block all others.
func (s *session) readCertificateList(ctx context.Context) (certificateList, error) {
	listed := certificateList{}
	q := question{command: "show ssl crt-list -n " + layout.CertificateList, read: func(reply string) error {
		for _, entry := range haproxy.ParseList(reply) {
			name, _, _ := strings.Cut(entry.Name, ":")
			listed[name] = append(listed[name], entry.Name)
		}
		return nil
	}, absent: noSuchList}
	replies, err := s.exchange(ctx, []string{q.command, "show ssl cert", "show ssl ca-file"})
	if err != nil {
		return nil, err
	}
	for i, kind := range []string{"cert", "ca-file"} {
		open := ownTransaction.FindStringSubmatch(replies[1+i])
		if open == nil {
			continue
		}
		if _, err := s.exchange(ctx, []string{"abort ssl " + kind + " " + open[1]}); err != nil {
			return nil, err
		}
	}
	return listed, q.judge(replies[0])
}

// run sends one pipelined batch, notes each command's first failure, and returns the steps to repeat.
func (s *session) run(ctx context.Context, batch []pending, results []error) (again []pending) {
	batch, end := s.beginDeletions(batch, results)
	defer end()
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

func (p pending) deletes() bool {
	return strings.HasPrefix(p.text, "del server ") || strings.HasPrefix(p.text, "del backend ")
}

// beginDeletions returns the steps that may be sent until end is called. While an unsafe dump is open,
// it leaves out the deletions. They are tried again like those of servers that still have connections.
// No client waits for them, since such a server is already in maintenance.
func (s *session) beginDeletions(batch []pending, results []error) (allowed []pending, end func()) {
	if !s.line.HasUnsafeStateDump() || !slices.ContainsFunc(batch, pending.deletes) {
		return batch, func() {}
	}
	end, ok := s.lock().BeginDeleting()
	if ok {
		return batch, end
	}
	for _, p := range batch {
		if p.deletes() {
			results[p.command] = haproxy.ErrBusy
		} else {
			allowed = append(allowed, p)
		}
	}
	return allowed, func() {}
}
