package zkhealth

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// The problems that a [Monitor] reports. docs/runbook.md has the remedy for each.
const (
	// NoEnsemble is a service that names a registry when no ensemble is configured.
	NoEnsemble app.Code = "zk-not-configured"
	// RegistryUnreadable is a registry whose path is invalid, or whose last read failed.
	RegistryUnreadable app.Code = "zk-registry-unreadable"
	// BadRegistration is a node in a registry that is persistent or cannot be understood.
	BadRegistration app.Code = "zk-bad-registration"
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

func asksForLiveness(service app.Service) bool {
	return service.Registry != "" || service.ProbeZooKeeper
}

// eligible reports whether a task may have traffic, for all that the source says. No other task is amended.
func eligible(task app.Task) bool {
	return task.State == app.Serving || task.State == app.Unknown || task.State == app.Presumed || isDoubted(task)
}

// isDoubted reports whether a task keeps its traffic only for as long as HAProxy finds that it answers.
func isDoubted(task app.Task) bool {
	return task.State == app.Suspect || task.State == app.Unreachable
}

// lower gives a task a new state, unless that only says less than is known against it already.
func lower(task *app.Task, state app.TaskState, reason string) {
	if state != app.Unknown || !isDoubted(*task) {
		task.State, task.Reason = state, reason
	}
}

// Judge implements [app.Liveness]. It only ever lowers a task's standing.
func (m *Monitor) Judge(app app.App) app.App {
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

func (m *Monitor) judgeProbes(tasks []app.Task) {
	for i, task := range tasks {
		var known health
		if s := m.probes.byKey[target{task.Addr, task.Host}]; s != nil {
			known = s.known
		}
		if state, reason := known.verdict(); eligible(task) && state != app.Serving {
			lower(&tasks[i], state, reason)
			if known.pending() && task.Addr.IsValid() {
				tasks[i].Liveness = app.LivenessAwaited
			}
		}
	}
}

func (l listing) judge(tasks []app.Task, path string) {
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
			task.Liveness = app.LivenessAwaited
			lower(task, app.Unknown, "its registry "+path+" has not been read")
		case l.err != nil:
			// The last roster is better than none, but another pacer may have given HAProxy a newer one.
			task.Liveness = app.LivenessUnread
			if !found {
				lower(task, app.Unknown, "its registry "+path+" cannot be read")
			} else if task.State == app.Serving {
				task.State, task.Reason = app.Presumed, "its registry "+path+" cannot be read"
			}
		case !found:
			task.State, task.Reason = app.Missing, "it is not registered at "+path
			if !l.hasHadMembers {
				task.Liveness = app.LivenessUnproven
			}
		}
	}
}

func (l listing) problems(id, path string) []app.Problem {
	var problems []app.Problem
	if l.err != nil {
		code := RegistryUnreadable
		if errors.Is(l.err, errNoEnsemble) {
			code = NoEnsemble
		}
		message := fmt.Sprintf("the registry %.200q cannot be read: %v", path, l.err)
		problems = append(problems, app.Problem{App: id, Code: code, Message: message})
	}
	if l.ignored != "" {
		message := fmt.Sprintf("in the registry %q, %s: have its owner register an ephemeral node, or delete it", path, l.ignored)
		problems = append(problems, app.Problem{App: id, Code: BadRegistration, Message: message})
	}
	return problems
}
