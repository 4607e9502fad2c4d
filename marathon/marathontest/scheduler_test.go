package marathontest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// testbed is a scheduler with a subscriber that hears every event.
type testbed struct {
	*Scheduler
	t *testing.T

	mu     sync.Mutex
	events []heardEvent
}

type heardEvent struct {
	EventType, TaskID, TaskStatus string
	// text is the whole event.
	text        string
	CurrentStep struct {
		Actions []struct{ Action, App string }
	}
}

type shownApp struct {
	Version               string
	Deployments           []struct{ ID string }
	ReadinessCheckResults []struct{ Ready bool }
	Tasks                 []struct {
		ID, State, Version string
		StagedAt           time.Time
		HealthCheckResults []struct {
			Alive       bool
			LastSuccess time.Time
		}
	}
}

var testbeds atomic.Int32

func newTestbed(t *testing.T, marathon Options, options SchedulerOptions) *testbed {
	t.Parallel()
	marathon.Seed, marathon.Delay = 1, 2*time.Millisecond
	s := NewServer(marathon)
	options.Agents = []netip.Addr{netip.AddrFrom4([4]byte{127, 10, 0, byte(testbeds.Add(1)%250 + 1)})}
	if options.Pace == 0 {
		options.Pace = 20 * time.Millisecond
	}
	b := &testbed{Scheduler: NewScheduler(s, options), t: t}
	request, _ := http.NewRequest(http.MethodGet, s.URL+"/v2/events", nil)
	request.Header.Set("Accept", "text/event-stream")
	stream, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	var listening sync.WaitGroup
	listening.Go(func() {
		defer stream.Body.Close()
		for lines := bufio.NewScanner(stream.Body); lines.Scan(); {
			var e heardEvent
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && json.Unmarshal([]byte(data), &e) == nil {
				e.text = data
				b.mu.Lock()
				b.events = append(b.events, e)
				b.mu.Unlock()
			}
		}
	})
	t.Cleanup(func() { s.Close(); listening.Wait() })
	b.await("the subscription", func() bool { return s.Stats().Streams == 1 })
	return b
}

func (b *testbed) await(what string, isSo func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !isSo(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s; the tasks are %+v", what, b.History())
		}
	}
}

func (b *testbed) finish(d *Deployment) {
	b.t.Helper()
	select {
	case <-d.Done():
	case <-time.After(30 * time.Second):
		b.t.Fatalf("the deployment does not end; the tasks are %+v", b.History())
	}
}

// heard returns the events since the last call, each as describe puts it, without those it leaves empty.
func (b *testbed) heard(describe func(heardEvent) string) (told []string) {
	b.server.Emit("mark", nil)
	b.await("the events", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		end := slices.IndexFunc(b.events, func(e heardEvent) bool { return e.EventType == "mark" })
		for _, e := range b.events[:max(end, 0)] {
			if text := describe(e); text != "" {
				told = append(told, text)
			}
		}
		b.events = b.events[end+1:]
		return end >= 0
	})
	return told
}

func (b *testbed) read(path string, into any) {
	b.t.Helper()
	if err := json.Unmarshal([]byte(get(b.t, b.server.URL+path)), into); err != nil {
		b.t.Fatal(err)
	}
}

func (b *testbed) shown(id string) shownApp {
	var reply struct{ App shownApp }
	b.read("/v2/apps"+id, &reply)
	return reply.App
}

func (b *testbed) expect(what string, got []string, want ...string) {
	b.t.Helper()
	if !slices.Equal(got, want) {
		b.t.Errorf("%s are %q, want %q", what, got, want)
	}
}

func statusOf(life Life, path string) int {
	reply, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + life.Addrs[0].String() + path)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func checked(id, path string, instances int) Definition {
	return Definition{App: App{
		ID: id, Instances: instances, Ports: []Port{{Service: 10000}},
		HealthChecks: []HealthCheck{{Path: path, Interval: 5 * time.Millisecond, MaxFailures: 1 << 20}},
	}}
}

func taskStates(e heardEvent) string { return e.TaskStatus }

