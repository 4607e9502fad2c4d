package dataplane_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

const (
	servers = "backends/web_80/servers"
	server  = servers + "/s"
	entries = "maps/hosts.map/entries"
	list    = "ssl_crt_lists/entries?name=pacer-state%2Fcertificates.list"
	atHome  = `{"name":"s","address":"127.0.0.2","port":80}`
)

func onServer(verb haproxy.Verb) haproxy.Command {
	return haproxy.Command{Verb: verb, Backend: "web_80", Server: &haproxy.ServerSpec{Name: "s", Addr: netip.MustParseAddrPort("127.0.0.2:80"), Weight: 7}}
}

func onEntry(verb haproxy.Verb, key, value string) haproxy.Command {
	return haproxy.Command{Verb: verb, Key: haproxy.Key{Table: haproxy.Hosts, Name: key}, Value: value}
}

func onCertificate(verb haproxy.Verb) haproxy.Command {
	return haproxy.Command{Verb: verb, Certificate: &haproxy.Certificate{Name: "c", PEM: []byte("one\r\n\r\ntwo\n")}}
}

func TestEveryChangeIsReadBack(t *testing.T) {
	const lost = "reported success"
	for name, c := range map[string]struct {
		command haproxy.Command
		steps   []string
		err     string
	}{
		"add":           {onServer(haproxy.AddServer), []string{"POST " + servers + " => 201", "GET " + server + " => 200 " + atHome}, ""},
		"add again":     {onServer(haproxy.AddServer), []string{"POST " + servers + " => 409", "GET " + server + " => 200 " + atHome}, ""},
		"add, lost":     {onServer(haproxy.AddServer), []string{"POST " + servers + " => 201", "GET " + server + " => 404"}, lost},
		"add, refused":  {onServer(haproxy.AddServer), []string{"POST " + servers + ` => 500 {"message":"no\nsuch"}`}, "status 500: no such"},
		"add, retried":  {onServer(haproxy.AddServer), []string{"POST " + servers + " => 503", "POST " + servers + " => 201", "GET " + server + " => 200 " + atHome}, ""},
		"add, taken":    {onServer(haproxy.AddServer), []string{"POST " + servers + " => 409", "GET " + server + ` => 200 {"address":"127.0.0.3","port":80}`}, "is at 127.0.0.3:80"},
		"enable":        {onServer(haproxy.EnableServer), []string{"PUT " + server + ` => 200 {"admin_state":"ready"}`}, ""},
		"enable, lost":  {onServer(haproxy.EnableServer), []string{"PUT " + server + ` => 200 {"admin_state":"maint"}`}, lost},
		"disable, gone": {onServer(haproxy.DisableServer), []string{"PUT " + server + " => 500", "GET " + server + " => 404"}, ""},
		"disable, misread as disabled": {onServer(haproxy.DisableServer), []string{
			"PUT " + server + ` => 200 {"admin_state":"maint","operational_state":"up"}`, "PUT " + server + ` => 200 {"admin_state":"ready"}`,
			"PUT " + server + ` => 200 {"admin_state":"maint","operational_state":"down"}`,
		}, ""},
		"weight":       {onServer(haproxy.SetWeight), []string{"PUT " + server + ` => 200 {"weight":7}`}, ""},
		"weight, lost": {onServer(haproxy.SetWeight), []string{"PUT " + server + ` => 200 {"weight":1}`}, lost},
		"delete":       {onServer(haproxy.DeleteServer), []string{"DELETE " + server + " => 204", "GET " + server + " => 404"}, ""},
		"delete, lost": {onServer(haproxy.DeleteServer), []string{"DELETE " + server + " => 204", "GET " + server + " => 200 " + atHome}, lost},

		"add entry":       {onEntry(haproxy.AddEntry, "k", "v"), []string{listMaps, "POST " + entries + " => 201", "GET " + entries + `/k => 200 {"key":"k"}`}, ""},
		"add entry again": {onEntry(haproxy.AddEntry, "k", "v"), []string{listMaps, "POST " + entries + " => 409"}, ""},
		"add entry, only a prefix is there": {onEntry(haproxy.AddEntry, "k/a", "v"), []string{
			listMaps, "POST " + entries + " => 201", "GET " + entries + `/k%2Fa => 200 {"key":"k/"}`, "GET " + entries + ` => 200 [{"key":"k/"}]`,
		}, lost},
		"add entry, no map":    {onEntry(haproxy.AddEntry, "k", "v"), []string{"GET maps?include_unmanaged=true => 200 []"}, "has no map"},
		"add entry, separator": {onEntry(haproxy.AddEntry, "k=1", "v"), []string{listMaps}, "unique"},
		"set entry":            {onEntry(haproxy.SetEntry, "k", "v"), []string{listMaps, "PUT " + entries + `/k => 200 {"value":"v"}`}, ""},
		"set entry, garbled": {onEntry(haproxy.SetEntry, "k", "a=b"), []string{
			listMaps, "PUT " + entries + `/k => 200 {"value":"a"}`, "GET " + entries + ` => 200 [{"key":"k","value":"a=b"}]`,
		}, ""},
		"set entry, lost": {onEntry(haproxy.SetEntry, "k", "v"), []string{
			listMaps, "PUT " + entries + `/k => 200 {"value":"old"}`, "GET " + entries + ` => 200 [{"key":"k","value":"old"}]`,
		}, lost},
		"delete every copy": {onEntry(haproxy.DeleteEntry, "k", ""), []string{
			listMaps, "DELETE " + entries + "/k => 204", "DELETE " + entries + "/k => 204", "DELETE " + entries + "/k => 404 Key not found",
		}, ""},

		"add certificate again": {onCertificate(haproxy.AddCertificate), []string{"GET " + list + ` => 200 [{"file":"c"}]`}, ""},
		"add certificate, never listed twice": {onCertificate(haproxy.AddCertificate), []string{
			"GET " + list + " => 200 []", "POST ssl_certs => 201", "POST " + list + " => 503 busy", "GET " + list + " => 200 []",
		}, "busy"},
		"delete certificate": {onCertificate(haproxy.DeleteCertificate), []string{
			"GET " + list + ` => 200 [{"file":"b","line_number":1},{"file":"c","line_number":2}]`, "DELETE " + list + "&cert_file=c&line_number=2 => 204",
			"GET " + list + ` => 200 [{"file":"b"}]`, "DELETE ssl_certs/c => 500 it doesn't exist",
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			wantError(t, newScript(t, "3.3.1", c.steps...).session().Send(t.Context(), []haproxy.Command{c.command})[0], c.err)
		})
	}
}

