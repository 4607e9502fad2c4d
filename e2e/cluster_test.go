package e2e

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// Every cluster has a loopback address of its own, so all can use the same ports.
const (
	httpPort        = 8080
	httpsPort       = 8443
	appIDPort       = 9091
	statsPort       = 9090
	adminPort       = 8000
	withPassthrough = "--no-tls-passthrough=false"
	// patience is generous, as it is only ever used up by a failure.
	patience = 60 * time.Second
)

// cluster is a simulated Marathon and a real HAProxy that runs what "pacer config" wrote. The end of
// the test proves that nothing reloaded it.
type cluster struct {
	t        *testing.T
	pacer    binaries
	marathon *marathontest.Server
	haproxy  *haproxytest.Instance
	line     string
	addr     netip.Addr
	dir      string
	// target is what --haproxy gets: the socket, unless a test says otherwise.
	target string
}

type setup struct {
	// line is 3.4 unless it is set.
	line     string
	marathon marathontest.Options
	// config has further arguments for "pacer config".
	config []string
	// own is the text of an operator's configuration file. ADDR stands for the cluster's address.
	own     string
	mutable []string
	// configuredBy, if set, is another pacer to run "pacer config" with.
	configuredBy rig.Binary
	// isPlain keeps HAProxy out of Docker, and isInDocker puts it there if the machine allows.
	isPlain, isInDocker bool
	// dir, if set, is the empty folder to use.
	dir string
}

func eachLine(t *testing.T, test func(t *testing.T, line string)) {
	t.Helper()
	t.Parallel()
	for _, line := range haproxytest.Lines() {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			test(t, line)
		})
	}
}

func newCluster(t *testing.T, s setup) *cluster {
	t.Helper()
	if s.line == "" {
		s.line = "3.4"
	}
	c := &cluster{t: t, line: s.line, pacer: binariesFor(t, s.line), marathon: marathontest.NewServer(s.marathon), addr: haproxytest.Loopback(), dir: s.dir}
	if c.dir == "" {
		c.dir = haproxytest.Dir(t)
	}
	t.Cleanup(c.marathon.Close)
	c.target = haproxytest.Socket(c.dir)
	config := append([]string{
		"config", "--haproxy-version", s.line, "--out", c.dir, "--socket", c.target, "--bind", c.addr.String(),
		"--http-port", fmt.Sprint(httpPort), "--https-port", fmt.Sprint(httpsPort),
	}, s.config...)
	configurer := c.pacer.Binary
	if s.configuredBy != "" {
		configurer = s.configuredBy
	}
	if out := configurer.Run(config...); out.Status != 0 {
		t.Fatalf("pacer config: %+v", out)
	}
	if s.own != "" {
		c.must(os.WriteFile(filepath.Join(c.dir, "50-own.cfg"), []byte(strings.ReplaceAll(s.own, "ADDR", c.addr.String())+"\n"), 0o644))
	}
	c.haproxy = haproxytest.Run(t, haproxytest.Options{Line: s.line, Dir: c.dir, Mutable: s.mutable, Plain: s.isPlain, Docker: s.isInDocker})
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) await(check func() error) {
	c.t.Helper()
	c.must(rig.Await(patience, check))
}

func (c *cluster) startTasks(app string, n int) []*rig.Task {
	c.t.Helper()
	tasks := make([]*rig.Task, n)
	for i := range tasks {
		var err error
		tasks[i], err = rig.StartTask(app, netip.AddrPortFrom(c.addr, 0))
		c.must(err)
		c.t.Cleanup(tasks[i].Stop)
	}
	return tasks
}

// taskWith starts a task that answers by a handler of the test's own.
func (c *cluster) taskWith(handler http.HandlerFunc) []marathontest.Task {
	c.t.Helper()
	listener, tasks := c.listenAsTask()
	server := &httptest.Server{Listener: listener, Config: &http.Server{ReadHeaderTimeout: patience, Handler: handler}}
	server.Start()
	c.t.Cleanup(server.Close)
	return tasks
}

// listenAsTask opens a port, and returns a list of the one task that has it.
func (c *cluster) listenAsTask() (net.Listener, []marathontest.Task) {
	c.t.Helper()
	listener, err := new(net.ListenConfig).Listen(c.t.Context(), "tcp", netip.AddrPortFrom(c.addr, 0).String())
	c.must(err)
	addr := netip.MustParseAddrPort(listener.Addr().String())
	return listener, []marathontest.Task{{ID: "task." + addr.String(), Host: c.addr.String(), Ports: []int{int(addr.Port())}}}
}

// webApp is in the group "external", with one port. Labels come as key and value.
func webApp(id string, port int, labels ...string) marathontest.App {
	app := marathontest.App{ID: id, Ports: []marathontest.Port{{Service: port}}, Labels: map[string]string{"HAPROXY_GROUP": "external"}}
	for i := 0; i < len(labels); i += 2 {
		app.Labels[labels[i]] = labels[i+1]
	}
	return app
}

// deploy starts n tasks, and puts the app with them into Marathon.
func (c *cluster) deploy(app marathontest.App, n int) []*rig.Task {
	c.t.Helper()
	tasks := c.startTasks(app.ID, n)
	for _, task := range tasks {
		app.Tasks = append(app.Tasks, task.Listing())
	}
	c.marathon.Put(app)
	return tasks
}

func (c *cluster) args(more []string) []string {
	if !slices.Contains(more, "--marathon") {
		more = append(more, "--marathon", strings.Join(c.marathon.URLs, ","))
	}
	return append([]string{"--haproxy", c.target}, more...)
}

