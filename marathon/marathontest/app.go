package marathontest

import (
	"maps"
	"slices"
	"strconv"
	"time"
)

// App is an app or a pod, with its tasks.
type App struct {
	ID string
	// Pod makes it a pod with one container, whose endpoints are the ports. Marathon 0.7.5 lists none.
	Pod bool
	// Labels are left out by Marathon 0.7.5, which has only Env.
	Labels, Env  map[string]string
	Network      Network
	Ports        []Port
	HealthChecks []HealthCheck
	// ReadinessCheck gives the app one, which counts while it is Deploying.
	ReadinessCheck bool
	// Deploying keeps a deployment open. Without it, the deployment of a change ends at once.
	Deploying bool
	// Instances is the wanted number of tasks. If it is zero, that is however many there are.
	Instances int
	Tasks     []Task
}

// Network is how an app's tasks are connected.
type Network uint8

// The network modes.
const (
	Host Network = iota
	Bridge
	Container
	// IPPerTask is the form before 1.5, with discovery ports and no service ports. Marathon 1.11
	// shows it as Container.
	IPPerTask
)

// Port is a declared port.
type Port struct {
	// Service is the service port. Pods have none.
	Service int
	// Container is the port inside the container, outside Host mode.
	Container int
	// OnHost gives a port in Container mode a host port too. In Host and Bridge mode all have one.
	OnHost bool
	UDP    bool
	// Name defaults to "port" and the position.
	Name string
}

// HealthCheck is a health check. A zero duration or count stands for Marathon's default.
type HealthCheck struct {
	// Protocol is as Marathon spells it. The default is "HTTP".
	Protocol        string
	Path            string
	PortIndex, Port int
	Interval, Grace time.Duration
	MaxFailures     int
}

// Task is a task of an app, or an instance of a pod. It keeps the version of the app that it was
// first put with.
type Task struct {
	// ID must be unique. If it is empty, one is made up: for a pod, that of the container.
	ID   string
	Host string
	// Ports are the allocated host ports.
	Ports []int
	// IP is the task's own address.
	IP string
	// State is a Mesos task state. The default is Running.
	State string
	// Health counts if the task's version of the app has health checks.
	Health    Health
	Readiness Readiness
	// StartedAt defaults to when the task was first put.
	StartedAt time.Time
}

// Some task states.
const (
	Staging     = "TASK_STAGING"
	Starting    = "TASK_STARTING"
	Running     = "TASK_RUNNING"
	Killing     = "TASK_KILLING"
	Killed      = "TASK_KILLED"
	Failed      = "TASK_FAILED"
	Unreachable = "TASK_UNREACHABLE"
)

// Health is what a task's health checks report.
type Health uint8

// The results of health checks.
const (
	Healthy Health = iota
	Unhealthy
	// NotYetPassed is a result that is not alive and has no failure, as in the grace period.
	NotYetPassed
	// Unreported is no result at all.
	Unreported
)

// Readiness is what a task's readiness check reports.
type Readiness uint8

// The results of a readiness check. No event announces them.
const (
	Unchecked Readiness = iota
	NotReady
	Ready
)

func (a App) clone() App {
	a.Labels, a.Env = maps.Clone(a.Labels), maps.Clone(a.Env)
	a.Ports, a.HealthChecks, a.Tasks = slices.Clone(a.Ports), slices.Clone(a.HealthChecks), slices.Clone(a.Tasks)
	for i := range a.Tasks {
		a.Tasks[i].Ports = slices.Clone(a.Tasks[i].Ports)
	}
	return a
}

// sameConfiguration reports whether tasks of a could go on running as tasks of b.
func (a *App) sameConfiguration(b *App) bool {
	return a.Pod == b.Pod && a.Network == b.Network && a.ReadinessCheck == b.ReadinessCheck &&
		maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Env, b.Env) &&
		slices.Equal(a.Ports, b.Ports) && slices.Equal(a.HealthChecks, b.HealthChecks)
}

func (t *Task) equal(u *Task) bool {
	return t.Host == u.Host && t.IP == u.IP && t.State == u.State && t.Health == u.Health &&
		t.StartedAt.Equal(u.StartedAt) && slices.Equal(t.Ports, u.Ports)
}

func (a *App) portName(i int) string {
	if i < len(a.Ports) && a.Ports[i].Name != "" {
		return a.Ports[i].Name
	}
	return "port" + strconv.Itoa(i)
}

func (a *App) hasHostPort(p Port) bool {
	return a.Network == Host || a.Network == Bridge || a.Network == Container && p.OnHost
}