func TestUpgradeLimits(t *testing.T) {
	for _, c := range []struct {
		strategy                                        UpgradeStrategy
		instances, healthy, existing, killNow, capacity int
	}{
		{UpgradeStrategy{1, 1}, 3, 3, 3, 0, 6},
		{UpgradeStrategy{1, 0}, 3, 3, 3, 0, 4},
		{UpgradeStrategy{0.5, 0}, 3, 3, 3, 1, 3},
		{UpgradeStrategy{0, 0}, 1, 1, 1, 1, 1},
		{UpgradeStrategy{1, 1}, 2, 2, 4, 2, 4},
	} {
		if killNow, capacity := c.strategy.limits(c.instances, c.healthy, c.existing); killNow != c.killNow || capacity != c.capacity {
			t.Errorf("%+v: kills %d at once, with room for %d", c, killNow, capacity)
		}
	}
}

func TestARestartReplacesOneTaskAtATime(t *testing.T) {
	b := newTestbed(t, Options{TaskKilling: true}, SchedulerOptions{})
	b.finish(b.Deploy(checked("/web", "/old", 2)))
	b.heard(taskStates)
	next := checked("/web", "/new", 2)
	next.Upgrade = &UpgradeStrategy{1, 0}
	b.finish(b.Deploy(next))

	b.expect("the states", b.heard(taskStates), slices.Repeat([]string{Starting, Running, Killing, Killed}, 2)...)
	lives := b.History()
	if old, first := lives[0], lives[2]; old.Withdrawn.Before(first.Fit) || !old.Signalled.After(old.Withdrawn) {
		t.Errorf("%+v must be killed after %+v is fit, and get its signal after that", old, first)
	}
	if fresh, stale := statusOf(lives[3], "/new"), statusOf(lives[3], "/old"); fresh != http.StatusOK || stale != http.StatusNotFound {
		t.Errorf("a new task answers %d on its own check's path, and %d on the old one", fresh, stale)
	}
	var list struct{ Versions []string }
	b.read("/v2/apps/web/versions", &list)
	b.expect("the versions", list.Versions, lives[3].Version, lives[0].Version)
	if old := get(t, b.server.URL+"/v2/apps/web/versions/"+lives[0].Version); !strings.Contains(old, `"/old"`) {
		t.Errorf("the earlier version is %s", old)
	}
}

func TestAGroupDeploysInSteps(t *testing.T) {
	b := newTestbed(t, Options{}, SchedulerOptions{})
	db, web := checked("/db", "/", 1), checked("/web", "/", 1)
	db.ReadinessCheck, web.Dependencies, web.Broken = true, []string{"/db"}, true
	d := b.DeployGroup(web, db)
	var running []struct {
		ID                      string
		CurrentStep, TotalSteps int
	}
	b.await("the last step", func() bool {
		b.read("/v2/deployments", &running)
		return running[0].CurrentStep == 3
	})
	if app := b.shown("/db"); len(app.ReadinessCheckResults) > 0 || len(app.Deployments) != 1 || app.Deployments[0].ID != running[0].ID {
		t.Errorf("after its step, /db must list the deployment and no readiness result: %+v", app)
	}
	b.finish(d.Rollback())
	told := b.heard(func(e heardEvent) string {
		if e.EventType == "deployment_info" {
			return e.CurrentStep.Actions[0].Action + " " + e.CurrentStep.Actions[0].App
		}
		return map[string]string{"group_change_success": "stored", "api_post_event": "posted", "deployment_failed": "failed"}[e.EventType]
	})
	if slices.Index(told, "stored") < 2 {
		t.Errorf("the group is stored before its deployment starts: %q", told)
	}
	b.expect("the steps", slices.DeleteFunc(told, func(text string) bool { return text == "stored" }),
		"StartApplication /db", "ScaleApplication /db", "ScaleApplication /web", "failed", "StopApplication /db")
	if b.read("/v2/deployments", &running); len(running) > 0 || b.shown("/db").Version != "" {
		t.Errorf("the rollback leaves %+v and %+v", running, b.shown("/db"))
	}
}

func TestARollbackRestartsWithTheOldDefinition(t *testing.T) {
	b := newTestbed(t, Options{}, SchedulerOptions{})
	b.finish(b.Deploy(checked("/web", "/old", 1)))
	broken := checked("/web", "/new", 1)
	broken.ReadinessCheck, broken.Broken = true, true
	d := b.Deploy(broken)
	b.await("a healthy task that is not ready", func() bool {
		return statusOf(b.History()[1], "/new") == http.StatusOK && len(b.shown("/web").ReadinessCheckResults) == 1
	})
	if status := statusOf(b.History()[1], "/"); status != http.StatusInternalServerError || b.shown("/web").ReadinessCheckResults[0].Ready {
		t.Errorf("a task that is not ready answers %d, and its app is %+v", status, b.shown("/web"))
	}
	b.finish(d.Rollback())
	b.finish(d)
	lives, app := b.History(), b.shown("/web")
	if len(app.Tasks) != 1 || app.Tasks[0].ID != lives[2].ID || app.Version <= lives[1].Version || statusOf(lives[2], "/old") != http.StatusOK {
		t.Errorf("want one new task of the old definition, got %+v", app)
	}
	if lives[1].Abandoned.IsZero() || !lives[0].Abandoned.IsZero() {
		t.Errorf("only the second of %+v had its readiness check cut short", lives)
	}
	if slices.Contains(b.heard(taskStates), Killing) {
		t.Error("TASK_KILLING is reported without its feature")
	}
}

