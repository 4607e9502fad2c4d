package e2e

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon/marathontest"
)

// bambooCluster is a cluster with a path of its own in ZooKeeper, and a bare client as Bamboo has.
type bambooCluster struct {
	*cluster
	client *zk.Conn
	// rules is what --bamboo gets, and listen what --listen does.
	path, rules, listen string
}

func startBambooZooKeeper(t *testing.T) *zookeeper.Ensemble {
	t.Helper()
	servers, err := zookeeper.StartFor(t, zookeeper.Options{})
	zkMust(t, err)
	t.Cleanup(servers.Close)
	return servers
}

func newBambooCluster(t *testing.T, servers *zookeeper.Ensemble, s setup) *bambooCluster {
	t.Helper()
	s.marathon.Version = marathontest.Version0_7
	c := &bambooCluster{cluster: newCluster(t, s)}
	c.client, c.path = zkClient(t, servers.Addrs()...), "/bamboo-"+c.addr.String()
	c.rules, c.listen = servers.URL()+c.path, netip.AddrPortFrom(c.addr, adminPort).String()
	_, err := c.client.Create(c.path, nil, 0, zk.WorldACL(zk.PermAll))
	c.must(err)
	return c
}

func (c *bambooCluster) node(id string) string { return c.path + "/" + url.QueryEscape(id) }

func (c *bambooCluster) storeRule(id, data string) {
	c.t.Helper()
	_, err := c.client.Create(c.node(id), []byte(data), 0, zk.WorldACL(zk.PermAll))
	c.must(err)
}

// call returns the status and the body of a request to pacer itself.
func (c *bambooCluster) call(method, path, body string, headers ...string) (string, error) {
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://"+c.listen+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := rig.NewClient(&http.Transport{DisableKeepAlives: true}).Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.StatusCode, " ", string(text)), err
}

func (c *bambooCluster) expect(want, method, path, body string, headers ...string) string {
	c.t.Helper()
	got, err := c.call(method, path, body, headers...)
	if err != nil || !strings.HasPrefix(got, want) {
		c.t.Fatalf("%s %s: %s (%v), want %s", method, path, got, err, want)
	}
	return got
}

func (c *bambooCluster) awaitText(path, text string) {
	c.t.Helper()
	c.await(func() error {
		got, err := c.call(http.MethodGet, path, "")
		if err == nil && !strings.Contains(got, text) {
			err = fmt.Errorf("%s lacks %s: %s", path, text, got)
		}
		return err
	})
}

func unlabelled(id string, port int) marathontest.App {
	return marathontest.App{ID: id, Ports: []marathontest.Port{{Service: port}}}
}

func TestBamboo(t *testing.T) {
	t.Parallel()
	servers := startBambooZooKeeper(t)
	t.Run("routes by polling", func(t *testing.T) {
		eachLine(t, func(t *testing.T, line string) {
			playBambooRoutes(newBambooCluster(t, servers, setup{line: line}))
		})
	})
	for name, play := range map[string]func(*bambooCluster){"watch": playBambooWatch, "api": playBambooAPI, "config": playBambooConfig} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(newBambooCluster(t, servers, setup{}))
		})
	}
}

