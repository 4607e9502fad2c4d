package runtimeapi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// These tests script the replies that a healthy, current HAProxy never gives. The contract suite
// under e2e covers the real ones.

const hangUp = "hang up"

// scripted answers each command with the reply for its first matching prefix, or else with nothing.
func scripted(t *testing.T, replies map[string]string) *session {
	t.Helper()
	client, server := net.Pipe()
	var answers sync.WaitGroup
	t.Cleanup(answers.Wait)
	lines := make(chan string, 1000)
	answers.Go(func() {
		defer close(lines)
		for scanner := bufio.NewScanner(server); scanner.Scan(); {
			lines <- scanner.Text()
		}
	})
	answers.Go(func() {
		for line := range lines {
			reply := ""
			if line == showInfo {
				reply = "Name: HAProxy\nVersion: 3.2.1\nPid: 8\nStart_time_sec: 1\n"
			}
			for prefix, scripted := range replies {
				if strings.HasPrefix(line, prefix) {
					reply = scripted
				}
			}
			if reply == hangUp {
				_ = server.Close()
			}
			_, _ = io.WriteString(server, reply+"\n> ")
		}
	})
	s := &session{wire: newWire(client)}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestReadNamesTheFix(t *testing.T) {
	for want, replies := range map[string]map[string]string{
		"upgrade it to 2.6": {"show info": "Name: HAProxy\nVersion: 2.4.22-0ubuntu0.22\nPid: 8\n"},
		"is stopping":       {"show info": "Name: HAProxy\nVersion: 3.0.1\nPid: 8\nStopping: 1\n"},
		"level admin":       {"show cli level": "[6]: operator\n"},
		"master socket":     {"prompt": "\nmaster> "},
		"connection ended":  {"show cli level": hangUp},
		`no "pxname"`:       {"show cli level": "[6]: admin\n", "show stat": "<html>"},
	} {
		if _, err := scripted(t, replies).Read(t.Context(), haproxy.Query{All: true}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNamesAndValuesAreNeverTakenForProtocol(t *testing.T) {
	state, err := scripted(t, map[string]string{
		"show cli level":             "[6]: admin\n",
		"show stat":                  "# pxname,status,mode,algo,addr,iid,cookie,\nmaster,UP,tcp,source,,2,,\nmasterdata_10000,UP,http,roundrobin,,3,,\n",
		"show servers state":         "1\n# be_name srv_id srv_name srv_addr srv_admin_state srv_uweight srv_check_state srv_port srv_op_state srv_check_port srv_check_result srv_use_ssl\n",
		"show map pacer-state/hosts": "0x55 a.test/ Unknown command\n",
	}).Read(t.Context(), haproxy.Query{All: true})
	if err != nil || len(state.Backends) != 2 || len(state.Entries) != 1 {
		t.Errorf("got %+v, %v", state, err)
	}
}

func TestAMissingSocketNamesTheFix(t *testing.T) {
	target, _ := New(filepath.Join(t.TempDir(), "a.sock"))
	if _, err := target.Connect(t.Context()); err == nil || !strings.Contains(err.Error(), "stats socket") {
		t.Errorf("got %v", err)
	}
}

func TestASilentHAProxyTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := net.Pipe()
		s := &session{wire: newWire(client)}
		defer s.Close()
		if _, err := s.Read(t.Context(), haproxy.Query{}); err == nil || !strings.Contains(err.Error(), "no reply in") {
			t.Errorf("got %v", err)
		}
	})
}

func TestEachReplyIsJudgedByItsOwnCommand(t *testing.T) {
	s := scripted(t, map[string]string{
		"enable server b/odd": "[6]: Something new.\n",
		"del backend":         "[6]: Unknown command: 'del', but maybe one of the following ones is a better match:\n",
		"del server":          "[3]: Server still has connections attached to it, cannot remove it.\n",
		"enable server b/cut": hangUp,
	})
	on := func(verb haproxy.Verb, server string) haproxy.Command {
		return haproxy.Command{Verb: verb, Backend: "b", Server: &haproxy.ServerSpec{Name: server}}
	}
	results := s.Send(t.Context(), []haproxy.Command{
		on(haproxy.EnableServer, "odd"), on(haproxy.EnableServer, "a;b"), on(haproxy.EnableServer, "fine"),
		{Verb: haproxy.DeleteBackend, Backend: "b"}, on(haproxy.DeleteServer, "busy"),
		on(haproxy.EnableServer, "cut"), on(haproxy.EnableServer, "late"),
	})
	for i, want := range []string{"Something new", "one word", "", "Unknown command", haproxy.ErrBusy.Error(), "connection ended", "connection ended"} {
		if got := results[i]; (got == nil) != (want == "") || got != nil && !strings.Contains(got.Error(), want) {
			t.Errorf("command %d: got %v, want %q", i, got, want)
		}
	}
	if !errors.Is(results[4], haproxy.ErrBusy) {
		t.Errorf("got %v, want ErrBusy", results[4])
	}
}

func TestAnErrorNeverQuotesAKey(t *testing.T) {
	steps, _ := stepsFor(haproxy.Command{Verb: haproxy.AddCertificate, Certificate: &haproxy.Certificate{Name: "a", PEM: []byte("SECRET")}}, haproxy.Version{3, 2}, certificateList{})
	for _, step := range steps {
		if err := step.judge("[3]: no"); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzTextStaysOneWord(f *testing.F) {
	for _, seed := range []string{"a", "a b", "a;b", "a\nb", "a<<", "#1", `a\`, ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		addr := netip.MustParseAddrPort("127.0.0.1:80")
		for words, command := range map[int]haproxy.Command{
			4: {Verb: haproxy.DeleteEntry, Key: haproxy.Key{Table: haproxy.Hosts, Name: text}},
			5: {Verb: haproxy.AddEntry, Key: haproxy.Key{Table: haproxy.Hosts, Name: "k"}, Value: text},
			3: {Verb: haproxy.PublishBackend, Backend: text},
			6: {Verb: haproxy.AddServer, Backend: "b", Server: &haproxy.ServerSpec{Name: text, Addr: addr}},
		} {
			steps, _ := stepsFor(command, haproxy.Version{3, 4}, nil)
			for _, step := range steps {
				if len(strings.Fields(step.text)) != words || strings.ContainsAny(step.text, ";\\\r\n") || strings.Contains(step.text, "<<") {
					t.Errorf("%q became %q", text, step.text)
				}
			}
		}
	})
}

func FuzzReplies(f *testing.F) {
	f.Add("1\n# be_id be_name srv_id srv_name srv_addr srv_admin_state srv_uweight srv_check_state srv_port srv_op_state srv_check_port srv_check_result srv_use_ssl\n3 b 1 s 127.0.0.1 5 1 2 80")
	f.Add("# pxname,svname,status,mode,algo,iid,cookie,\nb,BACKEND,UP (UNPUB),http,roundrobin,2,,")
	f.Add("0x55 a.test/ a_1|plain\n0x56 a.test/ b_1|plain")
	f.Add(`type=beg, case=sensitive, found=yes, idx=tree, key="k", value="v", type="str"`)
	f.Add("Name: HAProxy\nVersion: 3.4.7-1\nPid: 1\n")
	f.Fuzz(func(t *testing.T, reply string) {
		backends, entries := map[string]haproxy.Backend{}, map[haproxy.Key]string{}
		_ = parseBackends(reply, backends)
		_ = parseEntries(reply, haproxy.Hosts, entries)
		_ = parseLookup(reply, haproxy.Key{Name: "k"}, entries)
		_ = haproxy.ParseList(reply)
		_ = parseAuthorities(reply, map[string]int{})
		if _, line, err := parseInfo(reply); err == nil && !line.AtLeast(2, 6) {
			t.Errorf("accepted the release %v", line)
		}
		if parseServers(reply, backends) != nil {
			return
		}
		servers := 0
		for _, backend := range backends {
			servers += len(backend.Servers)
		}
		if rows := strings.Count(strings.TrimSuffix(reply, "\n"), "\n") - 1; servers != rows {
			t.Errorf("%d rows gave %d servers", rows, servers)
		}
	})
}

func TestALongReplyIsReadInPartsAndLosesNoRow(t *testing.T) {
	const rows = 3000
	stats := "# pxname,status,mode,algo,addr,iid,cookie,\n"
	servers := "1\n# be_name srv_id srv_name srv_addr srv_admin_state srv_uweight srv_check_state srv_port srv_op_state srv_check_port srv_check_result srv_use_ssl\n"
	entries := ""
	for n := range rows {
		stats += fmt.Sprintf("backend_%d,UP,http,roundrobin,127.0.0.1:%d,2,,\n", n, n+1)
		servers += fmt.Sprintf("backend_%d %d server_%d 127.0.0.2 0 1 0 %d 2 0 0 0\n", n/2000, n+1, n, n+1)
		entries += fmt.Sprintf("0x55 host%d.test/ some_value\n", n)
	}
	if len(entries) < 3*partSize {
		t.Fatal("the replies are too short")
	}
	replies := map[string]string{"show cli level": "[6]: admin\n", "show stat": stats, "show servers state": servers, "show map pacer-state/hosts": entries}
	state, err := scripted(t, replies).Read(t.Context(), haproxy.Query{All: true})
	if err != nil || len(state.Backends) != rows || len(state.Ports) != rows || len(state.Entries) != rows {
		t.Fatalf("got %d backends, %d ports and %d entries, and %v", len(state.Backends), len(state.Ports), len(state.Entries), err)
	}
	some, err := scripted(t, replies).Read(t.Context(), haproxy.Query{Servers: []string{"backend_0", "backend_0"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, state := range []haproxy.State{state, some} {
		all := slices.Concat(state.Backends["backend_0"].Servers, state.Backends["backend_1"].Servers)
		if len(all) != rows || len(state.Backends["backend_0"].Servers) != 2000 {
			t.Fatalf("got %d servers", len(all))
		}
		for n, server := range all {
			if server.ID != n+1 {
				t.Fatalf("server %d is %+v", n, server)
			}
		}
	}
}
