package marathon

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// labelled reads an app in the group with the given ports and checks. Each label is "KEY=value",
// and a key that begins with "_" is one of port 0.
func labelled(t testing.TB, options Options, fields string, labels ...string) app.App {
	t.Helper()
	all := map[string]string{"HAPROXY_GROUP": "external"}
	for _, l := range labels {
		key, value, _ := strings.Cut(l, "=")
		if strings.HasPrefix(key, "_") {
			key = "HAPROXY_0" + key
		}
		all[key] = value
	}
	encoded, err := json.Marshal(all)
	if err != nil {
		t.Fatal(err)
	}
	return readSaved(t, fmt.Sprintf(`{"app":{"id":"/a","instances":4,"labels":%s,%s,"tasks":[{"id":"t","host":"127.0.0.2","ports":[31000,31001],
		"ipAddresses":[{"ipAddress":"127.9.0.1"}],"state":"TASK_RUNNING"}]}}`, encoded, fields), options)[0]
}

const onePort = `"ports":[80]`

// outline gives each service's name, profile, routes and exposure, then the codes of all problems.
func outline(app app.App) string {
	var parts []string
	for _, s := range app.Services {
		parts = append(parts, fmt.Sprint(s.Name, " ", s.Profile, " ", s.Routes), [...]string{"", "declared-only", "closed"}[s.Exposure], codes(s.UnlessDeclared))
	}
	return strings.Join(strings.Fields(strings.Join(append(parts, codes(app.Problems)), " ")), " ")
}

