package marathon

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
)

func rulesOf(t *testing.T, labels string) app.AccessRules {
	t.Helper()
	return labelled(t, Options{}, onePort, strings.Split("_VHOST=x.test|"+labels, "|")...).Services[0].Rules
}

const (
	login  = "_AUTH=staff:ops:$6$salt$hash"
	denial = "_BACKEND_HEAD=backend {backend}\n  mode {mode}\n  http-request deny unless { src 10.0.0.0/8 }\n"
	// pacer cannot apply this one.
	tarpit  = "_BACKEND_HEAD=backend {backend}\n  mode {mode}\n  http-request tarpit unless { src 10.0.0.0/8 }\n"
	byPath  = "_HTTP_FRONTEND_ACL_WITH_PATH=http-request deny if host_{cleanedUpHostname} path_{backend}"
	offices = "_BACKEND_NETWORK_ALLOWED_ACL=10.0.0.0/8 ::1"
)

// Operators have these numbers in their files. If one changes, an upgrade closes their apps.
func TestTheIDOfARuleNeverChanges(t *testing.T) {
	const tuning = "\ntimeout a\nbalance a\nhash-type a\nretries a\nretry-on a\nmaxconn a\nfullconn a\noption a\nno option a\nhttp-reuse a\ncompression a\n" +
		"cookie a\nlog a\nlog-format a\nhttp-check a\ntcp-check a\nhttp-response set-header a\nhttp-response add-header a\nrspadd a"
	for _, c := range []struct{ labels, want string }{
		{login, "1099946957 1099946957"},
		{denial, "0 1501407598"},
		{denial + tuning, "0 1501407598"},
		{byPath + "|_PATH=/a /b", "1017751117 1017751117"},
		{login + "|" + offices + "|_REDIRECT_TO_HTTPS=true|_SSL_CERT=/a.pem|_BIND_ADDR=127.0.0.9", "1099946957 1462764208"},
		{offices, "0 1669030685"},
		{tarpit + tuning, "1378678501 1378678501"},
		{"_AUTH=staff:ops:$1$salt$" + strings.Repeat("a", 22) + "|" + offices, "0 1400841706"},
		{"PACER_0_RATE_LIMIT=/login 5/m|PACER_0_MAX_BODY=1kB|PACER_0_MAINTENANCE=true|PACER_0_REQUEST_HEADERS=A: b|PACER_0_RESPONSE_HEADERS=X-Frame-Options: DENY", "0 1698834939"},
		{"_BACKEND_HEAD=timeout queue 1s", "0 0"},
	} {
		rules := rulesOf(t, c.labels)
		if got := fmt.Sprint(rules.Backend.BackendID("a_80"), rules.All.BackendID("a_80")); got != c.want {
			t.Errorf("%q has the ids %s, want %s", c.labels, got, c.want)
		}
	}
}

