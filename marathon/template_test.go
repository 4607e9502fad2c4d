package marathon

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

func TestServerLineLeadsOnlyWhereItIsAllowed(t *testing.T) {
	allowed := Options{AllowUpstream: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/24"), netip.MustParsePrefix("127.1.2.3/32"), netip.MustParsePrefix("::/127")}}
	narrow := Options{AllowUpstream: []netip.Prefix{netip.MustParsePrefix("127.200.0.0/16")}}
	for _, c := range []struct {
		options       Options
		address, want string
	}{
		{Options{}, "{host_ipv4}:8090", "127.0.0.2:8090 serving"},
		{Options{}, "127.0.0.9:80", "127.0.0.2:31000 serving declared-only upstream-not-allowed"},
		{Options{}, "agent1:80", "127.0.0.2:31000 serving declared-only upstream-not-allowed"},
		{allowed, "127.0.0.9:{port}", "127.0.0.9:31000 serving"},
		{allowed, "[::ffff:127.0.0.9]:80", "127.0.0.9:80 serving"},
		{allowed, "[::1]:80", "[::1]:80 serving"},
		{allowed, "[::]:80", "127.0.0.2:31000 serving declared-only upstream-not-allowed"},
		{allowed, "127.0.1.9:80", "127.0.0.2:31000 serving declared-only upstream-not-allowed"},
		{allowed, "agent1:80", "127.1.2.3:80 serving"},
		{narrow, "agent1:80", "invalid AddrPort pending upstream-not-allowed"},
	} {
		app := labelled(t, c.options, onePort, "_BACKEND_SERVER_OPTIONS=server a "+c.address)
		s := app.Services[0]
		got := fmt.Sprintln(s.Tasks[0].Addr, s.Tasks[0].State, [...]string{"", "declared-only"}[s.Exposure], codes(app.Problems))
		equal(t, fmt.Sprint(c.address, c.options.AllowUpstream), strings.Join(strings.Fields(got), " "), c.want)
	}
}

func TestALabelOverrulesATemplate(t *testing.T) {
	s := labelled(t, Options{}, onePort+`,"healthChecks":[{}]`,
		"_BACKEND_SERVER_OPTIONS=timeout server 1s\ntimeout tunnel 2s\nserver a {host_ipv4}:{port} maxconn 1 send-proxy proto h2",
		`_BACKEND_HTTP_HEALTHCHECK_OPTIONS=option httpchk GET {healthCheckPath} HTTP/1.1\r\nHost:\ a`,
		"PACER_0_SERVER_TIMEOUT=3s", "PACER_0_MAXCONN=0", "PACER_0_SEND_PROXY=V2", "PACER_0_PROTOCOL=h1", "PACER_0_CHECK_HOST=b.test").Services[0]
	equal(t, "timeouts", s.Policies, policy.Settings{"server-timeout": {Value: "3000"}, "tunnel-timeout": {Value: "2000"}})
	equal(t, "options", s.Options, app.ServerOptions{SendProxy: 2})
	equal(t, "the check's host", s.CheckHost, "b.test")
}

func TestRoutesOfTemplates(t *testing.T) {
	const suffix = "_HTTP_FRONTEND_ACL=acl h hdr_end(host) -i {hostname}\nuse_backend {backend} if h"
	for labels, want := range map[string]string{
		suffix: "[host x.test/ hosts ending in x.test (HTTP only)]",
		suffix + "|_HTTPS_FRONTEND_ACL=use_backend {backend} if {{ ssl_fc_sni -m end .{hostname} }}": "[host x.test/ (HTTP only) hosts ending in x.test (HTTP only) hosts ending in .x.test]",
		"_PATH=/A|_HTTPS_FRONTEND_ACL_WITH_PATH=use_backend {backend} if path_{backend}":             "[host x.test/a path /a on every host (HTTPS only)]",
		"_VHOST=www.|" + strings.Replace(suffix, "_end", "_beg", 1):                                  "[host www/ hosts beginning with www. (HTTP only)]",
		"_HTTP_FRONTEND_ACL=|_HTTPS_FRONTEND_ACL=":                                                   "[]",
	} {
		app := labelled(t, Options{}, onePort, strings.Split("_VHOST=X.test|"+labels, "|")...)
		routes := app.Services[0].Routes
		equal(t, labels, fmt.Sprint(routes[:len(routes)-2], codes(app.Problems)), want)
	}
}

func TestWhichLabelsGuardTheHosts(t *testing.T) {
	for label, want := range map[string]bool{
		"_AUTH=r:u:h": true,
		"_AUTH=":      false,
		"_HTTP_FRONTEND_ACL=http-request deny if { hdr(host) x.test }": true,
		"_HTTP_FRONTEND_ACL=use_backend {backend} if { src ::1 }":      false,
		"_BACKEND_HEAD=http-request deny":                              false,
		"_HTTPS_FRONTEND_ACL=" + strings.Repeat("#", maxTemplate+1):    true,
	} {
		equal(t, fmt.Sprintf("%.60s", label), labelled(t, Options{}, onePort, "_VHOST=x.test", label).Services[0].GuardsHosts, want)
	}
}

// A neighbour with the same digest is served under the guard, so any difference in a rule must show.
func TestOnlyTheSameGuardsHaveOneDigest(t *testing.T) {
	const deny = "_HTTP_FRONTEND_ACL=http-request deny if { hdr(host) x.test } "
	digestOf := func(labels string) uint64 {
		return labelled(t, Options{}, onePort, strings.Split("_VHOST=x.test|"+labels, "|")...).Services[0].GuardDigest
	}
	seen := map[uint64]string{0: "no guard"}
	for _, labels := range []string{
		"_AUTH=r:u:h", "_AUTH=r:u:other", deny, deny + "!{ src ::1 }",
		"_SSL_CERT=/a|_BIND_OPTIONS=verify required", "_SSL_CERT=/a|_BIND_OPTIONS=verify required|_AUTH=r:u:h",
	} {
		if other, exists := seen[digestOf(labels)]; exists {
			t.Errorf("%q passes for %q", labels, other)
		}
		seen[digestOf(labels)] = labels
	}
	equal(t, "another realm and path", seen[digestOf("_AUTH=realm:u:h|_PATH=/api")], "_AUTH=r:u:h")
}

const (
	hostACL   = "acl host_{cleanedUpHostname} hdr(host) -i {hostname}\n"
	toBackend = "use_backend {backend} if host_{cleanedUpHostname}\n"
)

func TestARedirectInATemplateNeedsNoLabel(t *testing.T) {
	const redirect = "redirect scheme https code 301 if !{{ ssl_fc }} "
	for label, want := range map[string]string{
		"_HTTP_FRONTEND_ACL=" + hostACL + redirect + "host_{cleanedUpHostname}":               "true host x.test/",
		"_HTTP_FRONTEND_ACL=" + hostACL + toBackend + redirect + "host_{cleanedUpHostname}":   "true host x.test/",
		"_HTTPS_FRONTEND_ACL=" + redirect + "{{ ssl_fc_sni {hostname} }}":                     "false host x.test/ (HTTP only)",
		"_BACKEND_REDIRECT_HTTP_TO_HTTPS=" + redirect + "host_{cleanedUpHostname} # not used": "false host x.test/",
	} {
		app := labelled(t, Options{}, onePort, "_VHOST=x.test", label)
		s := app.Services[0]
		equal(t, label, fmt.Sprint(s.Policies.Has(policy.HTTPSRedirect), " ", s.Routes[0], codes(app.Problems), codes(s.UnlessDeclared)), want)
	}
}

func TestATuningLineAmongRoutingRulesClosesNothing(t *testing.T) {
	const header = "http-response set-header X-Served-By %s\n"
	for label, want := range map[string]string{
		"_HTTP_FRONTEND_ACL=" + hostACL + "timeout server 1m\n" + toBackend: "a_80 http-roundrobin [host x.test/ port 80 app id /a]",
		"_HTTP_FRONTEND_ACL=" + hostACL + header + toBackend:                "a_80 http-roundrobin [host x.test/ port 80 app id /a] needs-declared-backend",
		"_HTTP_FRONTEND_ACL=" + header:                                      "a_80 http-roundrobin [host x.test/ (HTTPS only) port 80 app id /a] needs-declared-backend",
		"_HTTP_FRONTEND_APPID_ACL=" + header:                                "a_80 http-roundrobin [host x.test/ port 80] needs-declared-backend",
	} {
		app := labelled(t, Options{}, onePort, "_VHOST=x.test", label)
		equal(t, label, outline(app), want)
		equal(t, label+" guards the hosts", app.Services[0].GuardsHosts, false)
		equal(t, label+" sets the timeout", app.Services[0].Policies[policy.ServerTimeout.Name].Duration() == time.Minute, strings.Contains(label, "timeout"))
	}
}

func TestASuspendedAppCoversNoNeighbour(t *testing.T) {
	for _, c := range []struct {
		fields, group string
		covers        bool
	}{
		{`"instances":0,"tasks":[]`, "", false},
		{`"instances":1,"tasks":[]`, "", true},
		{`"tasks":[]`, "", true},
		{`"instances":0,"tasks":[{"id":"t","host":"127.0.0.2","ports":[31000],"state":"TASK_RUNNING"}]`, "", true},
		{`"instances":0,"tasks":[]`, "shop", true},
	} {
		s := readSaved(t, fmt.Sprintf(`{"app":{"id":"/a","ports":[80],%s,"labels":{"HAPROXY_GROUP":"external","HAPROXY_DEPLOYMENT_GROUP":%q,
			"HAPROXY_0_VHOST":"x.test","HAPROXY_0_AUTH":"r:u:h","HAPROXY_0_REDIRECT_TO_HTTPS":"true"}}}`, c.fields, c.group), Options{})[0].Services[0]
		equal(t, c.fields+c.group, []bool{s.GuardsHosts, s.Covering().Has(policy.HTTPSRedirect), s.Priority == 0}, []bool{c.covers, c.covers, c.covers})
		equal(t, "its own exposure", s.Exposure, app.DeclaredOnly)
	}
}

func TestAGuardClaimsWhatItsRoutesLack(t *testing.T) {
	const auth, rules = "_AUTH=r:u:h", "_HTTP_FRONTEND_ACL_WITH_PATH=acl h hdr(host) -i {hostname}\nacl p path_beg {path}\n"
	const stockAuth = `http-request auth realm "{realm}" if host_{cleanedUpHostname} path_{backend} !auth_{cleanedUpHostname}`
	for _, c := range []struct {
		labels []string
		want   string
	}{
		{[]string{auth}, ""},
		{[]string{auth, "_PATH=/a /b*c nothing"}, "host x.test/b"},
		{[]string{auth, `_PATH="/b"`}, "host x.test/b"},
		{[]string{auth, "_PATH=-m end .php"}, "host x.test/"},
		{[]string{auth, "_MODE=tcp"}, "host x.test/a"},
		{[]string{auth, `_VHOST="y.test"`}, "host y.test/a"},
		{[]string{auth, "_HTTP_FRONTEND_ACL_WITH_AUTH_AND_PATH=" + stockAuth}, ""},
		{[]string{auth, "_HTTP_FRONTEND_ACL_WITH_AUTH_AND_PATH=" + strings.Replace(stockAuth, "path_{backend}", "", 1)}, "host x.test/"},
		{[]string{auth, "_PATH=^/a", "_HTTPS_FRONTEND_ACL_ONLY_WITH_PATH=acl path_{backend} path_reg {path}"}, "host x.test/"},
		{[]string{auth, "_HTTP_FRONTEND_ACL_ONLY=acl host_{cleanedUpHostname} hdr_end(host) {hostname}"}, "hosts ending in x.test"},
		{[]string{auth, "_HTTP_FRONTEND_ACL=acl host_{cleanedUpHostname} hdr_end(host) {hostname}"}, ""},
		{[]string{"_PATH=-m end .php"}, ""},
		{[]string{"_SSL_CERT=/a.pem", "_BIND_OPTIONS=ca-file /ca.pem verify required"}, "host x.test/"},
		{[]string{"_SSL_CERT=/a.pem ca-file /ca.pem verify required"}, "host x.test/"},
		{[]string{"_SSL_CERT=/a.pem", "_BIND_OPTIONS=ca-file /ca.pem verify optional"}, ""},
		{[]string{rules + "http-request deny if h p"}, ""},
		{[]string{rules + "http-request deny if h"}, "host x.test/"},
		{[]string{rules + "http-request deny"}, "host x.test/"},
		{[]string{rules + "http-request deny unless h p"}, "host x.test/"},
		{[]string{rules + "http-request deny if h ! p"}, "host x.test/"},
		{[]string{rules + "http-request deny if h !{{ path_beg /b }}"}, "host x.test/"},
		{[]string{rules + "acl p path_end .php\nhttp-request deny if h p"}, "host x.test/"},
		{[]string{rules + "http-request deny if h p or {{ path -i /b /c }} !{{ src ::1 }}"}, "host x.test/b, host x.test/c"},
		{[]string{rules + "http-request deny if {{ hdr_beg(host) www. }} || {{ hdr(host) y.test }} p"}, "hosts beginning with www., host y.test/a"},
		{[]string{rules + strings.Repeat("#", maxTemplate)}, "host x.test/"},
	} {
		var guards []string
		for _, route := range labelled(t, Options{}, onePort, append([]string{"_VHOST=x.test", "_PATH=/a"}, c.labels...)...).Services[0].Routes {
			if name, isGuard := strings.CutSuffix(route.String(), " (only guarded)"); isGuard {
				guards = append(guards, name)
			}
		}
		equal(t, fmt.Sprintf("%.200q", c.labels), strings.Join(guards, ", "), c.want)
	}
}
