package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

type labelCmd struct {
	App      string        `arg:"" optional:"" name:"app" help:"The id of an app or pod, such as /shop/web."`
	Changes  []string      `arg:"" optional:"" sep:"none" name:"key=value|key-" help:"A label to set, or with a final - one to lift."`
	Override overrideFlags `embed:"" set:"kind=label"`

	Marathon cluster.MarathonFlags `embed:"" group:"Marathon, to check the labels against the app's definition first"`
}

func (*labelCmd) Help() string {
	return `Every pacer with the same --zk uses the labels in place of the definition's, and no task restarts.
They can add an access rule, but never lift or loosen one of the definition's.

Examples:

  pacer label /shop/canary PACER_SHARE=25 --zk zk://zk1,zk2,zk3
  pacer label /shop/web PACER_0_MAINTENANCE=true --zk zk://zk1,zk2,zk3 --reason "migration" --for 30m
  pacer label /shop/web PACER_0_MAINTENANCE- --zk zk://zk1,zk2,zk3
  pacer label --list --zk zk://zk1,zk2,zk3`
}

// labelChanges is what one command asks for.
type labelChanges struct {
	id     string
	set    app.Overrides
	lifted []app.OverrideKey
}

func (c *labelCmd) Run(ctx context.Context, term *console.Terminal) error {
	switch {
	case c.Override.List && c.App == "":
		return c.Override.list(ctx, term, app.LabelOverride)
	case c.Override.List || len(c.Changes) == 0:
		return console.Usagef("give an app and its labels, as in \"pacer label /shop/canary PACER_SHARE=25\", or only --list")
	}
	changes, err := c.parseChanges()
	if err != nil {
		return err
	}
	problemsWith, err := c.checker(ctx, term, changes)
	if err != nil {
		return err
	}
	conn, err := c.Override.Store.connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.Edit(ctx, app.LabelOverride, changes.id, func(stored app.Overrides) (app.Overrides, error) { return changes.apply(stored, problemsWith) })
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(term.Stdout, c.describe(changes))
	return err
}

func (c *labelCmd) parseChanges() (labelChanges, error) {
	o, err := c.Override.newOverride(app.LabelOverride, c.App)
	if err != nil {
		return labelChanges{}, err
	}
	changes, seen := labelChanges{id: o.Target, set: app.Overrides{}}, map[string]bool{}
	for i, text := range c.Changes {
		key, value, isSet := strings.Cut(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")), "=")
		isLifted := !isSet && strings.HasSuffix(key, "-")
		if isLifted {
			key = strings.TrimSuffix(key, "-")
		}
		o.Label, o.Value = strings.ToUpper(strings.TrimSpace(key)), strings.TrimSpace(value)
		switch err := zkhealth.CheckOverride(o); {
		case !isSet && !isLifted:
			return changes, console.Usagef("label %d is neither KEY=VALUE nor KEY-: put a value that has spaces in quotes", i+1) // It may be part of a password.
		case err != nil:
			return changes, console.UsageError{Err: err}
		case seen[o.Label]:
			return changes, console.Usagef("%s is given twice: give it once", o.Label)
		case isLifted:
			changes.lifted = append(changes.lifted, o.OverrideKey)
		default:
			changes.set[o.OverrideKey] = o
		}
		seen[o.Label] = true
	}
	return changes, nil
}

// checker returns a function that lints the app under some labels. Lifting needs no definition, as the app may be gone.
func (c *labelCmd) checker(ctx context.Context, term *console.Terminal, changes labelChanges) (func(app.Overrides) []app.Problem, error) {
	if len(c.Marathon.Marathon) == 0 || len(changes.set) == 0 {
		return func(labels app.Overrides) []app.Problem { return marathon.CheckLabels(changes.id, labels) }, nil
	}
	source, closeSource, err := c.Override.Store.openMarathon(term, &c.Marathon)
	if err != nil {
		return nil, err
	}
	defer closeSource()
	defined, err := source.App(ctx, changes.id)
	switch {
	case errors.Is(err, app.ErrNoApp):
		return nil, fmt.Errorf("there is no app %s in Marathon, so nothing is stored: check its id", changes.id)
	case err != nil:
		return nil, fmt.Errorf("%w. Nothing is stored: leave out --marathon to label the app without that check", err)
	}
	return func(labels app.Overrides) []app.Problem {
		return app.Validate(defined.Labeller.Relabel(defined, labels)).Problems
	}, nil
}

// apply returns the app's labels after the changes. It refuses to set any that give the app a new problem.
func (changes labelChanges) apply(stored app.Overrides, problemsWith func(app.Overrides) []app.Problem) (app.Overrides, error) {
	for _, key := range changes.lifted {
		if _, exists := stored[key]; !exists {
			return nil, fmt.Errorf("%s has no label %s from pacer label, so nothing is changed: see pacer label --list", changes.id, key.Label)
		}
	}
	kept := stored.Only(func(o app.Override) bool { return !slices.Contains(changes.lifted, o.OverrideKey) })
	before, next := problemsWith(kept), kept.With(changes.set)
	var messages []string
	for _, problem := range problemsWith(next) {
		if !slices.Contains(before, problem) {
			messages = append(messages, problem.Message)
		}
	}
	if messages != nil {
		return nil, fmt.Errorf("nothing is stored, since the app would have a problem: %s", strings.Join(messages, ". "))
	}
	return next, nil
}

func (c *labelCmd) describe(changes labelChanges) (text string) {
	for _, key := range changes.lifted {
		text += fmt.Sprintf("%s is as in the app's definition again.\n", key.Subject())
	}
	for _, o := range reconcile.DescribeOverrides(changes.set) {
		text += fmt.Sprintf("%s is set until %s.\n", console.Printable(o.String()), untilText(o.Override))
	}
	if len(c.Marathon.Marathon) == 0 && len(changes.set) > 0 {
		text += "Give --marathon to check against the app's definition too. Without that, pacer status reports a label that cannot apply.\n"
	}
	return text
}
