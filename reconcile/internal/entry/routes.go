package entry

import (
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/route"
)

// The words of a route's value. An open route has none for its access.
var (
	schemeWords = [...]string{route.AnyScheme: "plain", route.HTTPOnly: "http", route.HTTPSOnly: "https"}
	accessWords = [...]string{route.First: "first", route.Guarded: "guarded", route.Closed: "closed"}
)

// ChallengeWord marks a route that [route.Match.IsForChallenges].
const ChallengeWord = "challenge"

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

// RouteValue has a "|", which tells pacer's entries from an operator's, which name a backend. It is as in
// "shop_10000|plain" or, with rules, "shop_10000|plain|guarded|https-redirect|".
func RouteValue(service string, r route.Route) string {
	switch {
	case r.IsPassthrough():
		return service + "|passthrough"
	case r.TLS:
		return service + "|tls"
	}
	words := r.Rules.Policies
	if r.Rules.Access != route.Open {
		words = words.With(accessWords[r.Rules.Access])
	}
	if r.IsForChallenges() {
		words = words.With(ChallengeWord)
	}
	if words == "" {
		return service + "|" + schemeWords[r.Scheme]
	}
	return service + "|" + schemeWords[r.Scheme] + "|" + string(words)
}

// ParseRoute is the inverse of RouteValue. The value of an operator's entry, or of none, gives a route with no rule.
func ParseRoute(m route.Match, value string) route.Route {
	_, rest, _ := strings.Cut(value, "|")
	kind, rest, _ := strings.Cut(rest, "|")
	r := route.Route{Match: m, TLS: kind == "passthrough" || kind == "tls", Scheme: route.Scheme(max(slices.Index(schemeWords[:], kind), 0))}
	if rest == "" {
		return r
	}
	words := route.Words(rest)
	r.Rules.Policies = words.Without(ChallengeWord).Without(accessWords[:]...)
	for access := route.First; access <= route.Closed; access++ {
		if words.Has(accessWords[access]) {
			r.Rules.Access = access
		}
	}
	return r
}
