package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/haproxy"
)

type explainedTarget struct {
	Services   []reconcile.ServiceView
	Operations []haproxy.Operation
	Declare    string
}

func (c *cluster) explain(app string, args ...string) explainedTarget {
	c.t.Helper()
	out := c.pacer.Run(append([]string{"explain", app, "--output", "json", "--marathon", c.marathon.URL}, args...)...)
	var explained struct{ Targets []explainedTarget }
	if err := json.Unmarshal([]byte(out.Stdout), &explained); err != nil || out.Status != 0 {
		c.t.Fatalf("explain: %v: %+v", err, out)
	}
	return explained.Targets[0]
}

// expectText demands some phrases, and forbids those that begin with "!".
func expectText(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if bare, isForbidden := strings.CutPrefix(phrase, "!"); strings.Contains(text, bare) == isForbidden {
			t.Errorf("want %q of:\n%s", phrase, text)
		}
	}
}

func TestExplainForeseesWhatIsThenServed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.deploy(webApp("/shop/cart", 10001, "HAPROXY_0_VHOST", "contested.example.com"), 1)
	app := webApp("/shop/web", 10000, "HAPROXY_0_VHOST", "shop.example.com,contested.example.com", "PACER_0_WEIGHT", "7", "HAPROXY_0_STICKY", "\x1b[2J\nmaybe")
	app.HealthChecks, app.Env = []marathontest.HealthCheck{{Path: "/health"}}, map[string]string{"PASSWORD": "swordfish"}
	tasks := c.deploy(app, 2)
	sick := tasks[1].Listing()
	sick.Health = marathontest.Unhealthy
	c.marathon.PutTask(app.ID, sick)
	c.marathon.Put(marathontest.App{ID: "/private"})

	served := func(target explainedTarget) (names []string) {
		for _, route := range target.Services[0].Routes {
			if route.Served {
				names = append(names, route.Route)
			}
		}
		for _, task := range target.Services[0].Tasks {
			if task.Served && task.Weight == 7 {
				names = append(names, task.ID)
			}
		}
		return slices.Sorted(slices.Values(names))
	}
	want := slices.Sorted(slices.Values([]string{"app id /shop/web", "host shop.example.com/", "port 10000", tasks[0].ID}))
	if got := served(c.explain(" Shop/Web/ ")); !slices.Equal(got, want) {
		t.Errorf("it would serve %q, want %q", got, want)
	}
	if before := c.explain(app.ID, "--haproxy", c.target); len(served(before)) > 0 || len(before.Operations) == 0 {
		t.Errorf("an empty HAProxy should serve nothing, and have work to do: %+v", before)
	}
	c.reconcile()
	if after := c.explain(app.ID, "--haproxy", c.target); !slices.Equal(served(after), want) || len(after.Operations) > 0 {
		t.Errorf("it should serve %q, with nothing to do: %+v", want, after)
	}

	run := func(status int, args ...string) string {
		out := c.pacer.Run(append([]string{"explain", "--marathon", c.marathon.URL}, args...)...)
		if out.Status != status {
			t.Errorf("%v exited with %d, want %d", args, out.Status, status)
		}
		return out.Stdout + out.Stderr
	}
	expectText(t, run(0, app.ID, "--haproxy", c.target),
		"left out  task "+sick.ID, "health check", "it leads to shop_cart_10001", "[route-clash]", "sets each task's weight", "!\x1b", "!\nmaybe", "!swordfish")
	expectText(t, run(0, app.ID), "as it would be served", "it would lead to shop_cart_10001")
	expectText(t, run(0, "/private"), "--group")
	expectText(t, run(1, "web"), "did you mean /shop/web?")
	expectText(t, run(1, app.ID, "--haproxy", filepath.Join(c.dir, "absent.sock")), "there is no socket", "HAProxy cannot be read")
}

func TestExplainPrintsBackendsThatWork(t *testing.T) {
	// This is the DES crypt of "secret", which only a userlist can check.
	const hash = "pa/0q2OLhdiYA"
	const hostile = "http-request deny if { url_sub admin }\n# \"\nfrontend smuggled"
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, own: "#", mutable: []string{"50-own.cfg"}})
		c.deploy(webApp("/tuned", 10000, "HAPROXY_0_MODE", "http", "HAPROXY_0_BACKEND_HTTP_OPTIONS", "timeout queue 9s"), 1)
		c.deploy(webApp("/staff", 10001, "HAPROXY_0_MODE", "http", "HAPROXY_0_AUTH", "staff:ops:"+hash), 1)
		c.deploy(webApp("/guarded", 10002, "HAPROXY_0_MODE", "http", "HAPROXY_0_BACKEND_HEAD", hostile), 1)
		c.deploy(webApp("/stream", 10003, "HAPROXY_0_MODE", "tcp", "HAPROXY_0_AUTH", "staff:ops:"+hash), 1)
		pasted := ""
		for _, app := range []string{"/tuned", "/staff", "/guarded", "/stream"} {
			out := c.pacer.Run(append([]string{"explain", app}, c.args(nil)...)...)
			expectText(t, out.Stdout, "# Put this", "!"+hash, "!smuggled")
			pasted += out.Stdout[max(strings.Index(out.Stdout, "# Put this"), 0):]
		}
		restartWith := func(text string) {
			c.must(os.WriteFile(filepath.Join(c.dir, "50-own.cfg"), []byte(text), 0o644))
			c.must(c.haproxy.Restart())
			if problems := c.reconcile().Problems; len(problems) > 0 {
				t.Errorf("problems remain: %+v", problems)
			}
		}
		login := []string{"Authorization", loginAs("ops:secret")}

		restartWith(pasted)
		c.awaitApp("/tuned", c.url(10000, "/"))
		c.awaitStatus(http.StatusUnauthorized, c.url(10001, "/"), login...)
		c.awaitStatus(http.StatusForbidden, c.url(10002, "/"))
		if reply, err := rig.Get(c.url(10003, "/")); err == nil {
			t.Errorf("the TCP service answers before its rules are written: %+v", reply)
		}
		if again := c.explain("/staff", "--haproxy", c.target); again.Declare != "" {
			t.Errorf("a declared backend is asked for again:\n%s", again.Declare)
		}

		restartWith(strings.NewReplacer("# user", "user", "HASH", hash, "http-request deny", "", "tcp-request content reject", "").Replace(pasted))
		c.awaitApp("/staff", c.url(10001, "/"), login...)
		if got := c.expectStatus(http.StatusUnauthorized, c.url(10001, "/")).Header.Get("WWW-Authenticate"); got != `Basic realm="staff"` {
			t.Errorf("the challenge is %s", got)
		}
		c.awaitApp("/guarded", c.url(10002, "/"))
		c.awaitApp("/stream", c.url(10003, "/"))
	})
}
