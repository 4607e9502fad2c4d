package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/route"
)

// AppView is an app as one HAProxy serves it.
type AppView struct {
	ID       string        `json:"id"`
	Services []ServiceView `json:"services"`
	Labels   []app.Label   `json:"labels"`
	Problems []app.Problem `json:"problems"`
}

// ServiceView is one port of an app as one HAProxy serves it.
type ServiceView struct {
	Name    string `json:"name"`
	Profile string `json:"profile"`
	// Backend is empty if the service has none, and Way is then too.
	Backend string `json:"backend"`
	// Way is "declared", "dynamic" or "spare".
	Way string `json:"way"`
	// DirectFrom is as in an [app.Service].
	DirectFrom string `json:"directFrom,omitempty"`
	// WantsDeclared is set if some label can take effect only in a declared backend.
	WantsDeclared bool        `json:"wantsDeclared"`
	Routes        []RouteView `json:"routes"`
	Tasks         []TaskView  `json:"tasks"`
	// Traffic is nil if HAProxy's statistics have not been read. Its totals are the app's own.
	Traffic *haproxy.ServiceTraffic `json:"traffic,omitempty"`
}

// RouteView says whether a route that a service claims leads to it.
type RouteView struct {
	Route string `json:"route"`
	// Kind names how the route matches, as in "host" or "app-id".
	Kind   string `json:"kind"`
	Served bool   `json:"served"`
	Reason string `json:"reason,omitempty"`
}

// TaskView says whether HAProxy has a task's server in service, and why not.
type TaskView struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	State   string `json:"state"`
	Weight  int    `json:"weight"`
	Served  bool   `json:"served"`
	Reason  string `json:"reason,omitempty"`
	// Up is set if the task is served, and as far as is known HAProxy would send it a request.
	Up bool `json:"up"`
	// Server is nil if the last read of traffic did not include it. See [Reconciler.Inspect].
	Server *haproxy.ServerTraffic `json:"server,omitempty"`
}

// EjectedState is the State of a task that is ejected, or whose canary is.
const EjectedState = "ejected"

// Apps describes every app, in order of id, as the target at an index of [Config.Targets] last
// reported it. It may be called at any time, and never waits for the network.
func (r *Reconciler) Apps(target int) []AppView {
	w := r.workers[target]
	problems := map[string][]app.Problem{}
	for _, problem := range w.status().Problems {
		problems[problem.App] = append(problems[problem.App], problem)
	}
	apps := r.feed.Catalog.Apps()
	views := make([]AppView, len(apps))
	for i, a := range apps {
		views[i] = AppView{
			ID: a.ID, Services: []ServiceView{}, Labels: append([]app.Label{}, a.Labels...),
			Problems: app.SortProblems(slices.Concat(a.Problems, problems[a.ID])),
		}
		for _, s := range a.Services {
			views[i].Services = append(views[i].Services, w.describe(a.ID, s))
		}
	}
	return views
}

// Follow says what the target at an index does with a request for an HTTP or HTTPS URL, by the maps
// that it last reported. It cannot see an operator's own rules or certificates.
func (r *Reconciler) Follow(target int, u *url.URL) (haproxy.Request, error) {
	request, err := r.workers[target].follow(u)
	if request.Route == "" && err == nil {
		request.NearMisses = nearMisses(u, request.Status == 404 || u.Port() == "", r.feed.Catalog.Apps())
	}
	return request, err
}

func (w *worker) follow(u *url.URL) (haproxy.Request, error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if !w.haproxy.isKnown() {
		return haproxy.Request{}, errors.New("HAProxy cannot be read, so its routes are not known")
	}
	request := w.haproxy.observed.Follow(u, w.lacksCertificate(observed.HostOf(u)))
	name := request.Service
	for own, p := range w.progress {
		if p.alias != "" && p.alias == request.Service {
			name = own
		}
	}
	if s := w.desired.Services[name]; s != nil {
		request.App, request.OtherApps = s.ServingApps()
	} else if request.Passed {
		request.Outcome += ", which belongs to no app that pacer has read, so it is not known whether a task is up"
	}
	// The last read of traffic says nothing of a backend that the service has had only since.
	if m := w.meter.last()[name]; m != nil && m.backend.Up == 0 && request.Passed && m.Backend == w.haproxy.observed.Bound(request.Service) {
		request.Passed = false
		request.Outcome += ", but " + m.whyDown()
		if w.haproxy.observed.Backends[m.Backend].Mode == app.HTTP {
			request.Status = 503
		}
	}
	return request, nil
}

