package layout

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// Empty returns a target to plan against: an HAProxy with no backend, which can do everything and
// listens on every port. It takes no commands.
func Empty() haproxy.Target { return empty{} }

type empty struct{}

func (empty) String() string { return "an empty HAProxy" }

func (e empty) Connect(context.Context) (haproxy.Session, error) { return e, nil }

func (empty) Close() error { return nil }

func (empty) Read(context.Context, haproxy.Query) (haproxy.State, error) {
	config := Config{Dynamic: true, HTTPPort: 80, HTTPSPort: 443, AppIDPort: 9091, ServicePorts: []PortRange{{1, math.MaxUint16}}}
	state := haproxy.State{
		Backends: map[string]haproxy.Backend{},
		Entries:  map[haproxy.Key]string{},
		Process: haproxy.Process{Can: haproxy.Abilities{
			AddBackends: true, AddOptions: true, SetWeights: true, StartChecks: true, StopChecks: true, Cookies: true, CutSessions: true, Certificates: true,
		}},
	}
	for name, value := range config.facts() {
		state.Entries[haproxy.Key{Table: haproxy.Layout, Name: name}] = value
	}
	return state, nil
}

func (empty) Send(_ context.Context, commands []haproxy.Command) []error {
	return slices.Repeat([]error{errors.New("there is no HAProxy to change: name a real one")}, len(commands))
}
