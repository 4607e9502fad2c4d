package feed

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// EndingMemory is how long the end of a task or app is remembered: longer than any read can take.
const EndingMemory = 2 * time.Minute

// Sequence numbers events and the starts of reads. What started later is believed over what started
// earlier, whichever of the two answers first.
type Sequence uint64

// ownApp marks the liveness's own apps, which no read of the source can replace.
const ownApp = ^Sequence(0)

// catalog holds the last good word on every app, and turns changes of apps into changes of services.
type catalog struct {
	settings Settings
	// sink is updated under the lock, so that updates arrive in order.
	sink sink
	// onProblems, if set, hears of an app's problems before and after each change to it.
	onProblems func(last, now []app.Problem)
	counter    atomic.Uint64

	mu   sync.Mutex
	apps map[string]*record
	// listed is the start of the last full list.
	listed Sequence
	// endings holds the tasks that were reported dead, and deleted the apps that a later read did not find.
	endings, deleted map[string]ending
	// definedBy lists the apps that use each service name.
	definedBy map[string][]string
	// told holds, by app, what events have told of tasks since the last read began.
	told map[string][]toldTasks
	// rechecks holds the apps that ask to be read again, and deploying those that a deployment holds.
	rechecks, deploying map[string]bool
	known               desired.Evidence
	// overrides has those in force, and labels the labels among them by app.
	overrides app.KnownOverrides
	labels    map[string]app.Overrides
	// relabelled holds the apps whose labels have changed since the source was last asked for them.
	relabelled map[string]bool
	// count leaves out the liveness's own apps.
	count census
	// lastList counts the last full list. If that is empty or has no task, a single read says nothing of the rest.
	lastList census
	// hasListFailed is about the last one, and isSilent is set while the source shows no sign of life.
	hasListFailed, isSilent bool
	// podFailures counts the lists in a row that have failed to get the pods.
	podFailures int
}

type record struct {
	// raw is the source's word, and judged what the operators' labels and the liveness have made of it.
	raw, judged app.App
	read        Sequence
}

type ending struct {
	heard Sequence
	at    time.Time
}

func newCatalog(settings Settings, sink sink) *catalog {
	return &catalog{
		settings: settings, sink: sink, apps: map[string]*record{}, endings: map[string]ending{}, deleted: map[string]ending{},
		definedBy: map[string][]string{}, rechecks: map[string]bool{},
		told: map[string][]toldTasks{}, deploying: map[string]bool{}, overrides: desired.New().Overrides,
	}
}

// Next must be called before a read starts.
func (c *catalog) Next() Sequence { return Sequence(c.counter.Add(1)) }

// edit makes some changes as one, so that the guard sees a mass removal whole. It returns the services that have changed.
func (c *catalog) edit(since time.Time, change func(u *desired.Update)) map[string]*desired.Service {
	c.mu.Lock()
	defer c.mu.Unlock()
	u := desired.NewUpdate()
	change(u)
	c.merge(u)
	c.sink.Update(*u, since)
	return u.Services
}

// merge fills in the services that an update names, as they are now.
func (c *catalog) merge(u *desired.Update) {
	for name := range u.Services {
		var definitions []desired.Definition
		for _, id := range c.definedBy[name] {
			app := &c.apps[id].judged
			definitions = append(definitions, desired.Definition{App: id, Service: serviceNamed(*app, name), Unreadable: app.Unreadable, Instances: app.Instances, Update: app.Update})
		}
		u.Services[name] = desired.Merge(definitions, c.overrides.Overrides)
	}
}

// putApp takes in the read of one app. A nil app does not exist.
func (c *catalog) putApp(id string, a *app.App, read Sequence, since time.Time) {
	if a != nil {
		a = new(app.Validate(*a))
	}
	c.edit(since, func(u *desired.Update) {
		c.accept(u, id, a, read)
		if a == nil && c.apps[id] == nil {
			u.Described[id] = true
		}
	})
}

