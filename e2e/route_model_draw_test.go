package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// The alphabet is small, so that routes overlap.
var (
	modelHosts     = []string{"a", "ab", "b", "a.t", "b.t", "ab.t", "a.b.t", "b.a.t"}
	modelWildcards = []string{"*.t", "*.a.t", "*.b.t"}
	modelSuffixes  = []string{"a", "b", "t", ".t", "b.t", ".a.t"}
	modelPrefixes  = []string{"a", "b", "ab", "a.", "b.a", "a.t.", "b:8"}
	modelPaths     = []string{"/", "/", "/", "/x", "/x/", "/x/y", "/xy", "/z", route.ChallengePath}
	modelAppIDs    = []string{"/a", "/a/b", "/ab"}
)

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
		s.Policies = s.Policies.With(policy.Allow, policy.AllowList(netip.PrefixFrom(m.addr, 32)))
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
	s.GuardsHosts = m.oneIn(20)
	if m.oneIn(10) {
		s.Policies = s.Policies.With(policy.HTTPSRedirect, policy.Setting{})
	}
	if m.oneIn(6) {
		s.Policies = s.Policies.With(policy.RootRedirect, policy.RedirectRoot("/start", drawFrom(m.random, nil, []string{"a", "a.t", "b.t"})...))
	}
	if m.oneIn(12) {
		add(route.ForHost(route.AnyHost, route.ChallengePath))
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
