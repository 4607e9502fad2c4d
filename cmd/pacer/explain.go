package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/pacer/pacer/cmd/pacer/internal/admin"
	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/route"
)

type explainCmd struct {
	App     string        `arg:"" name:"app|service|url" help:"The id of an app or pod, such as /shop/web; the name of a service; or a URL."`
	Sidecar sidecarFlags  `embed:""`
	Output  outputFlags   `embed:""`
	Cluster cluster.Flags `embed:""`

	// url is set if App is one.
	url *url.URL
}

func (*explainCmd) Help() string {
	return `Lists each task and route, served or not and why, and each label's effect. It follows a URL as HAProxy
would. It changes nothing.

Without --marathon, it asks the running pacer. With it, it reads the apps itself, and also prints a backend
to paste for labels that hold configuration text. If --haproxy is then missing, it says what would be served.

Examples:

  pacer explain /shop/web
  pacer explain https://shop.example.com/cart --sidecar http://lb2:8000
  pacer explain /shop/web --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock
  pacer explain /shop/web --marathon apps.json --output json`
}

// explanation is the JSON output of explain.
type explanation struct {
	App string `json:"app"`
	// Hypothetical is set if no HAProxy was named, so that "served" means "would be served".
	Hypothetical bool              `json:"hypothetical"`
	Labels       []app.Label       `json:"labels"`
	Targets      []explainedTarget `json:"targets"`
	// Blocks are the ranges of clients that reach no app.
	Blocks []reconcile.OverrideView `json:"blocks,omitempty"`
	// SourceError is set if the running pacer cannot read Marathon, so that the apps are as it last read them.
	SourceError string `json:"sourceError,omitempty"`
	byBamboo    bool
}

type explainedTarget struct {
	Target   string                  `json:"target"`
	Error    string                  `json:"error,omitempty"`
	Services []reconcile.ServiceView `json:"services"`
	Problems []app.Problem           `json:"problems"`
	// Operations are what a pass would do for the app, and Held what the guard would keep back.
	Operations []haproxy.Operation `json:"operations"`
	Held       []haproxy.Operation `json:"held"`
	// Declare is configuration to paste.
	Declare string `json:"declare,omitempty"`
	// Request is set if a URL was given.
	Request *haproxy.Request `json:"request,omitempty"`
	app     string
}

// add takes in one target. For a URL, each may have another app, or none.
func (e *explanation) add(a reconcile.AppView, target explainedTarget) {
	e.Targets = append(e.Targets, target)
	if e.App == "" {
		e.App, e.Labels = a.ID, append([]app.Label{}, a.Labels...)
	}
}

func (c *explainCmd) Run(ctx context.Context, parsed *kong.Context, term *console.Terminal) (err error) {
	if c.url, err = admin.SearchedURL(c.App); err != nil {
		return console.UsageError{Err: err}
	}
	var e explanation
	if c.Sidecar.Sidecar != "" || len(c.Cluster.Marathon.Marathon) == 0 && c.Cluster.Bamboo.BambooConfig == "" {
		if unused := clusterFlagsTyped(parsed); len(unused) > 0 {
			return console.Usagef("the running pacer would answer, from its own flags, and %s would have no effect: "+
				"leave that out, or give --marathon and no --sidecar to read the apps here", strings.Join(unused, " and "))
		}
		e, err = c.askSidecar(ctx)
	} else {
		e, err = c.askSources(ctx, term)
	}
	if err != nil {
		return err
	}
	if err := c.Output.write(term, e, func(w textWriter) { w.explanation(e) }); err != nil {
		return err
	}
	for _, target := range e.Targets {
		if target.Error != "" {
			return fmt.Errorf("%s: %s", target.Target, target.Error)
		}
	}
	return nil
}

// clusterFlagsTyped lists those of [cluster.Flags] that are on the command line. Variables do not count,
// since they are often set for the running pacer's sake.
func clusterFlagsTyped(parsed *kong.Context) (names []string) {
	for _, part := range parsed.Path {
		if flag := part.Flag; flag != nil && flag.Group != nil && slices.Contains(parsed.Selected().Flags, flag) {
			names = append(names, "--"+flag.Name)
		}
	}
	return slices.Compact(names)
}

