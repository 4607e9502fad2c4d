package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Guard limits how fast the load balancer can be emptied. Removals that would shrink pacer's servers
// by at least MinServers and by more than Fraction, within Window, are held.
type Guard struct {
	MinServers int
	Fraction   float64
	Window     time.Duration
	// Confirm is how long the sources must go on saying the same for held removals to be applied.
	Confirm time.Duration
}

// DefaultGuard holds the loss of more than half of the servers, and of at least 10, within 30 seconds.
func DefaultGuard() Guard {
	return Guard{MinServers: 10, Fraction: 0.5, Window: 30 * time.Second, Confirm: 30 * time.Second}
}

// evidence is what is known of how far the sources can be believed.
type evidence struct {
	hasList bool
	// noApps is set if the source lists no app. If it lists some but none with a service, noServices says so.
	noApps     bool
	noServices string
	// doubt is the liveness's reason to disbelieve absence.
	doubt string
	// unreadable holds the apps that the source could not read, by id. It is replaced, never changed.
	unreadable map[string]App
	// The source has answered without a failure from steadySince, and began its last full list at listedAt.
	steadySince, listedAt time.Time
	force                 bool
}

const howToForce = `If that is right, run "pacer reconcile --force" with the same flags, or release them on the status page.`

// objection says why a removal from a service must be held however small it is, or is empty.
func (e evidence) objection(name string, kind loss, d *desired) string {
	s, isReported := d.services[name], d.departed[name].isReported
	switch {
	case kind == lossCertificate && d.certificates.isEmpty():
		return "--cert-dir has no certificates, so removals are held. " + howToForce
	case kind == lossCertificate || kind == lossFailing || kind == lossService && isReported:
		return ""
	case !e.hasList:
		return "Marathon has not been read yet"
	case e.noApps:
		return "Marathon returned no apps, so removals are held. " + howToForce
	case e.noServices != "" && s == nil && !isReported:
		return e.noServices + ", so removals are held. " + howToForce
	}
	unreadable := ""
	for id, app := range e.unreadable {
		// Without its labels, an app may be a member of any deployment group.
		mayBeMember := len(app.Services) == 0 && (s == nil || s.Deployment != nil)
		if (mayBeMember || app.prefix() == appPrefix(name)) && (unreadable == "" || id < unreadable) {
			unreadable = id
		}
	}
	if unreadable != "" {
		return unreadable + " cannot be read, so its missing tasks may still be running"
	}
	return e.doubt
}

// guard is a Guard with its memory.
type guard struct {
	Guard
	// recent holds what each app has lost or gained in the window, oldest first.
	recent []netLoss
	holds  holds
}

type netLoss struct {
	at      time.Time
	app     string
	servers int
}

// holds has each service's held removals by address. The zero address stands for the service itself,
// and in the [globalScope] for the certificates.
type holds map[string]map[netip.AddrPort]hold

type hold struct {
	server *ServerSpec
	loss   loss
	reason string
	// since is when the removal became part of a mass removal. It is zero for one held on other grounds.
	since time.Time
}

func (c *change) address() netip.AddrPort {
	if c.server == nil {
		return netip.AddrPort{}
	}
	return c.server.Addr
}

// filter takes a plan for some services, and returns the plan that keeps all that must be held, with
// the operations that this leaves out. Past must be what the first plan was made from.
func (g *guard) filter(now time.Time, e evidence, p plan, d *desired, o *observed, scope []string, past history) (plan, []*change) {
	past.held = g.judge(now, e, p.changes, scope, d, func() int {
		count := o.serving()
		for _, s := range past.owed {
			count += len(o.lacks(s))
		}
		return count
	})
	if len(past.held) == 0 {
		return p, nil
	}
	omitted := make(map[Operation]*change, len(p.changes))
	for _, c := range p.changes {
		omitted[c.identity()] = c
	}
	kept := diff(d, o, scope, past)
	for _, c := range kept.changes {
		switch judged := omitted[c.identity()]; {
		case judged == nil || c.server != nil && past.held[c.Service][c.server.Addr].reason != "":
			c.loss = lossNone
			continue
		case c.Op == OpRemoveServer:
			c.Reason, c.loss, c.urgent, c.mayAnswer = judged.Reason, judged.loss, judged.urgent, judged.mayAnswer
		}
		delete(omitted, c.identity())
	}
	var held []*change
	for _, c := range p.changes {
		reason := past.held.reason(cmp.Or(c.holder, c.Service), c.address())
		if omitted[c.identity()] != nil && reason != "" && (c.holder != "" || strings.HasPrefix(string(c.Op), "remove-")) {
			c.Reason, held = reason, append(held, c)
		}
	}
	return kept, held
}

// reason says why a server is held or, given the zero address, why anything of a service is.
func (h holds) reason(service string, addr netip.AddrPort) (reason string) {
	if own, isHeld := h[service][addr]; isHeld || addr.IsValid() {
		return own.reason
	}
	for _, other := range h[service] {
		reason = max(reason, other.reason)
	}
	return reason
}

