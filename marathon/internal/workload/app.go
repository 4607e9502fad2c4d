package workload

import (
	"cmp"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	json "github.com/go-json-experiment/json/v1"
)

// appJSON is the part of Marathon's app that a load balancer needs.
type appJSON struct {
	ID          string    `json:"id"`
	Version     timestamp `json:"version"`
	VersionInfo *struct {
		LastScalingAt      timestamp `json:"lastScalingAt"`
		LastConfigChangeAt timestamp `json:"lastConfigChangeAt"`
	} `json:"versionInfo"`
	Instances *int            `json:"instances"`
	Labels    Settings        `json:"labels"`
	Env       json.RawMessage `json:"env"`

	Networks  []networkJSON `json:"networks"`
	IPAddress *struct {
		Discovery struct {
			Ports []struct {
				Number   uint16 `json:"number"`
				Name     string `json:"name"`
				Protocol string `json:"protocol"`
			} `json:"ports"`
		} `json:"discovery"`
	} `json:"ipAddress"`
	Container struct {
		PortMappings []mappingJSON `json:"portMappings"`
		Docker       struct {
			Network      string        `json:"network"`
			PortMappings []mappingJSON `json:"portMappings"`
		} `json:"docker"`
	} `json:"container"`
	Ports           []uint16 `json:"ports"`
	PortDefinitions []struct {
		Port     uint16 `json:"port"`
		Name     string `json:"name"`
		Protocol string `json:"protocol"`
	} `json:"portDefinitions"`

	TaskKillGracePeriodSeconds float64 `json:"taskKillGracePeriodSeconds"`

	HealthChecks          []HealthCheck `json:"healthChecks"`
	ReadinessChecks       []struct{}    `json:"readinessChecks"`
	ReadinessCheckResults []struct {
		TaskID string `json:"taskId"`
		Ready  bool   `json:"ready"`
	} `json:"readinessCheckResults"`
	Deployments []struct {
		ID string `json:"id"`
	} `json:"deployments"`
	TasksRunning int `json:"tasksRunning"`
	// Pointers spare the decoder from copying every task each time that it grows the list.
	Tasks []*Task `json:"tasks"`
}

type networkJSON struct {
	Mode string `json:"mode"`
}

type mappingJSON struct {
	ContainerPort uint16 `json:"containerPort"`
	// HostPort is nil if none is allocated, and 0 for any free one.
	HostPort    *uint16 `json:"hostPort"`
	ServicePort uint16  `json:"servicePort"`
	Name        string  `json:"name"`
	Protocol    string  `json:"protocol"`
}

// ErrNoTasks is the [Workload.Err] of an app in a reply that was not asked to embed the tasks.
var ErrNoTasks = errors.New("it has running tasks but does not list them")

// workload returns the app in the form that it shares with pods. entryErr is the error, if any, with
// which it was decoded.
func (a *appJSON) workload(entryErr error) *Workload {
	if slices.Contains(a.Tasks, nil) {
		a.Tasks = slices.DeleteFunc(a.Tasks, func(t *Task) bool { return t == nil })
		entryErr = errors.New("one of its tasks is null")
	}
	w := &Workload{
		ID:           AbsoluteID(a.ID),
		Kind:         AppKind,
		Err:          cmp.Or(entryErr, a.check()),
		Labels:       a.Labels,
		Env:          a.Env,
		Definition:   a.definition(),
		Instances:    *cmp.Or(a.Instances, new(0)),
		ScaledToZero: a.Instances != nil && *a.Instances == 0,
		Tasks:        a.Tasks,
	}
	if a.VersionInfo != nil {
		w.ScaledAt = a.VersionInfo.LastScalingAt.Time
	} else if a.Labels == nil {
		// Labels arrived before versionInfo, so this Marathon has none to give.
		w.Labels = w.Environment()
	}
	for _, deployment := range a.Deployments {
		w.Deployments = append(w.Deployments, deployment.ID)
	}
	if len(a.ReadinessCheckResults) > 0 && len(a.Deployments) > 0 {
		w.Readiness = make(map[string]bool, len(a.ReadinessCheckResults))
		for _, result := range a.ReadinessCheckResults {
			w.Readiness[result.TaskID] = result.Ready
		}
	}
	return w
}

