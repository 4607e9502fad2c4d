package admin

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/zkhealth"
)

// fixture is a server that listens nowhere, with a reconciler whose state the test sets.
type fixture struct {
	*server
	hooks   reconcile.Config
	status  reconcile.Status
	zk      zkhealth.Status
	apps    []reconcile.AppView
	traffic []haproxy.ServiceTraffic
	reached []string
}

func (f *fixture) Status() reconcile.Status     { return f.status }
func (f *fixture) Apps(int) []reconcile.AppView { return f.apps }
func (f *fixture) Resync()                      { f.reached = append(f.reached, "resync false") }

func (f *fixture) Release(shown string) error {
	if shown != "" && shown != f.status.HeldDigest {
		return reconcile.ErrHeldChanged
	}
	f.reached = append(f.reached, "resync true")
	return nil
}

func (f *fixture) Traffic(int) []haproxy.ServiceTraffic { return f.traffic }
func (f *fixture) Inspect(string)                       {}

func (f *fixture) Follow(_ int, u *url.URL) (haproxy.Request, error) {
	return haproxy.Request{URL: u.String()}, nil
}

func newFixture(listen, token string) *fixture {
	f := &fixture{status: reconcile.Status{Targets: []reconcile.TargetStatus{{Name: "one", Filled: true, Ready: true}}}}
	f.server = newServer(Config{
		Reconciler: f, Recorder: Record(&f.hooks, nil), ZooKeeper: func() zkhealth.Status { return f.zk },
		Token: token, StuckAfter: 5 * time.Minute, Resync: time.Hour,
		Bamboo: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			f.reached = append(f.reached, r.Method+" "+r.URL.Path)
		}),
	}, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(listen)))
	return f
}

// call takes "METHOD /path", and headers as name and value.
func (f *fixture) call(line, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(line, " ")
	request, reply := httptest.NewRequest(method, "http://127.0.0.1:8000"+path, strings.NewReader(body)), httptest.NewRecorder()
	for pair := range slices.Chunk(headers, 2) {
		switch request.Header.Set(pair[0], pair[1]); pair[0] {
		case "Host":
			request.Host = pair[1]
		case "Transfer-Encoding":
			request.ContentLength = -1
		}
	}
	f.ServeHTTP(reply, request)
	return reply
}

func (f *fixture) expect(t *testing.T, line string, status int) {
	t.Helper()
	if reply := f.call(line, ""); reply.Code != status {
		t.Errorf("%s: %d %s, want %d", line, reply.Code, reply.Body, status)
	}
}

func fetch[T any](t *testing.T, f *fixture, path string) (value T) {
	t.Helper()
	reply := f.call("GET "+path, "")
	if err := json.Unmarshal(reply.Body.Bytes(), &value); err != nil {
		t.Fatalf("%s: %v: %s", path, err, reply.Body)
	}
	return value
}

const loopback, everywhere = "127.0.0.1:8000", "0.0.0.0:8000"

func TestWhoMayWrite(t *testing.T) {
	bearer := []string{"Authorization", "bearer sesame"}
	for name, test := range map[string]struct {
		listen, token string
		headers       []string
		refusal       int
	}{
		"loopback":                {loopback, "", nil, 0},
		"IPv6 loopback":           {"[::1]:8000", "", []string{"Host", "[::1]:8000"}, 0},
		"localhost":               {loopback, "", []string{"Host", "LocalHost:9"}, 0},
		"the page itself":         {loopback, "", []string{"Origin", "http://127.0.0.1:8000", "Sec-Fetch-Site", "same-origin"}, 0},
		"another site":            {loopback, "", []string{"Sec-Fetch-Site", "cross-site"}, 403},
		"another port":            {loopback, "", []string{"Origin", "http://127.0.0.1:8001"}, 403},
		"a rebound name":          {loopback, "", []string{"Host", "localhost.example.com", "Sec-Fetch-Site", "same-origin"}, 403},
		"open, with no token":     {everywhere, "", []string{"Authorization", "Bearer "}, 403},
		"the token":               {everywhere, "sesame", append([]string{"Host", "lb.example.com"}, bearer...), 0},
		"the token as a password": {everywhere, "sesame", []string{"Authorization", "Basic eDpzZXNhbWU="}, 0},
		"a wrong token":           {everywhere, "sesame2", bearer, 401},
		"loopback, with a token":  {loopback, "sesame", nil, 401},
		"the token, from afar":    {everywhere, "sesame", append([]string{"Sec-Fetch-Site", "cross-site"}, bearer...), 403},
	} {
		for _, line := range []string{"POST /api/v1/resync", "POST /api/services", "PUT /api/services//a/b", "DELETE /api/services/../marathon/event_callback"} {
			f := newFixture(test.listen, test.token)
			reply := f.call(line, "", test.headers...)
			if isAllowed := test.refusal == 0; isAllowed != (len(f.reached) == 1) || !isAllowed && reply.Code != test.refusal {
				t.Errorf("%s: %s gave %d %q and reached %q", name, line, reply.Code, reply.Body, f.reached)
			}
		}
	}
}

