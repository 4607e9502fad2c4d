package plan

import (
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/route"
)

// freeSpare starts its search at a hash of the name, so that pacers which race for different
// services seldom meet, and those which race for the same one agree.
func (p *planner) freeSpare(service string, profile app.Profile) string {
	spares := p.observed.Spares[profile]
	start := app.Hash(service)
	for i := range spares {
		name := spares[(start+i)%len(spares)]
		if !p.taken[name] && p.observed.IsFreeSpare(name) {
			p.taken[name] = true
			return name
		}
	}
	return ""
}

// placeWithoutSpare finds the next best backend for a service whose profile has no free spare, and reports that.
func (p *planner) placeWithoutSpare(name string) {
	if !p.placements[name].lacksSpare {
		return
	}
	o, s, wanted := p.observed, p.services[name], p.placements[name].profile
	bound := o.Bound(name)
	var b placement
	if mayBeRenamed := bound == "" && p.desired.Services[name] != nil; !mayBeRenamed || !p.keepOldName(s) {
		b = p.borrowSpare(name, wanted)
	}
	p.placements[name] = b
	switch {
	case b.name != "":
		p.report(name, app.Problemf(s.App, app.SpareBorrowed,
			"%s is balanced by %s and not by %s, as all %d spare backends of the profile %s are in use: %s",
			name, b.profile.Balance, wanted.Balance, len(o.Spares[wanted]), wanted, app.HowToUpdate("--spare-profile "+wanted.String()+"=NUMBER")))
	case o.Facts.Dynamic:
		p.report(name, app.Problemf(s.App, app.NoSpareBackend,
			"%s needs a backend, and only the socket of HAProxy 3.4 or later can make one: for an older HAProxy, or the Data Plane API, %s", name, app.HowToUpdate("--spare-backends 256")))
	default:
		p.report(name, app.Problemf(s.App, app.NoSpareBackend,
			"%s needs a spare backend, and all %d of the profile %s are in use: %s, or raise that profile alone with --spare-profile",
			name, len(o.Spares[wanted]), wanted, app.HowToUpdate("--spare-backends NUMBER")))
	}
	// The backend that serves now is better than none.
	if present := entry.OwnedProfile(o.Entries[haproxy.Owners.Key(bound)]); b.name == "" && present.Mode == wanted.Mode {
		p.placements[name] = placement{name: bound, profile: present}
	}
}

// borrowSpare returns a backend that differs from a profile only in its balancing, or the zero placement. A
// service keeps the one that it has.
func (p *planner) borrowSpare(service string, wanted app.Profile) placement {
	var others []app.Profile
	for _, balance := range app.KeylessBalances() {
		other := wanted
		other.Balance = balance
		if other != wanted && p.canAddServers(placement{profile: other}) {
			others = append(others, other)
		}
	}
	for _, profile := range others {
		if name := p.ownBackend(service, profile); name != "" {
			return placement{name: name, profile: profile}
		}
	}
	for _, profile := range others {
		if name := p.freeSpare(service, profile); name != "" {
			return placement{name: name, profile: profile, fresh: true}
		}
	}
	return placement{}
}

// keepOldName serves a service from the spare that it had before its port changed, if there is one.
// It goes on under its old name, since HAProxy sends nothing to a spare while that changes hands.
func (p *planner) keepOldName(s *desired.Service) (isKept bool) {
	o := p.observed
	for _, old := range p.formerNames(s.Name) {
		if p.services[old] != nil {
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
			p.services[old], p.placements[old], p.Aliases[s.Name] = &renamed, placement{name: backend, profile: profile}, old
			delete(p.services, s.Name)
			return true
		}
	}
	return false
}