func TestARelaunchShowsItsPredecessorsHealth(t *testing.T) {
	b := newTestbed(t, Options{}, SchedulerOptions{})
	web := checked("/web", "/", 1)
	web.HealthChecks[0].Protocol = "MESOS_HTTP"
	b.finish(b.Deploy(web))
	first := b.History()[0]
	b.change(func() { b.options.Pace = time.Hour })
	b.Kill(first.ID)
	b.await("the relaunch", func() bool { return len(b.History()) == 2 })
	task := b.shown("/web").Tasks[0]
	if result := task.HealthCheckResults[0]; task.ID != strings.TrimSuffix(first.ID, "1")+"2" || !result.Alive || result.LastSuccess.After(task.StagedAt) {
		t.Errorf("%s is relaunched as %+v", first.ID, task)
	}
}

func TestAWipeSendsNoStatusUpdate(t *testing.T) {
	b := newTestbed(t, Options{TaskKilling: true}, SchedulerOptions{})
	b.finish(b.Deploy(checked("/web", "/", 1)))
	first := b.History()[0]
	b.heard(taskStates)
	b.Wipe(first.ID)
	if tasks := b.shown("/web").Tasks; len(tasks) != 1 || tasks[0].ID == first.ID {
		t.Errorf("want only a replacement, got %+v", tasks)
	}
	b.await("the end", func() bool { return !b.History()[0].Ended.IsZero() })
	b.expect("the events", b.heard(func(e heardEvent) string {
		if e.TaskID == first.ID || strings.HasPrefix(e.EventType, "unknown_") {
			return e.EventType
		}
		return ""
	}), "unknown_instance_terminated_event")
}

func TestScalingKillsTheYoungest(t *testing.T) {
	b := newTestbed(t, Options{}, SchedulerOptions{})
	for _, instances := range []int{1, 3, 1} {
		b.finish(b.Deploy(checked("/web", "/", instances)))
	}
	if app, lives := b.shown("/web"), b.History(); len(lives) != 3 || len(app.Tasks) != 1 || app.Tasks[0].ID != lives[0].ID || app.Version == lives[0].Version {
		t.Errorf("of %+v, want the first task under a newer version, got %+v", lives, app)
	}
}

func TestWaysToStop(t *testing.T) {
	for stop, want := range map[Stop]struct {
		status     int
		isLingerer bool
	}{StopGracefully: {0, false}, StopAtOnce: {0, false}, StopAfterClosing: {0, true}, StopAfter503: {503, true}} {
		t.Run(fmt.Sprint(stop), func(t *testing.T) {
			b := newTestbed(t, Options{}, SchedulerOptions{StopTime: time.Hour})
			web := checked("/web", "/", 1)
			web.Stop = stop
			b.finish(b.Deploy(web))
			b.Remove("/web")
			b.await("the signal", func() bool { return statusOf(b.History()[0], "/") == want.status })
			if !want.isLingerer {
				b.await("the end", func() bool { return !b.History()[0].Ended.IsZero() })
			} else if life := b.History()[0]; !life.Ended.IsZero() {
				t.Errorf("it has ended already: %+v", life)
			}
		})
	}
}

func TestOldTasksAreKilledTogether(t *testing.T) {
	b := newTestbed(t, Options{}, SchedulerOptions{Pace: time.Millisecond})
	b.finish(b.Deploy(checked("/web", "/old", 4)))
	next := checked("/web", "/new", 4)
	next.HealthChecks[0].Interval = time.Second
	b.finish(b.Deploy(next))
	for _, old := range b.History()[:4] {
		round, _ := time.Parse(time.RFC3339, b.History()[4].Version)
		if !old.Noticed || old.Withdrawn.Before(round.Add(time.Second)) {
			t.Errorf("%+v must get its notice in a round of checks, of which the first is 1 s after %s", old, round)
		}
	}
}
