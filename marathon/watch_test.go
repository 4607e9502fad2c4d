package marathon

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

// recorder turns each call of a watcher into a line.
type recorder chan string

func (r recorder) Changed(app string) { r <- "changed " + app }

func (r recorder) Told(news app.News) {
	id := news.App.ID
	for _, task := range news.Ended {
		r <- "ended " + id + " " + task
	}
	for _, service := range news.App.Services {
		for _, task := range service.Tasks {
			r <- "told " + id + " " + describe(task)
		}
	}
	switch {
	case news.Patience == 0:
		r <- "changed " + id
	case len(news.Ended)+len(news.App.Services) == 0:
		r <- "confirm " + id
	}
}

func (r recorder) Answering(err error) {
	if err != nil {
		r <- "silent: " + err.Error()
	} else {
		r <- "answering"
	}
}

func (r recorder) Streaming(_ bool, err error) {
	if err != nil {
		r <- "polling: " + err.Error()
	} else {
		r <- "streaming"
	}
}

// until returns the distinct lines before the first that holds want.
func (r recorder) until(t *testing.T, want string) []string {
	t.Helper()
	var lines []string
	for timeout := time.After(patience); ; {
		select {
		case line := <-r:
			if strings.Contains(line, want) {
				slices.Sort(lines)
				return slices.Compact(lines)
			}
			lines = append(lines, line)
		case <-timeout:
			t.Fatalf("no %q after %q", want, lines)
		}
	}
}

func watch(t *testing.T, c *Client) recorder {
	r, done := make(recorder, 1000), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { c.Watch(ctx, r); close(done) }()
	t.Cleanup(func() { cancel(); <-done })
	return r
}

func TestEventsNameTheirApp(t *testing.T) {
	for _, version := range versions[1:] {
		s := simulate(t, mt.Options{Version: version})
		c := connect(t, Config{URLs: s.URLs})
		r := watch(t, c)
		equal(t, "at first", r.until(t, "streaming"), nil)
		heard := func(want ...string) {
			t.Helper()
			s.Emit("app_terminated_event", map[string]any{"appId": "/marker"})
			equal(t, "calls", r.until(t, "/marker"), want)
		}
		for _, app := range []mt.App{web("/a", "", ""), pod("/p", "", "")} {
			app.HealthChecks = []mt.HealthCheck{{}}
			s.Put(app)
			heard("changed "+app.ID, "confirm "+app.ID)
			s.ResetStats()
			tasks := readApp(t, c, app.ID).Services[0].Tasks
			equal(t, "requests", s.Stats().Apps+s.Stats().Pods, 1)

			s.Update(app.ID, func(a *mt.App) { a.Tasks[0].Health = mt.Unhealthy })
			if app.Pod {
				heard("changed " + app.ID)
			} else {
				heard("told " + app.ID + " " + tasks[0].ID + "=failing")
			}
			s.Update(app.ID, func(a *mt.App) { a.Tasks[0].State = mt.Unreachable })
			heard("changed " + app.ID)
			s.KillTask(app.ID, tasks[0].ID)
			heard("ended " + app.ID + " " + tasks[0].ID)
			s.Delete(app.ID)
			heard("changed "+app.ID, "confirm "+app.ID, "ended "+app.ID+" "+tasks[1].ID)
		}
	}
}

func dispatched(t *testing.T, stream string) string {
	r := make(recorder, 100)
	err := readFrames(strings.NewReader(stream), newDispatcher(r, newTranslator(Options{}), Info{Version: "1.8.222"}).dispatch)
	equal(t, "closed", errors.Is(err, errStreamClosed), true)
	r <- "end of test"
	return strings.Join(r.until(t, "end of test"), ",")
}

func TestDispatch(t *testing.T) {
	const a, b = `{"actions":[{"app":"/a"}]}`, `{"actions":[{"pod":"/b"}]}`
	const plan = `"plan":{"original":{"apps":[{"id":"/other"}]},"steps":[` + a + `,` + b + `]}`
	for event, want := range map[string]string{
		`"deployment_info",` + plan + `,"currentStep":` + a:         "changed /a,changed /b",
		`"deployment_step_success",` + plan + `,"currentStep":` + a: "changed /a",
		`"deployment_failed",` + plan:                               "changed /a,changed /b",
		`"deployment_success","plan":{"steps":[]}`:                  "",
		`"deployment_success","id":"1"`:                             "changed ",
		`"deployment_success","plan":{"steps":[[{"app":"/a"}]]}`:    "changed ",
		`"status_update_event","taskStatus":"TASK_KILLED"`:          "changed ",
		`"status_update_event","appId":7`:                           "changed ",
		`"api_post_event","appDefinition":{"id":"a"}`:               "changed /a",
		`"framework_message_event","appId":7`:                       "",
	} {
		equal(t, event, dispatched(t, `data: {"eventType":`+event+"}\r\n\r\n"), want)
	}
}

