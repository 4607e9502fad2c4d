package reconcile

import (
	"cmp"
	"net/netip"
	"slices"
)

var (
	addServer    = step{phase: phaseAdd, verb: AddServer}
	startCheck   = step{phase: phaseEnable, verb: StartCheck}
	enableServer = step{phase: phaseEnable, verb: EnableServer}

	// Changes share these lists, as a first fill has a change for every task.
	addSteps = map[[2]bool][]step{
		{false, false}: {addServer},
		{false, true}:  {addServer, enableServer},
		{true, false}:  {addServer, startCheck},
		{true, true}:   {addServer, startCheck, enableServer},
	}
)

// planServers returns the backends other than the home that it leaves with no server.
func (p *planner) planServers(name string, s *service, h home) (emptied []string) {
	o := p.observed
	clear(p.wants)
	if h.name != "" {
		wants := p.gatherWants(s, h)
		p.weigh(s, wants)
		p.planWants(s, h, wants)
	}
	for _, backend := range o.backendsOf(name) {
		hasForeign := false
		for i, server := range o.backends[backend].Servers {
			w := p.wants[server.Addr]
			switch {
			case !server.isOurs():
				hasForeign = true
			case w == nil || !w.serve && !w.park || w.server != &o.backends[backend].Servers[i]:
				p.retire(name, s, h, backend, server)
			}
		}
		if backend != h.name && !hasForeign {
			emptied = append(emptied, backend)
		}
	}
	return emptied
}

func (p *planner) planWants(s *service, h home, wants []*want) {
	can := p.observed.process.Can
	var idFor func(server string) int
	for _, w := range wants {
		p.reportShortfalls(s, w)
		// Where a weight of 0 cannot be set, maintenance is what keeps the traffic away.
		if w.weight == 0 && !can.SetWeights && (w.server == nil || w.server.Weight != 0) {
			w.serve, w.park = false, true
		}
		if w.server != nil {
			p.mend(s, h, w)
			continue
		}
		if idFor == nil {
			idFor = freeIDs(p.observed.backends[h.name])
		}
		spec := specOf(s, h.profile, w.Task, p.freeServerName(h, w), w.addr)
		spec.ID, spec.Weight = idFor(spec.Name), w.weight
		c := serverChange(OpAddServer, s.Name, h.name, spec, cmp.Or(w.Reason, "the task is ready for traffic"))
		c.steps = addSteps[[2]bool{spec.Check != nil && can.StartChecks, w.serve}]
		if can.AddOptions {
			c.Weight = &spec.Weight
		}
		if w.serve {
			c.loss = lossGain
		}
		p.add(c)
	}
}

// specOf leaves the id and the weight to its caller.
func specOf(s *service, profile Profile, task *Task, name string, addr netip.AddrPort) *ServerSpec {
	spec := &ServerSpec{Name: name, Addr: addr, SlowStart: s.SlowStart, TLS: s.TLSToTasks}
	// A backend that checks over HTTP would take down an app that asked for no such check.
	if !profile.HTTPCheck || s.Profile.HTTPCheck {
		spec.Check = task.Check
	}
	if s.Profile.Sticky {
		spec.Cookie = cookieFor(name)
	}
	return spec
}

// freeServerName steps around a foreign server that has the name, at some other address.
func (p *planner) freeServerName(h home, w *want) string {
	for name := serverName(w.Host, w.addr); ; name = "pacer_" + name {
		if _, isTaken := p.observed.backends[h.name].find(name); !isTaken {
			return name
		}
	}
}

// maxServerID is the highest id that HAProxy's consistent hash tells from all others.
const maxServerID = 1<<20 - 1

// freeIDs hands out ids that a backend's servers do not have. An id follows from the server's name,
// because "balance source" hashes ids, and must choose alike on every replica.
func freeIDs(backend Backend) func(server string) int {
	used := make(map[int]bool, len(backend.Servers))
	for _, server := range backend.Servers {
		used[server.ID] = true
	}
	return func(server string) int {
		id := hashOf(server)%maxServerID + 1
		for used[id] {
			id++
		}
		used[id] = true
		return id
	}
}

func serverChange(op Op, service, backend string, spec *ServerSpec, reason string) *change {
	return &change{
		Operation: Operation{Op: op, Service: service, Server: spec.Name, Address: spec.Addr.String(), Reason: reason},
		backend:   backend, server: spec,
	}
}

