package template

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// everything is a port that uses each template that one host with no path can.
var everything = Port{Hosts: 1, IsHTTP: true, HasCheck: true, HasHTTPCheck: true, HSTS: true, Sticky: true, Strips: true, Relocates: true, HasAllows: true}

func readOn(port Port, namesAndTexts ...string) Settings {
	port.Texts = map[string]string{}
	for pair := range slices.Chunk(namesAndTexts, 2) {
		port.Texts[pair[0]] = pair[1]
	}
	return Read(port)
}

const (
	head   = "BACKEND_HEAD"
	server = "BACKEND_SERVER_OPTIONS"
	check  = "BACKEND_HTTP_HEALTHCHECK_OPTIONS"
	task   = "server {serverName} {host_ipv4}:{port}{cookieOptions}{healthCheckOptions}"
)

var understood = []struct {
	name, text string
	want       Settings
}{
	{head, "\nbackend {backend}\n  balance {balance}\n  mode {mode}\n", Settings{}},
	{head, "timeout server 30m # slow\r\n\ttimeout  tunnel '2h'\r\ntimeout client 5s", Settings{ServerTimeout: 30 * time.Minute, TunnelTimeout: 2 * time.Hour}},
	{head, "timeout server 1500\ntimeout tunnel 0", Settings{ServerTimeout: 1500 * time.Millisecond, TunnelTimeout: maxTime}},
	{head, "timeout server 1us\ntimeout tunnel 9999999999d", Settings{ServerTimeout: time.Millisecond, TunnelTimeout: maxTime}},
	{head, "balance leastconn\nmode http\ntimeout connect 10s\noption httplog", Settings{Balance: "leastconn"}},
	{"BACKEND_HTTP_OPTIONS", "option forwardfor\nhttp-request add-header X-Forwarded-Proto https if { ssl_fc }", Settings{}},
	{"BACKEND_HSTS_OPTIONS", `rspadd  Strict-Transport-Security:\ max-age=15768000`, Settings{}},
	{"BACKEND_HSTS_OPTIONS", "", Settings{Off: HSTS}},
	{"BACKEND_STICKY_OPTIONS", " # none", Settings{Off: Sticky}},
	{"HTTP_BACKEND_PROXYPASS_GLUE", `reqirep '^([^ :]*) {proxypath}/?(.*)' \1\ /\2`, Settings{}},
	{"HTTP_BACKEND_PROXYPASS_GLUE", "http-request set-header Host {hostname}", Settings{Off: Strip}},
	{"HTTP_BACKEND_REVPROXY_GLUE", "acl hdr_location res.hdr(Location) -m found\n" +
		`rspirep "^Location: (https?://{hostname}(:[0-9]+)?)?(/.*)" "Location:   {rootpath}" if hdr_location`, Settings{}},
	{"HTTP_BACKEND_NETWORK_ALLOWED_ACL", "acl network_allowed src {network_allowed}", Settings{}},
	{check, `option  httpchk GET {healthCheckPath} HTTP/1.1\r\nHost:\ www`, Settings{CheckHost: "www"}},
	{check, "option httpchk\nhttp-check send meth GET uri {healthCheckPath} hdr host a.test:81", Settings{CheckHost: "a.test:81"}},
	{check, "timeout check {healthCheckTimeoutSeconds}s", Settings{Off: HTTPCheck}},
	{"BACKEND_SERVER_HTTP_HEALTHCHECK_OPTIONS", "check inter {healthCheckIntervalSeconds}s fall {healthCheckFalls}{healthCheckPortOptions} maxconn 3", Settings{Server: Server{MaxConn: 3}}},
	{"BACKEND_SERVER_HTTP_HEALTHCHECK_OPTIONS", "", Settings{Off: Check}},
	{server, task + "ssl verify none alpn h2 send-proxy-v2", Settings{Server: Server{TLS: true, HTTP2: true, SendProxy: 2}}},
	{server, "server a {host_ipv4}:{port}", Settings{}},
	{server, "server a {host}:8090{healthCheckOptions}", Settings{Server: Server{OnAgent: true, Port: 8090}}},
	{server, "timeout server 1d\nserver a [::1]:6443", Settings{ServerTimeout: 24 * time.Hour, Server: Server{Host: "::1", Port: 6443}, Off: Check}},
	{server, "server a db.test:{port} check", Settings{Server: Server{Host: "db.test"}}},
	{"FRONTEND_HEAD", "frontend x\nbind *:8081 ssl crt /a.pem {bindOptions}\ntimeout server 2s", Settings{ListenPort: 8081, ListenTLS: true, ServerTimeout: 2 * time.Second}},
	{"FRONTEND_HEAD", "", Settings{Off: Listener}},
	{"FRONTEND_BACKEND_GLUE", "", Settings{Off: Listener | listenerGlue}},
	{"HTTP_FRONTEND_APPID_ACL", "acl app_{cleanedUpAppId} hdr(x-marathon-app-id) -i {appId}", Settings{Off: AppID | appIDRule}},
	{"HTTP_FRONTEND_ACL", "", Settings{Matches: []Match{{HTTPS: true, By: WholeHost, Host: Hostname}}}},
	{"HTTPS_FRONTEND_ACL", "use_backend {backend} if {{ ssl_fc_sni -m end .{hostname} }}", Settings{Matches: []Match{
		{By: WholeHost, Host: Hostname}, {HTTPS: true, By: HostSuffix, Host: "." + Hostname},
	}}},
	{"BACKEND_TCP_HEALTHCHECK_OPTIONS", "timeout server 1s", Settings{Unused: map[string]bool{"BACKEND_TCP_HEALTHCHECK_OPTIONS": true}}},
}

