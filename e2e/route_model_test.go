package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/route"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

var (
	routesSeed   = flag.Uint64("routes.seed", 1, "seed of the routes and requests, or 0 for a new one")
	routesRounds = flag.Int("routes.rounds", 4, "least number of sets of routes for each HAProxy")
)

const (
	// Of the services, the last few are in TCP mode.
	modelServices, modelTCPServices = 10, 3
	modelRequests                   = 80
	// modelSpareRounds may be added until every case has been met.
	modelSpareRounds = 200
	// The port after the last service port is claimed too, and nothing claims closedPort.
	firstModelPort, lastModelPort, closedPort = 10000, 10003, 8081
)

// certifiedHosts have a certificate. Without a default one, TLS fails for the rest.
var certifiedHosts = []string{"a", "ab", "a.t", "b.t", "ab.t", "a.b.t"}

// TestRouteModel holds package route, and what "pacer explain URL" says, to what clients get from HAProxy.
func TestRouteModel(t *testing.T) {
	seed := cmp.Or(*routesSeed, rand.Uint64N(1e9)+1)
	eachLine(t, func(t *testing.T, line string) {
		for name, hasLoop := range map[string]bool{"passthrough": true, "no-passthrough": false} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				t.Logf("repeat it with -routes.seed %d", seed)
				m := newRouteModel(t, line, hasLoop, seed)
				for ; m.round < *routesRounds || len(m.unmet()) > 0; m.round++ {
					if m.round == *routesRounds+modelSpareRounds {
						t.Fatalf("seed %d: no request met the cases %q", seed, m.unmet())
					}
					if m.play(); t.Failed() {
						t.Fatalf("seed %d, round %d: HAProxy has\n%s", seed, m.round, m.describe())
					}
				}
				t.Logf("%d requests in %d rounds, %d of them explained: %v", m.round*modelRequests, m.round, m.explained, m.met)
			})
		}
	})
}

// routeModel plays rounds on one HAProxy. Each replaces all services, and sends some requests.
type routeModel struct {
	*cluster
	seed   uint64
	round  int
	random *rand.Rand
	// An HAProxy with the loop for TLS passthrough also has a default certificate.
	hasLoop bool
	certs   reconcile.Config
	// second is HAProxy's other address. Ports are bound to that one, and names lead to the first.
	second netip.Addr
	tasks  []*rig.Task

	services map[string]app.Service
	// held has HAProxy's routes, in the order of [route.Compare].
	held      []heldRoute
	met       map[string]int
	explained int
}

// heldRoute is an entry of a map, with the fields that docs/architecture.md gives it.
type heldRoute struct {
	route.Match
	service, kind, access string
	redirects             bool
}

func newRouteModel(t *testing.T, line string, hasLoop bool, seed uint64) *routeModel {
	m := &routeModel{seed: seed, hasLoop: hasLoop, second: haproxytest.Loopback(), met: map[string]int{}}
	m.random = rand.New(rand.NewPCG(seed, uint64(app.Hash(t.Name()))))
	m.certs.CertDir = t.TempDir()
	early := &cluster{t: t}
	certificate := early.newCertificate(certifiedHosts...)
	early.save(m.certs.CertDir, "site.pem", certificate)
	config := append(fewSpares(line), "--bind", m.second.String(), "--service-ports", fmt.Sprint(firstModelPort, "-", lastModelPort))
	if hasLoop {
		m.certs.DefaultCert = "site.pem"
		config = append(config, "--cert-dir", m.certs.CertDir, "--default-cert", m.certs.DefaultCert, withPassthrough)
	}
	m.cluster = newCluster(t, setup{line: line, config: config})
	for i := range modelServices {
		m.tasks = append(m.tasks, m.startBilingualTask(app.ServiceName(fmt.Sprint("/s", i), 1), certificate))
	}
	return m
}

