package layout

import (
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// The positions in the older formats' values. Format 1 has no RootHosts, and no Redirect or Access in a route.
var (
	olderSettings = struct {
		Backend, Refusal, Redirect, HSTS, StripPrefix, LocationPrefix, RootRedirect, ServerTimeout, TunnelTimeout, RootHosts entry.Field
	}{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	olderRoute = struct{ Service, Kind, Redirect, Access entry.Field }{1, 2, 3, 4}
)

// migrateEntries returns the entries of an older format in the present one. Operators' own stay as they are.
// The backends are those of the running HAProxy, if it is known.
func migrateEntries(older map[haproxy.Key]string, backends map[string]haproxy.Backend) map[haproxy.Key]string {
	allowed := map[string][]string{}
	for key := range older {
		if service, member, _ := strings.Cut(key.Name, "/"); key.Table == olderAllow {
			allowed[service] = append(allowed[service], member)
		}
	}
	entries := make(map[haproxy.Key]string, len(older))
	for key, value := range older {
		switch m := entry.MatchOf(key); {
		case key.Table == olderAllow:
		case key.Table == olderServices:
			backend := olderSettings.Backend.Of(value)
			mode := olderMode(value, older[haproxy.Owners.Key(backend)], backends[backend])
			addBinding(entries, key.Name, backend, mode, olderPolicies(value, allowed[key.Name]))
		case m != route.Match{} && strings.Contains(value, "|"):
			entries[key] = migrateRoute(m, value)
		default:
			entries[key] = value
		}
	}
	facts := map[string]string{formatFact: haproxy.LayoutFormat}
	addCapabilities(facts)
	for name, value := range facts {
		entries[haproxy.Layout.Key(name)] = value
	}
	return entries
}

// olderMode tells the mode of a service's backend. In doubt it is TCP, which still serves an HTTP backend.
func olderMode(settings, owner string, running haproxy.Backend) app.Mode {
	isShort := !strings.Contains(settings, "|")
	if isShort || entry.OwnedProfile(owner).Mode == app.HTTP || running.Mode == app.HTTP || olderSettings.Refusal.Of(settings) == "deny" {
		return app.HTTP
	}
	return app.TCP
}

// olderPolicies reads a value of the services map, in which "-" stands for no text.
func olderPolicies(value string, allowed []string) (policies policy.Settings) {
	f := &olderSettings
	if refusal := f.Refusal.Of(value); refusal == "deny" || refusal == "reject" {
		policies = policies.With(policy.Allow, policy.Setting{Members: policy.SetOf(allowed)})
	}
	for field, p := range map[entry.Field]*policy.Policy{f.Redirect: policy.HTTPSRedirect, f.HSTS: policy.HSTS} {
		if field.Of(value) == "1" {
			policies = policies.With(p, policy.Setting{})
		}
	}
	for field, p := range map[entry.Field]*policy.Policy{
		f.StripPrefix: policy.StripPrefix, f.LocationPrefix: policy.LocationPrefix, f.ServerTimeout: policy.ServerTimeout, f.TunnelTimeout: policy.TunnelTimeout,
	} {
		if text := field.Of(value); text != "" && text != "-" && text != "0" {
			policies = policies.With(p, policy.Setting{Value: text})
		}
	}
	if location := f.RootRedirect.Of(value); location != "" && location != "-" {
		hosts := strings.FieldsFunc(f.RootHosts.Of(value), func(char rune) bool { return char == '/' })
		policies = policies.With(policy.RootRedirect, policy.RedirectRoot(location, hosts...))
	}
	return policies
}

func addBinding(entries map[haproxy.Key]string, service, backend string, mode app.Mode, policies policy.Settings) {
	entries[haproxy.Bindings.Key(service)] = entry.BindingValue(backend, mode, policies)
	for name, setting := range policies {
		if setting.Value != "" {
			entries[entry.ValueKey(service, name)] = setting.Value
		}
		generation, _ := entry.GenerationsFor(service, name, setting.Members)
		for _, member := range setting.Members {
			key, value := generation.Entry(member)
			entries[entry.SetKey(service, name)], entries[key] = string(generation), value
		}
	}
}

// migrateRoute also knows how format 1 had a route closed: by a service that does not exist.
func migrateRoute(m route.Match, value string) string {
	service, access := olderRoute.Service.Of(value), olderRoute.Access.Of(value)
	if access == "closed" {
		service = strings.TrimPrefix(service, "closed..")
	}
	r := entry.ParseRoute(m, service+"|"+olderRoute.Kind.Of(value)+"|"+access+"|")
	r.Rules.Policies = ""
	if olderRoute.Redirect.Of(value) == "1" {
		r.Rules.Policies = route.WordsOf(policy.HTTPSRedirect.Name)
	}
	return entry.RouteValue(service, r)
}
