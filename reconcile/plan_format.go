package reconcile

import "slices"

// This file fits a service to an HAProxy whose configuration has format 1.

const howToUpgrade = `run "pacer config --force" with the flags that wrote the folder, and reload HAProxy once`

func (p *planner) needsUpgrade(s *service, what string) {
	p.report(s.Name, problemf(s.app, UpgradeNeeded, "HAProxy's configuration has format 1, so %s: %s", what, howToUpgrade))
}

// fitFormat returns the service as the running configuration can serve it. It reports what is left
// out, and closes the service if that is an access rule.
func (p *planner) fitFormat(s *service) *service {
	if !p.observed.facts.isFormat1() {
		return s
	}
	fitted := *s
	if s.Profile.Idle != "" {
		fitted.Profile.Idle = ""
		p.needsUpgrade(s, "an idle connection to "+s.Name+" is closed after an hour")
	}
	if s.CheckHost != "" {
		p.needsUpgrade(s, "the health checks of "+s.Name+" send the task's address as their Host")
	}
	if s.Options.HTTP2 && s.Profile.HTTPCheck {
		p.needsUpgrade(s, "only Marathon checks the HTTP/2 tasks of "+s.Name)
	}
	hosts, redirected, isEnforced := 0, 0, true
	for _, route := range s.Routes {
		if route.needsFormat2() {
			p.needsUpgrade(s, route.String()+" is not routed")
			continue
		}
		if route.key.Table != Hosts {
			continue
		}
		c := p.coverOf(s, route)
		hosts, redirected = hosts+1, redirected+int(bit(c.redirect != nil))
		// A declared backend is trusted with the app's own rules, but knows nothing of a neighbour's.
		if c.guard != nil || c.shadow != nil || route.scheme != anyScheme && !p.observed.isDeclared(s.Name) {
			isEnforced = false
		}
	}
	fitted.Routes = slices.DeleteFunc(slices.Clone(s.Routes), Route.needsFormat2)
	switch {
	case !isEnforced || 0 < redirected && redirected < hosts:
		fitted.Exposure = Closed
		p.needsUpgrade(s, s.Name+" is not served, as a rule for one of its routes cannot be enforced")
	case redirected > 0:
		fitted.HTTP.RedirectToHTTPS = true
		p.report(s.Name, problemf(s.app, RouteCovered,
			"the hosts of %s redirect to HTTPS, because a neighbour's redirect covers them under marathon-lb: set HAPROXY_{n}_REDIRECT_TO_HTTPS on this app too, or move it to another host", s.Name))
	}
	return &fitted
}
