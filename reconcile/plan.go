package reconcile

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/route"
)

// planner compares desired with observed state. It changes neither.
type planner struct {
	desired  *desired.State
	observed *observed.State
	history

	plan
	// services holds those in scope as they are to be served, and claims what they ask for by match.
	services   map[string]*desired.Service
	claims     map[route.Match][]claim
	placements map[string]placement
	// scope is sorted. standingClaims holds, by route, those in it that stay as HAProxy has them.
	scope          []string
	standingClaims map[route.Match][]*desired.Service
	// outside remembers such services that are not in the scope.
	outside map[string]*desired.Service
	// hostRoutes has all routes by host whose rules may cover others.
	hostRoutes *route.Index
	// hasHostParts is set once a route by a part of the host has been planned.
	hasHostParts bool
	// taken holds the spares that this plan has handed out.
	taken map[string]bool
	// winners remembers who gets each contested route.
	winners map[route.Match]*desired.Service
	// reassigned remembers the result of [planner.isReassigned] for all servers in scope.
	reassigned map[serviceAddress]bool
	// drains are those in force, and drainsOf finds them. wasDrained finds those that HAProxy has or had.
	drains               app.Drains
	drainsOf, wasDrained func(*app.Task) []app.Drain
	// siblings lists the services by their [app.Prefix], and siblingTasks has the tasks of some. Both are made when needed.
	siblings     map[string][]*desired.Service
	siblingTasks map[*desired.Service]map[netip.AddrPort]app.Task
	// untouched holds the services that the plan leaves alone.
	untouched map[string]bool
	// endpoints are those of the service that is being planned.
	endpoints map[netip.AddrPort]*endpoint
}

// history is the little that a plan takes from the past, from the clock, and from doubt.
type history struct {
	// now is the time by which notices run out.
	now     time.Time
	grounds desired.Doubts
	// memory has what has left the source, and what an earlier HAProxy process had.
	memory memory.Memory
	// held is what the guard keeps. The plan leaves it in HAProxy, or puts it back.
	held memory.Holds
	// overdue names the retiring servers whose connections are to be cut.
	overdue map[serverKey]bool
	// movedAt says when each service left a backend that still has its servers. It is nil if no later pass will come.
	movedAt map[string]time.Time
}

type serverKey struct{ backend, server string }

// diff plans the services in scope, which must be sorted and must come from [widen] or [observed.State.Everything].
func diff(d *desired.State, o *observed.State, scope []string, past history) plan {
	p := &planner{
		desired: d, observed: o, history: past, scope: scope, plan: plan{problems: map[string][]app.Problem{}, aliases: map[string]string{}},
		services: make(map[string]*desired.Service, len(scope)), placements: make(map[string]placement, len(scope)),
		taken: map[string]bool{}, winners: map[route.Match]*desired.Service{},
	}
	p.drains = drainsInForce(d.Drains, o, past.memory, past.now)
	p.drainsOf, p.wasDrained = p.drains.Matcher(), o.Drains.With(past.memory[app.GlobalScope].Drains).Matcher()
	// Before the first list, a server that a drain took out could not be brought back.
	if !past.grounds.HasList {
		p.drainsOf = app.Drains{}.Matcher()
	}
	// Who wins a route depends on who has a backend, so all are placed first.
	p.noteStanding()
	p.placeAll(scope)
	p.indexClaims()
	for _, name := range scope {
		if name == app.GlobalScope {
			p.planCertificates()
			p.planDrains()
		}
		if name == app.GlobalScope || p.untouched[name] {
			continue
		}
		s, b := p.services[name], p.placements[name]
		emptied := p.planServers(name, s, b)
		planned := len(p.changes)
		p.planBackend(s, b)
		p.planOrigin(s, p.changes[planned:])
		p.planRoutes(name, s, b)
		p.planLeftovers(name, s, b, emptied)
		p.checkCertified(s)
	}
	if len(scope) > 0 && scope[0] == app.GlobalScope {
		p.planHostParts()
	}
	slices.SortStableFunc(p.changes, func(a, b *change) int { return cmp.Compare(a.rank(), b.rank()) })
	for name, problems := range p.problems {
		p.problems[name] = app.SortProblems(problems)
	}
	return p.plan
}

// claim is a route that a service asks for.
type claim struct {
	service *desired.Service
	route   *route.Route
}

func (p *planner) indexClaims() {
	count := 0
	for _, s := range p.services {
		count += len(s.Routes)
	}
	p.claims = make(map[route.Match][]claim, count)
	for _, name := range p.scope {
		for i, s := 0, p.services[name]; s != nil && i < len(s.Routes); i++ {
			r := &s.Routes[i]
			p.claims[r.Match] = append(p.claims[r.Match], claim{s, r})
		}
	}
}

