// Package apply sends the changes of a plan to HAProxy, phase by phase. Start at [Changes].
//
// It does not know the apps, why a change was planned, or when to try one again.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/route"
)

// BatchSize bounds the commands in flight, and so the memory that a first fill takes.
const BatchSize = 1024

var (
	errSkipped = errors.New("not tried, because an earlier operation that it needs has failed")
	// ErrPostponed is the error of a change that waits for a [Backlog].
	ErrPostponed = errors.New("waiting until a long list of routes or members is sent")
	// ErrNewProcess means that a pass must start again, from a full read.
	ErrNewProcess = errors.New("HAProxy was restarted or reloaded during the pass")
)

// conn is a session with HAProxy, together with what is known of its process.
type conn interface {
	// Send is as in a [haproxy.Session]. It alone may be called from another goroutine.
	Send(ctx context.Context, commands []haproxy.Command) []error
	// Observed returns what is known. It is nil once another process has answered.
	Observed() *observed.State
	// Refresh reads a part of HAProxy into that. It fails with [ErrNewProcess] if another process answers.
	Refresh(ctx context.Context, query haproxy.Query) error
	// Traffic returns that of some backends, or nil if asking would take too long.
	Traffic(ctx context.Context, backends []string) (map[string]haproxy.BackendTraffic, error)
	// Record takes in the commands that have succeeded.
	Record(commands []haproxy.Command, results []error)
}

// Options are what an applier is told besides the changes.
type Options struct {
	// MayPostpone is set if later passes will follow, so that long lists can go into backlogs. LargeApps holds the
	// prefixes of the apps whose routes do, and Earlier the backlogs that other apps still have.
	MayPostpone bool
	LargeApps   map[string]bool
	Earlier     []*Backlog
	// Refused has the entries that their last backlogs failed on.
	Refused map[haproxy.Key]error
	// IsFilled is unset while a new process is being filled.
	IsFilled bool
	// Keep has the server of a removal stay for now, and reports whether it may.
	Keep func(*plan.Change) bool
	// MayBeInUse reports whether HAProxy might delete a change's server though a request still needs it.
	MayBeInUse func(*plan.Change) bool
	// Progress hears how many commands have been sent.
	Progress func(done, total int)
}

// applier carries out a plan phase by phase. One service's failure holds up no other.
type applier struct {
	conn    conn
	options Options

	units    map[string]failure
	apps     map[string]appState
	backends map[string]backendState
	// backlogs are the new ones, and sets has those among them that are for a service's members.
	backlogs []*Backlog
	sets     map[string]*Backlog
	// deletions are those of this phase whose servers may be in use.
	deletions []*plan.Change

	// One batch is sent while the next is filled.
	sending, next batch
	sender        sync.WaitGroup
	sent, total   int
}

// failure says how much of a [unitOf] a change has failed.
type failure uint8

const (
	noFailure failure = iota
	// serverFailure lets the other servers be added, and stops what comes after that.
	serverFailure
	// unitFailure stops all that is not urgent.
	unitFailure
)

// appState is about all services with one [app.Prefix].
type appState struct {
	// backlog has the app's own routes, and awaited the one that its traffic waits for before it can move.
	backlog, awaited *Backlog
	// hasMoveFailed is set if its traffic was to move to something that has failed.
	hasMoveFailed bool
}

type backendState struct {
	// isBusy is set if a server could not be deleted yet.
	isBusy bool
	// ended counts its ended tasks, if its traffic is to move.
	ended int
}

// Changes sends the commands of some changes, and leaves the outcome in each change's error. It returns
// the backlogs that large apps have got.
func Changes(ctx context.Context, conn conn, changes []*plan.Change, options Options) []*Backlog {
	a := &applier{conn: conn, options: options, units: map[string]failure{}, apps: map[string]appState{}, backends: map[string]backendState{}, sets: map[string]*Backlog{}}
	for _, c := range changes {
		a.total += len(c.Steps)
	}
	byPhase := sortByPhase(changes)
	for when := range plan.Phases {
		due := byPhase[when]
		if len(due) == 0 {
			continue
		}
		// New servers are enabled in the same round trip, unless their spare may have changed hands.
		followsAdd := when == plan.PhaseEnable && len(byPhase[plan.PhaseAdd]) > 0
		if !followsAdd || slices.ContainsFunc(due, (*plan.Change).IsOnSpare) {
			a.flush(ctx)
			a.confirmSpares(ctx, when, due)
		}
		for _, c := range due {
			a.queue(when, c)
			a.launchIfFull(ctx)
		}
		a.queueDeletions(ctx)
	}
	a.flush(ctx)
	if options.IsFilled && conn.Observed() != nil {
		a.restoreOwners(ctx, changes)
	}
	return a.backlogs
}

