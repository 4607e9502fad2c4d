package layout_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

// follow watches for starts, as a pacer that keeps running does, and returns once that works.
func (f *folder) follow() {
	if runtime.GOOS != "linux" {
		f.t.Skip("only Linux tells who opens a file")
	}
	ctx, stop := context.WithCancel(f.t.Context())
	var watcher sync.WaitGroup
	f.t.Cleanup(func() { stop(); watcher.Wait() })
	starts := make(chan struct{}, 1)
	watcher.Go(func() {
		f.Watch(ctx, f.dir, func() {
			select {
			case starts <- struct{}{}:
			default:
			}
		}, func() {})
	})
	for len(starts) == 0 {
		f.read("00-pacer.cfg")
		runtime.Gosched()
	}
}

// sectionsOf returns the lines of each backend of a configuration.
func sectionsOf(t *testing.T, text string) map[string]string {
	sections, name := map[string]string{}, ""
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) > 0 && words[0] == "backend" {
			name = words[1]
			if _, isTwice := sections[name]; isTwice {
				t.Fatalf("%s is defined twice:\n%s", name, text)
			}
			sections[name] = ""
		} else if len(words) > 0 && words[0] == "server" {
			sections[name] += words[1] + " "
		}
	}
	return sections
}

func TestEverySaveIsWholeAndNoneThatWasReadChanges(t *testing.T) {
	for seed := range uint64(4) {
		f, random := newFolder(t), rand.New(rand.NewPCG(seed, 0))
		f.put("own.declared", "backend app0_80\n    timeout queue 5s\nbackend app1_80\n", 0o644)
		f.follow()
		model := haproxy.Snapshot{Entries: map[haproxy.Key]string{}}
		f.save(&model)
		// read has the hosts of each save that has been opened, and inodes the map files that were ever the latest.
		read, inodes := map[string]string{}, map[uint64]bool{}
		const steps = 120
		for step := range steps {
			n := random.IntN(12)
			backend := haproxy.SavedBackend{Name: fmt.Sprintf("app%d_80", n), IsGone: random.IntN(4) == 0}
			if n > 1 {
				backend.Profile = plain
			}
			if n == 2 {
				backend.Name = haproxy.SpareName(plain, 2)
			}
			for i := range random.IntN(60) {
				backend.Servers = append(backend.Servers, haproxy.ServerSpec{Name: fmt.Sprint("s", step, "_", i), Addr: netip.MustParseAddrPort("127.0.0.2:1")})
			}
			key, value := haproxy.Hosts.Key(fmt.Sprint("host", n)), strings.Repeat("v", random.IntN(4)*random.IntN(900))
			model.Backends = slices.DeleteFunc(model.Backends, func(b haproxy.SavedBackend) bool { return b.Name == backend.Name })
			if !backend.IsGone {
				model.Backends = append(model.Backends, backend)
			}
			model.Entries[key] = value
			maps.DeleteFunc(model.Entries, func(_ haproxy.Key, value string) bool { return value == "" })
			if random.IntN(5) == 0 {
				f.save(&model)
			} else {
				f.Take(&haproxy.Snapshot{Process: f.process, Layout: f.loaded, Backends: []haproxy.SavedBackend{backend}, Entries: map[haproxy.Key]string{key: value}})
				f.Save(t.Context())
			}
			info, err := os.Stat(filepath.Join(f.dir, layout.Map(haproxy.Hosts)))
			must(t, err)
			inodes[info.Sys().(*syscall.Stat_t).Ino] = true
			if random.IntN(8) > 0 {
				continue
			}

			want := map[string]string{"app0_80": "", "app1_80": "", haproxy.SpareName(plain, 1): "", haproxy.SpareName(plain, 2): "", haproxy.SpareName(plain, 3): ""}
			for _, b := range model.Backends {
				want[b.Name] = ""
				for _, server := range b.Servers {
					want[b.Name] += server.Name + " "
				}
			}
			text, hosts := f.read(backends), f.read(layout.Map(haproxy.Hosts))
			if got := sectionsOf(t, text); !maps.Equal(got, want) || !strings.Contains(text, filepath.Base(filepath.Dir(f.latest()))+`"`) {
				t.Fatalf("seed %d, step %d: want %v in the save %s, got:\n%s", seed, step, want, f.latest(), text)
			}
			if !maps.Equal(entriesOf(hosts), namesOf(model.Entries)) {
				t.Fatalf("seed %d, step %d: want %v, got:\n%s", seed, step, model.Entries, hosts)
			}
			read[f.latest()] = hosts
		}
		for save, hosts := range read {
			if f.read(save+"/hosts.map") != hosts {
				t.Errorf("seed %d: %s has changed since it was read", seed, save)
			}
		}
		if len(inodes) > steps/3 {
			t.Errorf("seed %d: %d of %d saves were written in full", seed, len(inodes), steps)
		}
		before := sectionsOf(t, f.read(backends))
		before[haproxy.SpareName(plain, 2)] = "" // With no owner, it counts as free.
		f.update(noChange)
		if after := sectionsOf(t, f.read(backends)); !maps.Equal(before, after) {
			t.Errorf("seed %d: an update has turned %v into %v", seed, before, after)
		}
	}
}