func TestOnlyAChangedRuleChangesTheID(t *testing.T) {
	seen := map[uint64]string{0: "no rule"}
	for _, alike := range [][]string{
		{login, "_AUTH= other realm : ops : $6$salt$hash\n", login + "|_PATH=/a|_VHOST=y.test|_STICKY=true|" + offices},
		{"_AUTH=staff:ops:$6$salt$other"},
		{"_AUTH=staff:dev:$6$salt$hash"},
		{"_AUTH=ops:hash"},
		{"_AUTH=dev:hash"},
		{tarpit, "_BACKEND_HEAD=\r\n# Staff only.\r\n\thttp-request  tarpit unless {{ src \"10.0.0.0/8\" }} # ours\r\ntimeout server 1m"},
		{strings.Replace(tarpit, "/8", "/9", 1)},
		{tarpit + "http-request allow"},
		{"_BACKEND_HEAD=http-request allow\nhttp-request tarpit unless { src 10.0.0.0/8 }"},
		{tarpit + "|" + login, login + "|" + tarpit},
		{`_BACKEND_HEAD=http-request deny if { hdr(a) "b c" }`},
		{`_BACKEND_HEAD=http-request deny if { hdr(a) b c }`},
		{byPath + "|_PATH=/a /b", byPath + "|_PATH= /b  /a|_VHOST=X.test,"},
		{byPath + "|_PATH=/a"},
		{byPath + "|_PATH=/a|_VHOST=y.test"},
		{"_USERLIST_HEAD=user a password b"},
		{"_USERLIST_HEAD=user a password c"},
		{"_BACKEND_HEAD=" + strings.Repeat("#", maxTemplate) + "\nhttp-request deny"},
	} {
		want := rulesOf(t, alike[0]).Backend
		if other, exists := seen[want.Digest]; exists {
			t.Errorf("%.100q passes for %.100q", alike[0], other)
		}
		seen[want.Digest] = alike[0]
		for _, labels := range alike[1:] {
			equal(t, fmt.Sprintf("%q", labels), rulesOf(t, labels).Backend, want)
		}
	}

	services := labelled(t, Options{}, `"ports":[80,81]`, login, "HAPROXY_1"+login).Services
	first, second := services[0].Rules.Backend, services[1].Rules.Backend
	equal(t, "the digest at another position", second.Digest, first.Digest)
	if app.NamesSameRules(first.BackendID("a_80"), second.BackendID("a_81")) {
		t.Error("two services with the same rules have one id")
	}
}

func TestNoBackendStandsInForAVerifiedCertificate(t *testing.T) {
	const server = "_BACKEND_SERVER_OPTIONS=server {serverName} {host_ipv4}:{port}"
	long := strings.Repeat("#", maxTemplate) + "\n"
	for want, all := range map[app.Exposure][]string{
		app.Closed: {
			"_BIND_OPTIONS=ca-file /ca verify required crl-file /crl",
			"_BIND_OPTIONS=ca-file /ca verify required ca-ignore-err all",
			"_BIND_OPTIONS=alpn verify required",
			`_BIND_OPTIONS=ca-file "$CA" verify "$HOW"`,
			`_BIND_OPTIONS=tfo\nverify required`,
			"_BIND_OPTIONS=tfo\n verify required",
			"_BIND_OPTIONS=" + long,
			"_SSL_CERT=/a.pem verify required",
			"_FRONTEND_HEAD=bind {bindAddr}:{servicePort} ssl crt /a verify required",
			"_FRONTEND_HEAD=bind 127.0.0.1:80 ssl crt /a verify required",
			"_FRONTEND_HEAD=" + long + "bind :80 ssl crt /a verify required",
			"_MODE=http\n default-server ssl verify required",
			server + " ssl verify required ca-file /ca crl-file /crl",
			server + " ssl ca-file /ca sni req.cook(a)",
			server + " verify required ca-file /ca",
			server + " ssl",
			server + " send-proxy-v2-ssl",
			server + ` ssl verify none ca-file "$CA"`,
			server + "\nserver b 127.0.0.9:1 ssl verify none",
			"_BACKEND_HEAD=default-server ssl verify none",
			`_BACKEND_HEAD=backend {backend}\n default-server send-proxy`,
			"_BACKEND_SERVER_HTTP_HEALTHCHECK_OPTIONS=check ssl verify required",
		},
		app.DeclaredOnly: {
			"_BIND_OPTIONS=ca-file /ca verify optional",
			server + " ssl verify none crt /a.pem",
			server + " ssl verify none\nhttp-request tarpit",
			"_BACKEND_HEAD=http-request deny if { url_sub verify reset }",
			"_BACKEND_HEAD=" + long,
		},
	} {
		for _, label := range all {
			equal(t, fmt.Sprintf("%.100q", label), labelled(t, Options{}, onePort, "_VHOST=x.test", label).Services[0].Exposure, want)
		}
	}
	// Its tasks may outlive the definition, and must then get no clear text.
	equal(t, "TLS", labelled(t, Options{}, onePort, "_BACKEND_HEAD=default-server ssl").Services[0].TLSToTasks, true)
}