// describe holds the lock for one service at a time, so that no pass waits long for it.
func (w *worker) describe(id string, own app.Service) ServiceView {
	w.mu.RLock()
	defer w.mu.RUnlock()
	o, absence := w.haproxy.observed, "HAProxy does not have it yet"
	if !w.haproxy.isKnown() {
		o, absence = &observed.State{}, "HAProxy cannot be read"
	}
	name := cmp.Or(w.progress[own.Name].alias, own.Name)
	described := ServiceView{Name: own.Name, DirectFrom: own.DirectFrom, Routes: []RouteView{}, Tasks: []TaskView{}, Backend: o.Bound(name)}
	if own.Exposure != app.Closed {
		described.Profile = own.Profile.String()
	}
	switch {
	case haproxy.IsSpare(described.Backend):
		described.Way = "spare"
	case o.IsDeclared(described.Backend):
		described.Way = "declared"
	case described.Backend != "":
		described.Way = "dynamic"
	}
	described.WantsDeclared = described.Way != "declared" && (len(own.UnlessDeclared) > 0 || own.Exposure == app.DeclaredOnly)

	tasks, isMember := own.Tasks, false
	if m := w.desired.Services[own.Name].Member(id); m != nil {
		tasks, isMember = m.Tasks, true
	}
	switch {
	case own.Exposure == app.Closed || own.Exposure == app.DeclaredOnly && described.Way != "declared":
		absence = "the service's access rules cannot be enforced"
	case !isMember:
		absence = "another app has the service's name"
	case w.haproxy.isKnown() && described.Backend == "":
		absence = "the service has no backend"
	}

	for _, route := range own.Routes {
		described.Routes = append(described.Routes, describeRoute(o, name, route, absence))
	}
	servers := map[netip.AddrPort]haproxy.Server{}
	for _, server := range o.Backends[described.Backend].Servers {
		if server.IsServing() && isMember {
			servers[server.Addr] = server
		}
	}
	var traffic map[string]haproxy.ServerTraffic
	if m := w.meter.last()[own.Name]; m != nil && m.Backend == described.Backend && isMember {
		described.Traffic, traffic = new(m.Of(id)), m.backend.Servers
	}
	notices, now := o.NoticesOf(name), time.Now()
	drainsOf := w.overrides().DrainMatcher()
	for _, task := range tasks {
		view := describeTask(task, servers, traffic, absence)
		if ejection, isEjected := w.ejectionOf(own.Name, id, &task); isEjected && !view.Up && task.MayServe() {
			view.State, view.Reason = EjectedState, ejection.Phrase()
		}
		if drains := drainsOf(&task); drains != nil && task.MayServe() && (!view.Served || view.Weight == 0) {
			view.State, view.Reason = app.Drained.String(), slices.MinFunc(drains, app.CompareOverrides).Phrase()
		}
		if task.State != app.Ended && notices.IsLeaving(&task, now) {
			view.State, view.Reason = "leaving", plan.WhyLeaving
		}
		described.Tasks = append(described.Tasks, view)
	}
	for _, task := range w.unlistedTasks(own.Name) {
		described.Tasks = append(described.Tasks, describeTask(task, servers, traffic, absence))
	}
	return described
}

// unlistedTasks returns the tasks whose servers are kept though the source does not list them. It needs the lock.
func (w *worker) unlistedTasks(service string) (tasks []app.Task) {
	gone := w.memory[service]
	if !gone.KeepsAny() {
		return nil
	}
	listed := w.desired.Services[service].TasksByAddress()
	for _, addr := range slices.SortedFunc(maps.Keys(gone.Servers), netip.AddrPort.Compare) {
		server := gone.Servers[addr]
		if _, isListed := listed[addr]; !isListed && server.Kept != nil {
			id := cmp.Or(server.Task.ID, server.Kept.Name)
			tasks = append(tasks, app.Task{ID: id, Addr: addr, State: app.Missing, Reason: "Marathon lists no task at this address, but it passes HAProxy's check"})
		}
	}
	return tasks
}

