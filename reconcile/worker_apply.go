package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// batchSize bounds the commands in flight, and so the memory that a first fill takes.
const batchSize = 1024

var (
	errSkipped   = errors.New("not tried, because an earlier operation that it needs has failed")
	errContested = errors.New("another pacer is using this spare backend: the next pass will try again")
)

// applier carries out a plan phase by phase. One service's failure holds up no other.
type applier struct {
	*worker
	session Session
	// out is the pass's, in which the applier notes what waits.
	out *outcome

	// failed holds the services that have had a failure, and blocked those whose failure was not just
	// one server's. Busy holds the backends that still have servers.
	failed, blocked, busy map[string]bool
	// awaited holds the prefixes of the apps whose traffic was to move to something that has failed.
	awaited map[string]bool
	// large holds the prefixes of the large apps, and refused the entries that their last backlogs failed on.
	large   map[string]bool
	refused map[Key]error
	// own has the backlog of each app that has got one, and moving the backlog that an app's traffic
	// waits for before it can move.
	own, moving map[string]*backlog
	// ended counts the ended tasks of each backend whose traffic is to move.
	ended       map[string]int
	sent, total int
	// next is being gathered, while sender may be sending flying.
	next, flying batch
	sender       sync.WaitGroup
}

// apply sends the commands of some changes, and leaves the outcome in each change's err.
func (a *applier) apply(ctx context.Context, changes []*change) {
	a.failed, a.blocked, a.busy = map[string]bool{}, map[string]bool{}, map[string]bool{}
	a.awaited = map[string]bool{}
	var byPhase [phases][]*change
	for _, c := range changes {
		// A removal that a restart has made already still counts only if its successor serves.
		if a.total += len(c.steps); len(c.steps) == 0 {
			byPhase[phaseRetire] = append(byPhase[phaseRetire], c)
		}
		for _, s := range c.steps {
			if due := byPhase[s.phase]; len(due) == 0 || due[len(due)-1] != c {
				byPhase[s.phase] = append(due, c)
			}
		}
	}
	for when := range phases {
		due := byPhase[when]
		if len(due) == 0 {
			continue
		}
		// New servers are enabled in the same round trip, unless their spare may have changed hands.
		if when != phaseEnable || len(byPhase[phaseAdd]) == 0 || slices.ContainsFunc(due, (*change).isOnSpare) {
			a.flush(ctx)
			a.confirmSpares(ctx, when, due)
		}
		for _, c := range due {
			a.queue(ctx, when, c)
		}
	}
	a.flush(ctx)
	if a.haproxy.state == inStep {
		a.restoreOwners(ctx, changes)
	}
}

// unit names what fails or succeeds together: a service, or one file's certificates.
func (c *change) unit() string {
	if c.certificate != nil {
		return certificateFile(c.Certificate)
	}
	return c.Service
}

func (a *applier) queue(ctx context.Context, when phase, c *change) {
	switch b := a.mustAwait(when, c); {
	case c.err != nil:
	case a.haproxy.observed == nil:
		c.err = errNewProcess
	case !c.urgent && (a.blocked[c.unit()] || a.failed[c.unit()] && when > phaseEnable):
		a.fail(c, errSkipped)
	case !c.urgent && when >= phaseUnroute && a.awaited[appPrefix(c.Service)],
		slices.ContainsFunc(c.successors, func(unit string) bool { return a.failed[unit] }):
		c.err = errSkipped
	case b != nil:
		a.postpone(c, b)
	case when >= phaseDestroy && a.busy[c.backend]:
		c.err = ErrBusy
	default:
		a.queueSteps(when, c)
	}
	if len(a.next.commands) >= batchSize {
		a.launch(ctx)
	}
}

