package reconcile

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/route"
)

// service is what should exist under one name, merged from the apps that use the name. It never
// changes, so it can be shared between goroutines.
type service struct {
	// Service, app and unreadable are the leading app's. The tasks that count are those of the members.
	app.Service
	app        string
	unreadable bool
	members    []member
	problems   []app.Problem
	// refused has the addresses of the tasks of apps that may not be served by the leading app's rules.
	refused map[netip.AddrPort]bool
	// canary is set if the members' shares decide the weights.
	canary bool
	// isAbsenceExplained is the result of [explainAbsence].
	isAbsenceExplained bool
}

// member is one app's part of a service.
type member struct {
	app        string
	share      float64
	tasks      []app.Task
	settings   app.TaskSettings
	unreadable bool
	// These are as in the app and its service.
	instances    int
	update       app.Update
	repeatsCheck bool
}

func (s *service) tasks(yield func(*app.Task) bool) {
	for _, member := range s.members {
		for i := range member.tasks {
			if !yield(&member.tasks[i]) {
				return
			}
		}
	}
}

// complete returns a task of the member with its settings filled in.
func (m *member) complete(task app.Task) app.Task {
	task.Settings = cmp.Or(task.Settings, &m.settings)
	return task
}

// tasksByAddress returns complete tasks. The service may be nil.
func (s *service) tasksByAddress() map[netip.AddrPort]app.Task {
	tasks := map[netip.AddrPort]app.Task{}
	for i := 0; s != nil && i < len(s.members); i++ {
		for _, task := range s.members[i].tasks {
			if rival, exists := tasks[task.Addr]; !exists || task.Outranks(&rival) {
				tasks[task.Addr] = s.members[i].complete(task)
			}
		}
	}
	return tasks
}

func (s *service) hasLiveTask() bool {
	return slices.ContainsFunc(s.members, func(m member) bool { return app.CountLive(m.tasks) > 0 })
}

// hasFitTask is false for a nil service.
func (s *service) hasFitTask() bool {
	return s != nil && slices.ContainsFunc(s.members, func(m member) bool {
		return slices.ContainsFunc(m.tasks, func(t app.Task) bool { return t.IsFit() })
	})
}

// update is what has changed in the apps.
type update struct {
	// services maps names to their new state, which is nil for one that is gone.
	services map[string]*service
	// apps maps ids to their new summaries, which are nil for the apps that are gone.
	apps map[string]*appSummary
	// ended holds the ids of the tasks that were reported dead. Described holds those of the apps that
	// were read whole or reported gone, as opposed to being left out of a list.
	ended, described map[string]bool
	// drains is set if they have changed.
	drains *app.KnownDrains
}

func newUpdate() *update {
	return &update{services: map[string]*service{}, apps: map[string]*appSummary{}, ended: map[string]bool{}, described: map[string]bool{}}
}

func (u *update) add(later update) {
	u.drains = cmp.Or(later.drains, u.drains)
	maps.Copy(u.services, later.services)
	maps.Copy(u.apps, later.apps)
	maps.Copy(u.ended, later.ended)
	maps.Copy(u.described, later.described)
}

// desired is what one HAProxy should hold, indexed so that a change costs no more than its app.
type desired struct {
	services map[string]*service
	// claims lists the services that ask for each route. Its lists are replaced, never changed.
	claims map[route.Match][]string
	// covering is the same for the host routes of the few services whose rules may cover neighbours.
	covering map[route.Match][]string
	// coveringIndex has the keys of covering.
	coveringIndex *route.Index
	// apps has every app that the source lists, by id. Listings counts the times that one has come, has
	// gone, or has begun or ceased to be unreadable.
	apps     map[string]*appSummary
	listings int
	// foreign has the apps' foreignRules, by name.
	foreign map[string]*service
	// certificates is nil if they are not pacer's to manage.
	certificates *CertificateSet
	drains       app.KnownDrains
}

// appSummary is what matters of an app apart from its services.
type appSummary struct {
	// prefix is how the names of the app's services begin, or would.
	prefix                    string
	membership                app.Membership
	hasServices, isUnreadable bool
	// These are as in an [app.App].
	unserved     []app.Task
	foreignRules []app.Service
}

func summaryOf(app app.App) *appSummary {
	return &appSummary{
		prefix: app.Prefix(), membership: app.Membership, hasServices: len(app.Services) > 0, isUnreadable: app.Unreadable,
		unserved: app.Unserved, foreignRules: app.ForeignRules,
	}
}

// haveOneSummary reports whether two versions of an app have the same [appSummary].
func haveOneSummary(a, b app.App) bool {
	isListedAlike := a.ID == b.ID && a.Group == b.Group && a.Membership == b.Membership && a.Unreadable == b.Unreadable
	hasSamePorts := (len(a.Services) > 0) == (len(b.Services) > 0) && slices.Equal(a.Unserved, b.Unserved)
	return isListedAlike && hasSamePorts && slices.EqualFunc(a.ForeignRules, b.ForeignRules, app.EqualServices)
}

func newDesired() *desired {
	return &desired{
		services: map[string]*service{}, claims: map[route.Match][]string{}, covering: map[route.Match][]string{}, coveringIndex: &route.Index{},
		apps: map[string]*appSummary{}, drains: app.KnownDrains{IsStale: true},
	}
}

// clone returns a copy for another goroutine to plan from.
func (d *desired) clone() *desired {
	return &desired{
		services: maps.Clone(d.services), covering: maps.Clone(d.covering), coveringIndex: route.Union(d.coveringIndex),
		apps: maps.Clone(d.apps), certificates: d.certificates, drains: d.drains,
	}
}

// apply takes in an update, and returns the services that need a pass.
func (d *desired) apply(u update) (affected []string) {
	var coverChanged []route.Match
	for name, next := range u.services {
		if last := d.services[name]; !coversAlike(last, next) {
			coverChanged = append(coverChanged, d.putCovering(name, last, next)...)
		}
		affected = append(affected, name)
		affected = append(affected, d.put(name, next)...)
	}
	if coverChanged != nil {
		affected = append(affected, d.servicesUnder(coverChanged)...)
	}
	for id, next := range u.apps {
		d.putApp(id, next)
	}
	if u.drains != nil {
		d.drains = *u.drains
		affected = append(affected, app.GlobalScope)
	}
	return affected
}

// putApp replaces the summary of an app, or removes it if next is nil.
func (d *desired) putApp(id string, next *appSummary) {
	last := d.apps[id]
	if last == nil || next == nil || last.isUnreadable || next.isUnreadable {
		d.listings++
	}
	for i := 0; last != nil && i < len(last.foreignRules); i++ {
		delete(d.foreign, last.foreignRules[i].Name)
	}
	if next == nil {
		delete(d.apps, id)
		return
	}
	d.apps[id] = next
	for _, rules := range next.foreignRules {
		lazy.Set(&d.foreign, rules.Name, &service{Service: rules, app: id})
	}
}

// tasksOf returns an app's tasks, or nil if the app is no member. The service may be nil.
func (s *service) tasksOf(app string) []app.Task {
	if m := s.member(app); m != nil {
		return m.tasks
	}
	return nil
}

func (s *service) member(app string) *member {
	for i := 0; s != nil && i < len(s.members); i++ {
		if s.members[i].app == app {
			return &s.members[i]
		}
	}
	return nil
}