func TestLabels(t *testing.T) {
	const (
		plain     = "a_80 tcp-roundrobin [port 80]"
		hosted    = "a_80 http-roundrobin [host x.test/ port 80 app id /a]"
		hostless  = "a_80 http-roundrobin [port 80 app id /a] bad-label"
		closed503 = "a_80 tcp-roundrobin [port 80] closed bad-label"
		closed    = "a_80 tcp-roundrobin [] closed bad-label"
		needs     = " needs-declared-backend"
		left      = " template-not-applied"
		guarded   = " declared-only" + needs
		vhost     = "_VHOST=x.test|"
		server    = "_BACKEND_SERVER_OPTIONS=server {serverName} {host_ipv4}:{port}"
	)
	for labels, want := range map[string]string{
		"OTHER=1":                                  plain,
		"HAPROXY_GROUP=internal,external":          plain,
		"HAPROXY_GROUP=internal|_VHOST=;|_TYPO=1":  "",
		"HAPROXY_GROUP=*":                          "",
		"HAPROXY_GROUP=internal, external":         closed,
		"HAPROXY_GROUP=External":                   closed,
		"HAPROXY_GROUP=internal|_GROUP=external":   plain,
		"_GROUP=internal":                          "",
		"HAPROXY_GROUP=|haproxy_group=external":    "unknown-label",
		"_ENABLED=YES":                             plain,
		"_ENABLED= False":                          "",
		"_ENABLED=1":                               closed,
		"_ENABLED=true ":                           closed,
		"_ENABLED=maybe":                           closed,
		"_VHOST=X.test, x.test,":                   hosted,
		"_VHOST=x.test,y.test; shutdown":           hosted + " bad-label",
		"_VHOST=x.test y.test":                     "a_80 http-roundrobin [host x.test/ host y.test/ port 80 app id /a]",
		"_VHOST=x.test *":                          hostless,
		vhost + "_PATH=-m beg -i /a":               "a_80 http-roundrobin [host x.test/a port 80 app id /a]",
		vhost + "_PATH=-m end /a":                  hostless,
		"_VHOST=x.test\ny.test":                    hostless,
		"_VHOST=*.x.test,*,x.test:81":              "a_80 http-roundrobin [host *.x.test/ host */ host x.test:81/ port 80 app id /a]",
		vhost + "_PATH=-i /a  /B":                  "a_80 http-roundrobin [host x.test/a host x.test/b port 80 app id /a]",
		vhost + "_PATH=/a b<<":                     "a_80 http-roundrobin [host x.test/a port 80 app id /a] bad-label",
		vhost + "_PATH=api":                        hostless,
		vhost + "_PATH= ":                          hostless,
		vhost + "_PATH=-i":                         hostless,
		vhost + "_PATH=-f /etc/paths":              hostless,
		vhost + "_PATH=/a\n/":                      hostless,
		vhost + "_PATH=":                           hosted,
		"_PATH=/a":                                 plain + " bad-label",
		vhost + "_MODE= TCP":                       plain + " bad-label",
		vhost + "_MODE=udp":                        hosted + " bad-label",
		"_MODE=http|_STICKY=on|_BALANCE=LeastConn": "a_80 http-leastconn-sticky [port 80 app id /a]",
		"_STICKY=true":                             plain + " bad-label",
		"_STICKY=false":                            plain,
		"_BALANCE=first":                           plain + needs,
		"_BALANCE=uri":                             plain + " bad-label",
		"_PORT= 81":                                "a_81 tcp-roundrobin [port 81]",
		"_PORT=65536":                              "a_80 tcp-roundrobin [] bad-label",
		"_BIND_ADDR=127.0.0.9":                     "a_80 tcp-roundrobin [port 127.0.0.9:80]",
		"_BIND_ADDR=*":                             plain,
		"_BIND_ADDR=localhost":                     closed503,
		"_SSL_CERT=/etc/a.pem":                     "a_80 tcp-roundrobin [port 80 (TLS)]",
		"_BACKEND_NETWORK_ALLOWED_ACL=10.0.0.0/33": closed503,
		"_BACKEND_NETWORK_ALLOWED_ACL=::1 office":  closed503,
		"_BACKEND_NETWORK_ALLOWED_ACL= ":           closed503,

		vhost + "_AUTH=realm:user:hash":                                                           hosted + guarded,
		vhost + "_HTTP_FRONTEND_ACL=":                                                             "a_80 http-roundrobin [host x.test/ (HTTPS only) port 80 app id /a]",
		"_BIND_OPTIONS=tfo maxconn 5":                                                             plain + left,
		"_BIND_OPTIONS=ssl crt /a.pem":                                                            "a_80 tcp-roundrobin [port 80 (TLS)]",
		"_BIND_OPTIONS=ssl crt /a.pem verify required":                                            "a_80 tcp-roundrobin [] closed" + left,
		"_BACKEND_HEAD=\nbackend {backend}\n  timeout server 1":                                   plain,
		"_BACKEND_HEAD=\nbackend {backend}\n  timeout queue 1":                                    plain + needs,
		"_BACKEND_HEAD=backend {backend}\r\n http-request deny":                                   plain + guarded,
		`_BACKEND_HEAD=backend {backend}\n http-request deny`:                                     plain + guarded,
		"_FRONTEND_HEAD=frontend {backend}\n bind {bindAddr}:{servicePort}{sslCert}{bindOptions}": plain,
		"_FRONTEND_HEAD=frontend {backend}\n bind :81 ssl":                                        "a_80 tcp-roundrobin [port 81 (TLS)]",
		"_FRONTEND_HEAD=frontend {backend}\n bind 127.0.0.1:80":                                   "a_80 tcp-roundrobin []" + guarded + left,
		"_MAP_HTTP_FRONTEND_ACL=x":                                                                plain + " bad-label",
		vhost + "_HTTP_BACKEND_PROXYPASS_PATH=/v[0-9]":                                            hosted + needs,

		server + "{otherOptions} ssl verify none": plain,
		server + " ssl":                                   plain + " closed" + left,
		server + " send-proxy-v2":                         plain,
		server + " send-proxy-v2-ssl":                     plain + " closed" + left,
		server + " disabled":                              plain + guarded + left,
		server + " maxqueue 5":                            plain + left,
		"_BACKEND_SERVER_OPTIONS=server a {host}:8443":    plain,
		"_BACKEND_SERVER_OPTIONS=server a 127.0.0.9:8443": plain + guarded + " upstream-not-allowed",
		"_BACKEND_SERVER_OPTIONS=":                        plain + guarded + left,

		"_SSL_CERT= /a.pem\n":                                "a_80 tcp-roundrobin [port 80 (TLS)]",
		"_SSL_CERT=/a.pem crt /b.pem npn h2":                 "a_80 tcp-roundrobin [port 80 (TLS)]" + left,
		"_SSL_CERT=/a.pem verify required":                   "a_80 tcp-roundrobin [] closed" + left,
		"_BALANCE=roundrobin\r\n":                            plain,
		"_BALANCE=source\n tcp-request content reject":       plain + guarded,
		"_MODE=tcp\n tcp-request content reject":             plain + guarded + " bad-label",
		vhost + "_HTTP_BACKEND_REDIR=/a\n http-request deny": hosted + guarded + " bad-label",

		vhost + "PACER_0_TLS=Passthrough":             "a_80 tcp-roundrobin [host x.test/ (TLS passthrough) port 80]",
		vhost + "PACER_0_TLS=passthru":                plain + " bad-label",
		vhost + "PACER_0_TLS=passthrough|_PATH=/a":    plain + " bad-label",
		vhost + "PACER_0_TLS=passthrough|_SSL_CERT=a": "a_80 tcp-roundrobin [host x.test/ (TLS passthrough)] bad-label",

		"HAPROXY_DEPLOYMENT_GROUP=shop/b|_MODE=http": "shop_b_80 http-roundrobin [port 80 app id /shop/b]",
		"HAPROXY_DEPLOYMENT_GROUP=-b":                closed503,
		"HAPROXY_DEPLOYMENT_GROUP=b;c":               closed503,
		"PACER_SHARE=10":                             plain + " bad-label",
		"PACER_0_WEIGHT=257":                         plain + " bad-label",
		"PACER_0_SLOWSTART=30":                       plain + " bad-label",
		"PACER_0_SERVER_TIMEOUT=1m":                  plain,
		"PACER_0_TUNNEL_TIMEOUT=61m":                 "a_80 tcp-roundrobin-1d [port 80]",
		"PACER_0_TUNNEL_TIMEOUT=25h":                 "a_80 tcp-roundrobin-24d [port 80]",
		"PACER_0_MAXCONN=many":                       plain + " bad-label",
		"PACER_0_PROTOCOL=h2":                        plain + " bad-label",
		"PACER_0_SEND_PROXY=true":                    closed503,
		vhost + "PACER_0_CHECK_HOST=a/b":             hosted + " bad-label",
		"HAPROXY_1_VHOST=x.test":                     plain + " bad-label",
		"HAPROXY_VHOST=x.test":                       plain + " unknown-label",
		"HAPROXY_{n}_VHOST=x.test":                   plain + " unknown-label",
		"HAPROXY_00_VHOST=x.test":                    plain + " unknown-label",
	} {
		equal(t, fmt.Sprintf("%q", labels), outline(labelled(t, Options{}, onePort, strings.Split(labels, "|")...)), want)
	}
}

