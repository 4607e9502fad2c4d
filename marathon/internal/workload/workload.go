// Package workload decodes Marathon's JSON, of any version, into one form for apps and pods. It makes
// no request, remembers nothing between replies, and does not know what a label means.
package workload

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"net/netip"
	"strings"
	"time"

	json "github.com/go-json-experiment/json/v1"

	"github.com/pacer/pacer/reconcile/app"
)

// Workload is an app or a pod, whatever the Marathon that described it.
type Workload struct {
	ID   string
	Kind Kind
	// Earlier is set for a definition that a newer one has replaced.
	Earlier bool
	// Err says why the description cannot be relied on. The other fields then hold what could be read.
	Err        error
	Labels     Settings
	Env        json.RawMessage
	Definition *Definition
	Instances  int
	// ScaledToZero is set for an app that asks for no instance, and not for one that names no number.
	ScaledToZero bool
	ScaledAt     time.Time
	Tasks        []*Task
	// Deployments are the ids of those under way, and Readiness holds their results by task id.
	Deployments []string
	Readiness   map[string]bool
	// launchedAt stands in for the tasks of a copy that has none.
	launchedAt time.Time
}

// Environment is decoded only on demand, since it is large and seldom needed.
func (w *Workload) Environment() Settings {
	var env Settings
	if json.Unmarshal(w.Env, &env) != nil {
		return nil
	}
	return env
}

// LaunchedAt returns the time of the last change that has given the workload a task.
func (w *Workload) LaunchedAt() time.Time {
	at := cmp.Or(w.launchedAt, w.Definition.Since)
	for _, t := range w.Tasks {
		if t.Version.After(at) {
			at = t.Version.Time
		}
	}
	return at
}

// WithoutTasks returns what it takes to read the labels again, which is small enough to keep.
func (w *Workload) WithoutTasks() *Workload {
	return &Workload{
		ID: w.ID, Kind: w.Kind, Labels: w.Labels, Definition: w.Definition,
		Instances: w.Instances, ScaledToZero: w.ScaledToZero, ScaledAt: w.ScaledAt, launchedAt: w.LaunchedAt(),
	}
}

// Definition is the configuration that tasks of the versions from Since to Version started with.
type Definition struct {
	Since, Version time.Time
	Network        Network
	Ports          []Port
	Checks         []HealthCheck
	HasReadiness   bool
	// ThroughAgent is pacer's own option, to reach a port on a container network by its host port.
	ThroughAgent bool
	// KillGrace is the time from a task's SIGTERM to its SIGKILL, or zero for the agent's default.
	KillGrace time.Duration
}

// Network is the kind of network that tasks join.
type Network uint8

// The networks.
const (
	HostNetwork Network = iota
	BridgeNetwork
	containerNetwork
)

// Port is a declared port. Its position in the definition is the {n} of its labels.
type Port struct {
	// Service and Inside, the port within the container, are zero if there is none.
	Service, Inside uint16
	// Slot is the position of the host port in a task's list.
	Slot  int
	IsUDP bool
	// IsDiscovered is set for a port from ipAddress.discovery.
	IsDiscovered bool
	// Only the ports of pods have a container.
	Name, container string
}

// NoPort is the position of a port that is not there, and noSlot that of a host port.
const NoPort, noSlot = -1, -1

// Covers reports whether tasks of a version started with this definition.
func (d *Definition) Covers(version time.Time) bool {
	return !version.Before(d.Since) && !version.After(d.Version)
}

// IsDirect reports whether port n is reached at the task's own address, and not at its agent's.
func (d *Definition) IsDirect(n int) bool {
	return d.Network == containerNetwork && (d.Ports[n].Slot == noSlot || !d.ThroughAgent)
}

// PortNumber returns the number at which a task's port n is reached, or 0 if it has none yet.
func (d *Definition) PortNumber(t *Task, n int) uint16 {
	p := d.Ports[n]
	switch {
	case p.Inside != 0 && d.IsDirect(n):
		return p.Inside
	case t.pod != nil:
		return t.pod.hostPort(p)
	case p.Slot != noSlot && p.Slot < len(t.Ports):
		return t.Ports[p.Slot]
	default:
		return 0
	}
}

// Endpoint returns where a task's port n is reached. It has only a port if the agent's name is
// still to be looked up, and is zero if the task has no such endpoint yet.
func (d *Definition) Endpoint(t *Task, n int) netip.AddrPort {
	number := d.PortNumber(t, n)
	host, direct := t.Host, d.IsDirect(n)
	if direct {
		host = ""
		if len(t.IPAddresses) > 0 {
			host = t.IPAddresses[0].IPAddress
		}
	}
	addr, err := netip.ParseAddr(host)
	isName := err != nil && host != "" && !direct
	if number == 0 || !isName && !IsReachable(addr) {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr.Unmap(), number)
}

// IsReachable rules out what names no one machine. HAProxy would take 0.0.0.0 for the address that
// the client dialled.
func IsReachable(addr netip.Addr) bool {
	return addr.IsValid() && addr.Zone() == "" && !addr.Unmap().IsUnspecified() && !addr.IsMulticast()
}

// Kind tells apps from pods.
type Kind uint8

