package haproxy

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
)

// Backend is a backend of a running HAProxy.
type Backend struct {
	// ID is HAProxy's number for it. It is known whenever Mode is. See [app.RuleSet.BackendID].
	ID   int
	Mode app.Mode
	// Balance is the algorithm as HAProxy's statistics name it, or empty if they do not.
	Balance     app.Balance
	Unpublished bool
	// LacksCookie is set if it is known to have no sticky cookie.
	LacksCookie bool
	Servers     []Server
}

// Find returns where a server is or belongs. The servers must be in order of name.
func (b Backend) Find(server string) (int, bool) {
	return slices.BinarySearchFunc(b.Servers, Server{Name: server}, CompareServers)
}

// Has is [Backend.Find] without the position.
func (b Backend) Has(server string) bool {
	_, found := b.Find(server)
	return found
}

// CountEnabled counts the servers that are not in maintenance.
func (b Backend) CountEnabled() (count int) {
	for _, server := range b.Servers {
		if !server.Maint {
			count++
		}
	}
	return count
}

// Server is a server of a running HAProxy.
type Server struct {
	Name string
	// Addr is zero if the server has no IP address.
	Addr netip.AddrPort
	// ID is HAProxy's number for the server within its backend, or zero if not known.
	ID int
	// Weight is the configured weight, or [UnknownWeight].
	Weight int
	// Maint is set in forced maintenance. An operator's drain is not maintenance.
	Maint bool
	// CheckStopped is set if a health check is configured but is known not to run.
	CheckStopped bool
	// CheckRunning is set if a health check is known to run.
	CheckRunning bool
	// CheckPassed is set if its last check is known to have passed.
	CheckPassed bool
	// CheckPort is the port that the check goes to, or zero for the server's own.
	CheckPort uint16
	// UsesTLS is set if its traffic is known to be encrypted.
	UsesTLS bool
	// Down is set if the server is out because of its check, and not for maintenance.
	Down bool
}

// UnknownWeight is the weight of a server whose weight the transport cannot read.
const UnknownWeight = -1

// IsServing reports whether the server is pacer's, and is not in maintenance.
func (s Server) IsServing() bool { return !s.Maint && s.IsOurs() }

// CompareServers orders servers by name.
func CompareServers(a, b Server) int { return strings.Compare(a.Name, b.Name) }

// Table is one of pacer's maps in HAProxy. docs/architecture.md gives their formats.
type Table string

// The tables. Layout is written once with the configuration, and pacer maintains the rest.
const (
	Layout   Table = "layout"
	Owners   Table = "owners"
	Bindings Table = "bindings"
	Checks   Table = "checks"
	Options  Table = "options"
	Policies Table = "policies"
	Sets     Table = "sets"
	Hosts    Table = "hosts"
	Ports    Table = "ports"
	AppIDs   Table = "appids"
	Blocks   Table = "blocks"
)

// Tables lists every table.
func Tables() []Table {
	return []Table{Layout, Owners, Bindings, Checks, Options, Policies, Sets, Hosts, Ports, AppIDs, Blocks}
}

// Key is the address of a map entry.
type Key struct {
	Table Table
	Name  string
}

// Key returns the address of an entry of the table.
func (t Table) Key(name string) Key { return Key{t, name} }

// CompareKeys orders keys by table, and then by name.
func CompareKeys(a, b Key) int {
	if a.Table != b.Table {
		return cmp.Compare(a.Table, b.Table)
	}
	return strings.Compare(a.Name, b.Name)
}

// LayoutFormat is the version of the configuration and its maps. A new kind of rule adds a capability to it,
// and needs no other.
const LayoutFormat = "3"

// IsOlderFormat reports whether an earlier release wrote a format. "pacer config --update" migrates those.
func IsOlderFormat(format string) bool { return format == "1" || format == "2" }

// ErrOlderFormat is the reason why pacer leaves an HAProxy of such a format alone.
var ErrOlderFormat = errors.New("HAProxy runs a configuration of an older format")
