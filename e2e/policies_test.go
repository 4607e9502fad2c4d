package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/reconcile/policy"
)

// TestTheExamples runs those of the policies and of the regular expressions. One app is given each label in turn.
func TestTheExamples(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line), own: trickFrontend()})
		for _, trick := range layout.Tricks() {
			c.equal("whether "+trick.Name+" has examples", true, len(trick.Examples) > 0)
			for text, want := range trick.Examples {
				reply := c.expectStatus(http.StatusOK, c.url(trickPort, "/"+trick.Name), "Text", text)
				c.equal(fmt.Sprintf("%s of %q", trick.Name, text), "="+want, reply.Header.Get("Result"))
			}
		}
		folders := c.newFolders("example.test")
		c.save(folders.authorities, "partners.pem", c.newAuthority("partners").pem)
		for _, p := range policy.All() {
			for _, example := range p.Examples {
				c.runExample(p, example, folders.flags())
			}
		}
	})
}

const trickPort = 8081

func trickFrontend() string {
	text := fmt.Sprintf("frontend tricks from pacer-yours\n    bind ADDR:%d\n", trickPort)
	for _, trick := range layout.Tricks() {
		text += fmt.Sprintf("    http-request set-var(txn.result) 'req.fhdr(text),%s' if { path /%s }\n", trick, trick.Name)
	}
	return text + "    http-request return status 200 hdr Result =%[var(txn.result)]\n"
}

func (c *cluster) runExample(p *policy.Policy, example policy.Example, flags []string) {
	c.t.Helper()
	seen := make(chan *http.Request, len(example.After)+2)
	app := webApp("/example", 10000, "HAPROXY_0_VHOST", "example.test")
	for name, value := range map[string]string{p.Label: example.Value, p.SecondLabel: example.Second, "HAPROXY_{n}_BACKEND_HTTP_OPTIONS": example.Template} {
		if value != "" {
			app.Labels[strings.Replace(name, "{n}", "0", 1)] = value
		}
	}
	if example.IsCanary {
		stable := webApp("/stable", 10000, "HAPROXY_0_VHOST", "example.test", "HAPROXY_DEPLOYMENT_GROUP", "example")
		stable.Tasks = c.taskWith(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(policy.StableStatus) })
		app.Labels["HAPROXY_DEPLOYMENT_GROUP"] = "example"
		c.marathon.Put(stable)
		defer c.marathon.Delete(stable.ID)
	}
	app.Tasks = c.taskWith(exampleTask(example, seen))
	c.marathon.Put(app)
	c.reconcile(flags...)

	for _, path := range example.After {
		if reply, _ := rig.GetWith(c.stranger(), c.url(httpPort, path), "Host", "example.test"); len(seen) != 1 {
			c.t.Fatalf("with %s, the earlier request for %s got %d", example.Value, path, reply.Status)
		}
		<-seen
	}
	request := cmp.Or(example.Method, "GET") + " " + example.Path + " HTTP/1.1\r\nHost: example.test\r\n"
	for _, header := range example.Sends {
		request += header + "\r\n"
	}
	if example.IsTunnel {
		request += "Connection: Upgrade\r\nUpgrade: echo\r\n"
	}
	call := c.dial(way{port: httpPort}, cmp.Or(example.From, c.addr).String(), request+"\r\n")
	defer call.conn.Close()
	// A silent task is waited for only as long as the policy says, which is far less than HAProxy's own timeouts.
	c.must(call.conn.SetDeadline(time.Now().Add(patience / 3)))
	response, err := http.ReadResponse(call.replies, nil)
	c.must(err)
	if example.IsTunnel {
		_, err := io.ReadAll(call.replies)
		c.must(err)
	}
	got := policy.Example{WantStatus: response.StatusCode}
	got.WantHeader = headerLike(example.WantHeader, response.Header)
	if example.WantBody != "" {
		body, err := io.ReadAll(response.Body)
		c.must(err)
		got.WantBody = string(body)
	}
	if len(seen) > 0 {
		r := <-seen
		got.WantPath, got.WantTaskHeader = r.RequestURI, headerLike(example.WantTaskHeader, r.Header)
	}
	wanted := func(e policy.Example) []any {
		return []any{e.WantStatus, e.WantHeader, e.WantBody, e.WantPath, e.WantTaskHeader}
	}
	c.equal(fmt.Sprintf("the answer to %s with %s %.100q", example.Path, p.Name, example.Value+example.Template), wanted(example), wanted(got))
}

// headerLike returns the header that an example names, as the example spells one.
func headerLike(want string, header http.Header) string {
	name, _, isWanted := strings.Cut(want, ":")
	if !isWanted {
		return ""
	}
	return name + ": " + strings.Join(header.Values(name), ", ")
}

func exampleTask(example policy.Example, seen chan<- *http.Request) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		seen <- r
		if example.TaskHangsUp && len(seen) == 1 {
			panic(http.ErrAbortHandler)
		}
		if name, value, hasHeader := strings.Cut(example.TaskSends, ": "); hasHeader {
			w.Header().Set(name, value)
		}
		if !example.IsSilent {
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		if example.IsTunnel {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		}
		_, _ = bufio.NewReader(conn).Discard(1)
	}
}