// mend corrects a server that should stay. It never touches an operator's drain.
func (p *planner) mend(s *service, h home, w *want) {
	can := p.observed.process.Can
	add := func(op Op, reason string, steps ...step) *change {
		c := serverChange(op, s.Name, h.name, &ServerSpec{Name: w.server.Name, Addr: w.addr, Weight: w.weight}, reason)
		c.steps = steps
		p.add(c)
		return c
	}
	if can.SetWeights && w.server.Weight != w.weight {
		c := add(OpSetWeight, "the task's weight differs", step{phase: phaseAdd, verb: SetWeight})
		c.Weight = &c.server.Weight
	}
	if can.StartChecks && w.server.CheckStopped && w.Check != nil {
		add(OpStartCheck, "its health check is not running", startCheck)
	}
	switch {
	case w.serve && w.server.Maint:
		add(OpEnableServer, "the task should serve, but its server is in maintenance", enableServer).loss = lossGain
	case w.park && !w.server.Maint:
		add(OpDisableServer, cmp.Or(w.Reason, "its weight is 0"), step{phase: phaseRetire, verb: DisableServer}).loss = lossCertain
	}
}

// reportShortfalls names what a task asks for that the transport cannot give.
func (p *planner) reportShortfalls(s *service, w *want) {
	can := p.observed.process.Can
	has := DefaultWeight
	if w.server != nil && w.server.Weight != UnknownWeight {
		has = w.server.Weight
	} else if can.AddOptions {
		has = w.weight
	}
	if has != w.weight && w.weight != 0 && !can.SetWeights {
		p.report(s.Name, problemf(s.app, WeightUnsupported,
			"this Data Plane API cannot set the weights of %s: upgrade it to 3.3.1 or later, or use HAProxy's socket", s.Name))
	}
	if w.Check != nil && !can.StartChecks {
		p.report(s.Name, Problem{Code: CheckUnsupported, Message: "the Data Plane API cannot start health checks, so only Marathon's own take a task out: use HAProxy's socket to have both"})
	}
	if (s.SlowStart > 0 || s.TLSToTasks) && !can.AddOptions || s.Profile.Sticky && !can.Cookies {
		p.report(s.Name, problemf(s.app, OptionUnsupported,
			"this Data Plane API cannot give the servers of %s a slow start, TLS or a cookie: upgrade it and HAProxy to 3.2 or later, or use HAProxy's socket", s.Name))
	}
}

// retire takes a server out of service and deletes it.
func (p *planner) retire(name string, s *service, h home, backend string, server Server) {
	o := p.observed
	w := p.wants[server.Addr]
	c := serverChange(OpRemoveServer, name, backend, &ServerSpec{Name: server.Name, Addr: server.Addr}, "no task has this address any more")
	c.loss = lossAbsent
	switch {
	case s != nil && h.name == "":
		c.Reason, c.urgent = whyHomeless(s), true
	case w != nil && (w.serve || w.park):
		c.Reason, c.loss = "another server stands for its task", lossCertain
	case w != nil && w.State == Ended || slices.Contains(p.desired.ended[name], server.Addr):
		c.Reason, c.loss, c.urgent = "the task has ended", lossCertain, true
	case w != nil && w.State == Failing:
		c.Reason, c.loss = w.Reason, lossFailing
	case w != nil:
		c.Reason = w.Reason
	}

	when := phaseRetire
	_, isSpare := spareProfile(backend)
	isUnbound := backend != o.bound(name) && (isSpare || !o.isDeclared(backend))
	switch {
	case server.Maint:
		c.loss = lossNone
	case isUnbound:
		c.loss = lossCertain
	}
	if isUnbound && backend == h.name {
		when = phaseEvict
	}
	if !server.Maint {
		c.steps = append(c.steps, step{phase: when, verb: DisableServer})
	}
	switch {
	case !p.overdue[serverKey{backend, server.Name}]:
	case o.process.Can.CutSessions:
		c.steps = append(c.steps, step{phase: when, verb: CutSessions})
	default:
		p.report(name, Problem{Code: OptionUnsupported, Message: "the Data Plane API cannot cut connections, so --drain-timeout has no effect: use HAProxy's socket"})
	}
	c.steps = append(c.steps, step{phase: when, verb: DeleteServer})
	p.add(c)
}
