package reconcile

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

// LayoutFormat is the version of the configuration and maps that this release writes. It also reads
// all earlier ones.
const LayoutFormat = "2"

// facts is what a configuration says about itself in the [Layout] table.
type facts struct {
	format             string
	dynamic            bool
	bound              []netip.Addr
	http, https, appID bool
	// ports holds the first and the last of each range of service ports.
	ports [][2]int
	// ownPorts are those that HAProxy reports for the operator's own frontends.
	ownPorts        []uint16
	hasDefaultCert  bool
	noPassthrough   bool
	hasServerChecks bool
	// outer is empty unless an outer balancer is trusted.
	outer string
}

// readFacts returns nil for a configuration that pacer did not write.
func readFacts(state State) (*facts, error) {
	get := func(name string) string { return state.Entries[Key{Layout, name}] }
	format := get("format")
	switch format {
	case "":
		return nil, nil
	case "1", LayoutFormat:
	default:
		return nil, fmt.Errorf("the configuration has format %q, and this pacer knows only formats up to %s: upgrade pacer", format, LayoutFormat)
	}
	f := &facts{
		format:   format,
		ownPorts: state.Ports,
		dynamic:  get("dynamic") == "true",
		http:     get("http-port") != "0",
		https:    get("https-port") != "0",
		appID:    get("app-id-port") != "0",

		hasDefaultCert:  get(entry.DefaultCertFact) == "true",
		noPassthrough:   get(entry.NoPassthroughFact) == "true",
		hasServerChecks: get(entry.ServerChecksFact) == "true",
		outer:           get(entry.OuterFact),
	}
	for text := range strings.SplitSeq(get("bind"), "|") {
		if addr, err := netip.ParseAddr(text); err == nil {
			f.bound = append(f.bound, addr)
		}
	}
	for text := range strings.SplitSeq(get("service-ports"), "|") {
		from, to, _ := strings.Cut(text, "-")
		first, _ := strconv.Atoi(from)
		if last, _ := strconv.Atoi(to); first != 0 {
			f.ports = append(f.ports, [2]int{first, last})
		}
	}
	return f, nil
}

func (f *facts) isFormat1() bool { return f != nil && f.format == "1" }

// servicePorts spells the service ports as "pacer config" takes them.
func (f *facts) servicePorts() string {
	texts := make([]string, len(f.ports))
	for i, ports := range f.ports {
		if texts[i] = strconv.Itoa(ports[0]); ports[1] != ports[0] {
			texts[i] += "-" + strconv.Itoa(ports[1])
		}
	}
	return strings.Join(texts, ",")
}

// isOwnListener reports whether a frontend of the operator's listens on a route's port.
func (f *facts) isOwnListener(route Route) bool {
	_, port := route.listener()
	return f != nil && route.key.Table == Ports && slices.Contains(f.ownPorts, uint16(port))
}

func (f *facts) endsTLS() bool { return f != nil && (f.https || len(f.ports) > 0) }

// hasListener reports whether the operator left this kind of way in on at all.
func (f *facts) hasListener(route Route) bool {
	switch {
	case route.key.Table == AppIDs:
		return f.appID
	case route.key.Table == Ports:
		return len(f.ports) > 0
	case route.tls:
		return f.https
	default:
		return f.http || f.https
	}
}

// cannotPassThrough reports whether a route asks for TLS passthrough, and the HTTPS port ends all TLS.
func (f *facts) cannotPassThrough(route Route) bool {
	return f.noPassthrough && route.tls && route.key.Table == Hosts
}

// obstacle says why a route that has a listener still cannot work, if it cannot.
func (f *facts) obstacle(app string, route Route) (Problem, bool) {
	if route.key.Table != Ports {
		return Problem{}, false
	}
	addr, port := route.listener()
	if !slices.ContainsFunc(f.ports, func(ports [2]int) bool { return ports[0] <= port && port <= ports[1] }) {
		return problemf(app, PortOutOfRange,
			"port %d is outside the service ports %s that HAProxy listens on: give the app one of those ports, or %s",
			port, f.servicePorts(), HowToUpdate(fmt.Sprintf("--service-ports %s,%d", f.servicePorts(), port))), true
	}
	covers := func(bound netip.Addr) bool {
		return bound == addr || bound.IsUnspecified() && bound.Is4() == addr.Is4()
	}
	if addr.IsValid() && !slices.ContainsFunc(f.bound, covers) {
		return problemf(app, AddressNotBound,
			"HAProxy does not listen on %s, so port %d is not served: change HAPROXY_{n}_BIND_ADDR, or %s",
			addr, port, HowToUpdate("--bind "+strings.ReplaceAll(strings.Trim(fmt.Sprint(append(slices.Clip(f.bound), addr)), "[]"), " ", ","))), true
	}
	return Problem{}, false
}
