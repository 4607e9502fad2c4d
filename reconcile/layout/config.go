// Package layout writes the HAProxy configuration that pacer drives. It names no app: its frontends
// find every backend in maps, which is what makes a reload unnecessary.
package layout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// Config is what is fixed for the life of an HAProxy process.
type Config struct {
	// Socket is the absolute path of the admin socket. Three more sockets are made beside it.
	Socket string
	// User and Group, if set, are who an HAProxy started by root runs as, and who owns its sockets.
	User, Group string
	// Log, if set, is where HAProxy logs requests: "stdout", or a syslog socket or host and port.
	Log string
	// Bind lists the addresses to listen on. If it is empty, all are used.
	Bind []netip.Addr
	// A port of zero turns its listener off.
	HTTPPort, HTTPSPort, AppIDPort, StatsPort uint16
	// No two ranges of ServicePorts may overlap.
	ServicePorts []PortRange
	// Dynamic lets pacer create backends, which takes HAProxy 3.4 and its socket.
	Dynamic bool
	// Spares is the number of spare backends for each profile. See [Spares].
	Spares map[app.Profile]int
	// TrustedProxies are outer balancers, whose X-Forwarded-For, -Proto and -Port are believed. With
	// ProxyProtocol they must send the PROXY header, which is believed instead.
	TrustedProxies []netip.Prefix
	ProxyProtocol  bool
	// InternalNetworks are the clients that the statistics and the app-id port answer.
	InternalNetworks []netip.Prefix
	// NoTLSPassthrough ends TLS at the HTTPS port itself, which saves a loop through a socket.
	NoTLSPassthrough bool
	// Defaults holds lines of HAProxy's configuration, such as timeouts, for all of pacer's proxies.
	Defaults string
	// DefaultsFile, if set, is the file that those came from. The configuration is no more readable than that.
	DefaultsFile fs.FileInfo
	// Line is the HAProxy that is to start, by which the operator's *.declared files are checked.
	Line haproxy.Version
	// Certificates are served from the start. See [reconcile.StartingCertificates].
	Certificates []haproxy.Certificate
	// Flags are those of "pacer config", by name. They are only recorded, for [ReadRecord].
	Flags map[string]json.RawMessage
	// Running is the state of the folder's HAProxy, if that has an older format. See [ReadOlder].
	Running *haproxy.State
	// Overwrite replaces an earlier configuration, and keeps the warm state in its folder.
	Overwrite bool
}

// PortRange includes both of its ends. The zero range is empty.
type PortRange struct{ First, Last uint16 }

