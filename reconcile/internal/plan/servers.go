package plan

import (
	"cmp"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

var (
	startCheck   = Step{Phase: PhaseEnable, Verb: haproxy.StartCheck}
	stopCheck    = Step{Phase: PhaseRevoke, Verb: haproxy.StopCheck}
	enableServer = Step{Phase: PhaseEnable, Verb: haproxy.EnableServer}
)

// WhyReplaced is the reason for the removal of a server whose task stays.
const WhyReplaced = "its task has another server"

// planServers returns the backends, other than the service's own, that it leaves with no server.
func (p *planner) planServers(name string, s *desired.Service, b placement) (emptied []string) {
	o := p.observed
	p.endpoints, p.options = nil, serviceOptions{records: o.OptionsOf(name)}
	p.ejections = p.Ejected[name].With(o.EjectionsOf(name)...)
	if b.name != "" {
		endpoints := p.gatherEndpoints(s, b)
		p.weigh(s, endpoints)
		p.planEndpoints(s, b, endpoints)
	}
	for _, backend := range o.BackendsOf(name) {
		isEmptied := backend != b.name
		for i := range o.Backends[backend].Servers {
			if p.planServer(name, s, b, backend, &o.Backends[backend].Servers[i]) {
				isEmptied = false
			}
		}
		if isEmptied {
			emptied = append(emptied, backend)
		}
	}
	p.planLostServers(name, s, b)
	if b.name != "" {
		p.planNotices(s)
		p.planEjections(s)
		p.sweepServerChecks(s, b)
	}
	return emptied
}

// planServer retires a server of one of the service's backends, unless it is to stay, and reports whether it is.
func (p *planner) planServer(name string, s *desired.Service, b placement, backend string, server *haproxy.Server) (stays bool) {
	e := p.endpoints[server.Addr]
	isInOwnBackend := e != nil && backend == b.name
	switch {
	case isInOwnBackend && e.server == server && (e.needsServer() || e.isOld && e.IsFit()):
		return true
	case server.IsReaddressed():
		c := p.retire(name, s, b, backend, *server)
		c.Reason, c.Loss, c.Urgent = "it was given another address by hand", LossCertain, true
	case !server.IsOurs():
		return true
	case server.Maint:
		p.retire(name, s, b, backend, *server)
	case b.name == "" && p.Held[name][server.Addr] != nil:
		return true
	case isInOwnBackend && e.isEnabled && !e.isSure():
		// Of two servers at one address, only a pacer that knows the task can tell which is to replace the other.
		return true
	case !isInOwnBackend && (e.needsServer() || s == nil && p.isServedByAnotherPort(name, server.Addr)):
		if p.awaitsRetries(name) {
			return true
		}
		c := p.retire(name, s, b, backend, *server)
		c.Reason, c.Loss = WhyReplaced, LossCertain
	default:
		p.retire(name, s, b, backend, *server)
	}
	return false
}

// planLostServers gives the guard a removal to judge for each server that only an earlier process
// had, and that no task needs. Otherwise a restart of HAProxy would bypass the guard.
func (p *planner) planLostServers(name string, s *desired.Service, b placement) {
	for _, server := range p.observed.Lacks(p.Memory[name].Lost) {
		if !p.endpoints[server.Addr].needsServer() {
			p.add(p.removal(name, s, b, cmp.Or(b.name, name), server))
		}
	}
}

func (p *planner) planEndpoints(s *desired.Service, b placement, endpoints []*endpoint) {
	can := p.observed.Process.Can
	var ids haproxy.UsedIDs
	for _, e := range endpoints {
		p.reportShortfalls(s, e)
		// Where a weight of 0 cannot be set, maintenance is what keeps the traffic away.
		if e.weight == 0 && !can.SetWeights && (e.server == nil || e.server.Weight != 0) {
			e.isEnabled, e.isDisabled = false, true
		}
		p.stopOutdatedCheck(s, b, e)
		switch {
		case e.server != nil:
			p.mend(s, b, e)
			continue
		case !can.AddOptions && e.settings.NeedsServerOptions(), p.lacksAuthority(e.settings): // A held server of a task that is no longer listed.
			continue
		case !p.canAddServers(b):
			p.report(s.Name, app.Problemf(s.App, app.LeastConnUnsafe,
				"HAProxy %s can crash when a server is added to a leastconn backend, so %s gets no new task: %s", p.observed.Process.Version, b.name, haproxy.LeastConnUpgrade))
			continue
		case ids == nil:
			ids = haproxy.IDsOf(p.observed.Backends[b.name], len(endpoints))
		}
		p.addServer(s, b, e, ids)
	}
}

func (p *planner) canAddServers(b placement) bool {
	return b.profile.Balance != app.LeastConn || !p.observed.LeastConnCrashes
}

func (p *planner) addServer(s *desired.Service, b placement, e *endpoint, ids haproxy.UsedIDs) {
	can, reason := p.observed.Process.Can, cmp.Or(e.outBecause, e.Reason, "the task is ready for traffic")
	spec := p.specOf(s, b, e, haproxy.ServerName(e.Host, e.addr))
	if h, isHeld := p.Held[s.Name][e.addr]; isHeld && !e.isSure() {
		spec, reason = p.specOf(s, b, e, h.Server.Name), "its removal is held, so this backend needs it too"
	}
	number, recordSteps := p.numberOptions(s.Name, e, &spec)
	spec.ID, spec.Weight, spec.Recovery = ids.Take(&spec, number), e.weight, s.RecoveryWith(e.check)
	// The name may be a foreign server's, or that of the outdated one which this one replaces.
	for p.observed.Backends[b.name].Has(spec.Name) {
		spec.Name = haproxy.SecondPrefix + spec.Name
	}

	e.serverName = spec.Name
	c := serverChange(haproxy.OpAddServer, s.Name, b.name, &spec, reason)
	c.Steps = append(append(p.serverCheckStep(s, b, e), recordSteps...), Step{Phase: PhaseAdd, Verb: haproxy.AddServer})
	// HAProxy runs a check in the maintenance that a new server begins with, so it starts only with the server.
	if e.isEnabled && can.StartChecks && p.checkSuits(s, b, e) {
		c.Steps = append(c.Steps, startCheck, enableServer)
	} else if e.isEnabled {
		c.Steps = append(c.Steps, enableServer)
	}
	if can.AddOptions {
		c.Weight = &spec.Weight
	}
	// A server that only returns after a restart makes up for no loss.
	if e.isEnabled && (e.served == nil || p.Memory[s.Name].Lost == nil) {
		c.Loss = LossGain
	}
	p.add(c)
}

// isOutdated reports whether a server has other options than its task needs, or another agent's name. HAProxy
// cannot change those in place, so another server must replace it.
func (p *planner) isOutdated(s *desired.Service, b placement, e *endpoint, server haproxy.Server) bool {
	can := p.observed.Process.Can
	if !e.needsServer() || !e.isSure() || !can.AddOptions || !p.canAddServers(b) || p.lacksAuthority(e.settings) {
		return false
	}
	// An address can move to another agent, and the name is all that tells the agent of a task that is not listed.
	if server.HasRecord() && e.Host != "" && !server.IsNamedAfter(e.Host) {
		return true
	}
	hasCheck := server.CheckRunning || server.CheckStopped
	if can.StopChecks && e.Check != nil && hasCheck && cmp.Or(server.CheckPort, e.addr.Port()) != cmp.Or(e.Check.Port, e.addr.Port()) {
		return true
	}
	if server.HasRecord() {
		return p.hasOtherOptions(s, b, e, server)
	}
	// An old Data Plane API made its servers with no number, and with no TLS.
	return server.ID != 0 && p.observed.Facts != nil && e.settings.NeedsServerOptions()
}

func serverChange(op haproxy.Op, service, backend string, spec *haproxy.ServerSpec, reason string) *Change {
	return &Change{
		Operation:   haproxy.Operation{Op: op, Service: service, Server: spec.Name, Address: spec.Addr.String(), Reason: reason},
		BackendName: backend, Spec: spec,
	}
}

// mend corrects a server that should stay. It never touches an operator's drain.
func (p *planner) mend(s *desired.Service, b placement, e *endpoint) {
	can, server := p.observed.Process.Can, e.server
	add := func(op haproxy.Op, reason string, only Step) *Change {
		c := serverChange(op, s.Name, b.name, &haproxy.ServerSpec{Name: server.Name, Addr: e.addr, Weight: e.weight}, reason)
		c.Steps = []Step{only}
		p.add(c)
		return c
	}
	if can.SetWeights && server.Weight != e.weight && e.mayReweigh() {
		step := Step{Phase: PhaseAdd, Verb: haproxy.SetWeight}
		if e.weight == 0 { // The servers that take over come first.
			step.Phase = PhaseRetire
		}
		c := add(haproxy.OpSetWeight, cmp.Or(e.outBecause, e.ejectedBy, "the task's weight differs"), step)
		c.Weight = &c.Spec.Weight
	}
	if request := p.serverCheckStep(s, b, e); request != nil {
		add(haproxy.OpSetRules, "its task's check has another request", request[0])
	}
	switch suits := p.checkSuits(s, b, e); {
	case suits && can.StartChecks && server.CheckStopped && e.isEnabled && (!e.isKept || e.State != app.Unknown):
		add(haproxy.OpStartCheck, "its health check is not running", startCheck)
	case suits || !can.StopChecks:
	case server.CheckRunning && (e.isSure() || len(p.checkPathStep(s, b)) > 0), server.CheckStopped && server.Down:
		add(haproxy.OpStopCheck, whyCheckStops, stopCheck)
	}
	switch {
	case e.isEnabled && server.Maint:
		add(haproxy.OpEnableServer, "the task should serve, but its server is in maintenance", enableServer).Loss = LossGain
	case e.isDisabled && !server.Maint:
		add(haproxy.OpDisableServer, cmp.Or(e.outBecause, e.ejectedBy, e.Reason, "its weight is 0"), Step{Phase: PhaseRetire, Verb: haproxy.DisableServer}).Loss = LossCertain
	}
}

// NoChecks is the same for every service that has a health check, so that it is reported once.
var NoChecks = app.Problem{Code: app.CheckUnsupported, Message: "the Data Plane API cannot start health checks, so only Marathon's checks take a task out: use HAProxy's socket to have both"}

// reportShortfalls names what a task asks for that the transport cannot give.
func (p *planner) reportShortfalls(s *desired.Service, e *endpoint) {
	can := p.observed.Process.Can
	has := app.DefaultWeight
	if e.server != nil && e.server.Weight != haproxy.UnknownWeight {
		has = e.server.Weight
	} else if can.AddOptions {
		has = e.weight
	}
	if has != e.weight && e.weight != 0 && !can.SetWeights {
		p.report(s.Name, app.Problemf(s.App, app.WeightUnsupported,
			"this Data Plane API cannot set the weights of %s: upgrade it to 3.3.1 or later, or use HAProxy's socket", s.Name))
	}
	if e.keepsSessions && s.Profile.Sticky && !can.SetWeights {
		p.report(s.Name, app.Problemf(s.App, app.WeightUnsupported,
			"this Data Plane API cannot set weights, so the drained tasks of %s keep no session: upgrade it to 3.3.1 or later, or use HAProxy's socket", s.Name))
	}
	if e.Check != nil && !can.StartChecks {
		p.report(s.Name, NoChecks)
	}
	// Before 3.0, HAProxy places a new server on the hash ring before it makes up an id for it.
	if s.Profile.Balance.Hashes() && !can.AddOptions && !haproxy.ParseVersion(p.observed.Process.Version).AtLeast(3, 0) {
		p.report(s.Name, app.Problemf(s.App, app.OptionUnsupported,
			"this Data Plane API cannot give the servers of %s an id, so balancing by a hash reaches only two of its tasks: upgrade the API to 3.2 or HAProxy to 3.0, or use HAProxy's socket", s.Name))
	}
	if (e.settings.SlowStart > 0 || e.settings.Options != app.ServerOptions{}) && !can.AddOptions || s.Profile.Sticky && !can.Cookies {
		p.report(s.Name, app.Problemf(s.App, app.OptionUnsupported,
			"this Data Plane API cannot give the servers of %s a slow start, a cookie, a connection limit or HTTP/2: upgrade it and HAProxy to 3.2 or later, or use HAProxy's socket", s.Name))
	}
}

// removal says why a server goes and how sure that is, and has no steps yet.
func (p *planner) removal(name string, s *desired.Service, b placement, backend string, server haproxy.Server) *Change {
	spec := &haproxy.ServerSpec{Name: server.Name, Addr: server.Addr, ID: server.ID, Weight: server.Weight}
	if spec.Weight == haproxy.UnknownWeight {
		spec.Weight = app.DefaultWeight
	}
	c := serverChange(haproxy.OpRemoveServer, name, backend, spec, "no task has this address any more")
	c.Loss = LossAbsent
	switch e := p.endpoints[server.Addr]; {
	case s != nil && s.Exposure != app.Open && b.name == "" && p.observed.IsDeclared(backend):
		// The operator's own frontends lead there, so the guard must not hold the server.
		c.Reason, c.Loss, c.Urgent, c.Closes = whyUnplaced(s), LossCertain, true, !server.Maint
	case s != nil && b.name == "":
		c.Reason, c.Urgent = whyUnplaced(s), true
	case e.needsServer():
		c.Reason, c.Loss = WhyReplaced, LossCertain
	case e == nil && s != nil && s.Refused[server.Addr]:
		c.Reason, c.Loss, c.Urgent, c.Closes = "its app's access rules cannot be enforced in its deployment group", LossCertain, true, !server.Maint
	case e != nil && e.State == app.Ended || p.lastTask(name, server.Addr).State == app.Ended:
		c.Reason, c.Loss, c.Urgent, c.MayAnswer = "the task has ended", LossCertain, true, true
	case e != nil && e.isLeaving:
		c.Reason, c.Loss = WhyLeaving, LossCertain
	case e != nil && e.State == app.Unreachable && server.Down:
		c.Reason, c.Loss = e.Reason+", and it fails HAProxy's check", LossCertain
	case p.Memory[name].Servers[server.Addr].IsLeftover:
		// Where this pacer's view may be old, another pacer may have added the server, so the guard has a say.
		c.Reason, c.Loss = "an old save has brought it back", LossExplained
		if own := p.desired.Services[name]; own != nil && !own.Unreadable && !p.isStale(own) {
			c.Loss = LossCertain
		}
	case e != nil && (e.State == app.Failing || e.State == app.Suspect):
		c.Reason, c.Loss = e.Reason, LossFailing
	case e != nil:
		c.Reason, c.IsUnproven = e.Reason, e.Liveness == app.LivenessUnproven
	case s != nil && s.IsAbsenceExplained:
		c.Loss = LossExplained
	}
	return c
}

// retire takes a server out of service and deletes it.
func (p *planner) retire(name string, s *desired.Service, b placement, backend string, server haproxy.Server) *Change {
	o, c, when := p.observed, p.removal(name, s, b, backend, server), PhaseRetire
	isUnbound := backend != o.Bound(name) && (haproxy.IsSpare(backend) || !o.IsDeclared(backend))
	switch {
	case server.Maint:
		c.Loss = LossNone
	// Servers of a service that has neither an app nor a backend yet may be those that another pacer is adding.
	case isUnbound && p.Memory[name].Lost == nil && (s != nil || o.Bound(name) != "" || haproxy.IsSpare(name)):
		c.Loss = LossCertain
	}
	// It must be gone before the backend is bound. Another pacer may be about to do that, so any successor serves first.
	if isUnbound && backend == b.name {
		when = PhaseEvict
		if p.endpoints[server.Addr].needsServer() {
			when = PhaseFill
		}
	}
	if !server.Maint {
		c.Steps = append(c.Steps, Step{Phase: when, Verb: haproxy.DisableServer})
	}
	switch {
	case !p.Overdue[ServerKey{backend, server.Name}]:
	case o.Process.Can.CutSessions:
		c.Steps = append(c.Steps, Step{Phase: when, Verb: haproxy.CutSessions})
	default:
		p.report(name, app.Problem{Code: app.OptionUnsupported, Message: "the Data Plane API cannot cut connections, so --drain-timeout has no effect: use HAProxy's socket"})
	}
	c.Steps = append(c.Steps, Step{Phase: when, Verb: haproxy.DeleteServer})
	p.add(c)
	return c
}
