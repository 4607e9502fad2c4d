package desired

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/route"
)

// Service is what should exist under one name, merged from the apps that use the name. It never
// changes, so it can be shared between goroutines.
type Service struct {
	// Service, App and Unreadable are the leading app's. The tasks that count are those of the members.
	app.Service
	App        string
	Unreadable bool
	Members    []Member
	Problems   []app.Problem
	// Refused has the addresses of the tasks of apps that may not be served by the leading app's rules.
	Refused map[netip.AddrPort]bool
	// Canary is set if the members' shares decide the weights.
	Canary bool
	// IsAbsenceExplained is the result of [explainAbsence].
	IsAbsenceExplained bool
}

// Member is one app's part of a service.
type Member struct {
	App string
	// Share is its part of a canary group's traffic. IsCanary is set if it loses that by failing, and IsReserve if it
	// takes over even with no share, when no other app can serve.
	Share               float64
	IsCanary, IsReserve bool
	Tasks               []app.Task
	Settings            app.TaskSettings
	Unreadable          bool
	// These are as in the app and its service.
	Deployment   *app.Deployment
	Eject        *bool
	instances    int
	update       app.Update
	repeatsCheck bool
}

// NeverEjects reports whether the member's labels turn ejection off.
func (m *Member) NeverEjects() bool { return m.Eject != nil && !*m.Eject }

// NamesShare is false for a member that takes what the others leave.
func (m *Member) NamesShare() bool { return m.Deployment != nil && m.Deployment.Share != nil }

// HasSharesOf reports whether another version of the service has the same members with the same shares.
func (s *Service) HasSharesOf(other *Service) bool {
	return slices.EqualFunc(s.Members, other.Members, func(a, b Member) bool { return a.App == b.App && a.Share == b.Share })
}

// Complete returns a task of the member with its settings filled in.
func (m *Member) Complete(task app.Task) app.Task {
	task.Settings = cmp.Or(task.Settings, &m.Settings)
	return task
}

// AllTasks yields those of every member. The service may be nil.
func (s *Service) AllTasks(yield func(*app.Task) bool) {
	for m := 0; s != nil && m < len(s.Members); m++ {
		for i := range s.Members[m].Tasks {
			if !yield(&s.Members[m].Tasks[i]) {
				return
			}
		}
	}
}

// LiveSettings yields the service's own settings, and those of each task that has not ended.
func (s *Service) LiveSettings(yield func(*app.TaskSettings) bool) {
	if !yield(new(s.OwnSettings())) {
		return
	}
	for m := range s.Members {
		member := &s.Members[m]
		for i := range member.Tasks {
			task := &member.Tasks[i]
			if task.State != app.Ended && !yield(cmp.Or(task.Settings, &member.Settings)) {
				return
			}
		}
	}
}

// TasksUnlike yields the tasks with an address that another version of the service lacks, or has otherwise.
// Either may be nil.
func (s *Service) TasksUnlike(other *Service) iter.Seq2[*Member, *app.Task] {
	return func(yield func(*Member, *app.Task) bool) {
		for m := 0; s != nil && m < len(s.Members); m++ {
			member := &s.Members[m]
			others := other.TasksOf(member.App)
			for i := range member.Tasks {
				task := &member.Tasks[i]
				// Both lists are in order, so one walk compares them.
				for len(others) > 0 && app.CompareTasks(others[0], *task) < 0 {
					others = others[1:]
				}
				isAlike := len(others) > 0 && others[0].Equal(*task)
				if !isAlike && task.Addr.IsValid() && !yield(member, task) {
					return
				}
			}
		}
	}
}

// Instances returns how many tasks the service should have. The service may be nil.
func (s *Service) Instances() (count int) {
	for i := 0; s != nil && i < len(s.Members); i++ {
		count += s.Members[i].instances
	}
	return count
}

// TasksByAddress returns complete tasks. The service may be nil.
func (s *Service) TasksByAddress() map[netip.AddrPort]app.Task {
	tasks := map[netip.AddrPort]app.Task{}
	for i := 0; s != nil && i < len(s.Members); i++ {
		for _, task := range s.Members[i].Tasks {
			if rival, exists := tasks[task.Addr]; !exists || task.Outranks(&rival) {
				tasks[task.Addr] = s.Members[i].Complete(task)
			}
		}
	}
	return tasks
}

// HasLiveTask reports whether any task has not ended.
func (s *Service) HasLiveTask() bool {
	return slices.ContainsFunc(s.Members, func(m Member) bool { return app.CountLive(m.Tasks) > 0 })
}

// HasFitTask is false for a nil service.
func (s *Service) HasFitTask() bool {
	return s != nil && slices.ContainsFunc(s.Members, func(m Member) bool {
		return slices.ContainsFunc(m.Tasks, func(t app.Task) bool { return t.IsFit() })
	})
}

