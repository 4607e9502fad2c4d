package reconcile

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// Target is one HAProxy. It may have several sessions at once.
type Target interface {
	// String returns the target's address, with no secret in it.
	String() string
	// Connect opens a session with whichever process serves now. ctx bounds the whole session.
	Connect(ctx context.Context) (Session, error)
}

// Session is the conversation of one pass. Its calls set their own deadlines.
type Session interface {
	// Read returns what the query names. What is missing from the result is known not to exist: if
	// in doubt, or if the process is stopping, Read fails.
	Read(ctx context.Context, query Query) (State, error)
	// Send runs the commands in order, and returns a result for each. A refused command does not
	// stop the next. A command whose effect is already there succeeds, so each can be repeated.
	Send(ctx context.Context, commands []Command) []error
	// Close lets go of the process, so that it can exit after an operator's reload.
	Close() error
}

// Query names the part of HAProxy's state that a pass needs. The zero query reads only the process.
type Query struct {
	// All asks for every backend, server and certificate, and every entry of every [Table].
	All bool
	// Servers names backends of which only the existence and the servers are needed.
	Servers []string
	// Backends names backends that are needed whole.
	Backends []string
	// Entries are matched exactly, even in a table that HAProxy searches by prefix.
	Entries []Key
}

// State is what HAProxy reports.
type State struct {
	Process  Process
	Backends map[string]Backend
	// Entries holds the first value of a key that occurs twice, as that is the one in force. It has
	// no [Layout] entries if the configuration lacks pacer's maps.
	Entries map[Key]string
	// Certificates names the entries of pacer's certificate list.
	Certificates []string
	// Ports are those of the listeners that HAProxy reports, which takes "option socket-stats". Only
	// a query for everything returns them.
	Ports []uint16
}

// Process is the HAProxy process that answered.
type Process struct {
	// ID changes when HAProxy is restarted or reloaded, and at no other time.
	ID string
	// Version is HAProxy's, such as "3.2.1".
	Version string
	Can     Abilities
}

// Abilities says what can be done to a process over the transport at hand.
type Abilities struct {
	AddBackends bool
	// AddOptions is set if a new server takes its weight and its other options.
	AddOptions  bool
	SetWeights  bool
	StartChecks bool
	// StopChecks also says that [Server.CheckRunning], CheckPort and Down are reported.
	StopChecks   bool
	Cookies      bool
	CutSessions  bool
	Certificates bool
}

// Backend is a backend of a running HAProxy.
type Backend struct {
	// ID is HAProxy's number for it. It is known whenever Mode is. See [app.RuleSet.BackendID].
	ID   int
	Mode app.Mode
	// Balance is the algorithm as HAProxy's statistics name it, or empty if they do not.
	Balance     app.Balance
	Unpublished bool
	Servers     []Server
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
	// Down is set if the server is out because of its check, and not for maintenance.
	Down bool
}

// UnknownWeight is the weight of a server whose weight the transport cannot read.
const UnknownWeight = -1

// Table is one of pacer's maps in HAProxy. docs/architecture.md gives their formats.
type Table string

// The tables. Layout is written once with the configuration, and pacer maintains the rest.
const (
	Layout   Table = "layout"
	Owners   Table = "owners"
	Services Table = "services"
	Checks   Table = "checks"
	Allow    Table = "allow"
	Hosts    Table = "hosts"
	Ports    Table = "ports"
	AppIDs   Table = "appids"
)

// Tables lists every table.
func Tables() []Table {
	return []Table{Layout, Owners, Services, Checks, Allow, Hosts, Ports, AppIDs}
}

// Key is the address of a map entry.
type Key struct {
	Table Table
	Name  string
}

// Command is the smallest change to a running HAProxy. The verb says which fields count.
type Command struct {
	Verb    Verb
	Backend string
	Profile app.Profile
	// Server is whole for AddServer. Other verbs use its name, and SetWeight its weight.
	Server *ServerSpec
	Key    Key
	Value  string
	// Certificate is whole for AddCertificate. DeleteCertificate uses its name.
	Certificate *Certificate
}

// Verb is a kind of command.
type Verb string

// The verbs. A target is sent only those that its [Abilities] allow.
const (
	// AddBackend makes an unpublished backend from a profile.
	AddBackend       Verb = "add backend"
	PublishBackend   Verb = "publish backend"
	UnpublishBackend Verb = "unpublish backend"
	// DeleteBackend fails with [ErrBusy] while the backend has connections.
	DeleteBackend Verb = "delete backend"

	// AddServer leaves the new server in maintenance, with its check stopped.
	AddServer  Verb = "add server"
	StartCheck Verb = "start check"
	// StopCheck also brings the server up, as its check no longer can.
	StopCheck     Verb = "stop check"
	EnableServer  Verb = "enable server"
	DisableServer Verb = "disable server"
	SetWeight     Verb = "set weight"
	CutSessions   Verb = "cut sessions"
	// DeleteServer fails with [ErrBusy] while the server has connections.
	DeleteServer Verb = "delete server"

	// AddEntry never replaces the value in force, so the first of two rivals wins a key.
	AddEntry Verb = "add entry"
	SetEntry Verb = "set entry"
	// DeleteEntry removes every copy of the key.
	DeleteEntry Verb = "delete entry"

	// AddCertificate loads a certificate and puts it on pacer's certificate list, or replaces the default one.
	AddCertificate    Verb = "add certificate"
	DeleteCertificate Verb = "delete certificate"
)

// ErrBusy is HAProxy's refusal to delete what still has connections. A target also returns it for a
// deletion that must wait for a read.
var ErrBusy = errors.New("still has connections")

// ServerSpec is a server to be made.
type ServerSpec struct {
	Name string
	Addr netip.AddrPort
	// ID is a free number in the backend, which also records the options. It may be ignored, and a
	// change of options then goes unnoticed.
	ID     int
	Weight int
	Check  *app.Check
	// Recovery, if set, has failed connections take the server out. It is then checked at least this often.
	Recovery  time.Duration
	SlowStart time.Duration
	TLS       bool
	Options   app.ServerOptions
	// Cookie is the server's value of the sticky cookie, if the service has one.
	Cookie string
}

// Mirror keeps what an HAProxy needs to serve from its first moment.
type Mirror interface {
	// Save is called off the hot path: at once when routes or access rules have changed, and about
	// once a second. It gets the same snapshot for as long as nothing has changed, and must not modify it.
	Save(snapshot *Snapshot) error
}

// Snapshot is pacer's share of one HAProxy, together with any entries that operators have added to
// its maps.
type Snapshot struct {
	// Backends are the spare and dynamic ones in use, in order of name.
	Backends []SavedBackend
	// Declared are the operator's backends that pacer serves from. They have no profile.
	Declared []SavedBackend
	// RulesIDs has the id of each of those that says which access rules it enforces.
	RulesIDs map[string]int
	Entries  map[Key]string
	// Certificates lack their PEM if only HAProxy still has it.
	Certificates []Certificate
}

// SavedBackend is a backend with the servers that take traffic.
type SavedBackend struct {
	Name    string
	Profile app.Profile
	Servers []ServerSpec
}

// countEnabled counts the servers that are not in maintenance.
func (b Backend) countEnabled() (count int) {
	for _, server := range b.Servers {
		if !server.Maint {
			count++
		}
	}
	return count
}

// Key returns the address of an entry of the table.
func (t Table) Key(name string) Key { return Key{t, name} }
