package reconcile

import (
	"net/netip"
	"time"
)

// App is an app or pod as a source describes it. Nothing may change it once it is handed over.
type App struct {
	ID string
	// Services is empty for an app that is not meant for this load balancer.
	Services []Service
	Problems []Problem
	// Unserved has the host and address of each port of a task that no service leads to, so that a
	// server which pacer holds on to never sends traffic there.
	Unserved []Task
	// Group is the app's deployment group, if it has one, whether or not it is served.
	Group string
	// Labels explains the app to its operator. It has no bearing on any plan.
	Labels []Label
	// Recheck asks for another read soon, because a change is due that no event will announce.
	Recheck bool
	// Unreadable says that services or tasks may be missing above, so their absence removes nothing.
	Unreadable bool
}

// Label is a setting of an app, and what came of it.
type Label struct {
	Key string `json:"key"`
	// Value is empty where it may be a secret.
	Value  string `json:"value"`
	Effect string `json:"effect"`
	// Backend names the declared backend that must do the label's job, if pacer cannot.
	Backend string `json:"backend,omitempty"`
	// Restricts is set if that job may be to turn clients away.
	Restricts bool `json:"restricts,omitempty"`
}

// Service is one port of one app.
type Service struct {
	// Name comes from [ServiceName]. The apps of a deployment group use one name.
	Name     string
	Profile  Profile
	Exposure Exposure
	// Routes are the ways in that the service claims, and Priority settles contested ones.
	Routes   []Route
	Priority int
	// Allow lists the only clients that may connect. If it is empty, all may.
	Allow []netip.Prefix
	HTTP  HTTPOptions
	// CheckPath is what health checks request if the profile has HTTPCheck. See [CheckText].
	CheckPath string
	SlowStart time.Duration
	// TLSToTasks encrypts traffic to the tasks, without verifying their certificates.
	TLSToTasks bool
	// UnlessDeclared is reported for as long as no operator has declared the service's backend.
	UnlessDeclared []Problem
	// Deployment is set if the app belongs to a deployment group.
	Deployment *Deployment
	// Registry is a ZooKeeper path at which a task must be registered to be served.
	Registry string
	// ProbeZooKeeper serves a task only while it answers as a serving ZooKeeper.
	ProbeZooKeeper bool
	Tasks          []Task
}

// Exposure says whether a service may be reached at all.
type Exposure uint8

const (
	// Open services get a backend in whichever way is available.
	Open Exposure = iota
	// DeclaredOnly services restrict access in a way that only an operator's backend can enforce.
	DeclaredOnly
	// Closed services have an access rule that could not be understood. They lose every way in at
	// once, whatever the guard holds.
	Closed
)

// HTTPOptions shape the requests and responses of an HTTP service. Each text is empty or passes
// [CheckText].
type HTTPOptions struct {
	RedirectToHTTPS bool
	HSTS            bool
	// StripPrefix is taken off the front of request paths, ignoring case.
	StripPrefix string
	// LocationPrefix is put in front of the path of redirects that point back at the service.
	LocationPrefix string
	// RootRedirect is where a request for exactly "/" on one of the service's hosts is sent.
	RootRedirect string
	// A timeout of zero keeps the configuration's own.
	ServerTimeout, TunnelTimeout time.Duration
}

// Deployment is an app's part in a blue/green or canary group.
type Deployment struct {
	StartedAt time.Time
	ScaledAt  time.Time
	Instances int
	// Stepwise is set if the app has HAPROXY_DEPLOYMENT_NEW_INSTANCES, without which
	// TargetInstances does not count.
	Stepwise        bool
	TargetInstances int
	// Share is the app's part of the group's traffic, if it names one.
	Share *int
}

// Task is one instance of a service.
type Task struct {
	ID string
	// Host is the agent, as a name or an address.
	Host string
	// Addr has a port but no valid address if Host could not be resolved, and is zero if the task
	// has no endpoint yet.
	Addr   netip.AddrPort
	State  TaskState
	Weight int
	// Reason says why the task is not [Serving], as a phrase such as "its health check is failing".
	Reason string
	// Check is nil if HAProxy is not to check the task.
	Check *Check
	// Settings is nil if the service's own apply, and set for a task of an older definition.
	Settings *TaskSettings
}

// Equal compares the checks and the settings by value.
func (t Task) Equal(other Task) bool {
	if t.Check != nil && other.Check != nil && *t.Check == *other.Check {
		t.Check = other.Check
	}
	if t.Settings != nil && other.Settings != nil && *t.Settings == *other.Settings {
		t.Settings = other.Settings
	}
	return t == other
}

// TaskSettings are the fields of a [Service] that describe the running program, and so stay as they
// were when the task started.
type TaskSettings struct {
	// CheckPath is what the task's check requests. It is empty for a check that only connects.
	CheckPath  string
	SlowStart  time.Duration
	TLSToTasks bool
}

// Check is how HAProxy checks a server. The task's settings say what the check requests.
type Check struct {
	Interval time.Duration
	// Fall is the number of failures in a row that takes the server out.
	Fall int
	// Port is zero for the server's own.
	Port uint16
	TLS  bool
}

// TaskState says whether a task should get traffic, and how sure the source is.
type TaskState uint8

const (
	// Pending tasks are staging, starting or not ready yet.
	Pending TaskState = iota
	// Serving tasks should get traffic.
	Serving
	// Unknown tasks have no verdict. They keep the traffic they have, and get none otherwise.
	Unknown
	// Presumed tasks have no verdict either, but are old enough to have earned one. They are like
	// Unknown ones, unless HAProxy serves none of their kind and so has no verdict to offer.
	Presumed
	// Failing tasks are known to fail a health check or a probe.
	Failing
	// Missing tasks are unreachable or unregistered, which may be the observer's fault.
	Missing
	// Ended tasks are reported as killing or terminal.
	Ended
	// Drained tasks are alive, but their deployment group has moved on.
	Drained
)

// String returns the state's name in lower case.
func (s TaskState) String() string {
	return [...]string{"pending", "serving", "unknown", "presumed", "failing", "missing", "ended", "drained"}[s]
}

// The weight of a task that names none, and the highest that HAProxy accepts.
const (
	DefaultWeight = 1
	MaxWeight     = 256
)