// String returns the range as "10000-10100", or "0" if it is empty.
func (r PortRange) String() string {
	if r.First == 0 {
		return "0"
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func (r PortRange) has(port uint16) bool { return r.First <= port && port <= r.Last }

// servicePorts returns the ranges that are not empty.
func (c Config) servicePorts() []PortRange {
	return slices.DeleteFunc(slices.Clone(c.ServicePorts), func(r PortRange) bool { return r.First == 0 })
}

// Spares gives n spare backends to each plain profile, and an eighth of that to the rarer ones.
func Spares(n int) map[app.Profile]int {
	spares := map[app.Profile]int{}
	for _, profile := range app.Profiles() {
		spares[profile] = n
		if profile.Sticky || profile.Idle != "" || profile.Balance != app.RoundRobin {
			spares[profile] = (n + 7) / 8
		}
	}
	return spares
}

const (
	maxSpares = 50_000
	// A socket's path has 107 bytes, of which HAProxy and the TLS sockets' suffixes take the rest.
	maxSocketPath = 90
)

var (
	userPattern = regexp.MustCompile(`^[\w.-]*$`)
	logPattern  = regexp.MustCompile(`^(|stdout|stderr|/[\w./-]+|[\w.:\[\]-]+:[0-9]+)$`)
)

// Validate reports the first setting that HAProxy could not start with.
func (c Config) Validate() error {
	isUnsafe := func(char rune) bool { return char < ' ' || strings.ContainsRune(`',`, char) }
	if !filepath.IsAbs(c.Socket) || len(c.Socket) > maxSocketPath || strings.ContainsFunc(c.Socket, isUnsafe) {
		return fmt.Errorf("the socket %q must be an absolute path of at most %d bytes, with no quote, comma or control character", c.Socket, maxSocketPath)
	}
	if !userPattern.MatchString(c.User + c.Group) {
		return fmt.Errorf("the user %q and the group %q may hold only letters, digits and . _ -", c.User, c.Group)
	}
	if !logPattern.MatchString(c.Log) {
		return fmt.Errorf("%q is not a log target: write stdout, a socket such as /dev/log, or host:port", c.Log)
	}
	if slices.ContainsFunc(c.Bind, func(addr netip.Addr) bool { return !addr.IsValid() || addr.Zone() != "" }) {
		return errors.New("each address to bind must be a plain IP address, with no zone")
	}
	if slices.ContainsFunc(slices.Concat(c.TrustedProxies, c.InternalNetworks), func(prefix netip.Prefix) bool { return !prefix.IsValid() || prefix.Addr().Is4In6() }) {
		return errors.New("each trusted proxy and internal network must be a range such as 10.0.0.0/24, with IPv4 written as IPv4")
	}
	if slices.ContainsFunc(c.TrustedProxies, func(prefix netip.Prefix) bool { return prefix.Bits() == 0 }) && !c.ProxyProtocol {
		return errors.New("a trusted proxy range of all addresses would let any client forge its address: name the outer balancer's range")
	}
	if c.ProxyProtocol && len(c.TrustedProxies) == 0 {
		return errors.New("--proxy-protocol needs --trusted-proxy, to say who may send the header")
	}
	if _, err := parseSiteLines(c.Defaults); err != nil {
		return err
	}
	ranges := c.servicePorts()
	for i, r := range ranges {
		if r.First > r.Last {
			return fmt.Errorf("the service ports %s run backwards: put the lower port first", r)
		}
		if at := slices.IndexFunc(ranges[:i], func(other PortRange) bool { return r.has(other.First) || other.has(r.First) }); at >= 0 {
			return fmt.Errorf("the service ports %s and %s overlap: give each port once", ranges[at], r)
		}
	}
	taken := map[uint16]bool{}
	for _, port := range []uint16{c.HTTPPort, c.HTTPSPort, c.AppIDPort, c.StatsPort} {
		isServicePort := slices.ContainsFunc(ranges, func(r PortRange) bool { return r.has(port) })
		if port != 0 && (taken[port] || isServicePort) {
			return fmt.Errorf("two listeners would share port %d: give each a port of its own, outside the service ports", port)
		}
		taken[port] = true
	}
	for _, profile := range app.Profiles() {
		if n := c.Spares[profile]; n < 0 || n > maxSpares {
			return fmt.Errorf("%d spare backends for %s: choose between 0 and %d", n, profile, maxSpares)
		}
	}
	return nil
}

// ParsePortRange reads "first-last", or one port.
func ParsePortRange(text string) (ports PortRange, ok bool) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	from, fromErr := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	to, toErr := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
	if fromErr != nil || toErr != nil || from == 0 && to != 0 {
		return PortRange{}, false
	}
	return PortRange{First: uint16(from), Last: uint16(to)}, true
}

// Empty returns a target to plan against: an HAProxy with no backend, which can do everything and
// listens on every port. It takes no commands.
func Empty() haproxy.Target { return empty{} }

type empty struct{}

func (empty) String() string { return "an empty HAProxy" }

func (e empty) Connect(context.Context) (haproxy.Session, error) { return e, nil }

func (empty) Close() error { return nil }

func (empty) Read(context.Context, haproxy.Query) (haproxy.State, error) {
	config := Config{Dynamic: true, HTTPPort: 80, HTTPSPort: 443, AppIDPort: 9091, ServicePorts: []PortRange{{1, math.MaxUint16}}}
	state := haproxy.State{
		Backends: map[string]haproxy.Backend{},
		Entries:  map[haproxy.Key]string{},
		Process: haproxy.Process{Can: haproxy.Abilities{
			AddBackends: true, AddOptions: true, SetWeights: true, StartChecks: true, StopChecks: true, Cookies: true, CutSessions: true,
			Certificates: true, LongAuthorities: true,
		}},
	}
	for name, value := range config.facts() {
		state.Entries[haproxy.Key{Table: haproxy.Layout, Name: name}] = value
	}
	return state, nil
}

func (empty) Send(_ context.Context, commands []haproxy.Command) []error {
	return slices.Repeat([]error{errors.New("there is no HAProxy to change: name a real one")}, len(commands))
}
