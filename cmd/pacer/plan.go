package main

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

type planCmd struct {
	Check        bool          `help:"Exit 3 if there is work to do, or any problem."`
	CheckClosing bool          `help:"Exit 3 if the plan closes a service or a route that HAProxy serves, or if HAProxy's folder needs an upgrade first."`
	Output       outputFlags   `embed:""`
	Cluster      cluster.Flags `embed:""`
}

func (*planCmd) Help() string {
	return `Without --haproxy, the plan is for an empty HAProxy.

Examples:

  pacer plan --marathon http://marathon.mesos:8080
  pacer plan --marathon apps.json --haproxy /run/haproxy/admin.sock --check
  pacer plan --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock --check-closing`
}

func (c *planCmd) Run(ctx context.Context, term *console.Terminal) error {
	if c.CheckClosing {
		if err := c.Cluster.NeedHAProxy(); err != nil {
			return err
		}
	}
	wiring, err := c.Cluster.Wire(term)
	if err != nil {
		return err
	}
	defer wiring.Close()
	previews := previewUpgrades(&wiring.Config)
	reconciler, err := reconcile.New(wiring.Config)
	if err != nil {
		return console.UsageError{Err: err}
	}
	results, err := reconciler.Plan(ctx)
	if err != nil {
		return err
	}
	needsUpgrade := false
	for i, preview := range previews {
		if problem, isOlder := preview.Problem(); isOlder {
			results[i].Problems, results[i].Folder, needsUpgrade = append(results[i].Problems, problem), nil, true
		}
	}
	if err := c.Output.print(term, results, toDo); err != nil {
		return err
	}
	if c.Check && slices.ContainsFunc(results, func(r reconcile.Result) bool { return len(r.Operations)+len(r.Held)+len(r.Problems) > 0 }) {
		return console.ExitNotConverged
	}
	closes := slices.ContainsFunc(results, func(r reconcile.Result) bool { return len(closing(r)) > 0 })
	if c.CheckClosing && (closes || needsUpgrade) {
		return console.ExitNotConverged
	}
	return nil
}

// previewUpgrades has each target read as it will be after an upgrade of its folder, so that an operator sees
// beforehand what would close.
func previewUpgrades(config *reconcile.Config) (previews []*layout.Preview) {
	for i, target := range config.Targets {
		preview := &layout.Preview{Target: target}
		if mirror := config.Mirrors[target]; mirror != nil {
			delete(config.Mirrors, target)
			config.Mirrors[preview] = mirror
		}
		config.Targets[i], previews = preview, append(previews, preview)
	}
	return previews
}

// closing lists the services and routes that HAProxy serves, that their apps still ask for, and that a
// result's operations close.
func closing(result reconcile.Result) []string {
	var names []string
	for _, op := range result.Operations {
		switch {
		case !op.Closes:
		case op.Route != "":
			names = append(names, op.Route+" of "+op.Service)
		default:
			names = append(names, op.Service)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// neededPorts lists the service ports of a plan for an empty HAProxy, as --service-ports takes them.
// It is empty for any other plan.
func neededPorts(result reconcile.Result) string {
	if result.Target != layout.Empty().String() {
		return ""
	}
	var ports []int
	for _, op := range result.Operations {
		if op.NewRoute.IsByPort() {
			_, port := op.NewRoute.Listener()
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	var ranges []string
	for ports = slices.Compact(ports); len(ports) > 0; {
		n, text := 1, strconv.Itoa(ports[0])
		for n < len(ports) && ports[n] == ports[0]+n {
			n++
		}
		if n > 1 {
			text += "-" + strconv.Itoa(ports[n-1])
		}
		ranges, ports = append(ranges, text), ports[n:]
	}
	return strings.Join(ranges, ",")
}

// needsPassthrough reports whether a plan for an empty HAProxy has a route that only a folder with TLS passthrough serves.
func needsPassthrough(result reconcile.Result) bool {
	isPassthrough := func(op haproxy.Operation) bool { return op.NewRoute.IsPassthrough() }
	return result.Target == layout.Empty().String() && slices.ContainsFunc(result.Operations, isPassthrough)
}
