package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

type ran struct {
	stdout, stderr string
	status         int
}

func runPacer(t *testing.T, stdin string, args ...string) ran {
	t.Helper()
	var stdout, stderr bytes.Buffer
	status := execute(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return ran{stdout.String(), stderr.String(), status}
}

const savedApp = `{
	"id": "/shop/web", "ports": [10000],
	"labels": {"HAPROXY_GROUP": "external", "HAPROXY_0_VHOST": "shop.example.com, bad;host", "PACER_0_WEIGHT": "3"},
	"tasks": [{"id": "web.1", "host": "127.0.0.2", "ports": [31000], "state": "TASK_RUNNING"}]
}`

func TestPlanReadsLikeADiff(t *testing.T) {
	got := runPacer(t, `{"apps": [`+savedApp+`]}`, "plan", "--marathon", "-")
	want := `+ add-backend    shop_web_10000                           # new service, in a dynamic backend (http-roundrobin)
+ add-server     shop_web_10000 127.0.0.2:31000 weight 3  # the task is ready for traffic
+ set-route      shop_web_10000 app id /shop/web          # new route
+ set-route      shop_web_10000 host shop.example.com/    # new route
+ set-route      shop_web_10000 port 10000                # new route

Problems:
! /shop/web [bad-label] `
	if !strings.HasPrefix(got.stdout, want) || !strings.HasSuffix(got.stdout, "\nPlan: 5 to add, 0 to change, 0 to remove; 1 problem.\n") || got.status != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestPlanSaysWhichPortsTheAppsNeed(t *testing.T) {
	const apps = `{"app": {"id": "/a", "ports": [10001, 3306, 10000, 10003, 10002], "labels": {"HAPROXY_GROUP": "external", "HAPROXY_1_BIND_ADDR": "::1"}}}`
	for _, c := range [][2]string{{"text", "--service-ports 3306,10000-10003\n"}, {"json", `"servicePorts": "3306,10000-10003"`}} {
		if got := runPacer(t, apps, "plan", "--marathon", "-", "--output", c[0]); !strings.Contains(got.stdout, c[1]) {
			t.Errorf("want %q in %+v", c[1], got)
		}
	}
}

func TestPlanSaysWhenTheAppsNeedPassthrough(t *testing.T) {
	for label, isNeeded := range map[string]bool{`, "PACER_0_TLS": "passthrough"`: true, "": false} {
		apps := `{"app": {"id": "/a", "ports": [10000], "labels": {"HAPROXY_GROUP": "external", "HAPROXY_0_VHOST": "a.test"` + label + `}}}`
		if got := runPacer(t, apps, "plan", "--marathon", "-"); strings.Contains(got.stdout, "--no-tls-passthrough=false") != isNeeded {
			t.Errorf("with the labels %s, got %+v", apps, got)
		}
	}
}

func TestEveryShapeOfSavedReplyGivesOnePlan(t *testing.T) {
	want := runPacer(t, `{"apps": [`+savedApp+`]}`, "plan", "--marathon", "-", "--output", "json")
	for _, reply := range []string{
		`{"app": ` + savedApp + `}`,
		`{"id": "/", "groups": [{"id": "/shop", "apps": [` + savedApp + `]}]}`,
		"\ufeff" + strings.ReplaceAll(`{"apps": [`+savedApp+`]}`, "\n", "\r\n"),
	} {
		if got := runPacer(t, reply, "plan", "--marathon", "-", "--output", "json"); got != want || !strings.Contains(got.stdout, `"held": []`) {
			t.Errorf("%.30q gave %+v", reply, got)
		}
	}
}

func TestExitStatuses(t *testing.T) {
	dir := t.TempDir()
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	config := func(args ...string) []string {
		return append([]string{"config", "--out", dir, "--haproxy-version"}, args...)
	}
	for _, test := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"version"}, 0, "pacer "},
		{[]string{"plan", "--marathon", "-", "--check"}, 3, "Plan:"},
		{[]string{"plan", "--marathon", "-", "--check", "--group", "internal"}, 0, "nothing to do"},
		{[]string{"--version"}, 0, "pacer "},
		{nil, 2, "Commands:"},
		{[]string{"help"}, 0, "Commands:"},
		{[]string{"help", "help"}, 0, "Commands:"},
		{[]string{"help", "zk", "probe"}, 0, "--require"},
		{[]string{"help", "confg"}, 2, `did you mean "config"?`},
		{[]string{"plan", "--chek"}, 2, `see "pacer help plan"`},
		{[]string{"explain", "/a", "--haproxy", "/a.sock", "--sidecar", plain.URL}, 2, "--haproxy would have no effect"},
		{[]string{"config", "--out", dir}, 2, "--haproxy-version is missing"},
		{[]string{"plan"}, 2, "--marathon is missing"},
		{[]string{"plan", "--marathon", "localhost:8080"}, 1, "begins with http://"},
		{[]string{"plan", "--marathon", "-", "--guard-percent", "101"}, 2, "0 to 100"},
		{[]string{"plan", "http://user:hunter2@127.0.0.1"}, 2, "user:***@"},
		{[]string{"reconcile", "--marathon", "-"}, 2, "--haproxy is missing"},
		{[]string{"reconcile", "--marathon", "-", "--haproxy", filepath.Join(dir, "no.sock")}, 1, "there is no socket"},
		{[]string{"run", "--marathon", "-", "--haproxy", "/a"}, 2, "live Marathon"},
		{config("2.4"), 2, "2.6 or later"},
		{config("3.4", "--http-port", "10001"), 2, "share port 10001"},
		{config("3.4", "--service-ports", "20-10"), 2, "backwards"},
		{config("3.4", "--bind", "localhost"), 2, "not an IP address"},
		{config("3.4", "--socket", "/a'b"), 2, "no quote"},
		{config("3.4", "--spare-profile", "web=3"), 2, "http-leastconn"},
		{config(" v3.2.4-1 ", "--service-ports", "10000 - 10010"), 0, "haproxy -f"},
		{config("3.4"), 1, "use --force"},
		{config("3.4", "--force"), 0, "haproxy -f"},
	} {
		if got := runPacer(t, `{"app": `+savedApp+`}`, test.args...); got.status != test.status || !strings.Contains(got.stdout+got.stderr, test.says) {
			t.Errorf("%q: got %+v, want %d and %q", test.args, got, test.status, test.says)
		}
	}
}

