package marathontest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

const readinessPath = "/ready"

type object = map[string]any

func encode(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic("marathontest: " + err.Error())
	}
	return data
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func stampOrNull(t time.Time) *string {
	if t.IsZero() {
		return nil
	}
	return new(stamp(t))
}

func seconds(d time.Duration, fallback int) int {
	return cmp.Or(int((d+time.Second-1)/time.Second), fallback)
}

func protocol(p Port) string {
	if p.UDP {
		return "udp"
	}
	return "tcp"
}

func orEmpty(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

func (n Network) mode() string {
	return [...]string{"host", "container/bridge", "container", "container"}[n]
}

func (c HealthCheck) timing() object {
	return object{
		"gracePeriodSeconds": seconds(c.Grace, 300), "intervalSeconds": seconds(c.Interval, 60),
		"timeoutSeconds": 20, "maxConsecutiveFailures": cmp.Or(c.MaxFailures, 3),
	}
}

func (c HealthCheck) definition() object {
	check := c.timing()
	check["protocol"], check["path"] = cmp.Or(c.Protocol, "HTTP"), cmp.Or(c.Path, "/")
	if c.Port != 0 {
		check["port"] = c.Port
	} else {
		check["portIndex"] = c.PortIndex
	}
	return check
}

// definition returns what /versions/ serves.
func (s *Server) definition(r *revision) object {
	a := &r.app
	if a.Pod {
		return podSpec(r)
	}
	checks := []object{}
	for _, c := range a.HealthChecks {
		checks = append(checks, c.definition())
	}
	d := object{
		"id": a.ID, "version": stamp(r.version), "instances": a.Instances, "env": orEmpty(a.Env), "healthChecks": checks,
		"cmd": "./serve", "cpus": 0.1, "mem": 64, "disk": 0, "executor": "", "constraints": []string{}, "requirePorts": false,
		"backoffSeconds": 1, "backoffFactor": 1.15,
		"upgradeStrategy": object{"minimumHealthCapacity": r.upgrade.MinimumHealthCapacity, "maximumOverCapacity": r.upgrade.MaximumOverCapacity},
	}
	if len(r.dependencies) > 0 {
		d["dependencies"] = r.dependencies
	}
	if s.options.Version == Version0_7 {
		d["upgradeStrategy"] = object{"minimumHealthCapacity": r.upgrade.MinimumHealthCapacity}
	} else {
		d["labels"] = orEmpty(a.Labels)
		d["versionInfo"] = object{"lastScalingAt": stamp(r.scaledAt), "lastConfigChangeAt": stamp(r.configuredAt)}
		if a.ReadinessCheck {
			d["readinessChecks"] = []object{{"name": "ready", "protocol": "HTTP", "path": readinessPath, "portName": a.portName(0)}}
		}
	}
	s.addNetwork(d, a)
	return d
}

func (s *Server) addNetwork(d object, a *App) {
	numbers, definitions, mappings, discovery := []int{}, []object{}, []object{}, []object{}
	for i, p := range a.Ports {
		name := a.portName(i)
		mapping := object{"containerPort": p.Container, "servicePort": p.Service, "protocol": protocol(p), "name": name}
		if a.hasHostPort(p) {
			mapping["hostPort"] = 0
		}
		numbers, mappings = append(numbers, p.Service), append(mappings, mapping)
		definitions = append(definitions, object{"port": p.Service, "protocol": protocol(p), "name": name})
		discovery = append(discovery, object{"number": p.Container, "protocol": protocol(p), "name": name})
	}
	if s.options.Version == Version1_11 {
		d["networks"] = []object{{"mode": a.Network.mode()}}
		if a.Network == Host {
			d["portDefinitions"] = definitions
		} else {
			d["container"] = object{"type": "DOCKER", "docker": object{"image": "serve"}, "portMappings": mappings}
		}
		return
	}
	d["ports"], d["container"] = numbers, nil
	if s.options.Version == Version1_4 {
		d["portDefinitions"], d["ipAddress"] = definitions, nil
	}
	switch a.Network {
	case Host:
	case Bridge:
		d["container"] = object{"type": "DOCKER", "docker": object{"image": "serve", "network": "BRIDGE", "portMappings": mappings}}
	case Container:
		d["container"] = object{"type": "DOCKER", "docker": object{"image": "serve", "network": "USER", "portMappings": mappings}}
		d["ipAddress"] = object{"networkName": "overlay"}
	case IPPerTask:
		d["ports"], d["portDefinitions"] = []int{}, []object{}
		d["ipAddress"] = object{"discovery": object{"ports": discovery}}
	}
}

func (s *Server) renderHead(e *entry) []byte {
	a := &e.app
	d, list, instances := s.definition(e.newest()), "tasks", a.Instances
	if instances == 0 && !e.scheduled {
		instances = len(a.Tasks)
	}
	if a.Pod {
		d["scaling"] = object{"kind": "fixed", "instances": instances}
		d, list = object{"id": a.ID, "spec": d, "status": "STABLE"}, "instances"
	} else {
		running, results := 0, []object{}
		for i := range a.Tasks {
			t := &a.Tasks[i]
			if t.State == Running {
				running++
			}
			if a.Deploying && t.Readiness != Unchecked && !s.lacksResults() {
				results = append(results, readinessJSON(t.ID, t.Readiness))
			}
		}
		d["instances"], d["tasksRunning"], d["deployments"] = instances, running, []object{}
		if a.Deploying && !s.isCold.Load() {
			d["deployments"] = []object{{"id": e.deploymentID()}}
		}
		if len(results) > 0 {
			d["readinessCheckResults"] = results
		}
	}
	head := encode(d)
	return fmt.Appendf(head[:len(head)-1], `,%q:[`, list)
}

func readinessJSON(task string, r Readiness) object {
	return object{"name": "ready", "taskId": task, "ready": r == Ready}
}

func actionJSON(verb string, a *App) object {
	if a.Pod {
		return object{"action": verb + "Pod", "pod": a.ID}
	}
	return object{"action": verb + "Application", "app": a.ID}
}

func (e *entry) deploymentID() string {
	return cmp.Or(e.deployment, fmt.Sprint(e.app.ID, "@", len(e.revisions)))
}

// taskJSON is a struct, not an object, because a large cluster renders so many.
type taskJSON struct {
	ID          string        `json:"id"`
	AppID       string        `json:"appId"`
	Host        string        `json:"host"`
	Ports       []int         `json:"ports"`
	IPAddresses []object      `json:"ipAddresses,omitzero"`
	State       string        `json:"state,omitempty"`
	SlaveID     string        `json:"slaveId,omitempty"`
	StagedAt    string        `json:"stagedAt"`
	StartedAt   *string       `json:"startedAt"`
	Version     string        `json:"version"`
	Health      []*resultJSON `json:"healthCheckResults,omitempty"`
}

type resultJSON struct {
	Alive               bool    `json:"alive"`
	ConsecutiveFailures int     `json:"consecutiveFailures"`
	FirstSuccess        *string `json:"firstSuccess"`
	LastSuccess         *string `json:"lastSuccess"`
	LastFailure         *string `json:"lastFailure"`
	TaskID              string  `json:"taskId,omitempty"`
	InstanceID          string  `json:"instanceId,omitempty"`
}

const agentID = "00000000-0000-4000-8000-000000000000-S0"

// renderTask returns nil for a task that this version of Marathon would not list.
func (s *Server) renderTask(t *taskEntry) []byte {
	a, ancient := &t.revision.app, s.options.Version == Version0_7
	if a.Pod {
		return encode(podInstance(t))
	}
	started := stamp(t.StartedAt)
	j := taskJSON{ID: t.ID, AppID: a.ID, Host: t.Host, Ports: append([]int{}, t.Ports...), StagedAt: started, Version: stamp(t.revision.version)}
	if !t.stagedAt.IsZero() {
		j.StagedAt = stamp(t.stagedAt)
	}
	if t.State != Staging {
		j.StartedAt = &started
	}
	if ancient && t.State != Staging && t.State != Running && t.State != Killing {
		return nil
	}
	if !ancient {
		j.State, j.SlaveID = t.State, agentID
		j.IPAddresses = t.ipAddresses()
	}
	for _, check := range a.HealthChecks {
		if t.Health == Unreported || t.State == Staging && t.result == nil || s.lacksResults() && !check.byMesos() {
			if ancient {
				j.Health = append(j.Health, nil)
			}
			continue
		}
		result := &resultJSON{Alive: t.Health == Healthy, InstanceID: t.instanceID()}
		if ancient {
			result.TaskID, result.InstanceID = t.ID, ""
		}
		if r := t.result; r != nil {
			result.FirstSuccess, result.LastSuccess = stampOrNull(r.firstSuccess), stampOrNull(r.lastSuccess)
			result.LastFailure, result.ConsecutiveFailures = stampOrNull(r.lastFailure), r.failures
		} else if t.Health != NotYetPassed {
			result.FirstSuccess, result.LastSuccess = &started, &started
			if t.Health == Unhealthy {
				result.LastFailure, result.ConsecutiveFailures = new(stamp(time.Now())), 1
			}
		}
		j.Health = append(j.Health, result)
	}
	return encode(j)
}

// ipAddresses is empty while the task is unreachable. On the host's network it has the agent's address.
func (t *taskEntry) ipAddresses() []object {
	text := t.IP
	if text == "" && t.revision.app.Network == Host {
		text = t.Host
	}
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil || t.State == Unreachable:
		return []object{}
	case addr.Is4():
		return []object{{"ipAddress": text, "protocol": "IPv4"}}
	default:
		return []object{{"ipAddress": text, "protocol": "IPv6"}}
	}
}

func (t *taskEntry) instanceID() string {
	if instance, _, ok := strings.Cut(t.ID, "._app."); ok {
		return instance
	}
	if t.revision.app.Pod {
		return strings.TrimSuffix(t.ID, "."+podContainer)
	}
	dot := strings.LastIndexByte(t.ID, '.') + 1
	return t.ID[:dot] + "marathon-" + t.ID[dot:]
}
