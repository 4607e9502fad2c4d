package reconcile

import (
	"net/netip"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/outlier"
)

// judgement compares the tasks of each app of one service, and then its apps.
type judgement struct {
	service *desired.Service
	known   app.Ejections
	// servers has the names of those that are up, and samples their traffic.
	servers map[netip.AddrPort]string
	samples map[string][]app.Tally
	// isPinned is set if each client keeps to one task. One client's bad requests then look like a bad task.
	isPinned bool
	now      time.Time
}

func (j *judgement) mayEject(m *desired.Member) bool {
	if m.Eject != nil {
		return *m.Eject
	}
	return !j.isPinned
}

// samplesOf is nil for a task that is not up.
func (j *judgement) samplesOf(task *app.Task) []app.Tally {
	if !task.MayServe() {
		return nil
	}
	return j.samples[j.servers[task.Addr]]
}

// lastEjection is zero for a task that has had none lately.
func (j *judgement) lastEjection(task *app.Task) app.Ejection {
	if len(j.known) > 0 && j.known[task.Addr.String()].IsOf(task) {
		return j.known[task.Addr.String()]
	}
	return app.Ejection{}
}

func (j *judgement) judgeTasks(m *desired.Member) (found []app.Ejection) {
	if !j.mayEject(m) {
		return nil
	}
	var tasks []*app.Task
	var candidates []outlier.Candidate
	out := 0
	for i := range m.Tasks {
		task := &m.Tasks[i]
		last, samples := j.lastEjection(task), j.samplesOf(task)
		isDue := last.Until.After(j.now)
		if isDue && samples == nil && last.IsInForce {
			out++
		}
		if samples != nil {
			tasks, candidates = append(tasks, task), append(candidates, outlier.Candidate{Samples: samples, IsOnTrial: isOnTrial(last, j.now), IsExempt: isDue})
		}
	}
	for _, finding := range outlier.Find(candidates) {
		if out+len(found) >= outlier.MostEjected(out+len(tasks)) {
			break
		}
		task := tasks[finding.Candidate]
		e := j.newEjection(m, finding)
		e.Task, e.Address, e.Count = task.ID, task.Addr, j.lastEjection(task).Count+1
		e.Until = j.now.Add(outlier.Wait(e.Count))
		found = append(found, e)
		delete(j.samples, j.servers[task.Addr])
	}
	return found
}

// judgeCanaries returns at most one, so that the others are compared again without it.
func (j *judgement) judgeCanaries() []app.Ejection {
	members := j.service.Members
	if !j.service.Canary {
		return nil
	}
	candidates := make([]outlier.Candidate, len(members))
	for i := range members {
		m := &members[i]
		candidates[i].IsExempt = !m.IsCanary || !j.mayEject(m)
		for n := range m.Tasks {
			// A new definition must not be blamed for the tasks that it is replacing.
			if task := &m.Tasks[n]; !m.IsCanary || !task.IsOutdated {
				candidates[i].Samples = app.AddSeries(candidates[i].Samples, j.samplesOf(task))
			}
		}
	}
	findings := outlier.Find(candidates)
	if findings == nil {
		return nil
	}
	m := &members[findings[0].Candidate]
	e := j.newEjection(m, findings[0])
	e.DefinedAt, e.SharedAt = m.Deployment.DefinedAt, m.Deployment.SharedAt
	for _, task := range m.Tasks {
		delete(j.samples, j.servers[task.Addr])
	}
	return []app.Ejection{e}
}

func (j *judgement) newEjection(m *desired.Member, finding outlier.Finding) app.Ejection {
	return app.Ejection{Service: j.service.Name, App: m.App, Since: j.now, Count: 1, Own: finding.Own, Others: finding.Others}
}
