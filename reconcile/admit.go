package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"
)

// admit returns the app with its tasks in order, so that two reads can be compared. A service that
// breaks the rules of its type is closed, as no source is trusted with HAProxy's socket.
func admit(app App) App {
	services := make([]Service, 0, len(app.Services))
	app.Problems = slices.Clone(app.Problems)
	for _, s := range app.Services {
		err := s.check()
		if slices.ContainsFunc(services, func(other Service) bool { return other.Name == s.Name }) {
			app.Problems = append(app.Problems, problemf(app.ID, PortClash,
				"two ports of this app are both %s, so only the first is served: give each a service port of its own", s.Name))
			continue
		}
		if err != nil {
			app.Problems = append(app.Problems, problemf(app.ID, InvalidService, "%.80q is not served: %v", s.Name, err))
			s = Service{Name: s.Name, Exposure: Closed}
		}
		if !slices.IsSortedFunc(s.Tasks, compareTasks) {
			s.Tasks = slices.Clone(s.Tasks)
			slices.SortFunc(s.Tasks, compareTasks)
		}
		if isServiceName(s.Name) {
			services = append(services, s)
		}
	}
	app.Services, app.Problems = services, sortProblems(app.Problems)
	return app
}

func compareTasks(a, b Task) int {
	if order := cmp.Compare(a.ID, b.ID); order != 0 {
		return order
	}
	return a.Addr.Compare(b.Addr)
}

// maxDuration is under the 24 days that HAProxy's timers can hold.
const maxDuration = 24 * 24 * time.Hour

func (s *Service) check() error {
	switch {
	case !isServiceName(s.Name):
		return errors.New("use only letters, digits and / . _ - in its id, beginning with a letter or digit")
	case s.Exposure == Closed:
		return nil
	case profilesByName[s.Profile.String()] != s.Profile:
		return fmt.Errorf("there is no profile %.40q", s.Profile)
	case slices.Contains(s.Routes, Route{}):
		return errors.New("one of its routes is empty")
	case slices.ContainsFunc(s.Allow, func(prefix netip.Prefix) bool { return !prefix.IsValid() }):
		return errors.New("its allow list has an invalid range")
	}
	for _, text := range []string{s.CheckPath, s.HTTP.StripPrefix, s.HTTP.LocationPrefix, s.HTTP.RootRedirect} {
		if err := CheckText(text); err != nil {
			return err
		}
	}
	for _, duration := range []time.Duration{s.SlowStart, s.HTTP.ServerTimeout, s.HTTP.TunnelTimeout} {
		if duration < 0 || duration > maxDuration {
			return fmt.Errorf("the duration %s is not between 0 and 24 days", duration)
		}
	}
	for _, task := range s.Tasks {
		if task.Weight < 0 || task.Weight > MaxWeight {
			return fmt.Errorf("the weight %d is not between 0 and %d", task.Weight, MaxWeight)
		}
		if check := task.Check; check != nil && (check.Interval < time.Millisecond || check.Interval > maxDuration || check.Fall < 1) {
			return errors.New("its health check needs an interval of up to 24 days, and at least one failure")
		}
	}
	return nil
}

func equalApps(a, b App) bool {
	return a.Recheck == b.Recheck && a.Unreadable == b.Unreadable && a.Group == b.Group && slices.Equal(a.Unserved, b.Unserved) &&
		slices.Equal(a.Problems, b.Problems) && slices.Equal(a.Labels, b.Labels) &&
		slices.EqualFunc(a.Services, b.Services, equalServices)
}

// equalServices compares the many tasks by hand, and leaves the few other fields to reflection.
func equalServices(a, b Service) bool {
	if !slices.EqualFunc(a.Tasks, b.Tasks, Task.Equal) {
		return false
	}
	a.Tasks, b.Tasks = nil, nil
	return reflect.DeepEqual(a, b)
}
