package marathontest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

const podContainer = "main"

func podSpec(r *revision) object {
	a := &r.app
	endpoints := []object{}
	for i, p := range a.Ports {
		endpoint := object{"name": a.portName(i), "protocol": []string{protocol(p)}}
		if a.Network != Host {
			endpoint["containerPort"] = p.Container
		}
		if a.hasHostPort(p) {
			endpoint["hostPort"] = 0
		}
		endpoints = append(endpoints, endpoint)
	}
	container := object{"name": podContainer, "endpoints": endpoints}
	if len(a.HealthChecks) > 0 {
		c := a.HealthChecks[0]
		check := c.timing()
		switch kind := strings.TrimPrefix(cmp.Or(c.Protocol, "HTTP"), "MESOS_"); kind {
		case "HTTP", "HTTPS":
			check["http"] = object{"endpoint": a.portName(c.PortIndex), "path": cmp.Or(c.Path, "/"), "scheme": kind}
		case "TCP":
			check["tcp"] = object{"endpoint": a.portName(c.PortIndex)}
		default:
			check["exec"] = object{"command": object{"shell": "true"}}
		}
		container["healthCheck"] = check
	}
	return object{
		"id": a.ID, "version": stamp(r.version), "labels": orEmpty(a.Labels), "environment": orEmpty(a.Env),
		"networks": []object{{"mode": a.Network.mode()}}, "containers": []object{container},
		"scaling": object{"kind": "fixed", "instances": a.Instances},
	}
}

func podInstance(t *taskEntry) object {
	a := &t.revision.app
	endpoints, ports := []object{}, t.Ports
	for i, p := range a.Ports {
		endpoint := object{"name": a.portName(i)}
		if a.hasHostPort(p) && len(ports) > 0 {
			endpoint["allocatedHostPort"], ports = ports[0], ports[1:]
		}
		endpoints = append(endpoints, endpoint)
	}
	slices.Reverse(endpoints) // Marathon does not keep the specification's order either.

	status, conditions := "TERMINAL", []object{}
	switch t.State {
	case Staging:
		status = "STAGING"
	case Unreachable:
		status = "DEGRADED"
	case Running:
		status = "STABLE"
		if len(a.HealthChecks) > 0 {
			reason := "health-reported-by-mesos"
			if t.Health == Unreported || t.Health == NotYetPassed {
				reason = "health-unreported-by-mesos"
			}
			if t.Health != Healthy {
				status = "DEGRADED"
			}
			conditions = []object{{"name": "healthy", "value": strconv.FormatBool(t.Health == Healthy), "reason": reason}}
		}
	}
	networks := []object{}
	if t.IP != "" {
		networks = []object{{"addresses": []string{t.IP}}}
	}
	return object{
		"id": t.instanceID(), "status": status, "statusSince": stamp(t.StartedAt), "agentHostname": t.Host, "networks": networks,
		"specReference": "/v2/pods" + a.ID + "::versions/" + stamp(t.revision.version),
		"containers":    []object{{"name": podContainer, "status": t.State, "containerId": t.ID, "conditions": conditions, "endpoints": endpoints}},
	}
}
