package workload

import (
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// podJSON is the part of a pod's status that a load balancer needs.
type podJSON struct {
	ID        string         `json:"id"`
	Spec      podSpecJSON    `json:"spec"`
	Instances []instanceJSON `json:"instances"`
}

type podSpecJSON struct {
	ID       string        `json:"id"`
	Version  timestamp     `json:"version"`
	Labels   Settings      `json:"labels"`
	Networks []networkJSON `json:"networks"`
	Scaling  struct {
		Instances int `json:"instances"`
	} `json:"scaling"`
	Containers []struct {
		Name      string `json:"name"`
		Endpoints []struct {
			Name          string   `json:"name"`
			ContainerPort uint16   `json:"containerPort"`
			HostPort      *uint16  `json:"hostPort"`
			Protocol      []string `json:"protocol"`
		} `json:"endpoints"`
		HealthCheck *podCheckJSON `json:"healthCheck"`
		Lifecycle   struct {
			KillGracePeriodSeconds float64 `json:"killGracePeriodSeconds"`
		} `json:"lifecycle"`
	} `json:"containers"`
}

type podCheckJSON struct {
	checkTiming
	HTTP *struct {
		Endpoint string `json:"endpoint"`
		Path     string `json:"path"`
		Scheme   string `json:"scheme"`
	} `json:"http"`
	TCP *struct {
		Endpoint string `json:"endpoint"`
	} `json:"tcp"`
}

type instanceJSON struct {
	ID            string    `json:"id"`
	Status        string    `json:"status"`
	StatusSince   timestamp `json:"statusSince"`
	AgentHostname string    `json:"agentHostname"`
	SpecReference string    `json:"specReference"`
	Networks      []struct {
		Addresses []string `json:"addresses"`
	} `json:"networks"`
	Containers []struct {
		Name        string `json:"name"`
		Status      string `json:"status"`
		ContainerID string `json:"containerId"`
		Conditions  []struct {
			Name   string `json:"name"`
			Value  string `json:"value"`
			Reason string `json:"reason"`
		} `json:"conditions"`
		Endpoints []struct {
			Name              string `json:"name"`
			AllocatedHostPort uint16 `json:"allocatedHostPort"`
		} `json:"endpoints"`
	} `json:"containers"`
}

func (p *podJSON) workload(entryErr error) *Workload {
	w := &Workload{
		ID:         AbsoluteID(p.ID),
		Kind:       PodKind,
		Err:        entryErr,
		Labels:     p.Spec.Labels,
		Definition: p.Spec.definition(),
		Instances:  p.Spec.Scaling.Instances,
		ScaledAt:   p.Spec.Version.Time,
	}
	for i := range p.Instances {
		w.Tasks = append(w.Tasks, p.Instances[i].task())
	}
	return w
}

func (s *podSpecJSON) definition() *Definition {
	d := &Definition{Since: s.Version.Time, Version: s.Version.Time}
	if len(s.Networks) > 0 {
		d.Network = networkOf(s.Networks[0])
	}
	for _, container := range s.Containers {
		for _, endpoint := range container.Endpoints {
			p := Port{Name: endpoint.Name, container: container.Name, Inside: endpoint.ContainerPort}
			p.IsUDP = len(endpoint.Protocol) == 1 && onlyUDP(endpoint.Protocol[0])
			if d.Network == containerNetwork && endpoint.HostPort == nil {
				p.Slot = noSlot
			}
			d.Ports = append(d.Ports, p)
		}
	}
	for _, container := range s.Containers {
		d.KillGrace = max(d.KillGrace, seconds(container.Lifecycle.KillGracePeriodSeconds))
		if container.HealthCheck != nil {
			d.Checks = append(d.Checks, container.HealthCheck.forPorts(d.Ports))
		}
	}
	return d
}

// forPorts returns the check as an app would define it.
func (c *podCheckJSON) forPorts(ports []Port) HealthCheck {
	check := HealthCheck{checkTiming: c.checkTiming, Protocol: "COMMAND"}
	var endpoint string
	switch {
	case c.HTTP != nil:
		check.Protocol, check.Path, endpoint = "MESOS_HTTP", c.HTTP.Path, c.HTTP.Endpoint
		if strings.EqualFold(c.HTTP.Scheme, "https") {
			check.Protocol = "MESOS_HTTPS"
		}
	case c.TCP != nil:
		check.Protocol, endpoint = "MESOS_TCP", c.TCP.Endpoint
	}
	check.PortIndex = slices.IndexFunc(ports, func(p Port) bool { return p.Name == endpoint })
	return check
}

func (i *instanceJSON) task() *Task {
	t := &Task{ID: i.ID, Host: i.AgentHostname, StartedAt: i.StatusSince, pod: i}
	if !i.StatusSince.IsZero() {
		t.StagedAt = Moment(i.StatusSince.UnixMilli()) // A pod tells only when it began to run.
	}
	if _, version, ok := strings.Cut(i.SpecReference, "::versions/"); ok {
		t.Version.Time, _ = time.Parse(time.RFC3339, version) // With no version, the newest applies.
	}
	for _, joined := range i.Networks {
		for _, address := range joined.Addresses {
			t.IPAddresses = append(t.IPAddresses, addressJSON{address})
		}
	}
	switch i.Status {
	case "PENDING", "STAGING":
		t.State = "TASK_STAGING"
	case "TERMINAL":
		t.State = "TASK_KILLED"
		for _, container := range i.Containers {
			if container.Status == Killing {
				t.State = Killing
			}
		}
	default:
		t.State = "TASK_RUNNING"
		for _, container := range i.Containers {
			// One container may finish while the others go on, so only the instance can end.
			if state := StateOf(container.Status); state == app.Missing || state == app.Unreachable {
				t.State = "TASK_UNREACHABLE"
			}
		}
	}
	return t
}

func (i *instanceJSON) health() Health {
	if i.Status == "STABLE" {
		return Healthy
	}
	for _, container := range i.Containers {
		for _, condition := range container.Conditions {
			if condition.Name == "healthy" && condition.Value == "false" && !strings.Contains(condition.Reason, "unreported") {
				return Failing
			}
		}
	}
	return Unreported
}

// hostPort finds an endpoint by name, because the status does not keep the specification's order.
func (i *instanceJSON) hostPort(p Port) uint16 {
	for _, container := range i.Containers {
		for _, endpoint := range container.Endpoints {
			if endpoint.Name == p.Name {
				return endpoint.AllocatedHostPort
			}
		}
	}
	return 0
}