func namesOf(entries map[haproxy.Key]string) map[string]string {
	named := map[string]string{}
	for key, value := range entries {
		named[key.Name] = value
	}
	return named
}

func TestNothingIsSavedInAFolderOfAnotherFormat(t *testing.T) {
	for _, c := range []struct{ file, format, advice string }{{"pacer-layout.map", "2", "pacer config --update"}, {"pacer-facts.map", "4", "upgrade pacer"}} {
		f := newFolder(t)
		f.put(c.file, strings.Replace(f.read("pacer-facts.map"), "format 3", "format "+c.format, 1), 0o644)
		before := f.latest()
		if report := f.report(serving("127.0.0.2:1")); !strings.Contains(report.Error, c.advice) || f.latest() != before {
			t.Errorf("%+v: got %+v", c, report)
		}
	}
}

func TestAFolderThatCannotBeFoundIsReported(t *testing.T) {
	f, folders := newFolder(t), &layout.Folders{}
	report := func(w *layout.Warm, loaded map[string]string) haproxy.Folder {
		w.Take(&haproxy.Snapshot{Layout: loaded})
		return w.Save(t.Context())
	}
	moved := map[string]string{"format": "3", "folder": "/no/such%20folder"}
	for _, c := range []struct {
		got   haproxy.Folder
		words string
	}{
		{report(folders.Found(false), nil), ""},
		{report(folders.Found(false), moved), "/no/such folder is not here"},
		{report(folders.Found(true), moved), ""},
		{report(folders.Found(false), f.loaded), ""},
		{report(folders.Found(false), f.loaded), "kept for another --haproxy"},
	} {
		if !strings.Contains(c.got.Error, c.words) || c.words == "" && c.got.Error != "" {
			t.Errorf("want %q, got %+v", c.words, c.got)
		}
	}
}

func TestTheFolderThatHAProxyReadIsKept(t *testing.T) {
	f, another, copied := newFolder(t), newFolder(t), filepath.Join(t.TempDir(), "copy")
	must(t, exec.CommandContext(t.Context(), "cp", "-a", f.dir, copied).Run())
	// In a container, HAProxy's path may be missing here, or be that of another's folder.
	for read, want := range map[string]string{copied: copied, another.dir: f.dir, "/no/such/folder": f.dir, ".": f.dir} {
		w := new(layout.Folders).Found(false)
		w.Take(&haproxy.Snapshot{Layout: f.loaded, ConfigFiles: []string{"/etc/first.cfg", filepath.Join(read, "00-pacer.cfg")}})
		if report := w.Save(t.Context()); report.Dir != want || report.Error != "" {
			t.Errorf("for %s, want %s, got %+v", read, want, report)
		}
	}
}

func TestAMissingFileOfPacersIsReported(t *testing.T) {
	for _, name := range []string{"00-pacer.cfg", "90-pacer-backends.cfg", "95-pacer-frontends.cfg", "pacer-await.lua"} {
		f := newFolder(t)
		must(t, os.Remove(filepath.Join(f.dir, name)))
		if report := f.report(serving("127.0.0.2:1")); !strings.Contains(report.Error, "lacks "+name) {
			t.Errorf("without %s, got %+v", name, report)
		}
		f.update(noChange)
		f.save(serving("127.0.0.2:1"))
	}
}

func TestALockedFolderIsReported(t *testing.T) {
	f := newFolder(t)
	folder, err := os.Open(f.dir)
	must(t, err)
	defer folder.Close()
	must(t, syscall.Flock(int(folder.Fd()), syscall.LOCK_EX))
	ctx, stop := context.WithTimeout(t.Context(), time.Millisecond)
	defer stop()
	f.Take(&haproxy.Snapshot{Layout: f.loaded})
	if report := f.Save(ctx); !strings.Contains(report.Error, "locked") {
		t.Errorf("got %+v", report)
	}
}

