package reconcile

import (
	"cmp"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/route"
)

// This file holds the formats of pacer's map entries. The rules that read them are in package layout.

// The words of a route's value.
var (
	schemeWords = [...]string{route.AnyScheme: "plain", route.HTTPOnly: "http", route.HTTPSOnly: "https"}
	accessWords = [...]string{route.Open: "open", route.First: "first", route.Guarded: "guarded", route.Closed: "closed"}
)

// routeKey returns the address of a match's entry.
func routeKey(m route.Match) haproxy.Key {
	switch {
	case m.IsByHost():
		return haproxy.Hosts.Key(m.Key())
	case m.IsByPort():
		return haproxy.Ports.Key(m.Key())
	default:
		return haproxy.AppIDs.Key(m.Key())
	}
}

// matchOf is the inverse of routeKey. It returns the zero match for a key of another table.
func matchOf(key haproxy.Key) route.Match {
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

// routeValue has a "|", which tells pacer's entries from an operator's, which name a backend.
func routeValue(service string, r route.Route) string {
	var v entry.Value
	v[entry.Route.Service], v[entry.Route.Kind] = service, schemeWords[r.Scheme]
	switch {
	case r.IsPassthrough():
		v[entry.Route.Kind] = "passthrough"
	case r.TLS:
		v[entry.Route.Kind] = "tls"
	case r.Rules != route.Rules{} || r.Scheme != route.AnyScheme:
		v[entry.Route.Redirect], v[entry.Route.Access] = flagField(r.Rules.Redirect), accessWords[r.Rules.Access]
	}
	return v.String()
}

func isRouteTable(table haproxy.Table) bool {
	return table == haproxy.Hosts || table == haproxy.Ports || table == haproxy.AppIDs
}

// closedPrefix goes before the service in the value of a closed route on format 1. That format reads
// no rule of a route, but answers 503 for a service that it does not know.
const closedPrefix = "closed.."

// routeOf is the inverse of routeValue. The value of an operator's entry, or of none, gives a route with no rule.
func routeOf(m route.Match, value string) route.Route {
	kind := entry.Route.Kind.Of(value)
	scheme, access := slices.Index(schemeWords[:], kind), slices.Index(accessWords[:], entry.Route.Access.Of(value))
	return route.Route{
		Match: m, TLS: kind == "passthrough" || kind == "tls", Scheme: route.Scheme(max(scheme, 0)),
		Rules: route.Rules{Redirect: entry.Route.Redirect.Of(value) == "1", Access: route.Access(max(access, 0))},
	}
}

func ownerValue(service string, profile app.Profile) string {
	var v entry.Value
	v[entry.Owner.Service], v[entry.Owner.Profile] = service, profile.String()
	return v.String()
}

// ownedProfile returns the profile in an owner's value, or the zero profile.
func ownedProfile(value string) app.Profile { return app.ParseProfile(entry.Owner.Profile.Of(value)) }

// checkValue says what a backend's checks request. It is empty if they only connect.
func checkValue(path, host string) string {
	if host == "" || path == "" {
		return path
	}
	var v entry.Value
	v[entry.Check.Path], v[entry.Check.Host] = path, host
	return v.String()
}

// serverCheckKey names the entry that gives one server another check request than its backend's.
func serverCheckKey(backend, server string) haproxy.Key {
	return haproxy.Checks.Key(backend + "/" + server)
}

// serverCheckValue adds to a [checkValue] the service, which the name of a spare backend does not tell.
func serverCheckValue(request, service string) string {
	var v entry.Value
	v[entry.Check.Path], v[entry.Check.Host], v[entry.Check.Service] = entry.Check.Path.Of(request), entry.Check.Host.Of(request), service
	return v.String()
}

func flagField(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// allowKeys spells address ranges as prefixes of an IPv6 address in hexadecimal. A range that ends
// inside a digit takes a key for each value of that digit.
func allowKeys(service string, ranges []netip.Prefix) []haproxy.Key {
	const hexDigits = "0123456789ABCDEF"
	keys, name := make([]haproxy.Key, 0, countAllowKeys(ranges)), []byte(service+"/")
	for _, prefix := range ranges {
		address, digits := prefix.Masked().Addr().As16(), (prefix.Bits()+128-prefix.Addr().BitLen()+3)/4
		name = name[:len(service)+1]
		for i := range digits {
			name = append(name, hexDigits[address[i/2]>>(4-i%2*4)&15])
		}
		keys = append(keys, haproxy.Allow.Key(string(name)))
		for range keysOfRange(prefix) - 1 {
			name[len(name)-1] = hexDigits[strings.IndexByte(hexDigits, name[len(name)-1])+1]
			keys = append(keys, haproxy.Allow.Key(string(name)))
		}
	}
	return keys
}

func keysOfRange(prefix netip.Prefix) int { return 1 << ((4 - prefix.Bits()%4) % 4) }

func countAllowKeys(ranges []netip.Prefix) (count int) {
	for _, prefix := range ranges {
		count += keysOfRange(prefix)
	}
	return count
}

// allowedRange is the inverse of allowKeys, for one key.
func allowedRange(key haproxy.Key) (netip.Prefix, bool) {
	_, digits, _ := strings.Cut(key.Name, "/")
	address, err := hex.DecodeString(digits + strings.Repeat("0", max(0, 32-len(digits))))
	addr, _ := netip.AddrFromSlice(address)
	return netip.PrefixFrom(addr, 4*len(digits)), err == nil && addr.Is6()
}

// pacer's records of the whole process.
var (
	// FilledKey is there once HAProxy has been filled. It is saved with the warm state, so an HAProxy that
	// starts from that has it too.
	FilledKey = haproxy.Checks.Key("pacer/filled")
	// PartsKey is there while any route matches a part of a host name. Without it, requests skip those lookups.
	PartsKey = haproxy.Checks.Key("pacer/host-parts")
	// graceKey has the Unix time at which the grace period after an outage of ZooKeeper ends.
	graceKey = haproxy.Checks.Key("pacer/grace")
)

// serviceOf returns the service that an entry belongs to, or "" if the entry is not pacer's.
func serviceOf(key haproxy.Key, value string) string {
	var service string
	switch key.Table {
	case haproxy.Services:
		service = key.Name
	case haproxy.Checks:
		service, _, _ = strings.Cut(key.Name, "/")
		service = cmp.Or(entry.Check.Service.Of(value), service)
	case haproxy.Allow:
		service, _, _ = strings.Cut(key.Name, "/")
	case haproxy.Owners, haproxy.Hosts, haproxy.Ports, haproxy.AppIDs:
		if name, _, isOurs := strings.Cut(value, "|"); isOurs {
			service = name
		}
		if strings.HasPrefix(service, closedPrefix) && entry.Route.Access.Of(value) == accessWords[route.Closed] {
			service = service[len(closedPrefix):]
		}
	case haproxy.Layout:
	}
	if !app.IsServiceName(service) {
		return ""
	}
	return service
}
