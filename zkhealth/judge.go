package zkhealth

import (
	"errors"
	"fmt"
	"slices"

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
}

func (l listing) pending() bool { return l.weights == nil && l.err == nil }

func (m *Monitor) recordListing(s *subject[listing], nodes []Node, err error, changed func(app string)) {
	roster := newRoster(nodes)
	m.update(changed, func() []string {
		if s.known.err = err; err == nil {
			s.known.roster = roster
		}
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
	if m.hasEnsemble() {
		m.drains.track(app.ID, len(app.Services) > 0)
	}
	return m.drains.inForce.Apply(m.judgeLiveness(app))
}

// judgeLiveness applies the registries and probes that the app's services ask for.
func (m *Monitor) judgeLiveness(app reconcile.App) reconcile.App {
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
		}
	}
}

func (l listing) judge(tasks []reconcile.Task, path string) {
	for i := range tasks {
		task := &tasks[i]
		if !eligible(*task) {
			continue
		}
		switch weight, found := l.find(*task); {
		case l.weights == nil:
			lower(task, reconcile.Unknown, "its registry "+path+" has not been read")
		case !found:
			task.State, task.Reason = reconcile.Missing, "it is not registered at "+path
		case weight != noWeight:
			task.Weight = weight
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