func playBambooRoutes(c *bambooCluster) {
	plain := unlabelled("/group/plain", 10000)
	plain.HealthChecks = []marathontest.HealthCheck{{Path: "/health", Interval: time.Second}}
	tasks := c.deploy(plain, 2)
	tcp := unlabelled("/tcp", 10001)
	tcp.Env = map[string]string{"BAMBOO_TCP_PORT": "10001"}
	c.deploy(tcp, 1)
	c.deploy(unlabelled("/old", 10002), 1)
	c.storeRule("/old", "hdr(host) -i old.example.com alias.example.com")
	c.deploy(unlabelled("/new", 10003), 1)
	c.storeRule("/new", `{"version":"2","config":{"Acl":"path_beg -i /cart /pay"}}`)
	c.deploy(unlabelled("/inner", 10004), 1)
	c.storeRule("/inner", "src 127.9.9.9")
	c.deployEncrypted("/secure", 10005)

	c.run("--bamboo", c.rules, "--poll", "200ms")
	c.awaitApp(plain.ID, c.url(httpPort, "/Group/plain/x"), "Host", "any.example.com")
	c.awaitApp("/old", c.url(httpPort, "/"), "Host", "old.example.com")
	c.awaitApp("/old", c.url(httpPort, "/x"), "Host", "ALIAS.example.com")
	c.awaitApp("/new", c.url(httpPort, "/pay/1"))
	c.awaitApp("/secure", c.url(httpPort, "/secure"))
	c.awaitApp("/tcp", c.url(httpPort, "/tcp"))
	if reply := c.awaitApp("/tcp", c.url(10001, "/")); reply.Answer.Header.Get("X-Forwarded-For") != "" {
		c.t.Error("BAMBOO_TCP_PORT is served in HTTP mode")
	}
	c.awaitEmptyPlan("--bamboo", c.rules)

	for _, path := range []string{"/old", "/new", "/inner"} {
		c.awaitStatus(http.StatusNotFound, c.url(httpPort, path))
	}
	c.awaitStatus(http.StatusNotFound, c.url(appIDPort, "/"), "X-Marathon-App-Id", plain.ID)
	if reply, err := rig.Get(c.url(10000, "/")); err == nil {
		c.t.Errorf("the service port answers: %+v", reply)
	}
	if codes := c.once("plan", "--bamboo", c.rules).codes(); !slices.Equal(codes, []string{"/inner bamboo-rule-untranslatable", "/old bamboo-rule-overlap"}) {
		c.t.Errorf("the problems are %q", codes)
	}
	if out := c.pacer.Run(append([]string{"explain", "/old"}, c.args([]string{"--bamboo", c.rules})...)...); !strings.Contains(out.Stdout, "hdr(host) -i old") {
		c.t.Errorf("explain does not show the rule: %+v", out)
	}
	if out := c.pacer.Run(append([]string{"doctor"}, c.args([]string{"--bamboo", c.rules})...)...); !strings.Contains(out.Stdout, "bamboo-rule-untranslatable") {
		c.t.Errorf("doctor does not go by the rules: %+v", out)
	}
	if stat := c.command("show stat %s 2 -1", c.backend("group_plain_10000")); !strings.Contains(stat, ",leastconn,") {
		c.t.Errorf("the backend does not balance by connections:\n%s", stat)
	}
	c.await(func() error {
		if tasks[1].Checks.Load() == 0 {
			return fmt.Errorf("HAProxy has not checked %s", tasks[1].ID)
		}
		return nil
	})

	extra, failing := c.startTasks(plain.ID, 1)[0], tasks[0].Listing()
	failing.Health = marathontest.Unhealthy
	c.marathon.PutTask(plain.ID, extra.Listing())
	c.marathon.PutTask(plain.ID, failing)
	c.awaitServers("group_plain_10000", tasks[1], extra)

	change := func(acl string) {
		_, err := c.client.Set(c.node("/inner"), []byte(acl), -1)
		c.must(err)
	}
	change("hdr_beg(host) -i www")
	c.awaitApp("/inner", c.url(httpPort, "/"), "Host", "www2.example.com")
	change("hdr_end(host) -i example.org")
	c.awaitApp("/inner", c.url(httpPort, "/"), "Host", "a.b.myexample.org")
	change("path_reg ^/pay/admin/[0-9]+")
	c.awaitStatus(http.StatusServiceUnavailable, c.url(httpPort, "/pay/admin/1"))
	change("path /pay/login")
	c.awaitApp("/inner", c.url(httpPort, "/pay/Login?next=/"))
	c.awaitApp("/new", c.url(httpPort, "/pay/admin/1"))
	for _, path := range []string{"/pay/login.css", "/pay/login/", "/pay/login%3F"} {
		c.expectApp("/new", c.url(httpPort, path))
	}
	change("path /pay/login\nhttp-request deny")
	c.awaitStatus(http.StatusServiceUnavailable, c.url(httpPort, "/pay/login"))
	c.expectApp("/new", c.url(httpPort, "/pay/login.css"))
	change("base shop.test/")
	c.awaitApp("/inner", c.url(httpPort, "/"), "Host", "shop.test:80")
	c.expectApp("/new", c.url(httpPort, "/pay"), "Host", "shop.test")
	c.marathon.Delete("/old")
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", "old.example.com")
}

// deployEncrypted deploys an app with an HTTPS check, whose task speaks nothing but TLS.
func (c *bambooCluster) deployEncrypted(id string, port int) {
	server := httptest.NewUnstartedServer(c.startTasks(id, 1)[0])
	server.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	server.StartTLS()
	c.t.Cleanup(server.Close)
	app, addr := unlabelled(id, port), netip.MustParseAddrPort(server.Listener.Addr().String())
	app.HealthChecks = []marathontest.HealthCheck{{Protocol: "HTTPS", Path: "/health"}}
	app.Tasks = []marathontest.Task{{Host: addr.Addr().String(), Ports: []int{int(addr.Port())}}}
	c.marathon.Put(app)
}