// sortByPhase lists the changes that have a step in each phase.
func sortByPhase(changes []*plan.Change) (byPhase [plan.Phases][]*plan.Change) {
	for _, c := range changes {
		// A removal that a restart has made already still counts only if its successor serves.
		if len(c.Steps) == 0 {
			byPhase[plan.PhaseRetire] = append(byPhase[plan.PhaseRetire], c)
		}
		for _, s := range c.Steps {
			if due := byPhase[s.Phase]; len(due) == 0 || due[len(due)-1] != c {
				byPhase[s.Phase] = append(due, c)
			}
		}
	}
	// A route comes before those that would get its requests without it.
	slices.SortStableFunc(byPhase[plan.PhaseRoute], func(a, b *plan.Change) int { return route.Compare(a.NewRoute.Match, b.NewRoute.Match) })
	return byPhase
}

// unitOf names what fails or succeeds together: a service, or one file's certificates.
func unitOf(c *plan.Change) string {
	if c.Cert != nil {
		return haproxy.CertificateFile(c.Certificate)
	}
	return c.Service
}

// queue adds a change's steps of one phase to the next batch, unless they must be skipped or must wait.
func (a *applier) queue(when plan.Phase, c *plan.Change) {
	awaited, failed := a.mustAwait(when, c), a.units[unitOf(c)]
	followsFailure := failed == unitFailure || failed == serverFailure && when > plan.PhaseEnable
	followsFailedMove := when >= plan.PhaseUnroute && a.apps[app.Prefix(c.Service)].hasMoveFailed
	lacksSuccessor := slices.ContainsFunc(c.Successors, func(unit string) bool { return a.units[unit] != noFailure })
	switch {
	case c.Err != nil:
	case a.conn.Observed() == nil:
		c.Err = ErrNewProcess
	case followsFailure && !c.Urgent:
		a.fail(c, errSkipped)
	case followsFailedMove && !c.Urgent, lacksSuccessor:
		c.Err = errSkipped
	case awaited != nil:
		a.postpone(c, awaited)
	case when >= plan.PhaseDestroy && a.backends[c.BackendName].isBusy:
		c.Err = haproxy.ErrBusy
	default:
		a.queueSteps(when, c)
	}
}

// queueSteps adds a change's steps of one phase to the next batch, or else to a backlog.
func (a *applier) queueSteps(when plan.Phase, c *plan.Change) {
	hasManyRoutes := a.options.LargeApps[app.Prefix(c.Service)]
	hasManyMembers := a.options.MayPostpone && countMembers(when, c) > plan.SmallDifference
	var b *Backlog
	for at, s := range c.Steps {
		mustWait := hasManyRoutes && isRoute(s.Key) || hasManyMembers && s.Key.Table == haproxy.Sets
		switch {
		case s.Phase != when:
		case s.Verb == haproxy.DeleteServer && a.options.MayBeInUse(c):
			a.deletions = append(a.deletions, c)
		case !mustWait:
			a.next.add(c.Command(s), c)
		case a.options.Refused[s.Key] != nil:
			a.fail(c, a.options.Refused[s.Key])
		default:
			b = a.backlogFor(c, s)
			b.pending = append(b.pending, pendingStep{c, at})
		}
	}
	if b != nil {
		a.postpone(c, b)
	}
}

// fail records the first error of a change, and what must not go ahead because of it.
func (a *applier) fail(c *plan.Change, err error) {
	c.Err = cmp.Or(c.Err, err)
	if errors.Is(err, haproxy.ErrBusy) {
		a.backends[c.BackendName] = backendState{isBusy: true, ended: a.backends[c.BackendName].ended}
		return
	}
	failed := unitFailure
	// The backend's check must not change while a server would get one that does not suit it.
	if c.IsAboutOneServer() && c.Op != haproxy.OpStopCheck && c.Op != haproxy.OpSetRules {
		failed = serverFailure
	}
	a.units[unitOf(c)] = max(a.units[unitOf(c)], failed)
	if c.Op == haproxy.OpAddBackend || c.Op == haproxy.OpAddServer || c.Op == haproxy.OpSetRoute {
		a.editApps(c, func(state *appState) { state.hasMoveFailed = true })
	}
}

// editApps changes the state of a change's app, and of any that it takes a route from.
func (a *applier) editApps(c *plan.Change, edit func(*appState)) {
	for _, service := range []string{c.Service, cmp.Or(c.Holder, c.Service)} {
		state := a.apps[app.Prefix(service)]
		edit(&state)
		a.apps[app.Prefix(service)] = state
	}
}

// batch is some commands, each with the change that it serves.
type batch struct {
	commands []haproxy.Command
	changes  []*plan.Change
	results  []error
}

func (b *batch) add(command haproxy.Command, c *plan.Change) {
	b.commands = append(b.commands, command)
	b.changes = append(b.changes, c)
}

