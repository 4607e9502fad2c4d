// Package policy defines what an app can ask of its requests and responses, such as an allow list or a redirect.
// Each policy is one file, and list.go names them all. The labels, the planner, HAProxy's configuration and
// "pacer explain" are driven by that list.
//
// It knows no app, and nothing of what an HAProxy holds.
package policy

import (
	"errors"
	"net/netip"

	"github.com/pacer/pacer/reconcile/regex"
)

// Name is a policy's word in HAProxy's maps. Folders store it, so it never changes.
type Name string

// Policy is one thing that an app can ask for.
type Policy struct {
	Name Name
	// Label has {n} for the position of the port, and Effect says what a good value does.
	Label, Effect string
	Stage         Stage
	Needs         Needs
	// Restricts is set for an access rule. A service is closed whenever that cannot be enforced.
	Restricts bool
	// RefusesClients is set if the access rule leaves some clients no way in.
	RefusesClients bool
	// Covers is empty unless the policy also applies to other apps' routes under the service's hosts, as under
	// marathon-lb. It then says what such a route does, as in "redirects to HTTPS".
	Covers string

	// Parse reads a label's value, which is not empty and has no space around it.
	Parse func(text string, port Port) (Setting, error)
	// Spell returns a good value as words that do not depend on how it was typed. An access rule with a value needs
	// it, and must keep its result, as the ids of declared backends come from that.
	Spell func(text string) []string
	// Includes reports whether one setting enforces all that another does. If it is nil, they must be equal.
	Includes func(own, other Setting) bool

	Rules Rules
	// Tricks are the regular expressions that the rules name.
	Tricks []regex.Trick
	// Answer says what HAProxy answers in place of the task. It is nil if it never does.
	Answer   func(Setting, Request) Answer
	Examples []Example
}

// Stage orders the policies' rules.
type Stage uint8

// The stages, in order.
const (
	StageAllowList Stage = iota
	StageRedirect
	StageLimits
	StageRewriting
)

// Needs is what a port must have for a policy to apply.
type Needs uint8

// Each need includes those before it.
const (
	NeedsNothing Needs = iota
	NeedsHTTP
	NeedsHost
)

// Rules are a policy's lines of HAProxy's configuration, as templates. Package layout gives them a [Place], and
// these functions:
//
//	asked       a condition: the service has the policy
//	inherited   a condition: the route of the request's host is covered by it
//	value       a sample: the [Setting.Value] of the service
//	member VAR  a condition: one of the [Setting.Members] begins the variable
//	trick NAME  the converters of one of the [Policy.Tricks]
//
// A rule's first condition should be "asked", so that other services pay for no more than that.
type Rules struct {
	// Admit runs on every way in, in TCP mode too. It refuses a client by setting txn.denied.
	Admit string
	// ByHost runs on the HTTP and HTTPS ports.
	ByHost string
	// Request runs last on every way in, for an HTTP request.
	Request string
	// Backend runs in every backend that is made from an HTTP profile. It has no "value" and no "member", so Request
	// puts what it needs into variables. HAProxy would load those maps too early, from another save than the others.
	Backend string
}

// Place is where a policy's rules run.
type Place struct {
	// RuleSet is "http-request" or "tcp-request content".
	RuleSet string
	// IfClear is the condition for a request in clear text. It is empty where all requests are, and IsAlwaysTLS is
	// set where none is.
	IfClear     string
	IsAlwaysTLS bool
	// A port is zero if its listener is off.
	HTTPPort, HTTPSPort uint16
}

// Port is what a label's value depends on besides its text.
type Port struct {
	// Hosts are the port's plain host names.
	Hosts []string
	// Items counts what the app's ports have listed for the policy so far.
	Items *int
}

// ErrOff is the error for a value, such as "false", that asks for nothing.
var ErrOff = errors.New("it is off")

// NeedsBackend is the error for a value that only an operator's backend can honour. It follows the label's name.
type NeedsBackend string

func (why NeedsBackend) Error() string { return string(why) }

// Request is what "pacer explain" knows of one that has reached a service.
type Request struct {
	// Host has no port, and is in lower case.
	Host, Path      string
	IsTLS, IsByHost bool
	// IsInherited is set if the policy is a neighbour's.
	IsInherited bool
}

// Answer is HAProxy's own. It is zero if the request goes on.
type Answer struct {
	Status int
	Words  string
}

// Example is a request, in clear text, to an app that has the host example.test. A test runs it on every HAProxy line.
type Example struct {
	// Value is the label's.
	Value string
	// Path may have a query. From is the client's address, which is in 127.0.0.0/8, if that matters.
	Path string
	From netip.Addr
	// TaskSends is a header of the task's reply, as "Name: value". A task that IsSilent never replies or, if
	// IsTunnel is set, sends nothing after it has switched protocols.
	TaskSends          string
	IsSilent, IsTunnel bool

	// WantStatus and WantHeader are of what the client gets. WantPath is what the task gets, if it gets anything.
	WantStatus           int
	WantHeader, WantPath string
}
