package main

import (
	"context"
	"fmt"
	"math"

	"github.com/pacer/pacer/cmd/pacer/internal/admin"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/haproxy"
)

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
	if e.SourceError = status.Marathon.Error; status.Marathon.LastSuccess.IsZero() && c.url == nil {
		return e, fmt.Errorf("the running pacer has not read Marathon yet, and knows no app: %s", e.SourceError)
	}
	e.byBamboo = status.Bamboo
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
