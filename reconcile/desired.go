package reconcile

import (
	"maps"
	"net/netip"
	"slices"
)

// service is what should exist under one name, merged from the apps that use the name. It never
// changes, so it can be shared between goroutines.
type service struct {
	// Service is the leading app's. The tasks that count are those of the members.
	Service
	app      string
	members  []member
	problems []Problem
	// canary is set if the members' shares decide the weights.
	canary bool
}

// member is one app's part of a service.
type member struct {
	app   string
	share float64
	tasks []Task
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

func (t *Task) isFit() bool { return t.State == Serving || t.State == Presumed }

// desired is what one HAProxy should hold, indexed so that a change costs no more than its app.
type desired struct {
	services map[string]*service
	// claims lists the services that ask for each route. Its lists are replaced, never changed.
	claims map[Key][]string
	// ended holds, by service, the addresses of tasks that were reported dead and are no longer listed.
	ended map[string][]netip.AddrPort
	// neighbors holds, by id, the apps that have ports which are not served.
	neighbors map[string]*neighbor
	// certificates is nil if they are not pacer's to manage.
	certificates *CertificateSet
}

func newDesired() *desired {
	return &desired{
		services: map[string]*service{}, claims: map[Key][]string{}, ended: map[string][]netip.AddrPort{}, neighbors: map[string]*neighbor{},
	}
}

func (d *desired) clone() *desired {
	return &desired{maps.Clone(d.services), maps.Clone(d.claims), maps.Clone(d.ended), maps.Clone(d.neighbors), d.certificates}
}

// put replaces a service, or removes it if next is nil. It returns the rivals for the routes that
// the service had, as one of them may now win.
func (d *desired) put(name string, next *service) (rivals []string) {
	last := d.services[name]
	if next == nil {
		delete(d.services, name)
	} else {
		d.services[name] = next
	}
	if last != nil && next != nil && slices.Equal(last.Routes, next.Routes) {
		return nil
	}
	if last != nil {
		for _, route := range last.Routes {
			others := slices.DeleteFunc(slices.Clone(d.claims[route.key]), func(s string) bool { return s == name })
			d.claims[route.key], rivals = others, append(rivals, others...)
			if len(others) == 0 {
				delete(d.claims, route.key)
			}
		}
	}
	if next != nil {
		for _, route := range next.Routes {
			if claims := d.claims[route.key]; !slices.Contains(claims, name) {
				d.claims[route.key] = append(slices.Clip(claims), name)
			}
		}
	}
	return rivals
}

func (s *service) tasksByAddress() map[netip.AddrPort]*Task {
	tasks := map[netip.AddrPort]*Task{}
	for task := range s.tasks {
		if rival := tasks[task.Addr]; rival == nil || precedence[task.State] > precedence[rival.State] {
			tasks[task.Addr] = task
		}
	}
	return tasks
}