func TestLabelValues(t *testing.T) {
	a := labelled(t, Options{}, onePort, "_VHOST=x.test", "_PATH=/a", "_BACKEND_WEIGHT=0", "_REDIRECT_TO_HTTPS=1", "_USE_HSTS=True ",
		"_BACKEND_NETWORK_ALLOWED_ACL=10.1.2.3/8, ::1\t192.168.0.0/255.255.0.0 ::ffff:10.0.0.0/104",
		"_HTTP_BACKEND_PROXYPASS_PATH=/a", "_HTTP_BACKEND_REVPROXY_PATH=/a/", "_HTTP_BACKEND_REDIR=/a/home",
		"PACER_0_WEIGHT=0", "PACER_0_SLOWSTART=30 S", "PACER_0_SERVER_TIMEOUT=1m", "PACER_0_TUNNEL_TIMEOUT=2d",
		"PACER_0_ZK_PATH=/services/a/", "PACER_0_PROBE=ZooKeeper", "PACER_SHARE=5", "HAPROXY_DEPLOYMENT_GROUP=/a",
		"HAPROXY_DEPLOYMENT_NEW_INSTANCES=0", "HAPROXY_DEPLOYMENT_TARGET_INSTANCES=3", "HAPROXY_DEPLOYMENT_STARTED_AT=2020-01-02 03:04:05+01:00")
	got := a.Services[0]
	got.Routes, got.Rules = nil, app.AccessRules{}
	equal(t, "problems", a.Problems, nil)
	equal(t, "service", got, app.Service{
		Name: "a_80", Profile: app.Profile{Mode: app.HTTP, Balance: app.RoundRobin}, Priority: 1,
		Policies: policy.Settings{
			"allow":          {Members: []string{"00000000000000000000000000000001", "00000000000000000000FFFF0A", "00000000000000000000FFFFC0A8"}},
			"https-redirect": {}, "hsts": {}, "strip-prefix": {Value: "/a"}, "location-prefix": {Value: "/a"},
			"root-redirect": {Value: "/a/home", Members: []string{"x.test/"}}, "server-timeout": {Value: "60000"}, "tunnel-timeout": {Value: "172800000"},
		},
		SlowStart: 30 * time.Second, Registry: "/services/a", ProbeZooKeeper: true,
		Deployment: &app.Deployment{StartedAt: time.Date(2020, 1, 2, 2, 4, 5, 0, time.UTC), Instances: 4, Stepwise: true, TargetInstances: 3, Share: new(5), DefinedShare: new(5)},
		Tasks:      []app.Task{{ID: "t", Host: "127.0.0.2", Addr: netip.MustParseAddrPort("127.0.0.2:31000"), State: app.Serving}},
	})
}

func TestBadLivenessLabelsAddNoTask(t *testing.T) {
	for _, l := range []string{"PACER_0_ZK_PATH=services", "PACER_0_ZK_PATH=/a//b", "PACER_0_PROBE=ruok"} {
		equal(t, l, states(t, labelled(t, Options{}, onePort, l)), "t=unknown")
	}
}

