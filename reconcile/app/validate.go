package app

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// Validate closes each service that breaks the rules of its type, as no source is trusted with
// HAProxy's socket. It also sorts the tasks, so that two reads can be compared.
func Validate(app App) App {
	services := make([]Service, 0, len(app.Services))
	app.Problems = slices.Clone(app.Problems)
	for _, s := range app.Services {
		err := s.check()
		if slices.ContainsFunc(services, func(other Service) bool { return other.Name == s.Name }) {
			app.Problems = append(app.Problems, Problemf(app.ID, PortClash,
				"two ports of this app are both %s, so only the first is served: give each a service port of its own", s.Name))
			continue
		}
		if err != nil {
			app.Problems = append(app.Problems, Problemf(app.ID, InvalidService, "%.80q is not served: %v", s.Name, err))
			routes := slices.DeleteFunc(slices.Clone(s.Routes), func(r route.Route) bool { return r == route.Route{} })
			s = Service{Name: s.Name, Origin: s.Origin, Exposure: Closed, Routes: routes, Priority: s.Priority, GuardsHosts: s.ProtectsHosts(), GuardDigest: s.GuardDigest}
		}
		s.Routes = s.withoutIdleGuards()
		if !slices.IsSortedFunc(s.Tasks, CompareTasks) {
			s.Tasks = slices.Clone(s.Tasks)
			slices.SortFunc(s.Tasks, CompareTasks)
		}
		if IsServiceName(s.Name) {
			services = append(services, s)
		}
	}
	app.Services, app.Problems = services, SortProblems(app.Problems)
	return app
}

func checkDuration(duration time.Duration) error {
	if duration < 0 || duration > policy.MaxDuration {
		return fmt.Errorf("the duration %s is not between 0 and 24 days", duration)
	}
	return nil
}

func (s *Service) check() error {
	switch {
	case !IsServiceName(s.Name):
		return errors.New("use only letters, digits and / . _ - in its id, beginning with a letter or digit")
	case slices.Contains(s.Routes, route.Route{}):
		return errors.New("one of its routes is empty")
	case s.Exposure == Closed:
		return nil
	case profilesByName[s.Profile.String()] != s.Profile:
		return fmt.Errorf("there is no profile %.40q", s.Profile)
	case !s.Options.isValid() || s.Options.HTTP2 && s.Profile.Mode != HTTP:
		return errors.New("its server options are out of range, or ask for HTTP/2 in TCP mode")
	}
	if err := cmp.Or(route.CheckText(s.CheckPath), route.CheckText(s.CheckHost), s.Policies.Check(), checkDuration(s.SlowStart)); err != nil {
		return err
	}
	for _, task := range s.Tasks {
		if task.Weight < 0 || task.Weight > MaxWeight {
			return fmt.Errorf("the weight %d is not between 0 and %d", task.Weight, MaxWeight)
		}
		if check := task.Check; check != nil && (check.Interval < time.Millisecond || check.Interval > policy.MaxDuration || check.Fall < 1) {
			return errors.New("its health check needs an interval of up to 24 days, and at least one failure")
		}
		if task.Settings == nil {
			continue
		}
		if err := checkDuration(task.Settings.SlowStart); err != nil {
			return err
		}
		if !task.Settings.Options.isValid() {
			return errors.New("the server options of a task are out of range")
		}
	}
	return nil
}

func (o ServerOptions) isValid() bool {
	hasName := o.Identity.Name == "" || IsServerName(o.Identity.Name)
	hasSource := slices.Contains([]NameSource{"", HostHeader, ClientServerName}, o.Identity.NameFrom)
	return o.MaxConn >= 0 && o.SendProxy <= 2 && hasName && hasSource
}

var serverName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_.-]{0,252}$`)

// IsServerName reports whether a text may be the Name of an [Identity].
func IsServerName(text string) bool { return serverName.MatchString(text) }

// withoutIdleGuards drops the routes that only guard, if the service has no such rule or serves their
// requests itself.
func (s *Service) withoutIdleGuards() []route.Route {
	if !slices.ContainsFunc(s.Routes, func(r route.Route) bool { return r.OnlyGuards }) {
		return s.Routes
	}
	served := map[route.Match]bool{}
	for _, r := range s.Routes {
		served[r.Match] = served[r.Match] || !r.OnlyGuards
	}
	return slices.DeleteFunc(slices.Clone(s.Routes), func(r route.Route) bool {
		isIdle := !s.ProtectsHosts()
		for wider := range r.Wider(r.Kind()) {
			isIdle = isIdle || served[wider]
		}
		return r.OnlyGuards && isIdle
	})
}