func TestBambooReadsAndCallbackNeedNoToken(t *testing.T) {
	f := newFixture(everywhere, "sesame")
	lines := []string{"GET /status", "GET /api/state", "GET /api/services", "GET /api/services//a/b", "POST /api/marathon/event_callback"}
	for _, line := range lines {
		f.expect(t, line, 200)
	}
	f.expect(t, "GET /api/servicesx", 404)
	f.expect(t, "GET /api/v1/resync", 405)
	if !slices.Equal(f.reached, lines) {
		t.Errorf("reached %q", f.reached)
	}
	f.Bamboo = nil
	f.expect(t, "GET /api/services", 404)
}

func TestBodiesAndParameters(t *testing.T) {
	large := strings.Repeat(" ", maxBody+1)
	for _, test := range []struct {
		line, body string
		status     int
		reached    string
	}{
		{"POST /api/v1/resync", "", 202, "resync false"},
		{"POST /api/v1/resync?force", "", 202, "resync true"},
		{"POST /api/v1/resync?force=False", "\n", 202, "resync false"},
		{"POST /api/v1/resync", `{"force": true}`, 202, "resync true"},
		{"POST /api/v1/resync", `{"force": true, "heldDigest": "older"}`, 409, ""},
		{"POST /api/v1/resync?force=maybe", "", 400, ""},
		{"POST /api/v1/resync", "force=true", 400, ""},
		{"POST /api/services", large, 413, ""},
		{"POST " + callbackPath, large, 200, "POST " + callbackPath},
		{"GET /api/v1/apps?offset=-1", "", 400, ""},
		{"GET /api/v1/apps?offset=9223372036854775807&limit=9223372036854775807", "", 200, ""},
		{"GET /api/v1/apps?target=1", "", 404, ""},
		{"GET /api/v1/app?id=/none", "", 404, ""},
		{"GET /api/v1/status?limit=all", "", 400, ""},
	} {
		f := newFixture(loopback, "")
		if reply := f.call(test.line, test.body); reply.Code != test.status || strings.Join(f.reached, "") != test.reached {
			t.Errorf("%s: %d %q, and reached %q", test.line, reply.Code, reply.Body, f.reached)
		}
	}
	f := newFixture(loopback, "")
	if f.call("POST /api/services", large, "Transfer-Encoding", "chunked"); len(f.reached) > 0 {
		t.Error("a body of unstated length was read past the limit")
	}
}

func TestHealthFollowsTheHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(loopback, "")
		f.status.Source.Error, f.status.Targets[0].Error = "down", "down"
		time.Sleep(5 * time.Minute)
		f.expect(t, "GET /healthz", 200)
		time.Sleep(time.Second)
		f.expect(t, "GET /healthz", 503)
		f.hooks.Progress("one", 1, 2)
		f.expect(t, "GET /healthz", 200)

		time.Sleep(time.Hour)
		f.status.Targets[0].Heartbeat = time.Now()
		if got := fetch[Overview](t, f, "/api/v1/status"); got.Verdict.Headline != "pacer is stuck" || !strings.Contains(got.Stuck, "Marathon") {
			t.Errorf("%+v", got)
		}
		f.status.Source.Heartbeat = time.Now().Add(-time.Hour)
		f.expect(t, "GET /healthz", 200)
	})
}

func TestReadiness(t *testing.T) {
	f := newFixture(loopback, "")
	failure := []haproxy.Operation{{Error: "refused"}}
	f.status.Targets = []reconcile.TargetStatus{{Name: "one"}, {Name: "two", Filled: true, Unfinished: failure}}
	f.expect(t, "GET /readyz", 503)

	one := &f.status.Targets[0]
	one.Ready, one.Held, one.Unfinished, f.status.Source.Error = true, failure, failure, "down"
	f.expect(t, "GET /readyz", 200)
	f.expect(t, "GET /readyz?target=one", 200)
	f.expect(t, "GET /readyz?target=1", 503)

	one.Ready, one.Error = false, "down"
	f.expect(t, "GET /readyz", 503)
	f.status.Targets[1].Ready = true
	f.expect(t, "GET /readyz", 200)
}

