package runtimeapi

import (
	"context"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/dumplock"
)

func (q question) dumpsState() bool      { return strings.HasPrefix(q.command, "show servers state") }
func (q question) dumpsStatistics() bool { return strings.HasPrefix(q.command, "show stat ") }

// isDump reports whether HAProxy can pause the reply at a server.
func (q question) isDump() bool { return q.dumpsState() || q.dumpsStatistics() }

func (p pending) deletes() bool {
	return strings.HasPrefix(p.text, "del server ") || strings.HasPrefix(p.text, "del backend ")
}

// lock needs the process to be known.
func (s *session) lock() dumplock.Lock { return dumplock.New(s.processID, s.folders...) }

// beginDumps keeps deletions out until end is called, if one could crash HAProxy during the questions.
func (s *session) beginDumps(ctx context.Context, questions []question) (end func(), err error) {
	hasUnsafeState := s.line.HasUnsafeStateDump() && slices.ContainsFunc(questions, question.dumpsState)
	hasUnsafeStatistics := s.line.HasUnsafeStatistics() && slices.ContainsFunc(questions, question.dumpsStatistics)
	if !hasUnsafeState && !hasUnsafeStatistics {
		return func() {}, nil
	}
	return s.lock().BeginDump(ctx)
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