// TestALongAllowListIsSwitchedWhole has a client on both lists ask throughout.
func TestALongAllowListIsSwitchedWhole(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line)})
		list := func(first int) (text string) {
			for n := first; n < first+40; n++ {
				text += fmt.Sprintf("127.100.%d.0/25 ", n)
			}
			return text + "127.0.0.1"
		}
		admits := func(n byte) string {
			reply, _ := rig.GetWith(clientAt(netip.AddrFrom4([4]byte{127, 100, n, 1}), ""), c.url(10000, "/"))
			return fmt.Sprint(reply.Status)
		}
		c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", list(0)), 1)
		c.run()
		c.awaitEqual("the status of a listed client", "200", func() string { return admits(0) })
		c.underLoad("/web", "web.test", func() {
			c.relabel("/web", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", list(100))
			c.awaitEqual("the status of the first new client", "200", func() string { return admits(100) })
			c.equal("the statuses of the others", "200 403 403", admits(139)+" "+admits(0)+" "+admits(39))
			c.awaitEmptyPlan()
		})
		c.equal("the members", 8*40+1, strings.Count(c.command("show map pacer-state/sets.map"), "web_10000"))
	})
}

// TestPoliciesAtTheirEdges has what no example can say.
func TestPoliciesAtTheirEdges(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		defaults := (&cluster{t: t}).save(t.TempDir(), "defaults", []byte(`http-error status 503 content-type text/plain string "the site's"`))
		c := newCluster(t, setup{line: line, config: slices.Concat(fewSpares(line), withShopCertificate(t), []string{"--defaults", defaults, "--trusted-proxy", "127.0.0.1"})})

		tasks := c.taskWith(func(w http.ResponseWriter, r *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack() // One write then fills HAProxy's buffer.
			defer conn.Close()
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nSeen: %s %s\r\n\r\n%s", r.Host, r.URL.Host, strings.Repeat("x", 40_000))
		})
		var longest string
		for n := range 32 {
			longest += fmt.Sprintf("H%02d: %s\n", n, strings.Repeat("v", policy.MaxHeaderBytes/32-3))
		}
		shop := webApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.test", "PACER_0_RESPONSE_HEADERS", longest, "PACER_0_REQUEST_HEADERS", "Host: inner.test",
			"PACER_0_MAX_BODY", "1MB", "PACER_0_RATE_LIMIT", "/login 2/m", "HAPROXY_0_USE_HSTS", "true", "PACER_0_CORS_ORIGINS", "*")
		shop.Tasks = tasks
		c.marathon.Put(shop)
		c.deploy(webApp("/paged", 10001, "HAPROXY_0_MODE", "http", "PACER_0_ERROR_PAGE", "its own"), 0)
		c.deploy(webApp("/resting", 10002, "HAPROXY_0_MODE", "http", "PACER_0_MAINTENANCE", "true"), 1)
		c.deploy(webApp("/listed", 10003, "HAPROXY_0_MODE", "http", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.9.9.9", "PACER_0_REDIRECTS", "/x /y", "HAPROXY_0_USE_HSTS", "true"), 1)
		c.reconcile()

		ways := c.waysIn()
		for name, ask := range ways {
			c.equal("the last header of a long reply by "+name, "200 "+strings.Repeat("v", 90), ask(question{header: "H31"}))
			if seen := ask(question{header: "Seen"}); seen != "200 inner.test" && seen != "200 inner.test inner.test" {
				t.Errorf("by %s, the task saw the hosts %q", name, seen)
			}
		}
		for _, method := range []string{http.MethodPut, http.MethodPost, http.MethodDelete, http.MethodGet} {
			for body, want := range map[string]string{"a": "HTTP/2.0 411", "": "HTTP/2.0 200"} {
				undeclared, err := http.NewRequest(method, c.secureURL(httpsPort, "/"), io.MultiReader(strings.NewReader(body)))
				c.must(err)
				undeclared.Host = "shop.test"
				response, err := clientAt(c.addr, "shop.test").Do(undeclared)
				c.must(err)
				c.equal(fmt.Sprintf("the answer to %s with %q of undeclared length", method, body), want, fmt.Sprint(response.Proto, " ", response.StatusCode))
			}
		}

		for name, clients := range map[string][]string{"host": {"127.7.0.1", "127.7.0.1", "::ffff:127.7.0.1", "127.7.0.2"}, "port": {"fd00::1", "fd00::2", "fd00::3", "fd00:0:0:1::1"}} {
			var got []string
			for _, client := range clients {
				got = append(got, ways[name](question{path: "/login", sends: []string{"X-Forwarded-For", client, "Origin", "null"}, header: "Access-Control-Allow-Origin"}))
			}
			c.equal("the answers to the clients of a trusted proxy, by "+name, []string{"200 *", "200 *", "429 *", "200 *"}, got)
		}

		page := question{showsPage: true, header: "Strict-Transport-Security"}
		c.equal("HAProxy's own answers", []string{"503 its own", "503 the site's", "403 max-age=15768000<html><body>"},
			[]string{page.ask(c.stranger(), c.url(10001, "")), page.ask(c.stranger(), c.url(10002, "")), page.ask(c.stranger(), c.url(10003, ""))})

		out := c.pacer.Run(append([]string{"explain", "http://shop.test/LOGIN"}, c.args(nil)...)...)
		c.says(out.Stdout, "over 2 requests a minute under /login", "over 1000000 bytes", "any origin", "request headers: Host", "H07 and 24 more", "Strict-Transport-Security")
	})
}
