package layout

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/pacer/pacer/reconcile"
)

// Empty returns a target to plan against: an HAProxy with no backend, which can do everything and
// listens on every port. It takes no commands.
func Empty() reconcile.Target { return empty{} }

type empty struct{}

func (empty) String() string { return "an empty HAProxy" }

func (e empty) Connect(context.Context) (reconcile.Session, error) { return e, nil }

func (empty) Close() error { return nil }

func (empty) Read(context.Context, reconcile.Query) (reconcile.State, error) {
	config := Config{Dynamic: true, HTTPPort: 80, HTTPSPort: 443, AppIDPort: 9091, ServicePorts: []PortRange{{1, math.MaxUint16}}}
	state := reconcile.State{
		Backends: map[string]reconcile.Backend{},
		Entries:  map[reconcile.Key]string{},
		Process: reconcile.Process{Can: reconcile.Abilities{
			AddBackends: true, AddOptions: true, SetWeights: true, StartChecks: true, StopChecks: true, Cookies: true, CutSessions: true, Certificates: true,
		}},
	}
	for name, value := range config.facts() {
		state.Entries[reconcile.Key{Table: reconcile.Layout, Name: name}] = value
	}
	return state, nil
}

func (empty) Send(_ context.Context, commands []reconcile.Command) []error {
	return slices.Repeat([]error{errors.New("there is no HAProxy to change: name a real one")}, len(commands))
}
