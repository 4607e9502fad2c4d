package e2e

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// These are hashes of "first", "first" again, and "second".
const (
	firstHash  = "$6$one$6xgouagxCdpVaffbP7mWVQpHEf9kajrQzkMcY6uWMbHg00mcAPJm7A3YuIBjqe/3lH.7.vBFsaU8H20alEErQ."
	saltedHash = "$1$two$tjr7rkjiKDjedlFzX3erS/"
	secondHash = "$5$three$r.rGLl5Pv6jvle0rRdRG7Fk5AlHUKDLqF51bWJj9UvA"
)

func loginAs(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

// question is a request, and what is looked at in its answer besides the status.
type question struct {
	method, path, body string
	sends              []string
	// header is of the reply, and taskHeader of the request that the task got.
	header, taskHeader string
	showsPage          bool
}

// ask sums up the answer. Headers come as name and value, Host included.
func (q question) ask(client *http.Client, base string, headers ...string) string {
	request, err := http.NewRequest(q.method, base+cmp.Or(q.path, "/x"), strings.NewReader(q.body))
	if err != nil {
		return err.Error()
	}
	for pair := range slices.Chunk(slices.Concat(headers, q.sends), 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	var seen rig.Answer
	_ = json.Unmarshal(body, &seen)
	if !q.showsPage {
		body = nil
	}
	return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", response.Header.Get(q.header), seen.Header.Get(q.taskHeader), string(body[:min(len(body), 12)])))
}

// policyChange has a label set, changed and removed.
type policyChange struct {
	label  string
	values [2]string
	// always is a further label and its value, which stays throughout.
	always []string
	question
	// answers are those with no value, and with each.
	answers [3]string
}

var policyChanges = []policyChange{
	{label: "HAPROXY_0_AUTH", values: [2]string{"a:ops:" + firstHash, "b:ops:" + secondHash},
		question: question{header: "WWW-Authenticate"}, answers: [3]string{"200", `401 Basic realm="a"`, `401 Basic realm="b"`}},
	{label: "HAPROXY_0_AUTH", values: [2]string{"a:ops:" + firstHash, "a:ops:" + secondHash},
		question: question{sends: []string{"Authorization", loginAs("ops:first")}}, answers: [3]string{"200", "200", "401"}},
	{label: "PACER_0_USERS", values: [2]string{"ops:" + firstHash, "dev:" + secondHash + "\nops:" + saltedHash},
		question: question{sends: []string{"Authorization", loginAs("ops:first")}}, answers: [3]string{"200", "200", "200"}},
	{label: "PACER_0_REQUEST_HEADERS", values: [2]string{"X-Tier: web", "X-Tier:"},
		question: question{sends: []string{"X-Tier", "forged"}, taskHeader: "X-Tier"}, answers: [3]string{"200 forged", "200 web", "200"}},
	{label: "PACER_0_RESPONSE_HEADERS", values: [2]string{"X-Frame-Options: DENY", "A: b || X-Frame-Options: SAMEORIGIN"},
		question: question{header: "X-Frame-Options"}, answers: [3]string{"200", "200 DENY", "200 SAMEORIGIN"}},
	{label: "PACER_0_CORS_ORIGINS", values: [2]string{"https://a.b.test", "*"},
		question: question{sends: []string{"Origin", "https://a.b.test"}, header: "Access-Control-Allow-Origin"}, answers: [3]string{"200", "200 https://a.b.test", "200 *"}},
	{label: "PACER_0_REDIRECTS", values: [2]string{"/x/y /a", "/x /b 307"},
		question: question{path: "/x/y?z", header: "Location"}, answers: [3]string{"200", "301 /a?z", "307 /b/y?z"}},
	{label: "PACER_0_MAINTENANCE", values: [2]string{"true", "false"}, always: []string{"HAPROXY_0_USE_HSTS", "true"},
		question: question{header: "Strict-Transport-Security"}, answers: [3]string{"200 max-age=15768000", "503 max-age=15768000", "200 max-age=15768000"}},
	{label: "PACER_0_ERROR_PAGE", values: [2]string{"<p>Soon</p>", "<p>Noon</p>"}, always: []string{"PACER_0_MAINTENANCE", "true"},
		question: question{showsPage: true}, answers: [3]string{"503 <html><body>", "503 <p>Soon</p>", "503 <p>Noon</p>"}},
	{label: "PACER_0_RATE_LIMIT", values: [2]string{"/x 1/m", "/other 1/m"},
		question: question{header: "Retry-After"}, answers: [3]string{"200", "429 60", "200"}},
	{label: "PACER_0_MAX_BODY", values: [2]string{"9", "10"},
		question: question{method: http.MethodPost, body: "0123456789"}, answers: [3]string{"200", "413", "200"}},
	{label: "PACER_0_RETRY", values: [2]string{"false", "true"}, answers: [3]string{"200", "200", "200"}},
	{label: "HAPROXY_0_BACKEND_HTTP_OPTIONS", values: [2]string{"http-request deny if { path_beg /x }", "http-request deny if { path_beg /x } !{ src 127.0.0.0/8 }"},
		answers: [3]string{"200", "403", "200"}},
}

// asker repeats a question on one way in, and notes each answer that differs from the last.
type asker struct {
	mu      sync.Mutex
	answers []string
	count   int
}

func (a *asker) note(answer string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answers, a.count = slices.Compact(append(a.answers, answer)), a.count+1
}

func (a *asker) last() (answer string, count int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.count == 0 {
		return "", 0
	}
	return a.answers[len(a.answers)-1], a.count
}

// withShopCertificate returns the flags with which "pacer config" puts one for shop.test into the folder.
func withShopCertificate(t *testing.T) []string {
	c, dir := &cluster{t: t}, t.TempDir()
	c.save(dir, "shop.pem", c.newCertificate("shop.test"))
	return []string{"--cert-dir", dir}
}

// waysIn returns, by name, a function that asks /shop on each way.
func (c *cluster) waysIn() map[string]func(question) string {
	plain, secure := rig.NewClient(&http.Transport{}), clientAt(c.addr, "shop.test")
	secure.Transport.(*http.Transport).DisableKeepAlives = false
	return map[string]func(question) string{
		"host":   func(q question) string { return q.ask(plain, c.url(httpPort, ""), "Host", "shop.test") },
		"HTTP/2": func(q question) string { return q.ask(secure, c.secureURL(httpsPort, ""), "Host", "shop.test") },
		"port":   func(q question) string { return q.ask(plain, c.url(10000, "")) },
		"app id": func(q question) string { return q.ask(plain, c.url(appIDPort, ""), "X-Marathon-App-Id", "/shop") },
	}
}

// TestEachPolicyChangesUnderTraffic allows no answer but the old and then the new. On HAProxy 3.0 the app is a pod.
func TestEachPolicyChangesUnderTraffic(t *testing.T) {
	t.Parallel()
	releases := dataplaneapi.Releases()
	for _, each := range []struct{ line, api string }{{"2.6", ""}, {"3.0", ""}, {"3.2", ""}, {"3.4", ""}, {"2.6", releases[0]}, {"3.4", releases[len(releases)-1]}} {
		t.Run(strings.TrimSpace(each.line+" "+each.api), func(t *testing.T) {
			t.Parallel()
			s := setup{line: each.line, config: append(withShopCertificate(t), "--spare-backends", "4")}
			if each.api != "" {
				s.config = append(s.config, "--dataplane")
			}
			d := newDrill(t, s)
			if each.api != "" {
				d.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: each.api, Socket: d.haproxy.Socket()}).Address()
			}
			shop := webApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.test", "HAPROXY_0_PORT", "10000")
			if each.line == "3.0" {
				shop.Pod, shop.Ports = true, []marathontest.Port{{}}
			}
			d.deploy(shop, 1)
			d.deploy(webApp("/api", 10001, "HAPROXY_0_VHOST", "shop.test", "HAPROXY_0_PATH", "/api"), 1)
			d.start("--warm-dir", d.dir)
			for _, change := range policyChanges {
				d.playPolicyChange(change)
			}
			d.startWarmWithPolicies()
		})
	}
}

