package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
)

type drainCmd struct {
	Target       string        `arg:"" optional:"" name:"task|agent" help:"The id of a task or of a pod's instance, or an agent's name or address."`
	Force        bool          `env:"-" help:"Drain even the last serving task of an app."`
	KeepSessions bool          `env:"-" help:"Send only new clients elsewhere. Those whose sticky cookie names the task stay on it."`
	Override     overrideFlags `embed:"" set:"kind=drain"`

	Marathon cluster.MarathonFlags `embed:"" group:"Marathon, to check the drain first"`
}

func (*drainCmd) Help() string {
	return `Every pacer with the same --zk stops sending new requests to the task, or to every task on the agent.
Open requests finish.

Examples:

  pacer drain agent7.example.com --zk zk://zk1,zk2,zk3 --reason "new disk" --for 2h
  pacer drain agent7.example.com --zk zk://zk1,zk2,zk3 --keep-sessions
  pacer drain --list --zk zk://zk1,zk2,zk3`
}

func (c *drainCmd) Run(ctx context.Context, term *console.Terminal) error {
	if c.Override.List == (c.Target != "") {
		return console.Usagef("give one task or agent to drain, or --list")
	}
	if c.Override.List {
		return c.Override.list(ctx, term, app.DrainOverride)
	}
	drain, err := c.Override.newOverride(app.DrainOverride, c.Target)
	if err != nil {
		return err
	}
	drain.Force, drain.KeepSessions = c.Force, c.KeepSessions
	conn, err := c.Override.Store.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	drains, err := readOverrides(ctx, term, conn, app.DrainOverride)
	if err != nil {
		return err
	}
	effect, err := c.check(ctx, term, drains, drain)
	if err != nil {
		return err
	}
	if err := conn.Put(ctx, drain); err != nil {
		return err
	}
	if drain.KeepSessions {
		effect = "Its sticky clients stay on it. " + effect
	}
	_, err = fmt.Fprintf(term.Stdout, "%s is drained until %s.\n%s\n", drain.Target, untilText(drain), effect)
	return err
}

// check says what a drain will do, and refuses one that the running pacers would not apply in full.
func (c *drainCmd) check(ctx context.Context, term *console.Terminal, others app.Overrides, drain app.Override) (effect string, err error) {
	if len(c.Marathon.Marathon) == 0 {
		effect = "Give --marathon to see which tasks that covers."
		if !drain.Force {
			effect += " An app's last serving task keeps its traffic, unless you add --force."
		}
		return effect, nil
	}
	apps, err := c.readApps(ctx, term)
	if err != nil {
		return "", fmt.Errorf("%w. Nothing is drained: leave out --marathon to drain without the check", err)
	}
	delete(others, drain.OverrideKey)
	all := others.With(app.OverridesOf(drain))
	var covered, emptied []string
	covers := app.OverridesOf(drain).DrainMatcher()
	for _, app := range apps {
		if reconcile.RefusedDrains(all, app) > reconcile.RefusedDrains(others, app) {
			emptied = append(emptied, app.ID)
		}
		for _, service := range app.Services {
			for _, task := range service.Tasks {
				if covers(&task) != nil {
					covered = append(covered, console.Printable(task.ID))
				}
			}
		}
	}
	slices.Sort(covered)
	switch {
	case len(emptied) > 0:
		return "", fmt.Errorf("that would leave %s with no task to serve, so nothing is drained: start one elsewhere, or add --force", strings.Join(emptied, ", "))
	case len(covered) == 0:
		return "It covers no task now. Check that it is spelt as in Marathon.", nil
	}
	return "It covers:\n  " + strings.Join(slices.Compact(covered), "\n  "), nil
}

// readApps reads the apps of every group unless the flags name some, as a drain holds for all.
func (c *drainCmd) readApps(ctx context.Context, term *console.Terminal) ([]app.App, error) {
	source, closeSource, err := c.Override.Store.openMarathon(term, &c.Marathon)
	if err != nil {
		return nil, err
	}
	defer closeSource()
	list, err := source.Apps(ctx)
	return list.Apps, cmp.Or(err, list.PodsFailure())
}

type undrainCmd struct {
	Target string     `arg:"" name:"task|agent" help:"The task or agent, as pacer drain --list shows it."`
	Store  storeFlags `embed:"" group:"ZooKeeper"`
}

func (*undrainCmd) Help() string {
	return `Examples:

  pacer undrain agent7.example.com --zk zk://zk1,zk2,zk3`
}

func (c *undrainCmd) Run(ctx context.Context, term *console.Terminal) error {
	return c.Store.lift(ctx, term, app.DrainOverride, c.Target)
}
