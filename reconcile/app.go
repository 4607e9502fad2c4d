package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/route"
)

// App is an app or pod as a source describes it. Nothing may change it once it is handed over.
type App struct {
	ID string
	// Services is empty for an app that is not meant for this load balancer.
	Services []Service
	Problems []Problem
	// Version tells one definition of the app from another.
	Version time.Time
	// Instances is how many tasks the app should have, and Update may explain why some have gone.
	Instances int
	Update    Update
	// Deploying is set while a deployment holds the app.
	Deploying bool
	// StartingUntil is set for an app that has yet to get its first fit task. Until then it is not called down.
	StartingUntil time.Time
	// Unserved has the host and address of each port of a task that no service leads to, so that a
	// server which pacer holds on to never sends traffic there.
	Unserved []Task
	// Group is the app's deployment group, if it has one, whether or not it is served.
	Group string
	// Membership tells why an app may have no service.
	Membership Membership
	// ForeignRules has the services that restrict access, with no tasks, of an app [InOtherGroup]. They apply
	// to any of them that HAProxy has and that is held.
	ForeignRules []Service
	// IsPod is set for a pod, which a source may fail to list though it lists the apps.
	IsPod bool
	// Labels explains the app to its operator. It has no bearing on any plan.
	Labels []Label
	// Recheck asks for another read soon, because a change is due that no event will announce.
	Recheck bool
	// Unreadable says that anything above may be missing or wrong. The app's services then stay as
	// HAProxy has them, except that ended tasks go, and a stricter Exposure, a new Allow or new Rules apply.
	Unreadable bool
}

// Membership says which load balancers an app's labels ask for.
type Membership uint8

// The memberships.
const (
	InNoGroup Membership = iota
	InOtherGroup
	InOwnGroup
)

// Update is a change of an app by its owner, for which the source kills tasks.
type Update uint8

const (
	// NoUpdate explains nothing.
	NoUpdate Update = iota
	// Rescaled explains the loss of the tasks that the app has no more use for.
	Rescaled
	// Restarting explains the loss of any task.
	Restarting
)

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
	// Realm and User are those of a label for basic authentication. Each is empty unless it is plain text.
	Realm string `json:"-"`
	User  string `json:"-"`
}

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
	// Allow lists the only clients that may connect. If it is empty, all may.
	Allow []netip.Prefix
	HTTP  HTTPOptions
	// CheckPath is what health checks request if the profile has HTTPCheck. See [CheckText].
	CheckPath string
	// CheckHost is the Host header of those checks. If it is empty, they send the task's address.
	CheckHost string
	// RepeatsCheck is set if HAProxy's check of a task is all that the source checks of it.
	RepeatsCheck bool
	Options      ServerOptions
	SlowStart    time.Duration
	// TLSToTasks encrypts traffic to the tasks, without verifying their certificates.
	TLSToTasks bool
	// UnlessDeclared is reported for as long as no operator has declared the service's backend.
	UnlessDeclared []Problem
	// NoLabels is set if the source reads no labels, so that no problem advises one.
	NoLabels bool
	Origin   Origin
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
}

func (o ServerOptions) isValid() bool { return o.MaxConn >= 0 && o.SendProxy <= 2 }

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
	Addr  netip.AddrPort
	State TaskState
	// Leaving is set if the source has decided to kill the task. It then gets requests only while no
	// other task can take them.
	Leaving bool
	// NoticeEnds is set if only a passing notice has said so. A task that still runs then is not leaving after all.
	NoticeEnds time.Time
	Weight     int
	Liveness   LivenessState
	// Reason says why the task is not [Serving], as a phrase such as "its health check is failing".
	Reason string
	// Check is nil if HAProxy is not to check the task.
	Check *Check
	// Settings is nil if the service's own apply, and set for a task of an older definition.
	Settings *TaskSettings
}

// LivenessState says whether the [Liveness] has had its say on a task. Until it has, the task's server keeps its weight.
type LivenessState uint8