func (m *routeModel) play() {
	var source fixedApps
	m.services = map[string]app.Service{}
	for i, task := range m.tasks {
		s := m.drawService(task, i >= modelServices-modelTCPServices)
		m.services[s.Name] = s
		source = append(source, app.App{ID: fmt.Sprint("/s", i), Instances: 1, Membership: app.InOwnGroup, Services: []app.Service{s}})
	}
	reconciler, err := m.apply(source)
	if err != nil {
		m.t.Fatalf("seed %d, round %d: %v", m.seed, m.round, err)
	}
	m.readRoutes()
	for range modelRequests / 2 {
		m.judge(reconciler, m.drawRequest())
		m.judge(reconciler, m.drawRequestFor(drawFrom(m.random, m.held...).Match))
	}
}

func (m *routeModel) apply(source app.Source) (*reconcile.Reconciler, error) {
	target, err := runtimeapi.New(m.target)
	m.must(err)
	config := m.certs
	config.Source, config.Targets = source, []haproxy.Target{target}
	reconciler, err := reconcile.New(config)
	m.must(err)
	results, err := reconciler.Apply(m.t.Context(), reconcile.ApplyOptions{Force: true})
	if err != nil {
		return nil, err
	}
	return reconciler, cmp.Or(results[0].Err, reconciler.ReadTraffic(m.t.Context()))
}

func (m *routeModel) readRoutes() {
	m.held = nil
	for name, parse := range map[string]func(string) route.Match{"hosts": route.ParseHostKey, "ports": route.ParsePortKey, "appids": route.ParseAppIDKey} {
		for line := range strings.Lines(m.command("show map pacer-state/%s.map", name)) {
			if words := strings.Fields(line); len(words) == 3 {
				fields, access := strings.Split(words[2], "|"), regexp.MustCompile(`first|guarded|closed`).FindString(words[2])
				m.held = append(m.held, heldRoute{parse(words[1]), fields[0], fields[1], access, slices.Contains(fields, "https-redirect")})
			}
		}
	}
	slices.SortFunc(m.held, func(a, b heldRoute) int { return route.Compare(a.Match, b.Match) })
}

func (m *routeModel) describe() (text string) {
	for _, r := range m.held {
		text += fmt.Sprintf("  %s: %s %s %s %t\n", r.Match, r.service, r.kind, r.access, r.redirects)
	}
	return text + m.command("show map pacer-state/bindings.map")
}

// modelRequest is a URL, and how a client asks for it.
type modelRequest struct {
	url  *url.URL
	from netip.Addr
	to   netip.AddrPort
	// host, serverName and appID can say more than a URL does.
	host, serverName, appID string
	isHTTP2                 bool
}

func (r modelRequest) isHTTPS() bool { return r.url.Scheme == "https" }

func (r modelRequest) isAllInURL() bool {
	return r.host == r.url.Host && r.serverName == r.url.Hostname() && r.appID == ""
}

// clientResult is what a client gets: the answer of a service, a status from HAProxy, or, if it is zero, a failure.
type clientResult struct {
	Service string
	Status  int
}

func (r modelRequest) send() (clientResult, error) {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(r.from, 0))}
	client := rig.NewClient(&http.Transport{
		DisableKeepAlives: true, ForceAttemptHTTP2: r.isHTTP2,
		TLSClientConfig: &tls.Config{ServerName: r.serverName, InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, network, r.to.String())
		},
	})
	headers := []string{"Host", r.host}
	if r.appID != "" {
		headers = append(headers, "X-Marathon-App-Id", r.appID)
	}
	reply, err := rig.GetWith(client, r.url.String(), headers...)
	if reply.Answer.App != "" {
		return clientResult{Service: reply.Answer.App}, err
	}
	return clientResult{Status: reply.Status}, err
}

