package plan

import (
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/route"
)

// This file fits a service to an HAProxy whose configuration has format 1.

func (p *planner) needsUpgrade(s *desired.Service, what string) {
	p.report(s.Name, app.Problemf(s.App, app.UpgradeNeeded, "HAProxy's configuration has format 1, so %s: %s", what, app.HowToUpdate("")))
}

// fitFormat returns the service as the running configuration can serve it. It reports what is left
// out, and closes a route if that is its access rule.
func (p *planner) fitFormat(s *desired.Service) *desired.Service {
	if !p.observed.Facts.IsFormat1() {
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
	fitted.Routes = p.routesOfFormat1(s)

	// Format 1 redirects all hosts of a service or none.
	var redirected []*route.Route
	isAllRedirected := true
	for i := range fitted.Routes {
		r := &fitted.Routes[i]
		if !r.IsByHost() || r.OnlyGuards || r.Rules.Access == route.Closed {
			continue
		}
		switch c := p.coverOf(s, *r); {
		case c.password != nil || c.earlier != nil: // rulesOf closes it, as on any format.
		case r.Scheme != route.AnyScheme:
			p.closeOnFormat1(s, r)
		case c.redirect != nil:
			redirected = append(redirected, r)
		default:
			isAllRedirected = false
		}
	}
	if !isAllRedirected {
		for _, r := range redirected {
			p.closeOnFormat1(s, r)
		}
	} else if len(redirected) > 0 {
		fitted.HTTP.RedirectToHTTPS = true
		p.report(s.Name, app.Problemf(s.App, app.RouteCovered,
			"the hosts of %s redirect to HTTPS, because under marathon-lb another app's redirect applies to them: set HAPROXY_{n}_REDIRECT_TO_HTTPS on this app too, or move it to another host", s.Name))
	}
	return &fitted
}

func (p *planner) closeOnFormat1(s *desired.Service, r *route.Route) {
	r.Rules.Access = route.Closed
	p.needsUpgrade(s, r.String()+" answers 503, as its rule for plain HTTP or HTTPS cannot be enforced")
}

// routesOfFormat1 leaves out the routes that format 1 cannot match. If that leaves no host route, the
// prefix of each exact path answers 503, so that its requests reach no neighbour. The prefix "/" does
// not, as that would close all of them.
func (p *planner) routesOfFormat1(s *desired.Service) []route.Route {
	routes := slices.DeleteFunc(slices.Clone(s.Routes), needsFormat2)
	hasHost := slices.ContainsFunc(routes, route.Route.IsByHost)
	for _, r := range s.Routes {
		if r.IsExact() && !hasHost && r.Path() != "/" {
			routes = append(routes, route.Route{Match: r.AsPrefix(), Rules: route.Rules{Access: route.Closed}})
			p.needsUpgrade(s, r.String()+" is not routed, and every path that begins so answers 503")
		} else if needsFormat2(r) {
			p.needsUpgrade(s, r.String()+" is not routed")
		}
	}
	return routes
}

func needsFormat2(r route.Route) bool {
	return r.IsByHostPart() || r.IsExact() || r.Kind() == route.OnEveryHost
}
