package observed

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/route"
)

// Service is a service as an HAProxy process has it, with the servers that take its traffic.
type Service struct {
	app.Service
	Servers []haproxy.Server
	// IsUnserved is set if it has nothing but routes, which answer 503.
	IsUnserved bool
	// IsFromUnfilled is set if it is known only from a process that ended before it was filled.
	IsFromUnfilled bool
}

// IsUnserved reports whether a service has routes, but no entry that leads them on.
func (o *State) IsUnserved(name string) bool {
	for range o.RoutesOf(name) {
		return o.Entries[haproxy.Bindings.Key(name)] == ""
	}
	return false
}

// Service reads a service back from HAProxy's state. It is nil if HAProxy has neither a backend for it
// nor routes that answer 503 in its place.
func (o *State) Service(name string) *Service {
	backend := o.Bound(name)
	if backend == "" && !o.IsUnserved(name) {
		return nil
	}
	s := &Service{Service: app.Service{Name: name, Profile: entry.OwnedProfile(o.Entries[haproxy.Owners.Key(backend)])}, IsUnserved: backend == ""}
	s.Origin = entry.ParseOrigin(o.Entries[entry.OriginKey(name)])
	check := o.Entries[haproxy.Checks.Key(backend)]
	s.CheckPath, s.CheckHost = entry.Check.Path.Of(check), entry.Check.Host.Of(check)
	if o.IsDeclared(backend) {
		// The operator's backend may enforce rules that no other would.
		s.Exposure, s.Profile = app.DeclaredOnly, app.Profile{Mode: o.Backends[backend].Mode, Balance: app.RoundRobin, HTTPCheck: s.CheckPath != ""}
	}
	s.Policies = o.PoliciesOf(name)
	s.Routes = slices.Collect(o.RoutesOf(name))
	s.GuardsHosts = slices.ContainsFunc(s.Routes, func(r route.Route) bool { return r.Rules.Access == route.Guarded })
	s.IsSuspended = s.Policies.Covering() != nil && !slices.ContainsFunc(s.Routes, func(r route.Route) bool { return r.Rules.Policies != "" })
	if s.IsUnserved {
		s.Exposure = app.Closed
	}
	for _, server := range o.Backends[backend].Servers {
		if server.IsServing() {
			s.Servers = append(s.Servers, server)
		}
	}
	return s
}

// With adds the routes and servers that only an earlier process had. Either may be nil.
func (s *Service) With(earlier *Service) *Service {
	if s == nil || earlier == nil {
		return cmp.Or(s, earlier)
	}
	if s.IsUnserved && !earlier.IsUnserved {
		s.Service, s.IsUnserved = earlier.Service, false
		s.Routes = slices.Clone(s.Routes)
	}
	s.Routes = order.Union(s.Routes, earlier.Routes, MatchOfRoute)
	s.Servers = order.Union(s.Servers, earlier.Servers, func(s haproxy.Server) netip.AddrPort { return s.Addr })
	return s
}

// WithRefusalsOf returns a copy of the service, with each of the other's policies that refuses clients and that it lacks.
func (s Service) WithRefusalsOf(other *Service) *Service {
	s.Policies = other.Policies.Refusing().Merge(s.Policies)
	return &s
}

// Lacks returns the servers of a service, which may be nil, that do not serve in this process.
func (o *State) Lacks(s *Service) []haproxy.Server {
	if s == nil {
		return nil
	}
	isServed := map[netip.AddrPort]bool{}
	for _, backend := range o.BackendsOf(s.Name) {
		for _, server := range o.Backends[backend].Servers {
			isServed[server.Addr] = isServed[server.Addr] || server.IsServing()
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Servers), func(server haproxy.Server) bool { return isServed[server.Addr] })
}

// MatchOfRoute tells routes apart for [order.Union].
func MatchOfRoute(r route.Route) route.Match { return r.Match }

