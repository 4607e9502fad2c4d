package reconcile

import (
	"errors"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

// phase orders the commands of a pass. A pacer that is killed between any two commands leaves a
// state that is safe, and that the next pass completes.
type phase uint8

const (
	// phaseRevoke takes away access that must not outlast a failure later in the pass.
	phaseRevoke phase = iota
	// phaseClaim comes before the backend, so that one of pacer's never passes for an operator's.
	phaseClaim
	phaseCreate
	// phaseEvict clears a backend of what is left in it: the servers of a spare's last owner, and old check requests.
	phaseEvict
	phaseAdd
	phaseEnable
	phaseAllow
	phaseRules
	phasePublish
	phaseSwitch
	phaseRoute
	phaseUnroute
	phaseRetire
	phaseDestroy
	phaseRelease
	phases
)

// step is a command, less what its change holds for all of its steps.
type step struct {
	phase phase
	verb  haproxy.Verb
	key   haproxy.Key
	value string
}

// loss is what a change does to that which serves clients.
type loss uint8

const (
	lossNone loss = iota
	// lossGain adds a server.
	lossGain
	// lossCertain removes a server that is known to be dead, or that serves on elsewhere.
	lossCertain
	// lossForced was asked for or confirmed. The guard judges only the kinds after it.
	lossForced
	// lossExplained removes the server of a task that an update of its app has made needless.
	lossExplained
	lossFailing
	lossAbsent
	// lossService removes a service that no app has, and lossCertificate a certificate that no file has.
	lossService
	lossCertificate
)

// change is an operation with all that it takes to guard it and to carry it out. One with no steps
// is a removal that a restart of HAProxy has already made, and that the guard has yet to judge.
type change struct {
	haproxy.Operation
	steps       []step
	backend     string
	profile     app.Profile
	server      *haproxy.ServerSpec
	certificate *haproxy.Certificate

	// isNote marks a change of an entry that is about one task or server alone.
	isNote bool
	// urgent changes go ahead even after another change of their service has failed.
	urgent bool
	// mayAnswer marks the removal of a task that has ended, as one that is being killed still answers.
	mayAnswer bool
	// isUnproven marks the removal of a task that is [app.LivenessUnproven].
	isUnproven bool
	loss       loss
	// holder is the service that a route is taken from.
	holder string
	// successors names the units whose certificates must be there before this one is removed.
	successors []string
	// residents, for a change that binds a spare, names the only servers of pacer's that may be in it.
	residents map[string]bool
	err       error
}

func (c *change) command(s step) haproxy.Command {
	if s.key != (haproxy.Key{}) {
		return haproxy.Command{Verb: s.verb, Key: s.key, Value: s.value}
	}
	return haproxy.Command{Verb: s.verb, Backend: c.backend, Profile: c.profile, Server: c.server, Certificate: c.certificate}
}

func (c *change) hasFailed() bool { return c.err != nil && !errors.Is(c.err, haproxy.ErrBusy) }

// isAboutOneServer reports whether a change leaves the service's routes, rules and backends alone.
func (c *change) isAboutOneServer() bool { return c.server != nil || c.isNote }

func (c *change) isOnSpare() bool { return haproxy.IsSpare(c.backend) }

// operation is the change as users see it, with its outcome.
func (c *change) operation() haproxy.Operation {
	op := c.Operation
	if op.Draining = errors.Is(c.err, haproxy.ErrBusy); c.hasFailed() {
		op.Error = c.err.Error()
	}
	return op
}

func operations(changes []*change) []haproxy.Operation {
	ops := make([]haproxy.Operation, len(changes))
	for i, c := range changes {
		ops[i] = c.operation()
	}
	return ops
}

// plan is the work for some services.
type plan struct {
	changes []*change
	// problems holds those of each service that has any.
	problems map[string][]app.Problem
	// aliases maps a service to the older name under which it is served, for want of a spare backend.
	aliases map[string]string
	// kept holds, by service, the servers that stay only because they answer.
	kept map[string][]desired.KeptServer
	// moves is the [history.movedAt] of the next plan.
	moves map[string]time.Time
	// expiries says when time alone will change a service's plan.
	expiries map[string]time.Time
	// polled holds the services whose plan is about to change with no word from anyone.
	polled map[string]bool
}

// onlyMovesServers reports whether changes rest on nothing but lists of servers.
func onlyMovesServers(changes []*change) bool {
	return !slices.ContainsFunc(changes, func(c *change) bool { return !c.isAboutOneServer() })
}

// isVoid reports whether a change was only there for the guard to judge.
func (c *change) isVoid() bool { return len(c.steps) == 0 && c.err == nil }
