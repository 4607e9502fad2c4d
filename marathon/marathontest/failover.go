package marathontest

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// coldTime is how long a new leader lists neither deployments nor the results of its own checks.
const coldTime = 300 * time.Millisecond

// Elect makes a node the leader. That ends all event streams, apart from those of a leader that hangs.
// The new leader is cold at first. To keep its health results away for longer, see [Server.LoseHealth].
func (s *Server) Elect(node int) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.isCold.Store(true)
	s.renderAll()
	s.leader.Store(s.nodes[node])
	s.closeStreams(func(sub *stream) bool {
		fault, _ := sub.leader.state()
		return fault != Hang
	})
	s.tasks.Go(func() {
		s.sleep(coldTime)
		s.warmUp()
	})
}

// warmUp resumes the deployments and the health checks, and announces both.
func (s *Server) warmUp() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.isCold.Store(false)
	s.renderAll()
	for _, e := range s.snapshot() {
		if e.app.Deploying {
			s.announceDeployment(e, "deployment_info", "Restart")
		}
		for _, t := range e.tasks {
			hasOwnCheck := slices.ContainsFunc(t.revision.app.HealthChecks, func(c HealthCheck) bool { return !c.byMesos() })
			if hasOwnCheck && t.State == Running && !e.app.Pod && !s.healthLost {
				s.announceHealth(t, Unreported)
			}
		}
	}
}

// LoseHealth sets whether health and readiness results are missing, as they are on a new leader.
// Results of checks that Mesos runs survive. No event is sent.
func (s *Server) LoseHealth(lost bool) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.healthLost = lost
	s.renderAll()
}

func (s *Server) lacksResults() bool { return s.healthLost || s.isCold.Load() }

func (s *Server) renderAll() {
	for _, old := range s.snapshot() {
		s.storeWithTasks(old, old.tasks)
	}
}

// storeWithTasks renders an app afresh with some tasks, and sends no event.
func (s *Server) storeWithTasks(old *entry, tasks []*taskEntry) {
	e := *old
	e.tasks, e.app.Tasks = nil, nil
	for _, t := range tasks {
		again := *t
		again.json = s.renderTask(&again)
		e.tasks, e.app.Tasks = append(e.tasks, &again), append(e.app.Tasks, t.Task)
	}
	e.head = s.renderHead(&e)
	s.store(&e)
}

// StartStandby notes every app's tasks, as a standby of Marathon 0.7.5 does when it starts. The function
// that it returns lists those tasks in place of the present ones, as that standby does once it leads.
func (s *Server) StartStandby() (listStaleTasks func()) {
	atStart := s.snapshot()
	return func() {
		s.changing.Lock()
		defer s.changing.Unlock()
		for _, old := range atStart {
			now := s.lookUp(old.app.ID)
			if now == nil {
				continue
			}
			var tasks []*taskEntry
			for _, t := range old.tasks {
				stale := *t
				if !slices.ContainsFunc(now.tasks, func(live *taskEntry) bool { return live.ID == t.ID }) {
					stale.Health = Unhealthy
				}
				tasks = append(tasks, &stale)
			}
			s.storeWithTasks(now, tasks)
		}
	}
}

// proxyFault returns what a standby makes of its leader's fault. A request that it has passed on to a
// leader that hangs goes on waiting for that one, whoever is elected meanwhile.
func (s *Server) proxyFault(r *http.Request, n *node) Fault {
	leader := s.leader.Load()
	isRedirected := s.options.Version == Version1_11 && strings.HasSuffix(r.URL.Path, "/v2/events")
	if leader == n || isRedirected {
		return NoFault
	}
	fault, changed := leader.state()
	for ; fault == Hang; fault, changed = leader.state() {
		s.await(r, changed)
	}
	switch {
	case fault != Down:
		return NoFault
	case s.options.Version == Version0_7:
		return EmptyBody
	default:
		return BadGateway
	}
}
