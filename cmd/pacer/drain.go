package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

// drainStoreFlags name the ensemble that holds the drains.
type drainStoreFlags struct {
	ZK string `name:"zk" required:"" placeholder:"URL" help:"The ensemble, with the same chroot as the running pacers' --zk."`
	cluster.ZKAccessFlags
}

// connect returns a connection, which the caller must close.
func (f *drainStoreFlags) connect() (*zkhealth.Conn, error) {
	ensemble, err := f.Ensemble("--zk", f.ZK)
	if err != nil {
		return nil, err
	}
	return ensemble.Connect(), nil
}

type drainCmd struct {
	Target string        `arg:"" optional:"" name:"task|agent" help:"The id of a task or of a pod's instance, or an agent's name or address."`
	Reason string        `env:"-" placeholder:"TEXT" help:"Why, for whoever finds the drain."`
	For    time.Duration `env:"-" placeholder:"DURATION" help:"End the drain after this long. Without it, the drain lasts until pacer undrain."`
	Force  bool          `env:"-" help:"Drain even the last serving task of an app."`
	List   bool          `env:"-" help:"List the drains in force."`
	Output string        `enum:"text,json" default:"text" help:"Format of the list: text or json."`

	Store    drainStoreFlags       `embed:"" group:"ZooKeeper"`
	Marathon cluster.MarathonFlags `embed:"" group:"Marathon, to check the drain first"`
}

func (*drainCmd) Help() string {
	return `Every pacer with the same --zk stops sending new requests to the task, or to every task on the agent.
Open requests finish.

Examples:

  pacer drain agent7.example.com --zk zk://zk1,zk2,zk3 --reason "new disk" --for 2h
  pacer drain --list --zk zk://zk1,zk2,zk3`
}

func (c *drainCmd) Run(ctx context.Context, term *console.Terminal) error {
	switch {
	case c.List == (c.Target != ""):
		return console.Usagef("give one task or agent to drain, or --list")
	case c.For < 0:
		return console.Usagef("--for cannot be negative: give a duration such as 2h")
	}
	conn, err := c.Store.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	drains, err := conn.Drains(ctx)
	if drains == nil {
		return err
	}
	if err != nil {
		term.Log.Warn().Msg(err.Error())
	}
	if c.List {
		return c.list(term.Stdout, drains.Sorted())
	}

	drain := app.Drain{Reason: strings.TrimSpace(console.Printable(c.Reason)), Since: time.Now().UTC(), Force: c.Force}
	if drain.Target, err = zkhealth.ParseDrainTarget(c.Target); err != nil {
		return console.UsageError{Err: err}
	}
	if c.For > 0 {
		drain.Until = drain.Since.Add(c.For)
	}
	effect, err := c.check(ctx, term, drains, drain)
	if err != nil {
		return err
	}
	if err := conn.Drain(ctx, drain); err != nil {
		return err
	}
	_, err = fmt.Fprintf(term.Stdout, "%s is drained until %s.\n%s\n", drain.Target, untilText(drain), effect)
	return err
}

// check says what a drain will do, and refuses one that the running pacers would not apply in full.
func (c *drainCmd) check(ctx context.Context, term *console.Terminal, others app.Drains, drain app.Drain) (effect string, err error) {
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
	delete(others, drain.Target)
	all := maps.Clone(others)
	all[drain.Target] = drain
	var covered, emptied []string
	covers := app.Drains{drain.Target: drain}.Matcher()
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
	options := c.Marathon.Options()
	if len(options.Groups) == 0 {
		options.Groups = []string{"*"}
	}
	source, client, err := c.Marathon.Open(term, options, &c.Store.ZKAccessFlags)
	if err != nil {
		return nil, err
	}
	if client != nil {
		defer client.Close()
	}
	list, err := source.Apps(ctx)
	return list.Apps, cmp.Or(err, list.PodsFailure())
}

func (c *drainCmd) list(out io.Writer, drains []app.Drain) error {
	if c.Output == "json" {
		return writeJSON(out, append([]app.Drain{}, drains...))
	}
	if len(drains) == 0 {
		_, err := fmt.Fprintln(out, "Nothing is drained.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "TASK OR AGENT\tSINCE\tUNTIL\tFORCED\tREASON")
	for _, d := range drains {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%t\t%s\n", console.Printable(d.Target), d.Since.UTC().Format(time.RFC3339), untilText(d), d.Force, console.Printable(d.Reason))
	}
	return table.Flush()
}

func untilText(d app.Drain) string {
	if d.Until.IsZero() {
		return "pacer undrain"
	}
	return d.Until.UTC().Format(time.RFC3339)
}

type undrainCmd struct {
	Target string          `arg:"" name:"task|agent" help:"The task or agent, as pacer drain --list shows it."`
	Store  drainStoreFlags `embed:"" group:"ZooKeeper"`
}

func (*undrainCmd) Help() string {
	return `Examples:

  pacer undrain agent7.example.com --zk zk://zk1,zk2,zk3`
}

func (c *undrainCmd) Run(ctx context.Context, term *console.Terminal) error {
	target, err := zkhealth.ParseDrainTarget(c.Target)
	if err != nil {
		return console.UsageError{Err: err}
	}
	conn, err := c.Store.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	switch err := conn.Undrain(ctx, target); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no drain of %s: see pacer drain --list", target)
	case err != nil:
		return err
	}
	_, err = fmt.Fprintf(term.Stdout, "The drain of %s has ended.\n", target)
	return err
}