// HasOwnFrontend reports whether clients reach a service by a frontend that does not read pacer's maps.
func (o *State) HasOwnFrontend(service string) bool {
	if o.Facts == nil {
		return true
	}
	port, _ := strconv.ParseUint(strings.TrimPrefix(service, app.Prefix(service)), 10, 16)
	return o.Facts.IsOwnPort(int(port)) && !o.Facts.isServicePort(int(port))
}

// RulesFor returns the rules that the operator must enforce for a service.
func (o *State) RulesFor(s *app.Service) app.RuleSet {
	if s.Rules.All != s.Rules.Backend && o.HasOwnFrontend(s.Name) {
		return s.Rules.All
	}
	return s.Rules.Backend
}

// HasRulesID reports whether a service needs no id, or has a declared backend with the right one. The id for
// all rules always does, since the Data Plane API does not show an operator's frontends.
func (o *State) HasRulesID(s *app.Service) bool {
	rules := o.RulesFor(s)
	return rules.Digest == 0 || o.isDeclaredWith(s.Name, rules) || o.EnforcesAllRules(s)
}

// EnforcesAllRules reports whether a service has a declared backend that says that it needs none of pacer's maps.
func (o *State) EnforcesAllRules(s *app.Service) bool { return o.isDeclaredWith(s.Name, s.Rules.All) }

// isDeclaredWith reports whether a backend is declared, with an id that names some rules.
func (o *State) isDeclaredWith(backend string, rules app.RuleSet) bool {
	return rules.Digest != 0 && o.IsDeclared(backend) && app.NamesSameRules(o.Backends[backend].ID, rules.BackendID(backend))
}

// indexDeclared lists the declared backends by the [app.Prefix] of their names, in order.
func (o *State) indexDeclared() map[string][]string {
	index := map[string][]string{}
	for name := range o.Backends {
		if app.IsServiceName(name) && o.IsDeclared(name) {
			index[app.Prefix(name)] = append(index[app.Prefix(name)], name)
		}
	}
	for _, names := range index {
		slices.Sort(names)
	}
	return index
}

// NamesRules reports whether a backend's id says which rules it enforces.
func (o *State) NamesRules(backend string) bool { return o.Backends[backend].ID >= app.FirstRulesID }

// EjectionsOf returns those that HAProxy has recorded for a service.
func (o *State) EjectionsOf(service string) (found []app.Ejection) {
	for key := range o.KeysIn(service, haproxy.Checks) {
		if entry.IsEjectionKey(key) {
			found = append(found, entry.ParseEjection(key, o.Entries[key]))
		}
	}
	return found
}

// PinsClients reports whether a backend keeps a client on one server, by a cookie or a hash.
func (o *State) PinsClients(backend string) bool {
	if !o.IsDeclared(backend) {
		profile := entry.OwnedProfile(o.Entries[haproxy.Owners.Key(backend)])
		return profile.Sticky || profile.Balance.Hashes()
	}
	b := o.Backends[backend]
	spreads := slices.Contains([]app.Balance{"", app.RoundRobin, app.LeastConn, "static-rr", "random", "first"}, b.Balance)
	return !spreads || b.Mode == app.HTTP && !b.LacksCookie
}

// Notices says when each notice runs out, by the [app.PlainWord] of its task.
type Notices map[string]time.Time

// NoticesOf returns those that HAProxy has for a service.
func (o *State) NoticesOf(service string) Notices {
	var found map[string]time.Time
	for key := range o.KeysIn(service, haproxy.Checks) {
		if task, isNotice := strings.CutPrefix(key.Name, service+entry.NoticeInfix); isNotice {
			seconds, _ := strconv.ParseInt(o.Entries[key], 10, 64)
			lazy.Set(&found, task, time.Unix(seconds, 0))
		}
	}
	return found
}

// IsLeaving reports whether the source, or a notice that HAProxy has, says that a task is to be killed.
func (n Notices) IsLeaving(task *app.Task, now time.Time) bool {
	if task.Leaving && (task.NoticeEnds.IsZero() || now.Before(task.NoticeEnds)) {
		return true
	}
	return len(n) > 0 && now.Before(n[app.PlainWord(task.ID)])
}