func TestLinesBecomeSettings(t *testing.T) {
	for _, c := range understood {
		if diff := cmp.Diff(c.want, readOn(everything, c.name, c.text), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s=%q (-want +got):\n%s", c.name, c.text, diff)
		}
	}
}

var notUnderstood = []struct {
	name, text string
	want       Unread
}{
	{head, "timeout queue 5s", Unread{What: `"timeout queue" in line 1`}},
	{head, "timeout connect 1m", Unread{What: `"timeout connect" in line 1`}},
	{head, "timeout server soon", Unread{What: `"timeout server" in line 1`}},
	{head, "mode tcp", Unread{What: `"mode" in line 1`}},
	{head, "compression algo gzip\n\nhttp-request tarpit", Unread{What: `"http-request tarpit" in line 3`, Restricts: true}},
	{head, `timeout server 1s\nhttp-request deny`, Unread{What: `"timeout server" in line 1`, Restricts: true}},
	{head, `timeout server "$WAIT"`, Unread{What: `"timeout server" in line 1`, Restricts: true}},
	{head, `timeout server "1s`, Unread{What: `"timeout server" in line 1`, Restricts: true}},
	{head, "hunter2", Unread{What: "an unknown keyword in line 1", Restricts: true}},
	{head, "server extra 127.0.0.1:80", Unread{What: `"server" in line 1`, Restricts: true, Beyond: ServerPart}},
	{check, `option httpchk GET {healthCheckPath} HTTP/1.1\r\nHost:\ a\r\nCookie:\ b`, Unread{What: `"option httpchk" in line 1`}},
	{server, task + " maxqueue 5", Unread{What: `"maxqueue" in line 1`, Beyond: ServerPart}},
	{server, task + " ssl", Unread{What: `"ssl" in line 1 without "verify none"`, Restricts: true, Closes: true, LacksAuthority: true, Beyond: ServerPart}},
	{server, task + " ssl verify none crt /a.pem", Unread{What: `"crt" in line 1`, Restricts: true, Beyond: ServerPart}},
	{server, task + "\n" + task, Unread{What: `"server" in line 2`, Restricts: true, Beyond: ServerPart}},
	{server, "server a unix@/run/a.sock:1", Unread{What: `"server" in line 1`, Restricts: true, Beyond: ServerPart}},
	{server, "", Unread{What: "no server line", Restricts: true, Beyond: ServerPart}},
	{"FRONTEND_HEAD", "timeout server 30m", Unread{What: "no bind line", Restricts: true, Beyond: ListenerPart}},
	{"BIND_OPTIONS", "accept-proxy", Unread{What: `"accept-proxy" in line 1`, Restricts: true, Beyond: ListenerPart}},
	{"HTTP_BACKEND_NETWORK_ALLOWED_ACL", "", Unread{What: "no list of clients", Restricts: true}},
	{"HTTP_FRONTEND_ACL", "use_backend {backend}", Unread{What: `"use_backend" in line 1`, Restricts: true, Beyond: RoutingPart}},
	{"HTTP_FRONTEND_ACL", hostACL + toBackend + byHost + "{ src 127.0.0.1 }", Unread{What: `"use_backend" in line 2`, Restricts: true, Beyond: RoutingPart}},
	{"HTTP_FRONTEND_ACL", hostACL + toBackend + "!" + byHost, Unread{What: `"use_backend" in line 2`, Restricts: true, Beyond: RoutingPart}},
	{"HTTP_FRONTEND_ACL", hostACL + "http-request deny if " + byHost, Unread{What: `"http-request deny" in line 2`, Restricts: true, Covers: true}},
	{"HTTP_FRONTEND_ROUTING_ONLY", "http-request deny", Unread{What: `"http-request deny" in line 1`, Restricts: true}},
}

