package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

// This file has what the commands for drains, labels and blocks share.

// storeFlags name the ensemble that holds the overrides.
type storeFlags struct {
	ZK string `name:"zk" required:"" placeholder:"URL" help:"The ensemble, with the same chroot as the running pacers' --zk."`
	cluster.ZKAccessFlags
}

// connect returns a connection, which the caller must close.
func (f *storeFlags) connect() (*zkhealth.Conn, error) {
	ensemble, err := f.Ensemble("--zk", f.ZK)
	if err != nil {
		return nil, err
	}
	return ensemble.Connect(), nil
}

// openMarathon reads the apps of every group unless the flags name some, as an override holds for all.
func (f *storeFlags) openMarathon(term *console.Terminal, flags *cluster.MarathonFlags) (_ app.Source, closeSource func(), _ error) {
	options := flags.Options()
	if len(options.Groups) == 0 {
		options.Groups = []string{app.AnyGroup}
	}
	source, client, err := flags.Open(term, options, &f.ZKAccessFlags)
	if client == nil {
		return source, func() {}, err
	}
	return source, client.Close, err
}

// lift ends a drain or a block.
func (f *storeFlags) lift(ctx context.Context, term *console.Terminal, kind app.OverrideKind, typed string) error {
	target, err := zkhealth.ParseTarget(kind, typed)
	if err != nil {
		return console.UsageError{Err: err}
	}
	conn, err := f.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	switch err := conn.Lift(ctx, kind, target); {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no %s of %s: see pacer %[1]s --list", kind, target)
	case err != nil:
		return err
	}
	_, err = fmt.Fprintf(term.Stdout, "The %s of %s has ended.\n", kind, target)
	return err
}

type overrideFlags struct {
	Reason string        `env:"-" placeholder:"TEXT" help:"Why, for whoever finds the ${kind}."`
	For    time.Duration `env:"-" placeholder:"DURATION" help:"End the ${kind} after this long. Without it, the ${kind} lasts until you lift it."`
	List   bool          `env:"-" help:"List the ${kind}s in force."`
	Output string        `enum:"text,json" default:"text" help:"Format of the list: text or json."`

	Store storeFlags `embed:"" group:"ZooKeeper"`
}

// newOverride returns one that begins now.
func (f *overrideFlags) newOverride(kind app.OverrideKind, typed string) (app.Override, error) {
	if f.For < 0 {
		return app.Override{}, console.Usagef("--for cannot be negative: give a duration such as 2h")
	}
	target, err := zkhealth.ParseTarget(kind, typed)
	if err != nil {
		return app.Override{}, console.UsageError{Err: err}
	}
	o := app.Override{OverrideKey: kind.Key(target), Reason: strings.TrimSpace(console.Printable(f.Reason)), Since: time.Now().UTC()}
	if f.For > 0 {
		o.Until = o.Since.Add(f.For)
	}
	return o, nil
}

// readOverrides only warns of a stored one that cannot be understood.
func readOverrides(ctx context.Context, term *console.Terminal, conn *zkhealth.Conn, kind app.OverrideKind) (app.Overrides, error) {
	all, err := conn.Overrides(ctx, kind)
	if all == nil {
		return nil, err
	}
	if err != nil {
		term.Log.Warn().Msg(err.Error())
	}
	return all, nil
}

// listWords has the heading of each kind's list, and what stands for an empty one.
var listWords = map[app.OverrideKind]struct{ heading, none string }{
	app.DrainOverride: {"TASK OR AGENT\tSINCE\tUNTIL\tFORCED\tKEEPS SESSIONS\tREASON", "Nothing is drained."},
	app.LabelOverride: {"APP AND LABEL\tSINCE\tUNTIL\tREASON", "No label is set."},
	app.BlockOverride: {"RANGE\tSINCE\tUNTIL\tREASON", "Nothing is blocked."},
}

func (f *overrideFlags) list(ctx context.Context, term *console.Terminal, kind app.OverrideKind) error {
	conn, err := f.Store.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	all, err := readOverrides(ctx, term, conn, kind)
	switch {
	case err != nil:
		return err
	case f.Output == "json":
		return writeJSON(term.Stdout, reconcile.DescribeOverrides(all))
	case len(all) == 0:
		_, err := fmt.Fprintln(term.Stdout, listWords[kind].none)
		return err
	}
	table := tabwriter.NewWriter(term.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, listWords[kind].heading)
	for _, o := range reconcile.DescribeOverrides(all) {
		cells := []string{console.Printable(o.String()), o.Since.UTC().Format(time.RFC3339), untilText(o.Override)}
		if kind == app.DrainOverride {
			cells = append(cells, strconv.FormatBool(o.Force), strconv.FormatBool(o.KeepSessions))
		}
		_, _ = fmt.Fprintln(table, strings.Join(append(cells, console.Printable(o.Reason)), "\t"))
	}
	return table.Flush()
}

// untilText is a time, or the command that ends an override.
func untilText(o app.Override) string {
	switch {
	case !o.Until.IsZero():
		return o.Until.UTC().Format(time.RFC3339)
	case o.Kind == app.LabelOverride:
		return `"pacer label ` + o.Subject() + `-"`
	default:
		return "pacer un" + string(o.Kind)
	}
}
