package layout_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/layout"
)

func TestDeclaredFileIsCopiedWithItsServers(t *testing.T) {
	const filled = "  backend 'web_80' # mine\r\n    server s 127.0.0.2:1 weight 1 # pacer\n    timeout queue 5s\r\nbackend api_81\n    server s 127.0.0.9:1\n"
	f, snapshot := newFolder(t), serving("127.0.0.2:1")
	own := filepath.Join(f.dir, "apps.declared")
	must(t, os.WriteFile(own, []byte("  backend 'web_80' # mine\r\n    timeout queue 5s\r\nbackend api_81\n    server s 127.0.0.9:1"), 0o600))
	must(t, f.Save(snapshot))
	f.has(backends, filled, true) // It takes over from the backend that pacer made.
	f.has(backends, "backend web_80 from", false)
	f.has(layout.Map(haproxy.Owners), "web_80", false)

	servers := snapshot.Backends[1].Servers
	must(t, f.Save(&haproxy.Snapshot{Declared: []haproxy.SavedBackend{{Name: "web_80", Servers: servers}, {Name: "api_81", Servers: servers}}}))
	f.has(backends, filled, true) // A server whose name the operator has taken is left out.

	again := config()
	again.Overwrite = true
	must(t, layout.Write(f.dir, again))
	f.has(backends, filled, true)

	must(t, os.Remove(own))
	must(t, layout.Write(f.dir, again))
	f.has(backends, "web_80", false)
}

func TestABackendThatLosesItsIDStartsEmpty(t *testing.T) {
	const server = "127.0.0.2:1 weight 1 # pacer"
	f, again := newFolder(t), config()
	again.Overwrite = true
	declare := func(line string) {
		must(t, os.WriteFile(filepath.Join(f.dir, "apps.declared"), []byte("backend web_80\n"+line+"\nbackend api_81\n    id 1999999999\n"), 0o600))
	}
	snapshot := func() *haproxy.Snapshot {
		return &haproxy.Snapshot{
			Declared: []haproxy.SavedBackend{{Name: "web_80", Servers: serving("127.0.0.2:1").Backends[1].Servers}},
			RulesIDs: map[string]int{"web_80": 1234567890},
			Entries:  map[haproxy.Key]string{{Table: haproxy.Checks, Name: entry.FilledKey.Name}: "1"},
		}
	}
	for line, isKept := range map[string]bool{"\tid 1234567891 # ours\r": true, "    id 1234567000": false, "    # id 1234567890": false} {
		for _, rewrite := range []func() error{func() error { return f.Save(snapshot()) }, func() error { return layout.Write(f.dir, again) }} {
			declare("    id 1234567890")
			must(t, f.Save(snapshot()))
			f.has(backends, server, true)
			declare(line)
			must(t, rewrite())
			f.has(backends, server, isKept)
			f.has(layout.Map(haproxy.Checks), entry.FilledKey.Name, isKept)
		}
	}
}
