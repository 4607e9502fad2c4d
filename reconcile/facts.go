package reconcile

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/route"
)

// LayoutFormat is the version of the configuration and maps that this release writes. It also reads
// all earlier ones.
const LayoutFormat = "2"

// facts is what a configuration says about itself in the [haproxy.Layout] table.
type facts struct {
	format  string
	dynamic bool
	bound   []netip.Addr
	// A port is zero if its listener is off. Format 1 does not tell the statsPort.
	httpPort, httpsPort, appIDPort, statsPort int
	// ports holds the first and the last of each range of service ports.
	ports [][2]int
	// ownPorts are those that HAProxy reports for the operator's own frontends.
	ownPorts       []uint16
	hasDefaultCert bool
	noPassthrough  bool
	// isCurrent is unset if an earlier release wrote the rules. They check all servers of a backend alike.
	isCurrent bool
	// outer is empty unless an outer balancer is trusted.
	outer string
}

// readFacts returns nil for a configuration that pacer did not write.
func readFacts(state haproxy.State) (*facts, error) {
	get := func(name string) string { return state.Entries[haproxy.Layout.Key(name)] }
	number := func(name string) int {
		n, _ := strconv.Atoi(get(name))
		return n
	}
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
		httpPort: number("http-port"), httpsPort: number("https-port"), appIDPort: number("app-id-port"), statsPort: number("stats-port"),

		hasDefaultCert: get(entry.DefaultCertFact) == "true",
		noPassthrough:  get(entry.NoPassthroughFact) == "true",
		isCurrent:      get(entry.ServerChecksFact) == "true",
		outer:          get(entry.OuterFact),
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
		texts[i] = strconv.Itoa(ports[0])
		if ports[1] != ports[0] {
			texts[i] += "-" + strconv.Itoa(ports[1])
		}
	}
	return strings.Join(texts, ",")
}

func (f *facts) endsTLS() bool { return f != nil && (f.httpsPort != 0 || len(f.ports) > 0) }

// isServicePort reports whether a port is in one of the ranges.
func (f *facts) isServicePort(port int) bool {
	return slices.ContainsFunc(f.ports, func(ports [2]int) bool { return ports[0] <= port && port <= ports[1] })
}

// isOwnPort reports whether a frontend of the operator's listens on a port.
func (f *facts) isOwnPort(port int) bool { return slices.Contains(f.ownPorts, uint16(port)) }

// hasListener reports whether the operator has left on the kind of listener that a route needs.
func (f *facts) hasListener(r route.Route) bool {
	switch {
	case r.Kind() == route.OnAppID:
		return f.appIDPort != 0
	case r.IsByPort():
		return len(f.ports) > 0
	case r.TLS:
		return f.httpsPort != 0
	default:
		return f.httpPort != 0 || f.httpsPort != 0
	}
}

// cannotPassThrough reports whether a route asks for TLS passthrough, and the HTTPS port ends all TLS.
func (f *facts) cannotPassThrough(r route.Route) bool { return f.noPassthrough && r.IsPassthrough() }

// obstacle says why a route that has a listener still cannot work, if it cannot.
func (f *facts) obstacle(id string, r route.Route) (app.Problem, bool) {
	if !r.IsByPort() {
		return app.Problem{}, false
	}
	addr, port := r.Listener()
	if !f.isServicePort(port) {
		return app.Problemf(id, app.PortOutOfRange,
			"port %d is outside the service ports %s that HAProxy listens on: give the app one of those ports, or %s",
			port, f.servicePorts(), app.HowToUpdate(fmt.Sprintf("--service-ports %s,%d", f.servicePorts(), port))), true
	}
	covers := func(bound netip.Addr) bool {
		return bound == addr || bound.IsUnspecified() && bound.Is4() == addr.Is4()
	}
	if !addr.IsValid() || slices.ContainsFunc(f.bound, covers) {
		return app.Problem{}, false
	}
	list := ""
	for _, bound := range f.bound {
		list += bound.String() + ","
	}
	return app.Problemf(id, app.AddressNotBound,
		"HAProxy does not listen on %s, so port %d is not served: change HAPROXY_{n}_BIND_ADDR, or %s",
		addr, port, app.HowToUpdate("--bind "+list+addr.String())), true
}