// askSources explains from a plan of its own.
func (c *explainCmd) askSources(ctx context.Context, term *console.Terminal) (e explanation, err error) {
	e.Hypothetical = len(c.Cluster.HAProxy.HAProxy) == 0
	if e.Hypothetical && c.url != nil {
		return e, console.Usagef("a URL is followed through a running HAProxy: give --haproxy, or leave out --marathon to ask the running pacer")
	}
	wiring, err := c.Cluster.Wire(term)
	if err != nil {
		return e, err
	}
	defer wiring.Close()
	found, err := wiring.Survey(ctx)
	if err = cmp.Or(err, found.SourceErr); err != nil {
		return e, err
	}
	e.byBamboo, e.Blocks = found.ByBamboo, blocksAmong(found.Status().Overrides)
	for i := range found.Results {
		var app reconcile.AppView
		var request *haproxy.Request
		if c.url != nil {
			followed, err := found.Follow(i, c.url)
			if err != nil {
				return e, cmp.Or(found.Results[i].Err, err)
			}
			request = &followed
			app, _ = findApp(found.Apps(i), followed.App) // The URL may lead to none.
		} else if app, err = findApp(found.Apps(i), c.App); err != nil {
			return e, err
		}
		target := explainSurveyed(found, i, app, e.Hypothetical)
		target.Request = request
		e.add(app, target)
	}
	return e, nil
}

// askSidecar explains from what the running pacer knows, which needs neither its flags nor Marathon.
func (c *explainCmd) askSidecar(ctx context.Context) (e explanation, err error) {
	client, err := c.Sidecar.client()
	if err != nil {
		return e, err
	}
	status, err := client.Status(ctx, math.MaxInt32)
	if err != nil {
		return e, err
	}
	e.SourceError = status.Marathon.Error
	if status.Marathon.LastSuccess.IsZero() && c.url == nil {
		return e, fmt.Errorf("the running pacer has not read Marathon yet, and knows no app: %s", e.SourceError)
	}
	e.byBamboo, e.Blocks = status.Bamboo, blocksAmong(status.Overrides)
	for i, target := range status.Targets {
		id, request, err := c.findInSidecar(ctx, client, i)
		if err != nil {
			return e, err
		}
		app := reconcile.AppView{Services: []reconcile.ServiceView{}}
		if id != "" {
			if app, err = client.App(ctx, i, id); err != nil {
				return e, err
			}
		}
		explained := newExplainedTarget(target.Name, app, target.Unfinished, target.Held)
		explained.Request, explained.Error = request, target.Error
		e.add(app, explained)
	}
	return e, nil
}

func blocksAmong(overrides []reconcile.OverrideView) []reconcile.OverrideView {
	return slices.DeleteFunc(overrides, func(o reconcile.OverrideView) bool { return o.Kind != app.BlockOverride })
}

// findInSidecar returns an empty id for a URL that leads to no app.
func (c *explainCmd) findInSidecar(ctx context.Context, client admin.Client, target int) (id string, request *haproxy.Request, err error) {
	search := c.App
	if c.url == nil {
		search = lastSegment(search)
	}
	list, err := client.Apps(ctx, target, search)
	switch {
	case err != nil:
		return "", nil, err
	case list.Request != nil:
		return list.Request.App, list.Request, nil
	}
	apps := make([]reconcile.AppView, len(list.Apps))
	for i, summary := range list.Apps {
		apps[i].ID = summary.ID
		for _, name := range summary.ServiceNames {
			apps[i].Services = append(apps[i].Services, reconcile.ServiceView{Name: name})
		}
	}
	app, err := findApp(apps, c.App)
	return app.ID, nil, err
}

// lastSegment returns the last part of an id, in lower case.
func lastSegment(id string) string { return path.Base(strings.ToLower(strings.TrimSpace(id))) }

