package reconcile

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// service is what should exist under one name, merged from the apps that use the name. It never
// changes, so it can be shared between goroutines.
type service struct {
	// Service, app and unreadable are the leading app's. The tasks that count are those of the members.
	Service
	app        string
	unreadable bool
	members    []member
	problems   []Problem
	// canary is set if the members' shares decide the weights.
	canary bool
	// isAbsenceExplained is the result of [explainAbsence].
	isAbsenceExplained bool
}

// member is one app's part of a service.
type member struct {
	app        string
	share      float64
	tasks      []Task
	settings   TaskSettings
	unreadable bool
	// These are as in the app and its service.
	instances    int
	update       Update
	repeatsCheck bool
}

func (s *service) tasks(yield func(*Task) bool) {
	for _, member := range s.members {
		for i := range member.tasks {
			if !yield(&member.tasks[i]) {
				return
			}
		}
	}
}

// complete returns a task of the member with its settings filled in.
func (m *member) complete(task Task) Task {
	task.Settings = cmp.Or(task.Settings, &m.settings)
	return task
}

// precedence settles which of two tasks at one address speaks for it.
var precedence = [...]int{Serving: 9, Presumed: 8, Unknown: 7, Drained: 6, Failing: 5, Pending: 4, Suspect: 3, Missing: 2, Unreachable: 1, Ended: 0}

func (t *Task) outranks(rival *Task) bool {
	return precedence[t.State] > precedence[rival.State] || t.State == rival.State && rival.Leaving && !t.Leaving
}

// tasksByAddress returns complete tasks. The service may be nil.
func (s *service) tasksByAddress() map[netip.AddrPort]Task {
	tasks := map[netip.AddrPort]Task{}
	for i := 0; s != nil && i < len(s.members); i++ {
		for _, task := range s.members[i].tasks {
			if rival, exists := tasks[task.Addr]; !exists || task.outranks(&rival) {
				tasks[task.Addr] = s.members[i].complete(task)
			}
		}
	}
	return tasks
}

func (t *Task) isFit() bool { return t.State == Serving || t.State == Presumed }

// update is what has changed in the apps.
type update struct {
	// services maps names to their new state, which is nil for one that is gone.
	services map[string]*service
	// unserved maps the ids of apps to their unserved ports, which are nil if there are none.
	unserved map[string]*unservedPorts
	// ended holds the ids of the tasks that were reported dead. Described holds those of the apps that
	// were read whole or reported gone, as opposed to being left out of a list.
	ended, described map[string]bool
}

func newUpdate() update {
	return update{map[string]*service{}, map[string]*unservedPorts{}, map[string]bool{}, map[string]bool{}}
}

func (u update) add(later update) {
	maps.Copy(u.services, later.services)
	maps.Copy(u.unserved, later.unserved)
	maps.Copy(u.ended, later.ended)
	maps.Copy(u.described, later.described)
}

// desired is what one HAProxy should hold, indexed so that a change costs no more than its app.
type desired struct {
	services map[string]*service
	// claims lists the services that ask for each route. Its lists are replaced, never changed.
	claims map[Key][]string
	// covering is the same for the host routes of the few services whose rules may cover neighbours.
	covering map[Key][]string
	// broad holds those of its keys for which [isBroad] holds.
	broad map[Key]bool
	// lengths has those of all the keys that covering has had.
	lengths  keyLengths
	unserved map[string]*unservedPorts
	// departed holds, by service, what the source no longer lists and HAProxy may still have.
	departed map[string]departed
	// certificates is nil if they are not pacer's to manage. Once their folder is empty,
	// departedCertificates are those that it had.
	certificates         *CertificateSet
	departedCertificates []Certificate
}

// departed is what has left a service. Word of a task's end may come before or after the read that
// misses it, and a held server needs its options to be put back.
type departed struct {
	// tasks are complete.
	tasks map[netip.AddrPort]Task
	// service is set if all of it has left, and isReported if the source has said so of its app.
	service    *service
	isReported bool
}

func (d departed) withoutTasks() *service {
	if d.service == nil {
		return &service{}
	}
	return &service{Service: d.service.Service, app: d.service.app}
}

func newDesired() *desired {
	return &desired{
		services: map[string]*service{}, claims: map[Key][]string{}, covering: map[Key][]string{},
		unserved: map[string]*unservedPorts{}, departed: map[string]departed{},
	}
}

// clone returns a copy for another goroutine to plan from. It leaves out what only the guard needs.
func (d *desired) clone() *desired {
	return &desired{
		services: maps.Clone(d.services), covering: maps.Clone(d.covering), broad: maps.Clone(d.broad), lengths: d.lengths,
		unserved: maps.Clone(d.unserved), certificates: d.certificates,
	}
}

