package reconcile

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// This file holds the formats of pacer's map entries. The rules that read them are in package layout.

// routeValue ends in a word that tells pacer's entries from an operator's, which name a backend.
func routeValue(service string, route Route) string {
	switch {
	case route.tls && route.key.Table == Hosts:
		return service + "|passthrough"
	case route.tls:
		return service + "|tls"
	default:
		return service + "|plain"
	}
}

func isRouteTable(table Table) bool { return table == Hosts || table == Ports || table == AppIDs }

// routeOf is the inverse of routeValue.
func routeOf(key Key, value string) Route {
	return Route{key: key, tls: !strings.HasSuffix(value, "|plain")}
}

func ownerValue(service string, profile Profile) string { return service + "|" + profile.String() }

// ownedProfile returns the profile in an owner's value, or the zero profile.
func ownedProfile(value string) Profile {
	_, name, _ := strings.Cut(value, "|")
	return profilesByName[name]
}

// settingsValue binds a service to its backend, with all that the rules need to know of it.
func settingsValue(backend string, s *Service) string {
	refusal := "open"
	if len(s.Allow) > 0 {
		refusal = map[Mode]string{HTTP: "deny", TCP: "reject"}[s.Profile.Mode]
	}
	flag := func(on bool) string {
		if on {
			return "1"
		}
		return "0"
	}
	text := func(value string) string {
		if value == "" {
			return "-"
		}
		return value
	}
	return strings.Join([]string{
		backend, refusal, flag(s.HTTP.RedirectToHTTPS), flag(s.HTTP.HSTS),
		text(s.HTTP.StripPrefix), text(strings.TrimSuffix(s.HTTP.LocationPrefix, "/")), text(s.HTTP.RootRedirect),
		strconv.FormatInt(s.HTTP.ServerTimeout.Milliseconds(), 10),
		strconv.FormatInt(s.HTTP.TunnelTimeout.Milliseconds(), 10),
	}, "|")
}

func firstField(value string) string {
	field, _, _ := strings.Cut(value, "|")
	return field
}

// allowKeys spells address ranges as prefixes of an IPv6 address in hexadecimal. A range that ends
// inside a digit takes a key for each value of that digit.
func allowKeys(service string, ranges []netip.Prefix) []Key {
	var keys []Key
	for _, prefix := range ranges {
		bits := prefix.Bits()
		if prefix.Addr().Is4() {
			bits += 96
		}
		digits := fmt.Sprintf("%X", prefix.Masked().Addr().As16())
		whole := service + "/" + digits[:bits/4]
		if bits%4 == 0 {
			keys = append(keys, Key{Allow, whole})
			continue
		}
		first, _ := strconv.ParseUint(digits[bits/4:bits/4+1], 16, 8)
		for n := range uint64(1) << (4 - bits%4) {
			keys = append(keys, Key{Allow, fmt.Sprintf("%s%X", whole, first+n)})
		}
	}
	return keys
}

// serviceOf returns the service that an entry belongs to, or "" if the entry is not pacer's.
func serviceOf(key Key, value string) string {
	var service string
	switch key.Table {
	case Services, Checks:
		service = key.Name
	case Allow:
		service, _, _ = strings.Cut(key.Name, "/")
	case Owners, Hosts, Ports, AppIDs:
		if name, _, isOurs := strings.Cut(value, "|"); isOurs {
			service = name
		}
	case Layout:
	}
	if !isServiceName(service) {
		return ""
	}
	return service
}
