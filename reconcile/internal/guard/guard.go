// Package guard takes out of a plan the removals that may be a mistake. Start at [Guard.Filter].
//
// It is pure, and does not know how a change is carried out.
package guard

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// Limits say how fast the load balancer can be emptied. Removals that would shrink pacer's servers
// by at least MinServers and by more than Fraction, within Window, are held. Unless Fraction is 1, so
// are those that come of a list, or of a new pacer's registry, with no task at all.
type Limits struct {
	MinServers int
	Fraction   float64
	Window     time.Duration
	// Confirm is how long the sources must go on saying the same for held removals to be applied.
	Confirm time.Duration
}

// Guard holds the removals that may be a mistake. It remembers what it has seen of late.
type Guard struct {
	Limits
	// Released has the held removals that an operator has asked for. With force, that is all of them.
	Released map[Removal]bool
	Force    bool
	// recent holds what each app has lost or gained in the window, oldest first.
	recent []netLoss
}

type netLoss struct {
	at      time.Time
	app     string
	servers int
	// dead counts the servers that have gone for a known reason. They are no loss, but they undo growth.
	dead int
}

// Situation is all that a plan was made from, and is judged by.
type Situation struct {
	Now time.Time
	desired.Evidence
	Desired  *desired.State
	Observed *observed.State
	// Groups are those that this pacer serves. If it is empty, that is all.
	Groups []string
	Scope  []string
	Past   plan.History
}

// serving counts the servers that take traffic, or did before a restart of HAProxy.
func (s *Situation) serving() int {
	count := s.Observed.CountServing()
	for _, d := range s.Past.Memory {
		count += len(s.Observed.Lacks(d.Lost))
	}
	return count
}

// lastHold returns the hold that the last pass put on a removal, or an empty one.
func (s *Situation) lastHold(c *plan.Change) memory.Hold {
	return *cmp.Or(s.Past.Memory[c.Service].Servers[c.Address()].Hold, &memory.Hold{})
}

// Filter takes a plan, and returns the plan that keeps all that must be held, the holds, and the
// operations that they leave out.
func (g *Guard) Filter(p plan.Plan, s Situation) (plan.Plan, memory.Holds, []*plan.Change) {
	past := s.Past
	past.Held = g.judge(&s, p.Changes)
	if len(past.Held) == 0 {
		return p, nil, nil
	}
	omitted := make(map[haproxy.Operation]*plan.Change, len(p.Changes))
	for _, c := range p.Changes {
		omitted[c.Identity()] = c
	}
	kept := plan.Diff(s.Desired, s.Observed, s.Scope, past)
	for _, c := range kept.Changes {
		// A held server that is drained needs no more hold, as the next pass finds.
		if c.Op == haproxy.OpDisableServer && past.Held[c.Service][c.Spec.Addr] != nil {
			kept.Expiries[c.Service] = s.Now
		}
		switch judged := omitted[c.Identity()]; {
		case judged == nil || c.Spec != nil && past.Held[c.Service][c.Spec.Addr] != nil:
			c.Loss = plan.LossNone
			continue
		case c.Op == haproxy.OpRemoveServer:
			c.Reason, c.Loss, c.Urgent, c.MayAnswer = judged.Reason, judged.Loss, judged.Urgent, judged.MayAnswer
		}
		delete(omitted, c.Identity())
	}
	var held []*plan.Change
	for _, c := range p.Changes {
		reason := past.Held.Reason(cmp.Or(c.Holder, c.Service), c.Address())
		if omitted[c.Identity()] != nil && reason != "" && (c.Holder != "" || strings.HasPrefix(string(c.Op), "remove-")) {
			c.Reason = reason
			held = append(held, c)
		}
	}
	return kept, past.Held, held
}

