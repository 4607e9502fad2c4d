package e2e

import (
	"errors"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// get asks for a path on an app's host, in clear text.
func (s site) get(app liveApp, path string) rig.Reply {
	s.t.Helper()
	reply, err := rig.Get(s.url(httpPort, path), "Host", app.host)
	s.must(err)
	return reply
}

func (s site) towardsHTTPS() {
	app := s.launch("secure", 1)
	s.equal("HSTS with no label", "", s.get(app, "/").Header.Get("Strict-Transport-Security"))
	s.relabel(app.id, "HAPROXY_0_REDIRECT_TO_HTTPS", "true", "HAPROXY_0_USE_HSTS", "true")
	for host, location := range map[string]string{app.host: app.host, app.host + ":8080": app.host + ":8443"} {
		reply := s.awaitStatus(http.StatusMovedPermanently, s.url(httpPort, "/A/b?c=D"), "Host", host)
		s.equal("the redirect", "https://"+location+"/A/b?c=D", reply.Header.Get("Location"))
	}
	s.equal("HSTS", "max-age=15768000", s.awaitAppSecurely(app.id, httpsPort, app.host).Header.Get("Strict-Transport-Security"))
	s.expectApp(app.id, s.url(app.port, "/"))

	s.relabel(app.id, "HAPROXY_0_REDIRECT_TO_HTTPS", "")
	s.awaitApp(app.id, s.url(httpPort, "/"), "Host", app.host)
}

func (s site) strippedPrefix() {
	app := s.launch("stripped", 1)
	for _, label := range []string{"/v1.0", "/v1.0/"} {
		s.relabel(app.id, "HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH", label)
		s.awaitEqual("the path", "/x", func() string { return s.get(app, "/v1.0/x").Answer.URI })
		for path, want := range map[string]string{
			"/v1.0/": "/", "/V1.0/Deep/er?q=/v1.0": "/Deep/er?q=/v1.0", "/v1x0/x": "/v1x0/x", "/x/v1.0/y": "/x/v1.0/y", "/v1.0/a%20b%7C": "/a%20b%7C",
		} {
			answer := s.get(app, path).Answer
			s.equal("what "+path+" became with "+label, app.host+want, answer.Host+answer.URI)
		}
		reply, err := rig.GetWith(clientAt(s.addr, app.host), s.secureURL(httpsPort, "/v1.0/x?y"), "Host", app.host)
		s.must(err)
		s.equal("the request over TLS", app.host+"/x?y", reply.Answer.Host+strings.TrimPrefix(reply.Answer.URI, "https://"+app.host))
		s.equal("the path by port", "/x", s.expectApp(app.id, s.url(app.port, "/v1.0/x")).Answer.URI)
		s.relabel(app.id, "HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH", "")
		s.awaitEqual("the path", "/v1.0/x", func() string { return s.get(app, "/v1.0/x").Answer.URI })
	}
}

func (s site) rewrittenLocation() {
	app := s.launch("rewritten", 1)
	rewritten := func(location string) string {
		return s.get(app, "/?location="+url.QueryEscape(location)).Header.Get("Location")
	}
	s.relabel(app.id, "HAPROXY_0_HTTP_BACKEND_REVPROXY_PATH", "/front/")
	s.awaitEqual("the location", "/front/login?next=/a", func() string { return rewritten("/login?next=/a") })
	for location, want := range map[string]string{
		"/": "/front/", "http://" + app.host + "/a": "/front/a", "https://" + app.host + ":8443/a": "https://" + app.host + ":8443/front/a",
		"http://" + app.host: "/front/", "https://" + app.host: "https://" + app.host + "/front/",
	} {
		s.equal("what "+location+" became", want, rewritten(location))
	}
	for _, location := range []string{"http://elsewhere.test/a", "//elsewhere.test/a", "http://" + app.host + ".elsewhere.test/a", "sibling", "?page=2", ""} {
		s.equal("a location that leads elsewhere", location, rewritten(location))
	}
}

func (s site) rootRedirect() {
	app := s.launch("rooted", 1)
	for _, target := range []string{"/start?from=root", "https://elsewhere.test/"} {
		s.relabel(app.id, "HAPROXY_0_HTTP_BACKEND_REDIR", target)
		s.awaitEqual("the redirect", target, func() string { return s.get(app, "/").Header.Get("Location") })
		s.equal("the status", http.StatusMovedPermanently, s.get(app, "/").Status)
		for url, header := range map[string][]string{s.url(app.port, "/"): nil, s.url(appIDPort, "/"): {"X-Marathon-App-Id", app.id}} {
			reply := s.expectStatus(http.StatusMovedPermanently, url, append([]string{"Host", app.host}, header...)...)
			s.equal("the redirect of "+url, target, reply.Header.Get("Location"))
			s.expectApp(app.id, url, header...) // As in marathon-lb, it is only for the app's hosts.
		}
		s.equal("who serves other paths", app.id, s.get(app, "/start").Answer.App)
	}
}

func (s site) timeouts() {
	app := s.launch("impatient", 1)
	other := s.launch("patient", 1)
	untimed := s.stream(httpPort, other.host)

	s.relabel(app.id, "PACER_0_SERVER_TIMEOUT", "100ms")
	s.awaitEmptyPlan()
	s.expectStatus(http.StatusGatewayTimeout, s.url(httpPort, "/?delay=10s"), "Host", app.host)
	s.expectStatus(http.StatusGatewayTimeout, s.url(app.port, "/?delay=10s"))
	s.expectApp(other.id, s.url(httpPort, "/?delay=200ms"), "Host", other.host)

	s.relabel(app.id, "PACER_0_SERVER_TIMEOUT", "", "PACER_0_TUNNEL_TIMEOUT", "200ms")
	s.awaitEmptyPlan()
	idle := s.stream(httpPort, app.host)
	s.must(idle.SetDeadline(time.Now().Add(patience / 3)))
	if _, err := idle.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		s.t.Error("an idle tunnel was not closed")
	}
	s.must(untimed.Ping())
}
