package haproxy

import (
	"errors"
	"net/netip"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// PassiveCheck only connects, and is for a task that has no check of its own. It hardly ever runs by
// itself: failed connections take the server out, and it brings it back. A server's id does not record it,
// so a server that lacks it is not replaced.
var PassiveCheck = app.Check{Interval: 24 * time.Hour, Fall: 1}

// NewServerSpec leaves the id and the weight to its caller.
func NewServerSpec(name string, addr netip.AddrPort, check *app.Check, settings *app.TaskSettings, isSticky bool) ServerSpec {
	spec := ServerSpec{Name: name, Addr: addr, Check: check, SlowStart: settings.SlowStart, TLS: settings.TLSToTasks, Options: settings.Options}
	if isSticky {
		spec.Cookie = cookieFor(BareName(name))
	}
	return spec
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