// findApp takes an id, or the name of a service, as people type it. Marathon's own are in lower case.
func findApp(apps []reconcile.AppView, typed string) (reconcile.AppView, error) {
	typed = strings.TrimSpace(typed)
	bare := strings.ToLower(strings.Trim(typed, "/"))
	for _, id := range []string{typed, "/" + bare, bare} {
		if at := slices.IndexFunc(apps, func(app reconcile.AppView) bool { return app.ID == id || hasService(app, id) }); at >= 0 {
			return apps[at], nil
		}
	}
	const maxSuggestions = 5
	var similar []string
	for _, app := range apps {
		if strings.Contains(app.ID, lastSegment(bare)) && len(similar) < maxSuggestions {
			similar = append(similar, app.ID)
		}
	}
	if len(similar) > 0 {
		return reconcile.AppView{}, fmt.Errorf("there is no app %.200q: did you mean %s?", typed, strings.Join(similar, " or "))
	}
	return reconcile.AppView{}, fmt.Errorf("there is no app %.200q: give its whole id, such as /shop/web, or a URL that begins with http:// or https://", typed)
}

func hasService(app reconcile.AppView, name string) bool {
	return slices.ContainsFunc(app.Services, func(service reconcile.ServiceView) bool { return service.Name == name })
}

// newExplainedTarget keeps those of the operations that are the app's.
func newExplainedTarget(name string, app reconcile.AppView, operations, held []haproxy.Operation) explainedTarget {
	own := func(ops []haproxy.Operation) []haproxy.Operation {
		return slices.DeleteFunc(slices.Clone(ops), func(op haproxy.Operation) bool { return !hasService(app, op.Service) })
	}
	return explainedTarget{Target: name, app: app.ID, Services: app.Services, Problems: app.Problems, Operations: own(operations), Held: own(held)}
}

func explainSurveyed(s cluster.Survey, target int, app reconcile.AppView, hypothetical bool) explainedTarget {
	result := s.Results[target]
	e := newExplainedTarget(result.Target, app, result.Operations, result.Held)
	if result.Err != nil {
		e.Error = result.Err.Error()
		return e
	}
	e.Declare = declarations(s.Listed, app, s.Status().Targets[target].Layout != nil)
	if hypothetical {
		for i := range e.Services {
			foresee(&e.Services[i], result.Operations)
		}
		e.Operations = []haproxy.Operation{}
	}
	return e
}

// foresee turns the view of a service in an empty HAProxy into what the plan would make of it.
func foresee(service *reconcile.ServiceView, plan []haproxy.Operation) {
	added, routed := map[string]haproxy.Operation{}, map[string]haproxy.Operation{}
	for _, op := range plan {
		switch {
		case op.Op == haproxy.OpSetRoute:
			routed[op.Route] = op
		case op.Op == haproxy.OpAddServer && op.Service == service.Name:
			added[op.Address] = op
		case op.Op == haproxy.OpAddBackend && op.Service == service.Name:
			service.Backend, service.Way = service.Name, "dynamic"
		}
	}
	for i := range service.Routes {
		view := &service.Routes[i]
		op := routed[view.Route]
		switch holder := op.Service; {
		case holder == service.Name && op.NewRoute.Rules.Access == route.Closed:
			view.Reason = "it would answer 503, because another app's access rule applies to it"
		case holder == service.Name && service.Backend != "":
			view.Served, view.Reason = true, ""
		case holder == service.Name:
			view.Reason = "the service would have no backend"
		case holder != "":
			view.Reason = "it would lead to " + holder
		case service.Backend != "":
			view.Reason = "see the problems"
		}
	}
	for i := range service.Tasks {
		task := &service.Tasks[i]
		// A task that its deployment has drained gets a server too, but no traffic.
		isFit := task.State == app.Serving.String() || task.State == app.Presumed.String()
		if op, isAdded := added[task.Address]; isAdded && isFit {
			task.Served, task.Reason = true, ""
			if op.Weight != nil {
				task.Weight = *op.Weight
			}
			task.Up = task.Weight > 0
		}
	}
}
