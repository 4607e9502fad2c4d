package layout_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/layout"
)

const backends = "90-pacer-backends.cfg"

var plain = app.Profile{Mode: app.HTTP, Balance: app.RoundRobin}

func config() layout.Config {
	return layout.Config{Socket: "/run/admin.sock", HTTPPort: 80, Spares: map[app.Profile]int{plain: 3}}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder is a written configuration, with its warm state.
type folder struct {
	*layout.Warm
	t   *testing.T
	dir string
	// loaded is the layout table of the process that the snapshots are from.
	loaded  map[string]string
	process haproxy.Process
}

func write(t *testing.T, dir string, c layout.Config) []app.Problem {
	t.Helper()
	problems, err := layout.Write(t.Context(), dir, c)
	must(t, err)
	return problems
}

func newFolder(t *testing.T) *folder {
	f := &folder{Warm: new(layout.Folders).Found(false), t: t, dir: t.TempDir()}
	write(t, f.dir, config())
	f.start()
	return f
}

// start stands for an HAProxy that starts from the folder.
func (f *folder) start() {
	f.loaded = entriesOf(f.read(layout.Map(haproxy.Layout)))
	f.process = haproxy.Process{ID: fmt.Sprint(time.Now().UnixNano()), Started: f.nextTick()}
}

// nextTick returns a time after every change of a file so far, and before any to come. The clock of files is coarse.
func (f *folder) nextTick() time.Time {
	now, probe := time.Now(), filepath.Join(f.t.TempDir(), "probe")
	for {
		must(f.t, os.WriteFile(probe, []byte("x"), 0o600))
		info, err := os.Stat(probe)
		if must(f.t, err); info.ModTime().After(now) {
			return now
		}
	}
}

func entriesOf(text string) map[string]string {
	entries := map[string]string{}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			entries[words[0]] = words[1]
		}
	}
	return entries
}

// report saves a whole snapshot, with a new look at the operator's files.
func (f *folder) report(snapshot *haproxy.Snapshot) haproxy.Folder {
	snapshot.Process, snapshot.Layout, snapshot.IsWhole = f.process, f.loaded, true
	f.Take(snapshot)
	return f.Save(f.t.Context())
}

func (f *folder) save(snapshot *haproxy.Snapshot) haproxy.Folder {
	f.t.Helper()
	report := f.report(snapshot)
	if report.Error != "" {
		f.t.Fatal(report.Error)
	}
	return report
}

func (f *folder) put(file, text string, mode fs.FileMode) {
	f.t.Helper()
	must(f.t, os.WriteFile(filepath.Join(f.dir, file), []byte(text), mode))
	must(f.t, os.Chmod(filepath.Join(f.dir, file), mode))
}

func (f *folder) read(file string) string {
	f.t.Helper()
	content, err := os.ReadFile(filepath.Join(f.dir, file))
	must(f.t, err)
	return string(content)
}

func (f *folder) update(change func(*layout.Config)) []app.Problem {
	f.t.Helper()
	c := config()
	c.Overwrite = true
	change(&c)
	return write(f.t, f.dir, c)
}

func noChange(*layout.Config) {}

// has checks whether a file holds a text.
func (f *folder) has(file, text string, want bool) {
	f.t.Helper()
	if content := f.read(file); strings.Contains(content, text) != want {
		f.t.Errorf("%s holds %q: %t, want %t:\n%s", file, text, !want, want, content)
	}
}

// latest returns the path, within the folder, of the latest save's files.
func (f *folder) latest() string {
	name, err := os.Readlink(filepath.Join(f.dir, backends+".d", "latest"))
	must(f.t, err)
	return filepath.Join(backends+".d", name, "pacer-state")
}

// serving is a snapshot with one server, in a dynamic backend and in the third spare.
func serving(addr string, certificates ...haproxy.Certificate) *haproxy.Snapshot {
	servers := []haproxy.ServerSpec{{Name: "s", Addr: netip.MustParseAddrPort(addr), Weight: 1}}
	return &haproxy.Snapshot{
		Backends: []haproxy.SavedBackend{{Name: haproxy.SpareName(plain, 3), Profile: plain, Servers: servers}, {Name: "web_80", Profile: plain, Servers: servers}},
		Entries: map[haproxy.Key]string{
			{Table: haproxy.Hosts, Name: "web.test/"}:                  "web_80|plain",
			{Table: haproxy.Owners, Name: "web_80"}:                    "web_80|" + plain.String(),
			{Table: haproxy.Owners, Name: haproxy.SpareName(plain, 3)}: "api_81|" + plain.String(),
			{Table: haproxy.Layout, Name: "http-port"}:                 "8080",
		},
		Certificates: certificates,
	}
}