// report is the JSON output of a command, with how the command ended.
type report struct {
	rig.Outcome
	Operations, Failed, Held []haproxy.Operation
	Problems                 []app.Problem
}

// once runs "plan" or "reconcile" on the cluster.
func (c *cluster) once(command string, args ...string) report {
	c.t.Helper()
	r := report{Outcome: c.pacer.Run(append([]string{command, "--output", "json"}, c.args(args)...)...)}
	if r.Stdout != "" {
		c.must(json.Unmarshal([]byte(r.Stdout), &r))
	}
	return r
}

// reconcile demands success.
func (c *cluster) reconcile(args ...string) report {
	c.t.Helper()
	r := c.once("reconcile", args...)
	if r.Status != 0 {
		c.t.Fatalf("reconcile exited with %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
	return r
}

func (c *cluster) awaitEmptyPlan(args ...string) {
	c.t.Helper()
	c.await(func() error {
		if r := c.once("plan", args...); r.Status != 0 || len(r.Operations)+len(r.Held) > 0 {
			return fmt.Errorf("plan exited with %d\n%s%s", r.Status, r.Stdout, r.Stderr)
		}
		return nil
	})
}

// kinds counts the operations by kind.
func (r report) kinds() map[haproxy.Op]int {
	kinds := map[haproxy.Op]int{}
	for _, op := range r.Operations {
		kinds[op.Op]++
	}
	return kinds
}

// codes lists the problems as "app code".
func (r report) codes() []string {
	var codes []string
	for _, problem := range r.Problems {
		codes = append(codes, problem.App+" "+string(problem.Code))
	}
	return slices.Compact(codes)
}

// run starts a sidecar, which must exit cleanly when the test ends.
func (c *cluster) run(args ...string) *rig.Sidecar {
	c.t.Helper()
	if !slices.Contains(args, "--listen") {
		args = append(args, "--listen", netip.AddrPortFrom(haproxytest.Loopback(), adminPort).String())
	}
	sidecar, err := c.pacer.Start(nil, c.args(args)...)
	c.must(err)
	c.t.Cleanup(func() {
		if err := sidecar.Stop(); err != nil {
			c.t.Errorf("pacer run: %v", err)
		}
		if c.t.Failed() {
			c.t.Logf("pacer's log:\n%s", sidecar.Log())
		}
	})
	return sidecar
}

func (c *cluster) url(port uint16, path string) string {
	return "http://" + netip.AddrPortFrom(c.addr, port).String() + path
}

// awaitApp waits until a request is answered by a task of app.
func (c *cluster) awaitApp(app, url string, headers ...string) (reply rig.Reply) {
	c.t.Helper()
	c.await(func() (err error) {
		if reply, err = rig.Get(url, headers...); err == nil && reply.Answer.App != app {
			err = fmt.Errorf("%s %v: status %d from %q, want an answer from %s", url, headers, reply.Status, reply.Answer.App, app)
		}
		return err
	})
	return reply
}

func (c *cluster) awaitStatus(status int, url string, headers ...string) (reply rig.Reply) {
	c.t.Helper()
	c.await(func() (err error) {
		if reply, err = rig.Get(url, headers...); err == nil && reply.Status != status {
			err = fmt.Errorf("%s %v: status %d, want %d", url, headers, reply.Status, status)
		}
		return err
	})
	return reply
}

// command talks to HAProxy as an operator would.
func (c *cluster) command(format string, args ...any) string {
	c.t.Helper()
	reply, err := c.haproxy.Command(fmt.Sprintf(format, args...))
	c.must(err)
	return reply
}

// backend returns the name of the backend that a service's routes lead to.
func (c *cluster) backend(service string) string {
	c.t.Helper()
	_, rest, _ := strings.Cut(c.command("get map pacer-state/bindings.map %s", service), `value="`)
	value, _, _ := strings.Cut(rest, `"`)
	backend, _, _ := strings.Cut(value, "|")
	return backend
}

// servers returns the statistics of a backend's servers, by address and then by column.
func (c *cluster) servers(backend string) map[netip.AddrPort]map[string]string {
	c.t.Helper()
	reader := csv.NewReader(strings.NewReader(strings.TrimPrefix(c.command("show stat -1 4 -1"), "# ")))
	reader.FieldsPerRecord = -1
	rows, err := reader.ReadAll()
	c.must(err)
	servers := map[netip.AddrPort]map[string]string{}
	for _, row := range rows[1:] {
		columns := map[string]string{}
		for i, name := range rows[0][:min(len(row), len(rows[0]))] {
			columns[name] = row[i]
		}
		if addr, err := netip.ParseAddrPort(columns["addr"]); err == nil && columns["pxname"] == backend {
			servers[addr] = columns
		}
	}
	return servers
}

// awaitServers waits until a service has a server in service for each task, and no other at all.
func (c *cluster) awaitServers(service string, tasks ...*rig.Task) {
	c.t.Helper()
	var want []netip.AddrPort
	for _, task := range tasks {
		want = append(want, task.Addr)
	}
	slices.SortFunc(want, netip.AddrPort.Compare)
	c.await(func() error {
		servers := c.servers(c.backend(service))
		if got := slices.SortedFunc(maps.Keys(servers), netip.AddrPort.Compare); !slices.Equal(got, want) {
			return fmt.Errorf("%s has the servers %v, want %v", service, got, want)
		}
		for addr, columns := range servers {
			if columns["status"] == "MAINT" {
				return fmt.Errorf("the server %s of %s is in maintenance", addr, service)
			}
		}
		return nil
	})
}
