package tasks

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// definition is one that tasks run, with what its labels made of the ports that they serve.
type definition struct {
	workload.Definition
	served []servedPort
	// isGuess marks a copy of a newer definition, which stands in for one that Marathon has dropped.
	isGuess bool
}

// servedPort is the part of a [labels.ServiceSpec] that still counts once its definition has been replaced.
type servedPort struct {
	// number is the service port, after labels.
	number   uint16
	hosts    []route.Route
	checks   labels.CheckChoice
	upstream labels.Upstream
	mode     app.Mode
	settings app.TaskSettings
}

func (t *Translator) newDefinition(w *workload.Workload, specs []labels.ServiceSpec) *definition {
	d := &definition{Definition: *w.Definition, served: make([]servedPort, len(specs))}
	d.ThroughAgent = t.throughAgent
	for i, s := range specs {
		d.served[i] = servedPort{s.Number, s.Hosts, s.Checks, s.Upstream, s.Service.Profile.Mode, settingsOf(&s.Service)}
	}
	return d
}

// settingsOf returns the settings that a task keeps when its app's definition changes. A new option
// of servers needs only to be copied here.
func settingsOf(s *app.Service) app.TaskSettings {
	return app.TaskSettings{CheckPath: s.CheckPath, CheckHost: s.CheckHost, Options: s.Options, SlowStart: s.SlowStart, TLSToTasks: s.TLSToTasks}
}

// binding is how a service reaches and checks the tasks of one definition.
type binding struct {
	// port is a position in that definition, or NoPort if it has nothing for the service.
	port int
	checkCopy
	upstream labels.Upstream
	// settings is nil if the service's own apply.
	settings *app.TaskSettings
}

// bind returns the binding of port n of an older definition to a service of the newest, which is checked as it chooses.
func (d *definition) bind(n int, service *app.Service, choice labels.CheckChoice) binding {
	if n == workload.NoPort {
		return binding{port: workload.NoPort}
	}
	mode, current := service.Profile.Mode, settingsOf(service)
	// If its labels did not serve the port, they set nothing for it.
	own := servedPort{settings: current, checks: labels.CheckChoice{Own: n, Fallback: workload.NoPort, Target: workload.NoPort, FirstWeb: choice.FirstWeb}}
	for _, p := range d.served {
		if p.checks.Own == n && (own.mode == "" || p.mode == mode) {
			own = p
		}
	}
	b, settings := binding{port: n, upstream: own.upstream, checkCopy: d.copyCheck(own.checks, mode)}, own.settings
	settings.CheckPath = b.path
	if settings != current {
		b.settings = &settings
	}
	return b
}

// portTraits is all by which a port can be recognized in another definition.
type portTraits struct {
	workload.Port
	servedPort
	position int
}

func (d *definition) traits() []portTraits {
	all := make([]portTraits, len(d.Ports))
	for i, p := range d.Ports {
		all[i] = portTraits{Port: p, servedPort: servedPort{number: p.Service}, position: i}
	}
	for _, p := range d.served {
		all[p.checks.Own].servedPort = p
	}
	return all
}

func (p *portTraits) sharesHost(other *portTraits) bool {
	return len(p.hosts) > 0 && len(other.hosts) > 0 && (slices.Contains(p.hosts, other.hosts[0]) || slices.Contains(other.hosts, p.hosts[0]))
}

// likeness scores the signs that two ports are one. Any of them can change in a deployment. What
// clients ask for and what the program listens on count most. Names such as "port0" may only follow
// the position, so even those two together count for less.
func (p *portTraits) likeness(other *portTraits) (score int) {
	if p.IsUDP != other.IsUDP {
		return 0
	}
	count := func(points int, holds bool) {
		if holds {
			score += points
		}
	}
	count(4, p.number != 0 && p.number == other.number)
	count(4, p.sharesHost(other))
	count(4, p.Inside != 0 && p.Inside == other.Inside)
	count(2, p.Service != 0 && p.Service == other.Service && p.number != other.number)
	count(2, p.Name != "" && p.Name == other.Name)
	count(1, p.position == other.position)
	return score
}