// queueSteps adds a change's steps of one phase to the next batch, or else to its app's backlog.
func (a *applier) queueSteps(when phase, c *change) {
	app := appPrefix(c.Service)
	isLarge, b := a.large[app], (*backlog)(nil)
	for at, s := range c.steps {
		switch {
		case s.phase != when:
		case !isLarge || !isListed(s.key):
			a.next.commands, a.next.origins = append(a.next.commands, c.command(s)), append(a.next.origins, c)
		case a.refused[s.key] != nil:
			a.fail(c, a.refused[s.key])
		default:
			if b == nil {
				b = a.backlogOf(app, when)
			}
			b.pending = append(b.pending, pendingStep{c, at})
		}
	}
	if b != nil {
		a.postpone(c, b)
	}
}

func (a *applier) backlogOf(app string, when phase) *backlog {
	if a.own[app] == nil {
		setIn(&a.own, app, &backlog{services: map[string]bool{}, slice: minSlice, began: when})
		a.locked(func() { a.backlogs = append(a.backlogs, a.own[app]) })
	}
	return a.own[app]
}

// mustAwait returns the backlog, if any, that has to be sent before a change's steps of one phase. An
// app's servers come and go without waiting, unless its traffic is to move.
func (a *applier) mustAwait(when phase, c *change) *backlog {
	if len(a.own) == 0 || when <= phaseEnable {
		return nil
	}
	app := appPrefix(c.Service)
	if c.urgent {
		// An old route waits for the app's new ones, or its requests would fall to a neighbour.
		if when == phaseUnroute && a.own[app] != nil || a.moving[app] != nil && a.keepsLastServer(c) {
			return a.moving[app]
		}
		return nil
	}
	if b := a.own[app]; b != nil && !c.isAboutOneServer() && (when > b.began || c.Route == "" && b.services[c.Service]) {
		return b
	}
	if when < phaseUnroute {
		return nil
	}
	return a.moving[app]
}

// keepsLastServer reports whether an ended task stays for now, as the last server of a backend whose
// traffic has yet to move.
func (a *applier) keepsLastServer(c *change) bool {
	if !c.mayAnswer || c.loss == lossNone || a.haproxy.observed == nil {
		return false
	}
	setIn(&a.ended, c.backend, a.ended[c.backend]+1)
	serving := 0
	for _, server := range a.haproxy.observed.backends[c.backend].Servers {
		serving += int(bit(!server.Maint))
	}
	return serving <= a.ended[c.backend] && a.keep(a.out, c)
}

func (a *applier) postpone(c *change, b *backlog) {
	c.err, b.services[c.Service] = cmp.Or(c.err, errPostponed), true
	setIn(&a.out.waiting, c.Service, true)
	if c.Op == OpAddBackend || c.Op == OpSetRoute {
		setIn(&a.moving, appPrefix(c.Service), b)
		setIn(&a.moving, appPrefix(cmp.Or(c.holder, c.Service)), b)
	}
}

// batch is some commands, each with the change that it serves.
type batch struct {
	commands []Command
	origins  []*change
	results  []error
}

// launch sends a full batch in the background, so that HAProxy works while the last one is taken in
// and the next is gathered.
func (a *applier) launch(ctx context.Context) {
	a.sender.Wait()
	a.next, a.flying = a.flying, a.next
	a.sender.Go(func() { a.flying.results = a.session.Send(ctx, a.flying.commands) })
	a.collectResults(&a.next)
}

// flush returns once every command so far has been answered.
func (a *applier) flush(ctx context.Context) {
	a.sender.Wait()
	a.collectResults(&a.flying)
	if len(a.next.commands) > 0 {
		a.next.results = a.session.Send(ctx, a.next.commands)
		a.collectResults(&a.next)
	}
}

// collectResults notes a batch's results, and empties it.
func (a *applier) collectResults(b *batch) {
	if len(b.commands) == 0 {
		return
	}
	a.mu.Lock()
	for i, err := range b.results {
		if err == nil {
			a.haproxy.observed.record(b.commands[i])
		} else {
			a.fail(b.origins[i], err)
		}
	}
	a.mu.Unlock()
	a.sent += len(b.commands)
	*b = batch{commands: b.commands[:0], origins: b.origins[:0]}
	if progress := a.config.Progress; progress != nil {
		progress(a.target.String(), a.sent, a.total)
	}
}

