package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// Several pacers can work on one HAProxy with no lock. This file has the reads by which they notice each other.

var errContested = errors.New("another pacer is using this spare backend: the next pass will try again")

// confirmSpares keeps two pacers from using one spare. One that adds a server reads the owner
// before it enables it, and one that claims a spare reads the servers before it binds it. Whichever
// of the two comes second sees the other, and stands back.
func (a *applier) confirmSpares(ctx context.Context, when phase, due []*change) {
	var query haproxy.Query
	var unconfirmed []*change
	asked := map[string]bool{}
	for _, c := range due {
		isNew := c.residents != nil
		binds := isNew && (when == phaseRules || when == phaseSwitch)
		fills := when == phaseEnable || when == phaseCreate && isNew
		if c.err != nil || !c.isOnSpare() || !binds && !fills {
			continue
		}
		unconfirmed = append(unconfirmed, c)
		if !asked[c.backend] {
			asked[c.backend] = true
			query.Entries = append(query.Entries, haproxy.Owners.Key(c.backend))
			if binds {
				query.Servers = append(query.Servers, c.backend)
			}
		}
	}
	if len(unconfirmed) == 0 || a.conn.Observed() == nil {
		return
	}
	err := a.conn.Refresh(ctx, query)
	o := a.conn.Observed()
	for _, c := range unconfirmed {
		isUnexpected := func(server haproxy.Server) bool { return server.IsOurs() && !c.residents[server.Name] }
		switch {
		case err != nil:
			a.fail(c, fmt.Errorf("confirming the owner of %s: %w", c.backend, err))
		case o.Owner(c.backend) != c.Service, when >= phaseRules && slices.ContainsFunc(o.Backends[c.backend].Servers, isUnexpected):
			a.fail(c, errContested)
		}
	}
}

// restoreOwners keeps a backend that pacer made from passing for an operator's. One pacer may delete
// its owner's entry just as another makes it anew, so each looks afterwards, and the later one sees it.
func (a *applier) restoreOwners(ctx context.Context, changes []*change) {
	var query haproxy.Query
	var raced []*change
	for _, c := range changes {
		isDone := c.err == nil || c.Op == haproxy.OpAddBackend && errors.Is(c.err, errPostponed)
		// A backend is made with no entry of its own if the plan found the one that another pacer was about to delete.
		mayRace := slices.ContainsFunc(c.steps, func(s step) bool { return s.key.Table == haproxy.Owners || s.verb == haproxy.AddBackend })
		if !isDone || !mayRace || c.isOnSpare() {
			continue
		}
		raced = append(raced, c)
		query.Entries = append(query.Entries, haproxy.Owners.Key(c.backend))
		if c.Op == haproxy.OpRemoveBackend {
			query.Backends = append(query.Backends, c.backend)
		}
	}
	if len(raced) == 0 || a.conn.Refresh(ctx, query) != nil {
		return
	}
	o := a.conn.Observed()
	for _, c := range raced {
		if o.IsDeclared(c.backend) {
			// Of the other pacer's profile only the mode is known, so the next pass moves the service on.
			owner := entry.OwnerValue(c.Service, cmp.Or(c.profile, app.Profile{Mode: o.Backends[c.backend].Mode}))
			a.next.add(haproxy.Command{Verb: haproxy.AddEntry, Key: haproxy.Owners.Key(c.backend), Value: owner}, c)
		}
	}
	a.flush(ctx)
}
