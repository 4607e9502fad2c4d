package main

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

type explainCmd struct {
	App     string       `arg:"" help:"The id of an app or pod, such as /shop/web."`
	Output  outputFlags  `embed:""`
	Cluster clusterFlags `embed:""`
}

func (*explainCmd) Help() string {
	return `Lists each task and route, served or not and why, and each label's effect. For labels that hold
configuration text, it prints a backend to paste. Without --haproxy, it says what would be served.
It changes nothing.

Examples:

  pacer explain /shop/web --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock
  pacer explain /shop/web --marathon apps.json --output json`
}

// explanation is the JSON output of explain.
type explanation struct {
	App string `json:"app"`
	// Hypothetical is set if no HAProxy was named, so that "served" means "would be served".
	Hypothetical bool              `json:"hypothetical"`
	Labels       []reconcile.Label `json:"labels"`
	Targets      []explainedTarget `json:"targets"`
}

type explainedTarget struct {
	Target   string                  `json:"target"`
	Error    string                  `json:"error,omitempty"`
	Services []reconcile.ServiceView `json:"services"`
	Problems []reconcile.Problem     `json:"problems"`
	// Operations are what a pass would do for the app, and Held what the guard would keep back.
	Operations []reconcile.Operation `json:"operations"`
	Held       []reconcile.Operation `json:"held"`
	// Declare is configuration to paste.
	Declare string `json:"declare,omitempty"`
}

func (c *explainCmd) Run(ctx context.Context, term *terminal) error {
	wiring, err := c.Cluster.wire(term)
	if err != nil {
		return err
	}
	defer wiring.close()
	found, err := wiring.survey(ctx)
	if err != nil {
		return err
	}
	if found.source.err != nil {
		return found.source.err
	}

	e := explanation{Hypothetical: len(c.Cluster.HAProxy.HAProxy) == 0}
	for i := range found.results {
		app, err := findApp(found.Apps(i), c.App)
		if err != nil {
			return err
		}
		e.App, e.Labels, e.Targets = app.ID, app.Labels, append(e.Targets, found.explain(i, app, e.Hypothetical))
	}

	out := bufio.NewWriter(term.stdout)
	if c.Output.Output != "json" {
		diffWriter{out, wantsColor(term.stdout), toDo}.explanation(e, found.howToBeServed())
	} else if err := writeJSON(out, e); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	for _, target := range e.Targets {
		if target.Error != "" {
			return fmt.Errorf("%s: %s", target.Target, target.Error)
		}
	}
	return nil
}

// findApp takes an id as people type it. Marathon's own are in lower case.
func findApp(apps []reconcile.AppView, typed string) (reconcile.AppView, error) {
	typed = strings.TrimSpace(typed)
	bare := strings.ToLower(strings.Trim(typed, "/"))
	for _, id := range []string{typed, "/" + bare, bare} {
		if at := slices.IndexFunc(apps, func(app reconcile.AppView) bool { return app.ID == id }); at >= 0 {
			return apps[at], nil
		}
	}
	const maxSuggestions = 5
	var similar []string
	for _, app := range apps {
		if strings.Contains(app.ID, bare[strings.LastIndex(bare, "/")+1:]) && len(similar) < maxSuggestions {
			similar = append(similar, app.ID)
		}
	}
	if len(similar) > 0 {
		return reconcile.AppView{}, fmt.Errorf("there is no app %.200q: did you mean %s?", typed, strings.Join(similar, " or "))
	}
	return reconcile.AppView{}, fmt.Errorf("there is no app %.200q among the %d that were read: give its whole id, such as /shop/web", typed, len(apps))
}

func (s survey) explain(target int, app reconcile.AppView, hypothetical bool) explainedTarget {
	result := s.results[target]
	own := func(ops []reconcile.Operation) []reconcile.Operation {
		return slices.DeleteFunc(slices.Clone(ops), func(op reconcile.Operation) bool {
			return !slices.ContainsFunc(app.Services, func(service reconcile.ServiceView) bool { return service.Name == op.Service })
		})
	}
	e := explainedTarget{Target: result.Target, Services: app.Services, Problems: app.Problems, Operations: own(result.Operations), Held: own(result.Held)}
	if result.Err != nil {
		e.Error = result.Err.Error()
		return e
	}
	e.Declare = s.declarations(app, s.Status().Targets[target].Layout != nil)
	if hypothetical {
		for i := range e.Services {
			foresee(&e.Services[i], result.Operations)
		}
		e.Operations = []reconcile.Operation{}
	}
	return e
}

// foresee turns the view of a service in an empty HAProxy into what the plan would make of it.
func foresee(service *reconcile.ServiceView, plan []reconcile.Operation) {
	added, routed := map[string]reconcile.Operation{}, map[string]string{}
	for _, op := range plan {
		switch {
		case op.Op == reconcile.OpSetRoute:
			routed[op.Route] = op.Service
		case op.Op == reconcile.OpAddServer && op.Service == service.Name:
			added[op.Address] = op
		case op.Op == reconcile.OpAddBackend && op.Service == service.Name:
			service.Backend, service.Way = service.Name, "dynamic"
		}
	}
	for i := range service.Routes {
		route := &service.Routes[i]
		if holder := routed[route.Route]; holder == service.Name {
			route.Served, route.Reason = true, ""
		} else if holder != "" {
			route.Reason = "it would lead to " + holder
		} else if service.Backend != "" {
			route.Reason = "see the problems"
		}
	}
	for i := range service.Tasks {
		task := &service.Tasks[i]
		// A task that its deployment has drained gets a server too, but no traffic.
		isFit := task.State == reconcile.Serving.String() || task.State == reconcile.Presumed.String()
		if op, isAdded := added[task.Address]; isAdded && isFit {
			if task.Served, task.Reason = true, ""; op.Weight != nil {
				task.Weight = *op.Weight
			}
		}
	}
}
