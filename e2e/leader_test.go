package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// With these, only the heartbeat can notice a pause within the test's patience.
var slowToGiveUp = append([]string{"--marathon-timeout", "10m"}, eventsOnly...)

func TestAPausedLeader(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		version marathontest.Version
		nodes   func(urls []string) string
	}{
		"a list of nodes":           {marathontest.Version1_11, func(urls []string) string { return strings.Join(urls, ",") }},
		"a standby that redirects":  {marathontest.Version1_11, func(urls []string) string { return urls[2] }},
		"a standby that is a proxy": {marathontest.Version1_4, func(urls []string) string { return urls[2] }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDrill(t, setup{marathon: marathontest.Options{Version: c.version, Nodes: 3}})
			tasks := d.deploy(webApp("/web", 10000), 1)
			sidecar := d.runWatched(append([]string{"--marathon", c.nodes(d.marathon.URLs)}, slowToGiveUp...)...)
			d.awaitStreams(1)
			sidecar.awaitMatch("/api/v1/status", `"level":\s*"ok"`)

			d.marathon.SetFault(marathontest.Hang, 0)
			sidecar.awaitMatch("/api/v1/status", `"level":\s*"(warning|critical)"`, "leaderError")
			d.marathon.Elect(1)
			tasks = append(tasks, d.grow("/web"))
			d.awaitServers("web_10000", tasks...)
			sidecar.awaitMatch("/api/v1/status", `"level":\s*"ok"`)
			if strings.Contains(sidecar.Log(), "timed out after waiting 30s") {
				t.Error("pacer waited for the stream to time out")
			}
		})
	}
}

func TestALostStreamIsAWarning(t *testing.T) {
	t.Parallel()
	for cause, refuse := range map[string]http.HandlerFunc{
		"redirected to http://127.0.0.1:1": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "http://127.0.0.1:1/v2/events", http.StatusFound)
		},
		"401": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, setup{})
			c.deploy(webApp("/web", 10000), 1)
			leader, err := url.Parse(c.marathon.URL)
			c.must(err)
			mux := http.NewServeMux()
			mux.Handle("/", httputil.NewSingleHostReverseProxy(leader))
			mux.Handle("/v2/events", refuse)
			standby := httptest.NewServer(mux)
			t.Cleanup(standby.Close)
			c.runWatched("--marathon", standby.URL).awaitMatch("/api/v1/status", `"level":\s*"warning"`, `"detail":\s*"pacer polls.*`+cause)
		})
	}
}

// The guard would hold this many removals, had they no reason.
func TestAScaleDownWithNoStream(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{marathon: marathontest.Options{Version: marathontest.Version0_7}})
	tasks := d.deploy(webApp("/web", 10000), 20)
	d.start("--group", "*")
	d.awaitServers("web_10000", tasks...)
	d.marathon.Update("/web", func(app *marathontest.App) { app.Tasks, app.Instances = app.Tasks[:2], 2 })
	d.awaitServers("web_10000", tasks[:2]...)
	if strings.Contains(d.sidecar.Log(), "held") {
		t.Error("the guard held a removal")
	}
}

func TestADeploymentIsPolledQuickly(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{marathon: marathontest.Options{Version: marathontest.Version0_7}})
	app := webApp("/web", 10000)
	app.Deploying = true
	tasks := d.deploy(app, 1)
	d.start(append([]string{"--group", "*"}, eventsOnly...)...)
	for range 3 {
		d.awaitServers("web_10000", tasks...)
		tasks = append(tasks, d.grow("/web"))
	}
}

func TestAFirstDeploymentIsNoOutage(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.deploy(webApp("/other", 10001), 1)
	sidecar := c.runWatched()
	sidecar.awaitMatch("/api/v1/status", `"level":\s*"ok"`, `"streaming":\s*true`)

	app, task := checkedApp("/web", 10000), c.startTasks("/web", 1)[0]
	app.Instances, app.Deploying, app.Tasks = 1, true, []marathontest.Task{task.Listing()}
	app.Tasks[0].Health = marathontest.NotYetPassed
	c.marathon.Put(app)
	sidecar.awaitMatch("/api/v1/status", `"level":\s*"ok"`, "first task of 1 new service")

	c.marathon.PutTask("/web", task.Listing())
	c.awaitServers("web_10000", task)
	c.marathon.KillTask("/web", task.ID)
	sidecar.awaitMatch("/api/v1/status", `"level":\s*"critical"`)
}

func TestTaskEventsCostFewReads(t *testing.T) {
	t.Parallel()
	const changes = 60
	d := newDrill(t, setup{})
	app := checkedApp("/web", 10000)
	app.Deploying = true
	tasks := d.deploy(app, 3)
	d.start(eventsOnly...)
	d.awaitStreams(1)
	tasks = append(tasks, d.awaitTold("/web", "web_10000"))
	d.marathon.ResetStats()
	// No read is answered, so only the events can move the servers.
	hold := d.marathon.HoldNext("/web")
	defer hold.Release()
	for range changes {
		var killed *rig.Task
		killed, tasks = tasks[0], append(tasks[1:], d.grow("/web"))
		d.marathon.KillTask("/web", killed.ID)
	}
	d.awaitServers("web_10000", tasks...)
	d.equal("reads of the app", true, d.marathon.Stats().Apps <= 1)
	d.equal(fmt.Sprint("lists during ", changes, " changes"), 0, d.marathon.Stats().Lists)
}