func (a *applier) fail(c *change, err error) {
	if c.err == nil {
		c.err = err
	}
	if errors.Is(err, ErrBusy) {
		a.busy[c.backend] = true
		return
	}
	a.failed[c.unit()] = true
	// The backend's check must not change while a server would get one that does not suit it.
	if !c.isAboutOneServer() || c.Op == OpStopCheck || c.Op == OpSetRules {
		a.blocked[c.unit()] = true
	}
	if c.Op == OpAddBackend || c.Op == OpAddServer || c.Op == OpSetRoute {
		a.awaited[appPrefix(c.Service)], a.awaited[appPrefix(cmp.Or(c.holder, c.Service))] = true, true
	}
}

// confirmSpares keeps racing pacers apart without a lock. One that adds a server reads the owner
// before it enables it, and one that claims a spare reads the servers before it binds it. Whichever
// of the two comes second sees the other, and stands back.
func (a *applier) confirmSpares(ctx context.Context, when phase, due []*change) {
	var query Query
	var unconfirmed []*change
	asked := map[string]bool{}
	for _, c := range due {
		isNew := c.residents != nil
		binds := isNew && (when == phaseRules || when == phaseSwitch)
		fills := when == phaseEnable || when == phaseCreate && isNew
		if c.err != nil || !c.isOnSpare() || !binds && !fills {
			continue
		}
		unconfirmed = append(unconfirmed, c)
		if !asked[c.backend] {
			asked[c.backend] = true
			query.Entries = append(query.Entries, Key{Owners, c.backend})
			if binds {
				query.Servers = append(query.Servers, c.backend)
			}
		}
	}
	if len(unconfirmed) == 0 || a.haproxy.observed == nil {
		return
	}
	err := a.read(ctx, a.session, query)
	for _, c := range unconfirmed {
		isStranger := func(server Server) bool { return server.isOurs() && !c.residents[server.Name] }
		switch {
		case err != nil:
			a.fail(c, fmt.Errorf("confirming the owner of %s: %w", c.backend, err))
		case a.haproxy.observed.owner(c.backend) != c.Service:
			a.fail(c, errContested)
		case when >= phaseRules && slices.ContainsFunc(a.haproxy.observed.backends[c.backend].Servers, isStranger):
			a.fail(c, errContested)
		}
	}
}

// restoreOwners keeps a backend that pacer made from passing for an operator's. One pacer may delete
// its owner's entry just as another makes it anew, so each looks afterwards, and the later one sees it.
func (a *applier) restoreOwners(ctx context.Context, changes []*change) {
	var query Query
	var raced []*change
	for _, c := range changes {
		isMade := c.Op == OpAddBackend && errors.Is(c.err, errPostponed)
		// A backend is made with no entry of its own if the plan found the one that another pacer was about to delete.
		mayRace := slices.ContainsFunc(c.steps, func(s step) bool { return s.key.Table == Owners || s.verb == AddBackend })
		if (c.err == nil || isMade) && !c.isOnSpare() && mayRace {
			raced, query.Entries = append(raced, c), append(query.Entries, Key{Owners, c.backend})
			if c.Op == OpRemoveBackend {
				query.Backends = append(query.Backends, c.backend)
			}
		}
	}
	if len(raced) == 0 || a.read(ctx, a.session, query) != nil {
		return
	}
	for _, c := range raced {
		if o := a.haproxy.observed; o.isDeclared(c.backend) {
			// Of the other pacer's profile only the mode is known, so the next pass moves the service on.
			owner := ownerValue(c.Service, cmp.Or(c.profile, Profile{Mode: o.backends[c.backend].Mode}))
			a.next.commands = append(a.next.commands, Command{Verb: AddEntry, Key: Key{Owners, c.backend}, Value: owner})
			a.next.origins = append(a.next.origins, c)
		}
	}
	a.flush(ctx)
}