// judge decides which removals are held, remembers that for the services in scope, and returns it.
func (g *guard) judge(now time.Time, e evidence, changes []*change, scope []string, d *desired, serving func() int) holds {
	verdicts, stillHeld := map[*change]hold{}, 0
	var suspects []*change
	for _, c := range changes {
		if c.loss < lossExplained {
			continue
		}
		last := g.holds[c.Service][c.address()]
		switch objection := e.objection(c.Service, c.loss, d); {
		case e.force, objection == "" && g.isConfirmed(e, last):
			// A removal that was asked for, or confirmed, must not count against later ones.
			g.recent, c.loss = nil, lossForced
		case objection != "":
			verdicts[c] = hold{c.server, c.loss, objection, time.Time{}}
		case c.server == nil, c.loss == lossExplained:
		case last.since.IsZero():
			suspects = append(suspects, c)
		default:
			// That the rest of a mass removal has come back is no reason to believe this part of it.
			verdicts[c] = last
			stillHeld++
		}
	}
	for _, name := range scope {
		delete(g.holds, name)
	}
	if len(suspects) > 0 {
		if reason := g.judgeMass(now, suspects, stillHeld+unreplaced(suspects, changes), serving); reason != "" {
			for _, c := range suspects {
				verdicts[c] = hold{c.server, c.loss, reason, now}
			}
		}
	}
	if len(verdicts) == 0 {
		return nil
	}
	releaseReassigned(verdicts, d)
	held := holds{}
	for c, h := range verdicts {
		if held[c.Service] == nil {
			held[c.Service] = map[netip.AddrPort]hold{}
		}
		held[c.Service][c.address()] = h
	}
	maps.Copy(g.holds, held)
	return held
}

func (g *guard) isConfirmed(e evidence, h hold) bool {
	return !h.since.IsZero() && e.listedAt.Sub(h.since) >= g.Confirm && e.listedAt.Sub(e.steadySince) >= g.Confirm
}

// nextRelease returns when the oldest mass removal will be confirmed, or zero if none is held.
func (g *guard) nextRelease(e evidence) time.Time {
	var oldest time.Time
	for _, held := range g.holds {
		for _, h := range held {
			if !h.since.IsZero() && (oldest.IsZero() || h.since.Before(oldest)) {
				oldest = h.since
			}
		}
	}
	if oldest.IsZero() {
		return oldest
	}
	return oldest.Add(max(e.steadySince.Sub(oldest), 0) + g.Confirm)
}

// due returns the services with a hold whose grounds have changed. No other hold is worth a pass.
func (g *guard) due(e evidence, d *desired) (services []string) {
	for name, held := range g.holds {
		for _, h := range held {
			objection := e.objection(name, h.loss, d)
			if objection == "" && !h.since.IsZero() && !g.isConfirmed(e, h) {
				objection = h.reason
			}
			if e.force || objection != h.reason {
				services = append(services, name)
				break
			}
		}
	}
	return services
}

// judgeMass says why a pass's pending removals are too many, or is empty if they are not.
func (g *guard) judgeMass(now time.Time, suspects []*change, pending int, serving func() int) string {
	for _, held := range g.holds {
		for _, h := range held {
			pending += int(bit(!h.since.IsZero()))
		}
	}
	// Each app's loss counts from its own peak in the window, so that no growth earns credit.
	net, worst := map[string]int{}, map[string]int{}
	for _, n := range slices.Backward(g.recent) {
		if now.Sub(n.at) > g.Window {
			break
		}
		net[n.app] += n.servers
		worst[n.app] = max(worst[n.app], net[n.app])
	}
	for _, c := range suspects {
		delete(net, appPrefix(c.Service))
	}
	lost, grown := 0, 0
	for app, servers := range worst {
		lost, grown = lost+servers, grown+max(0, -net[app])
	}
	if pending <= 0 || lost+pending < g.MinServers {
		return ""
	}
	total := max(serving()+lost-grown, lost+pending)
	if float64(lost+pending) <= g.Fraction*float64(total) {
		return ""
	}
	return fmt.Sprintf("%d of %d servers would be removed within %s, so removals are held. %s", lost+pending, total, g.Window, howToForce)
}

// gains counts, by app, the new servers that are more than replacements for dead ones.
func gains(changes []*change) map[string]int {
	byApp := map[string]int{}
	for _, c := range changes {
		switch {
		case c.hasFailed() || c.server == nil:
		case c.loss == lossGain:
			byApp[appPrefix(c.Service)]++
		case c.loss == lossCertain || c.loss == lossForced || c.loss == lossExplained:
			byApp[appPrefix(c.Service)]--
		}
	}
	return byApp
}

// unreplaced counts the removals for which their app gets no new server. Another app's growth makes
// up for nothing, or the wrong Marathon could replace a whole cluster unasked.
func unreplaced(removals, changes []*change) (count int) {
	left := gains(changes)
	for _, c := range removals {
		if left[appPrefix(c.Service)]--; left[appPrefix(c.Service)] < 0 {
			count++
		}
	}
	return count
}

// remember counts what a pass has applied. Filling an HAProxy is no growth of the apps.
func (g *guard) remember(now time.Time, applied []*change, isFill bool) {
	for len(g.recent) > 0 && now.Sub(g.recent[0].at) > g.Window {
		g.recent = g.recent[1:]
	}
	net := gains(applied)
	for app, gained := range net {
		net[app] = -max(0, gained)
	}
	for _, c := range applied {
		if !c.hasFailed() && (c.loss == lossAbsent || c.loss == lossFailing) {
			net[appPrefix(c.Service)]++
		}
	}
	for app, servers := range net {
		if servers > 0 || servers < 0 && !isFill {
			g.recent = append(g.recent, netLoss{now, app, servers})
		}
	}
}
