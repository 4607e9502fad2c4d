package haproxy

import (
	"errors"
	"net/netip"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// Command is the smallest change to a running HAProxy. The verb says which fields count.
type Command struct {
	Verb    Verb
	Backend string
	Profile app.Profile
	// Server is whole for AddServer. Other verbs use its name, and SetWeight its weight.
	Server *ServerSpec
	Key    Key
	Value  string
	// Certificate is whole for AddCertificate and AddAuthority. The deletions use its name.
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
	AddAuthority      Verb = "add authority"
	// DeleteAuthority leaves the servers that were made with it as they are.
	DeleteAuthority Verb = "delete authority"
)

// ErrBusy is HAProxy's refusal to delete what still has connections. It is also the result of a
// deletion that must wait for a read, or for a request's next try.
var ErrBusy = errors.New("still has connections")

// ServerSpec is a server to be made.
type ServerSpec struct {
	Name string
	Addr netip.AddrPort
	// ID is a free number in the backend, which has the [OptionsNumber] in it. It may be ignored, and a
	// change of options then goes unnoticed.
	ID     int
	Weight int
	Check  *app.Check
	// Recovery, if set, has failed connections take the server out. It is then checked at least this often.
	Recovery  time.Duration
	SlowStart time.Duration
	TLS       bool
	Options   app.ServerOptions
	// Authority is HAProxy's name for the one in the options.
	Authority string
	// Cookie is the server's value of the sticky cookie, if the service has one.
	Cookie string
	// HashesAddress places the server on the ring of "balance source" by its address, and not by its id.
	HashesAddress bool
}

// NewServerSpec leaves the id and the weight to its caller.
func NewServerSpec(name string, addr netip.AddrPort, check *app.Check, settings *app.TaskSettings, isSticky bool) ServerSpec {
	spec := ServerSpec{Name: name, Addr: addr, Check: check, SlowStart: settings.SlowStart, TLS: settings.TLSToTasks, Options: settings.Options}
	if isSticky {
		spec.Cookie = cookieFor(BareName(name))
	}
	return spec
}

// PassiveCheck only connects, and is for a task that has no check of its own. It hardly ever runs by
// itself: failed connections take the server out, and it brings it back. It is not recorded with the options,
// so a server that lacks it is not replaced.
var PassiveCheck = app.Check{Interval: 24 * time.Hour, Fall: 1}

// Operation is one real difference between what HAProxy has and what it should have.
type Operation struct {
	Op      Op     `json:"op"`
	Service string `json:"service"`
	// Backend is set if it is not named after the service.
	Backend string `json:"backend,omitempty"`
	Server  string `json:"server,omitempty"`
	Address string `json:"address,omitempty"`
	Weight  *int   `json:"weight,omitempty"`
	Task    string `json:"task,omitempty"`
	Route   string `json:"route,omitempty"`
	// NewRoute is what Route describes, with its rules, in an [OpSetRoute].
	NewRoute    route.Route `json:"-"`
	Certificate string      `json:"certificate,omitempty"`
	// Reason says why the operation is needed or, if it is held, why it is.
	Reason string `json:"reason"`
	// Closes is set if clients lose a service or a route that an app still asks for.
	Closes bool `json:"closes,omitempty"`
	// Draining is set if a removal has begun, and waits for connections to end.
	Draining bool   `json:"draining,omitempty"`
	Error    string `json:"error,omitempty"`
}

// Op is a kind of operation.
type Op string

// The kinds of operation. More may be added.
const (
	OpAddBackend    Op = "add-backend"
	OpRemoveBackend Op = "remove-backend"
	OpAddServer     Op = "add-server"
	OpRemoveServer  Op = "remove-server"
	OpEnableServer  Op = "enable-server"
	OpDisableServer Op = "disable-server"
	OpStartCheck    Op = "start-check"
	OpStopCheck     Op = "stop-check"
	OpSetWeight     Op = "set-weight"
	// OpAddNotice records in HAProxy that a task is to be killed.
	OpAddNotice    Op = "add-notice"
	OpRemoveNotice Op = "remove-notice"
	// OpAddDrain and the next five keep HAProxy's record of an override. Their task is its subject.
	OpAddDrain    Op = "add-drain"
	OpRemoveDrain Op = "remove-drain"
	OpAddLabel    Op = "add-label"
	OpRemoveLabel Op = "remove-label"
	OpAddBlock    Op = "add-block"
	OpRemoveBlock Op = "remove-block"
	// OpAddEjection records one in HAProxy. Its task is the id of a task, or of a canary.
	OpAddEjection    Op = "add-ejection"
	OpRemoveEjection Op = "remove-ejection"
	OpSetRoute       Op = "set-route"
	OpRemoveRoute    Op = "remove-route"
	// OpSetRules changes a service's policies or check path.
	OpSetRules          Op = "set-rules"
	OpRemoveRules       Op = "remove-rules"
	OpAddCertificate    Op = "add-certificate"
	OpRemoveCertificate Op = "remove-certificate"
	OpAddAuthority      Op = "add-authority"
	OpRemoveAuthority   Op = "remove-authority"
)

// Identity is equal for two tries of one operation that came to the same.
func (op Operation) Identity() Operation {
	op.Weight, op.Reason, op.NewRoute = nil, "", route.Route{}
	return op
}