const (
	// LivenessKnown is also for a task that needs no second opinion.
	LivenessKnown LivenessState = iota
	// LivenessAwaited is for a task whose first verdict is on its way.
	LivenessAwaited
	// LivenessUnread is for a task whose verdict cannot be read now.
	LivenessUnread
	// LivenessUnproven is for a task that is missing from a registry in which pacer has never seen any. That
	// may be for an outage which ended just before pacer started.
	LivenessUnproven
)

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

// PutTask adds a task to a list that is in order of id, or replaces the one that has its id.
func PutTask(tasks []Task, task Task) []Task {
	at, exists := slices.BinarySearchFunc(tasks, task.ID, func(t Task, id string) int { return cmp.Compare(t.ID, id) })
	if exists {
		tasks[at] = task
		return tasks
	}
	return slices.Insert(tasks, at, task)
}

// TaskSettings are the fields of a [Service] that describe the running program, and so stay as they
// were when the task started.
type TaskSettings struct {
	// CheckPath is what the task's check requests. It is empty for a check that only connects.
	CheckPath  string
	CheckHost  string
	Options    ServerOptions
	SlowStart  time.Duration
	TLSToTasks bool
}

// taskSettings returns the settings of the tasks that have none of their own.
func (s *Service) taskSettings() TaskSettings {
	settings := TaskSettings{Options: s.Options, SlowStart: s.SlowStart, TLSToTasks: s.TLSToTasks}
	if s.Profile.HTTPCheck {
		settings.CheckPath, settings.CheckHost = cmp.Or(s.CheckPath, "/"), s.CheckHost
	}
	return settings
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
	// Suspect tasks fail a check that HAProxy repeats, so HAProxy may know better.
	Suspect
	// Unreachable tasks are on an agent that the source has lost, and may still answer.
	Unreachable
	// Missing tasks are unregistered or in an unknown state, which may be the observer's fault.
	Missing
	// Ended tasks are reported as terminal.
	Ended
	// Drained tasks are alive, but their deployment group has moved on.
	Drained
)

// HoldsAddress reports whether a task in this state is known to have its address to itself.
func (s TaskState) HoldsAddress() bool { return s != Ended && s != Missing && s != Unreachable }

// String returns the state's name in lower case.
func (s TaskState) String() string {
	return [...]string{"pending", "serving", "unknown", "presumed", "failing", "failing", "unreachable", "missing", "ended", "drained"}[s]
}

// The weight of a task that names none, and the highest that HAProxy accepts.
const (
	DefaultWeight = 1
	MaxWeight     = cli.MaxWeight
)

// validate closes each service that breaks the rules of its type, as no source is trusted with
// HAProxy's socket. It also sorts the tasks, so that two reads can be compared.
func validate(app App) App {
	services := make([]Service, 0, len(app.Services))
	app.Problems = slices.Clone(app.Problems)
	for _, s := range app.Services {
		err := s.check()
		if slices.ContainsFunc(services, func(other Service) bool { return other.Name == s.Name }) {
			app.Problems = append(app.Problems, problemf(app.ID, PortClash,
				"two ports of this app are both %s, so only the first is served: give each a service port of its own", s.Name))
			continue
		}
		if err != nil {
			app.Problems = append(app.Problems, problemf(app.ID, InvalidService, "%.80q is not served: %v", s.Name, err))
			routes := slices.DeleteFunc(slices.Clone(s.Routes), func(r route.Route) bool { return r == route.Route{} })
			s = Service{Name: s.Name, Origin: s.Origin, Exposure: Closed, Routes: routes, Priority: s.Priority, GuardsHosts: s.GuardsHosts, GuardDigest: s.GuardDigest}
		}
		s.Routes = s.withoutIdleGuards()
		if !slices.IsSortedFunc(s.Tasks, compareTasks) {
			s.Tasks = slices.Clone(s.Tasks)
			slices.SortFunc(s.Tasks, compareTasks)
		}
		if isServiceName(s.Name) {
			services = append(services, s)
		}
	}
	app.Services, app.Problems = services, sortProblems(app.Problems)
	return app
}