// check finds the faults that do not make decoding fail.
func (a *appJSON) check() error {
	hasBadTime := func(t *Task) bool { return t.Version.bad || t.StartedAt.bad }
	isBad := func(result HealthResult) bool { return result.Alive == badAnswer }
	switch {
	case a.Tasks == nil && a.TasksRunning > 0:
		return ErrNoTasks
	case a.Version.bad || slices.ContainsFunc(a.Tasks, hasBadTime):
		return errors.New("a version or start time is not a time")
	case slices.ContainsFunc(a.Tasks, func(t *Task) bool { return slices.ContainsFunc(t.HealthCheckResults, isBad) }):
		return errors.New(`the "alive" of a health result is neither true nor false`)
	}
	return nil
}

func (a *appJSON) definition() *Definition {
	d := &Definition{Since: a.Version.Time, Version: a.Version.Time, Checks: a.HealthChecks, HasReadiness: len(a.ReadinessChecks) > 0}
	d.KillGrace = seconds(a.TaskKillGracePeriodSeconds)
	if a.VersionInfo != nil && !a.VersionInfo.LastConfigChangeAt.IsZero() {
		d.Since = a.VersionInfo.LastConfigChangeAt.Time
	}
	switch {
	case len(a.Networks) > 0:
		d.Network = networkOf(a.Networks[0])
	case strings.EqualFold(a.Container.Docker.Network, "BRIDGE"):
		d.Network = BridgeNetwork
	case strings.EqualFold(a.Container.Docker.Network, "USER"):
		d.Network = containerNetwork
	case a.IPAddress != nil:
		d.Network = containerNetwork
		for _, found := range a.IPAddress.Discovery.Ports {
			d.Ports = append(d.Ports, Port{
				Service: derivedServicePort(AbsoluteID(a.ID), found.Number), Inside: found.Number, Slot: noSlot, IsUDP: onlyUDP(found.Protocol),
				Name: found.Name, IsDiscovered: true,
			})
		}
		return d
	}
	if d.Network == HostNetwork {
		d.Ports = a.hostPorts()
	} else {
		d.Ports = a.mappedPorts(d.Network)
	}
	return d
}

func (a *appJSON) hostPorts() []Port {
	ports := make([]Port, 0, max(len(a.PortDefinitions), len(a.Ports)))
	for i, defined := range a.PortDefinitions {
		ports = append(ports, Port{Service: defined.Port, Slot: i, IsUDP: onlyUDP(defined.Protocol), Name: defined.Name})
	}
	if len(ports) == 0 {
		for i, service := range a.Ports {
			ports = append(ports, Port{Service: service, Slot: i})
		}
	}
	return ports
}

func (a *appJSON) mappedPorts(mode Network) []Port {
	mappings := a.Container.PortMappings
	if len(mappings) == 0 {
		mappings = a.Container.Docker.PortMappings
	}
	ports := make([]Port, len(mappings))
	allocated := 0
	for i, mapping := range mappings {
		ports[i] = Port{Service: mapping.ServicePort, Inside: mapping.ContainerPort, Slot: noSlot, IsUDP: onlyUDP(mapping.Protocol), Name: mapping.Name}
		if i < len(a.Ports) {
			ports[i].Service = cmp.Or(mapping.ServicePort, a.Ports[i])
		}
		if mode == BridgeNetwork || mapping.HostPort != nil {
			ports[i].Slot = allocated
			allocated++
		}
	}
	return ports
}

func networkOf(n networkJSON) Network {
	switch n.Mode {
	case "host":
		return HostNetwork
	case "container/bridge":
		return BridgeNetwork
	default:
		return containerNetwork
	}
}

func onlyUDP(protocol string) bool { return strings.EqualFold(protocol, "udp") }

// derivedServicePort is marathon-lb's first choice for a port of an IP-per-task app, to which
// Marathon allocates none.
func derivedServicePort(app string, taskPort uint16) uint16 {
	const first, last = 10050, 10100
	sum := sha1.Sum(fmt.Appendf(nil, "%s-%d-0", app, taskPort))
	return first + uint16(binary.BigEndian.Uint32(sum[:])%(last-first+1))
}

// AbsoluteID gives an id its leading slash. An empty id stays empty.
func AbsoluteID(id string) string {
	if id == "" || id[0] == '/' {
		return id
	}
	return "/" + id
}