func TestTheGravestFaultMakesTheVerdict(t *testing.T) {
	f := newFixture(loopback, "")
	one, problem := &f.status.Targets[0], []app.Problem{{Code: "some"}}
	for _, step := range []struct {
		worsen   func()
		level    Level
		headline string
	}{
		{func() { one.Converged = true }, LevelOK, "HAProxy matches Marathon"},
		{func() {
			one.Layout = &reconcile.LayoutStatus{Spares: map[string]reconcile.SpareCount{"tcp-source": {Free: 1, Total: 10}}}
		}, LevelWarning, "Spare backends are running out"},
		{func() { f.status.Problems, one.Problems = problem, problem }, LevelWarning, "1 problem to fix"},
		{func() { f.status.Targets[0].Folder = &haproxy.Folder{PendingReload: []string{"--bind"}} }, LevelWarning, "HAProxy needs a reload"},
		{func() { f.status.Targets[0].Folder.Error = "full" }, LevelWarning, "The warm folder is out of date"},
		{func() { one.TrafficError = "slow" }, LevelWarning, "pacer cannot tell whether clients are served"},
		{func() { f.zk = zkhealth.Status{Quorum: zkhealth.No, Members: make([]zkhealth.Member, 1)} }, LevelWarning, "ZooKeeper has no known quorum"},
		{func() { f.status.Doubt = "no quorum" }, LevelWarning, "Missing tasks are not being removed"},
		{func() { one.Converged = false }, LevelWarning, "Changes are still being sent"},
		{func() { one.Held = make([]haproxy.Operation, 2) }, LevelWarning, "pacer is holding 2 removals"},
		{func() { f.status.Source.Notice = "3 apps read, none in group x" }, LevelWarning, "3 apps read, none in group x"},
		{func() { one.Ready = false }, LevelWarning, "HAProxy is being filled"},
		{func() { one.Filled = false }, LevelWarning, "pacer is starting"},
		{func() { one.Unfinished = []haproxy.Operation{{Draining: true}, {Error: "no"}} }, LevelCritical, "HAProxy does not match Marathon"},
		{func() { f.status.Source.Error = "down" }, LevelCritical, "Marathon cannot be read"},
		{func() { one.Down = make([]haproxy.ServiceTraffic, 2) }, LevelCritical, "2 services cannot serve clients"},
		{func() { one.Error = "down" }, LevelCritical, "HAProxy cannot be read"},
	} {
		step.worsen()
		if got := fetch[Overview](t, f, "/api/v1/status?limit=0").Verdict; got.Level != step.level || got.Headline != step.headline {
			t.Errorf("%+v, want %q", got, step.headline)
		}
	}
	one.Error = ""
	if got := fetch[Overview](t, f, "/api/v1/status").Verdict; !strings.HasSuffix(got.Detail, "Marathon cannot be read: down") {
		t.Errorf("services that are down hide Marathon's outage: %+v", got)
	}
	if got := fetch[Overview](t, f, "/api/v1/status?limit=1").Targets[0]; len(got.Held) != 1 || got.HeldCount != 2 || got.Unfinished[0].Error != "no" {
		t.Errorf("a cut list should keep its count and its failures: %+v", got)
	}
}

func TestAppsAreFilteredAndPaged(t *testing.T) {
	f := newFixture(loopback, "")
	for i := range 100 {
		service := reconcile.ServiceView{Routes: []reconcile.RouteView{{Route: fmt.Sprintf("host site%d.example.com/", i)}}}
		for j := range 100 {
			service.Tasks = append(service.Tasks, reconcile.TaskView{ID: fmt.Sprintf("task-%02d-%02d", i, j), Served: i != 7 || j != 99, Up: i != 7 || j != 99})
		}
		f.apps = append(f.apps, reconcile.AppView{ID: fmt.Sprintf("/app%02d", i), Services: []reconcile.ServiceView{service}})
	}
	f.apps = append(f.apps, reconcile.AppView{ID: "/private"})
	for query, want := range map[string]string{
		"offset=98": "100 /app98 /app99", "q=+APP1&limit=1": "10 /app10", "q=site42.": "1 /app42", "q=task-03-50": "1 /app03",
		"attention": "1 /app07", "q=private": "1 /private",
	} {
		list := fetch[AppList](t, f, "/api/v1/apps?"+query)
		got := fmt.Sprint(list.Matched)
		for _, app := range list.Apps {
			got += " " + app.ID
		}
		if got != want || list.Total != 100 || list.Tasks != 10_000 || list.Served != 9999 {
			t.Errorf("%s: %+v, want %s", query, list, want)
		}
	}
	service := fetch[appDetail](t, f, "/api/v1/app?id=/app07&q=07-50&limit=3").Services[0]
	if tasks := service.Tasks; len(tasks) != 3 || tasks[0].ID != "task-07-50" || tasks[1].ID != "task-07-99" || service.TaskCount != 100 {
		t.Errorf("the task looked for, and then the one left out, should come first: %+v", service)
	}
}

func TestTimelineIsBounded(t *testing.T) {
	f := newFixture(loopback, "")
	for i := range 3 * timelineLength {
		f.hooks.OnPass(reconcile.Pass{Target: "one", Operations: append(make([]haproxy.Operation, i), haproxy.Operation{Error: "no"})})
		f.hooks.OnPass(reconcile.Pass{Target: "one"})
	}
	entries := fetch[[]entry](t, f, "/api/v1/timeline?limit=1000")
	if len(entries) != timelineLength {
		t.Fatalf("%d entries", len(entries))
	}
	for i, e := range entries {
		if e.Count != 3*timelineLength-i || e.Failed != 1 || len(e.Operations) != operationsPerEntry || e.Operations[0].Error == "" {
			t.Fatalf("entry %d is %+v", i, e)
		}
	}
}