func playBambooWatch(c *bambooCluster) {
	c.deploy(unlabelled("/a", 10000), 1)
	c.deploy(unlabelled("/b", 10001), 1)
	c.run("--bamboo", c.rules, "--listen", c.listen, "--poll", "1h", "--resync", "1h")
	c.awaitApp("/a", c.url(httpPort, "/a"))
	c.marathon.ResetStats()

	const changes = 12
	c.storeRule("/a", "hdr(host) -i a.example.com")
	c.awaitApp("/a", c.url(httpPort, "/"), "Host", "a.example.com")
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/a"))
	for i := range changes - 2 {
		_, err := c.client.Set(c.node("/a"), fmt.Appendf(nil, "path_beg /v%d/", i), -1)
		c.must(err)
		c.awaitApp("/a", c.url(httpPort, fmt.Sprintf("/v%d/", i)))
	}
	c.must(c.client.Delete(c.node("/a"), -1))
	c.awaitApp("/a", c.url(httpPort, "/a"))
	// The start may still owe a list or two.
	if stats := c.marathon.Stats(); stats.Lists > 2 || stats.Apps > changes {
		c.t.Errorf("%d changes cost %d lists and %d reads of one app", changes, stats.Lists, stats.Apps)
	}

	c.deploy(unlabelled("/c", 10002), 1)
	c.expect("200 Got it!", http.MethodPost, "/api/marathon/event_callback", `{"eventType":"api_post_event"}`)
	c.awaitApp("/c", c.url(httpPort, "/c"))
}

func playBambooAPI(c *bambooCluster) {
	app := unlabelled("/shop/web", 10000)
	app.Env = map[string]string{"PASSWORD": "hunter2"}
	task := c.deploy(app, 1)[0]
	// With credentials of its own, pacer must still write what Bamboo, which has none, can read.
	c.run("--bamboo", strings.Replace(c.rules, "://", "://pacer:hunter2@", 1), "--listen", c.listen, "--admin-token", "sesame", "--poll", "1h")
	c.awaitText("/status", "200 OK")
	c.awaitApp(app.ID, c.url(httpPort, "/shop/web"))

	const rule, path = `{"id":"/shop/web","acl":"hdr(host) -i shop.example.com"}`, "/api/services//shop/web"
	token := []string{"Authorization", "Bearer sesame"}
	c.expect("401", http.MethodPost, "/api/services", rule)
	c.expect("403", http.MethodPost, "/api/services", rule, append(token, "Origin", "http://elsewhere.example.com")...)
	c.expect("200 {}", http.MethodGet, "/api/services", "")
	c.expect("200", http.MethodPost, "/api/services", rule, token...)
	c.awaitApp(app.ID, c.url(httpPort, "/"), "Host", "shop.example.com")

	_, _, parentChanged, err := c.client.GetW(c.path)
	c.must(err)
	c.expect("200", http.MethodPut, path, `{"id":"shop/web","acl":"path_beg /s"}`, token...)
	c.expect(`200 {"/shop/web":{"Id":"/shop/web","Acl":"path_beg /s"`, http.MethodGet, "/api/services", "")
	c.awaitApp(app.ID, c.url(httpPort, "/s"))
	select {
	case <-parentChanged:
	case <-time.After(patience):
		c.t.Error("a Bamboo that watches the parent was not woken")
	}
	if data, _, err := c.client.Get(c.node(app.ID)); err != nil || string(data) != `{"version":"2","config":{"Acl":"path_beg /s"}}` {
		c.t.Errorf("Bamboo would read %s (%v)", data, err)
	}
	state := c.expect(`200 {"Apps":[{"Id":"/shop/web"`, http.MethodGet, "/api/state", "")
	if !strings.Contains(state, fmt.Sprintf(`"Port":%d`, task.Addr.Port())) || strings.Contains(state, "hunter2") {
		c.t.Errorf("the state should have the task and no secret: %s", state)
	}

	c.expect("401", http.MethodDelete, path, "")
	c.expect("200 null", http.MethodDelete, path, "", token...)
	c.expect("400", http.MethodDelete, path, "", token...)
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/s"))
	c.awaitApp(app.ID, c.url(httpPort, "/shop/web"))
}