func describeRoute(o *observed.State, service string, r route.Route, absence string) RouteView {
	described := RouteView{Route: r.String(), Kind: r.Kind().String(), Reason: absence}
	switch holder, exists := o.Holder(r.Match); {
	case o.Facts == nil && o.Backends != nil:
		described.Reason = "HAProxy's own configuration decides the routes"
	case o.Facts == nil:
	case holder == service && o.RouteAt(r.Match).Rules.Access == route.Closed:
		described.Reason = "it answers 503, because another app's access rule applies to it"
	case holder == service && o.Bound(service) == "":
	case holder == service:
		described.Served, described.Reason = true, ""
	case holder != "":
		described.Reason = "it leads to " + holder
	case exists:
		described.Reason = "a map entry that was added by hand has it"
	case !o.Facts.HasListener(r):
		described.Reason = "its listener is off"
	default:
		if _, isBlocked := o.Facts.Obstacle("", r); isBlocked {
			described.Reason = "HAProxy does not listen there"
		}
	}
	return described
}

func describeTask(task app.Task, servers map[netip.AddrPort]haproxy.Server, traffic map[string]haproxy.ServerTraffic, absence string) TaskView {
	described := TaskView{ID: task.ID, State: task.State.String(), Weight: task.Weight, Reason: task.Reason, Address: task.Host}
	if task.Addr.IsValid() {
		described.Address = task.Addr.String()
	}
	server, isServed := servers[task.Addr]
	described.Served = isServed
	if isServed && server.Weight != haproxy.UnknownWeight {
		described.Weight = server.Weight
	}
	described.Up = isServed && described.Weight > 0
	// A server that was in maintenance at the last read has been enabled since.
	if seen, wasRead := traffic[server.Name]; wasRead && seen.State != haproxy.ServerMaint {
		described.Server, described.Up = &seen, described.Up && seen.State == haproxy.ServerUp
	}
	if !isServed && task.IsFit() && described.Reason == "" {
		described.Reason = absence
	}
	return described
}

// lacksCertificate reports whether a handshake for a host is sure to fail. It is not if an outer
// balancer may end TLS, or if HAProxy may have a certificate whose names pacer does not know.
func (w *worker) lacksCertificate(host string) bool {
	o, set := w.haproxy.observed, w.desired.Certificates
	if o.Facts == nil || o.Facts.HasDefaultCert || o.Facts.Outer != "" || !o.Process.Can.Certificates {
		return false
	}
	if set == nil {
		return len(o.Certificates) == 0
	}
	known := set.Lines(o.HostAuthorities())
	isUnknown := func(c haproxy.Certificate) bool { return haproxy.FindCertificate(known, c.Name).PEM == nil }
	return !set.Choice.Covers(host) && !slices.ContainsFunc(o.Certificates, isUnknown)
}

const maxNearMisses = 10

// nearMisses looks for the apps that ask for a URL's port or, if isByHost, name its host or nearly so.
func nearMisses(u *url.URL, isByHost bool, apps []app.App) (misses []haproxy.NearMiss) {
	bare := strings.TrimPrefix(observed.HostOf(u), "www.")
	isNear := func(name string) bool {
		name, _, _ = strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
		return isByHost && strings.TrimPrefix(name, "www.") == bare
	}
	for _, a := range apps {
		var reason string
		for _, label := range a.Labels {
			if slices.ContainsFunc(strings.Split(label.Value, ","), isNear) {
				reason = fmt.Sprintf("it has %s=%.200s, whose effect is %s", label.Key, label.Value, label.Effect)
			}
		}
		for _, s := range a.Services {
			for _, r := range s.Routes {
				_, port := r.Listener()
				if r.IsByPort() && strconv.Itoa(port) == u.Port() || r.IsByHost() && !r.IsByHostPart() && isNear(r.Host()) {
					reason = "it asks for " + r.String()
				}
			}
		}
		if reason != "" && len(misses) < maxNearMisses {
			misses = append(misses, haproxy.NearMiss{App: a.ID, Reason: reason})
		}
	}
	return misses
}