// placeAll finds each service's backend. Services that an app still has choose before held ones.
func (p *planner) placeAll(scope []string) {
	for _, name := range scope {
		if s := p.desired.Services[name]; s != nil {
			p.report(name, s.Problems...)
			if s.Unreadable {
				s = cmp.Or(p.standing(name, s), s)
			} else if p.hasOldSettings(s) {
				s = p.asFound(s)
			}
			if s == nil {
				lazy.Set(&p.untouched, name, true)
				continue
			}
			s = p.closeIfUnsafe(p.fitFormat(s))
			p.services[name], p.placements[name] = s, p.place(s)
		}
	}
	for _, name := range scope {
		if s := p.services[name]; s != nil && s.Exposure == app.Open && p.placements[name].name == "" {
			p.keepOldName(s, scope)
		}
	}
	for _, name := range scope {
		if p.desired.Services[name] != nil || p.services[name] != nil || p.held[name] == nil {
			continue
		}
		if s := p.inHAProxy(name, true); s != nil {
			s = p.closeIfUnsafe(p.fitFormat(s))
			p.services[name], p.placements[name] = s, p.place(s)
		}
	}
}

// keepOldName serves a service from the spare that it had before its port changed, if there is one.
// It goes on under its old name, since HAProxy sends nothing to a spare while that changes hands.
func (p *planner) keepOldName(s *desired.Service, scope []string) {
	o := p.observed
	for _, old := range scope {
		if p.services[old] != nil || p.desired.Services[old] != nil || app.Prefix(old) != app.Prefix(s.Name) {
			continue
		}
		backend := o.Bound(old)
		profile, _ := haproxy.SpareProfile(backend)
		tasks := s.TasksByAddress()
		sharesTask := slices.ContainsFunc(o.Backends[backend].Servers, func(server haproxy.Server) bool { return tasks[server.Addr].Addr.IsValid() })
		sharesRoute := slices.ContainsFunc(s.Routes, func(r route.Route) bool { return o.LeadsTo(r.Match, old) })
		if profile.Mode == s.Profile.Mode && (sharesTask || sharesRoute) {
			renamed := *s
			renamed.Name = old
			p.services[old], p.placements[old], p.aliases[s.Name] = &renamed, placement{name: backend, profile: profile}, old
			delete(p.services, s.Name)
			return
		}
	}
}

// rank orders the operations of a plan as they take effect.
func (c *change) rank() phase {
	switch {
	case c.Op == haproxy.OpAddBackend:
		return phaseClaim
	case c.Op == haproxy.OpRemoveBackend || len(c.steps) == 0:
		return phaseDestroy
	case c.steps[0].phase == phaseEnable:
		return phaseAdd
	default:
		return c.steps[0].phase
	}
}

func (p *planner) add(c *change) {
	if c.backend != c.Service {
		c.Backend = c.backend
	}
	p.changes = append(p.changes, c)
}

func (p *planner) report(service string, problems ...app.Problem) {
	if len(problems) > 0 {
		p.problems[service] = append(p.problems[service], problems...)
	}
}

// setStep returns the step, if one is needed, that gives an entry a value.
func (p *planner) setStep(when phase, key haproxy.Key, value string) []step {
	switch last, exists := p.observed.Entries[key]; {
	case !exists:
		return []step{{when, haproxy.AddEntry, key, value}}
	case last != value:
		return []step{{when, haproxy.SetEntry, key, value}}
	default:
		return nil
	}
}

// deleteStep returns the step, if one is needed, that removes an entry.
func (p *planner) deleteStep(when phase, key haproxy.Key) []step {
	if _, exists := p.observed.Entries[key]; !exists {
		return nil
	}
	return []step{{phase: when, verb: haproxy.DeleteEntry, key: key}}
}

// widen adds to some services all those that they share a route with or have covered, as none of them can be
// planned alone.
func widen(d *desired.State, o *observed.State, services []string) []string {
	scope, visited := map[string]bool{}, map[route.Match]bool{}
	queue := slices.Clone(services)
	visit := func(m route.Match) {
		claims := d.Claims[m]
		if len(claims) == 1 && !scope[claims[0]] || len(claims) > 1 && !visited[m] {
			visited[m] = true
			queue = append(queue, claims...)
		}
	}
	var covering []route.Match
	for len(queue) > 0 || covering != nil {
		if len(queue) == 0 { // All claims are searched once for all of these.
			queue, covering = d.ServicesUnder(covering), nil
			continue
		}
		name := queue[0]
		queue = queue[1:]
		if scope[name] {
			continue
		}
		scope[name] = true
		for r := range o.RoutesOf(name) {
			visit(r.Match)
		}
		s := d.Services[name]
		if s == nil {
			covering = append(covering, coveringRoutes(o, name)...)
			continue
		}
		for m := range s.ClaimedMatches {
			visit(m)
			if holder, _ := o.Holder(m); holder != "" && holder != name {
				queue = append(queue, holder)
			}
		}
	}
	return slices.Sorted(maps.Keys(scope))
}

// coveringRoutes returns the routes that HAProxy still has of a service that no app describes, if they
// may cover others. The services below them depend on whether the guard holds it.
func coveringRoutes(o *observed.State, name string) (matches []route.Match) {
	options, isRestricted := entry.ParseSettings(o.Entries[haproxy.Services.Key(name)])
	covers := isRestricted || options.RedirectToHTTPS || o.Bound(name) == "" || o.IsDeclared(name)
	for r := range o.RoutesOf(name) {
		meetsOthers := r.Kind() == route.OnEveryHost || r.Kind() == route.OnPrefix
		if r.IsByHost() && (covers || meetsOthers || r.Rules != route.Rules{}) {
			matches = append(matches, r.Match)
		}
	}
	return matches
}