func TestUnsafeOrUnsupportedCommandsAreNotSent(t *testing.T) {
	named := onServer(haproxy.AddServer)
	named.Backend = "web 80"
	commands := []haproxy.Command{
		named, onEntry(haproxy.AddEntry, "a;b", "v"), onEntry(haproxy.SetEntry, "k", "two words"),
		onServer(haproxy.SetWeight), onCertificate(haproxy.AddCertificate), {Verb: haproxy.AddBackend, Backend: "web_80"},
	}
	for i, err := range newScript(t, "3.0.1").session().Send(t.Context(), commands) {
		if err == nil {
			t.Errorf("command %d succeeded", i)
		}
	}
}

func TestRefusalDoesNotStopTheNextCommand(t *testing.T) {
	const at = "servers/s?backend=web_80"
	s := newScript(t, "2.9.0", "DELETE "+at+" => 500 it still has connections", "PUT "+at+` => 200 {"admin_state":"ready"}`)
	results := s.session().Send(t.Context(), []haproxy.Command{onServer(haproxy.DeleteServer), onServer(haproxy.EnableServer)})
	if !errors.Is(results[0], haproxy.ErrBusy) || results[1] != nil {
		t.Errorf("the results are %v", results)
	}
}

func TestSuccessCountsOnlyInTheSameProcess(t *testing.T) {
	enable := onServer(haproxy.EnableServer)
	for words, last := range map[string][]string{"reloaded or restarted": {"PUT " + server + ` => 200 {"admin_state":"ready"}`, "restart"}, "HTML": {"PUT " + server + " => 500 <html>"}} {
		s := newScript(t, "3.3.1", append([]string{"PUT " + server + ` => 200 {"admin_state":"ready"}`}, last...)...)
		for _, err := range s.session().Send(t.Context(), []haproxy.Command{enable, enable}) {
			wantError(t, err, words)
		}
	}
}

func TestNewServerGetsTheOptionsThatTheReleasePassesOn(t *testing.T) {
	strict := &app.Check{Interval: time.Second, Fall: 2}
	for name, c := range map[string]struct {
		release string
		check   *app.Check
		want    map[string]any
	}{
		"all": {"3.3.1", &app.Check{Interval: time.Minute, Fall: 4, Port: 81, TLS: true}, map[string]any{
			"address": "[::1]", "weight": 7.0, "check": "enabled", "inter": 60000.0, "downinter": 2000.0, "rise": 1.0, "fall": 4.0,
			"health_check_port": 81.0, "check-ssl": "enabled", "verify": "none", "slowstart": 5000.0,
		}},
		"a bare check that is no stricter": {"3.0.1", strict, map[string]any{"check": "enabled", "weight": nil}},
		"no check on another port":         {"3.0.1", &app.Check{Interval: time.Second, Fall: 2, Port: 81}, map[string]any{"check": nil}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, c.release, "POST "+servers+" => 201", "GET "+server+` => 200 {"address":"::1","port":80}`)
			add := onServer(haproxy.AddServer)
			add.Server.Addr, add.Server.Check, add.Server.SlowStart = netip.MustParseAddrPort("[::1]:80"), c.check, 5*time.Second
			wantError(t, s.session().Send(t.Context(), []haproxy.Command{add})[0], "")
			var sent map[string]any
			wantError(t, json.Unmarshal([]byte(s.sent(0)), &sent), "")
			for option, want := range c.want {
				if diff := cmp.Diff(want, sent[option]); diff != "" {
					t.Errorf("%s (-want +got):\n%s", option, diff)
				}
			}
		})
	}
}

func TestCertificateIsUploadedWithoutBlankLines(t *testing.T) {
	s := newScript(t, "3.2.0", "GET "+list+" => 200 []", "POST ssl_certs => 409 it already exists", "PUT ssl_certs/c => 200",
		"POST "+list+" => 201", "GET "+list+` => 200 [{"file":"c"}]`)
	wantError(t, s.session().Send(t.Context(), []haproxy.Command{onCertificate(haproxy.AddCertificate)})[0], "")
	if sent := s.sent(2); !strings.Contains(sent, "\r\n\r\none\ntwo\n\r\n--") {
		t.Errorf("it sent %q", sent)
	}
}