// judge decides which removals are held.
func (g *Guard) judge(s *Situation, changes []*plan.Change) memory.Holds {
	verdicts, stillHeld := map[*plan.Change]*memory.Hold{}, 0
	objections := objections{Situation: s, toCertificates: g.judgeCertificates(s), foreign: map[string]bool{}}
	var suspects []*plan.Change
	for _, c := range changes {
		if c.Loss < plan.LossExplained {
			continue
		}
		last := s.lastHold(c)
		switch objection := objections.to(c); {
		case g.forces(c), objection == "" && g.isConfirmed(s.Evidence, &last):
			// A removal that was asked for, or confirmed, must not count against later ones.
			g.recent, c.Loss = nil, plan.LossForced
		case objection != "":
			verdicts[c] = &memory.Hold{Reason: objection, IsForeign: objections.foreign[c.Service]}
		case last.IsMass && c.Loss != plan.LossExplained:
			// That the rest of a mass removal has come back is no reason to believe this part of it.
			verdicts[c] = &last
			stillHeld++
		case c.Spec != nil && c.Loss != plan.LossExplained:
			suspects = append(suspects, c)
		}
	}
	mass := g.judgeMass(s, suspects, stillHeld, changes)
	for _, c := range suspects {
		since := order.Earliest(s.lastHold(c).Since, s.Now)
		if mass != "" {
			verdicts[c] = &memory.Hold{Reason: mass, Since: since, IsMass: true}
		} else if reason := g.judgeEmptying(s, c); reason != "" {
			verdicts[c] = &memory.Hold{Reason: reason + ", so removals are held. " + howToForce, Since: since}
		}
	}
	releaseReassigned(verdicts, s.Desired)
	held := memory.Holds{}
	for c, h := range verdicts {
		h.Server, h.Doubts = c.Spec, s.Doubts
		if held[c.Service] == nil {
			held[c.Service] = map[netip.AddrPort]*memory.Hold{}
		}
		held[c.Service][c.Address()] = h
	}
	return held
}

// judgeEmptying says why a removal comes only of a list that has no task at all, or is empty if it does not.
func (g *Guard) judgeEmptying(s *Situation, c *plan.Change) string {
	own := s.Desired.Services[c.Service]
	mayWantTasks := own.Instances() > 0 && !own.HasLiveTask() || own == nil && !s.Past.Memory[c.Service].IsReported
	switch {
	case g.Fraction >= 1 || c.Loss != plan.LossAbsent:
		return ""
	case c.IsUnproven:
		return "the registry of " + c.Service + " has been empty since pacer started"
	case s.NoTasks && mayWantTasks:
		return "Marathon lists no task at all, though the apps ask for some"
	default:
		return ""
	}
}

func (g *Guard) isConfirmed(e desired.Evidence, h *memory.Hold) bool {
	return !h.Since.IsZero() && e.ListedAt.Sub(h.Since) >= g.Confirm && e.ListedAt.Sub(e.SteadySince) >= g.Confirm
}

// NextRelease returns when the oldest hold will be confirmed, or zero if time confirms none.
func (g *Guard) NextRelease(e desired.Evidence, m memory.Memory) time.Time {
	var oldest time.Time
	for _, h := range m.AllHolds {
		oldest = order.Earliest(oldest, h.Since)
	}
	if oldest.IsZero() {
		return oldest
	}
	return oldest.Add(max(e.SteadySince.Sub(oldest), 0) + g.Confirm)
}

// Due returns the services with a hold that was made under other doubts. No other hold is worth a pass.
func (g *Guard) Due(e desired.Evidence, m memory.Memory) (services []string) {
	for name, h := range m.AllHolds {
		if g.Released != nil || h.Doubts != e.Doubts || g.isConfirmed(e, h) {
			services = append(services, name)
		}
	}
	return services
}

