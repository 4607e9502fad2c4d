package app

import (
	"slices"
	"strings"
)

// No rule can choose among the servers of a backend that is made at run time. So a canary that requests can choose
// has its tasks in a second service too, its direct one. That has no route: only the group's service leads to it.

// DirectName returns the name of an app's direct service, or "" if it has none for this one.
func (s *Service) DirectName(id string) string {
	if s.Deployment == nil || s.Deployment.ChosenBy.Value == "" || s.Exposure != Open || s.Profile.Mode != HTTP {
		return ""
	}
	name := Prefix(ServiceName(id+".canary", 0)) + strings.TrimPrefix(s.Name, Prefix(s.Name))
	if !IsServiceName(name) || name == s.Name {
		return ""
	}
	return name
}

// WithDirectServices returns an app with those added, and leaves its argument untouched.
func WithDirectServices(a App) App {
	for _, s := range a.Services {
		name := s.DirectName(a.ID)
		if name == "" {
			continue
		}
		a.Services = append(slices.Clip(a.Services), Service{
			Name: name, DirectFrom: s.Name, Profile: s.Profile, Origin: s.Origin, Eject: s.Eject, Tasks: s.Tasks,
			CheckPath: s.CheckPath, CheckHost: s.CheckHost, RepeatsCheck: s.RepeatsCheck, Options: s.Options, SlowStart: s.SlowStart, TLSToTasks: s.TLSToTasks,
		})
	}
	return a
}