// launchIfFull sends a full batch in the background, so that HAProxy works while the last one is taken in
// and the next is filled.
func (a *applier) launchIfFull(ctx context.Context) {
	if len(a.next.commands) < BatchSize {
		return
	}
	a.sender.Wait()
	a.next, a.sending = a.sending, a.next
	a.sender.Go(func() { a.sending.results = a.conn.Send(ctx, a.sending.commands) })
	a.collectResults(&a.next)
}

// flush returns once every command so far has been answered.
func (a *applier) flush(ctx context.Context) {
	a.sender.Wait()
	a.collectResults(&a.sending)
	if len(a.next.commands) > 0 {
		a.next.results = a.conn.Send(ctx, a.next.commands)
		a.collectResults(&a.next)
	}
}

// collectResults notes a batch's results, and empties it.
func (a *applier) collectResults(b *batch) {
	if len(b.commands) == 0 {
		return
	}
	a.conn.Record(b.commands, b.results)
	for i, err := range b.results {
		if err != nil {
			a.fail(b.changes[i], err)
		}
	}
	a.sent += len(b.commands)
	a.options.Progress(a.sent, a.total)
	*b = batch{commands: b.commands[:0], changes: b.changes[:0]}
}

// Several pacers can work on one HAProxy with no lock. The reads below are how they notice each other.

var errContested = errors.New("another pacer is using this spare backend: the next pass will try again")

// confirmSpares keeps two pacers from using one spare. One that adds a server reads the owner
// before it enables it, and one that claims a spare reads the servers before it binds it. Whichever
// of the two comes second sees the other, and stands back.
func (a *applier) confirmSpares(ctx context.Context, when plan.Phase, due []*plan.Change) {
	var query haproxy.Query
	var unconfirmed []*plan.Change
	asked := map[string]bool{}
	for _, c := range due {
		isNew := c.ExpectedServers != nil
		binds := isNew && (when == plan.PhaseRules || when == plan.PhaseSwitch)
		fills := when == plan.PhaseEnable || when == plan.PhaseCreate && isNew
		if c.Err != nil || !c.IsOnSpare() || !binds && !fills {
			continue
		}
		unconfirmed = append(unconfirmed, c)
		if !asked[c.BackendName] {
			asked[c.BackendName] = true
			query.Entries = append(query.Entries, haproxy.Owners.Key(c.BackendName))
			if binds {
				query.Servers = append(query.Servers, c.BackendName)
			}
		}
	}
	if len(unconfirmed) == 0 || a.conn.Observed() == nil {
		return
	}
	err := a.conn.Refresh(ctx, query)
	o := a.conn.Observed()
	for _, c := range unconfirmed {
		isUnexpected := func(server haproxy.Server) bool { return server.IsOurs() && !c.ExpectedServers[server.Name] }
		switch {
		case err != nil:
			a.fail(c, fmt.Errorf("confirming the owner of %s: %w", c.BackendName, err))
		case o.Owner(c.BackendName) != c.Service, when >= plan.PhaseRules && slices.ContainsFunc(o.Backends[c.BackendName].Servers, isUnexpected):
			a.fail(c, errContested)
		}
	}
}

// restoreOwners keeps a backend that pacer made from passing for an operator's. One pacer may delete
// its owner's entry just as another makes it anew, so each looks afterwards, and the later one sees it.
func (a *applier) restoreOwners(ctx context.Context, changes []*plan.Change) {
	var query haproxy.Query
	var raced []*plan.Change
	for _, c := range changes {
		isDone := c.Err == nil || errors.Is(c.Err, ErrPostponed)
		// A backend is made with no entry of its own if the plan found the one that another pacer was about to delete.
		mayRace := slices.ContainsFunc(c.Steps, func(s plan.Step) bool { return s.Key.Table == haproxy.Owners || s.Verb == haproxy.AddBackend })
		if !isDone || !mayRace || c.IsOnSpare() {
			continue
		}
		raced = append(raced, c)
		query.Entries = append(query.Entries, haproxy.Owners.Key(c.BackendName))
		if c.Op == haproxy.OpRemoveBackend {
			query.Backends = append(query.Backends, c.BackendName)
		}
	}
	if len(raced) == 0 || a.conn.Refresh(ctx, query) != nil {
		return
	}
	o := a.conn.Observed()
	for _, c := range raced {
		if o.IsDeclared(c.BackendName) {
			// Of the other pacer's profile only the mode is known, so the next pass moves the service on.
			owner := entry.OwnerValue(c.Service, cmp.Or(c.Profile, app.Profile{Mode: o.Backends[c.BackendName].Mode}))
			a.next.add(haproxy.Command{Verb: haproxy.AddEntry, Key: haproxy.Owners.Key(c.BackendName), Value: owner}, c)
		}
	}
	a.flush(ctx)
}
