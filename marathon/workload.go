package marathon

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"net/netip"
	"time"

	json "github.com/go-json-experiment/json/v1"

	"github.com/pacer/pacer/reconcile"
)

// workload is an app or a pod, whatever the Marathon that described it.
type workload struct {
	id  string
	pod bool
	// earlier is set for a definition that a newer one has replaced.
	earlier bool
	// flaw says why the description cannot be relied on. The other fields then hold what could be read.
	flaw       error
	labels     settings
	env        json.RawMessage
	definition *definition
	instances  int
	// scaledToZero is set for an app that asks for no instance, and not for one that names no number.
	scaledToZero bool
	scaledAt     time.Time
	tasks        []*task
	// deployments are the ids of those under way, and readiness holds their results by task id.
	deployments []string
	readiness   map[string]bool
}

// environment is decoded only on demand, since it is large and seldom needed.
func (w *workload) environment() settings {
	var env settings
	if json.Unmarshal(w.env, &env) != nil {
		return nil
	}
	return env
}

// launchedAt returns the time of the last change that has given the workload a task.
func (w *workload) launchedAt() time.Time {
	at := w.definition.since
	for _, t := range w.tasks {
		if t.Version.After(at) {
			at = t.Version.Time
		}
	}
	return at
}

// definition is the configuration that tasks of the versions from since to version started with.
type definition struct {
	since, version time.Time
	network        network
	ports          []port
	checks         []healthCheck
	hasReadiness   bool
	// killGrace is the time from a task's SIGTERM to its SIGKILL, or zero for the agent's default.
	killGrace time.Duration
}

type network uint8

const (
	hostNetwork network = iota
	bridgeNetwork
	containerNetwork
)

// port is a declared port. Its position in the definition is the {n} of its labels.
type port struct {
	// service and inside, the port within the container, are zero if there is none.
	service, inside uint16
	// slot is the position of the host port in a task's list.
	slot int
	udp  bool
	// discovered is set for a port from ipAddress.discovery.
	discovered bool
	// Only the ports of pods have a container.
	name, container string
}

const (
	noSlot = -1
	noPort = -1
)

func (d *definition) covers(version time.Time) bool {
	return !version.Before(d.since) && !version.After(d.version)
}

// direct reports whether port n is reached at the task's own address, and not at its agent's.
func (d *definition) direct(n int, throughAgent bool) bool {
	return d.network == containerNetwork && (d.ports[n].slot == noSlot || !throughAgent)
}

// portNumber returns the number at which a task's port n is reached, or 0 if it has none yet.
func (d *definition) portNumber(t *task, n int, throughAgent bool) uint16 {
	p := d.ports[n]
	switch {
	case p.inside != 0 && d.direct(n, throughAgent):
		return p.inside
	case t.pod != nil:
		return t.pod.hostPort(p)
	case p.slot != noSlot && p.slot < len(t.Ports):
		return t.Ports[p.slot]
	default:
		return 0
	}
}

// endpoint returns where a task's port n is reached. It has only a port if the agent's name is
// still to be looked up, and is zero if the task has no such endpoint yet.
func (d *definition) endpoint(t *task, n int, throughAgent bool) netip.AddrPort {
	number := d.portNumber(t, n, throughAgent)
	host, direct := t.Host, d.direct(n, throughAgent)
	if direct {
		host = ""
		if len(t.IPAddresses) > 0 {
			host = t.IPAddresses[0].IPAddress
		}
	}
	addr, err := netip.ParseAddr(host)
	isName := err != nil && host != "" && !direct
	if number == 0 || !isName && !reachable(addr) {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr.Unmap(), number)
}

// reachable rules out what names no one machine. HAProxy would take 0.0.0.0 for the address that
// the client dialled.
func reachable(addr netip.Addr) bool {
	return addr.IsValid() && addr.Zone() == "" && !addr.Unmap().IsUnspecified() && !addr.IsMulticast()
}

type kind uint8

const (
	unknownKind kind = iota
	appKind
	podKind
)

func (w *workload) kind() kind {
	if w.pod {
		return podKind
	}
	return appKind
}

func (w *workload) isSuspended() bool { return w.scaledToZero || w.pod && w.instances == 0 }

// maxEndpoints bounds a workload's ports times its tasks.
const maxEndpoints = 500_000

// limitEndpoints leaves out the tasks of a workload that has too many ports for them, and makes that its flaw.
func (w *workload) limitEndpoints() {
	if count := len(w.definition.ports) * len(w.tasks); count > maxEndpoints {
		w.tasks, w.flaw = w.tasks[:0], cmp.Or(w.flaw, fmt.Errorf("its tasks have %d ports in all, over the limit of %d, so split it", count, maxEndpoints))
	}
}

var digestSeed = maphash.MakeSeed()

// digest changes with the definition, and with the tasks and their verdicts.
func (w *workload) digest() uint64 {
	type fact struct {
		id      string
		version int64
		state   reconcile.TaskState
		health  health
	}
	sum := maphash.Comparable(digestSeed, fact{id: w.id, version: w.definition.version.UnixNano()})
	for _, t := range w.tasks {
		sum += maphash.Comparable(digestSeed, fact{id: t.ID, state: t.lifecycle(), health: t.health(len(w.definition.checks), true)})
	}
	return sum
}
