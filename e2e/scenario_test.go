package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/route"
)

const bystanderPort = 10099

type opCounts = map[haproxy.Op]int

// fewSpares makes passes quick, and leaves HAProxy 3.4 to its dynamic backends.
func fewSpares(line string) []string {
	if line == "3.4" {
		return nil
	}
	return []string{"--spare-backends", "24"}
}

// part runs a subtest on the same HAProxy and Marathon.
func (c *cluster) part(name string, test func(*cluster)) {
	c.t.Run(name, func(t *testing.T) {
		part := *c
		part.t = t
		test(&part)
	})
}

// scenario runs a subtest on the same HAProxy, emptied, and with a new Marathon that shuffles its
// replies. One app stands by, and must be served to the end.
func (c *cluster) scenario(name string, test func(*cluster)) {
	c.part(name, func(c *cluster) {
		c.marathon = marathontest.NewServer(marathontest.Options{Shuffle: true})
		c.t.Cleanup(c.marathon.Close)
		c.deploy(webApp("/bystander", bystanderPort, "HAPROXY_0_VHOST", "bystander.test"), 1)
		c.reconcile("--force", "--wait", patience.String())
		test(c)
		c.expectApp("/bystander", c.url(httpPort, "/"), "Host", "bystander.test")
	})
}

// relay puts a recording relay between pacer and the socket.
func (c *cluster) relay() *rig.Relay {
	c.t.Helper()
	relay, err := rig.StartRelay(c.haproxy.Socket())
	c.must(err)
	c.t.Cleanup(relay.Close)
	c.target = relay.Address
	return relay
}

// relabel sets labels, given as key and value. An empty value removes one.
func (c *cluster) relabel(app string, labels ...string) {
	c.marathon.Update(app, func(app *marathontest.App) {
		for pair := range slices.Chunk(labels, 2) {
			if app.Labels[pair[0]] = pair[1]; pair[1] == "" {
				delete(app.Labels, pair[0])
			}
		}
	})
}

func (c *cluster) equal(what string, want, got any) {
	c.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(route.Route{})); diff != "" {
		c.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (c *cluster) says(text string, words ...string) {
	c.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			c.t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func (c *cluster) keepsSecret(outcome rig.Outcome, secrets ...string) {
	c.t.Helper()
	for _, secret := range secrets {
		if strings.Contains(outcome.Stdout+outcome.Stderr, secret) {
			c.t.Errorf("the secret %q is in the output:\n%s%s", secret, outcome.Stdout, outcome.Stderr)
		}
	}
}

// fails demands the status 1, and words in the error.
func (c *cluster) fails(r report, words ...string) {
	c.t.Helper()
	if r.Status != 1 {
		c.t.Errorf("the status is %d, want 1\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
	c.says(r.Stderr, words...)
}

// expectProblem demands a problem of an app, with words in its message.
func (c *cluster) expectProblem(r report, app string, code app.Code, words ...string) {
	c.t.Helper()
	var messages string
	for _, problem := range r.Problems {
		if problem.App == app && problem.Code == code {
			messages += problem.Message + "\n"
		}
	}
	if messages == "" {
		c.t.Errorf("%s has no problem %s among %+v\n%s", app, code, r.Problems, r.Stderr)
		return
	}
	c.says(messages, words...)
}

// expectApp is awaitApp with no second try.
func (c *cluster) expectApp(app, url string, headers ...string) rig.Reply {
	c.t.Helper()
	reply, err := rig.Get(url, headers...)
	if err != nil || reply.Answer.App != app {
		c.t.Errorf("%s %v: status %d from %q, error %v; want an answer from %s", url, headers, reply.Status, reply.Answer.App, err, app)
	}
	return reply
}

// hungUp stands for the status of a request that got no response.
const hungUp = 0

func (c *cluster) expectStatus(status int, url string, headers ...string) rig.Reply {
	c.t.Helper()
	reply, err := rig.Get(url, headers...)
	if reply.Status != status {
		c.t.Errorf("%s %v: status %d from %q, error %v; want %d", url, headers, reply.Status, reply.Answer.App, err, status)
	}
	return reply
}

// awaitEqual waits until got returns want.
func (c *cluster) awaitEqual(what, want string, got func() string) {
	c.t.Helper()
	c.await(func() error {
		if got := got(); got != want {
			return fmt.Errorf("%s is %q, want %q", what, got, want)
		}
		return nil
	})
}

func (c *cluster) awaitLog(sidecar *rig.Sidecar, words string) {
	c.t.Helper()
	c.await(func() error {
		if !strings.Contains(sidecar.Log(), words) {
			return fmt.Errorf("the log does not say %q", words)
		}
		return nil
	})
}

// stat returns one column of the statistics of a task's server, or "" if it has none.
func (c *cluster) stat(service string, task *rig.Task, column string) string {
	c.t.Helper()
	return c.servers(c.backend(service))[task.Addr][column]
}

func (c *cluster) awaitStat(service string, task *rig.Task, column, want string) {
	c.t.Helper()
	c.awaitEqual(fmt.Sprintf("the %s of %s", column, task.ID), want, func() string { return c.stat(service, task, column) })
}

func serverNameOf(task *rig.Task) string {
	return strings.NewReplacer(".", "_", ":", "_").Replace(task.Addr.String())
}

func (c *cluster) stream(port uint16, host string) *rig.Stream {
	c.t.Helper()
	stream, err := rig.OpenStream(netip.AddrPortFrom(c.addr, port), host)
	c.must(err)
	c.t.Cleanup(func() { stream.Close() })
	return stream
}

// spread makes n requests that must all succeed, and returns how many each task answered.
func (c *cluster) spread(n int, url string, headers ...string) map[string]int {
	c.t.Helper()
	client := rig.NewClient(&http.Transport{})
	defer client.CloseIdleConnections()
	counts := map[string]int{}
	for range n {
		reply, err := rig.GetWith(client, url, headers...)
		if err != nil || reply.Status != http.StatusOK {
			c.t.Fatalf("%s %v: status %d, error %v", url, headers, reply.Status, err)
		}
		counts[reply.Answer.Task]++
	}
	return counts
}

// underLoad demands that app answers every request while change runs.
func (c *cluster) underLoad(app, host string, change func()) {
	c.t.Helper()
	traffic := rig.StartTraffic(app, 3, time.Millisecond, c.url(httpPort, "/?delay=5ms"), "Host", host)
	defer traffic.Stop()
	awaitMore := func() {
		enough := traffic.Totals().Requests + 10
		c.await(func() error {
			if traffic.Totals().Requests < enough {
				return fmt.Errorf("the traffic is stuck at %+v", traffic.Totals())
			}
			return nil
		})
	}
	awaitMore()
	change()
	awaitMore()
	if totals := traffic.Stop(); totals.Failures+totals.Misrouted > 0 {
		c.t.Errorf("requests failed: %+v", totals)
	}
}