func compareTasks(a, b Task) int {
	if order := cmp.Compare(a.ID, b.ID); order != 0 {
		return order
	}
	return a.Addr.Compare(b.Addr)
}

// maxDuration is under the 24 days that HAProxy's timers can hold.
const maxDuration = 24 * 24 * time.Hour

func checkDuration(duration time.Duration) error {
	if duration < 0 || duration > maxDuration {
		return fmt.Errorf("the duration %s is not between 0 and 24 days", duration)
	}
	return nil
}

func (s *Service) check() error {
	switch {
	case !isServiceName(s.Name):
		return errors.New("use only letters, digits and / . _ - in its id, beginning with a letter or digit")
	case slices.Contains(s.Routes, route.Route{}):
		return errors.New("one of its routes is empty")
	case s.Exposure == Closed:
		return nil
	case profilesByName[s.Profile.String()] != s.Profile:
		return fmt.Errorf("there is no profile %.40q", s.Profile)
	case !s.Options.isValid() || s.Options.HTTP2 && s.Profile.Mode != HTTP:
		return errors.New("its server options are out of range, or ask for HTTP/2 in TCP mode")
	case slices.ContainsFunc(s.Allow, func(prefix netip.Prefix) bool { return !prefix.IsValid() }):
		return errors.New("its allow list has an invalid range")
	}
	if err := cmp.Or(route.CheckText(s.CheckPath), route.CheckText(s.CheckHost), s.HTTP.check(), checkDuration(s.SlowStart)); err != nil {
		return err
	}
	for _, task := range s.Tasks {
		if task.Weight < 0 || task.Weight > MaxWeight {
			return fmt.Errorf("the weight %d is not between 0 and %d", task.Weight, MaxWeight)
		}
		if check := task.Check; check != nil && (check.Interval < time.Millisecond || check.Interval > maxDuration || check.Fall < 1) {
			return errors.New("its health check needs an interval of up to 24 days, and at least one failure")
		}
		if task.Settings == nil {
			continue
		}
		if err := checkDuration(task.Settings.SlowStart); err != nil {
			return err
		}
		if !task.Settings.Options.isValid() {
			return errors.New("the server options of a task are out of range")
		}
	}
	return nil
}

func equalApps(a, b App) bool {
	return a.Version.Equal(b.Version) && a.Instances == b.Instances && a.Update == b.Update && a.Deploying == b.Deploying && a.StartingUntil.Equal(b.StartingUntil) &&
		a.Membership == b.Membership && a.IsPod == b.IsPod &&
		a.Recheck == b.Recheck && a.Unreadable == b.Unreadable && a.Group == b.Group && slices.Equal(a.Unserved, b.Unserved) &&
		slices.Equal(a.Problems, b.Problems) && slices.Equal(a.Labels, b.Labels) &&
		slices.EqualFunc(a.Services, b.Services, equalServices) && slices.EqualFunc(a.ForeignRules, b.ForeignRules, equalServices)
}

// equalServices compares the many tasks by hand, and leaves the few other fields to reflection.
func equalServices(a, b Service) bool {
	return slices.EqualFunc(a.Tasks, b.Tasks, Task.Equal) && equalButForTasks(a, b)
}

func equalButForTasks(a, b Service) bool {
	a.Tasks, b.Tasks = nil, nil
	return reflect.DeepEqual(a, b)
}

// withoutIdleGuards drops the routes that only guard, if the service has no such rule or serves their
// requests itself.
func (s *Service) withoutIdleGuards() []route.Route {
	if !slices.ContainsFunc(s.Routes, func(r route.Route) bool { return r.OnlyGuards }) {
		return s.Routes
	}
	served := map[route.Match]bool{}
	for _, r := range s.Routes {
		served[r.Match] = served[r.Match] || !r.OnlyGuards
	}
	return slices.DeleteFunc(slices.Clone(s.Routes), func(r route.Route) bool {
		isIdle := !s.GuardsHosts
		for wider := range r.Wider(r.Kind()) {
			isIdle = isIdle || served[wider]
		}
		return r.OnlyGuards && isIdle
	})
}
