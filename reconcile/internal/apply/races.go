package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// Several pacers can work on one HAProxy with no lock. This file has the reads by which they notice each other.

var errContested = errors.New("another pacer is using this spare backend: the next pass will try again")

// confirmSpares keeps two pacers from using one spare. One that adds a server reads the owner
// before it enables it, and one that claims a spare reads the servers before it binds it. Whichever
// of the two comes second sees the other, and stands back.
func (a *applier) confirmSpares(ctx context.Context, when plan.Phase, due []*plan.Change) {
	var query haproxy.Query
	var unconfirmed []*plan.Change
	asked := map[string]bool{}
	for _, c := range due {
		isNew := c.ExpectedServers != nil
		binds := isNew && (when == plan.PhaseRules || when == plan.PhaseSwitch)
		fills := when == plan.PhaseEnable || when == plan.PhaseCreate && isNew
		if c.Err != nil || !c.IsOnSpare() || !binds && !fills {
			continue
		}
		unconfirmed = append(unconfirmed, c)
		if !asked[c.BackendName] {
			asked[c.BackendName] = true
			query.Entries = append(query.Entries, haproxy.Owners.Key(c.BackendName))
			if binds {
				query.Servers = append(query.Servers, c.BackendName)
			}
		}
	}
	if len(unconfirmed) == 0 || a.conn.Observed() == nil {
		return
	}
	err := a.conn.Refresh(ctx, query)
	o := a.conn.Observed()
	for _, c := range unconfirmed {
		isUnexpected := func(server haproxy.Server) bool { return server.IsOurs() && !c.ExpectedServers[server.Name] }
		switch {
		case err != nil:
			a.fail(c, fmt.Errorf("confirming the owner of %s: %w", c.BackendName, err))
		case o.Owner(c.BackendName) != c.Service, when >= plan.PhaseRules && slices.ContainsFunc(o.Backends[c.BackendName].Servers, isUnexpected):
			a.fail(c, errContested)
		}
	}
}

// restoreOwners keeps a backend that pacer made from passing for an operator's. One pacer may delete
// its owner's entry just as another makes it anew, so each looks afterwards, and the later one sees it.
func (a *applier) restoreOwners(ctx context.Context, changes []*plan.Change) {
	var query haproxy.Query
	var raced []*plan.Change
	for _, c := range changes {
		isDone := c.Err == nil || c.Op == haproxy.OpAddBackend && errors.Is(c.Err, ErrPostponed)
		// A backend is made with no entry of its own if the plan found the one that another pacer was about to delete.
		mayRace := slices.ContainsFunc(c.Steps, func(s plan.Step) bool { return s.Key.Table == haproxy.Owners || s.Verb == haproxy.AddBackend })
		if !isDone || !mayRace || c.IsOnSpare() {
			continue
		}
		raced = append(raced, c)
		query.Entries = append(query.Entries, haproxy.Owners.Key(c.BackendName))
		if c.Op == haproxy.OpRemoveBackend {
			query.Backends = append(query.Backends, c.BackendName)
		}
	}
	if len(raced) == 0 || a.conn.Refresh(ctx, query) != nil {
		return
	}
	o := a.conn.Observed()
	for _, c := range raced {
		if o.IsDeclared(c.BackendName) {
			// Of the other pacer's profile only the mode is known, so the next pass moves the service on.
			owner := entry.OwnerValue(c.Service, cmp.Or(c.Profile, app.Profile{Mode: o.Backends[c.BackendName].Mode}))
			a.next.add(haproxy.Command{Verb: haproxy.AddEntry, Key: haproxy.Owners.Key(c.BackendName), Value: owner}, c)
		}
	}
	a.flush(ctx)
}
