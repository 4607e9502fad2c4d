package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon/marathontest"
)

// incident is a cluster whose sidecar follows the overrides under a chroot of its own.
type incident struct {
	*cluster
	zk      string
	sidecar watchedSidecar
}

func newIncident(t *testing.T, ensemble *zookeeper.Ensemble, line string) *incident {
	c := newCluster(t, setup{line: line, config: fewSpares(line)})
	return &incident{cluster: c, zk: ensemble.URL() + "/" + c.addr.String()}
}

func (i *incident) start() { i.sidecar = i.runWatched("--zk", i.zk) }

// operate runs a command that stores or lifts an override.
func (i *incident) operate(status int, args ...string) rig.Outcome {
	i.t.Helper()
	out := i.pacer.Run(append(args, "--zk", i.zk)...)
	if out.Status != status {
		i.t.Fatalf("%v: %+v", args, out)
	}
	return out
}

// appsAt returns the apps that answer some requests to a service port, or the statuses of those that none does.
func (c *cluster) appsAt(port uint16, headers ...string) string {
	seen := map[string]bool{}
	for range 12 {
		reply, _ := rig.Get(c.url(port, "/"), headers...)
		if reply.Status == http.StatusOK {
			seen[reply.Answer.App] = true
		} else {
			seen[fmt.Sprint(reply.Status)] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(seen)), " ")
}

func (c *cluster) awaitAppsAt(want string, port uint16, headers ...string) {
	c.t.Helper()
	c.awaitEqual(fmt.Sprint("what answers at ", port, headers), want, func() string { return c.appsAt(port, headers...) })
}

func groupApp(id string, port int, labels ...string) marathontest.App {
	return webApp(id, port, append(labels, "HAPROXY_DEPLOYMENT_GROUP", fmt.Sprint("group", port), "HAPROXY_0_MODE", "http")...)
}

func TestIncidents(t *testing.T) {
	t.Parallel()
	ensemble, err := zookeeper.StartFor(t, zookeeper.Options{Members: 1})
	zkMust(t, err)
	t.Cleanup(ensemble.Close)
	for _, each := range []struct{ line, api string }{{"2.6", ""}, {"3.0", ""}, {"3.2", ""}, {"3.4", ""}, {"3.2", "3.3.1"}} {
		t.Run(strings.TrimSpace(each.line+" "+each.api), func(t *testing.T) {
			t.Parallel()
			i := newIncident(t, ensemble, each.line)
			if each.api != "" {
				i.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: each.api, Socket: i.haproxy.Socket()}).Address()
			}
			awaitEjections := i.startFailing()
			i.chooseCanaries()
			i.block()
			i.keepSessions()
			awaitEjections()
		})
	}
}

