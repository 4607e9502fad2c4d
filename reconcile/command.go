package reconcile

import (
	"errors"
	"net/netip"
	"time"
)

// Command is the smallest change to a running HAProxy. The verb says which fields count.
type Command struct {
	Verb    Verb
	Backend string
	Profile Profile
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
	AddServer     Verb = "add server"
	StartCheck    Verb = "start check"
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

	// AddCertificate loads a certificate and puts it on pacer's certificate list.
	AddCertificate    Verb = "add certificate"
	DeleteCertificate Verb = "delete certificate"
)

// ErrBusy is HAProxy's refusal to delete what still has connections.
var ErrBusy = errors.New("still has connections")

// ServerSpec is a server to be made.
type ServerSpec struct {
	Name string
	Addr netip.AddrPort
	// ID is a free number in the backend, which saves HAProxy the search for one. It may be ignored.
	ID        int
	Weight    int
	Check     *Check
	SlowStart time.Duration
	TLS       bool
	// Cookie is the server's value of the sticky cookie, if the service has one.
	Cookie string
}

// Certificate is a certificate chain with its private key.
type Certificate struct {
	// Name is its name in HAProxy: a plain file name that changes whenever the chain does.
	Name string
	// PEM has no blank line.
	PEM []byte
}