// The kinds. A decoded workload is never of UnknownKind.
const (
	UnknownKind Kind = iota
	AppKind
	PodKind
)

// IsSuspended reports whether the workload asks for no instance.
func (w *Workload) IsSuspended() bool { return w.ScaledToZero || w.Kind == PodKind && w.Instances == 0 }

// maxEndpoints bounds a workload's ports times its tasks.
const maxEndpoints = 500_000

// LimitEndpoints leaves out the tasks of a workload that has too many ports for them, and makes that its error.
func (w *Workload) LimitEndpoints() {
	if count := len(w.Definition.Ports) * len(w.Tasks); count > maxEndpoints {
		w.Tasks, w.Err = w.Tasks[:0], cmp.Or(w.Err, fmt.Errorf("its tasks have %d ports in all, over the limit of %d, so split it", count, maxEndpoints))
	}
}

var digestSeed = maphash.MakeSeed()

// Digest changes with the definition, and with the tasks and their verdicts.
func (w *Workload) Digest() uint64 {
	type fact struct {
		id      string
		version int64
		state   app.TaskState
		health  Health
	}
	sum := maphash.Comparable(digestSeed, fact{id: w.ID, version: w.Definition.Version.UnixNano()})
	for _, t := range w.Tasks {
		sum += maphash.Comparable(digestSeed, fact{id: t.ID, state: t.Lifecycle(), health: t.Health(len(w.Definition.Checks), true)})
	}
	return sum
}

// HealthCheck is one of Marathon's health checks.
type HealthCheck struct {
	checkTiming
	// Protocol is empty for the default, HTTP.
	Protocol string `json:"protocol"`
	Path     string `json:"path"`
	// Port wins over PortIndex.
	Port      uint16 `json:"port"`
	PortIndex int    `json:"portIndex"`
}

type checkTiming struct {
	GracePeriodSeconds     *uint32 `json:"gracePeriodSeconds"`
	IntervalSeconds        uint32  `json:"intervalSeconds"`
	TimeoutSeconds         uint32  `json:"timeoutSeconds"`
	DelaySeconds           uint32  `json:"delaySeconds"`
	MaxConsecutiveFailures *uint32 `json:"maxConsecutiveFailures"`
}

// Marathon's defaults, and the most that is passed on to HAProxy.
const (
	defaultGrace        = 300
	defaultInterval     = 60
	defaultCheckTimeout = 20
	defaultFailures     = 3
	maxFailures         = 1 << 20
	MaxDuration         = 24 * 24 * time.Hour
)

// ProtocolName returns the check's protocol, even if it is the default.
func (c *HealthCheck) ProtocolName() string { return cmp.Or(c.Protocol, "HTTP") }

// SpeaksHTTP reports whether the check is an HTTP or HTTPS request, whoever sends it.
func (c *HealthCheck) SpeaksHTTP() bool { return strings.Contains(c.ProtocolName(), "HTTP") }

// Interval returns the time between two checks.
func (c *HealthCheck) Interval() time.Duration {
	return seconds(cmp.Or(c.IntervalSeconds, defaultInterval))
}

// FailuresAllowed returns how often in a row the check may fail.
func (c *HealthCheck) FailuresAllowed() int {
	return int(min(*cmp.Or(c.MaxConsecutiveFailures, new(uint32(defaultFailures))), maxFailures))
}

// CheckFor returns the first network check that covers port n, or nil. As in marathon-lb, one with
// a fixed port covers them all.
func (d *Definition) CheckFor(n int) *HealthCheck {
	for i := range d.Checks {
		if c := &d.Checks[i]; n != NoPort && c.Protocol != "COMMAND" && (c.Port != 0 || c.PortIndex == n) {
			return c
		}
	}
	return nil
}

// Grace returns how long a new task may take to pass all its checks, and how long it may take for
// each of them to have reported after that.
func (d *Definition) Grace() (period, withResult time.Duration) {
	for _, c := range d.Checks {
		own := seconds(*cmp.Or(c.GracePeriodSeconds, new(uint32(defaultGrace))))
		round := seconds(c.DelaySeconds) + c.Interval() + seconds(cmp.Or(c.TimeoutSeconds, defaultCheckTimeout))
		period, withResult = max(period, own), max(withResult, own+round)
	}
	return period, withResult
}

func seconds[N uint32 | float64](n N) time.Duration {
	return time.Duration(min(max(float64(n), 0), MaxDuration.Seconds()) * float64(time.Second))
}

// FirstWebCheck returns the check, if any, and the position of its port unless it has a fixed one.
func (d *Definition) FirstWebCheck() (*HealthCheck, int) {
	for i := range d.Checks {
		switch c := &d.Checks[i]; {
		case c.ProtocolName() != "HTTP" && c.ProtocolName() != "HTTPS":
		case c.Port != 0:
			return c, NoPort
		case c.PortIndex >= 0 && c.PortIndex < len(d.Ports):
			return c, c.PortIndex
		}
	}
	return nil, NoPort
}

// ByMesos reports whether Mesos runs the check, and not Marathon.
func (c HealthCheck) ByMesos() bool {
	return c.Protocol == "COMMAND" || strings.HasPrefix(c.Protocol, "MESOS_")
}
