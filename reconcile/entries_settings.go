package reconcile

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// noText stands for an empty text in a value.
const noText = "-"

// settingsValue binds a service to its backend, with all that the rules need to know of it.
func settingsValue(backend string, s *app.Service) string {
	var v entry.Value
	f := &entry.Settings
	if v[f.Backend], v[f.Refusal] = backend, "open"; len(s.Allow) > 0 {
		v[f.Refusal] = map[app.Mode]string{app.HTTP: "deny", app.TCP: "reject"}[s.Profile.Mode]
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
func parseSettings(value string) (options app.HTTPOptions, isRestricted bool) {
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
	return app.HTTPOptions{
		RedirectToHTTPS: text(f.Redirect) == "1", HSTS: text(f.HSTS) == "1",
		StripPrefix: text(f.StripPrefix), LocationPrefix: text(f.LocationPrefix), RootRedirect: text(f.RootRedirect), RootHosts: text(f.RootHosts),
		ServerTimeout: duration(f.ServerTimeout), TunnelTimeout: duration(f.TunnelTimeout),
	}, text(f.Refusal) == "deny" || text(f.Refusal) == "reject"
}
