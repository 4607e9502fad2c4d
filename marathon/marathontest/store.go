package marathontest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// entry is an app as it is served. It never changes, so replies are written without a lock.
type entry struct {
	app App
	// revisions are all the app's versions, the newest last.
	revisions []*revision
	tasks     []*taskEntry
	// head is the app's JSON, up to the bracket that opens its list of tasks.
	head []byte
	// raw, if set, is served in place of it all.
	raw []byte
	// scheduled is set if a scheduler runs the app, and deployment is then the id of any that holds it.
	scheduled  bool
	deployment string
}

// revision is one version of an app's definition.
type revision struct {
	app                             App
	version, configuredAt, scaledAt time.Time
	upgrade                         UpgradeStrategy
	dependencies                    []string
}

func newRevision(app App, at time.Time) *revision {
	app.Tasks = nil
	return &revision{app: app, version: at, configuredAt: at, scaledAt: at, upgrade: UpgradeStrategy{1, 1}}
}

// versionAfter returns the time of a new version. Versions have milliseconds, and must differ.
func (s *Server) versionAfter(last time.Time) time.Time {
	if s.lastPlanned.After(last) {
		last = s.lastPlanned
	}
	if now := time.Now().Truncate(time.Millisecond); now.After(last) {
		return now
	}
	return last.Add(time.Millisecond)
}

type taskEntry struct {
	Task
	revision *revision
	json     []byte
	// stagedAt and result are set only for a scheduler's task.
	stagedAt time.Time
	result   *healthResult
}

func (e *entry) newest() *revision { return e.revisions[len(e.revisions)-1] }

// Put creates or replaces an app or pod, and announces each difference as Marathon would. A task
// that is left out has been killed.
func (s *Server) Put(app App) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.put(app.clone())
}

// Update changes an app or pod, which must exist.
func (s *Server) Update(id string, change func(*App)) {
	s.changing.Lock()
	defer s.changing.Unlock()
	app, ok := s.Get(id)
	if !ok {
		panic("marathontest: no app " + id)
	}
	change(&app)
	s.put(app.clone())
}

// PutTask adds a task to an app, or replaces the one with its id.
func (s *Server) PutTask(app string, task Task) {
	s.Update(app, func(a *App) {
		if i := slices.IndexFunc(a.Tasks, func(t Task) bool { return t.ID == task.ID }); i >= 0 {
			a.Tasks[i] = task
		} else {
			a.Tasks = append(a.Tasks, task)
		}
	})
}

// KillTask removes a task from an app.
func (s *Server) KillTask(app, task string) {
	s.Update(app, func(a *App) { a.Tasks = slices.DeleteFunc(a.Tasks, func(t Task) bool { return t.ID == task }) })
}

// GiveNotice announces that a task is to be killed, as Marathon does from 1.8 on. The task stays listed as it is.
func (s *Server) GiveNotice(app, task string) {
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, t := range s.lookUp(app).tasks {
		if t.ID == task {
			s.announceCondition(t, t.State)
		}
	}
}

// Get returns a copy of an app or pod, with its tasks' defaults filled in.
func (s *Server) Get(id string) (App, bool) {
	e := s.lookUp(id)
	if e == nil {
		return App{}, false
	}
	return e.app.clone(), true
}

// VersionOf returns the newest version of an app or pod, which must exist.
func (s *Server) VersionOf(id string) string { return stamp(s.lookUp(id).newest().version) }

// Delete removes an app or pod, and kills its tasks.
func (s *Server) Delete(id string) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if e := s.lookUp(id); e != nil {
		s.remove(e.app.ID)
		s.announceDeletion(e)
	}
}

// Corrupt serves any text as an existing app's JSON until the app is next put, and announces it.
func (s *Server) Corrupt(id, text string) {
	s.changing.Lock()
	defer s.changing.Unlock()
	e := *s.lookUp(id)
	e.raw = []byte(text)
	s.store(&e)
	s.announceDeployment(&e, "deployment_info", "Restart")
}

func (s *Server) put(app App) {
	app.ID = absolute(app.ID)
	old := s.lookUp(app.ID)
	e := &entry{app: app, tasks: make([]*taskEntry, len(app.Tasks))}
	before := map[string]*taskEntry{}
	if old != nil {
		e.revisions, before = old.revisions, make(map[string]*taskEntry, len(old.tasks))
		for _, t := range old.tasks {
			before[t.ID] = t
		}
	}
	action := s.revise(e, old)

	var changes []taskChange
	for i := range app.Tasks {
		t := &app.Tasks[i]
		if t.ID == "" {
			t.ID = s.newTaskID(&app)
		}
		t.State = cmp.Or(t.State, Running)
		was := before[t.ID]
		delete(before, t.ID)
		started := e.newest()
		if was != nil {
			started, t.StartedAt = was.revision, cmp.Or(t.StartedAt, was.StartedAt)
		} else if t.StartedAt.IsZero() {
			t.StartedAt = time.Now()
		}
		if e.tasks[i] = was; was == nil || !was.equal(t) {
			e.tasks[i] = s.newTaskEntry(*t, started)
			changes = append(changes, taskChange{was, e.tasks[i]})
		}
	}
	for _, killed := range before {
		changes = append(changes, taskChange{was: killed})
	}
	e.head = s.renderHead(e)
	s.store(e)
	s.announce(old, e, action, changes)
}

// revise gives e a new version if it needs one, and returns the deployment's action.
func (s *Server) revise(e, old *entry) string {
	action := "Scale"
	switch {
	case old == nil:
		action = "Start"
	case !old.app.sameConfiguration(&e.app):
		action = "Restart"
	case old.app.Instances == e.app.Instances && (old.app.Deploying || !e.app.Deploying):
		return ""
	}
	var last time.Time
	if old != nil {
		last = old.newest().version
	}
	r := newRevision(e.app, s.versionAfter(last))
	if action == "Scale" {
		r.configuredAt = old.newest().configuredAt
	}
	e.revisions = append(e.revisions, r)
	return action
}

func (s *Server) newTaskEntry(t Task, started *revision) *taskEntry {
	e := &taskEntry{Task: t, revision: started}
	e.json = s.renderTask(e)
	return e
}

func (s *Server) newTaskID(app *App) string {
	s.serial++
	name, uuid := strings.ReplaceAll(app.ID[1:], "/", "_"), fmt.Sprintf("%08x-0000-11e9-8000-000000000000", s.serial)
	switch {
	case app.Pod:
		return name + ".instance-" + uuid + "." + podContainer
	case s.options.Version == Version1_11:
		return name + ".instance-" + uuid + "._app.1"
	default:
		return name + "." + uuid
	}
}

func absolute(id string) string { return "/" + strings.TrimPrefix(id, "/") }

func (s *Server) lookUp(id string) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.index[absolute(id)]; ok {
		return s.entries[i]
	}
	return nil
}

func (s *Server) store(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.index[e.app.ID]; ok {
		s.entries[i] = e
		return
	}
	s.index[e.app.ID] = len(s.entries)
	s.entries = append(s.entries, e)
}

func (s *Server) remove(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, ok := s.index[id]
	if !ok {
		return
	}
	last := len(s.entries) - 1
	s.entries[i] = s.entries[last]
	s.index[s.entries[i].app.ID] = i
	s.entries = slices.Delete(s.entries, last, last+1)
	delete(s.index, id)
}

// setDeployment stores a deployment's item of /v2/deployments, or removes it if status is nil.
func (s *Server) setDeployment(id string, status []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deployments[id] = status; status == nil {
		delete(s.deployments, id)
	}
}

func (s *Server) snapshot() []*entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.entries)
}
