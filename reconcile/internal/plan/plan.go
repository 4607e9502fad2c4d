// Package plan turns the desired and the observed state into an ordered list of changes. Start at [Diff].
//
// It is pure: it has no clock, I/O or lock. It does not judge whether a removal may be a mistake.
package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// planner compares desired with observed state. It changes neither.
type planner struct {
	desired  *desired.State
	observed *observed.State
	History

	Plan
	// services holds those in scope as they are to be served, and claims what they ask for by match.
	services   map[string]*desired.Service
	claims     map[route.Match][]claim
	placements map[string]placement
	// scope is sorted. frozenClaims holds, by route, those in it that stay as HAProxy has them.
	scope        []string
	frozenClaims map[route.Match][]*desired.Service
	// isAsFound names those.
	isAsFound map[string]bool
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
	// overrides are those in force, and drainsOf finds a task's. wasDrained finds those that HAProxy has or had.
	overrides            app.Overrides
	drainsOf, wasDrained func(*app.Task) []app.Override
	// siblings lists the services by their [app.Prefix], and siblingTasks has the tasks of some. Both are made when needed.
	siblings     map[string][]*desired.Service
	siblingTasks map[*desired.Service]map[netip.AddrPort]app.Task
	// endpoints, ejections and options are those of the service that is being planned.
	ejections app.Ejections
	endpoints map[netip.AddrPort]*endpoint
	options   serviceOptions
}

// History is the little that a plan takes from the past, from the clock, and from doubt.
type History struct {
	// Now is the time by which notices run out.
	Now    time.Time
	Doubts desired.Doubts
	// Memory has what has left the source, and what an earlier HAProxy process had.
	Memory memory.Memory
	// Held is what the guard keeps. The plan leaves it in HAProxy, or puts it back.
	Held memory.Holds
	// Ejected has, by service, the ejections that this pacer has decided or seen. HAProxy may lack their records.
	Ejected map[string]app.Ejections
	// Overdue names the retiring servers whose connections are to be cut.
	Overdue map[ServerKey]bool
	// MovedAt says when each service left a backend that still has its servers. It is nil if no later pass will come.
	MovedAt map[string]time.Time
}

// ServerKey names a server, or with no Server a backend.
type ServerKey struct{ Backend, Server string }

// Diff plans the services in scope, which must be sorted and must come from [Widen] or [observed.State.Everything].
func Diff(d *desired.State, o *observed.State, scope []string, past History) Plan {
	p := &planner{
		desired: d, observed: o, History: past, scope: scope,
		services: make(map[string]*desired.Service, len(scope)), placements: make(map[string]placement, len(scope)),
		taken: map[string]bool{}, winners: map[route.Match]*desired.Service{},
		frozenClaims: map[route.Match][]*desired.Service{}, isAsFound: map[string]bool{}, outside: map[string]*desired.Service{},
	}
	p.Plan = Plan{
		Problems: map[string][]app.Problem{}, Aliases: map[string]string{}, Kept: map[string][]desired.KeptServer{},
		Moves: map[string]time.Time{}, Expiries: map[string]time.Time{}, Polled: map[string]bool{},
	}
	p.overrides = OverridesInForce(d.Overrides, o, past.Memory, past.Now)
	p.drainsOf, p.wasDrained = p.overrides.DrainMatcher(), recordedOverrides(o, past.Memory).DrainMatcher()
	// Before the first list, a server that a drain took out could not be brought back.
	if !past.Doubts.HasList {
		p.drainsOf = app.Overrides{}.DrainMatcher()
	}
	// Who wins a route depends on who has a backend, so all are placed first.
	p.noteFrozen()
	p.placeAll()
	p.indexClaims()
	for _, name := range scope {
		if name == app.GlobalScope {
			p.planCertificates()
			p.planAuthorities()
			p.planOverrides()
			continue
		}
		s, b := p.services[name], p.placements[name]
		if s == nil && p.desired.Services[name] != nil && p.Aliases[name] == "" {
			continue // Only an old view asks for it, and HAProxy does not have it.
		}
		emptied := p.planServers(name, s, b)
		planned := len(p.Changes)
		p.planBackend(s, b)
		p.planOrigin(s, p.Changes[planned:])
		p.planRoutes(name, s, b)
		p.planLeftovers(name, s, b, emptied)
		p.checkCertified(s)
		p.checkAsking(s)
		p.checkExpiry(s)
		p.checkQuietCalls(s)
	}
	if len(scope) > 0 && scope[0] == app.GlobalScope {
		p.planHostParts()
	}
	slices.SortStableFunc(p.Changes, func(a, b *Change) int { return cmp.Compare(a.rank(), b.rank()) })
	for name, problems := range p.Problems {
		p.Problems[name] = app.SortProblems(problems)
	}
	return p.Plan
}

