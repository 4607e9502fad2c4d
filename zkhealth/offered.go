package zkhealth

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
)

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