func TestTheWrongSchemeGetsTheRightOne(t *testing.T) {
	// answering returns a server that speaks no HTTP. It sends its bytes, and closes the connection.
	answering := func(reply string) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = conn.Write([]byte(reply))
				conn.Close()
			}
		}))
	}
	secure := httptest.NewUnstartedServer(http.NotFoundHandler())
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	for name, c := range map[string]struct {
		server       *httptest.Server
		wrong, right string
	}{
		"plain":                {httptest.NewServer(http.NotFoundHandler()), "https://", "http://"},
		"TLS that sends 400":   {secure, "http://", "https://"},
		"TLS that sends alert": {answering("\x15\x03\x03\x00\x02\x02\x50"), "http://", "https://"},
		"TLS that just closes": {answering(""), "http://", "https://"},
	} {
		t.Cleanup(c.server.Close)
		for _, command := range []string{"plan --marathon", "plan --marathon - --haproxy", "status --sidecar"} {
			got := runPacer(t, `{"apps": []}`, append(strings.Fields(command), c.wrong+c.server.Listener.Addr().String())...)
			if got.status != 1 || !strings.Contains(got.stderr, " "+c.right) || !strings.Contains(got.stderr, "TLS") || strings.Contains(got.stderr, "server gave") {
				t.Errorf("%s, %s: got %+v", name, command, got)
			}
		}
	}
}

func TestExplainGivesEachBackendItsOwnLabels(t *testing.T) {
	got := runPacer(t, `{"app": {"id": "/a", "ports": [10000, 10001], "labels": {
		"HAPROXY_GROUP": "external", "HAPROXY_0_BALANCE": "first",
		"HAPROXY_1_MODE": "http", "HAPROXY_1_AUTH": "r:u:h", "HAPROXY_1_HTTP_FRONTEND_ACL_WITH_AUTH": "x"}}}`, "explain", "/a", "--marathon", "-")
	want := `backend a_10000 from pacer-tcp-roundrobin
    # Add what "HAPROXY_0_BALANCE" does.

userlist a_10001
    # Nobody gets in until you put the hash from the _AUTH label in the next line, and take off its #.
    # user u password HASH

backend a_10001 from pacer-http-roundrobin
    # The id says that this backend enforces HAPROXY_1_AUTH, HAPROXY_1_HTTP_FRONTEND_ACL_WITH_AUTH. A changed rule needs a new id.
    id 1475666328
    http-request auth realm "r" unless { http_auth(a_10001) }
    # Add what "HAPROXY_1_HTTP_FRONTEND_ACL_WITH_AUTH" does.
    # The next line turns every client away. Remove it once the app's access rules are above.
    http-request deny
`
	if !strings.Contains(got.stdout, want) {
		t.Errorf("got %+v", got)
	}
}

