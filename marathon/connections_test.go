package marathon

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/policy"
)

func TestConnectionLabels(t *testing.T) {
	const server, sticky = "_BACKEND_SERVER_OPTIONS=server {serverName} {host_ipv4}:{port} ", "_BACKEND_STICKY_OPTIONS="
	const plain, closed = "http-roundrobin", "http-roundrobin closed bad-label"
	for labels, want := range map[string]string{
		"PACER_0_CLIENT_CA= ./a/ca.pem\r\n":                    plain + " client-ca=a/ca.pem",
		"PACER_0_CLIENT_CA=a.pem, b.pem":                       closed,
		"PACER_0_CLIENT_CA= ":                                  closed,
		"PACER_0_CLIENT_CA_FILE=ca.pem":                        closed,
		"PACER_0_CLIENT_CA_CERT=ca.pem":                        closed,
		"PACER_0_TLS_CLIENT_CA=ca.pem":                         closed,
		"PACER_0_CLIENT_AUTH=required":                         closed,
		"HAPROXY_0_SSL_VERIFY_CLIENT=on":                       closed,
		"PACER_0_MTLS=true":                                    closed,
		"PACER_0_CLIENT_CERT=required":                         closed,
		"PACER_0_CLIENTCA=ca.pem":                              closed,
		"PACER_0_CLIENT_CA=ca.pem & _VHOST=*":                  plain + " client-ca=ca.pem closed bad-label",
		"PACER_0_CLIENT_CA=ca.pem & PACER_0_TLS=passthrough":   "tcp-roundrobin client-ca=ca.pem closed bad-label",
		"PACER_0_CLIENT_CA=ca.pem & _MODE=tcp":                 "tcp-roundrobin client-ca=ca.pem closed bad-label",
		"PACER_0_CLIENT_CA=ca.pem & _MODE=tcp & _SSL_CERT=/a":  "tcp-roundrobin client-ca=ca.pem",
		"_SSL_CERT=/a.pem verify required ca-file /etc/ca.pem": plain + " client-ca=/etc/ca.pem",
		"_BIND_OPTIONS=verify required & PACER_0_CLIENT_CA=ca": plain + " client-ca=ca",
		"_BIND_OPTIONS=verify required":                        plain + " closed template-not-applied",
		"_BIND_OPTION=ca-file /ca verify required":             closed,
		"_BIND_OPTIONS=ca-file /ca verify none":                plain,

		"PACER_0_TASK_CA=ca.pem & PACER_0_TASK_NAME=Vault.Test.": plain + " tls{ca.pem vault.test }",
		"PACER_0_TASK_NAME=$HOST":                                plain + " tls{ x.test req.hdr(host),field(1,:)}",
		"PACER_0_TASK_NAME=$host & _MODE=tcp & _VHOST=":          "tcp-roundrobin tls{ ssl_fc_sni}",
		"PACER_0_TASK_NAME=a.test) verify none":                  closed,
		"PACER_0_TASK_CA=a b":                                    closed,
		server + "ssl ca-file /ca sni str(a.test) verifyhost b":  plain + " tls{/ca a.test }",
		server + "ssl verify required ca-file /ca verifyhost b":  plain + " tls{/ca b }",
		server + "ssl verify none ca-file /ca verifyhost b":      plain + " tls{ }",
		server + "ssl verify none sni ssl_fc_sni check-sni c":    plain + " tls{ c req.hdr(host),field(1,:)}",
		server + "ssl & PACER_0_TASK_CA=ca":                      plain + " tls{ca }",
		server + "check inter 5s rise 2":                         plain + " check=&{5s 3 2 0 false}",

		"PACER_0_COOKIE=id;secure ; SAMESITE = none;":                       plain + "-sticky cookie=id; Path=/; Secure; SameSite=None",
		"PACER_0_COOKIE=id; SameSite=None":                                  plain + " bad-label",
		"PACER_0_COOKIE=id; Path=/a\r\nX: y":                                plain + " bad-label",
		"PACER_0_COOKIE=id=7":                                               plain + " bad-label",
		"PACER_0_COOKIE=id & _STICKY=false":                                 plain + " bad-label",
		"_STICKY=true & " + sticky + "cookie S insert secure domain .a.b":   plain + "-sticky cookie=S; Path=/; Domain=.a.b; Secure",
		"_STICKY=true & " + sticky + "cookie JSESSIONID prefix":             plain + "-sticky needs-declared-backend",
		"_BACKEND_HEAD=cookie S insert":                                     plain,
		"_BACKEND_HEAD=cookie S insert & " + server + "cookie {serverName}": plain + "-sticky cookie=S; Path=/",

		"_BALANCE=URI":                                "http-hash balance-key=path",
		"_BALANCE=hdr(X-User)":                        "http-hash balance-key=header/x-user",
		"_BALANCE=url_param  userId":                  "http-hash balance-key=parameter/userId",
		"_BALANCE=uri depth 2":                        plain + " needs-declared-backend",
		"_BALANCE=uri & _BACKEND_HEAD=balance source": "http-source",

		server + "proto h2":                                   plain + " grpc= h2",
		server + "proto h2 & PACER_0_PROTOCOL=h1":             plain,
		"PACER_0_PROTOCOL=h2 & _MODE=tcp & _VHOST=":           "tcp-roundrobin bad-label",
		"_SSL_CERT=/a alpn h2,http/1.1 & _MODE=tcp & _VHOST=": "tcp-roundrobin grpc=",
		"PACER_0_TLS=passthrough & _REDIRECT_TO_HTTPS=true":   "tcp-roundrobin https-redirect=",
	} {
		a := hostedWith(t, strings.Split(labels, " & ")...)
		s := a.Services[0]
		words := []string{s.Profile.String()}
		for _, name := range s.Policies.Names() {
			value := s.Policies[name].Value
			if name == policy.Cookie.Name {
				_, value, _ = strings.Cut(policy.Cookie.Describe(s.Policies[name], policy.Request{}), "the cookie ")
			}
			words = append(words, string(name)+"="+value)
		}
		if s.TLSToTasks {
			words = append(words, fmt.Sprint("tls", s.Options.Identity))
		}
		if s.Options.HTTP2 {
			words = append(words, "h2")
		}
		if len(s.Tasks) > 0 && s.Tasks[0].Check != nil {
			words = append(words, fmt.Sprint("check=", s.Tasks[0].Check))
		}
		words = append(words, [...]string{"", "declared-only", "closed"}[s.Exposure], codes(s.UnlessDeclared), codes(a.Problems))
		equal(t, fmt.Sprintf("%q", labels), strings.Join(strings.Fields(strings.Join(words, " ")), " "), want)
	}
}

func TestNoAdviceUnderPassthroughIsRefused(t *testing.T) {
	for _, label := range []string{"_STICKY=true", "_USE_HSTS=true", "PACER_0_MAX_BODY=1MB", "_AUTH=a:ops:" + goodHash, "_BALANCE=uri"} {
		a := hostedWith(t, "PACER_0_TLS=passthrough", label)
		if advice := fmt.Sprint(a.Problems, a.Services[0].UnlessDeclared); strings.Contains(advice, "_MODE=http") || !strings.Contains(advice, "PACER_0_TLS") {
			t.Errorf("with %s, the advice is %s", label, advice)
		}
	}
}
