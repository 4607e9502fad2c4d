package e2e

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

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
	if own.access != "" || by.kind == otherScheme {
		by = own
	}
	isChallenge := strings.HasPrefix(request.Path, route.ChallengePath) && !strings.Contains(request.Path, "..") && !strings.Contains(request.Path, "%")
	if onAnyHost := m.first(request, route.OnAnyHost, route.OnAnyHost); isChallenge && onAnyHost.Path() == route.ChallengePath && by.Path() != route.ChallengePath {
		by = onAnyHost
	}
	s := m.services[by.service]
	isOpen := s.Exposure != app.Closed
	var status int
	switch {
	case r.isHTTPS() && !m.hasCertificate(r):
	case by.service == "":
		status = http.StatusNotFound
	case by.access == "closed", by.kind == otherScheme:
		status = http.StatusServiceUnavailable
	case isOpen && !admits(s.Policies.AllowedRanges(), r.from):
		status = http.StatusForbidden
	case !r.isHTTPS() && (isOpen && s.Policies.Has(policy.HTTPSRedirect) || own.redirects && !isChallenge):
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
	if s := m.services[by.service]; s.Exposure == app.Closed || !admits(s.Policies.AllowedRanges(), r.from) || len(s.Tasks) == 0 {
		return clientResult{}
	}
	return clientResult{Service: by.service}
}

func (m *routeModel) overHTTP(r modelRequest, by heldRoute) clientResult {
	s := m.services[by.service]
	isOwnHost := by.IsByHost() || slices.Contains(s.Policies["root-redirect"].Members, strings.ToLower(r.url.Hostname())+"/")
	switch {
	case s.Exposure == app.Closed:
		return clientResult{Status: http.StatusServiceUnavailable}
	case !admits(s.Policies.AllowedRanges(), r.from):
		return clientResult{Status: http.StatusForbidden}
	case s.Policies.Has(policy.RootRedirect) && r.url.Path == "/" && isOwnHost:
		return clientResult{Status: http.StatusMovedPermanently}
	case len(s.Tasks) == 0:
		return clientResult{Status: http.StatusServiceUnavailable}
	}
	return clientResult{Service: by.service}
}
