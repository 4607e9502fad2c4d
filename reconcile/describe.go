package reconcile

import (
	"net/netip"
	"slices"
)

// AppView is an app as one HAProxy serves it.
type AppView struct {
	ID       string        `json:"id"`
	Services []ServiceView `json:"services"`
	Labels   []Label       `json:"labels"`
	Problems []Problem     `json:"problems"`
}

// ServiceView is one port of an app as one HAProxy serves it.
type ServiceView struct {
	Name    string `json:"name"`
	Profile string `json:"profile"`
	// Backend is empty if the service has none, and Way is then too.
	Backend string `json:"backend"`
	// Way is "declared", "dynamic" or "spare".
	Way string `json:"way"`
	// WantsDeclared is set if some label can take effect only in a declared backend.
	WantsDeclared bool        `json:"wantsDeclared"`
	Routes        []RouteView `json:"routes"`
	Tasks         []TaskView  `json:"tasks"`
}

// RouteView says whether a route that a service claims leads to it.
type RouteView struct {
	Route  string `json:"route"`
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
}

// Apps describes every app, in order of id, as the target at an index of [Config.Targets] last
// reported it. It may be called at any time, and never waits for the network.
func (r *Reconciler) Apps(target int) []AppView {
	w := r.workers[target]
	problems := map[string][]Problem{}
	for _, problem := range w.board.read().Problems {
		problems[problem.App] = append(problems[problem.App], problem)
	}
	apps := r.catalog.judged()
	views := make([]AppView, len(apps))
	for i, app := range apps {
		views[i] = AppView{
			ID: app.ID, Services: []ServiceView{}, Labels: append([]Label{}, app.Labels...),
			Problems: sortProblems(slices.Concat(app.Problems, problems[app.ID])),
		}
		for _, s := range app.Services {
			views[i].Services = append(views[i].Services, w.describe(app.ID, s))
		}
	}
	return views
}

// describe holds the lock for one service at a time, so that no pass waits long for it.
func (v *view) describe(app string, own Service) ServiceView {
	v.mu.RLock()
	defer v.mu.RUnlock()
	o, absence := v.observed, "HAProxy does not have it yet"
	if o == nil {
		o, absence = &observed{}, "HAProxy cannot be read"
	}
	described := ServiceView{Name: own.Name, Routes: []RouteView{}, Tasks: []TaskView{}, Backend: o.bound(own.Name)}
	if own.Exposure != Closed {
		described.Profile = own.Profile.String()
	}
	switch _, isSpare := spareProfile(described.Backend); {
	case isSpare:
		described.Way = "spare"
	case o.isDeclared(described.Backend):
		described.Way = "declared"
	case described.Backend != "":
		described.Way = "dynamic"
	}
	described.WantsDeclared = described.Way != "declared" && (len(own.UnlessDeclared) > 0 || own.Exposure == DeclaredOnly)

	tasks, isMember := own.Tasks, false
	if merged := v.desired.services[own.Name]; merged != nil {
		if at := slices.IndexFunc(merged.members, func(m member) bool { return m.app == app }); at >= 0 {
			tasks, isMember = merged.members[at].tasks, true
		}
	}
	switch {
	case own.Exposure == Closed || own.Exposure == DeclaredOnly && described.Way != "declared":
		absence = "the service's access rules cannot be enforced"
	case !isMember:
		absence = "another app has the service's name"
	case v.observed != nil && described.Backend == "":
		absence = "the service has no backend"
	}

	for _, route := range own.Routes {
		described.Routes = append(described.Routes, describeRoute(o, own.Name, route, absence))
	}
	servers := map[netip.AddrPort]Server{}
	for _, server := range o.backends[described.Backend].Servers {
		if !server.Maint && server.isOurs() && isMember {
			servers[server.Addr] = server
		}
	}
	for _, task := range tasks {
		described.Tasks = append(described.Tasks, describeTask(task, servers, absence))
	}
	return described
}

func describeRoute(o *observed, service string, route Route, absence string) RouteView {
	described := RouteView{Route: route.String(), Reason: absence}
	value, exists := o.entries[route.key]
	switch holder := serviceOf(route.key, value); {
	case o.facts == nil && o.backends != nil:
		described.Reason = "HAProxy's own configuration decides the routes"
	case o.facts == nil:
	case holder == service:
		described.Served, described.Reason = true, ""
	case holder != "":
		described.Reason = "it leads to " + holder
	case exists:
		described.Reason = "an operator's entry has it"
	case !o.facts.hasListener(route):
		described.Reason = "its listener is off"
	default:
		if _, isBlocked := o.facts.obstacle("", route); isBlocked {
			described.Reason = "HAProxy does not listen there"
		}
	}
	return described
}

func describeTask(task Task, servers map[netip.AddrPort]Server, absence string) TaskView {
	described := TaskView{ID: task.ID, State: task.State.String(), Weight: task.Weight, Reason: task.Reason, Address: task.Host}
	if task.Addr.IsValid() {
		described.Address = task.Addr.String()
	}
	server, isServed := servers[task.Addr]
	if described.Served = isServed; isServed && server.Weight != UnknownWeight {
		described.Weight = server.Weight
	}
	if !isServed && task.isFit() && described.Reason == "" {
		described.Reason = absence
	}
	return described
}