// startFailing starts the sidecar, with a task that answers 500, one that hangs up, one that never answers, and a canary that answers 500.
// The other steps then fill the seconds that it takes to judge them.
func (i *incident) startFailing() (await func()) {
	var turns atomic.Int64
	half := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK + 300*int(turns.Add(1)%2)) }
	all := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	failing, rude, canary := groupApp("/failing", 10010), groupApp("/rude", 10011, "PACER_0_RETRY", "false"), groupApp("/bad", 10012, "PACER_SHARE", "50")
	failing.Tasks, rude.Tasks, canary.Tasks = i.taskWith(half), i.taskWith(hangUp), i.taskWith(all)
	silent, ended := groupApp("/silent", 10013), make(chan struct{})
	silent.Tasks = i.taskWith(func(http.ResponseWriter, *http.Request) { <-ended })
	i.deploy(silent, 3)
	i.deploy(failing, 2)
	i.deploy(rude, 1)
	i.deploy(canary, 0)
	i.deploy(groupApp("/good", 10012), 1)
	i.start()
	var traffic []*rig.Traffic
	for port := uint16(10010); port <= 10012; port++ {
		traffic = append(traffic, rig.StartMixedTraffic("", 50*time.Millisecond, i.url(port, "/")))
		i.t.Cleanup(func() { traffic[port-10010].Stop() })
	}
	waiting := rig.StartTraffic("", 80, 2*time.Second, i.url(10013, "/"))
	i.t.Cleanup(func() {
		close(ended)
		waiting.Stop()
	})
	return func() {
		for _, id := range []string{"/failing", "/rude", "/silent"} {
			i.sidecar.awaitMatch("/metrics", `^pacer_ejection_error_ratio\{app="`+id+`".* (1|0\.\d+)$`)
		}
		i.sidecar.awaitMatch("/metrics", `^pacer_ejection_end_timestamp_seconds\{app="/bad".* 0$`,
			`^pacer_app_errors_total\{app="/bad".* [1-9]`, `^pacer_app_errors_total\{app="/good".* 0$`)
		i.awaitAppsAt("/failing", 10010)
		i.awaitAppsAt("/rude", 10011)
		i.awaitAppsAt("/good", 10012)
		i.says(i.pacer.Run("status", "--sidecar", i.sidecar.url).Stdout, "warning: A failing canary has lost its share", "until its definition changes")
		i.says(i.pacer.Run("explain", "/bad", "--sidecar", i.sidecar.url).Stdout, "ejected", "its group's other apps 0 of")
		i.says(i.sidecar.Log(), "ejecting an outlier")

		// A pacer that has seen none of the traffic, nor ZooKeeper.
		i.must(i.sidecar.Stop())
		i.reconcile()
		i.equal("who answers after reconcile", "/good", i.appsAt(10012))
	}
}

