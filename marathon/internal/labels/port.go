package labels

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// portLabels reads the labels of one port into a [ServiceSpec].
type portLabels struct {
	*appLabels
	ServiceSpec
	n      int
	labels map[string]*label
	// noListener drops the route by service port, and tlsListener makes it a TLS one.
	noListener, tlsListener bool
	// bind is the one address of the service port, if it has one.
	bind      netip.Addr
	templates template.Settings
	// asked has the policies that come from a label.
	asked map[*policy.Policy]goodValue
	// hidden is set for a closed port that marathon-lb would not serve either. It claims no route.
	hidden bool
	// lostRoutes is set if the app has no room for the port's host routes.
	lostRoutes bool
}

// admit reports whether the port makes a service, which may be a closed one.
func (p *portLabels) admit() bool {
	group := p.groupLabel(p.n)
	member := p.membership(group)
	enabled := p.labels[labelEnabled]
	switch {
	case member == outside:
		p.ignore("the port is in no group that this load balancer serves")
		return false
	case enabled == nil && p.strict:
		p.ignore(fmt.Sprintf("strict mode serves the port only with HAPROXY_%d_ENABLED=true", p.n))
		return false
	case enabled != nil && policy.IsFalse(enabled.text()):
		p.ignore("the port is turned off")
		enabled.effect = "turns the port off"
		return false
	case p.Definition.Ports[p.n].IsUDP:
		p.ignore("the port is UDP")
		if len(p.labels) > 0 {
			p.problemf(BadLabel, "port %d has labels but is UDP, which HAProxy cannot carry: check their {n}, or set the port's protocol to udp,tcp", p.n)
		}
		return false
	}
	if member == misspelt {
		p.close(group, fmt.Sprintf("write %s exactly, with no spaces around commas", strings.Join(p.groups, " or ")))
	}
	// marathon-lb takes any other spelling for false, and nothing may be exposed that it would hide.
	if enabled != nil && !slices.Contains([]string{"true", "t", "yes", "y"}, strings.ToLower(enabled.value)) {
		p.close(enabled, `write "true" or "false"`)
	}
	p.hidden = p.Service.Exposure == app.Closed
	if p.closed {
		p.Service.Exposure = app.Closed
	}
	return p.readNumber()
}

func (p *portLabels) ignore(why string) {
	for _, l := range p.labels {
		if l.known() {
			l.effect = "none: " + why
		}
	}
}

func (p *portLabels) close(l *label, remedy any) {
	p.Service.Exposure = app.Closed
	p.reject(l, unserved, remedy)
}

func (p *portLabels) readNumber() bool {
	p.Number = p.Definition.Ports[p.n].Service
	l := p.labels[labelPort]
	if l == nil {
		if p.Number == 0 && (p.Kind == workload.AppKind || len(p.labels) > 0) {
			p.ignore("the port has no service port")
			p.problemf(BadLabel, "port %d has no service port, so it is not served: set HAPROXY_%d_PORT", p.n, p.n)
		}
		return p.Number != 0
	}
	number, err := strconv.ParseUint(l.text(), 10, 16)
	if err != nil || number == 0 {
		p.noListener = true
		p.reject(l, "no service port leads to it", "write a whole number from 1 to 65535")
		return p.Number != 0
	}
	p.Number = uint16(number)
	return true
}

func (p *portLabels) read() {
	s := &p.Service
	s.Name, s.Deployment, s.Origin = app.ServiceName(p.name, p.Number), p.deployment, p.origin(p.n)
	p.closeForSlips()
	p.readCheckPort()
	s.Profile.Mode = p.mode()
	p.readBalance()
	s.Profile.Sticky = httpOnly(p, labelSticky, policy.ParseBool)
	p.readPolicies()
	p.readLiveness()
	p.readTexts()
	p.readCookie()
	p.readTimeouts()
	p.readServerOptions()
	p.readTaskIdentity()
	p.readRoutes()
	p.checkClientCA()
	p.readProtocol()
	s.Rules = p.accessRules()
	keepsClientsOut := s.Restricts() || s.GuardsHosts || s.Policies.Restricting() != nil
	if p.lostRoutes && keepsClientsOut {
		p.usage.isIncomplete = true
	}

	s.SlowStart, _ = read(p.appLabels, p.labels[labelSlowStart], policy.ParseDuration)
	if ejects, ok := read(p.appLabels, p.labels[labelEject], policy.ParseBool); ok {
		s.Eject = &ejects
	}
	p.Weight = app.DefaultWeight
	if weight, ok := read(p.appLabels, p.labels[labelWeight], wholeNumber(0, app.MaxWeight)); ok {
		p.Weight = weight
	}
}

