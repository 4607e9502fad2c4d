// Package policy defines what an app can ask of its requests and responses, such as an allow list or a redirect.
// Each policy is one file, and list.go names them all. The labels, the planner, HAProxy's configuration and
// "pacer explain" are driven by that list.
//
// It knows no app, and nothing of what an HAProxy holds.
package policy

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/regex"
)

// Name is a policy's word in HAProxy's maps. Folders store it, so it never changes.
type Name string

// Policy is one thing that an app can ask for.
type Policy struct {
	Name Name
	// Label has {n} for the position of the port, and is empty if only a template can ask for the policy. Effect
	// says what a good value does.
	Label, Effect string
	// SecondLabel, if set, adds to the same setting.
	SecondLabel, SecondEffect string
	Stage                     Stage
	Needs                     Needs
	// IsSecret keeps the labels' values out of all output, and the entries out of files that others can read.
	IsSecret bool
	// Restricts is set for an access rule. A service is closed whenever that cannot be enforced. Some settings of
	// other policies count too: see [Setting.Protects].
	Restricts bool
	// RefusesClients is set if the access rule leaves some clients no way in.
	RefusesClients bool
	// Covers is empty unless the policy also applies to other apps' routes under the service's hosts, as under
	// marathon-lb. It then says what such a route does, as in "redirects to HTTPS".
	Covers string
	// SparesChallenges is set if it does not cover a route for the challenges by which certificates are renewed.
	SparesChallenges bool

	// Parse reads a label's value, which has no space around it. It is empty if only the [Port] asks for the policy.
	Parse func(text string, port Port) (Setting, error)
	// Spell returns a good value as words that do not depend on how it was typed. The ids of declared backends come
	// from those or, if it is nil, from the setting. So an access rule must keep them in every release.
	Spell func(text string) []string
	// Includes reports whether one setting enforces all that another does. If it is nil, they must be equal.
	Includes func(own, other Setting) bool

	Rules Rules
	// Requires is a condition for ".if", which an HAProxy that cannot run the rules fails. Most need none.
	Requires string
	// Files are what the rules need in HAProxy's folder, by name. Those that end in ".lua" are loaded.
	Files map[string]string
	// ThreadScript is Lua that shares nothing between requests. From 3.0 each thread loads its own, and waits for no lock.
	ThreadScript string
	// Tricks are the regular expressions that the rules name.
	Tricks []regex.Trick

	// Answer says what HAProxy answers in place of the task. It is nil if it never does.
	Answer func(Setting, Request) Answer
	// Describe says what else it does to a request, or returns "". If it is nil and Answer is too, Effect says that.
	Describe func(Setting, Request) string
	Examples []Example
}

func nothing(Setting, Request) string { return "" }

// Title names the policy in a message.
func (p *Policy) Title() string { return cmp.Or(p.Label, "a template's "+string(p.Name)+" rule") }

// IsLent reports whether the routes that the policy covers are judged by the setting of the service that has it.
func (p *Policy) IsLent() bool { return p.Covers != "" && p.RefusesClients }

// Stage orders the policies' rules.
type Stage uint8

