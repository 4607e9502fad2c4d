package dataplane_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/dataplane"
	"github.com/pacer/pacer/reconcile/haproxy"
)

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.AddrPort{}), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestReadAll(t *testing.T) {
	s := newScript(t, "3.2.0", `GET stats/native => 200 {"stats":[
		{"type":"server","backend_name":"web_80","name":"up","stats":{"sid":1,"status":"UP 1/3","addr":"127.0.0.2:80","weight":5}},
		{"type":"server","backend_name":"web_80","name":"ramping","stats":{"sid":2,"status":"UP","weight":1,"throttle":20}},
		{"type":"server","backend_name":"web_80","name":"off","stats":{"sid":3,"status":"MAINT","weight":0}},
		{"type":"backend","name":"web_80","stats":{"mode":"http","algo":"roundrobin","status":"UP","cookie":"id"}},
		{"type":"backend","name":"new_81","stats":{"mode":"tcp","algo":"unknown","status":"UP (UNPUB)"}},
		{"type":"frontend","name":"http","stats":{}}]}`,
		listMaps, "GET "+entries+` => 200 [{"key":"k","value":"first"},{"key":"k","value":"second"}]`, "GET "+list+` => 200 [{"file":"c"},{"file":"d","ssl_bind_config":"verify optional ca-file a","sni_filter":["x.test"]}]`,
		`GET ssl_ca_files => 200 [{"storage_name":"a","count":"2 certificate(s)"}]`)
	state, err := s.session().Read(t.Context(), haproxy.Query{All: true})
	wantError(t, err, "")
	same(t, "backends", state.Backends, map[string]haproxy.Backend{
		"new_81": {Mode: app.TCP, Unpublished: true, LacksCookie: true},
		"web_80": {Mode: app.HTTP, Balance: app.RoundRobin, Servers: []haproxy.Server{
			{Name: "up", ID: 1, Addr: netip.MustParseAddrPort("127.0.0.2:80"), Weight: 5},
			{Name: "ramping", ID: 2, Weight: haproxy.UnknownWeight},
			{Name: "off", ID: 3, Weight: haproxy.UnknownWeight, Maint: true},
		}},
	})
	same(t, "entries", state.Entries, map[haproxy.Key]string{{Table: haproxy.Hosts, Name: "k"}: "first"})
	same(t, "certificates", state.Certificates, []haproxy.Certificate{{Name: "c"}, {Name: "d", Hosts: []string{"x.test"}, Authority: "a"}})
	same(t, "authorities", state.Authorities, map[string]int{"a": 2})
	can := state.Process.Can
	same(t, "certificates, weights and backends", []bool{can.Certificates, can.SetWeights, can.AddBackends}, []bool{true, false, false})
}

func TestOldReleaseTellsAnEmptyBackendFromNone(t *testing.T) {
	s := newScript(t, "2.9.0",
		"GET servers?backend=empty_80 => 200 []", `GET stats/native => 200 [{"stats":[{"type":"backend","name":"empty_80","stats":{}}]}]`,
		"GET servers?backend=none_80 => 200 []", `GET servers?backend=web_80 => 200 [{"name":"s","id":"4","admin_state":"maint","operational_state":"down"}]`,
		listMaps, `GET maps_entries?map=hosts.map => 200 [{"key":"k","value":"v"},{"key":"unasked","value":"v"}]`)
	key := haproxy.Key{Table: haproxy.Hosts, Name: "k"}
	state, err := s.session().Read(t.Context(), haproxy.Query{
		Servers: []string{"web_80", "none_80", "empty_80"}, Entries: []haproxy.Key{key, {Table: haproxy.Hosts, Name: "k/longer"}},
	})
	wantError(t, err, "")
	same(t, "backends", state.Backends, map[string]haproxy.Backend{
		"empty_80": {}, "web_80": {Servers: []haproxy.Server{{Name: "s", ID: 4, Weight: haproxy.UnknownWeight, Maint: true}}},
	})
	same(t, "entries", state.Entries, map[haproxy.Key]string{key: "v"})
}

func TestAbsenceIsNotBelievedAcrossARestart(t *testing.T) {
	s := newScript(t, "3.2.0", "GET "+servers+" => 404", "restart")
	first := s.session()
	before, err := first.Read(t.Context(), haproxy.Query{})
	wantError(t, err, "")
	_, err = first.Read(t.Context(), haproxy.Query{Servers: []string{"web_80"}})
	wantError(t, err, "reloaded or restarted")
	after, err := s.session().Read(t.Context(), haproxy.Query{})
	if err != nil || after.Process.ID == before.Process.ID {
		t.Errorf("the next session finds the process %q, after %q: %v", after.Process.ID, before.Process.ID, err)
	}
}

func TestFailuresNameTheirRemedy(t *testing.T) {
	const password = "hunter2"
	described := func(info string) string { return `{"api":{"version":"v3.2.0"},` + info + `}` }
	for words, c := range map[string]struct {
		status int
		body   string
		tls    bool
	}{
		"refused the user":      {http.StatusUnauthorized, "bad password " + password, false},
		"status 403: not ***":   {http.StatusForbidden, "not " + password, false},
		"is redirected":         {http.StatusFound, "", false},
		"an HTML page":          {http.StatusOK, "<html>", false},
		"not the JSON expected": {http.StatusOK, "hello", false},
		"neither /v3/info":      {http.StatusNotFound, "", false},
		"its HAProxy is down":   {http.StatusOK, described(`"error":"no socket"`), false},
		"upgrade it to 2.6":     {http.StatusOK, described(`"info":{"pid":1,"uptime":1,"version":"2.4.0"}`), false},
		"reloaded or restarted": {http.StatusOK, described(`"info":{"pid":1,"uptime":1,"version":"3.2.0","stopping":1}`), false},
		"--haproxy-ca":          {http.StatusOK, "", true},
	} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if user, sent, _ := r.BasicAuth(); user != "pacer" || sent != password || r.URL.Path == "/elsewhere" {
				t.Errorf("%s came with the user %q", r.URL, user)
			}
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}))
		if server.Config.ErrorLog = log.New(io.Discard, "", 0); c.tls {
			server.StartTLS()
		} else {
			server.Start()
		}
		t.Cleanup(server.Close)
		target, err := dataplane.New(dataplane.Config{URL: server.URL, User: "pacer", Password: password})
		if err != nil {
			t.Fatal(err)
		}
		_, err = connect(t, target).Read(t.Context(), haproxy.Query{})
		if wantError(t, err, words); err != nil && strings.Contains(err.Error(), password) {
			t.Errorf("the error shows the password: %v", err)
		}
	}
}