// putList takes in a full list. The apps are compared one by one, so that events can pass meanwhile.
func (c *catalog) putList(list app.List, read Sequence, began, since time.Time) {
	listed := make(map[string]bool, len(list.Apps))
	var changed []app.App
	var count census
	for _, a := range list.Apps {
		a = app.Validate(a)
		if !c.confirm(a, read) {
			changed = append(changed, a)
		}
		listed[a.ID] = true
		count.add(a, 1)
	}
	c.edit(since, func(u *desired.Update) {
		for i := range changed {
			c.accept(u, changed[i].ID, &changed[i], read)
		}
		for id, r := range c.apps {
			if mayBeLeftOut := r.raw.IsPod && list.PodsError != nil; !listed[id] && !mayBeLeftOut {
				c.accept(u, id, nil, read)
			}
		}
		c.listed, c.lastList, c.known.ListedAt = read, count, began
		c.hasListFailed = false
		c.notePods(list)
		if c.known.SteadySince.IsZero() {
			c.known.SteadySince = began
		}
	})
}

// confirm reports whether the catalog already says what a read does, or something newer.
func (c *catalog) confirm(a app.App, read Sequence) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.apps[a.ID]
	if r == nil || r.read < read && !app.Equal(r.raw, a) {
		return false
	}
	r.read = max(r.read, read)
	c.noteRechecks(r.raw)
	return true
}

func (c *catalog) noteRechecks(app app.App) {
	if app.Recheck {
		c.rechecks[app.ID] = true
	}
	if app.Deploying {
		c.deploying[app.ID] = true
	}
}

// accept takes in one app of a read, unless a later read has been quicker.
func (c *catalog) accept(u *desired.Update, id string, app *app.App, read Sequence) {
	r := c.apps[id]
	isPod := app != nil && app.IsPod || r != nil && r.raw.IsPod
	isListedSince := c.listed > read && (!isPod || c.known.Pods == desired.PodsListed)
	if r != nil && r.read > read || c.deleted[id].heard > read || isListedSince {
		return
	}
	if app == nil {
		c.deleted[id] = ending{read, time.Now()}
	} else {
		// A read that was in flight must not undo what was heard meanwhile.
		app = new(c.withToldSince(*app, read))
		ended := withEnded(*app, func(task string) bool { return c.endings[task].heard > read })
		// The first list has no earlier word to fall back on, so it keeps an app's last tasks until the read that their end has queued.
		if c.listed > 0 || hasServingTask(ended) || !hasServingTask(*app) {
			app = &ended
		}
		if !app.Unreadable {
			u.Described[id] = true
		}
	}
	c.replace(u, id, app, read)
}

func hasServingTask(a app.App) bool {
	return slices.ContainsFunc(a.Services, func(s app.Service) bool {
		return slices.ContainsFunc(s.Tasks, func(t app.Task) bool { return t.State == app.Serving })
	})
}

// replace swaps an app's record, and names in u the services that this changes.
func (c *catalog) replace(u *desired.Update, id string, raw *app.App, read Sequence) {
	var last, next app.App
	if r := c.apps[id]; r != nil {
		last = r.judged
		if r.read != ownApp {
			c.count.add(r.judged, -1)
		}
	}
	delete(c.rechecks, id)
	delete(c.deploying, id)
	if raw == nil {
		c.settings.Liveness.Judge(app.App{ID: id})
		delete(c.apps, id)
	} else {
		next = app.WithDirectServices(c.settings.Liveness.Judge(c.relabel(*raw)))
		c.apps[id] = &record{raw: *raw, judged: next, read: read}
		if read != ownApp {
			c.count.add(next, 1)
		}
		c.noteRechecks(*raw)
	}
	if raw == nil {
		u.Apps[id] = nil
	} else if !desired.HaveOneSummary(last, next) {
		u.Apps[id] = desired.SummaryOf(next)
	}
	if c.onProblems != nil && len(next.Problems) > 0 {
		c.onProblems(last.Problems, next.Problems)
	}

	differs := last.Unreadable != next.Unreadable || last.Instances != next.Instances || last.Update != next.Update
	for _, s := range last.Services {
		successor := serviceNamed(next, s.Name)
		if successor == nil {
			c.definedBy[s.Name] = slices.DeleteFunc(c.definedBy[s.Name], func(other string) bool { return other == id })
			if len(c.definedBy[s.Name]) == 0 {
				delete(c.definedBy, s.Name)
			}
		}
		if successor == nil || differs || !app.EqualServices(s, *successor) {
			u.Services[s.Name] = nil
		}
	}
	for _, s := range next.Services {
		if serviceNamed(last, s.Name) == nil {
			c.definedBy[s.Name] = append(c.definedBy[s.Name], id)
			u.Services[s.Name] = nil
		}
	}
}

