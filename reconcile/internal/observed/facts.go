package observed

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// Facts is what a configuration says about itself in the [haproxy.Layout] table.
type Facts struct {
	// Entries is the whole table. It never changes.
	Entries map[string]string
	// ConfigFiles is that of the [haproxy.State].
	ConfigFiles []string
	Dynamic     bool
	bound       []netip.Addr
	// A port is zero if its listener is off.
	httpPort, HTTPSPort, appIDPort, statsPort int
	// Ports holds the first and the last of each range of service ports.
	Ports [][2]int
	// ownPorts are those that HAProxy reports for the operator's own frontends.
	ownPorts       []uint16
	HasDefaultCert bool
	noPassthrough  bool
	// Outer is empty unless an outer balancer is trusted.
	Outer string
	// builtWithout holds the policies whose rules this build of HAProxy cannot run.
	builtWithout map[*policy.Policy]bool
}

// readFacts returns nil for a configuration that pacer did not write.
func readFacts(state haproxy.State) (*Facts, error) {
	get := func(name string) string { return state.Entries[haproxy.Layout.Key(name)] }
	number := func(name string) int {
		n, _ := strconv.Atoi(get(name))
		return n
	}
	switch format := get("format"); {
	case format == "":
		return nil, nil
	case haproxy.IsOlderFormat(format):
		return nil, fmt.Errorf("%w, %s, so pacer changes nothing: %s", haproxy.ErrOlderFormat, format, app.HowToUpgrade)
	case format != haproxy.LayoutFormat:
		return nil, fmt.Errorf("the configuration has format %q, and this pacer knows only formats up to %s: upgrade pacer", format, haproxy.LayoutFormat)
	}
	f := &Facts{
		ConfigFiles: state.ConfigFiles,
		ownPorts:    state.Ports,
		Dynamic:     get("dynamic") == "true",
		httpPort:    number("http-port"), HTTPSPort: number("https-port"), appIDPort: number("app-id-port"), statsPort: number("stats-port"),

		HasDefaultCert: get(entry.DefaultCertFact) == "true",
		noPassthrough:  get(entry.NoPassthroughFact) == "true",
		Outer:          get(entry.OuterFact),
	}
	for key, value := range state.Entries {
		if key.Table == haproxy.Layout {
			lazy.Set(&f.Entries, key.Name, value)
		}
	}
	for _, p := range policy.All() {
		if _, isLacking := state.Backends[entry.LackingBackend(p.Name)]; isLacking {
			lazy.Set(&f.builtWithout, p, true)
		}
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
			f.Ports = append(f.Ports, [2]int{first, last})
		}
	}
	return f, nil
}

// Can reports whether the configuration has a policy's rules. One that pacer did not write is judged by its
// backends' ids instead, so nil can do all.
func (f *Facts) Can(p *policy.Policy) bool {
	return f == nil || f.Entries[entry.CapabilityFact(p.Name)] != "" && !f.IsBuiltWithout(p)
}

// IsBuiltWithout reports whether HAProxy itself lacks what a policy's rules need.
func (f *Facts) IsBuiltWithout(p *policy.Policy) bool { return f.builtWithout[p] }

// ServicePorts spells the service ports as "pacer config" takes them.
func (f *Facts) ServicePorts() string {
	texts := make([]string, len(f.Ports))
	for i, ports := range f.Ports {
		texts[i] = strconv.Itoa(ports[0])
		if ports[1] != ports[0] {
			texts[i] += "-" + strconv.Itoa(ports[1])
		}
	}
	return strings.Join(texts, ",")
}

// EndsTLS reports whether any listener can use certificates. It may be called on nil.
func (f *Facts) EndsTLS() bool { return f != nil && (f.HTTPSPort != 0 || len(f.Ports) > 0) }

// isServicePort reports whether a port is in one of the ranges.
func (f *Facts) isServicePort(port int) bool {
	return slices.ContainsFunc(f.Ports, func(ports [2]int) bool { return ports[0] <= port && port <= ports[1] })
}

// IsOwnPort reports whether a frontend of the operator's listens on a port.
func (f *Facts) IsOwnPort(port int) bool {
	return port <= math.MaxUint16 && slices.Contains(f.ownPorts, uint16(port))
}

// HasListener reports whether the operator has left on the kind of listener that a route needs.
func (f *Facts) HasListener(r route.Route) bool {
	switch {
	case r.Kind() == route.OnAppID:
		return f.appIDPort != 0
	case r.IsByPort():
		return len(f.Ports) > 0
	case r.TLS:
		return f.HTTPSPort != 0
	default:
		return f.httpPort != 0 || f.HTTPSPort != 0
	}
}

// CannotPassThrough reports whether a route asks for TLS passthrough, and the HTTPS port ends all TLS.
func (f *Facts) CannotPassThrough(r route.Route) bool { return f.noPassthrough && r.IsPassthrough() }

// Obstacle says why a route that has a listener still cannot work, if it cannot.
func (f *Facts) Obstacle(id string, r route.Route) (app.Problem, bool) {
	if !r.IsByPort() {
		return app.Problem{}, false
	}
	addr, port := r.Listener()
	if !f.isServicePort(port) {
		return app.Problemf(id, app.PortOutOfRange,
			"port %d is outside the service ports %s that HAProxy listens on: give the app one of those ports, or %s",
			port, f.ServicePorts(), app.HowToUpdate(fmt.Sprintf("--service-ports %s,%d", f.ServicePorts(), port))), true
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