// apply takes in an update, and returns the services that need a pass because of it.
func (d *desired) apply(u update) (affected []string) {
	var coverChanged map[Key]bool
	for name, next := range u.services {
		if last := d.services[name]; !coversAlike(last, next) {
			d.putCovering(name, last, next, &coverChanged)
		}
		d.noteDeparted(name, next)
		affected = append(append(affected, name), d.put(name, next)...)
	}
	if coverChanged != nil {
		affected = append(affected, d.servicesUnder(coverChanged)...)
	}
	for id, ports := range u.unserved {
		if d.unserved[id] = ports; ports == nil {
			delete(d.unserved, id)
		}
	}
	if len(u.ended)+len(u.described) == 0 {
		return affected
	}
	for name, gone := range d.departed {
		if gone.service != nil && !gone.isReported && u.described[gone.service.app] {
			gone.isReported = true
			d.departed[name], affected = gone, append(affected, name)
		}
		for addr, task := range gone.tasks {
			if u.ended[task.ID] {
				task.State = Ended
				gone.tasks[addr], affected = task, append(affected, name)
			}
		}
	}
	return affected
}

func (d *desired) noteDeparted(name string, next *service) {
	last, gone := d.services[name], d.departed[name]
	if next != nil {
		gone.service, gone.isReported = nil, false
	} else if last != nil {
		gone.service = last
	}
	for i := 0; last != nil && i < len(last.members); i++ {
		remaining := next.tasksOf(last.members[i].app)
		for _, task := range last.members[i].tasks {
			if _, stays := slices.BinarySearchFunc(remaining, task, compareTasks); !stays && task.Addr.IsValid() {
				setIn(&gone.tasks, task.Addr, last.members[i].complete(task))
			}
		}
	}
	d.departed[name] = gone
}

// tasksOf returns an app's tasks, or nil if the app is no member. The service may be nil.
func (s *service) tasksOf(app string) []Task {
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

// setIn stores a value in a map that may not have been made yet.
func setIn[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// forgetDeparted drops what has left a service, apart from that which is held or kept.
func (d *desired) forgetDeparted(name string, held map[netip.AddrPort]hold, kept []heldServer) {
	tasks, book := d.departed[name].tasks, newAddressBook(kept)
	maps.DeleteFunc(tasks, func(addr netip.AddrPort, _ Task) bool { return held[addr].reason == "" && book[addr] == nil })
	if held != nil || len(tasks) > 0 {
		return
	}
	if delete(d.departed, name); name == globalScope {
		d.departedCertificates = nil
	}
}

// put replaces a service, or removes it if next is nil. It returns the rivals for the routes that
// the service had, as one of them may now win.
func (d *desired) put(name string, next *service) (rivals []string) {
	last := d.services[name]
	if d.services[name] = next; next == nil {
		delete(d.services, name)
	}
	if last != nil && next != nil && slices.Equal(last.Routes, next.Routes) {
		return nil
	}
	if last != nil {
		for key := range last.claimedKeys {
			others := slices.DeleteFunc(slices.Clone(d.claims[key]), func(s string) bool { return s == name })
			d.claims[key], rivals = others, append(rivals, others...)
			if len(others) == 0 {
				delete(d.claims, key)
			}
		}
	}
	if next != nil {
		for key := range next.claimedKeys {
			if claims := d.claims[key]; !slices.Contains(claims, name) {
				d.claims[key] = append(slices.Clip(claims), name)
			}
		}
	}
	return rivals
}

// putCovering replaces a service in the index of covering routes, and adds its keys to changed.
func (d *desired) putCovering(name string, last, next *service, changed *map[Key]bool) {
	for _, s := range []*service{last, next} {
		if !s.mayCover() {
			continue
		}
		for _, route := range s.Routes {
			key := route.key
			if key.Table != Hosts {
				continue
			}
			setIn(changed, key, true)
			d.lengths.add(key)
			names := slices.DeleteFunc(slices.Clone(d.covering[key]), func(other string) bool { return other == name })
			if s == next {
				names = append(names, name)
			}
			if d.covering[key] = names; len(names) == 0 {
				delete(d.covering, key)
			}
			noteBroad(&d.broad, key, len(names) > 0)
		}
	}
}

func (d *desired) putCertificates(set *CertificateSet) {
	if !set.isEmpty() {
		d.departedCertificates = nil
	} else if d.certificates != nil && !d.certificates.isEmpty() {
		d.departedCertificates = d.certificates.Certificates
	}
	d.certificates = set.after(d.certificates)
}
