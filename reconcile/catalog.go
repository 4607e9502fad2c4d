package reconcile

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// endingMemory is how long a task's end is remembered: longer than any read can be in flight.
const endingMemory = 2 * time.Minute

// tick orders the starts of reads, and events. What started later is believed over what started
// earlier, whichever of the two answers first.
type tick uint64

// news is what has changed in the catalog.
type news struct {
	// services maps names to their new state, which is nil for one that is gone.
	services map[string]*service
	// ended holds the addresses of tasks that were reported dead and have left their service.
	ended map[string][]netip.AddrPort
	// neighbors maps the ids of apps to their unserved ports, which are nil if there are none.
	neighbors map[string]*neighbor
	// since is when the oldest event behind the news arrived, if there was one.
	since time.Time
}

func newNews(since time.Time) news {
	return news{services: map[string]*service{}, ended: map[string][]netip.AddrPort{}, neighbors: map[string]*neighbor{}, since: since}
}

// catalog holds the last good word on every app, and turns changes of apps into changes of services.
type catalog struct {
	liveness Liveness
	// publish is called under the lock, so that news arrives in order. It must not block.
	publish func(news)
	// onProblems, if set, hears of an app's problems before and after each change to it.
	onProblems func(last, now []Problem)

	mu    sync.Mutex
	clock tick
	apps  map[string]*record
	// listed is the start of the last full list, and deleted that of later reads which found no app.
	listed  tick
	deleted map[string]tick
	// offeredBy lists the apps that use each service name.
	offeredBy map[string][]string
	// endings holds the tasks reported dead, and departures those that have left with no such word yet.
	endings    map[string]ending
	departures map[string]departure
	trust      evidence
	own        int
}

type record struct {
	// raw is the source's word, and judged what the liveness has made of it.
	raw, judged App
	read        tick
}

type ending struct {
	heard tick
	at    time.Time
}

type departure struct {
	addrs map[string]netip.AddrPort
	at    time.Time
}

func newCatalog(liveness Liveness, publish func(news)) *catalog {
	return &catalog{
		liveness: liveness, publish: publish,
		apps: map[string]*record{}, deleted: map[string]tick{}, offeredBy: map[string][]string{},
		endings: map[string]ending{}, departures: map[string]departure{},
	}
}

// now must be called before a read starts.
func (c *catalog) now() tick {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock++
	return c.clock
}

// edit makes some changes as one, so that the guard sees a mass removal whole.
func (c *catalog) edit(since time.Time, change func(n news)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := newNews(since)
	change(n)
	for name := range n.services {
		n.services[name] = c.service(name)
	}
	c.publish(n)
}

// putApp takes in the read of one app. A nil app does not exist.
func (c *catalog) putApp(id string, app *App, read tick, since time.Time) {
	if app != nil {
		admitted := admit(*app)
		app = &admitted
	}
	c.edit(since, func(n news) { c.accept(n, id, app, read) })
}

// putList takes in a full list. The apps are compared one by one, so that events can pass meanwhile.
func (c *catalog) putList(apps []App, read tick, began, since time.Time) {
	listed := make(map[string]bool, len(apps))
	var changed []App
	for _, app := range apps {
		listed[app.ID] = true
		if app = admit(app); !c.confirm(app, read) {
			changed = append(changed, app)
		}
	}
	c.edit(since, func(n news) {
		for i := range changed {
			c.accept(n, changed[i].ID, &changed[i], read)
		}
		for id, r := range c.apps {
			if !listed[id] && r.read != ownTick {
				c.accept(n, id, nil, read)
			}
		}
		c.listed, c.trust.listedAt, c.trust.empty = read, began, len(apps) == 0
		if c.trust.steadySince.IsZero() {
			c.trust.steadySince = began
		}
		c.forget(read)
	})
}

// confirm reports whether the catalog already says what a read does, or something newer.
func (c *catalog) confirm(app App, read tick) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.apps[app.ID]
	if r == nil || r.read < read && !equalApps(r.raw, app) {
		return false
	}
	r.read = max(r.read, read)
	return true
}

func (c *catalog) accept(n news, id string, app *App, read tick) {
	if r := c.apps[id]; r != nil && r.read > read || c.deleted[id] > read || c.listed > read {
		return
	}
	if app == nil {
		c.deleted[id] = read
		c.replace(n, id, nil, read)
		return
	}
	// A read that was in flight must not bring back a task whose end was heard meanwhile.
	current := withEnded(*app, func(task string) bool { return c.endings[task].heard > read })
	c.replace(n, id, &current, read)
}

// withEnded returns the app with some tasks marked as ended, and copies only what it changes.
func withEnded(app App, hasEnded func(task string) bool) App {
	for i, s := range app.Services {
		if !slices.ContainsFunc(s.Tasks, func(task Task) bool { return task.State != Ended && hasEnded(task.ID) }) {
			continue
		}
		s.Tasks = slices.Clone(s.Tasks)
		for j, task := range s.Tasks {
			if hasEnded(task.ID) {
				s.Tasks[j].State, s.Tasks[j].Reason = Ended, "Marathon reports that it has ended"
			}
		}
		app.Services = slices.Clone(app.Services)
		app.Services[i] = s
	}
	return app
}

