package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/route"
)

const (
	// sliceTime is about how long HAProxy may take over one slice of a backlog. On 2.6 a deletion can
	// take milliseconds, so slices begin short.
	sliceTime = 8 * time.Millisecond
	minSlice  = 8
	// MaxSlice is the most steps that are sent between two passes.
	MaxSlice = 512
)

// Backlog holds commands for a large app's routes, or for the members of a large set, which are sent a slice at a time
// between passes. What must come after them is left out, and gets another pass once they are sent.
// Dropping a backlog is as safe as killing pacer.
type Backlog struct {
	// Services are those that wait for it, which may include other apps'.
	Services map[string]bool
	// Done holds the changes that it has completed, and Refused the error of each entry that failed.
	Done    []*plan.Change
	Refused map[haproxy.Key]error

	// pending holds the steps to send, and slice says how many of them go next.
	pending []pendingStep
	slice   int
	// began is the phase of its first step.
	began plan.Phase
	// claims has the routes that it sets.
	claims claims
}

type pendingStep struct {
	change *plan.Change
	at     int
}

func isRoute(key haproxy.Key) bool { return entry.MatchOf(key) != route.Match{} }

func countMembers(when plan.Phase, c *plan.Change) (count int) {
	for _, s := range c.Steps {
		if s.Phase == when && s.Key.Table == haproxy.Sets {
			count++
		}
	}
	return count
}

// backlogFor returns the one that a step goes into, and makes it if need be. Members have one of their own, so
// that no route waits for a set.
func (a *applier) backlogFor(c *plan.Change, s plan.Step) *Backlog {
	if s.Key.Table == haproxy.Sets {
		if a.sets[c.Service] == nil {
			a.sets[c.Service] = a.newBacklog(s.Phase)
		}
		return a.sets[c.Service]
	}
	prefix := app.Prefix(c.Service)
	state := a.apps[prefix]
	if state.backlog == nil {
		state.backlog = a.newBacklog(s.Phase)
		a.apps[prefix] = state
	}
	if s.Verb == haproxy.AddEntry {
		state.backlog.claims.add(c.NewRoute.Match)
	}
	return state.backlog
}

func (a *applier) newBacklog(when plan.Phase) *Backlog {
	b := &Backlog{Services: map[string]bool{}, Refused: map[haproxy.Key]error{}, slice: minSlice, began: when}
	a.backlogs = append(a.backlogs, b)
	return b
}

// mustAwait returns the backlog, if any, that has to be sent before a change's steps of one phase. An
// app's servers come and go without waiting, unless its traffic is to move.
func (a *applier) mustAwait(when plan.Phase, c *plan.Change) *Backlog {
	if len(a.backlogs)+len(a.options.Earlier) == 0 || when <= plan.PhaseEnable {
		return nil
	}
	state := a.apps[app.Prefix(c.Service)]
	own := state.backlog
	if when == plan.PhaseRoute {
		if b := a.routeMustAwait(c, own); b != nil {
			return b
		}
	}
	if c.Urgent {
		// An old route waits for the app's new ones, or its requests would fall to a neighbour.
		if when == plan.PhaseUnroute && own != nil || state.awaited != nil && a.keepsLastServer(c) {
			return state.awaited
		}
		return nil
	}
	if own != nil && !c.IsAboutOneServer() && (when > own.began || c.Route == "" && own.Services[c.Service]) {
		return own
	}
	if when < plan.PhaseUnroute {
		return nil
	}
	return state.awaited
}

// routeMustAwait is [applier.mustAwait] for the setting of a route. Own is the backlog of its app's routes.
func (a *applier) routeMustAwait(c *plan.Change, own *Backlog) *Backlog {
	// An app that moves to another port is served from the old one until the new one has its sets.
	if fill := a.sets[c.Service]; fill != nil && fill.began == plan.PhaseFill && app.Prefix(c.Holder) == app.Prefix(c.Service) {
		return fill
	}
	// A new route must not get the requests of narrower ones that another app is still claiming.
	if c.Steps[len(c.Steps)-1].Verb != haproxy.AddEntry {
		return nil
	}
	for _, b := range slices.Concat(a.options.Earlier, a.backlogs) {
		if b != own && !b.IsSent() && b.claims.hasOneWithin(c.NewRoute.Match) {
			return b
		}
	}
	return nil
}

// keepsLastServer reports whether an ended task stays for now, as the last server of a backend whose
// traffic has yet to move.
func (a *applier) keepsLastServer(c *plan.Change) bool {
	o := a.conn.Observed()
	if !c.MayAnswer || c.Loss == plan.LossNone || o == nil {
		return false
	}
	state := a.backends[c.BackendName]
	state.ended++
	a.backends[c.BackendName] = state
	return o.Backends[c.BackendName].CountEnabled() <= state.ended && a.options.Keep(c)
}

// postpone has a change wait for a backlog.
func (a *applier) postpone(c *plan.Change, b *Backlog) {
	c.Err = cmp.Or(c.Err, ErrPostponed)
	b.Services[c.Service] = true
	if c.Op == haproxy.OpAddBackend || c.Op == haproxy.OpSetRoute {
		a.editApps(c, func(state *appState) { state.awaited = b })
	}
}

// IsSent reports whether no step is left.
func (b *Backlog) IsSent() bool { return len(b.pending) == 0 }

// SendSlice sends the next steps. It reads their entries first, as no pass has. One that is not as the
// plan took it to be is left to the next plan.
func (b *Backlog) SendSlice(ctx context.Context, conn conn) error {
	began := time.Now()
	steps := b.pending[:min(b.slice, len(b.pending))]
	var query haproxy.Query
	for _, s := range steps {
		query.Entries = append(query.Entries, s.change.Steps[s.at].Key)
	}
	if err := conn.Refresh(ctx, query); err != nil {
		return err
	}
	read := time.Now()
	b.pending = b.pending[len(steps):]
	steps = slices.DeleteFunc(steps, func(s pendingStep) bool { return !s.isNeeded(conn.Observed()) })
	commands := make([]haproxy.Command, len(steps))
	for i, s := range steps {
		commands[i] = s.change.Command(s.change.Steps[s.at])
	}
	results := conn.Send(ctx, commands)
	// Where the read is slow, as when a transport reads whole tables, shorter slices would gain little.
	if time.Since(read) < max(sliceTime, read.Sub(began)/2) {
		b.slice = min(b.slice+b.slice/2, MaxSlice)
	} else {
		b.slice = max(b.slice/2, minSlice)
	}

	conn.Record(commands, results)
	for i, s := range steps {
		switch c := s.change; {
		case results[i] != nil:
			b.Refused[commands[i].Key] = results[i]
			c.Err = results[i]
		case s.at == len(c.Steps)-1 && errors.Is(c.Err, ErrPostponed):
			c.Err = nil
			b.Done = append(b.Done, c)
		}
	}
	return nil
}

// isNeeded reports whether the step's entry is still missing, or still belongs to the service that
// the plan found there and lacks its new value.
func (p pendingStep) isNeeded(o *observed.State) bool {
	s := p.change.Steps[p.at]
	value, exists := o.Entries[s.Key]
	if s.Verb == haproxy.AddEntry {
		return !exists
	}
	return exists && value != s.Value && entry.ServiceOf(s.Key, value) == cmp.Or(p.change.Holder, p.change.Service)
}
