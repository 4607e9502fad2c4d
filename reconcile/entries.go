package reconcile

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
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
	flag := func(on bool) string { return strconv.FormatInt(bit(on), 10) }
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

// parseSettings is the inverse of settingsValue, but for the backend and the allow list.
func parseSettings(value string) (options HTTPOptions, isRestricted bool) {
	var fields [9]string
	copy(fields[:], strings.Split(value, "|"))
	text := func(field string) string {
		if field == "-" {
			return ""
		}
		return field
	}
	duration := func(field string) time.Duration {
		milliseconds, _ := strconv.Atoi(field)
		return time.Duration(milliseconds) * time.Millisecond
	}
	return HTTPOptions{
		RedirectToHTTPS: fields[2] == "1", HSTS: fields[3] == "1",
		StripPrefix: text(fields[4]), LocationPrefix: text(fields[5]), RootRedirect: text(fields[6]),
		ServerTimeout: duration(fields[7]), TunnelTimeout: duration(fields[8]),
	}, fields[1] == "deny" || fields[1] == "reject"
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

// allowedRange is the inverse of allowKeys, for one key.
func allowedRange(key Key) (netip.Prefix, bool) {
	_, digits, _ := strings.Cut(key.Name, "/")
	address, err := hex.DecodeString(digits + strings.Repeat("0", max(0, 32-len(digits))))
	addr, _ := netip.AddrFromSlice(address)
	return netip.PrefixFrom(addr, 4*len(digits)), err == nil && addr.Is6()
}

// FilledKey names the entry of the [Checks] table that says that an HAProxy has been filled. It is
// saved with the warm state, so an HAProxy that starts from that has it too.
const FilledKey = "pacer/filled"

var filledKey = Key{Checks, FilledKey}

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

// LayoutFormat is the version of the configuration and maps that this release writes. It also reads
// all earlier ones.
const LayoutFormat = "2"

// facts is what a configuration says about itself in the [Layout] table.
type facts struct {
	format              string
	dynamic             bool
	bound               []netip.Addr
	http, https, appID  bool
	firstPort, lastPort int
}

// readFacts returns nil for a configuration that pacer did not write.
func readFacts(entries map[Key]string) (*facts, error) {
	get := func(name string) string { return entries[Key{Layout, name}] }
	format := get("format")
	switch format {
	case "":
		return nil, nil
	case "1", LayoutFormat:
	default:
		return nil, fmt.Errorf("the configuration has format %q, and this pacer knows none after %s: upgrade pacer", format, LayoutFormat)
	}
	f := &facts{
		format:  format,
		dynamic: get("dynamic") == "true",
		http:    get("http-port") != "0",
		https:   get("https-port") != "0",
		appID:   get("app-id-port") != "0",
	}
	for text := range strings.SplitSeq(get("bind"), "|") {
		if addr, err := netip.ParseAddr(text); err == nil {
			f.bound = append(f.bound, addr)
		}
	}
	first, last, _ := strings.Cut(get("service-ports"), "-")
	f.firstPort, _ = strconv.Atoi(first)
	f.lastPort, _ = strconv.Atoi(last)
	return f, nil
}

func (f *facts) endsTLS() bool { return f != nil && (f.https || f.firstPort != 0) }

// hasListener reports whether the operator left this kind of way in on at all.
func (f *facts) hasListener(route Route) bool {
	switch {
	case route.key.Table == AppIDs:
		return f.appID
	case route.key.Table == Ports:
		return f.firstPort != 0
	case route.tls:
		return f.https
	default:
		return f.http || f.https
	}
}

// obstacle says why a route that has a listener still cannot work, if it cannot.
func (f *facts) obstacle(app string, route Route) (Problem, bool) {
	if route.key.Table != Ports {
		return Problem{}, false
	}
	addr, port := route.listener()
	if port < f.firstPort || port > f.lastPort {
		return problemf(app, PortOutOfRange,
			"port %d is outside the service ports %d-%d that HAProxy listens on: set HAPROXY_{n}_PORT to one inside, or widen \"pacer config --service-ports\" and reload HAProxy once",
			port, f.firstPort, f.lastPort), true
	}
	covers := func(bound netip.Addr) bool {
		return bound == addr || bound.IsUnspecified() && bound.Is4() == addr.Is4()
	}
	if addr.IsValid() && !slices.ContainsFunc(f.bound, covers) {
		return problemf(app, AddressNotBound,
			"HAProxy does not listen on %s, so port %d is not served: change HAPROXY_{n}_BIND_ADDR, or add the address to \"pacer config --bind\" and reload HAProxy once",
			addr, port), true
	}
	return Problem{}, false
}
