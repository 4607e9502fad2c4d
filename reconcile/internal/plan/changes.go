package plan

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

// Phase orders the commands of a pass. A pacer that is killed between any two commands leaves a
// state that is safe, and that the next pass completes.
type Phase uint8

// The phases, in order.
const (
	// PhaseRevoke takes away access that must not outlast a failure later in the pass.
	PhaseRevoke Phase = iota
	// PhaseClaim comes before the backend, so that one of pacer's never passes for an operator's.
	PhaseClaim
	PhaseCreate
	// PhaseEvict clears a backend of what is left in it: the servers of a spare's last owner, and old check requests.
	PhaseEvict
	PhaseAdd
	PhaseEnable
	// PhaseFill puts a large set into a generation that is not in force.
	PhaseFill
	PhaseRules
	PhasePublish
	PhaseSwitch
	PhaseRoute
	PhaseUnroute
	PhaseRetire
	PhaseDestroy
	PhaseRelease
	Phases
)

// Step is a command, less what its change holds for all of its steps.
type Step struct {
	Phase Phase
	Verb  haproxy.Verb
	Key   haproxy.Key
	Value string
}

// Loss is what a change does to that which serves clients.
type Loss uint8

// The kinds of loss.
const (
	LossNone Loss = iota
	// LossGain adds a server.
	LossGain
	// LossCertain removes a server that is known to be dead, or that serves on elsewhere.
	LossCertain
	// LossForced was asked for or confirmed. The guard judges only the kinds after it.
	LossForced
	// LossExplained removes the server of a task that an update of its app has made needless.
	LossExplained
	LossFailing
	LossAbsent
	// LossService removes a service that no app has, and LossCertificate a certificate that no file has.
	LossService
	LossCertificate
)

// Change is an operation with all that it takes to guard it and to carry it out. One with no steps
// is a removal that a restart of HAProxy has already made, and that the guard has yet to judge.
type Change struct {
	haproxy.Operation
	Steps       []Step
	BackendName string
	Profile     app.Profile
	Spec        *haproxy.ServerSpec
	Cert        *haproxy.Certificate

	// isNote marks a change of an entry that is about one task or server alone.
	isNote bool
	// Urgent changes go ahead even after another change of their service has failed.
	Urgent bool
	// MayAnswer marks the removal of a task that has ended, as one that is being killed still answers.
	MayAnswer bool
	// IsUnproven marks the removal of a task that is [app.LivenessUnproven].
	IsUnproven bool
	Loss       Loss
	// Holder is the service that a route is taken from.
	Holder string
	// Successors names the units that must not have failed, such as the certificates that replace this one.
	Successors []string
	// ExpectedServers, for a change that binds a spare, names the only servers of pacer's that may be in it.
	ExpectedServers map[string]bool
	Err             error
}

// Command returns what a step of the change sends.
func (c *Change) Command(s Step) haproxy.Command {
	if s.Key != (haproxy.Key{}) {
		return haproxy.Command{Verb: s.Verb, Key: s.Key, Value: s.Value}
	}
	return haproxy.Command{Verb: s.Verb, Backend: c.BackendName, Profile: c.Profile, Server: c.Spec, Certificate: c.Cert}
}

// HasFailed is false for a removal that only waits for connections to end.
func (c *Change) HasFailed() bool { return c.Err != nil && !errors.Is(c.Err, haproxy.ErrBusy) }

// IsAboutOneServer reports whether a change leaves the service's routes, rules and backends alone.
func (c *Change) IsAboutOneServer() bool { return c.Spec != nil || c.isNote }

// IsOnSpare reports whether the change is to a spare backend.
func (c *Change) IsOnSpare() bool { return haproxy.IsSpare(c.BackendName) }

// Result is the change as users see it, with its outcome.
func (c *Change) Result() haproxy.Operation {
	op := c.Operation
	op.Draining = errors.Is(c.Err, haproxy.ErrBusy)
	if c.HasFailed() {
		op.Error = c.Err.Error()
	}
	return op
}

// Plan is the work for some services.
type Plan struct {
	Changes []*Change
	// Problems holds those of each service that has any.
	Problems map[string][]app.Problem
	// Aliases maps a service to the older name under which it is served, for want of a spare backend.
	Aliases map[string]string
	// Kept holds, by service, the servers that stay only because they answer.
	Kept map[string][]desired.KeptServer
	// Ejections is the [History.Ejected] of the next plan.
	Ejections map[string]app.Ejections
	// Moves is the [History.MovedAt] of the next plan.
	Moves map[string]time.Time
	// Expiries says when time alone will change a service's plan.
	Expiries map[string]time.Time
	// Polled holds the services whose plan is about to change with no word from anyone.
	Polled map[string]bool
}

// OnlyMovesServers reports whether changes rest on nothing but lists of servers. One that gives a server its
// traffic back does not, since another pacer may have recorded an ejection.
func OnlyMovesServers(changes []*Change) bool {
	return !slices.ContainsFunc(changes, func(c *Change) bool {
		return !c.IsAboutOneServer() || c.Op == haproxy.OpEnableServer || c.Op == haproxy.OpSetWeight
	})
}

// IsVoid reports whether a change was only there for the guard to judge.
func (c *Change) IsVoid() bool { return len(c.Steps) == 0 && c.Err == nil }

// Address is that of the change's server, or zero if it has none.
func (c *Change) Address() netip.AddrPort {
	if c.Spec == nil {
		return netip.AddrPort{}
	}
	return c.Spec.Addr
}

// rank orders the operations of a plan as they take effect.
func (c *Change) rank() Phase {
	switch {
	case c.Op == haproxy.OpAddBackend:
		return PhaseClaim
	case c.Op == haproxy.OpRemoveBackend || len(c.Steps) == 0:
		return PhaseDestroy
	case c.Steps[0].Phase == PhaseEnable:
		return PhaseAdd
	default:
		return c.Steps[0].Phase
	}
}
