package e2e

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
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

// The alphabet is small, so that routes overlap.
var (
	modelHosts     = []string{"a", "ab", "b", "a.t", "b.t", "ab.t", "a.b.t", "b.a.t"}
	modelWildcards = []string{"*.t", "*.a.t", "*.b.t"}
	modelSuffixes  = []string{"a", "b", "t", ".t", "b.t", ".a.t"}
	modelPrefixes  = []string{"a", "b", "ab", "a.", "b.a", "a.t.", "b:8"}
	modelPaths     = []string{"/", "/", "/", "/x", "/x/", "/x/y", "/xy", "/z", route.ChallengePath}
	modelAppIDs    = []string{"/a", "/a/b", "/ab"}
	// certifiedHosts have a certificate. Without a default one, TLS fails for the rest.
	certifiedHosts = []string{"a", "ab", "a.t", "b.t", "ab.t", "a.b.t"}
)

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
	service, kind, redirect, access string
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
		config = append(config, "--cert-dir", m.certs.CertDir, "--default-cert", m.certs.DefaultCert)
	} else {
		config = append(config, "--no-tls-passthrough")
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
				fields := strings.Split(words[2]+"||", "|")
				m.held = append(m.held, heldRoute{parse(words[1]), fields[0], fields[1], fields[2], fields[3]})
			}
		}
	}
	slices.SortFunc(m.held, func(a, b heldRoute) int { return route.Compare(a.Match, b.Match) })
}

func (m *routeModel) describe() (text string) {
	for _, r := range m.held {
		text += fmt.Sprintf("  %s: %s %s %s %s\n", r.Match, r.service, r.kind, r.redirect, r.access)
	}
	return text + m.command("show map pacer-state/services.map")
}

