package entry

import (
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/route"
)

// The words of a route's value.
var (
	schemeWords = [...]string{route.AnyScheme: "plain", route.HTTPOnly: "http", route.HTTPSOnly: "https"}
	accessWords = [...]string{route.Open: "open", route.First: "first", route.Guarded: "guarded", route.Closed: "closed"}
)

// RouteKey returns the address of a match's entry.
func RouteKey(m route.Match) haproxy.Key {
	switch {
	case m.IsByHost():
		return haproxy.Hosts.Key(m.Key())
	case m.IsByPort():
		return haproxy.Ports.Key(m.Key())
	default:
		return haproxy.AppIDs.Key(m.Key())
	}
}

// MatchOf is the inverse of RouteKey. It returns the zero match for a key of another table.
func MatchOf(key haproxy.Key) route.Match {
	switch key.Table {
	case haproxy.Hosts:
		return route.ParseHostKey(key.Name)
	case haproxy.Ports:
		return route.ParsePortKey(key.Name)
	case haproxy.AppIDs:
		return route.ParseAppIDKey(key.Name)
	default:
		return route.Match{}
	}
}

// RouteValue has a "|", which tells pacer's entries from an operator's, which name a backend.
func RouteValue(service string, r route.Route) string {
	var v Value
	v[Route.Service], v[Route.Kind] = service, schemeWords[r.Scheme]
	switch {
	case r.IsPassthrough():
		v[Route.Kind] = "passthrough"
	case r.TLS:
		v[Route.Kind] = "tls"
	case r.Rules != route.Rules{} || r.Scheme != route.AnyScheme:
		v[Route.Redirect], v[Route.Access] = flagField(r.Rules.Redirect), accessWords[r.Rules.Access]
	}
	return v.String()
}

// ClosedPrefix goes before the service in the value of a closed route on format 1. That format reads
// no rule of a route, but answers 503 for a service that it does not know.
const ClosedPrefix = "closed.."

// ParseRoute is the inverse of RouteValue. The value of an operator's entry, or of none, gives a route with no rule.
func ParseRoute(m route.Match, value string) route.Route {
	kind := Route.Kind.Of(value)
	scheme, access := slices.Index(schemeWords[:], kind), slices.Index(accessWords[:], Route.Access.Of(value))
	return route.Route{
		Match: m, TLS: kind == "passthrough" || kind == "tls", Scheme: route.Scheme(max(scheme, 0)),
		Rules: route.Rules{Redirect: Route.Redirect.Of(value) == "1", Access: route.Access(max(access, 0))},
	}
}