func playBambooConfig(c *bambooCluster) {
	c.marathon = marathontest.NewServer(marathontest.Options{Version: marathontest.Version0_7, Nodes: 2, User: "bamboo", Password: "hunter2"})
	c.t.Cleanup(c.marathon.Close)
	c.deploy(unlabelled("/a", 10000), 1)
	c.storeRule("/a", "hdr(host) -i a.example.com")
	statsd, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(haproxytest.Loopback(), 0)))
	c.must(err)
	defer statsd.Close()
	file, hosts := filepath.Join(c.t.TempDir(), "production.json"), strings.TrimSuffix(strings.TrimPrefix(c.rules, "zk://"), c.path)
	c.must(os.WriteFile(file, fmt.Appendf(nil, "\ufeff{\r\n"+`
		"marathon": {"EndPoint": %q, "user": "bamboo", "password": "hunter2"},
		"BAMBOO": {"ZooKeeper": {"host": %q, "path": %q, "ReportingDelay": 5}},
		"HAProxy": {"ReloadCommand": "false"},
		"statsd": {"enabled": true, "host": %q, "prefix": "bamboo-server.test."}
	}`, strings.Join(c.marathon.URLs, ","), hosts, c.path, statsd.LocalAddr()), 0o600))

	plan := func(variable string, args ...string) (r report) {
		command := c.pacer.Command(c.t.Context(), append([]string{"plan", "--output", "json", "--bamboo-config", file}, args...)...)
		command.Env = append(command.Env, variable)
		out, err := command.Output()
		if failure, failed := errors.AsType[*exec.ExitError](err); failed {
			return report{Outcome: rig.Outcome{Status: failure.ExitCode(), Stderr: string(failure.Stderr)}}
		}
		c.must(err)
		c.must(json.Unmarshal(out, &r))
		return r
	}
	if r := plan("BAMBOO_ZK_PATH=/mistyped"); r.Status != 1 || !strings.Contains(r.Stderr, "does not exist") {
		c.t.Errorf("the variable should win over the file, and its path be refused, but the plan is %+v", r)
	}
	if r := plan("BAMBOO_ZK_PATH=/mistyped", "--bamboo", c.rules); len(r.Problems) > 0 || len(r.Operations) == 0 {
		c.t.Errorf("the flag should win over the variable, but the plan is %+v", r)
	}

	sidecar, err := c.pacer.Start(nil, "--bamboo-config", file, "--haproxy", c.target, "--listen", "")
	c.must(err)
	defer func() { c.must(sidecar.Stop()) }()
	c.awaitApp("/a", c.url(httpPort, "/"), "Host", "a.example.com")
	packet := make([]byte, 2048)
	c.must(statsd.SetReadDeadline(time.Now().Add(patience)))
	if n, err := statsd.Read(packet); err != nil || !strings.HasPrefix(string(packet[:n]), "bamboo-server.test.") {
		c.t.Errorf("StatsD got %q (%v)", packet[:n], err)
	}
}

func TestBambooOutlastsZooKeeper(t *testing.T) {
	t.Parallel()
	servers := startBambooZooKeeper(t)
	c, member := newBambooCluster(t, servers, setup{}), servers.Members[0]
	first := c.deploy(unlabelled("/ruled", 10000), 1)[0]
	c.deploy(unlabelled("/plain", 10001), 1)
	c.storeRule("/ruled", "hdr(host) -i ruled.example.com")
	c.run("--bamboo", c.rules, "--listen", c.listen, "--poll", "200ms")
	c.awaitApp("/ruled", c.url(httpPort, "/"), "Host", "ruled.example.com")
	c.awaitApp("/plain", c.url(httpPort, "/plain"))
	traffic := []*rig.Traffic{
		rig.StartTraffic("/ruled", 1, 20*time.Millisecond, c.url(httpPort, "/"), "Host", "ruled.example.com"),
		rig.StartTraffic("/plain", 1, 20*time.Millisecond, c.url(httpPort, "/plain")),
	}
	for _, load := range traffic {
		defer load.Stop()
	}

	member.Kill()
	c.awaitText("/api/v1/status", "bamboo-rules-unreadable")
	second := c.startTasks("/ruled", 1)[0]
	c.marathon.PutTask("/ruled", second.Listing())
	c.awaitServers("ruled_10000", first, second)
	c.awaitServers("late_10002", c.deploy(unlabelled("/late", 10002), 1)...)
	if r := c.once("reconcile", "--bamboo", c.rules); r.Status != 1 || !strings.Contains(r.Stderr, "Bamboo's rules") {
		t.Errorf("with no rules to go by, reconcile should fail: %+v", r.Outcome)
	}
	c.expect("400", http.MethodPost, "/api/services", `{"id":"/plain","acl":"path_beg /other"}`)
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/ruled"))
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/late"))

	c.must(member.Restart())
	c.awaitApp("/late", c.url(httpPort, "/late"))
	c.expect("200", http.MethodPost, "/api/services", `{"id":"/late","acl":"path_beg /other"}`)
	c.awaitApp("/late", c.url(httpPort, "/other"))

	c.must(member.Wipe())
	c.must(member.Restart())
	c.awaitText("/api/v1/status", "the path does not exist")
	c.awaitServers("later_10003", c.deploy(unlabelled("/later", 10003), 1)...)
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/ruled"))
	for _, load := range traffic {
		if totals := load.Stop(); totals.Requests == 0 || totals.Failures+totals.Misrouted > 0 {
			t.Errorf("traffic through the outages: %+v", totals)
		}
	}
}