func drawFrom[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (m *routeModel) oneIn(n int) bool { return m.random.IntN(n) == 0 }

func (m *routeModel) drawService(task *rig.Task, isTCP bool) app.Service {
	s := app.Service{Name: task.App, Priority: m.random.IntN(3), Profile: app.Profile{Mode: app.HTTP, Balance: app.RoundRobin}}
	if !m.oneIn(12) {
		s.Tasks = []app.Task{{ID: task.ID, Host: m.addr.String(), Addr: task.Addr, State: app.Serving, Weight: app.DefaultWeight}}
	}
	if m.oneIn(10) {
		s.Exposure = app.Closed
	}
	if m.oneIn(6) {
		s.Allow = []netip.Prefix{netip.PrefixFrom(m.addr, 32)}
	}
	if m.oneIn(2) {
		bind := drawFrom(m.random, netip.Addr{}, netip.Addr{}, m.second)
		s.Routes = append(s.Routes, route.ForPort(bind, m.drawServicePort(), m.oneIn(3)))
	}
	add := func(r route.Route, err error) {
		m.must(err)
		s.Routes = append(s.Routes, r)
	}
	if isTCP {
		s.Profile.Mode = app.TCP
		if m.oneIn(2) {
			add(route.ForPassthrough(drawFrom(m.random, slices.Concat(modelHosts, modelWildcards)...)))
		}
		return s
	}
	s.GuardsHosts, s.HTTP.RedirectToHTTPS = m.oneIn(20), m.oneIn(10)
	if m.oneIn(6) {
		s.HTTP.RootRedirect, s.HTTP.RootHosts = "/start", drawFrom(m.random, "", "a/a.t/b.t")
	}
	if m.oneIn(3) {
		add(route.ForAppID(drawFrom(m.random, modelAppIDs...)))
	}
	for range 1 + m.random.IntN(3) {
		r, err := m.drawHostRoute()
		if m.oneIn(6) {
			r = r.OnlyOver(m.oneIn(2))
		}
		add(r, err)
	}
	return s
}

func (m *routeModel) drawHostRoute() (route.Route, error) {
	host, path := drawFrom(m.random, modelHosts...), drawFrom(m.random, modelPaths...)
	switch route.OnEveryHost + route.Kind(m.random.IntN(int(route.OnAnyHost))) {
	case route.OnEveryHost:
		if path != "/" || m.oneIn(8) { // That would leave little to the hosts.
			return route.ForPath(path)
		}
	case route.OnHostAndPort:
		host += drawFrom(m.random, fmt.Sprint(":", httpPort), fmt.Sprint(":", httpsPort), ":81")
	case route.OnWildcard:
		host = drawFrom(m.random, modelWildcards...)
	case route.OnSuffix:
		return route.ForSuffix(drawFrom(m.random, modelSuffixes...))
	case route.OnPrefix:
		return route.ForPrefix(drawFrom(m.random, modelPrefixes...))
	case route.OnAnyHost:
		host = route.AnyHost
	}
	if m.oneIn(4) {
		return route.ForExactPath(host, path)
	}
	return route.ForHost(host, path)
}

func (m *routeModel) drawServicePort() uint16 {
	return uint16(firstModelPort + m.random.IntN(lastModelPort-firstModelPort+2))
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

func (m *routeModel) drawRequest() modelRequest {
	r := modelRequest{from: drawFrom(m.random, m.addr, m.addr, m.second), isHTTP2: m.oneIn(2)}
	port := drawFrom(m.random, httpPort, httpPort, httpPort, httpPort, httpsPort, httpsPort, httpsPort,
		m.drawServicePort(), m.drawServicePort(), m.drawServicePort(), appIDPort, drawFrom[uint16](m.random, statsPort, closedPort))
	isServicePort, isHTTPS := port >= firstModelPort, port == httpsPort
	isByHost := port == httpPort || port == httpsPort
	if m.oneIn(16) || !isByHost && m.oneIn(3) {
		isHTTPS, isByHost = !isHTTPS, false
	}

	addr, name := m.addr, drawFrom(m.random, modelHosts...)
	switch {
	case m.oneIn(20) || isServicePort && m.oneIn(2):
		addr = drawFrom(m.random, m.addr, m.second, m.second)
		name = addr.String()
	case m.oneIn(8):
		name = drawFrom(m.random, "c", "c.t", "c.a.t", "t", "a.u", strings.Repeat("c.", route.MaxSuffix/2)+"a.t")
	case m.oneIn(6):
		name += "."
	}
	path := drawFrom(m.random, modelPaths...) + drawFrom(m.random, "", "", "", "", "", "y", "/y", "%2f", "..")
	if m.oneIn(5) {
		name, path = strings.ToUpper(name), strings.ToUpper(path)
	}
	r.to, r.host, r.serverName = netip.AddrPortFrom(addr, port), name, name
	if !isByHost || m.oneIn(2) {
		r.host += fmt.Sprint(":", port)
	}
	var err error
	r.url, err = url.Parse(map[bool]string{false: "http://", true: "https://"}[isHTTPS] + r.host + path + drawFrom(m.random, "", "", "", "?", "?q=/x"))
	m.must(err)

	switch {
	case port == appIDPort && !m.oneIn(4):
		r.appID = drawFrom(m.random, append([]string{"/A/B", "/a/", "a"}, modelAppIDs...)...)
	case isByHost && m.oneIn(12):
		r.host = name + drawFrom(m.random, ":81", ":8", ":")
	case isByHost && isHTTPS && m.oneIn(10):
		r.serverName = drawFrom(m.random, modelHosts...)
	}
	return r
}

// drawRequestFor makes some tries for a request that a match takes, as few would meet a narrow one by chance.
func (m *routeModel) drawRequestFor(match route.Match) (r modelRequest) {
	for range 100 {
		r = m.drawRequest()
		request := route.Request{Local: r.to}
		switch r.to.Port() {
		case httpPort, httpsPort:
			request = route.Request{Host: r.host, Path: r.url.EscapedPath()}
		case appIDPort:
			request = route.Request{AppID: r.appID}
		}
		if match.Takes(request) {
			break
		}
	}
	return r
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

func admits(allow []netip.Prefix, client netip.Addr) bool {
	return len(allow) == 0 || slices.ContainsFunc(allow, func(prefix netip.Prefix) bool { return prefix.Contains(client) })
}

// first returns the route that [route.Compare] prefers, of those that take a request and are of some kinds.
func (m *routeModel) first(r route.Request, from, to route.Kind) heldRoute {
	for _, held := range m.held {
		if from <= held.Kind() && held.Kind() <= to && held.Takes(r) {
			return held
		}
	}
	return heldRoute{}
}

// predict says what the manual promises, and by which route. It leaves all matching to package route.
func (m *routeModel) predict(r modelRequest) (clientResult, heldRoute) {
	switch port := r.to.Port(); {
	case port == httpPort && !r.isHTTPS(), port == httpsPort && r.isHTTPS():
		return m.predictByHost(r)
	case firstModelPort <= port && port <= lastModelPort:
		by := m.first(route.Request{Local: r.to}, route.OnAddressAndPort, route.OnPort)
		return m.predictAtPort(r, by), by
	case port == statsPort && !r.isHTTPS():
		return clientResult{Status: http.StatusServiceUnavailable}, heldRoute{}
	case port == appIDPort && !r.isHTTPS():
		if by := m.first(route.Request{AppID: r.appID}, route.OnAppID, route.OnAppID); by.service != "" {
			return m.overHTTP(r, by), by
		}
		return clientResult{Status: http.StatusNotFound}, heldRoute{}
	}
	return clientResult{}, heldRoute{}
}

func (m *routeModel) predictAtPort(r modelRequest, by heldRoute) clientResult {
	s, endsTLS := m.services[by.service], by.kind == "tls"
	switch {
	case by.service == "", s.Exposure == app.Closed, endsTLS && (!r.isHTTPS() || !m.hasCertificate(r)):
		return clientResult{}
	case s.Profile.Mode == app.TCP:
		return m.overTCP(r, by)
	case r.isHTTPS() && !endsTLS:
		return clientResult{}
	}
	return m.overHTTP(r, by)
}

func (m *routeModel) predictByHost(r modelRequest) (clientResult, heldRoute) {
	if r.isHTTPS() && m.hasLoop {
		// A server name has no path, so no route for an exact one takes it.
		by := m.first(route.Request{Host: r.serverName, Path: "/-"}, route.OnHost, route.OnWildcard)
		if by.kind == "passthrough" {
			return m.overTCP(r, by), by
		}
	}
	request := route.Request{Host: r.host, Path: r.url.EscapedPath()}
	own, otherScheme := m.first(request, route.OnHostAndPort, route.OnAnyHost), map[bool]string{false: "https", true: "http"}[r.isHTTPS()]
	by := m.first(request, route.OnEveryHost, route.OnAnyHost)
	if cmp.Or(own.access, "open") != "open" || by.kind == otherScheme {
		by = own
	}
	s := m.services[by.service]
	isOpen := s.Exposure != app.Closed
	isChallenge := strings.HasPrefix(request.Path, route.ChallengePath) && !strings.Contains(request.Path, "..") && !strings.Contains(request.Path, "%")
	var status int
	switch {
	case r.isHTTPS() && !m.hasCertificate(r):
	case by.service == "":
		status = http.StatusNotFound
	case by.access == "closed", by.kind == otherScheme:
		status = http.StatusServiceUnavailable
	case isOpen && !admits(s.Allow, r.from):
		status = http.StatusForbidden
	case !r.isHTTPS() && (isOpen && s.HTTP.RedirectToHTTPS || own.redirect == "1" && !isChallenge):
		status = http.StatusMovedPermanently
	case by.kind == "passthrough" && !r.isHTTPS():
		status = http.StatusNotFound
	case by.kind == "passthrough" && m.hasLoop:
		status = http.StatusMisdirectedRequest
	case by.kind == "passthrough":
		status = http.StatusServiceUnavailable
	default:
		return m.overHTTP(r, by), by
	}
	return clientResult{Status: status}, by
}

func (m *routeModel) hasCertificate(r modelRequest) bool {
	return m.hasLoop || slices.Contains(certifiedHosts, strings.ToLower(strings.TrimSuffix(r.serverName, ".")))
}

func (m *routeModel) overTCP(r modelRequest, by heldRoute) clientResult {
	if s := m.services[by.service]; s.Exposure == app.Closed || !admits(s.Allow, r.from) || len(s.Tasks) == 0 {
		return clientResult{}
	}
	return clientResult{Service: by.service}
}

func (m *routeModel) overHTTP(r modelRequest, by heldRoute) clientResult {
	s := m.services[by.service]
	isOwnHost := by.IsByHost() || slices.Contains(strings.Split(s.HTTP.RootHosts, "/"), strings.ToLower(r.url.Hostname()))
	switch {
	case s.Exposure == app.Closed:
		return clientResult{Status: http.StatusServiceUnavailable}
	case !admits(s.Allow, r.from):
		return clientResult{Status: http.StatusForbidden}
	case s.HTTP.RootRedirect != "" && r.url.Path == "/" && isOwnHost:
		return clientResult{Status: http.StatusMovedPermanently}
	case len(s.Tasks) == 0:
		return clientResult{Status: http.StatusServiceUnavailable}
	}
	return clientResult{Service: by.service}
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

// startBilingualTask returns a task that speaks TLS to those who begin with it, so that it answers whatever reaches it.
func (c *cluster) startBilingualTask(app string, certificate []byte) *rig.Task {
	pair, err := tls.X509KeyPair(certificate, certificate)
	c.must(err)
	listener, err := net.Listen("tcp", netip.AddrPortFrom(c.addr, 0).String())
	c.must(err)
	task := &rig.Task{App: app, ID: app + ".1", Addr: netip.MustParseAddrPort(listener.Addr().String())}
	server := &http.Server{Handler: task}
	go func() {
		_ = server.Serve(bilingualListener{listener, &tls.Config{Certificates: []tls.Certificate{pair}}})
	}() // Ended by Close.
	c.t.Cleanup(func() { _ = server.Close() })
	return task
}

type bilingualListener struct {
	net.Listener
	config *tls.Config
}

func (l bilingualListener) Accept() (net.Conn, error) {
	const handshake = 22
	conn, err := l.Listener.Accept()
	return lazyConn{conn, sync.OnceValue(func() io.ReadWriter {
		reader := bufio.NewReader(conn)
		peeked := lazyConn{conn, func() io.ReadWriter {
			return struct {
				io.Reader
				io.Writer
			}{reader, conn}
		}}
		if first, err := reader.Peek(1); err == nil && first[0] == handshake {
			return tls.Server(peeked, l.config)
		}
		return peeked
	})}, err
}

// lazyConn reads and writes through a stream that need not be chosen until then.
type lazyConn struct {
	net.Conn
	stream func() io.ReadWriter
}

func (c lazyConn) Read(p []byte) (int, error)  { return c.stream().Read(p) }
func (c lazyConn) Write(p []byte) (int, error) { return c.stream().Write(p) }
