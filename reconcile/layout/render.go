package layout

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/serveropts"
	"github.com/pacer/pacer/reconcile/policy"
)

// isOneOf returns a condition for ".if". HAProxy judges it when it starts, so a folder suits any patch release.
func isOneOf(ranges []haproxy.Releases) string {
	spell := func(v haproxy.Version) string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }
	terms := make([]string, len(ranges))
	for i, r := range ranges {
		terms[i] = "version_atleast(" + spell(r.First) + ") && version_before(" + spell(r.Mended) + ")"
	}
	return strings.Join(terms, " || ")
}

func (c Config) addresses() []netip.Addr {
	if len(c.Bind) == 0 {
		return []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	}
	addrs := make([]netip.Addr, len(c.Bind))
	for i, addr := range c.Bind {
		addrs[i] = addr.Unmap()
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// listedAddresses returns the listeners' addresses, as /proc/net/tcp and tcp6 spell them.
func (c Config) listedAddresses() (listed []string) {
	for _, addr := range c.addresses() {
		var text string
		for word := range slices.Chunk(addr.AsSlice(), 4) {
			text += fmt.Sprintf("%08X", binary.NativeEndian.Uint32(word))
		}
		listed = append(listed, text)
	}
	return listed
}

// listenedPorts returns the ports of all the listeners.
func (c Config) listenedPorts() []PortRange {
	ranges := c.servicePorts()
	for _, port := range []uint16{c.HTTPPort, c.HTTPSPort, c.AppIDPort, c.StatsPort} {
		if port != 0 {
			ranges = append(ranges, PortRange{First: port, Last: port})
		}
	}
	return ranges
}

// bindLines takes a port or a PortRange, and any options for each line.
func (c Config) bindLines(ports any, options ...string) string {
	var lines strings.Builder
	for _, addr := range c.addresses() {
		if addr.Is4() {
			fmt.Fprintf(&lines, "\n    bind %s:%v", addr, ports)
		} else {
			// Without v6only, IPv4 clients would reach apps as ::ffff:a.b.c.d.
			fmt.Fprintf(&lines, "\n    bind [%s]:%v v6only", addr, ports)
		}
		for _, option := range options {
			lines.WriteString(" " + option)
		}
	}
	return lines.String()
}

const formatFact = "format"

// sparesFact begins the keys of the layout table that count a profile's spare backends.
const sparesFact = "spares."

// facts is the layout table, from which the planner learns what this configuration can do.
func (c Config) facts() map[string]string {
	var bound []string
	for _, addr := range c.addresses() {
		bound = append(bound, addr.String())
	}
	var ports []string
	for _, r := range c.servicePorts() {
		ports = append(ports, r.String())
	}
	facts := map[string]string{
		formatFact:      haproxy.LayoutFormat,
		"dynamic":       strconv.FormatBool(c.Dynamic),
		"bind":          strings.Join(bound, "|"),
		"http-port":     strconv.Itoa(int(c.HTTPPort)),
		"https-port":    strconv.Itoa(int(c.HTTPSPort)),
		"app-id-port":   strconv.Itoa(int(c.AppIDPort)),
		"stats-port":    strconv.Itoa(int(c.StatsPort)),
		"service-ports": cmp.Or(strings.Join(ports, "|"), PortRange{}.String()),
	}
	addCapabilities(facts)
	if c.hasDefaultCertificate() {
		facts[entry.DefaultCertFact] = "true"
	}
	if c.NoTLSPassthrough {
		facts[entry.NoPassthroughFact] = "true"
	}
	if c.ProxyProtocol {
		facts[entry.OuterFact] = entry.OuterProxyProtocol
	} else if len(c.TrustedProxies) > 0 {
		facts[entry.OuterFact] = entry.OuterHeaders
	}
	for _, profile := range app.Profiles() {
		facts[sparesFact+profile.String()] = strconv.Itoa(c.Spares[profile])
	}
	return facts
}

func addCapabilities(facts map[string]string) {
	for _, p := range policy.All() {
		facts[entry.CapabilityFact(p.Name)] = "true"
	}
}

func renderMap(entries map[string]string) []byte {
	var text bytes.Buffer
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		fmt.Fprintf(&text, "%s %s\n", key, entries[key])
	}
	return text.Bytes()
}

func parseMap(text string) map[string]string {
	entries := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			entries[key] = value
		}
	}
	return entries
}

const (
	backendKeyword = "backend "
	serverKeyword  = "    server "
)

func section(backend haproxy.SavedBackend) string {
	return backendKeyword + backend.Name + " from " + Section(backend.Profile) + "\n" + serverLines(backend)
}

func serverLines(backend haproxy.SavedBackend) string {
	var text strings.Builder
	for _, server := range backend.Servers {
		text.WriteString(serverKeyword + server.Name + " " + ServerArguments(server) + "\n")
	}
	return text.String()
}

// ServerArguments returns what follows a server's name, both on a server line and in "add server",
// so that a file and a running process cannot disagree.
func ServerArguments(server haproxy.ServerSpec) string {
	var args strings.Builder
	args.WriteString(server.Addr.String())
	serveropts.Each(&server, func(option serveropts.Option) {
		args.WriteString(" " + option.Keyword)
		if option.Argument != "" {
			args.WriteString(" " + option.Argument)
		}
	})
	return args.String()
}

// spareSections returns the spare backends that a layout table counts, all empty.
func spareSections(facts map[string]string) (spares blocks) {
	for _, profile := range app.Profiles() {
		count, _ := strconv.Atoi(facts[sparesFact+profile.String()])
		for n := 1; n <= count; n++ {
			name := haproxy.SpareName(profile, n)
			spares.set(name, section(haproxy.SavedBackend{Name: name, Profile: profile}))
		}
	}
	return spares
}
