package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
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
	// empty is set if the source lists no app at all.
	empty bool
	// doubt is the liveness's reason to disbelieve absence.
	doubt string
	// unreadable holds the apps that the source could not read, by id. It is replaced, never changed.
	unreadable map[string]App
	// The source has answered without a failure from steadySince, and began its last full list at listedAt.
	steadySince, listedAt time.Time
	force                 bool
}

func (e evidence) withReadability(id string, app App) evidence {
	last := e.unreadable
	e.unreadable = map[string]App{}
	maps.Copy(e.unreadable, last)
	if e.unreadable[id] = app; !app.Unreadable {
		delete(e.unreadable, id)
	}
	return e
}

// unreadableIn returns an unreadable app that may have had a part in a service, or "".
func (e evidence) unreadableIn(name string, s *service) string {
	found := ""
	for id, app := range e.unreadable {
		// Without its labels, an app may be a member of any deployment group.
		mayBeMember := len(app.Services) == 0 && (s == nil || s.Deployment != nil)
		if (mayBeMember || appStem(cmp.Or(app.Group, id)) == stemOf(name)) && (found == "" || id < found) {
			found = id
		}
	}
	return found
}

// guard is a Guard with its memory. It has no I/O and no clock.
type guard struct {
	Guard
	// recent holds the net loss of each pass in the window, oldest first.
	recent []netLoss
	// holds lists each service's held removals.
	holds map[string]map[serverKey]hold
}

type netLoss struct {
	at      time.Time
	servers int
}

type hold struct {
	addr netip.AddrPort
	verdict
}

// verdict is why a removal is held.
type verdict struct {
	reason string
	// since is when the removal became part of a mass removal. It is zero for one held on other grounds.
	since time.Time
}

// filter splits the changes of a pass into those to apply and those to hold.
func (g *guard) filter(now time.Time, e evidence, out outcome, d *desired, o *observed) (passed, held []*change) {
	earlier := takeScope(g.holds, out)
	if e.force {
		g.recent = nil
		forgive(out.changes...)
		return out.changes, nil
	}
	verdicts := g.judge(now, e, out.changes, earlier, d, o)
	if len(verdicts) == 0 {
		return out.changes, nil
	}
	releaseReassigned(verdicts, d)

	stranded := map[string]verdict{}
	for _, c := range out.changes {
		if v, isHeld := verdicts[c]; isHeld {
			if g.holds[c.Service] == nil {
				g.holds[c.Service] = map[serverKey]hold{}
			}
			g.holds[c.Service][c.serverKey()], stranded[c.Service] = hold{c.server.Addr, v}, v
		}
	}
	for _, c := range out.changes {
		v, isHeld := verdicts[c]
		switch {
		case c.strands != "":
			v, isHeld = stranded[c.strands]
		case c.Op == OpRemoveBackend:
			v, isHeld = stranded[c.Service]
		}
		if isHeld {
			c.Reason, held = v.reason, append(held, c)
		} else {
			passed = append(passed, c)
		}
	}
	return passed, held
}

// judge returns the removals of servers that must be held.
func (g *guard) judge(now time.Time, e evidence, changes []*change, earlier map[string]map[serverKey]hold, d *desired, o *observed) map[*change]verdict {
	verdicts := map[*change]verdict{}
	var suspects []*change
	stillHeld := 0
	for _, c := range changes {
		if c.loss < lossFailing {
			continue
		}
		last, app := earlier[c.Service][c.serverKey()].verdict, e.unreadableIn(c.Service, d.services[c.Service])
		switch {
		case e.empty:
			verdicts[c] = verdict{reason: "Marathon lists no app at all, which is never applied unasked: use force if it is true"}
		case app != "" && c.loss == lossAbsent:
			verdicts[c] = verdict{reason: app + " cannot be read, so its absent tasks may be alive"}
		case e.doubt != "" && c.loss == lossAbsent:
			verdicts[c] = verdict{reason: e.doubt}
		case last.since.IsZero():
			suspects = append(suspects, c)
		case e.listedAt.Sub(last.since) >= g.Confirm && e.listedAt.Sub(e.steadySince) >= g.Confirm:
			g.recent = nil
			forgive(c)
		default:
			// That the rest of a mass removal has come back is no reason to believe this part of it.
			verdicts[c] = last
			stillHeld++
		}
	}
	if len(suspects) == 0 {
		return verdicts
	}
	if reason := g.judgeMass(now, stillHeld+unreplaced(suspects, changes), o); reason != "" {
		for _, c := range suspects {
			verdicts[c] = verdict{reason, now}
		}
	}
	return verdicts
}

func (c *change) serverKey() serverKey { return serverKey{c.backend, c.server.Name} }

// forgive keeps removals that were asked for, or confirmed, from counting against later ones.
func forgive(changes ...*change) {
	for _, c := range changes {
		c.loss = min(c.loss, lossCertain)
	}
}

// judgeMass says why a pass's pending removals are too many, or is empty if they are not.
func (g *guard) judgeMass(now time.Time, pending int, o *observed) string {
	for _, holds := range g.holds {
		for _, h := range holds {
			if !h.since.IsZero() {
				pending++
			}
		}
	}
	// The count is from the high-water mark in the window, so that growth earns no credit.
	lost, run := 0, 0
	for _, pass := range slices.Backward(g.recent) {
		if now.Sub(pass.at) > g.Window {
			break
		}
		run += pass.servers
		lost = max(lost, run)
	}
	if pending <= 0 || lost+pending < g.MinServers {
		return ""
	}
	peak := o.serving() + lost
	if float64(lost+pending) <= g.Fraction*float64(peak) {
		return ""
	}
	return fmt.Sprintf("%d of %d servers would go within %s: use force if that is meant", lost+pending, peak, g.Window)
}

// unreplaced counts the removals for which their app gets no new server. Another app's growth makes
// up for nothing, or the wrong Marathon could replace a whole cluster unasked.
func unreplaced(removals, changes []*change) int {
	spare := map[string]int{}
	for _, c := range changes {
		switch c.loss {
		case lossGain:
			spare[stemOf(c.Service)]++
		case lossCertain:
			spare[stemOf(c.Service)]--
		default:
		}
	}
	n := 0
	for _, c := range removals {
		if spare[stemOf(c.Service)]--; spare[stemOf(c.Service)] < 0 {
			n++
		}
	}
	return n
}

func count(changes []*change, kind loss) int {
	n := 0
	for _, c := range changes {
		if c.loss == kind && (c.err == nil || errors.Is(c.err, ErrBusy)) {
			n++
		}
	}
	return n
}

// remember counts what a pass has applied.
func (g *guard) remember(now time.Time, applied []*change) {
	for len(g.recent) > 0 && now.Sub(g.recent[0].at) > g.Window {
		g.recent = g.recent[1:]
	}
	gained := max(0, count(applied, lossGain)-count(applied, lossCertain))
	if servers := count(applied, lossAbsent) + count(applied, lossFailing) - gained; servers != 0 {
		g.recent = append(g.recent, netLoss{now, servers})
	}
}