func TestSeveralPorts(t *testing.T) {
	const two = `"ports":[81,80]`
	equal(t, "app id", outline(labelled(t, Options{}, two, "_MODE=http", "HAPROXY_1_MODE=http")),
		"a_81 http-roundrobin [port 81] a_80 http-roundrobin [port 80 app id /a]")
	equal(t, "strict", outline(labelled(t, Options{Strict: true}, two, "HAPROXY_1_ENABLED=t")), "a_80 tcp-roundrobin [port 80]")
	equal(t, "clash", outline(labelled(t, Options{}, two, "_PORT=80")), "a_80 tcp-roundrobin [port 80] port-clash")
	equal(t, "UDP", servers(labelled(t, Options{}, `"portDefinitions":[{"port":53,"protocol":"udp"},{"port":54,"protocol":"udp,tcp"}]`)), []string{"a_54 127.0.0.2:31001"})
}

func TestSecretsStayOut(t *testing.T) {
	app := labelled(t, Options{}, onePort+`,"env":{"DB":"hunter2"}`, "_AUTH=r:u:hunter2", "HAPROXY_7_AUTH=hunter2", "haproxy_0_auth=hunter2", "_USERLIST_HEAD=hunter2", "TOKEN=hunter2",
		"_BALANCE=source\n stats auth u:hunter2", "_MODE=http\n stats auth u:hunter2")
	if text := fmt.Sprintf("%+v", app); strings.Contains(text, "hunter2") || len(app.Labels) != 7 {
		t.Error(text)
	}
}

func TestEnvironmentStandsInOnlyWhereThereAreNoLabels(t *testing.T) {
	for fields, want := range map[string]string{
		`"env":{"HAPROXY_GROUP":"external"}`:                                                        "a_80 tcp-roundrobin [port 80]",
		`"env":{"HAPROXY_GROUP":"external"},"labels":{}`:                                            "",
		`"env":{"HAPROXY_GROUP":"external"},"versionInfo":{}`:                                       "",
		`"env":{"HAPROXY_GROUP":"external","HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL":{"secret":"s"}}`: "a_80 tcp-roundrobin [port 80] closed bad-label",
	} {
		equal(t, fields, outline(readSaved(t, `{"app":{"id":"/a","ports":[80],`+fields+`}}`, Options{})[0]), want)
	}
}

func TestModeAndChecks(t *testing.T) {
	const (
		host    = `"ports":[80,81]`
		bridge  = `"networks":[{"mode":"container/bridge"}],"container":{"portMappings":[{"containerPort":8,"servicePort":80},{"containerPort":9,"servicePort":81}]}`
		overlay = `"networks":[{}],"container":{"portMappings":[{"containerPort":8,"servicePort":80},{"containerPort":9,"servicePort":81}]}`
		index   = "_BACKEND_HEALTHCHECK_PORT_INDEX=1"
	)
	for _, c := range []struct{ ports, check, label, want string }{
		{host, `{"path":"up","intervalSeconds":2,"maxConsecutiveFailures":0}`, "", "http /up &{2s 1 0 0 false}"},
		{host, `{"protocol":"HTTP"}`, "_MODE=tcp", "tcp  &{1m0s 4 0 0 false}"},
		{host, `{"protocol":"MESOS_HTTP"}`, "", "tcp  &{1m0s 4 0 0 false}"},
		{host, `{"protocol":"MESOS_HTTPS"}`, "_MODE=http", "http / &{1m0s 4 0 0 true}"},
		{host, `{"protocol":"TCP"}`, "_MODE=http", "http  &{1m0s 4 0 0 false}"},
		{host, `{"protocol":"COMMAND","portIndex":0}`, "", "tcp  <nil>"},
		{host, `{"portIndex":1}`, "", "tcp  <nil>"},
		{host, `{"path":"/a b"}`, "", "http  &{1m0s 4 0 0 false}"},
		{host, `{"port":99}`, "", "http / &{1m0s 4 0 99 false}"},
		{host, `{"protocol":"MESOS_HTTP","portIndex":1}`, index, "http / &{1m0s 4 0 31001 false}"},
		{`"ports":[81,80]`, `{"portIndex":1}`, index, "http / &{1m0s 4 0 0 false}"},
		{bridge, `{"protocol":"MESOS_TCP","port":99}`, "", "tcp  <nil>"},
		{bridge, `{"protocol":"MESOS_TCP","port":9}`, "", "tcp  &{1m0s 4 0 31001 false}"},
		{overlay, `{"protocol":"MESOS_TCP","port":99}`, "", "tcp  <nil>"},
		{overlay, `{"protocol":"MESOS_TCP","port":9}`, "", "tcp  &{1m0s 4 0 9 false}"},
	} {
		s := labelled(t, Options{}, c.ports+`,"healthChecks":[`+c.check+`]`, c.label).Services[0]
		equal(t, fmt.Sprint(c), fmt.Sprintf("%s %s %v", s.Profile.Mode, s.CheckPath, s.Tasks[0].Check), c.want)
		equal(t, "HTTP check", s.Profile.HTTPCheck, s.CheckPath != "")
	}
}