func TestSaveWritesOnlyWhatHasChanged(t *testing.T) {
	f := newFolder(t)
	f.save(serving("127.0.0.2:1"))
	f.has(backends, "backend web_80 from "+layout.Section(plain)+"\n    server s 127.0.0.2:1 weight 1", true)
	f.has(backends, "backend "+haproxy.SpareName(plain, 1), true)
	f.has(layout.Map(haproxy.Hosts), "web.test/ web_80|plain\n", true)
	f.has(layout.Map(haproxy.Layout), "http-port 80\n", true) // It describes the configuration, not the process.

	first := f.latest()
	f.save(serving("127.0.0.2:1"))
	if f.latest() != first {
		t.Error("an equal snapshot was written again")
	}
	f.save(serving("127.0.0.2:2"))
	f.has(backends, "127.0.0.2:1", false)
	f.has(first+"/backends.cfg", "127.0.0.2:1", true) // An HAProxy may be reading it.
	for port := range 3 {
		f.save(serving(fmt.Sprint("127.0.0.2:", 3+port)))
	}
	f.has(first+"/hosts.map", "web.test/", true) // One that has read its backends may still be starting.
	if _, err := os.Stat(filepath.Join(f.dir, first, "backends.cfg")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the backends of an old save are still there: %v", err)
	}
}

func TestDeclaredBackendIsNotDefinedTwice(t *testing.T) {
	f, snapshot := newFolder(t), serving("127.0.0.2:1")
	f.save(snapshot)
	own := filepath.Join(f.dir, "50-own.cfg")
	must(t, os.WriteFile(own, []byte("# backend "+haproxy.SpareName(plain, 3)+"\n  listen 'web_80'\n"), 0o600))
	f.save(snapshot)
	f.has(backends, "backend web_80", false)
	f.has(layout.Map(haproxy.Owners), "web_80", false)
	f.has(backends, "backend "+haproxy.SpareName(plain, 3), true)

	must(t, os.Remove(own))
	f.save(snapshot)
	f.has(backends, "backend web_80", true)
}

func TestHAProxyStartsFilledOnlyWithTheServersOfDeclaredBackends(t *testing.T) {
	for file, isFilled := range map[string]bool{"own.declared": true, "own.cfg": false, "elsewhere": false} {
		f, snapshot := newFolder(t), serving("127.0.0.2:1")
		snapshot.Entries[haproxy.Key{Table: haproxy.Checks, Name: entry.FilledKey.Name}] = "1"
		snapshot.Backends = append(snapshot.Backends, haproxy.SavedBackend{Name: "own_80", Servers: snapshot.Backends[0].Servers})
		must(t, os.WriteFile(filepath.Join(f.dir, file), []byte("backend own_80\n"), 0o600))
		if report := f.save(snapshot); report.LacksServers == isFilled {
			t.Errorf("with %s, got %+v", file, report)
		}
		f.has(layout.Map(haproxy.Checks), entry.FilledKey.Name, isFilled)
	}
}

func TestCertificatesInTheFolder(t *testing.T) {
	f := newFolder(t)
	name, unknown := certs.Prefix+"a", certs.Prefix+"b"
	f.save(serving("127.0.0.2:1", haproxy.Certificate{Name: name, PEM: []byte("key")}))
	info, err := os.Stat(filepath.Join(f.dir, name))
	if must(t, err); info.Mode().Perm() != 0o600 {
		t.Errorf("a key has the mode %s", info.Mode())
	}
	// HAProxy would not start with a listed file that is missing.
	f.save(serving("127.0.0.2:2", haproxy.Certificate{Name: name}, haproxy.Certificate{Name: unknown}))
	f.has(layout.CertificateList, name, true)
	f.has(layout.CertificateList, unknown, false)

	f.save(serving("127.0.0.2:3"))
	f.has(name, "key", true) // The last state lists it.
	layout.SweepNow(f.dir)
	if _, err := os.Stat(filepath.Join(f.dir, name)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a key that nothing lists is still there: %v", err)
	}
}

func TestFailedSaveLeavesTheLastCopy(t *testing.T) {
	f := newFolder(t)
	f.save(serving("127.0.0.2:1"))
	before, _ := os.ReadDir(f.dir)
	if f.report(serving("127.0.0.2:2", haproxy.Certificate{Name: "no/such/folder", PEM: []byte("key")})).Error == "" {
		t.Fatal("the save worked")
	}
	f.has(backends, "127.0.0.2:1", true)
	if after, _ := os.ReadDir(f.dir); len(after) != len(before) {
		t.Errorf("the folder had %v, and now has %v", before, after)
	}
}