func serviceNamed(a app.App, name string) *app.Service {
	if at := slices.IndexFunc(a.Services, func(s app.Service) bool { return s.Name == name }); at >= 0 {
		return &a.Services[at]
	}
	return nil
}

// rejudge asks the liveness again about some apps, for its own, and for the overrides.
func (c *catalog) rejudge(ids []string, since time.Time) {
	own, known := c.settings.Liveness.Apps(), c.settings.Liveness.Overrides()
	c.edit(since, func(u *desired.Update) {
		c.putOverrides(u, known, nil)
		for _, id := range ids {
			c.refresh(u, id)
		}
		for _, a := range own {
			c.replace(u, a.ID, new(app.Validate(a)), ownApp)
		}
	})
}

// refresh judges the source's last word on an app again, if there is any.
func (c *catalog) refresh(u *desired.Update, id string) {
	if r := c.apps[id]; r != nil {
		c.replace(u, id, &r.raw, r.read)
	}
}

// servicesAwaiting takes the apps that are to be read, each with the time of its oldest event, and
// returns the same by service. The [app.GlobalScope] stands for all, as an app that is new may join any deployment group.
func (c *catalog) servicesAwaiting(unread map[string]time.Time) map[string]time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	oldest := map[string]time.Time{}
	for id, since := range unread {
		r := c.apps[id]
		if r == nil {
			oldest[app.GlobalScope] = order.Earliest(oldest[app.GlobalScope], since)
			continue
		}
		for _, s := range r.judged.Services {
			oldest[s.Name] = order.Earliest(oldest[s.Name], since)
		}
	}
	return oldest
}

// tidy forgets old news. It returns the apps that ask to be read again, and those that a deployment holds.
func (c *catalog) tidy() (rechecks, deploying []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isOld := func(_ string, e ending) bool { return time.Since(e.at) > EndingMemory }
	maps.DeleteFunc(c.endings, isOld)
	maps.DeleteFunc(c.deleted, isOld)
	maps.DeleteFunc(c.told, func(id string, told []toldTasks) bool { return isOld(id, told[len(told)-1].ending) })
	return slices.Sorted(maps.Keys(c.rechecks)), slices.Sorted(maps.Keys(c.deploying))
}

// noteAppFailure stops the rechecks of an app until it has been listed again.
func (c *catalog) noteAppFailure(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.rechecks, id)
	delete(c.deploying, id)
}

// Apps returns every app, in order of id.
func (c *catalog) Apps() []app.App {
	c.mu.Lock()
	apps := make([]app.App, 0, len(c.apps))
	for _, r := range c.apps {
		apps = append(apps, r.judged)
	}
	c.mu.Unlock()
	slices.SortFunc(apps, func(a, b app.App) int { return strings.Compare(a.ID, b.ID) })
	return apps
}

// HasDeployment reports whether a deployment holds any app.
func (c *catalog) HasDeployment() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.deploying) > 0
}

// Problems returns those that the source and the liveness have found.
func (c *catalog) Problems() (problems []app.Problem) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.apps {
		problems = append(problems, r.judged.Problems...)
	}
	return append(problems, c.strayLabels()...)
}

// Service is a service's name, with the apps that use it.
type Service struct {
	Name string
	// Apps begins with one that should have instances, if any should.
	Apps       []string
	WantsTasks bool
	// IsNew is set if all the apps that should have instances have yet to get their first.
	IsNew bool
}

// Services lists those of all apps.
func (c *catalog) Services() []Service {
	c.mu.Lock()
	defer c.mu.Unlock()
	services, now := make([]Service, 0, len(c.definedBy)), time.Now()
	for name, apps := range c.definedBy {
		s := Service{Name: name, Apps: slices.Clone(apps)}
		slices.Sort(s.Apps)
		if at := slices.IndexFunc(s.Apps, func(id string) bool { return c.apps[id].judged.Instances > 0 }); at >= 0 {
			s.Apps[0], s.Apps[at] = s.Apps[at], s.Apps[0]
			// While a direct service has none, its group's service takes its requests.
			s.WantsTasks = serviceNamed(c.apps[s.Apps[0]].judged, name).DirectFrom == ""
		}
		s.IsNew = !slices.ContainsFunc(s.Apps, func(id string) bool {
			a := &c.apps[id].judged
			return a.Instances > 0 && !now.Before(a.StartingUntil)
		})
		services = append(services, s)
	}
	return services
}