func TestExplainPrintsTheUserAndNeverTheHash(t *testing.T) {
	for value, user := range map[string]string{
		"Staff only : ops@a.test :hunter2\r\n": "ops@a.test", "r:ops:$6$salt$hunter2": "ops",
		"ops:hunter2": "NAME", "ops:hunter2:": "NAME", "r:ops:hunter2:x": "NAME", "r:$6$hunter2:ops": "NAME", "hunter2\"\n:a\nhunter2:x": "NAME",
	} {
		app := fmt.Sprintf(`{"app": {"id": "/a", "ports": [10000], "labels": {"HAPROXY_GROUP": "external", "HAPROXY_0_MODE": "http", "HAPROXY_0_AUTH": %q}}}`, value)
		for _, output := range []string{"text", "json"} {
			got := runPacer(t, app, "explain", "/a", "--marathon", "-", "--output", output)
			if !strings.Contains(got.stdout, "# user "+user+" password HASH") || strings.Contains(got.stdout+got.stderr, "hunter2") {
				t.Errorf("%q: got %+v", value, got)
			}
		}
	}
}

func TestAPasswordWithNoSchemeIsNotPrinted(t *testing.T) {
	const address = "ops:hunter2@127.0.0.1:1"
	for _, args := range [][]string{
		{"plan", "--marathon", address},
		{"doctor", "--marathon", "-", "--haproxy", address},
		{"plan", "--marathon", "-", "--zk", address},
		{"plan", "--marathon", "-", "--bamboo", address},
		{"zk", "probe", address},
	} {
		if got := runPacer(t, `{"apps": []}`, args...); got.status != 2 || strings.Contains(got.stdout+got.stderr, "hunter2") {
			t.Errorf("%q: got %+v", args, got)
		}
	}
}

func TestFlagsComeFromTheEnvironment(t *testing.T) {
	t.Setenv("PACER_MARATHON", "-")
	t.Setenv("PACER_GROUP", "internal, external")
	t.Setenv("PACER_OUTPUT", "json")
	if got := runPacer(t, `{"app": `+savedApp+`}`, "plan"); !strings.Contains(got.stdout, `"op": "add-server"`) {
		t.Errorf("got %+v", got)
	}
}

func TestEveryCommandHasAnExampleAndEveryFlagIsInTheReference(t *testing.T) {
	reference, err := os.ReadFile("../../docs/reference.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range kong.Must(&commandLine{}).Model.Leaves(true) {
		help := runPacer(t, "", append(strings.Fields(command.Path()), "--help")...)
		if help.status != 0 || !strings.Contains(help.stdout, "Example") {
			t.Errorf("%s --help: %+v", command.Path(), help)
		}
		for _, flag := range slices.Concat(command.AllFlags(true)...) {
			if flag.Name != "help" && !bytes.Contains(reference, []byte("`--"+flag.Name+"`")) {
				t.Errorf("docs/reference.md lacks --%s", flag.Name)
			}
		}
	}
}

func TestPublicSamples(t *testing.T) {
	const samples = "../../../shared/samples/marathon"
	if _, err := os.Stat(samples); err != nil {
		t.Skip("the public samples are not beside the checkout")
	}
	for _, test := range []struct{ file, group, service, profile, servers string }{
		{"v0.7.5-apps-staging-task.json", "*", "", "", ""},
		{"v0.7.5-app-host-healthy.json", "*", "", "", "10_141_141_10_31045 10_141_141_10_31234"},
		{"v1.5-apps-bridge-vhost.json", "external", "pywebserver_10101", "http-roundrobin", "10_0_2_148_1565"},
		{"v0.14-apps-bluegreen.json", "external", "nginx_10000", "http-roundrobin-httpchk", "10_0_1_147_25724 10_0_6_25_16916 10_0_6_25_23336 10_0_6_25_31184(parked)"},
		{"v1.5-apps-bridge-mesos-http.json", "external", "nginx_10000", "tcp-roundrobin", "10_0_6_25_16916 10_0_6_25_23336 10_0_6_25_31184"},
	} {
		var plan report
		got := runPacer(t, "", "plan", "--marathon", filepath.Join(samples, test.file), "--group", test.group, "--output", "json")
		if err := json.Unmarshal([]byte(got.stdout), &plan); err != nil {
			t.Fatalf("%s: %+v", test.file, got)
		}
		var servers []string
		for _, op := range plan.Operations {
			switch {
			case op.Op == "add-backend" && test.service != "" && (op.Service != test.service || !strings.Contains(op.Reason, fmt.Sprintf("(%s)", test.profile))):
				t.Errorf("%s: %+v", test.file, op)
			case op.Op == "add-server" && strings.Contains(op.Reason, "is moving"):
				servers = append(servers, op.Server+"(parked)")
			case op.Op == "add-server":
				servers = append(servers, op.Server)
			}
		}
		if got := strings.Join(servers, " "); got != test.servers {
			t.Errorf("%s: got %s, want %s", test.file, got, test.servers)
		}
	}
}