func TestOtherLinesAreDescribed(t *testing.T) {
	for _, c := range notUnderstood {
		got := readOn(everything, c.name, c.text)
		if diff := cmp.Diff(map[string]Unread{c.name: c.want}, got.Unread); diff != "" || got.Matches != nil {
			t.Errorf("%s=%q gives the matches %v and (-want +got):\n%s", c.name, c.text, got.Matches, diff)
		}
	}
}

func TestStockRoutingMeansTheHostsAndPaths(t *testing.T) {
	for n := range 8 {
		port := Port{IsHTTP: true, Hosts: 1 + n&1, HasPath: n&2 != 0, Redirects: n&4 != 0, Texts: stockRouting}
		got, m := Read(port), Match{By: WholeHost, Host: Hostname, ByPath: port.HasPath}
		secure := m
		secure.HTTPS = true
		if !slices.Equal(slices.Compact(got.Matches), []Match{m, secure}) || len(got.Unread) > 0 || got.Off != 0 {
			t.Errorf("%d hosts, path %t, redirect %t: %+v", port.Hosts, port.HasPath, port.Redirects, got)
		}
	}
}

func TestRulesUseTheACLsOfOtherTemplates(t *testing.T) {
	port := Port{IsHTTP: true, Hosts: 2, Redirects: true}
	got := readOn(port, "HTTP_FRONTEND_ACL_ONLY", "acl host_{cleanedUpHostname} hdr_end(host) -i {hostname}")
	if got.Matches[0] != (Match{By: HostSuffix, Host: Hostname}) || got.Off != 0 {
		t.Errorf("a suffix for the stock redirect: %+v", got)
	}
	if got := readOn(port, "HTTP_FRONTEND_ACL_ONLY", ""); !got.Unread["HTTP_FRONTEND_ACL_ONLY"].Restricts || len(got.Unread) != 1 {
		t.Errorf("no ACL for the stock redirect: %+v", got)
	}
	if got := readOn(port, redirects, ""); got.Off != Redirect || len(got.Matches) != 1 || !got.Matches[0].HTTPS {
		t.Errorf("no redirect: %+v", got)
	}
}

var (
	inertHost = regexp.MustCompile(`^[A-Za-z0-9_.:{}-]*$`)
	knownWhat = regexp.MustCompile(`^(no [a-zA-Z ]+|(an unknown keyword|"[a-z0-9_ -]{1,60}") in line [0-9]+( without "verify none")?)$`)
)

// FuzzRead holds any text to this: only host names pass through, and a line that denies is never lost.
func FuzzRead(f *testing.F) {
	names := Names()
	for _, c := range understood {
		f.Add(uint8(slices.Index(names, c.name)), uint8(0), c.text)
	}
	for _, c := range notUnderstood {
		f.Add(uint8(slices.Index(names, c.name)), uint8(3), c.text)
	}
	f.Fuzz(func(t *testing.T, which, shape uint8, text string) {
		name, port := names[int(which)%len(names)], everything
		port.Hosts, port.HasPath, port.Redirects, port.IsHTTP = int(shape%3), shape&4 != 0, shape&8 != 0, shape&16 == 0
		got := readOn(port, name, text)
		hosts := got.CheckHost + got.Server.Host + string(got.Balance)
		for _, m := range got.Matches {
			hosts += m.Host
		}
		if !inertHost.MatchString(hosts) || len(got.Matches) > 2*maxMatches || got.Server.MaxConn < 0 {
			t.Errorf("the settings are %+v", got)
		}
		for _, limit := range []time.Duration{got.ServerTimeout, got.TunnelTimeout, got.ClientTimeout} {
			if limit < 0 || limit > maxTime || limit%time.Millisecond != 0 {
				t.Errorf("a timeout is %v", limit)
			}
		}
		for key, unread := range got.Unread {
			if key != name || !knownWhat.MatchString(unread.What) {
				t.Errorf("%s is described as %q", key, unread.What)
			}
		}
		if again := readOn(port, name, strings.ReplaceAll(text, "\r\n", "\n")); !strings.Contains(text, "\r\r") && fmt.Sprint(again) != fmt.Sprint(got) {
			t.Errorf("with other line ends it is %+v, not %+v", again, got)
		}
		if spans := Protected([]string{text, "http-request deny"}); len(spans) > maxMatches || !slices.Contains(spans, Span{}) {
			t.Errorf("a line that denies all guards only %+v", spans)
		}
		if denying := readOn(port, name, "x\nhttp-request deny\n"+text); !denying.Unread[name].Restricts && (denying.Asked == nil || denying.Asked[0].Denials == nil) {
			t.Errorf("a line that denies is lost among %v", slices.Collect(maps.Values(denying.Unread)))
		}
	})
}