// counterparts returns, for each port of a newer definition, its position in d or NoPort. The most
// alike are paired first. A port of d is used twice only if its hosts have moved to a port with no pair.
func (d *definition) counterparts(newer *definition) []int {
	type pair struct{ older, newer, score int }
	older, current := d.traits(), newer.traits()
	var pairs []pair
	for n := range current {
		// Comparing each port with each other is for no more than an app may serve.
		first, end := 0, len(older)
		if len(older)*len(current) > labels.MaxPorts*labels.MaxPorts {
			first, end = n, min(n+1, end)
		}
		for i := first; i < end; i++ {
			if score := older[i].likeness(&current[n]); score > 0 {
				pairs = append(pairs, pair{i, n, score})
			}
		}
	}
	slices.SortStableFunc(pairs, func(a, b pair) int { return b.score - a.score })
	positions, taken := slices.Repeat([]int{workload.NoPort}, len(current)), make([]bool, len(older))
	for _, p := range pairs {
		if positions[p.newer] == workload.NoPort && (!taken[p.older] || older[p.older].sharesHost(&current[p.newer])) {
			positions[p.newer], taken[p.older] = p.older, true
		}
	}
	return positions
}

// checkCopy is HAProxy's copy of a health check. The zero value checks nothing.
type checkCopy struct {
	check *app.Check
	// path is empty for a TCP connect.
	path string
	// target is the position of the port to check, if that differs from task to task.
	target int
	// isWhole is set if it asks all that Marathon asks of a task, at the same port.
	isWhole bool
	// pathErr says why an HTTP check had to become a TCP connect.
	pathErr error
}

func (d *definition) copyCheck(choice labels.CheckChoice, mode app.Mode) checkCopy {
	c := cmp.Or(d.CheckFor(choice.Own), d.CheckFor(choice.Fallback))
	if choice.FirstWeb {
		c, choice.Target = d.FirstWebCheck()
	}
	paced := func(interval time.Duration, fall int) *app.Check {
		return &app.Check{Interval: cmp.Or(choice.Pace.Interval, interval), Fall: cmp.Or(choice.Pace.Fall, fall), Rise: choice.Pace.Rise}
	}
	switch {
	case choice.Unchecked, c == nil && choice.Pace.Interval == 0:
		return checkCopy{}
	case c == nil: // As under marathon-lb, the server line's own check connects.
		const haproxysFall = 3
		return checkCopy{target: workload.NoPort, check: paced(0, haproxysFall)}
	}
	m := checkCopy{target: choice.Target, check: paced(c.Interval(), c.FailuresAllowed()+1)}
	direct := d.IsDirect(choice.Own)
	switch {
	case m.target != workload.NoPort || c.Port == 0:
	case d.Network == workload.HostNetwork, !strings.HasPrefix(c.Protocol, "MESOS_") && (direct || d.Network == workload.BridgeNetwork):
		m.check.Port = c.Port
	default:
		// The number is one inside the container, which HAProxy can reach only if it is mapped.
		m.target = slices.IndexFunc(d.Ports, func(p workload.Port) bool { return p.Inside == c.Port })
		if m.target < 0 {
			return checkCopy{}
		}
	}
	isSamePort := c.Port == 0 && c.PortIndex == choice.Target
	if choice.Target == workload.NoPort {
		isSamePort = c.Port != 0 || c.PortIndex == choice.Own
	}
	if m.target == choice.Own {
		m.target = workload.NoPort
	}
	if m.target != workload.NoPort && d.IsDirect(m.target) != direct {
		return checkCopy{} // HAProxy checks the address that it sends traffic to.
	}
	if mode == app.HTTP && c.SpeaksHTTP() && !choice.ConnectOnly {
		path := "/" + strings.TrimPrefix(c.Path, "/")
		m.pathErr = route.CheckText(path)
		if m.pathErr == nil {
			m.path, m.check.TLS = path, strings.HasSuffix(c.Protocol, "HTTPS")
		}
	}
	m.isWhole = len(d.Checks) == 1 && isSamePort && c.SpeaksHTTP() == (m.path != "")
	return m
}

// of returns the check of one task. Tasks share it where they can.
func (m checkCopy) of(t *workload.Task, d *definition) *app.Check {
	if m.check == nil || m.target == workload.NoPort {
		return m.check
	}
	check := *m.check
	check.Port = d.PortNumber(t, m.target)
	if check.Port == 0 {
		return nil
	}
	return &check
}
