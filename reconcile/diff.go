package reconcile

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// planner compares desired with observed state. It changes neither, and has no I/O and no clock.
type planner struct {
	desired  *desired
	observed *observed
	history

	plan
	homes map[string]home
	// taken holds the spares that this plan has handed out.
	taken map[string]bool
	// winners remembers who gets each contested route.
	winners map[Key]*service
	// wants is scratch space for one service at a time.
	wants map[netip.AddrPort]*want
}

// history is the little that a plan takes from the past.
type history struct {
	// lost, if not nil, is what HAProxy had before it was restarted.
	lost *observed
	// overdue names the retiring servers whose connections are to be cut.
	overdue map[serverKey]bool
}

type serverKey struct{ backend, server string }

// certificateScope stands in a scope for the certificates, which belong to no service.
const certificateScope = ""

// diff plans the services in scope, which must be sorted and must come from [widen] or [everything].
func diff(d *desired, o *observed, scope []string, past history) plan {
	p := &planner{
		desired: d, observed: o, history: past, plan: plan{problems: map[string][]Problem{}},
		homes: map[string]home{}, taken: map[string]bool{}, winners: map[Key]*service{}, wants: map[netip.AddrPort]*want{},
	}
	// Only a service that has a backend can win a route, so all homes are found first.
	for _, name := range scope {
		if s := d.services[name]; s != nil {
			p.report(name, s.problems...)
			p.homes[name] = p.findHome(s)
		}
	}
	for _, name := range scope {
		if name == certificateScope {
			p.planCertificates()
			continue
		}
		s, home := d.services[name], p.homes[name]
		emptied := p.planServers(name, s, home)
		p.planHome(s, home)
		p.planRoutes(name, s, home)
		p.planLeftovers(name, s, home, emptied)
	}
	slices.SortStableFunc(p.changes, func(a, b *change) int { return cmp.Compare(a.rank(), b.rank()) })
	for name, problems := range p.problems {
		p.problems[name] = sortProblems(problems)
	}
	return p.plan
}

// rank orders the operations of a plan as they take effect.
func (c *change) rank() phase {
	switch first := c.steps[0].phase; {
	case c.Op == OpAddBackend:
		return phaseClaim
	case c.Op == OpRemoveBackend:
		return phaseDestroy
	case first == phaseEnable:
		return phaseAdd
	default:
		return first
	}
}

func (p *planner) add(c *change) {
	if c.backend != c.Service {
		c.Backend = c.backend
	}
	p.changes = append(p.changes, c)
}

func (p *planner) report(service string, problems ...Problem) {
	if len(problems) > 0 {
		p.problems[service] = append(p.problems[service], problems...)
	}
}

// setStep returns the step, if one is needed, that gives an entry a value.
func (p *planner) setStep(when phase, key Key, value string) []step {
	switch last, exists := p.observed.entries[key]; {
	case !exists:
		return []step{{when, AddEntry, key, value}}
	case last != value:
		return []step{{when, SetEntry, key, value}}
	default:
		return nil
	}
}

// deleteStep returns the step, if one is needed, that removes an entry.
func (p *planner) deleteStep(when phase, key Key) []step {
	if _, exists := p.observed.entries[key]; !exists {
		return nil
	}
	return []step{{phase: when, verb: DeleteEntry, key: key}}
}

// everything is the scope of a full pass.
func everything(d *desired, o *observed) []string {
	scope := map[string]bool{certificateScope: true}
	for name := range d.services {
		scope[name] = true
	}
	for name := range o.keys {
		scope[name] = true
	}
	for name, backend := range o.backends {
		if len(backend.Servers) > 0 && o.isDeclared(name) && o.isManaged(name) {
			scope[name] = true
		}
	}
	return slices.Sorted(maps.Keys(scope))
}

// widen adds to some services all those that they share a route with, as none of them can be
// planned alone.
func widen(d *desired, o *observed, services []string) []string {
	scope, visited := map[string]bool{}, map[Key]bool{}
	queue := slices.Clone(services)
	visit := func(key Key) {
		if isRouteTable(key.Table) && !visited[key] {
			visited[key] = true
			queue = append(queue, d.claims[key]...)
			if holder := serviceOf(key, o.entries[key]); holder != "" {
				queue = append(queue, holder)
			}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if scope[name] {
			continue
		}
		scope[name] = true
		for _, key := range o.keys[name] {
			visit(key)
		}
		if s := d.services[name]; s != nil {
			for _, route := range s.Routes {
				visit(route.key)
			}
		}
	}
	return slices.Sorted(maps.Keys(scope))
}
