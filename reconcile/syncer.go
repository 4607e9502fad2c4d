package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// A scope of more than manyServices, and of more than a quarter of all, is cheaper to read whole.
const manyServices = 64

// syncer makes passes over one HAProxy, one at a time.
type syncer struct {
	view
	target       Target
	guard        guard
	drainTimeout time.Duration
	progress     func(done, total int)
	// draining says since when each retiring server has been too busy to delete.
	draining map[string]map[serverKey]time.Time
	board    board
	ahead    headStart
}

// outcome is what one pass found and did.
type outcome struct {
	// full is set if the scope is everything.
	full     bool
	scope    []string
	changes  []*change
	held     []*change
	problems map[string][]Problem
}

// takeScope removes from a map by service what a pass has made obsolete, and returns it.
func takeScope[V any](byService map[string]V, out outcome) map[string]V {
	if out.full {
		defer clear(byService)
		return maps.Clone(byService)
	}
	taken := map[string]V{}
	for _, name := range out.scope {
		if value, exists := byService[name]; exists {
			taken[name] = value
			delete(byService, name)
		}
	}
	return taken
}

// pass brings some services into step, or all of them if services is nil. With dry, it only plans.
func (s *syncer) pass(ctx context.Context, services []string, e evidence, dry bool) (outcome, error) {
	start, err := s.connect(ctx)
	if err != nil {
		return outcome{}, err
	}
	session := start.session
	defer session.Close()

	out, err := s.look(ctx, session, services, start.scope)
	if err != nil {
		return outcome{}, err
	}
	out.changes, out.held = s.guard.filter(time.Now(), e, out, s.desired, s.observed)
	if !dry {
		(&applier{view: &s.view, session: session, progress: s.progress}).apply(ctx, out.changes)
		s.guard.remember(time.Now(), out.changes)
		s.noteDraining(out)
	}
	return out, nil
}

// look reads as little of HAProxy as will do, and plans. The session has just read the servers of known.
func (s *syncer) look(ctx context.Context, session Session, services, known []string) (outcome, error) {
	planned := func(scope []string) (outcome, plan) {
		p := diff(s.desired, s.observed, scope, history{s.lost, s.overdue()})
		return outcome{scope: scope, changes: p.changes, problems: p.problems}, p
	}
	isLarge := len(services) > max(manyServices, len(s.desired.services)/4)
	if services == nil || s.observed == nil || isLarge || slices.Contains(services, certificateScope) {
		o, err := readAll(ctx, session)
		if err != nil {
			return outcome{}, err
		}
		s.setObserved(o)
		out, _ := planned(everything(s.desired, o))
		out.full = true
		return out, nil
	}

	scope := widen(s.desired, s.observed, services)
	if !slices.ContainsFunc(scope, func(name string) bool { return s.observed.bound(name) == "" }) {
		if !slices.Equal(scope, known) {
			if err := s.readServers(ctx, session, scope); err != nil {
				return outcome{}, err
			}
		}
		if out, p := planned(scope); p.onlyMovesServers() {
			return out, nil
		}
	}
	scope, err := s.readServices(ctx, session, scope)
	if err != nil {
		return outcome{}, err
	}
	out, _ := planned(scope)
	return out, nil
}

func (s *syncer) noteDraining(out outcome) {
	last := takeScope(s.draining, out)
	for _, c := range out.changes {
		if c.server == nil || !errors.Is(c.err, ErrBusy) {
			continue
		}
		since, wasDraining := last[c.Service][c.serverKey()]
		if !wasDraining {
			since = time.Now()
		}
		if s.draining[c.Service] == nil {
			s.draining[c.Service] = map[serverKey]time.Time{}
		}
		s.draining[c.Service][c.serverKey()] = since
	}
}

// overdue names the servers that have been draining for longer than they may.
func (s *syncer) overdue() map[serverKey]bool {
	if s.drainTimeout == 0 {
		return nil
	}
	overdue := map[serverKey]bool{}
	for _, servers := range s.draining {
		for key, since := range servers {
			overdue[key] = time.Since(since) >= s.drainTimeout
		}
	}
	return overdue
}

// identify asks, on a fresh connection, which process serves now.
func (s *syncer) identify(ctx context.Context) (Process, error) {
	session, err := s.target.Connect(ctx)
	if err != nil {
		return Process{}, err
	}
	defer session.Close()
	state, err := session.Read(ctx, Query{})
	return state.Process, err
}

// operation is the change as users see it, with its outcome.
func (c *change) operation() Operation {
	op := c.Operation
	if op.Draining = errors.Is(c.err, ErrBusy); c.err != nil && !op.Draining {
		op.Error = c.err.Error()
	}
	return op
}

func operations(changes []*change) []Operation {
	ops := make([]Operation, len(changes))
	for i, c := range changes {
		ops[i] = c.operation()
	}
	return ops
}
