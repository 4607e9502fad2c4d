package marathon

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
	Labels    settings        `json:"labels"`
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

	HealthChecks          []healthCheck `json:"healthChecks"`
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
	Tasks []*task `json:"tasks"`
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

var errNoTasks = errors.New("it has running tasks but does not list them")

// workload returns the app in the form that it shares with pods. flaw is the error, if any, with
// which it was decoded.
func (a *appJSON) workload(flaw error) *workload {
	if flaw == nil && a.Tasks == nil && a.TasksRunning > 0 {
		flaw = errNoTasks
	}
	if slices.Contains(a.Tasks, nil) {
		a.Tasks, flaw = slices.DeleteFunc(a.Tasks, func(t *task) bool { return t == nil }), errors.New("one of its tasks is null")
	}
	if flaw == nil && (a.Version.bad || slices.ContainsFunc(a.Tasks, func(t *task) bool { return t.Version.bad || t.StartedAt.bad })) {
		flaw = errors.New("a version or start time is not a time")
	}
	if flaw == nil && slices.ContainsFunc(a.Tasks, (*task).hasBadResult) {
		flaw = errors.New(`the "alive" of a health result is neither true nor false`)
	}
	w := &workload{
		id:           absolute(a.ID),
		flaw:         flaw,
		labels:       a.Labels,
		env:          a.Env,
		definition:   a.definition(),
		instances:    *cmp.Or(a.Instances, new(0)),
		scaledToZero: a.Instances != nil && *a.Instances == 0,
		tasks:        a.Tasks,
	}
	if a.VersionInfo != nil {
		w.scaledAt = a.VersionInfo.LastScalingAt.Time
	} else if a.Labels == nil {
		// Labels arrived before versionInfo, so this Marathon has none to give.
		w.labels = w.environment()
	}
	for _, deployment := range a.Deployments {
		w.deployments = append(w.deployments, deployment.ID)
	}
	if len(a.ReadinessCheckResults) > 0 && len(a.Deployments) > 0 {
		w.readiness = make(map[string]bool, len(a.ReadinessCheckResults))
		for _, result := range a.ReadinessCheckResults {
			w.readiness[result.TaskID] = result.Ready
		}
	}
	return w
}

func (a *appJSON) definition() *definition {
	d := &definition{since: a.Version.Time, version: a.Version.Time, checks: a.HealthChecks, hasReadiness: len(a.ReadinessChecks) > 0}
	d.killGrace = fractionalSeconds(a.TaskKillGracePeriodSeconds)
	if a.VersionInfo != nil && !a.VersionInfo.LastConfigChangeAt.IsZero() {
		d.since = a.VersionInfo.LastConfigChangeAt.Time
	}
	switch {
	case len(a.Networks) > 0:
		d.network = networkOf(a.Networks[0])
	case strings.EqualFold(a.Container.Docker.Network, "BRIDGE"):
		d.network = bridgeNetwork
	case strings.EqualFold(a.Container.Docker.Network, "USER"):
		d.network = containerNetwork
	case a.IPAddress != nil:
		d.network = containerNetwork
		for _, found := range a.IPAddress.Discovery.Ports {
			d.ports = append(d.ports, port{
				service: derivedServicePort(absolute(a.ID), found.Number), inside: found.Number, slot: noSlot, udp: onlyUDP(found.Protocol),
				name: found.Name, discovered: true,
			})
		}
		return d
	}
	if d.network == hostNetwork {
		d.ports = a.hostPorts()
	} else {
		d.ports = a.mappedPorts(d.network)
	}
	return d
}

func (a *appJSON) hostPorts() []port {
	ports := make([]port, 0, max(len(a.PortDefinitions), len(a.Ports)))
	for i, defined := range a.PortDefinitions {
		ports = append(ports, port{service: defined.Port, slot: i, udp: onlyUDP(defined.Protocol), name: defined.Name})
	}
	if len(ports) == 0 {
		for i, service := range a.Ports {
			ports = append(ports, port{service: service, slot: i})
		}
	}
	return ports
}

func (a *appJSON) mappedPorts(mode network) []port {
	mappings := a.Container.PortMappings
	if len(mappings) == 0 {
		mappings = a.Container.Docker.PortMappings
	}
	ports := make([]port, len(mappings))
	allocated := 0
	for i, mapping := range mappings {
		ports[i] = port{service: mapping.ServicePort, inside: mapping.ContainerPort, slot: noSlot, udp: onlyUDP(mapping.Protocol), name: mapping.Name}
		if i < len(a.Ports) {
			ports[i].service = cmp.Or(mapping.ServicePort, a.Ports[i])
		}
		if mode == bridgeNetwork || mapping.HostPort != nil {
			ports[i].slot = allocated
			allocated++
		}
	}
	return ports
}

func networkOf(n networkJSON) network {
	switch n.Mode {
	case "host":
		return hostNetwork
	case "container/bridge":
		return bridgeNetwork
	default:
		return containerNetwork
	}
}

func onlyUDP(protocol string) bool {
	return strings.EqualFold(protocol, "udp")
}

// derivedServicePort is marathon-lb's first choice for a port of an IP-per-task app, to which
// Marathon allocates none.
func derivedServicePort(app string, taskPort uint16) uint16 {
	const first, last = 10050, 10100
	sum := sha1.Sum(fmt.Appendf(nil, "%s-%d-0", app, taskPort))
	return first + uint16(binary.BigEndian.Uint32(sum[:])%(last-first+1))
}

// absolute gives an id its leading slash. An empty id stays empty.
func absolute(id string) string {
	if id == "" || id[0] == '/' {
		return id
	}
	return "/" + id
}
