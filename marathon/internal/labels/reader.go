// Package labels turns one workload's labels and templates into services that have no tasks yet. It makes
// no request, and knows nothing of other apps, of earlier reads or of any task's health.
package labels

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// The problems that an app's description can have. docs/runbook.md has the remedy for each.
const (
	BadLabel             app.Code = "bad-label"
	UnknownLabel         app.Code = "unknown-label"
	NeedsDeclaredBackend app.Code = "needs-declared-backend"
	TemplateNotApplied   app.Code = "template-not-applied"
	UpstreamNotAllowed   app.Code = "upstream-not-allowed"
	UnresolvedHost       app.Code = "unresolved-host"
	UnreadableApp        app.Code = "unreadable-app"
)

// Reader derives services from marathon-lb's labels.
type Reader struct {
	groups    []string
	strict    bool
	upstreams []netip.Prefix
}

// NewReader takes the Groups, Strict and AllowUpstream of package marathon's options.
func NewReader(groups []string, strict bool, upstreams []netip.Prefix) Reader {
	if len(groups) == 0 {
		groups = []string{app.DefaultGroup}
	}
	return Reader{groups: slices.Clone(groups), strict: strict, upstreams: slices.Clone(upstreams)}
}

// appLabels reads the labels of one workload.
type appLabels struct {
	Reader
	*workload.Workload
	all []*label
	// byPort finds labels by port, and then by their name in the table. A missing one is nil.
	byPort map[int]map[string]*label
	slips  []slip
	// name is the app's id, or its deployment group's.
	name       string
	deployment *app.Deployment
	// closed is set if a label of the whole app leaves every port unserved.
	closed   bool
	usage    usage
	problems []app.Problem
}

const (
	unserved  = "the port is not served"
	inNoGroup = "none: the app is in no group that this load balancer serves"
)

var namePattern = regexp.MustCompile(`^/[A-Za-z0-9][A-Za-z0-9/._-]*$`)

func canNameBackend(id string) bool { return len(id) <= 1000 && namePattern.MatchString(id) }

// parse also returns the size of the labels, as [limitLabels] does.
func (r Reader) parse(w *workload.Workload) (a *appLabels, size int) {
	labels, size := limitLabels(w.Labels)
	a = &appLabels{Reader: r, Workload: w, all: parseLabels(labels), byPort: map[int]map[string]*label{}, name: w.ID}
	for _, l := range a.all {
		if a.byPort[l.port] == nil {
			a.byPort[l.port] = map[string]*label{}
		}
		a.byPort[l.port][l.name] = l
	}
	return a, size
}

// Read returns what a workload's labels ask for.
func (r Reader) Read(w *workload.Workload) (e Result) {
	a, size := r.parse(w)
	e.App.Membership, e.App.Group = a.membershipOf(a.addressed()), deploymentGroup(w)
	switch {
	case e.App.Membership != app.InOwnGroup:
		for _, l := range a.all {
			l.effect = inNoGroup
		}
		if e.App.Membership == app.InOtherGroup {
			e.App.ForeignRules = r.foreignRules(w)
		}
	case !canNameBackend(w.ID):
		a.problemf(UnreadableApp, "no backend can be named after this id: begin it with a letter or digit, and use only those and / . _ -")
	case size > maxLabelBytes:
		e.Specs = a.refuseLabels(size)
	default:
		a.findSlips()
		a.readDeployment()
		e.Specs = a.specs()
		a.reportStrays()
	}
	// Ports that share a label of the whole app would each report it.
	slices.SortFunc(a.problems, func(x, y app.Problem) int { return cmp.Compare(x.Message, y.Message) })
	e.App.Problems, e.App.Labels, e.App.Unreadable = slices.Compact(a.problems), a.explained(), a.usage.isIncomplete
	return e
}

func (a *appLabels) explained() (all []app.Label) {
	all = slices.Grow(all, len(a.all))
	for _, l := range a.all {
		all = append(all, l.explained())
	}
	return all
}

func (a *appLabels) problemf(code app.Code, format string, args ...any) {
	a.problems = append(a.problems, app.Problemf(a.ID, code, format, args...))
}

// reject reports a label, with what happens in place of its effect and how to put it right.
func (a *appLabels) reject(l *label, outcome string, remedy any) {
	l.effect = fmt.Sprintf("%s: %v", outcome, remedy)
	a.problemf(BadLabel, "%s: %s", l, l.effect)
}

// read parses a label that may be missing or empty. A bad one is reported, and counts as missing.
func read[T any](a *appLabels, l *label, parse func(string) (T, error)) (value T, ok bool) {
	if l.text() == "" {
		if l != nil {
			l.effect = "none: it is empty"
		}
		return value, false
	}
	value, err := parse(l.text())
	if err != nil {
		a.reject(l, "it is ignored", err)
	}
	return value, err == nil
}

func tidyKey(key string) string { return strings.ToUpper(strings.TrimSpace(key)) }

// reportStrays reports the labels that no port will read.
func (a *appLabels) reportStrays() {
	for _, l := range a.all {
		switch {
		case l.closes: // It has been reported as a slip.
		case !l.known():
			l.effect = "it is ignored: " + suggestKey(l.key)
			a.problemf(UnknownLabel, "%s is not a label that pacer knows, so %s", l, l.effect)
		case l.port >= len(a.Definition.Ports):
			a.reject(l, "it is ignored", fmt.Sprintf("ports count from 0, and the app has %d", len(a.Definition.Ports)))
		}
	}
}