// judgeMass says why a pass's pending removals are too many, or is empty if they are not.
func (g *Guard) judgeMass(s *Situation, suspects []*plan.Change, stillHeld int, changes []*plan.Change) string {
	if len(suspects) == 0 {
		return ""
	}
	pending := stillHeld + unreplaced(suspects, changes)
	for name, h := range s.Past.Memory.AllHolds {
		if _, isInScope := slices.BinarySearch(s.Scope, name); !isInScope && h.IsMass {
			pending++
		}
	}
	// Each app's loss counts from its own peak in the window, so that no growth earns credit.
	net, worst, growth := map[string]int{}, map[string]int{}, map[string]int{}
	for _, n := range slices.Backward(g.recent) {
		if s.Now.Sub(n.at) > g.Window {
			break
		}
		net[n.app] += n.servers
		worst[n.app] = max(worst[n.app], net[n.app])
		growth[n.app] -= n.servers + n.dead
	}
	for _, c := range suspects {
		delete(growth, app.Prefix(c.Service))
	}
	lost, grown := 0, 0
	for app, servers := range worst {
		lost, grown = lost+servers, grown+max(0, growth[app])
	}
	if pending <= 0 || lost+pending < g.MinServers {
		return ""
	}
	total := max(s.serving()+lost-grown, lost+pending)
	if float64(lost+pending) <= g.Fraction*float64(total) {
		return ""
	}
	return fmt.Sprintf("%d of %d servers would be removed within %s, so removals are held. %s", lost+pending, total, g.Window, howToForce)
}

// gains counts, by app, the new servers that are more than replacements for dead ones.
func gains(changes []*plan.Change) map[string]int {
	byApp := map[string]int{}
	for _, c := range changes {
		switch {
		case c.HasFailed() || c.Spec == nil:
		case c.Loss == plan.LossGain:
			byApp[app.Prefix(c.Service)]++
		case c.Loss == plan.LossCertain || c.Loss == plan.LossForced || c.Loss == plan.LossExplained:
			byApp[app.Prefix(c.Service)]--
		}
	}
	return byApp
}

// unreplaced counts the removals for which their app gets no new server. Another app's growth makes
// up for nothing, or the wrong Marathon could replace a whole cluster unasked.
func unreplaced(removals, changes []*plan.Change) (count int) {
	left := gains(changes)
	for _, c := range removals {
		left[app.Prefix(c.Service)]--
		if left[app.Prefix(c.Service)] < 0 {
			count++
		}
	}
	return count
}

// Remember counts what a pass has applied. Filling an HAProxy is no growth of the apps.
func (g *Guard) Remember(now time.Time, applied []*plan.Change, isFill bool) {
	for len(g.recent) > 0 && now.Sub(g.recent[0].at) > g.Window {
		g.recent = g.recent[1:]
	}
	net, dead := gains(applied), map[string]int{}
	for app, gained := range net {
		net[app], dead[app] = -max(0, gained), max(0, -gained)
	}
	for _, c := range applied {
		if !c.HasFailed() && (c.Loss == plan.LossAbsent || c.Loss == plan.LossFailing) {
			net[app.Prefix(c.Service)]++
		}
	}
	for app, servers := range net {
		if servers > 0 || servers < 0 && !isFill || dead[app] > 0 {
			g.recent = append(g.recent, netLoss{now, app, servers, dead[app]})
		}
	}
}

// releaseReassigned lets go of servers that would send one app's traffic to another's task.
func releaseReassigned(verdicts map[*plan.Change]*memory.Hold, d *desired.State) {
	var held []desired.KeptServer
	for c := range verdicts {
		if c.Spec != nil {
			held = append(held, desired.KeptServer{Service: c.Service, ServerSpec: c.Spec})
		}
	}
	found := desired.Reassigned(held, d.Services, d.Apps)
	for c := range verdicts {
		if found[desired.KeptServer{Service: c.Service, ServerSpec: c.Spec}] {
			c.Reason, c.Loss, c.Urgent = "its address now belongs to another app", plan.LossCertain, true
			delete(verdicts, c)
		}
	}
}