// claim is a route that a service asks for.
type claim struct {
	service *desired.Service
	route   *route.Route
}

func (p *planner) indexClaims() {
	p.claims = map[route.Match][]claim{}
	for _, name := range p.scope {
		for i, s := 0, p.services[name]; s != nil && i < len(s.Routes); i++ {
			r := &s.Routes[i]
			p.claims[r.Match] = append(p.claims[r.Match], claim{s, r})
		}
	}
}

// placeAll finds each service's backend. Services that an app still has choose before held ones, and none
// borrows a spare before those of that profile have had theirs.
func (p *planner) placeAll() {
	place := func(name string, s *desired.Service) {
		s = p.closeIfUnsafe(p.fitClientCA(p.fitCapabilities(s)))
		p.services[name], p.placements[name] = s, p.place(s)
	}
	for _, name := range p.scope {
		s := p.desired.Services[name]
		if s == nil {
			continue
		}
		p.report(name, s.Problems...)
		if frozen := p.inHAProxy(name, false); frozen != nil {
			place(name, frozen)
		} else if s.Unreadable || !p.hasOldSettings(s) {
			place(name, s)
		}
	}
	for _, name := range p.scope {
		p.placeWithoutSpare(name)
	}
	for _, name := range p.scope {
		if p.desired.Services[name] != nil || p.services[name] != nil || p.Held[name] == nil {
			continue
		}
		if s := p.inHAProxy(name, true); s != nil {
			place(name, s)
			p.placeWithoutSpare(name)
		}
	}
}

func (p *planner) add(c *Change) {
	if c.BackendName != c.Service {
		c.Backend = c.BackendName
	}
	p.Changes = append(p.Changes, c)
}

func (p *planner) report(service string, problems ...app.Problem) {
	if len(problems) > 0 {
		p.Problems[service] = append(p.Problems[service], problems...)
	}
}

// setStep returns the step, if one is needed, that gives an entry a value.
func (p *planner) setStep(when Phase, key haproxy.Key, value string) []Step {
	switch last, exists := p.observed.Entries[key]; {
	case !exists:
		return []Step{{when, haproxy.AddEntry, key, value}}
	case last != value:
		return []Step{{when, haproxy.SetEntry, key, value}}
	default:
		return nil
	}
}

// deleteStep returns the step, if one is needed, that removes an entry.
func (p *planner) deleteStep(when Phase, key haproxy.Key) []Step {
	if _, exists := p.observed.Entries[key]; !exists {
		return nil
	}
	return []Step{{Phase: when, Verb: haproxy.DeleteEntry, Key: key}}
}

// Widen adds to some services all those that they share a route with or have covered, as none of them can be
// planned alone.
func Widen(d *desired.State, o *observed.State, services []string) []string {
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
	mayCover := func(word string) bool {
		p := policy.Named(policy.Name(word))
		return p == nil || p.RefusesClients || p.Covers != ""
	}
	covers := slices.ContainsFunc(o.InForce(name).All(), mayCover) || o.Bound(name) == "" || o.IsDeclared(name)
	for r := range o.RoutesOf(name) {
		meetsOthers := r.Kind() == route.OnEveryHost || r.Kind() == route.OnPrefix
		if r.IsByHost() && (covers || meetsOthers || r.Rules != route.Rules{}) {
			matches = append(matches, r.Match)
		}
	}
	return matches
}