func (m *routeModel) judge(reconciler *reconcile.Reconciler, r modelRequest) {
	got, err := r.send()
	what := fmt.Sprintf("seed %d, round %d: %+v from %s to %s (host %q, server name %q, app id %q) got %+v (%v)", m.seed, m.round, r.url, r.from, r.to, r.host, r.serverName, r.appID, got, err)
	want, by := m.predict(r)
	if got != want {
		m.t.Errorf("%s, and the model says %+v by %q", what, want, by.Match)
	}
	m.count(r, by, got)
	if !r.isAllInURL() {
		return
	}

	m.explained++
	followed, err := reconciler.Follow(0, r.url)
	m.must(err)
	said := clientResult{Status: followed.Status}
	if followed.Passed {
		said.Service = followed.Service
	}
	if m.dependsOnAddress(r) {
		if followed.Service != "" || !strings.Contains(followed.Outcome, "depends on the address") {
			m.t.Errorf("%s, and Follow does not ask for an address: %+v", what, followed)
		}
		return
	}
	agrees := got == said
	switch {
	case r.to.Port() == statsPort && !r.isHTTPS(): // Follow names the port, and does not go into its pages.
		agrees = said == clientResult{}
	case !admits(followed.Allow, r.from): // A route that is closed says so to all.
		agrees = got == clientResult{} || got.Status == http.StatusForbidden || agrees && got.Status == http.StatusServiceUnavailable
	}
	if !agrees || followed.Service != by.service {
		m.t.Errorf("%s by %q, and Follow says %+v", what, by.Match, followed)
	}
}

// dependsOnAddress reports whether a URL has a name, and a port with a route for one address alone.
func (m *routeModel) dependsOnAddress(r modelRequest) bool {
	if r.url.Hostname() == r.to.Addr().String() {
		return false
	}
	return slices.ContainsFunc(m.held, func(held heldRoute) bool {
		_, port := held.Listener()
		return held.Kind() == route.OnAddressAndPort && port == int(r.to.Port())
	})
}

// count notes the cases that a request has met. A kind of route counts only if its service answered.
func (m *routeModel) count(r modelRequest, by heldRoute, got clientResult) {
	listener := fmt.Sprint(r.to.Port())
	if firstModelPort <= r.to.Port() && r.to.Port() <= lastModelPort {
		listener = "a service port"
	}
	if r.isAllInURL() {
		m.met[r.url.Scheme+" at "+listener]++
	}
	if got.Service == "" {
		m.met[fmt.Sprint("status ", got.Status)]++
		if by.access == "closed" || m.services[by.service].Exposure == app.Closed {
			m.met["closed"]++
		}
		return
	}
	m.met[fmt.Sprintf("kind %d", by.Kind())]++
	m.met[by.kind+" route"]++
	if by.IsExact() {
		m.met["exact path"]++
	}
	if by.IsByPort() {
		m.met[fmt.Sprint("port in mode ", m.services[by.service].Profile.Mode)]++
	}
	anyHost := m.first(route.Request{Host: r.host, Path: r.url.EscapedPath()}, route.OnAnyHost, route.OnAnyHost)
	if by.IsByHostPart() && anyHost.service != "" && anyHost.service != by.service && !strings.Contains(r.host, ".") {
		m.met["no dot, and a part before any host"]++
	}
}

// unmet lists the cases without which the test would prove too little.
func (m *routeModel) unmet() []string {
	cases := map[string]bool{
		"plain route": true, "http route": true, "https route": true, "tls route": true, "passthrough route": m.hasLoop,
		"exact path": true, "port in mode http": true, "port in mode tcp": true, "closed": true, "no dot, and a part before any host": true,
		"status 0": true, "status 301": true, "status 403": true, "status 404": true, "status 503": true,
	}
	for kind := route.OnEveryHost; kind <= route.OnAppID; kind++ {
		cases[fmt.Sprintf("kind %d", kind)] = true
	}
	for _, listener := range []any{httpPort, httpsPort, appIDPort, statsPort, closedPort, lastModelPort + 1, "a service port"} {
		cases[fmt.Sprint("http at ", listener)], cases[fmt.Sprint("https at ", listener)] = true, true
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(cases)), func(name string) bool { return !cases[name] || m.met[name] > 0 })
}

// fixedApps is a source that can have any route, which labels cannot.
type fixedApps []app.App

func (f fixedApps) Apps(context.Context) (app.List, error) { return app.List{Apps: f}, nil }

func (fixedApps) App(context.Context, string) (app.App, error) { return app.App{}, app.ErrNoApp }

func (fixedApps) Watch(context.Context, app.Watcher) {}
func (fixedApps) SetLabels(map[string]app.Overrides) {}