func TestWhatAwaitsAReloadIsNamed(t *testing.T) {
	f := newFolder(t)
	expect := func(want ...string) {
		t.Helper()
		if got := f.save(serving("127.0.0.2:1")).PendingReload; !slices.Equal(got, want) {
			t.Errorf("pending are %q, want %q", got, want)
		}
	}
	withPort := func(port uint16) func(*layout.Config) {
		return func(c *layout.Config) {
			c.HTTPPort, c.Flags = port, map[string]json.RawMessage{"http-port": fmt.Append(nil, port), "user": []byte(`""`)}
		}
	}
	expect()
	f.update(withPort(80)) // Only the record differs.
	expect()
	f.start()
	f.update(withPort(81))
	f.put("my web.declared", "backend web_80\n", 0o644)
	f.put("50-own.cfg", "userlist a\n", 0o644)
	expect("--http-port", "50-own.cfg", "my web.declared")
	f.start()
	f.put("50-own.cfg", "userlist a\n", 0o644)
	expect()

	t.Log("a reload that comes before the next save has the new *.cfg file, and the old copy")
	f.put("my web.declared", "backend web_80\n    retries 1\n", 0o644)
	f.put("50-own.cfg", "userlist b\n", 0o644)
	f.start()
	expect("my web.declared")
	f.put("50-own.cfg", "userlist b\n", 0o600)
	expect("my web.declared")
	f.put("50-own.cfg", "userlist a\n", 0o644)
	expect("50-own.cfg", "my web.declared")

	f.start()
	must(t, os.Remove(filepath.Join(f.dir, "50-own.cfg")))
	must(t, os.Remove(filepath.Join(f.dir, "my web.declared")))
	f.put("00-pacer.cfg", "# mine\n"+f.read("00-pacer.cfg"), 0o644)
	expect("00-pacer.cfg", "50-own.cfg", "my web.declared")
	f.start()
	expect()
}

func TestCopiesAreNoMoreReadableThanTheirSources(t *testing.T) {
	for _, mode := range []fs.FileMode{0o600, 0o640, 0o644} {
		for _, source := range []string{"web.declared", "site"} {
			f := newFolder(t)
			f.put(source, "backend web_80\n    http-request set-header A s3cret\n", mode)
			info, err := os.Stat(filepath.Join(f.dir, source))
			must(t, err)
			if source == "site" {
				f.update(func(c *layout.Config) { c.Defaults, c.DefaultsFile = "http-request set-header A s3cret", info })
			}
			f.save(serving("127.0.0.2:1"))
			copies := 0
			must(t, filepath.Walk(f.dir, func(path string, info fs.FileInfo, err error) error {
				if text, _ := os.ReadFile(path); err == nil && info.Mode().IsRegular() && strings.Contains(string(text), "s3cret") {
					copies++
					if info.Mode() != mode {
						t.Errorf("%s has the mode %s, and its source %s", path, info.Mode(), mode)
					}
				}
				return err
			}))
			if copies < 2 {
				t.Errorf("%s was not copied", source)
			}
		}
	}
}

func TestACopyStaysPrivate(t *testing.T) {
	const secret = "backend web_80\n    http-request set-header A s3cret\n"
	expectPrivate := func(f *folder) {
		t.Helper()
		f.save(serving("127.0.0.2:1"))
		f.has(backends, "s3cret", true)
		if info, err := os.Stat(filepath.Join(f.dir, backends)); err != nil || info.Mode() != 0o600 {
			t.Errorf("got %v and %v", info.Mode(), err)
		}
	}
	f := newFolder(t)
	f.put("web.declared", secret, 0o600)
	expectPrivate(f)
	f.put("web.declared", "backend web_80\n    typo\n", 0o644)
	expectPrivate(f)

	f = newFolder(t)
	must(t, os.Mkdir(filepath.Join(f.dir, "vault"), 0o700))
	f.put("vault/web", secret, 0o644)
	must(t, os.Symlink("vault/web", filepath.Join(f.dir, "web.declared")))
	expectPrivate(f)
}

func TestRootLeavesItsSavesToTheFoldersOwner(t *testing.T) {
	const owner = 4711
	f := newFolder(t)
	if os.Chown(f.dir, owner, owner) != nil {
		t.Skip("only root can give files away")
	}
	f.put("web.declared", "backend web_80\n", 0o600)
	f.save(serving("127.0.0.2:1", haproxy.Certificate{Name: "pacer-cert.a.pem", PEM: []byte("key")}))
	for _, file := range []string{backends, f.latest(), filepath.Dir(f.latest()), "pacer-cert.a.pem"} {
		if info, err := os.Stat(filepath.Join(f.dir, file)); err != nil || info.Sys().(*syscall.Stat_t).Uid != owner {
			t.Errorf("%s is not the owner's: %v", file, err)
		}
	}
}

func TestAFileIsCopiedBeforeHAProxyIsKnown(t *testing.T) {
	f := newFolder(t)
	f.save(serving("127.0.0.2:1"))
	next, err := new(layout.Folders).Named(f.dir, true)
	must(t, err)
	before := f.latest()
	if report := next.Save(t.Context()); report.Error != "" || f.latest() != before {
		t.Errorf("with nothing to do, got %+v and the save %s", report, f.latest())
	}
	f.put("web.declared", "backend web_80 from "+layout.Section(app.Profile{Mode: app.TCP, Balance: app.RoundRobin})+"\n", 0o644)
	next.Take(&haproxy.Snapshot{Process: f.process, Layout: f.loaded})
	next.Save(t.Context())
	f.has(backends, "tcp-roundrobin\n    server s 127.0.0.2:1 weight 1 # pacer\n", true)
	f.has(layout.Map(haproxy.Hosts), "web.test/", true)
}
