package reconcile

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/route"
)

// This file holds a service's HTTP options, and their form in its entry of the services map.

// HTTPOptions shape the requests and responses of an HTTP service. Each text is empty or passes
// [CheckText].
type HTTPOptions struct {
	RedirectToHTTPS bool
	HSTS            bool
	// StripPrefix is taken off the front of request paths, ignoring case.
	StripPrefix string
	// LocationPrefix is put in front of the path of redirects that point back at the service.
	LocationPrefix string
	// RootRedirect is where a request for exactly "/" on one of the service's hosts is sent.
	RootRedirect string
	// RootHosts lists, joined by "/", the hosts for which that holds on the other ways in too.
	RootHosts string
	// A timeout of zero keeps the configuration's own.
	ServerTimeout, TunnelTimeout time.Duration
}

func (o HTTPOptions) check() error {
	return cmp.Or(
		route.CheckText(o.RootHosts), route.CheckText(o.StripPrefix), route.CheckText(o.LocationPrefix), route.CheckText(o.RootRedirect),
		checkDuration(o.ServerTimeout), checkDuration(o.TunnelTimeout),
	)
}

// noText stands for an empty text in a value.
const noText = "-"

// settingsValue binds a service to its backend, with all that the rules need to know of it.
func settingsValue(backend string, s *Service) string {
	var v entry.Value
	f := &entry.Settings
	if v[f.Backend], v[f.Refusal] = backend, "open"; len(s.Allow) > 0 {
		v[f.Refusal] = map[Mode]string{HTTP: "deny", TCP: "reject"}[s.Profile.Mode]
	}
	v[f.Redirect], v[f.HSTS] = flagField(s.HTTP.RedirectToHTTPS), flagField(s.HTTP.HSTS)
	v[f.StripPrefix] = cmp.Or(s.HTTP.StripPrefix, noText)
	v[f.LocationPrefix] = cmp.Or(strings.TrimSuffix(s.HTTP.LocationPrefix, "/"), noText)
	v[f.RootRedirect], v[f.RootHosts] = cmp.Or(s.HTTP.RootRedirect, noText), s.HTTP.RootHosts
	v[f.ServerTimeout] = strconv.FormatInt(s.HTTP.ServerTimeout.Milliseconds(), 10)
	v[f.TunnelTimeout] = strconv.FormatInt(s.HTTP.TunnelTimeout.Milliseconds(), 10)
	return v.String()
}

// parseSettings is the inverse of settingsValue, but for the backend and the allow list.
func parseSettings(value string) (options HTTPOptions, isRestricted bool) {
	text := func(field entry.Field) string {
		if text := field.Of(value); text != noText {
			return text
		}
		return ""
	}
	duration := func(field entry.Field) time.Duration {
		milliseconds, _ := strconv.Atoi(field.Of(value))
		return time.Duration(milliseconds) * time.Millisecond
	}
	f := &entry.Settings
	return HTTPOptions{
		RedirectToHTTPS: text(f.Redirect) == "1", HSTS: text(f.HSTS) == "1",
		StripPrefix: text(f.StripPrefix), LocationPrefix: text(f.LocationPrefix), RootRedirect: text(f.RootRedirect), RootHosts: text(f.RootHosts),
		ServerTimeout: duration(f.ServerTimeout), TunnelTimeout: duration(f.TunnelTimeout),
	}, text(f.Refusal) == "deny" || text(f.Refusal) == "reject"
}
