package app

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// Service is one port of one app.
type Service struct {
	// Name comes from [ServiceName]. The apps of a deployment group use one name.
	Name     string
	Profile  Profile
	Exposure Exposure
	// Rules is what a declared backend must have been written for.
	Rules AccessRules
	// Routes are the ways in that the service claims, and Priority settles contested ones.
	Routes   []route.Route
	Priority int
	// GuardsHosts is set if the service has a rule, such as a password, for every request under its
	// host routes. Other services' routes there answer 503, unless they have the same rules.
	GuardsHosts bool
	// GuardDigest tells one set of such rules from another. It is zero if they are not known.
	GuardDigest uint64
	// Policies are what the service asks of its requests and responses.
	Policies policy.Settings
	// IsSuspended is set if its app has been scaled to nothing. Its policies then cover no neighbour.
	IsSuspended bool
	// CheckPath is what health checks request if the profile has HTTPCheck. See [route.CheckText].
	CheckPath string
	// CheckHost is the Host header of those checks. If it is empty, they send the task's address.
	CheckHost string
	// RepeatsCheck is set if HAProxy's check of a task is all that the source checks of it.
	RepeatsCheck bool
	Options      ServerOptions
	SlowStart    time.Duration
	// TLSToTasks encrypts traffic to the tasks. The options say whether their certificates are verified.
	TLSToTasks bool
	// UnlessDeclared is reported for as long as no operator has declared the service's backend.
	UnlessDeclared []Problem
	// NoLabels is set if the source reads no labels, so that no problem advises one.
	NoLabels bool
	Origin   Origin
	// Deployment is set if the app belongs to a deployment group.
	Deployment *Deployment
	// DirectFrom is set for one that only a canary's header or cookie leads to. It names the group's service.
	DirectFrom string
	// Eject, if set, says whether to take out the tasks and the canaries that fail far more requests than the others.
	Eject *bool
	// Registry is a ZooKeeper path at which a task must be registered to be served.
	Registry string
	// ProbeZooKeeper serves a task only while it answers as a serving ZooKeeper.
	ProbeZooKeeper bool
	Tasks          []Task
}

// OwnSettings returns the settings of the tasks that have none of their own.
func (s *Service) OwnSettings() TaskSettings {
	settings := TaskSettings{Options: s.Options, SlowStart: s.SlowStart, TLSToTasks: s.TLSToTasks}
	if s.Profile.HTTPCheck {
		settings.CheckPath, settings.CheckHost = cmp.Or(s.CheckPath, "/"), s.CheckHost
	}
	return settings
}

// ServerNames returns the hosts and wildcards that a client can name in its handshake with HAProxy, some more than once.
func (s *Service) ServerNames() (names []string) {
	for _, r := range s.Routes {
		if !r.TLS && route.OnHostAndPort <= r.Kind() && r.Kind() <= route.OnWildcard {
			host, _, _ := strings.Cut(r.Host(), ":")
			names = append(names, host)
		}
	}
	return names
}

// Advice chooses between a remedy that names labels, and one for a source that reads none.
func (s *Service) Advice(withLabels, without string) string {
	if s.NoLabels {
		return without
	}
	return withLabels
}

// EqualServices compares the many tasks by hand, and leaves the few other fields to reflection.
func EqualServices(a, b Service) bool {
	return slices.EqualFunc(a.Tasks, b.Tasks, Task.Equal) && EqualButForTasks(a, b)
}

// EqualButForTasks reports whether two services have the same routes and settings.
func EqualButForTasks(a, b Service) bool {
	a.Tasks, b.Tasks = nil, nil
	return reflect.DeepEqual(a, b)
}

// Exposure says whether a service may be reached at all.
type Exposure uint8

const (
	// Open services get a backend in whichever way is available.
	Open Exposure = iota
	// DeclaredOnly services restrict access in a way that only an operator's backend can enforce. That
	// backend must have the id of their [AccessRules].
	DeclaredOnly
	// Closed services have an access rule that cannot be understood or enforced. They lose their backend at
	// once, whatever the guard holds. Their routes answer 503, so that no neighbour gets the requests.
	Closed
)

// ServerOptions shape the connections to a task. The zero value is HAProxy's default.
type ServerOptions struct {
	// MaxConn is the most requests or connections that a task gets at once. The rest wait.
	MaxConn int32
	// SendProxy is the version, 1 or 2, of the PROXY header that begins each connection.
	SendProxy uint8
	// HTTP2 speaks HTTP/2 to the task, as gRPC needs. It applies in [HTTP] mode only.
	HTTP2 bool
	// Identity is zero unless the task speaks TLS.
	Identity Identity
}

// Identity is who a task must prove to be, and whom HAProxy asks for in its handshake.
type Identity struct {
	// Authority names a file of --ca-dir. If it is empty, nothing is verified.
	Authority string
	// Name is sent as the server name, and verified. With a NameFrom, only the health checks use it.
	Name     string
	NameFrom NameSource
}

// NameSource is where in a client's request the server name is found. It is empty for a fixed name.
type NameSource string

// The sources, as HAProxy spells them.
const (
	HostHeader       NameSource = "req.hdr(host),field(1,:)"
	ClientServerName NameSource = "ssl_fc_sni"
)

// Deployment is an app's part in a blue/green or canary group.
type Deployment struct {
	StartedAt time.Time
	// ScaledAt is when the app was last scaled, up or down. LaunchedAt is the time of the last
	// change that has given it a task.
	ScaledAt, LaunchedAt time.Time
	Instances            int
	// Stepwise is set if the app has HAPROXY_DEPLOYMENT_NEW_INSTANCES, without which
	// TargetInstances does not count.
	Stepwise        bool
	TargetInstances int
	// Share is the app's part of the group's traffic, if it names one. DefinedShare is that of its definition.
	Share, DefinedShare *int
	// IsByOverride is set if only an operator's label puts the app into the group.
	IsByOverride bool
	// DefinedAt is when more than its scale last changed. SharedAt is when an operator set its share, if one has.
	DefinedAt, SharedAt time.Time
	// ChosenBy is the app's own setting of [policy.Canary], which takes a request to it whatever its share.
	ChosenBy policy.Setting
}

// Origin says where in the source a service comes from. HAProxy's checks map records it under
// SERVICE/origin, so that any pacer can tell why its own list lacks the service.
type Origin struct {
	IsPod bool
	// Groups are those that the service's labels put it in. If it is empty, that is [DefaultGroup].
	Groups []string
}

const (
	// DefaultGroup is the group that a load balancer serves unless it is told otherwise.
	DefaultGroup = "external"
	// AnyGroup stands for all groups. A service that is in it is served only by a load balancer that serves all.
	AnyGroup = "*"
)

// GroupWords returns the groups as an entry spells them, in order.
func (o Origin) GroupWords() []string {
	if len(o.Groups) == 0 {
		return []string{DefaultGroup}
	}
	words := slices.Clone(o.Groups)
	for i, group := range words {
		if group != AnyGroup {
			words[i] = PlainWord(group)
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// IsIn reports whether a load balancer of some groups would serve the service. No groups stands for all.
func (o Origin) IsIn(groups []string) bool {
	if len(groups) == 0 || slices.Contains(groups, AnyGroup) {
		return true
	}
	own := o.GroupWords()
	return slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(own, PlainWord(group)) })
}
