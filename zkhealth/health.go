package zkhealth

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/wake"
)

const parallelProbes = 64

// health is the verdict on one ZooKeeper server. One good probe passes it, and it takes several bad
// ones in a row to fail it.
type health struct {
	// state is empty until there is a verdict.
	state  State
	misses int
}

func (h health) pending() bool { return h.state == "" }

// observe reports whether the verdict changed. A new leader is no change.
func (h *health) observe(probe Member) (changed bool) {
	before := h.state
	h.misses++
	if probe.State.Serving() {
		h.state, h.misses = probe.State, 0
	} else if h.misses >= rounds {
		h.state = probe.State
	}
	return h.state != before && (!h.state.Serving() || !before.Serving())
}

func (h health) verdict() (app.TaskState, string) {
	switch {
	case h.pending():
		return app.Unknown, "its ZooKeeper probe has no result yet"
	case h.state.Serving():
		return app.Serving, ""
	default:
		return app.Failing, "its ZooKeeper probe is failing (" + string(h.state) + ")"
	}
}

// target is a task to probe. Its agent's name is the one to verify under TLS.
type target struct {
	addr netip.AddrPort
	name string
}

func (m *Monitor) probeTask(ctx context.Context, t target, s *subject[health], slots chan struct{}, changed func(app string)) {
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		probe := m.probeTarget(ctx, t)
		<-slots
		if ctx.Err() != nil {
			return
		}
		m.update(changed, func() []string {
			if s.known.observe(probe) {
				return s.appIDs()
			}
			return nil
		})
		wake.Sleep(ctx, probeInterval)
	}
}

// probeTarget tries the ensemble's TLS settings first, if it has any. A task need not share them,
// and a probe holds no secret, so clear text is tried next.
func (m *Monitor) probeTarget(ctx context.Context, t target) Member {
	plain := Ensemble{Hosts: []string{t.addr.String()}}
	if m.config.Ensemble.TLS == nil {
		return probeOnce(ctx, plain)[0]
	}
	secure := plain
	secure.TLS = m.config.Ensemble.TLS.Clone()
	secure.TLS.ServerName = cmp.Or(secure.TLS.ServerName, t.name)
	probe := probeOnce(ctx, secure)[0]
	if probe.State == TLSFailed {
		if retry := probeOnce(ctx, plain)[0]; retry.State.Alive() {
			return retry
		}
	}
	return probe
}

// offered holds the ensemble's members as the tasks of its service.
type offered []offeredMember

// offeredMember is known by its address, so that its health outlasts changes to the rest of its name.
type offeredMember struct {
	// id is the [Member.Host], and host the entry of the ensemble's hosts that leads to it.
	id, host string
	// addr is not valid for a name that does not resolve.
	addr netip.AddrPort
	health
}

// newOffered stands for the hosts until they have been probed.
func newOffered(hosts []string) offered {
	o := make(offered, len(hosts))
	for i, host := range hosts {
		addr, _ := netip.ParseAddrPort(host)
		o[i] = offeredMember{id: host, host: host, addr: addr}
	}
	return o
}

// observe takes in a round of probes, and reports whether the tasks have changed.
func (o *offered) observe(members []Member) (changed bool) {
	var next offered
	isServing := map[string]bool{}
	for _, member := range members {
		m := offeredMember{id: member.Host, host: cmp.Or(member.Name, member.Host), addr: member.tried}
		if at := slices.IndexFunc(*o, m.isSame); at >= 0 {
			m.health = (*o)[at].health
		}
		m.observe(member)
		next = append(next, m)
		isServing[m.host] = isServing[m.host] || member.State.Serving()
	}

	// An address that has left its name goes at once if the name leads to a member that serves.
	// If not, DNS may be at fault, so it takes as many rounds as a member that does not answer.
	for _, m := range *o {
		if slices.ContainsFunc(next, m.isSame) || isServing[m.host] {
			continue
		}
		m.observe(Member{State: Unreachable})
		if m.state.Serving() {
			next = append(next, m)
		}
	}
	changed = !slices.Equal(o.tasks(), next.tasks())
	*o = next
	return changed
}

func (m offeredMember) isSame(other offeredMember) bool {
	return m.addr == other.addr && (m.addr.IsValid() || m.host == other.host)
}

func (o offered) pending() bool { return slices.ContainsFunc(o, offeredMember.pending) }

func (o offered) tasks() []app.Task {
	tasks := make([]app.Task, len(o))
	for i, m := range o {
		tasks[i] = m.asTask()
	}
	return tasks
}

func (m offeredMember) asTask() app.Task {
	name, port, _ := splitHost(m.host)
	task := app.Task{ID: m.id, Host: name, Addr: netip.AddrPortFrom(m.addr.Addr(), port), Weight: app.DefaultWeight}
	task.State, task.Reason = m.verdict()
	// Silence may be pacer's own fault, so doubt must be able to keep such a member.
	if task.State == app.Failing && !m.state.Alive() {
		task.State = app.Missing
	}
	return task
}