func TestOverwriteKeepsWhatIsInUse(t *testing.T) {
	f, next := newFolder(t), config()
	f.save(serving("127.0.0.2:1"))
	next.Spares[plain], next.Bind = 1, []netip.Addr{netip.IPv6Loopback(), netip.MustParseAddr("::ffff:127.0.0.1")}
	if _, err := layout.Write(t.Context(), f.dir, next); !errors.Is(err, fs.ErrExist) {
		t.Errorf("without Overwrite: %v", err)
	}
	next.Overwrite = true
	write(t, f.dir, next)
	for backend, kept := range map[string]bool{haproxy.SpareName(plain, 1): true, haproxy.SpareName(plain, 2): false, haproxy.SpareName(plain, 3): true, "web_80": true} {
		f.has(backends, "backend "+backend+" ", kept)
	}
	f.has(backends, "server s 127.0.0.2:1", true)
	f.has(layout.Map(haproxy.Hosts), "web.test/", true)
	f.has("00-pacer.cfg", "bind 127.0.0.1:80\n    bind [::1]:80 v6only", true)
}

func TestWarmNeedsAWrittenFolder(t *testing.T) {
	if _, err := new(layout.Folders).Named(t.TempDir(), true); err == nil || !strings.Contains(err.Error(), "pacer config") {
		t.Errorf("the error is %v", err)
	}
}

func TestBadConfigurationWritesNothing(t *testing.T) {
	for words, spoil := range map[string]func(*layout.Config){
		"absolute path": func(c *layout.Config) { c.Socket = "admin.sock" },
		"no quote":      func(c *layout.Config) { c.Socket = "/run/a\nb" },
		"the user":      func(c *layout.Config) { c.Group = "a b" },
		"log target":    func(c *layout.Config) { c.Log = "stdout\nglobal" },
		"no zone":       func(c *layout.Config) { c.Bind = []netip.Addr{netip.MustParseAddr("::1%lo")} },
		"overlap": func(c *layout.Config) {
			c.ServicePorts = []layout.PortRange{{First: 5, Last: 9}, {First: 1, Last: 5}}
		},
		"backwards":     func(c *layout.Config) { c.ServicePorts = []layout.PortRange{{First: 2, Last: 1}} },
		"share port 80": func(c *layout.Config) { c.StatsPort = 80 },
		"share port 9":  func(c *layout.Config) { c.StatsPort, c.ServicePorts = 9, []layout.PortRange{{First: 1, Last: 9}} },
		"spare":         func(c *layout.Config) { c.Spares[plain] = -1 },
	} {
		dir, c := t.TempDir(), config()
		spoil(&c)
		_, err := layout.Write(t.Context(), dir, c)
		if files, _ := os.ReadDir(dir); err == nil || !strings.Contains(err.Error(), words) || len(files) > 0 {
			t.Errorf("want %q and no files, got %v and %v", words, err, files)
		}
	}
}

func TestServerArguments(t *testing.T) {
	for want, spec := range map[string]haproxy.ServerSpec{
		"": {},
		" check inter 1000 downinter 1000 rise 1 fall 2": {Check: &app.Check{Interval: time.Second, Fall: 2}},
		" check inter 1000 downinter 200 observe layer4 error-limit 2 on-error mark-down fastinter 200 rise 1 fall 2": {
			Check: &app.Check{Interval: time.Second, Fall: 2}, Recovery: 200 * time.Millisecond,
		},
		" check inter 60000 downinter 2000 rise 1 fall 4 port 81 check-ssl verify none": {
			Check: &app.Check{Interval: time.Minute, Fall: 4, Port: 81, TLS: true},
		},
		" maxconn 7 send-proxy proto h2 ws h1":            {Options: app.ServerOptions{MaxConn: 7, SendProxy: 1, HTTP2: true}},
		" id 7 ssl verify none slowstart 5000 cookie abc": {ID: 7, TLS: true, SlowStart: 5 * time.Second, Cookie: "abc"},
	} {
		spec.Addr = netip.MustParseAddrPort("[::1]:80")
		if got := layout.ServerArguments(spec); got != "[::1]:80 weight 0"+want {
			t.Errorf("got %q, want it to end in %q", got, want)
		}
	}
}

func TestEmptyTargetCanBeReadButNotChanged(t *testing.T) {
	session, err := layout.Empty().Connect(t.Context())
	must(t, err)
	defer session.Close()
	state, err := session.Read(t.Context(), haproxy.Query{All: true})
	must(t, err)
	if format := state.Entries[haproxy.Key{Table: haproxy.Layout, Name: "format"}]; format != haproxy.LayoutFormat || len(state.Backends) > 0 || !state.Process.Can.AddBackends {
		t.Errorf("the state is %+v", state)
	}
	if results := session.Send(t.Context(), make([]haproxy.Command, 2)); len(results) != 2 || results[0] == nil || results[1] == nil {
		t.Errorf("the results are %v", results)
	}
}