// The stages, in order.
const (
	StageClientCertificate Stage = iota
	StageAllowList
	StageRedirect
	StageMaintenance
	StageLimits
	StagePreflight
	StagePassword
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
//	asked        a condition: the service has the policy
//	wasAsked     a condition: an earlier "asked" has held. It is for a policy that is lent.
//	inherited    a condition: the route of the request's host is covered by it
//	value        a sample: the [Setting.Value] of the service
//	valueOr TEXT the same, or the text for a service that has none
//	member VAR   a condition: one of the [Setting.Members] begins the variable
//	lookUp VAR…  a sample: the value of the longest member that begins the variables, joined
//	answer       a condition that always holds. After it, an "allow" sends the request to Answer.
//	backend      a sample: the backend that the service is bound to now
//	canServe A B a condition: the service in variable A has a backend of pacer's with a server up. It puts that into B.
//	records      the map with pacer's records of the whole process
//	trick NAME   the converters of one of the [Policy.Tricks]
//
// Each rule costs CPU even if it is false. So its first condition should be "asked", and the steps that only set
// a variable are further conditions. For a policy that [Policy.IsLent], "asked" also holds on a route that it
// covers, and the samples after it are then those of the neighbour.
type Rules struct {
	// Sections are whole sections that the other rules name.
	Sections string
	// Handshake runs once for each connection whose TLS HAProxy has ended.
	Handshake string
	// Admit runs on every way in, in TCP mode too. It refuses a client by setting txn.denied.
	Admit string
	// ByHost runs on the HTTP and HTTPS ports. There the ACL pacer_notes_host sets txn.authority and txn.host.
	ByHost string
	// Note runs before any policy's Request. It keeps what Response needs of the request.
	Note string
	// Request runs last on every way in, for an HTTP request.
	Request string
	// Answer runs in a backend of the policy's own, so no other request passes its rules. Only there, and in
	// Response, may a rule have a "%[...]": 2.6 warns of one that follows a test of HTTP in a service port's frontend.
	Answer string
	// Backend runs in every backend that is made from an HTTP profile. It has no "value" and no "member", so Request
	// puts what it needs into variables. HAProxy would load those maps too early, from another save than the others.
	Backend string
	// Response is in every frontend that speaks HTTP. It sees HAProxy's own answers too. For the same reason, its
	// conditions test only variables.
	Response string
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
	// HasSitePage holds the statuses for which the operator has given an error page.
	HasSitePage map[int]bool
	// HasSiteHSTS is set if the operator's lines set that header on the tasks' responses.
	HasSiteHSTS bool
}

// Port is what a label's value depends on besides its text.
type Port struct {
	// Hosts are the port's plain host names.
	Hosts []string
	// HasWildcard is set if it has other hosts too.
	HasWildcard bool
	// StrippedPrefix is that of [StripPrefix], in lower case.
	StrippedPrefix string
	// Second is the value of the policy's second label.
	Second string
	// Templates are what the port's templates ask for. A label adds to that.
	Templates
	// Items counts what the app's ports have listed for the policy so far.
	Items *int
}

// Templates are the lines of marathon-lb's templates that ask for a policy, as settings.
type Templates struct {
	RequestEdits, ResponseEdits []HeaderEdit
	Redirects                   []Redirect
	// ToHTTPS is the code of a redirect from clear text, or zero.
	ToHTTPS int
	Denials []Denial
}

// Add puts some more after them.
func (t *Templates) Add(more Templates) {
	t.RequestEdits, t.ResponseEdits = append(t.RequestEdits, more.RequestEdits...), append(t.ResponseEdits, more.ResponseEdits...)
	t.Redirects, t.Denials = append(t.Redirects, more.Redirects...), append(t.Denials, more.Denials...)
	t.ToHTTPS = cmp.Or(t.ToHTTPS, more.ToHTTPS)
}

// Policies returns those that they ask for.
func (t *Templates) Policies() (asked []*Policy) {
	counts := map[*Policy]int{
		RequestHeaders: len(t.RequestEdits), ResponseHeaders: len(t.ResponseEdits), Redirects: len(t.Redirects) + t.ToHTTPS, Deny: len(t.Denials),
	}
	return slices.DeleteFunc(slices.Clone(all), func(p *Policy) bool { return counts[p] == 0 })
}

// ErrOff is the error for a value, such as "false", that asks for nothing.
var ErrOff = errors.New("it is off")

// NeedsBackend is the error for a value that only an operator's backend can honour. It follows the label's name.
type NeedsBackend string

func (why NeedsBackend) Error() string { return string(why) }

// InSecondLabel wraps an error that is about [Port.Second].
type InSecondLabel struct{ error }

// Request is what "pacer explain" knows of one that has reached a service.
type Request struct {
	// Host has no port, and is in lower case.
	Host, Path, Query string
	IsTLS, IsByHost   bool
	// IsInherited is set if the policy is a neighbour's.
	IsInherited bool
}

// Answer is HAProxy's own. It is zero if the request goes on.
type Answer struct {
	Status int
	Words  string
}

// StableStatus is for an [Example] of a canary.
const StableStatus = 202

// Example is a request, in clear text, to an app that has the host example.test. A test runs it on every HAProxy line.
type Example struct {
	// Value is the label's, and Second that of the second label. Template is a BACKEND_HTTP_OPTIONS.
	Value, Second, Template string
	// IsCanary puts the app into a deployment group, whose other app answers with [StableStatus].
	IsCanary bool
	// Method is GET unless it is set. Path may have a query.
	Method, Path string
	// Sends has further headers of the request, as "Name: value".
	Sends []string
	// From is the client's address, which is in 127.0.0.0/8, if that matters.
	From netip.Addr
	// After has the paths of some requests that the client makes first.
	After []string
	// TaskSends is a header of the task's reply, as "Name: value". A task that IsSilent never replies or, if
	// IsTunnel is set, sends nothing after it has switched protocols.
	TaskSends          string
	IsSilent, IsTunnel bool
	// TaskHangsUp has the task close the connection at the first request, with no reply.
	TaskHangsUp bool

	// The first three are of what the client gets, and the others of what the task gets, if it gets anything. A
	// header is as in "Name: one, another", with no value if it must be missing.
	WantStatus               int
	WantHeader, WantBody     string
	WantPath, WantTaskHeader string
}