func (d *drill) playPolicyChange(change policyChange) {
	ways := d.waysIn()
	if change.label == "HAPROXY_0_AUTH" || change.label == "PACER_0_USERS" {
		byHost := ways["host"]
		ways["neighbour"] = func(q question) string { q.path = "/api"; return byHost(q) }
	}
	d.relabel("/shop", change.always...)
	var clients sync.WaitGroup
	askers, done := map[string]*asker{}, make(chan struct{})
	for name, ask := range ways {
		d.awaitEqual("the first answer by "+name, change.answers[0], func() string { return ask(change.question) })
		a := &asker{}
		askers[name] = a
		clients.Go(func() {
			for !isClosed(done) {
				a.note(ask(change.question))
			}
		})
	}
	stop := sync.OnceFunc(func() { close(done); clients.Wait() })
	defer stop()
	want := []string{change.answers[0], change.answers[1], change.answers[2], change.answers[0]}
	for i, value := range []string{"", change.values[0], change.values[1], ""} {
		d.relabel("/shop", change.label, value)
		if i > 0 && want[i] == want[i-1] { // No answer tells when the change is through.
			d.awaitEmptyPlan()
		}
		for name, a := range askers {
			_, before := a.last()
			d.awaitEqual(fmt.Sprintf("the answer by %s with %s=%s", name, change.label, value), want[i], func() string {
				if answer, count := a.last(); count > before+3 {
					return answer
				}
				return "none yet"
			})
		}
	}
	stop()
	for name, a := range askers {
		d.equal(fmt.Sprintf("the answers by %s while %s changed", name, change.label), slices.Compact(slices.Clone(want)), a.answers)
	}
	if change.always != nil {
		d.relabel("/shop", change.always[0], "")
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// startWarmWithPolicies gives a new HAProxy, with no pacer, no second chance.
func (d *drill) startWarmWithPolicies() {
	d.relabel("/shop", "HAPROXY_0_AUTH", "a:ops:"+firstHash, "PACER_0_REQUEST_HEADERS", "X-Tier: web", "PACER_0_RESPONSE_HEADERS", "A: b", "PACER_0_CORS_ORIGINS", "*",
		"PACER_0_REDIRECTS", "/old /new", "PACER_0_MAX_BODY", "1", "PACER_0_RATE_LIMIT", "/login 1/m", "PACER_0_ERROR_PAGE", strings.Repeat("x", 8000), "PACER_0_RETRY", "no")
	d.awaitEqual("the new header", "401 b", func() string { return d.waysIn()["host"](question{header: "A"}) })
	d.awaitEmptyPlan()
	d.must(d.sidecar.Stop())
	d.must(d.haproxy.NoReload())
	d.must(d.haproxy.Restart())
	login := []string{"Authorization", loginAs("ops:first"), "Origin", "https://a.test"}
	ways := d.waysIn()
	for name, ask := range ways {
		d.equal("the answers of a new HAProxy by "+name, []string{"401 b", "200 *web", "301 /new", "413", "429"}, []string{
			ask(question{header: "A"}),
			ask(question{sends: login, header: "Access-Control-Allow-Origin", taskHeader: "X-Tier"}),
			ask(question{path: "/old", header: "Location"}),
			ask(question{method: http.MethodPost, body: "ab"}),
			func() string { ask(question{path: "/login"}); return ask(question{path: "/login"}) }(),
		})
	}
	d.equal("the neighbour's answers", "401 200", ways["host"](question{path: "/api"})+" "+ways["host"](question{path: "/api", sends: login}))
}
