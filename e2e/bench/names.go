package main

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

const agentPrefix = "agent-"

func addressOfAgent(host string) string {
	return strings.ReplaceAll(strings.TrimPrefix(host, agentPrefix), "-", ".")
}

// testResolver gives "agent-127-1-2-3" that address after a millisecond, and never answers for any other name.
type testResolver struct{}

func (testResolver) LookupNetIP(ctx context.Context, _, host string) ([]netip.Addr, error) {
	addr, err := netip.ParseAddr(addressOfAgent(host))
	if err != nil {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	time.Sleep(time.Millisecond)
	return []netip.Addr{addr}, nil
}

// runResolving is "pacer run" with a test resolver, which the binary has no flag for.
func runResolving(args []string) error {
	source, errSource := marathon.New(marathon.Config{URLs: args[:1], Options: marathon.Options{Resolver: testResolver{}}})
	target, errTarget := runtimeapi.New(args[1])
	if err := errors.Join(errSource, errTarget); err != nil {
		return err
	}
	reconciler, err := reconcile.New(reconcile.Config{Source: source, Targets: []haproxy.Target{target}})
	if err == nil {
		reconciler.Run(context.Background())
	}
	return err
}

// measureNames starts apps whose agents' names time out. The bystander's new tasks are each on an agent
// whose name is new too.
func measureNames(s *scene) error {
	p, err := s.emptyProxy()
	if err != nil {
		return err
	}
	c := &contender{name: "pacer", cluster: s.newCluster(), proxies: []*proxy{p}}
	if err := s.launch(c, self, "resolving", c.cluster.URL, p.Socket()); err != nil {
		return err
	}
	b, err := s.newBystander(c)
	if err != nil {
		return err
	}
	b.onNamedAgents = true
	// The names time out after five seconds, and are tried again two seconds later.
	const agentsOfApp = 3
	apps, span := s.scaled(40), time.Duration(s.scaled(8000))*time.Millisecond
	return b.probeDuring(s.row("Beside 40 apps on agents whose names time out"), "watched for", func() {
		for n := range apps {
			id, tasks := appID(s.size.Apps+n), make([]marathontest.Task, agentsOfApp)
			for i := range tasks {
				tasks[i] = c.cluster.newTask(id)
				tasks[i].Host = "lost" + strconv.Itoa(n*agentsOfApp+i) + ".test"
			}
			c.cluster.putApp(id, tasks...)
		}
	}, after(span))
}