func TestDeploymentIsFollowedByItsID(t *testing.T) {
	r := make(recorder, 100)
	d := newDispatcher(r, newTranslator(Options{}), Info{Version: "1.8.222"})
	const plan = `"plan":{"id":"1","steps":[{"actions":[{"app":"/a"}]},{"actions":[{"app":"/b"}]}]}`
	for _, step := range []struct{ event, want string }{
		{`"deployment_info",` + plan + `,"currentStep":{"actions":[{"app":"/a"}]}`, "changed /a,changed /b"},
		{`"deployment_info",` + plan + `,"currentStep":{"actions":[{"app":"/b"}]}`, "confirm /b"},
		{`"deployment_success","id":"1"`, "confirm /a,confirm /b"},
	} {
		d.dispatch([]byte(`{"eventType":` + step.event + `}`))
		r <- "end of step"
		equal(t, step.event, strings.Join(r.until(t, "end of step"), ","), step.want)
	}
	equal(t, "open plans", len(d.open), 0)
}

func TestSampleEvents(t *testing.T) {
	equal(t, "stream", dispatched(t, sample(t, "v0.11-events-stream.txt")), "changed /test-app,ended /foo foo.0664256e-6771-11e5-94e1-be5b2935a987")
	for name, app := range map[string]string{
		"v0.7.5-event-status-update.json": "/my-app", "v0.7.5-event-health-changed.json": "/my-app",
		"v1.11-event-health-changed.json": "/my-app", "v1.11-event-instance-health.json": "/app-id",
	} {
		got := dispatched(t, "data:"+strings.ReplaceAll(sample(t, name), "\n", "\ndata:")+"\n\n")
		equal(t, name, got, "changed "+app)
	}
}

func TestFrames(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	var got []string
	collect := func(data []byte) { got = append(got, string(data)) }
	_ = readFrames(iotest.OneByteReader(strings.NewReader("\r\n: note\r\nevent: e\r\ndata:a\r\ndata:b\r\n\r\n\r\ndata:"+long+"\n\ndata:cut")), collect)
	_ = readFrames(io.MultiReader(strings.NewReader("data:"), io.LimitReader(spaces{}, workload.MaxEntry+1), strings.NewReader("\n\ndata:next\n\n")), collect)
	equal(t, "frames", got, []string{"a\nb", long, "", "next"})
}

func TestStreamRecovers(t *testing.T) {
	for name, c := range map[string]struct {
		disturb func(*mt.Server)
		cause   string
	}{
		"new leader": {func(s *mt.Server) { s.Elect(0) }, "closed"},
		"silence":    {func(s *mt.Server) { s.SetFault(mt.SilentStream, 1) }, "timed out"},
		"crash":      {func(s *mt.Server) { s.Stop(1) }, "polling"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := simulate(t, mt.Options{Nodes: 2, KeepAlive: 20 * time.Millisecond, User: "lb", Password: "pw"})
			s.Elect(1) // The first URL is now a standby, which redirects.
			r := watch(t, connect(t, Config{URLs: s.URLs, User: "lb", Password: "pw", Silence: 2 * time.Second}))
			r.until(t, "streaming")
			c.disturb(s)
			r.until(t, c.cause)
			if name != "new leader" {
				s.SetFault(mt.BadGateway, 1)
				s.Elect(0)
			}
			// A stream may have begun just before that election, and the change must come after the last.
			for s.Stats().Streams == 0 {
				r.until(t, "streaming")
			}
			s.Put(web("/a", "t"))
			r.until(t, "changed /a")
		})
	}
}

func TestNoStreamMeansPolling(t *testing.T) {
	old := simulate(t, mt.Options{Version: mt.Version0_7})
	equal(t, "0.7.5", watch(t, connect(t, Config{URLs: old.URLs})).until(t, "no event stream"), nil)

	s := simulate(t, mt.Options{})
	s.SetFault(mt.ClosedStream)
	r := watch(t, connect(t, Config{URLs: s.URLs}))
	equal(t, "a 200 and no event", r.until(t, "closed"), nil)
	s.SetFault(mt.NoFault)
	r.until(t, "streaming")
}
