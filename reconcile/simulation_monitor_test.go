package reconcile

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

// newSimulatedMonitor returns the real monitor, on a simulated ensemble.
func newSimulatedMonitor(link *SimulatedLink, grace, patience time.Duration) (app.Liveness, error) {
	ensemble := zkhealth.Ensemble{Hosts: []string{"127.0.0.1:2181"}}
	return zkhealth.New(zkhealth.Config{Ensemble: ensemble, Link: simulatedLink{link}, Grace: grace, Patience: patience})
}

type simulatedLink struct{ link *SimulatedLink }

func (l simulatedLink) Probe(context.Context) []zkhealth.Member {
	return []zkhealth.Member{{State: zkhealth.State(l.link.Probe())}}
}

func (l simulatedLink) Connect(observe func(error)) zkhealth.Watcher {
	l.link.Connect(observe)
	return l
}

func (l simulatedLink) Close() {}

func (l simulatedLink) Watch(ctx context.Context, path string, update func([]zkhealth.Node, error)) {
	l.link.Watch(ctx, path, func(children map[string]string, err error) {
		nodes := []zkhealth.Node{}
		for _, name := range slices.Sorted(maps.Keys(children)) {
			nodes = append(nodes, zkhealth.Node{Name: name, Data: []byte(children[name]), Ephemeral: true})
		}
		update(nodes, err)
	})
}
