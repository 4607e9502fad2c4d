package main

import (
	"encoding/json"
	"strings"
	"testing"
)

const unpostedApp = `{"id": "shop", "labels": {"HAPROXY_GROUP": "external", "HAPROXY_0_VHOST": "shop.test"}}`

func TestLintShowsRoutesAndLabels(t *testing.T) {
	want := ran{stdout: `== -: /shop
Service shop_<port0> (http-roundrobin):
  served  host shop.test/
  served  port <port0>  # Marathon chooses the number, which must be among HAProxy's service ports
  served  app id /shop

Labels:
  HAPROXY_0_VHOST=shop.test  # routes these hosts to the port
  HAPROXY_GROUP=external     # names the load balancers that serve the app

Apps and pods: 1. Would be served: 1. Problems: 0.
`}
	if got := runPacer(t, unpostedApp, "lint", "-"); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestLintExitStatuses(t *testing.T) {
	t.Chdir(t.TempDir())
	with := func(label string) string { return strings.Replace(unpostedApp, "}}", ", "+label+"}}", 1) }
	save(t, "good", unpostedApp)
	save(t, "typo", with(`"HAPROXY_0_STICKY": "ture"`))
	save(t, "auth", with(`"HAPROXY_0_AUTH": "realm:ops:hunter2"`))
	save(t, "slip", with(`"HAPROXY_AUTH": "realm:ops:hunter2"`))
	save(t, "numbered", with(`"HAPROXY_0_AUTH": "realm:ops:hunter2", "HAPROXY_0_PORT": "10000"`))
	save(t, "clash", "["+unpostedApp+","+strings.Replace(unpostedApp, `"shop"`, `"other"`, 1)+"]")
	save(t, "covered", "["+with(`"HAPROXY_0_AUTH": "r:u:h"`)+","+strings.Replace(with(`"HAPROXY_0_PATH": "/api"`), `"shop"`, `"api"`, 1)+"]")
	save(t, "broken", "{\n,")
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"good good", 0, "Would be served: 2. Problems: 0."},
		{"typo good", 3, `[bad-label] HAPROXY_0_STICKY="ture"`},
		{"auth", 3, "declared backend shop_<port0>"},
		{"auth --ignore needs-declared-backend", 0, "left out  host shop.test/"},
		{"auth", 3, `the "id" line that "pacer explain" prints`},
		{"numbered", 3, `with the line "id 1`},
		{"slip --ignore unknown-label", 3, "looks like an access rule, so the app is not served"},
		{"clash", 3, "[route-clash]"},
		{"covered", 3, "left out  host shop.test/api"},
		{"good --group internal", 3, "not in the group internal"},
		{"good --strict-mode", 0, "It would not be served"},
		{"broken good", 3, "! broken: line 2, column 1:"},
		{"missing typo", 1, "Problems: 2."},
		{"", 2, "<file>"},
	} {
		got := runPacer(t, "", strings.Fields("lint "+c.args)...)
		if got.status != c.status || !strings.Contains(got.stdout+got.stderr, c.says) || strings.Contains(got.stdout, "hunter2") {
			t.Errorf("%s: got %+v, want %d and %q", c.args, got, c.status, c.says)
		}
	}

	var report struct{ Files []lintedFile }
	got := runPacer(t, "", "lint", "broken", "typo", "--output", "json")
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil || len(report.Files) != 2 || got.status != 3 ||
		report.Files[0].Error == "" || report.Files[1].Apps[0].Problems[0].Code != "bad-label" {
		t.Errorf("got %+v and %v", got, err)
	}
}
