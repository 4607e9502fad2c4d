package zkhealth

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// The problems that a [Monitor] reports. docs/runbook.md has the remedy for each.
const (
	// NoEnsemble is a service that names a registry when no ensemble is configured.
	NoEnsemble reconcile.Code = "zk-not-configured"
	// RegistryUnreadable is a registry whose path is invalid, or whose last read failed.
	RegistryUnreadable reconcile.Code = "zk-registry-unreadable"
	// BadRegistration is a node in a registry that is persistent or cannot be understood.
	BadRegistration reconcile.Code = "zk-bad-registration"
)

var errNoEnsemble = errors.New("no ZooKeeper is configured: start pacer with --zk, or remove the label")

// listing is what is known of a registry. The roster is the last good one, and outlives a failed read.
type listing struct {
	roster
	err error
	// session is the number of the one in which the roster was read.
	session int
	// hasHadMembers is set once any roster has.
	hasHadMembers bool
}

func (l listing) pending() bool { return l.weights == nil && l.err == nil }

func (m *Monitor) recordListing(s *subject[listing], nodes []Node, err error, changed func(app string)) {
	roster := newRoster(nodes)
	m.update(changed, func() []string {
		s.known.err = err
		if err != nil {
			return s.appIDs()
		}
		// However short the break, the ensemble may have lost its data or its other clients in it.
		if s.known.session != m.sessions && roster.lacksSomeOf(s.known.roster) {
			m.trust.beginGrace(time.Now())
		}
		s.known.roster, s.known.session = roster, m.sessions
		s.known.hasHadMembers = s.known.hasHadMembers || len(roster.weights) > 0
		return s.appIDs()
	})
}

func asksForLiveness(service reconcile.Service) bool {
	return service.Registry != "" || service.ProbeZooKeeper
}

// eligible reports whether a task may have traffic, for all that the source says. No other task is amended.
func eligible(task reconcile.Task) bool {
	return task.State == reconcile.Serving || task.State == reconcile.Unknown || task.State == reconcile.Presumed || isDoubted(task)
}

// isDoubted reports whether a task keeps its traffic only for as long as HAProxy finds that it answers.
func isDoubted(task reconcile.Task) bool {
	return task.State == reconcile.Suspect || task.State == reconcile.Unreachable
}

// lower gives a task a new state, unless that only says less than is known against it already.
func lower(task *reconcile.Task, state reconcile.TaskState, reason string) {
	if state != reconcile.Unknown || !isDoubted(*task) {
		task.State, task.Reason = state, reason
	}
}

// Judge implements [reconcile.Liveness]. It only ever lowers a task's standing.
func (m *Monitor) Judge(app reconcile.App) reconcile.App {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.ContainsFunc(app.Services, asksForLiveness) {
		m.follow(app.ID, nil, nil)
		return app
	}

	paths, targets := map[string]bool{}, map[target]bool{}
	for _, service := range app.Services {
		if service.Registry != "" && m.hasEnsemble() {
			paths[service.Registry] = true
		}
		for _, task := range service.Tasks {
			if service.ProbeZooKeeper && eligible(task) && task.Addr.IsValid() {
				targets[target{task.Addr, task.Host}] = true
			}
		}
	}
	m.follow(app.ID, paths, targets)

	app.Services, app.Problems = slices.Clone(app.Services), slices.Clip(app.Problems)
	for i := range app.Services {
		service := &app.Services[i]
		service.Tasks = slices.Clone(service.Tasks)
		if service.ProbeZooKeeper {
			m.judgeProbes(service.Tasks)
		}
		if service.Registry != "" {
			known := listing{err: errNoEnsemble}
			if m.hasEnsemble() {
				known = m.registries.byKey[service.Registry].known
			}
			path := m.config.Ensemble.Chroot + service.Registry
			known.judge(service.Tasks, path)
			app.Problems = append(app.Problems, known.problems(app.ID, path)...)
		}
	}
	return app
}

func (m *Monitor) follow(app string, paths map[string]bool, targets map[target]bool) {
	registries, probes := m.registries.set(app, paths), m.probes.set(app, targets)
	if registries || probes {
		m.notifySettle()
		m.wake.Raise()
	}
}

func (m *Monitor) judgeProbes(tasks []reconcile.Task) {
	for i, task := range tasks {
		var known health
		if s := m.probes.byKey[target{task.Addr, task.Host}]; s != nil {
			known = s.known
		}
		if state, reason := known.verdict(); eligible(task) && state != reconcile.Serving {
			lower(&tasks[i], state, reason)
			if known.pending() && task.Addr.IsValid() {
				tasks[i].Liveness = reconcile.LivenessAwaited
			}
		}
	}
}

func (l listing) judge(tasks []reconcile.Task, path string) {
	for i := range tasks {
		task := &tasks[i]
		if !eligible(*task) {
			continue
		}
		weight, found := l.find(*task)
		if found && weight != noWeight {
			task.Weight = weight
		}
		switch {
		case l.pending():
			task.Liveness = reconcile.LivenessAwaited
			lower(task, reconcile.Unknown, "its registry "+path+" has not been read")
		case l.err != nil:
			// The last roster is better than none, but another pacer may have given HAProxy a newer one.
			task.Liveness = reconcile.LivenessUnread
			if !found {
				lower(task, reconcile.Unknown, "its registry "+path+" cannot be read")
			} else if task.State == reconcile.Serving {
				task.State, task.Reason = reconcile.Presumed, "its registry "+path+" cannot be read"
			}
		case !found:
			task.State, task.Reason = reconcile.Missing, "it is not registered at "+path
			if !l.hasHadMembers {
				task.Liveness = reconcile.LivenessUnproven
			}
		}
	}
}

func (l listing) problems(app, path string) []reconcile.Problem {
	var problems []reconcile.Problem
	if l.err != nil {
		code := RegistryUnreadable
		if errors.Is(l.err, errNoEnsemble) {
			code = NoEnsemble
		}
		message := fmt.Sprintf("the registry %.200q cannot be read: %v", path, l.err)
		problems = append(problems, reconcile.Problem{App: app, Code: code, Message: message})
	}
	if l.ignored != "" {
		message := fmt.Sprintf("in the registry %q, %s: have its owner register an ephemeral node, or delete it", path, l.ignored)
		problems = append(problems, reconcile.Problem{App: app, Code: BadRegistration, Message: message})
	}
	return problems
}
