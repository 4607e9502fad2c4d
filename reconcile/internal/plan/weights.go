package plan

import (
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/shares"
)

// keyScale multiplies the weights under a hash of a key. A server's places on HAProxy's ring follow its weight, and
// with the few that a weight of 1 gives, one task can get twice the keys of another.
const keyScale = 16

// scaleWeights applies [keyScale], if all the weights have room for it.
func (p *planner) scaleWeights(endpoints []*endpoint, b placement) {
	if b.profile.Balance != app.ByKey || b.declared || !p.observed.Process.Can.AddOptions {
		return
	}
	if slices.ContainsFunc(endpoints, func(e *endpoint) bool { return e.weight*keyScale > app.MaxWeight }) {
		return
	}
	for _, e := range endpoints {
		e.weight *= keyScale
	}
}

// weigh sets the weights of a canary group. A member with no share, or with no endpoint, gets no traffic.
func (p *planner) weigh(s *desired.Service, endpoints []*endpoint) {
	if !s.Canary {
		return
	}
	byMember := make([][]*endpoint, len(s.Members))
	for _, e := range endpoints {
		if !e.isKept {
			e.weight = 0
			byMember[e.member] = append(byMember[e.member], e)
		}
	}
	var parties []shares.Party
	var groups [][]*endpoint
	for m, group := range byMember {
		if len(group) == 0 || s.Members[m].Share == 0 {
			continue
		}
		weights := slices.Repeat([]int{shares.Free}, len(group))
		for i, e := range group {
			if e.server != nil && e.server.Weight != haproxy.UnknownWeight {
				weights[i] = e.server.Weight
			}
		}
		parties = append(parties, shares.Party{Share: s.Members[m].Share, Weights: weights})
		groups = append(groups, group)
	}
	if len(parties) > 0 && !shares.Solve(parties) {
		p.report(s.Name, app.Problemf(s.App, app.ShareInexpressible,
			"weights of 1 to %d cannot give the apps of %s their shares within 1%%, so the nearest weights are used: scale the apps to be closer to their shares", app.MaxWeight, s.Name))
	}
	for i, group := range groups {
		for j, e := range group {
			e.weight = parties[i].Weights[j]
		}
	}
}