// replace swaps an app's record, and notes in n the services that this changes.
func (c *catalog) replace(n news, id string, raw *App, read tick) {
	var last, next App
	if r := c.apps[id]; r != nil {
		last = r.judged
	}
	if raw == nil {
		c.liveness.Judge(App{ID: id})
		delete(c.apps, id)
	} else {
		next = c.liveness.Judge(*raw)
		c.apps[id] = &record{raw: *raw, judged: next, read: read}
	}
	if last.Unreadable || next.Unreadable {
		c.trust = c.trust.withReadability(id, next)
	}
	if last.Group != next.Group || !slices.Equal(last.Unserved, next.Unserved) {
		n.neighbors[id] = newNeighbor(next)
	}
	if c.onProblems != nil && len(next.Problems) > 0 {
		c.onProblems(last.Problems, next.Problems)
	}

	for _, s := range last.Services {
		successor := serviceNamed(next, s.Name)
		if successor == nil {
			c.offeredBy[s.Name] = slices.DeleteFunc(c.offeredBy[s.Name], func(app string) bool { return app == id })
			if len(c.offeredBy[s.Name]) == 0 {
				delete(c.offeredBy, s.Name)
			}
		}
		if successor == nil || !equalServices(s, *successor) {
			n.services[s.Name] = nil
			c.noteDepartures(n, s, successor)
		}
	}
	for _, s := range next.Services {
		if serviceNamed(last, s.Name) == nil {
			c.offeredBy[s.Name] = append(c.offeredBy[s.Name], id)
			n.services[s.Name] = nil
		}
	}
}

func serviceNamed(app App, name string) *Service {
	for i := range app.Services {
		if app.Services[i].Name == name {
			return &app.Services[i]
		}
	}
	return nil
}

// noteDepartures keeps the addresses of tasks that are no longer listed, since word of their end may
// come before or after the read that misses them.
func (c *catalog) noteDepartures(n news, last Service, next *Service) {
	var remaining []Task
	if next != nil {
		remaining = next.Tasks
	}
	for _, task := range last.Tasks {
		if _, stays := slices.BinarySearchFunc(remaining, task, compareTasks); stays || !task.Addr.IsValid() {
			continue
		}
		if task.State == Ended {
			n.ended[last.Name] = append(n.ended[last.Name], task.Addr)
			continue
		}
		if _, isKnown := c.departures[task.ID]; !isKnown {
			c.departures[task.ID] = departure{addrs: map[string]netip.AddrPort{}, at: time.Now()}
		}
		c.departures[task.ID].addrs[last.Name] = task.Addr
	}
}

// end takes a task out at once, without waiting for a read.
func (c *catalog) end(id, task string) {
	now := time.Now()
	c.edit(now, func(n news) {
		c.clock++
		c.endings[task] = ending{c.clock, now}
		for name, addr := range c.departures[task].addrs {
			n.services[name], n.ended[name] = nil, append(n.ended[name], addr)
		}
		delete(c.departures, task)
		if r := c.apps[id]; r != nil {
			raw := withEnded(r.raw, func(id string) bool { return id == task })
			c.replace(n, id, &raw, r.read)
		}
	})
}

// ownTick marks the liveness's own apps, which no read of the source can replace.
const ownTick = ^tick(0)

// rejudge asks the liveness again about some apps, and for its own.
func (c *catalog) rejudge(ids []string, since time.Time) {
	own := c.liveness.Apps()
	c.edit(since, func(n news) {
		for _, id := range ids {
			if r := c.apps[id]; r != nil {
				c.replace(n, id, &r.raw, r.read)
			}
		}
		for _, app := range own {
			if c.apps[app.ID] == nil {
				c.own++
			}
			app = admit(app)
			c.replace(n, app.ID, &app, ownTick)
		}
	})
}

func (c *catalog) service(name string) *service {
	var offers []offer
	for _, id := range c.offeredBy[name] {
		offers = append(offers, offer{id, serviceNamed(c.apps[id].judged, name)})
	}
	return merge(offers)
}

func (c *catalog) servicesOf(id string) (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.apps[id]; r != nil {
		for _, s := range r.judged.Services {
			names = append(names, s.Name)
		}
	}
	return names
}

func (c *catalog) forget(listed tick) {
	maps.DeleteFunc(c.deleted, func(_ string, read tick) bool { return read <= listed })
	maps.DeleteFunc(c.endings, func(_ string, e ending) bool { return time.Since(e.at) > endingMemory })
	maps.DeleteFunc(c.departures, func(_ string, d departure) bool { return time.Since(d.at) > endingMemory })
}

// stumble restarts the time for which the source has said the same.
func (c *catalog) stumble() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trust.steadySince, c.trust.listedAt = time.Time{}, time.Time{}
}

// evidence leaves the liveness's doubt to the caller. It calls meanwhile while no news can be published.
func (c *catalog) evidence(meanwhile func(listed tick)) (e evidence, hasList bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e = c.trust
	e.empty = e.empty || len(c.apps) == c.own
	meanwhile(c.listed)
	return e, c.listed > 0
}

// judged returns every app, in order of id.
func (c *catalog) judged() []App {
	c.mu.Lock()
	apps := make([]App, 0, len(c.apps))
	for _, r := range c.apps {
		apps = append(apps, r.judged)
	}
	c.mu.Unlock()
	slices.SortFunc(apps, func(a, b App) int { return strings.Compare(a.ID, b.ID) })
	return apps
}

// problems returns those that the source and the liveness have found.
func (c *catalog) problems() []Problem {
	c.mu.Lock()
	defer c.mu.Unlock()
	var problems []Problem
	for _, r := range c.apps {
		problems = append(problems, r.judged.Problems...)
	}
	return problems
}