func suggestKey(key string) string {
	tidy := tidyKey(key)
	for _, guess := range []string{tidy, strings.Replace(tidy, "_", "_0_", 1), strings.Replace(tidy, "{N}", "0", 1)} {
		if name, _ := splitKey(guess); labelTable[name] != (labelSpec{}) {
			return "write " + guess
		}
	}
	return "check its spelling in docs/labels.md"
}

// specs returns a service for each port that is meant for this load balancer.
func (a *appLabels) specs() []ServiceSpec {
	var ports []*portLabels
	taken := map[uint16]int{}
	for n := range a.Definition.Ports {
		p := &portLabels{appLabels: a, n: n, labels: a.byPort[n]}
		if !p.admit() {
			continue
		}
		if first, clash := taken[p.Number]; clash {
			p.ignore("another port has the same service port")
			a.problemf(app.PortClash, "ports %d and %d both have service port %d, so only the first is served: change HAPROXY_%d_PORT", first, n, p.Number, n)
			continue
		}
		if len(ports) == MaxPorts {
			a.problemf(BadLabel, "the app has over %d ports for this load balancer, so those from port %d on are not served: split it, or turn some off with HAPROXY_{n}_ENABLED=false", MaxPorts, n)
			break
		}
		taken[p.Number] = n
		p.read()
		ports = append(ports, p)
	}
	hasNoPortLabel := a.byPort[wholeApp][labelGroup] != nil && len(a.byPort) == 1
	if a.Kind == workload.PodKind && len(ports) == 0 && len(a.problems) == 0 && hasNoPortLabel {
		a.problemf(BadLabel, "a pod has no service ports, so it is not served: set HAPROXY_0_PORT for its first endpoint")
	}

	// The app-id port leads to the HTTP service with the lowest service port, even if that is closed.
	var lowest *portLabels
	for _, p := range ports {
		if p.Service.Profile.Mode == app.HTTP && (lowest == nil || p.Number < lowest.Number) {
			lowest = p
		}
	}
	if r, err := route.ForAppID(a.name); err == nil && lowest != nil && lowest.templates.Off&template.AppID == 0 {
		lowest.Service.Routes = append(lowest.Service.Routes, r.OnlyAt(lowest.bind))
	}

	specs := make([]ServiceSpec, len(ports))
	for i, p := range ports {
		if p.hidden {
			p.Service.Routes = nil
		}
		specs[i] = p.ServiceSpec
	}
	return specs
}

// Result is what a workload asks of the load balancer, apart from its tasks.
type Result struct {
	// App has only what the labels decide, and no service.
	App   app.App
	Specs []ServiceSpec
	// IsMeant is set if the workload is for this load balancer even if it has no service.
	IsMeant bool
}

// ServiceSpec is a service that has yet to be given its tasks.
type ServiceSpec struct {
	Service app.Service
	// Number is the service port, and Hosts are the routes by host name. They identify the port in another definition.
	Number   uint16
	Hosts    []route.Route
	Checks   CheckChoice
	Upstream Upstream
	Weight   int
	// Doubt, if set, is why no task may be added.
	Doubt string
}

// CheckChoice holds the positions of the ports that decide how a service is checked.
type CheckChoice struct {
	// Own is the service's port. If that has no check, it uses Fallback's.
	Own, Fallback int
	// Target overrides the port that is checked.
	Target int
	// FirstWeb takes [workload.Definition.FirstWebCheck] instead, whichever port that is on.
	FirstWeb bool
	// Unchecked and ConnectOnly are set by templates that leave out the check, or its request.
	Unchecked, ConnectOnly bool
	// Pace is what a server line says of the check.
	Pace template.Pace
}

// Upstream is where a server line sends a task's traffic. The zero value is the task's own address and port.
type Upstream template.Server

// IsAllowedUpstream reports whether a server line may lead to an address.
func IsAllowedUpstream(allowed []netip.Prefix, addr netip.Addr) bool {
	return workload.IsReachable(addr) && slices.ContainsFunc(allowed, func(prefix netip.Prefix) bool { return prefix.Contains(addr.Unmap()) })
}

// readUpstream takes a fixed address only from the ranges that the operator allows, since an app could
// otherwise point the load balancer anywhere. A name is judged by package tasks once it has an address.
func (p *portLabels) readUpstream(server template.Server) {
	addr, err := netip.ParseAddr(server.Host)
	mayResolveInside := err != nil && len(p.upstreams) > 0
	if server.Host == "" || IsAllowedUpstream(p.upstreams, addr) || mayResolveInside {
		p.Upstream = Upstream(server)
		return
	}
	l := p.labels[labelServerLine]
	p.problemf(UpstreamNotAllowed, "%s sends traffic to %.260q, which is not inside any --allow-upstream: add its range there if apps may reach it", l, server.Host)
	p.needsEnforcing(l, "has a server that is not a task, which ")
}

// Redirect moves a task that has an endpoint to the upstream.
func (u Upstream) Redirect(t *app.Task) {
	if t.Addr.Port() == 0 {
		return
	}
	addr := t.Addr.Addr()
	if u.Host != "" || u.OnAgent {
		t.Host = cmp.Or(u.Host, t.Host)
		addr, _ = netip.ParseAddr(t.Host) // A name is looked up later.
	}
	t.Addr = netip.AddrPortFrom(addr.Unmap(), cmp.Or(u.Port, t.Addr.Port()))
	if addr.IsValid() && !workload.IsReachable(addr) {
		t.Addr = netip.AddrPort{}
	}
}
