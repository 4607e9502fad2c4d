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
	"time"
	"unicode"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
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
	case enabled != nil && slices.Contains(falseWords, enabled.word()):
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
	if enabled != nil && !slices.Contains(trueWords[:4], strings.ToLower(enabled.value)) {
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
	s.Profile.Mode, s.Profile.Balance = p.mode(), p.balance()
	p.readAllowList()
	p.readHTTP()
	p.readLiveness()
	p.readTexts()
	p.readTimeouts()
	p.readServerOptions()
	p.readRoutes()
	s.Rules = p.accessRules()
	keepsClientsOut := s.Restricts() || s.GuardsHosts || s.HTTP.RedirectToHTTPS
	if p.lostRoutes && keepsClientsOut {
		p.usage.isIncomplete = true
	}

	s.SlowStart, _ = read(p.appLabels, p.labels[labelSlowStart], parseDuration)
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
	case p.labels[labelTLS].text() != "":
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

func (p *portLabels) balance() app.Balance {
	l := p.labels[labelBalance]
	switch balance := app.Balance(l.word()); balance {
	case app.RoundRobin, app.LeastConn, app.BySource:
		return balance
	case "":
	default:
		if !l.hasSeveralLines() {
			p.needsBackend(l, "is not roundrobin, leastconn or source")
		}
	}
	return app.RoundRobin
}

func (p *portLabels) readAllowList() {
	if l := p.labels[labelAllow]; l != nil && l.value == "" {
		l.effect = "none: it is empty"
	} else if l != nil {
		var err error
		p.Service.Allow, err = parseAllowList(l.value, &p.usage.ranges)
		if err != nil {
			p.close(l, err)
		}
	}
}

// httpOnly reads a label that needs HTTP mode.
func httpOnly[T comparable](p *portLabels, name string, parse func(string) (T, error)) (none T) {
	l := p.labels[name]
	value, ok := read(p.appLabels, l, parse)
	needsHost := name == labelRedirect || name == labelRootRedirect
	switch {
	case !ok:
	case value == none:
		l.effect = "none: it is off"
	case p.Service.Profile.Mode != app.HTTP:
		p.reject(l, "it is ignored in TCP mode", fmt.Sprintf("remove it, or set HAPROXY_%d_MODE=http", p.n))
	case needsHost && p.labels[labelVhost].text() == "":
		p.reject(l, "it is ignored with no host", fmt.Sprintf("set HAPROXY_%d_VHOST", p.n))
	default:
		return value
	}
	return none
}

func (p *portLabels) readHTTP() {
	p.Service.Profile.Sticky = httpOnly(p, labelSticky, parseBool)
	p.Service.HTTP = app.HTTPOptions{
		RedirectToHTTPS: p.readRedirect(),
		HSTS:            httpOnly(p, labelHSTS, parseBool),
		LocationPrefix:  strings.TrimRight(httpOnly(p, labelLocation, parseLocation), "/"),
		RootRedirect:    httpOnly(p, labelRootRedirect, parseText),
	}
	if p.Service.HTTP.RootRedirect != "" {
		p.Service.HTTP.RootHosts = p.plainHosts()
	}
	if l := p.labels[labelStripPrefix]; strings.ContainsAny(l.text(), `^$*+?()[]{}|\`) {
		p.needsBackend(l, "is a regular expression, but pacer strips only a plain prefix")
	} else {
		p.Service.HTTP.StripPrefix = httpOnly(p, labelStripPrefix, parsePath)
	}
}

// readRedirect closes the port for a bad value where a good one would apply, as its hosts would
// otherwise answer in clear text.
func (p *portLabels) readRedirect() bool {
	l := p.labels[labelRedirect]
	wouldApply := p.Service.Profile.Mode == app.HTTP && p.labels[labelVhost].text() != ""
	if _, err := parseBool(l.text()); err != nil && wouldApply {
		p.close(l, err)
		return false
	}
	return httpOnly(p, labelRedirect, parseBool)
}

// parseLocation also takes the "\3" with which marathon-lb's users keep the original path, as pacer always does.
func parseLocation(text string) (string, error) { return parsePath(strings.TrimSuffix(text, `\3`)) }

// readTimeouts lets a label overrule a template. A TCP connection has only one timeout, for silence.
func (p *portLabels) readTimeouts() {
	server, _ := read(p.appLabels, p.labels[labelServerTimeout], parseDuration)
	tunnel, _ := read(p.appLabels, p.labels[labelTunnelTimeout], parseDuration)
	s, t := &p.Service, &p.templates
	switch idle := cmp.Or(max(server, tunnel), max(t.ServerTimeout, t.TunnelTimeout, t.ClientTimeout)); {
	case s.Profile.Mode == app.HTTP:
		s.HTTP.ServerTimeout = cmp.Or(server, t.ServerTimeout).Round(time.Millisecond)
		s.HTTP.TunnelTimeout = cmp.Or(tunnel, t.TunnelTimeout).Round(time.Millisecond)
	case idle > 24*time.Hour:
		s.Profile.Idle = app.IdleLongest
	case idle > time.Hour:
		s.Profile.Idle = app.IdleDay
	}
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
	if protocol := httpOnly(p, labelProtocol, func(text string) (string, error) {
		if word := strings.ToLower(text); word == "h2" || word == "h1" {
			return word, nil
		}
		return "", errors.New(`write "h2" for HTTP/2 and gRPC, or "h1"`)
	}); protocol != "" {
		s.Options.HTTP2 = protocol == "h2"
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