func (p *portLabels) readCheckPort() {
	p.Checks = CheckChoice{Own: p.n, Fallback: workload.NoPort, Target: workload.NoPort}
	ports := p.Definition.Ports
	index, ok := read(p.appLabels, p.labels[labelCheckPort], wholeNumber(0, len(ports)-1))
	if !ok {
		return
	}
	// marathon-lb takes the check from the declared order, but the port from the order of service ports.
	order, numbers := make([]int, len(ports)), make([]int, len(ports))
	for i := range ports {
		order[i], numbers[i] = i, int(ports[i].Service)
		if number, err := strconv.Atoi(p.byPort[i][labelPort].text()); err == nil && p.Kind == workload.AppKind {
			numbers[i] = number
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(numbers[a], numbers[b]) })
	p.Checks.Fallback, p.Checks.Target = index, order[index]
}

// mode follows marathon-lb's code, where MESOS_HTTP on the port itself does not make it HTTP.
func (p *portLabels) mode() app.Mode {
	l := p.labels[labelMode]
	named, isNamed := read(p.appLabels, l, func(text string) (app.Mode, error) {
		if mode := app.Mode(strings.ToLower(text)); mode == app.HTTP || mode == app.TCP {
			return mode, nil
		}
		return "", errors.New(`write "http" or "tcp"`)
	})
	own, fallback := p.Definition.CheckFor(p.n), p.Definition.CheckFor(p.Checks.Fallback)
	switch {
	case p.passesThrough():
		if named == app.HTTP {
			p.reject(l, "it is ignored", "TLS passthrough needs TCP mode, so remove one of the two")
		}
		return app.TCP
	case own == nil && fallback != nil && fallback.SpeaksHTTP():
		if named == app.TCP {
			l.effect = "none: the port uses another port's HTTP health check, which puts the port in HTTP mode"
		}
		return app.HTTP
	case isNamed:
		return named
	case own != nil && own.ProtocolName() == "HTTP", p.labels[labelVhost].text() != "":
		return app.HTTP
	default:
		return app.TCP
	}
}

// passesThrough reports whether the port leaves TLS to its tasks, which puts it in TCP mode.
func (p *portLabels) passesThrough() bool { return p.labels[labelTLS].text() != "" }

// howToGetHTTP is the remedy for a label that needs HTTP mode.
func (p *portLabels) howToGetHTTP() string {
	if p.passesThrough() {
		return "do without " + p.labels[labelTLS].key
	}
	return fmt.Sprintf("set HAPROXY_%d_MODE=http", p.n)
}

// httpOnly reads a label that needs HTTP mode.
func httpOnly[T comparable](p *portLabels, name string, parse func(string) (T, error)) (none T) {
	l := p.labels[name]
	value, ok := read(p.appLabels, l, parse)
	switch {
	case !ok:
	case value == none:
		l.effect = "none: it is off"
	case p.has(l, policy.NeedsHTTP):
		return value
	}
	return none
}

// readServerOptions lets each label overrule a template.
func (p *portLabels) readServerOptions() {
	s := &p.Service
	s.CheckHost = cmp.Or(httpOnly(p, labelCheckHost, func(text string) (string, error) {
		if !template.IsCheckHost(text) {
			return "", errors.New("write a host name such as shop.example.com, with no scheme or path")
		}
		return text, nil
	}), s.CheckHost)
	if limit, ok := read(p.appLabels, p.labels[labelMaxConn], wholeNumber(0, math.MaxInt32)); ok {
		s.Options.MaxConn = int32(limit) //nolint:gosec // It is in range.
	}
	switch l := p.labels[labelSendProxy]; l.word() {
	case "":
	case "v1":
		s.Options.SendProxy = 1
	case "v2":
		s.Options.SendProxy = 2
	default: // A task that expects the header would believe whatever address a client wrote.
		p.close(l, `write "v1" or "v2"`)
	}
}

// readLiveness reads the labels that narrow which tasks are served. If one is bad, the tasks that
// it was meant to keep out cannot be told from the rest.
func (p *portLabels) readLiveness() {
	bad := func(l *label, remedy string) {
		p.Doubt = l.key + " cannot be understood"
		p.reject(l, "no task is added", remedy)
	}
	if l := p.labels[labelRegistry]; l.text() != "" {
		registry := strings.TrimSuffix(l.text(), "/")
		isCleanPath := path.IsAbs(registry) && path.Clean(registry) == registry && registry != "/"
		if isCleanPath && len(registry) <= math.MaxInt16 && !strings.ContainsFunc(registry, unicode.IsControl) {
			p.Service.Registry = registry
		} else {
			bad(l, "write a ZooKeeper path such as /services/web")
		}
	}
	switch l := p.labels[labelProbe]; l.word() {
	case "":
	case "zookeeper":
		p.Service.ProbeZooKeeper = true
	default:
		bad(l, `the only probe is "zookeeper"`)
	}
}
