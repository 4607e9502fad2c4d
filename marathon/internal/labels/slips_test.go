package labels

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// closedPorts reads an app with a host on each of two ports, and returns the positions of the closed ones.
func closedPorts(labels string) (closed string, a app.App) {
	a = labelled(strings.Split("_VHOST=x.test|HAPROXY_1_VHOST=y.test|"+labels, "|")...)
	for n, s := range a.Services {
		if s.Exposure == app.Closed {
			closed += fmt.Sprint(n)
		}
	}
	return closed, a
}

func TestASlipInAnAccessRuleClosesItsPorts(t *testing.T) {
	const auth = "=r:u:hunter2"
	for want, all := range map[string][]string{
		"01": {
			"HAPROXY_AUTH" + auth, "HAPROXY_2_AUTH" + auth, "HAPROXY_{n}_AUTH" + auth, "HAPROXY_O_AUTH" + auth, "haproxy.auth" + auth,
			"HAPROXY_99999999999999999999_AUTH" + auth, "HAPORXY_AUTH" + auth,
			"HAPROXY_BACKEND_NETWORK_ALLOWED_ACL=::1", "HAPROXY_REDIRECT_TO_HTTPS=true", "HAPROXY_SSL_CERT=/a.pem", "HAPROXY_ENABLED=false",
			"HAPROXY_BACKEND_HEAD=http-request auth realm hunter2", "HAPROXY_BIND_OPTIONS=verify required",
			"HAPROXY_HTTP_FRONTEND_ACL=use_backend {backend} if { src ::1 }",
			"HAPROXY_BACKEND_SERVER_OPTIONS=server a {host_ipv4}:{port} ssl verify none",
		},
		"0": {
			"_auth" + auth, "_AUTH " + auth, "_AUHT" + auth, "_ATH" + auth, "_OUHT" + auth, "_\u0410UTH" + auth, "HAPROXY_00_AUTH" + auth, "HAPROXY0_AUTH" + auth,
			"HAPROXY-0-AUTH" + auth, "HAPROXY_AUTH_0" + auth, "PACER_0_AUTH" + auth, "HA_PROXY_0_AUTH" + auth, "PROXY_0_AUTH" + auth,
			"_BACKEND_NETWORK_ALLOWD_ACLS=::1", "_REDIRECT_HTTPS=true", "_BIND_ADR=127.0.0.1", "_USERLIST_HAED=userlist a", "_SEND_PROXY=v2",
			"_REDIRECT_TO_HTTPS=ture", "_REDIRECT_TO_HTTPS=flase", `_REDIRECT_TO_HTTPS="true"`, "_AUTH=r:u:old|_auth" + auth,
		},
		"1": {"HAPROXY_1_auth" + auth, "HAPROXY_1_ENABLE=false", "HAPROXY_1_GRUOP=internal", "_AUTH" + auth + "|HAPROXY_2_AUTH" + auth},
	} {
		for _, labels := range all {
			got, a := closedPorts(labels)
			equal(t, labels, got+" "+codes(a.Problems), want+" bad-label")
			if strings.Contains(fmt.Sprintf("%+v", a), "hunter2") {
				t.Errorf("%s: the secret is in %+v", labels, a)
			}
			if slices.ContainsFunc(a.Services, func(s app.Service) bool { return len(s.Routes) == 0 }) {
				t.Errorf("%s: a port has lost its routes, so a neighbour would get its requests", labels)
			}
		}
	}
}

func TestOtherStrayLabelsCloseNothing(t *testing.T) {
	for _, labels := range []string{
		"HAPROXY_PATH=/a", "HAPROXY_2_PATH=/a:b", "_PAHT=/a", "_PATHS=/a", "_ATH=/a", "_AUTHOR=me", "_SSL_PORT=443", "HAPROXY_VHOST=z.test",
		"PROXY_AUTH=u:p", "PACKER_AUTH=u:p", "AUTH=u:p", "DCOS_SERVICE_SCHEME=https", "traefik.frontend.auth.basic=u:p",
		"HAPROXY_AUTH=", "HAPROXY_REDIRECT_TO_HTTPS=false", "HAPROXY_BIND_ADDR=0.0.0.0", "_ENABLE=true", "_GRUOP=external", "HAPROXY_GROUPS=internal",
		"HAPROXY_2_ENABLED=false", "HAPROXY_2_GROUP=internal", "_USE_HSTS=ture", "_STICKY=ture", "_MODE=tcp|_REDIRECT_TO_HTTPS=ture",
		"_REDIRECT_TO_HTTPS=true|HAPROXY_1_REDIRECT_TO_HTTPS=true|HAPROXY_2_REDIRECT_TO_HTTPS=true",
		"HAPROXY_BACKEND_HEAD=backend {backend}\n mode tcp\n timeout queue 1s",
		"HAPROXY_HTTP_FRONTEND_ACL=acl ws hdr(Upgrade) -i websocket\nuse_backend {backend} if ws",
	} {
		got, _ := closedPorts(labels)
		equal(t, labels, got, "")
	}
}

// A label that cannot restrict access must not be taken for one that does, however its {n} is wrong.
func TestNoOtherLabelPassesForAnAccessRule(t *testing.T) {
	restricting := []string{
		policy.Allow.Label, labelCertificate, policy.HTTPSRedirect.Label, labelSendProxy, labelBindAddr, labelEnabled, labelPortGroup,
		labelAuth, labelUsers, policy.RateLimit.Label, policy.MaxBody.Label, policy.Maintenance.Label, policy.RequestHeaders.Label,
		policy.ClientCA.Label, labelTaskCA, labelTaskName,
	}
	for name, spec := range labelTable {
		if spec.text == accessText || spec.text == templateText || slices.Contains(restricting, name) {
			continue
		}
		for _, key := range []string{strings.Replace(name, "{n}_", "", 1), strings.Replace(name, "{n}", "7", 1), strings.ToLower(strings.Replace(name, "{n}", "0", 1))} {
			if key != labelGroup && key != labelDeployment {
				got, _ := closedPorts(key + "=/a:b")
				equal(t, key, got, "")
			}
		}
	}
}
