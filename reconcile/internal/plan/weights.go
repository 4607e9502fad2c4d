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
	byMember := p.weighable(s, endpoints)
	var parties []shares.Party
	var groups [][]*endpoint
	for m, share := range p.sharesOf(s, endpoints) {
		group := byMember[m]
		if len(group) == 0 || share == 0 {
			continue
		}
		weights := slices.Repeat([]int{shares.Free}, len(group))
		for i, e := range group {
			if e.server != nil && e.server.Weight != haproxy.UnknownWeight {
				weights[i] = e.server.Weight
			}
		}
		parties = append(parties, shares.Party{Share: share, Weights: weights})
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

// weighable returns, by member, the endpoints among which the traffic is shared out, each with a weight of 0.
func (p *planner) weighable(s *desired.Service, endpoints []*endpoint) [][]*endpoint {
	// An old view of the tasks is no reason to keep their weights if what they follow from is new.
	isOut := func(e *endpoint) bool { return e.drains != nil || e.hasNewWeight }
	hasNews := p.Memory[s.Name].HasNewShares || len(p.ejections) > 0 || slices.ContainsFunc(endpoints, isOut) ||
		!slices.ContainsFunc(endpoints, (*endpoint).takesNewClients)
	byMember := make([][]*endpoint, len(s.Members))
	for _, e := range endpoints {
		e.hasNewWeight = e.hasNewWeight || hasNews && e.isOld && e.ID != ""
		switch {
		case !e.mayReweigh():
		case e.isDisabled && e.server != nil && e.server.Weight != haproxy.UnknownWeight:
			e.weight = e.server.Weight
		case e.hasShare():
			e.weight = 0
			byMember[e.member] = append(byMember[e.member], e)
		default:
			e.weight = 0
		}
	}
	return byMember
}

func (e *endpoint) hasShare() bool { return e.isEnabled && !e.keepsSessions && e.ejectedBy == "" }

// sharesOf returns each member's. A canary that has no task gives its own back to the apps that name none. If no
// app with a share can serve, those in reserve take over.
func (p *planner) sharesOf(s *desired.Service, endpoints []*endpoint) []float64 {
	hasTask, isUp := make([]bool, len(s.Members)), make([]bool, len(s.Members))
	for _, e := range endpoints {
		hasTask[e.member] = hasTask[e.member] || e.hasShare()
		isUp[e.member] = isUp[e.member] || e.hasShare() && e.isUp()
	}
	all := make([]float64, len(s.Members))
	var returned, heirs float64
	var isServed, awaitsServer bool
	for i, m := range s.Members {
		all[i] = m.Share
		switch {
		case m.NamesShare() && !hasTask[i]:
			returned += m.Share
		case !m.NamesShare() && hasTask[i]:
			heirs++
		}
	}
	for i, m := range s.Members {
		if !m.NamesShare() && hasTask[i] {
			all[i] += returned / heirs
		}
		isServed = isServed || all[i] > 0 && isUp[i]
		awaitsServer = awaitsServer || all[i] > 0 && hasTask[i]
	}
	for i, m := range s.Members {
		if isServed || !m.IsReserve || !isUp[i] {
			continue
		}
		all[i] = wholeShare
		if awaitsServer {
			p.expireAt(s.Name, p.Now.Add(closeWatch))
		}
	}
	return all
}

const wholeShare = 100
