package marathon

import (
	"math"
	"net/netip"
	"time"

	json "github.com/go-json-experiment/json/v1"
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

// task is a task of an app as Marathon writes it, or an instance of a pod.
type task struct {
	ID          string        `json:"id"`
	Host        string        `json:"host"`
	Ports       []uint16      `json:"ports"`
	IPAddresses []addressJSON `json:"ipAddresses"`
	State       string        `json:"state"`
	StagedAt    moment        `json:"stagedAt"`
	StartedAt   timestamp     `json:"startedAt"`
	Version     timestamp     `json:"version"`
	// A null result decodes as one with no Alive.
	HealthCheckResults []resultJSON `json:"healthCheckResults"`

	pod *instanceJSON
}

type resultJSON struct {
	Alive               answer `json:"alive"`
	ConsecutiveFailures int    `json:"consecutiveFailures"`
	FirstSuccess        moment `json:"firstSuccess"`
	LastSuccess         moment `json:"lastSuccess"`
	LastFailure         moment `json:"lastFailure"`
}

type addressJSON struct {
	IPAddress string `json:"ipAddress"`
}

// present records only that a value is there and is not null.
type present bool

func (p *present) UnmarshalJSON(data []byte) error {
	*p = string(data) != "null"
	return nil
}

// answer is a boolean that may be missing. Unlike a pointer, it costs no allocation.
type answer uint8

const (
	noAnswer answer = iota
	yes
	no
	badAnswer
)

func (a *answer) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case "true":
		*a = yes
	case "false":
		*a = no
	case "null":
	default:
		*a = badAnswer
	}
	return nil
}

// moment is a time in Unix milliseconds, or 0 if there is none.
type moment int64

// sometime stands for a value that is not a time. It is later than all others.
const sometime moment = math.MaxInt64

func (m *moment) UnmarshalJSON(data []byte) error {
	var t time.Time
	if t.UnmarshalJSON(data) != nil {
		*m = sometime
	} else if !t.IsZero() {
		*m = moment(t.UnixMilli())
	}
	return nil
}

// timestamp is a time that never fails to decode, since that would cost the fields after it too.
type timestamp struct {
	time.Time
	bad bool
}

func (t *timestamp) UnmarshalJSON(data []byte) error {
	t.bad = t.Time.UnmarshalJSON(data) != nil && string(data) != `""`
	return nil
}
