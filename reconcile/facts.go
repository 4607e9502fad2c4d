package reconcile

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// LayoutFormat is the version of the configuration and maps that this release reads and writes.
const LayoutFormat = "1"

// facts is what a configuration says about itself in the [Layout] table.
type facts struct {
	dynamic             bool
	bound               []netip.Addr
	http, https, appID  bool
	firstPort, lastPort int
}

// readFacts returns nil for a configuration that pacer did not write.
func readFacts(entries map[Key]string) (*facts, error) {
	get := func(name string) string { return entries[Key{Layout, name}] }
	switch format := get("format"); format {
	case "":
		return nil, nil
	case LayoutFormat:
	default:
		return nil, fmt.Errorf("the configuration has format %q, and this pacer knows only %s: upgrade pacer", format, LayoutFormat)
	}
	f := &facts{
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
