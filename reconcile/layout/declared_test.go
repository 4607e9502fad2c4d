package layout_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/layout"
)

func TestDeclaredFileIsCopiedWithItsServers(t *testing.T) {
	const filled = "  backend 'web_80' # mine\r\n    server s 127.0.0.2:1 weight 1 # pacer\n    timeout queue 5s\r\nbackend api_81\n    server s 127.0.0.9:1\n"
	f, snapshot := newFolder(t), serving("127.0.0.2:1")
	own := filepath.Join(f.dir, "apps.declared")
	must(t, os.WriteFile(own, []byte("  backend 'web_80' # mine\r\n    timeout queue 5s\r\nbackend api_81\n    server s 127.0.0.9:1"), 0o600))
	f.save(snapshot)
	f.has(backends, filled, true) // It takes over from the backend that pacer made.
	f.has(backends, "backend web_80 from", false)
	f.has(layout.Map(haproxy.Owners), "web_80", false)

	servers := snapshot.Backends[1].Servers
	f.save(&haproxy.Snapshot{Backends: []haproxy.SavedBackend{{Name: "web_80", Servers: servers}, {Name: "api_81", Servers: servers}}})
	f.has(backends, filled, true) // A server whose name the operator has taken is left out.

	f.update(noChange)
	f.has(backends, filled, true)

	must(t, os.Remove(own))
	f.update(noChange)
	f.has(backends, "web_80", false)
}

func TestABackendThatLosesItsIDStartsEmpty(t *testing.T) {
	const server = "127.0.0.2:1 weight 1 # pacer"
	f := newFolder(t)
	declare := func(line string) {
		must(t, os.WriteFile(filepath.Join(f.dir, "apps.declared"), []byte("backend web_80\n"+line+"\nbackend api_81\n    id 1999999999\n"), 0o600))
	}
	snapshot := func() *haproxy.Snapshot {
		return &haproxy.Snapshot{
			Backends: []haproxy.SavedBackend{{Name: "web_80", Servers: serving("127.0.0.2:1").Backends[1].Servers, RulesID: 1234567890}},
			Entries:  map[haproxy.Key]string{{Table: haproxy.Checks, Name: entry.FilledKey.Name}: "1"},
		}
	}
	for line, isKept := range map[string]bool{"\tid 1234567891 # ours\r": true, "    id 1234567000": false, "    # id 1234567890": false} {
		for _, rewrite := range []func(){func() { f.save(snapshot()) }, func() { f.update(noChange) }} {
			declare("    id 1234567890")
			f.save(snapshot())
			f.has(backends, server, true)
			declare(line)
			rewrite()
			f.has(backends, server, isKept)
			f.has(layout.Map(haproxy.Checks), entry.FilledKey.Name, isKept)
		}
	}
}

func codesOf(problems []app.Problem) (codes string) {
	for _, p := range problems {
		codes += string(p.Code)
	}
	return codes
}

func TestAFileWithATypoKeepsItsLastCopy(t *testing.T) {
	const head, good = "backend web_80 from pacer-http-roundrobin\n", "    http-request deny if { path_beg /admin } # it's closed\n"
	for words, text := range map[string]string{
		`line 2 has the unknown keyword "http-requets"`: head + "    http-requets deny\n",
		`"denny" after "http-request"`:                  head + "    http-request denny\n",
		`"servre" after "timeout"`:                      head + "    timeout servre 5s\n",
		"line 2 has a quote":                            head + "    http-request set-header A \"b\n",
		"braces":                                        head + "    http-request deny if { path /a}\n",
		"unknown defaults section":                      "backend web_80 from pacer-http-roundrobbin\n",
		"not of the form":                               "backend web_80 form pacer-http-roundrobin\n",
		"line 1 comes before the first section":         "    http-request deny\n" + head,
		"line 2 defines the backend":                    head + head,
		`"pacer-maps" a second time`:                    "backend pacer-maps\n",
		"sorts before 90-":                              "backend web_80 from late\n",
		`"later" a second time`:                         "backend later\n",
		"do not pair up":                                head + ".if 1\n",
	} {
		f, snapshot := newFolder(t), serving("127.0.0.2:1")
		f.put("own.cfg", "defaults late\nbackend later\n", 0o644)
		f.put("web.declared", text, 0o644)
		if problems := f.save(snapshot).Problems; codesOf(problems) != "backend-refused" || !strings.Contains(problems[0].Message, words) {
			t.Errorf("want %q, got %v", words, problems)
		}
		f.has(backends, "Copied", false)
		f.has(backends, head+"    server s", true) // pacer's own backend goes on.

		f.put("web.declared", head+good, 0o644)
		if problems := f.save(snapshot).Problems; len(problems) > 0 {
			t.Errorf("a good file has %v", problems)
		}
		f.put("web.declared", text, 0o644)
		for _, problems := range [][]app.Problem{f.save(serving("127.0.0.2:2")).Problems, f.update(noChange)} {
			if codesOf(problems) != "backend-refused" || !strings.Contains(problems[0].Message, "keeps its last copy") {
				t.Errorf("%q: got %v", text, problems)
			}
			f.has(backends, head+"    server s 127.0.0.2:2 weight 1 # pacer\n"+good, true)
		}
	}
}

func TestADeclaredFileIsCopiedHoweverItWasSaved(t *testing.T) {
	const text = "backend web_80\n    timeout queue 5s"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
	for _, saved := range []string{text, "\ufeff" + text, utf16, text + "\n\n\n"} {
		f := newFolder(t)
		f.put("web.declared", saved, 0o644)
		f.save(serving("127.0.0.2:1"))
		f.has(backends, "\"\nbackend web_80\n    server s 127.0.0.2:1 weight 1 # pacer\n    timeout queue 5s\n", true)
	}
}

func TestLinesThatDoNotReachTheServersAreReported(t *testing.T) {
	for lines, isReported := range map[string]bool{
		"\n    default-server maxconn 5":                                   true,
		"\n    cookie id insert":                                           true,
		"\n    cookie id insert dynamic":                                   true,
		"\n    cookie id insert dynamic\n    dynamic-cookie-key k":         false,
		" from pacer-http-roundrobin-sticky\n    cookie id insert dynamic": false,
		"\nbackend other\n    default-server maxconn 5":                    false,
		"\n    # default-server maxconn 5":                                 false,
	} {
		for _, file := range []string{"web.declared", "50-own.cfg"} {
			f := newFolder(t)
			f.put(file, "backend web_80"+lines+"\n", 0o644)
			if problems := f.save(serving("127.0.0.2:1")).Problems; (codesOf(problems) == "backend-line-ignored") != isReported {
				t.Errorf("%q in %s: got %v", lines, file, problems)
			}
		}
	}
}