// TasksOf returns an app's tasks, or nil if the app is no member. The service may be nil.
func (s *Service) TasksOf(app string) []app.Task {
	if m := s.Member(app); m != nil {
		return m.Tasks
	}
	return nil
}

// Member returns an app's part, or nil if it has none. The service may be nil.
func (s *Service) Member(app string) *Member {
	for i := 0; s != nil && i < len(s.Members); i++ {
		if s.Members[i].App == app {
			return &s.Members[i]
		}
	}
	return nil
}

// MayHaveUnlistedTasks reports whether the service should have tasks, nothing explains their absence,
// and HAProxy's check would tell that one is fit.
func (s *Service) MayHaveUnlistedTasks() bool {
	wantsTasks := slices.ContainsFunc(s.Members, func(m Member) bool { return m.instances > 0 })
	isChecked := !slices.ContainsFunc(s.Members, func(m Member) bool { return !m.repeatsCheck || m.Unreadable })
	return wantsTasks && isChecked && !s.IsAbsenceExplained
}

// explainAbsence reports whether an update explains why a service has servers that no task is listed
// for. That needs each of its apps to be restarting, or to have all the tasks that it asks for.
func explainAbsence(members []Member) (explains bool) {
	for _, m := range members {
		hasFitTask := slices.ContainsFunc(m.Tasks, func(t app.Task) bool { return t.State == app.Serving || t.State == app.Drained })
		isWhole := m.instances == 0 || hasFitTask && app.CountLive(m.Tasks) >= m.instances
		if m.Unreadable || m.update != app.Restarting && !isWhole {
			return false
		}
		explains = explains || m.update != app.NoUpdate
	}
	return explains
}

// GuardRoutes returns the routes that only guard. HAProxy has no entry for one that has yielded its key.
func (s *Service) GuardRoutes() []route.Route {
	return slices.DeleteFunc(slices.Clone(s.Routes), func(r route.Route) bool { return !r.OnlyGuards })
}

// ServingApps returns the members that have tasks, or else the leading app.
func (s *Service) ServingApps() (first string, others []string) {
	for _, m := range s.Members {
		if len(m.Tasks) > 0 {
			others = append(others, m.App)
		}
	}
	if len(others) == 0 {
		return s.App, nil
	}
	return others[0], others[1:]
}

const (
	// CloseInterval is the longest between the checks of a task that Marathon doubts, or of a closed port.
	CloseInterval = 2 * time.Second
	// recoveryStep, times a service's tasks, is how often a passive check tries a closed port. An app with
	// no check is served before its ports are open, so its clients are waiting.
	recoveryStep = 100 * time.Millisecond
)

// RecoveryWith returns the [haproxy.ServerSpec.Recovery] for a check. A lone server is never taken out for failed
// connections, since a request is then better off waiting for its port.
func (s *Service) RecoveryWith(check *app.Check) time.Duration {
	switch count := s.Instances(); {
	case check == nil, count == 1:
		return 0
	case *check == haproxy.PassiveCheck && count > 0:
		return min(time.Duration(count)*recoveryStep, CloseInterval)
	default:
		return CloseInterval
	}
}

// KeptServer is a server that stays though the source does not vouch for its task.
type KeptServer struct {
	Service string
	*haproxy.ServerSpec
}

// Reassigned returns the held servers at whose address another app has a task. It reads every task
// that it is given, which only a held removal is worth.
func Reassigned(held []KeptServer, services map[string]*Service, apps map[string]*Summary) map[KeptServer]bool {
	if len(held) == 0 || len(services)+len(apps) == 0 {
		return nil
	}
	// A task whose host was not looked up has only a port, so each server is under that too.
	byAddress := map[netip.AddrPort][]KeptServer{}
	for _, server := range held {
		port := netip.AddrPortFrom(netip.Addr{}, server.Addr.Port())
		byAddress[server.Addr] = append(byAddress[server.Addr], server)
		byAddress[port] = append(byAddress[port], server)
	}
	found := map[KeptServer]bool{}
	check := func(prefix string, task *app.Task) {
		for _, server := range byAddress[task.Addr] {
			// A host that was not looked up is known by the name that it gives a server.
			isThere := task.Addr.IsValid() || (haproxy.Server{Name: server.Name, Addr: server.Addr}).IsNamedAfter(task.Host)
			if isThere && prefix != app.Prefix(server.Service) {
				found[server] = true
			}
		}
	}
	for name, s := range services {
		for task := range s.AllTasks {
			if task.State.HoldsAddress() && s.DirectFrom == "" { // Its group's service has the same tasks.
				check(app.Prefix(name), task)
			}
		}
	}
	for _, summary := range apps {
		for i := 0; summary != nil && i < len(summary.unserved); i++ {
			check(summary.Prefix, &summary.unserved[i])
		}
	}
	return found
}