func (i *incident) chooseCanaries() {
	const port, header = 10000, "X-Canary"
	i.deploy(groupApp("/stable", port, "HAPROXY_0_VHOST", "shop.test"), 1)
	i.deploy(groupApp("/a", port, "HAPROXY_0_VHOST", "shop.test", "PACER_CANARY_HEADER", header+": a"), 1)
	i.deploy(groupApp("/b", port, "HAPROXY_0_VHOST", "shop.test", "PACER_CANARY_COOKIE", "version=b"), 1)
	i.awaitAppsAt("/a", port, header, "a")
	i.awaitAppsAt("/b", httpPort, "Host", "shop.test", "Cookie", "x=1; version=b")
	i.equal("who answers the others", "/stable", i.appsAt(port, header, "b"))

	// The stable app's labels hold for the group, though its id comes last, and no label makes it a canary.
	i.operate(0, "label", "/stable", "PACER_0_MAINTENANCE=true", "PACER_CANARY_HEADER=X-Old: 1")
	i.awaitAppsAt("503", port)
	i.operate(0, "label", "/stable", "PACER_0_MAINTENANCE-")
	i.awaitAppsAt("/stable", port)

	i.operate(0, "label", "/a", "pacer_share=100", "--marathon", i.marathon.URL)
	i.awaitAppsAt("/a", port)
	i.says(i.pacer.Run("explain", "/a", "--sidecar", i.sidecar.url).Stdout, "PACER_SHARE=100", "an operator set PACER_SHARE of /a")
	i.marathon.Update("/a", func(a *marathontest.App) { a.Tasks = nil })
	i.awaitAppsAt("/stable", port)
	i.awaitAppsAt("/stable", port, header, "a")

	// The header passes no access rule by.
	i.operate(0, "label", "/stable", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL=127.99.0.1")
	i.awaitAppsAt("403", port, "Cookie", "version=b")
}

func (i *incident) block() {
	i.deploy(webApp("/open", 10001, "HAPROXY_0_VHOST", "open.edge.test"), 1)
	i.deploy(webApp("/tcp", 10002), 1)
	ways := []way{{httpPort, "open", false}, {appIDPort, "open", false}, {10001, "open", false}, {10002, "tcp", false}}
	i.awaitAppsAt("/tcp", 10002)
	i.awaitAppsAt("/open", 10001)
	var kept []call
	for _, w := range ways[:3] {
		kept = append(kept, i.dial(w, visitor, ""))
		i.equal("the status before the block", 200, kept[len(kept)-1].status())
	}
	i.operate(0, "block", visitor+"/31", "--reason", "a scraper")
	i.sidecar.awaitMatch("/api/v1/status", `an operator blocked 127.78.0.2/31: a scraper`)
	i.awaitLog(i.sidecar.Sidecar, "add-block")
	for _, call := range kept {
		i.equal(fmt.Sprint("the status on an open connection to ", call.way), 403, call.status())
	}
	for _, w := range ways {
		// The reset can come before the connection is reported as made.
		reply, _ := rig.GetWith(clientAt(netip.MustParseAddr(visitor), ""), i.url(w.port, "/"))
		i.equal(fmt.Sprint("the statuses at ", w), []int{0, 200}, []int{reply.Status, i.dial(w, staff, "").status()})
	}
	i.operate(0, "unblock", visitor+"/31")
	i.awaitLog(i.sidecar.Sidecar, "remove-block")
	i.equal("the status after the block", 200, i.dial(ways[0], visitor, "").status())
}

func (i *incident) keepSessions() {
	const port = 10003
	tasks := i.deploy(webApp("/sticky", port, "HAPROXY_0_MODE", "http", "HAPROXY_0_STICKY", "true"), 2)
	i.awaitServers("sticky_10003", tasks...)
	first := i.awaitApp("/sticky", i.url(port, "/"))
	cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
	reaches := func(headers ...string) string {
		answers := []string{i.taskOf(i.stranger(), port, "/", headers...), i.taskOf(i.stranger(), port, "/", headers...), i.taskOf(i.stranger(), port, "/", headers...)}
		return fmt.Sprint(slices.Contains(answers, "200 "+first.Answer.Task))
	}
	i.operate(0, "drain", first.Answer.Task, "--keep-sessions")
	i.awaitEqual("whether new clients reach the drained task", "false", func() string { return reaches() })
	i.equal("whether its own client does", "true", reaches("Cookie", cookie))
	i.operate(0, "drain", first.Answer.Task)
	i.awaitEqual("whether its own client does after a full drain", "false", func() string { return reaches("Cookie", cookie) })
	i.operate(0, "undrain", first.Answer.Task)
	i.awaitEqual("whether new clients reach it again", "true", func() string { return reaches() })
}

func TestOverridesThroughOutages(t *testing.T) {
	t.Parallel()
	ensemble, err := zookeeper.StartFor(t, zookeeper.Options{Members: 1})
	zkMust(t, err)
	t.Cleanup(ensemble.Close)
	i := newIncident(t, ensemble, "3.4")
	i.deploy(groupApp("/stable", 10000), 1)
	i.deploy(groupApp("/canary", 10000, "PACER_SHARE", "0"), 1)
	i.deploy(groupApp("/shop", 10001), 1)
	i.deploy(groupApp("/guarded", 10002, "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.99.0.1"), 1)
	i.deploy(groupApp("/inner", 10003, "HAPROXY_GROUP", "internal"), 1)
	i.deploy(groupApp("/wiki", 10004, "HAPROXY_0_VHOST", "wiki.test"), 1)
	i.start()
	state := func() string {
		blocked, _ := rig.GetWith(clientAt(netip.MustParseAddr(visitor), ""), i.url(10000, "/"))
		return fmt.Sprint(i.appsAt(10000), " ", i.appsAt(10001), " ", i.appsAt(10002), " ", i.appsAt(10003), " ", i.appsAt(10004), " ", blocked.Status)
	}
	const defined, overridden = "/stable /shop 403 0 /wiki 200", "/canary 503 403 /inner 401 0"
	i.awaitEqual("the state as defined", defined, state)

	t.Log("what would be wrong is not stored, or else is left out")
	loosen := []string{"label", "/guarded", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL=127.0.0.0/8"}
	i.says(i.operate(1, "label", "/shop", "PACER_0_RATE_LIMIT=fast").Stderr, "nothing is stored")
	i.says(i.operate(1, "label", "/shpo", "PACER_SHARE=1", "--marathon", i.marathon.URL).Stderr, "no app /shpo")
	i.says(i.operate(1, append(loosen, "--marathon", i.marathon.URL)...).Stderr, "would lift or loosen")
	i.says(i.operate(0, "label", "--list").Stdout, "No label is set")
	i.operate(0, loosen...)
	i.operate(0, "label", "/inner", "HAPROXY_GROUP=external")
	i.awaitAppsAt("/inner", 10003)
	i.sidecar.awaitMatch("/api/v1/status", "override-ignored")

	t.Log("they apply while Marathon is down, and a block even to a pacer that starts then")
	i.marathon.SetFault(marathontest.Down)
	i.sidecar.awaitMatch("/api/v1/status", "Marathon cannot be read")
	i.operate(0, "label", "/canary", "PACER_SHARE=100")
	i.operate(0, "label", "/shop", "PACER_0_MAINTENANCE=true")
	i.keepsSecret(i.operate(0, "label", "/wiki", "HAPROXY_0_AUTH=staff:ops:"+firstHash), firstHash)
	i.awaitEqual("the state with labels", "/canary 503 403 /inner 401 200", state)
	i.must(i.sidecar.Stop())
	i.start()
	i.operate(0, "block", visitor)
	i.awaitEqual("the state with a block", overridden, state)
	i.marathon.SetFault(marathontest.NoFault)
	i.expectHashKept(i.operate(0, "label", "--list", "--output", "json"))

	t.Log("neither a pacer with no ZooKeeper lifts them, nor one that starts while it is down, nor its loss of all data")
	i.must(i.sidecar.Stop())
	i.equal("what a pacer with no --zk sends", 0, len(i.reconcile().Operations))
	member := ensemble.Members[0]
	member.Kill()
	i.start()
	i.sidecar.awaitMatch("/api/v1/status", `"state": ?"in step"`)
	i.must(i.haproxy.Restart())
	i.awaitEqual("the state after both restarts", overridden, state)
	i.must(member.Wipe())
	i.must(member.Restart())
	i.sidecar.awaitMatch("/api/v1/status", "override-orphaned")
	i.equal("the state after the loss", overridden, state())
	if log := i.sidecar.Log(); strings.Contains(log, "remove-label") || strings.Contains(log, "remove-block") {
		t.Error("an override was lifted")
	}

	t.Log("they expire")
	i.operate(0, "label", "/shop", "PACER_0_MAINTENANCE=true", "--for", "1s")
	i.operate(0, "block", visitor, "--for", "1s")
	i.awaitAppsAt("/shop", 10001)
	i.awaitEqual("the state at the end", "true", func() string { return fmt.Sprint(strings.HasSuffix(state(), "/wiki 200")) })
}

// expectHashKept looks for a label's hash in some output, in all that the sidecar shows, and in the files that anyone can read.
func (i *incident) expectHashKept(out rig.Outcome) {
	i.t.Helper()
	i.sidecar.awaitMatch("/api/v1/status", `"state": ?"in step"`, "HAPROXY_0_AUTH")
	for _, path := range []string{"/api/v1/status", "/api/v1/app?id=/wiki", "/metrics"} {
		_, body := i.sidecar.call(http.MethodGet, path, "")
		out.Stdout += body
	}
	out.Stderr += i.sidecar.Log()
	i.keepsSecret(out, firstHash)
	i.await(func() error {
		path := filepath.Join(i.dir, "pacer-state", "checks.map")
		text, err := os.ReadFile(path)
		if info, _ := os.Stat(path); err == nil && (!strings.Contains(string(text), "HAPROXY_0_AUTH") || info.Mode()&fs.FileMode(0o004) != 0) {
			return fmt.Errorf("%s lacks the label, or anyone can read it: %v", path, info.Mode())
		}
		return err
	})
}
