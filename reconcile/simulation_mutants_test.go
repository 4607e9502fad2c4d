package reconcile

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var simulationMutants = flag.Bool("simulation.mutants", false, "check that the simulation finds each known fault when it is put back")

// mutants are faults that the loop once had, each as one replacement in a source file.
var mutants = []struct{ fault, file, right, wrong string }{
	{"a failure during a refill forgets what was lost", "internal/memory/memory.go", "if s.IsDone && !lacksBackend {", "if true || lacksBackend {"},
	{"a second restart forgets what was lost", "internal/memory/memory.go", "NoteRestart(o *observed.State) {", "NoteRestart(o *observed.State) {\n\tclear(m)"},
	{"a full read does not notice a new process", "process.go", "isNewProcess = h.observed != nil &&", "isNewProcess = r.whole == nil && h.observed != nil &&"},
	{"an empty list removes a service with no task", "internal/plan/backends.go", "kind = LossService", "kind = LossNone"},
	{"one app's growth offsets another's loss", "internal/guard/guard.go", "netLoss{now, app, servers,", "netLoss{now, app[:0], servers,"},
	{"force is dropped if its pass fails", "inbox.go", "\tw.mu.Lock()\n", "\tif w.guard.Released != nil {\n\t\tw.release = nil\n\t}\n\tw.mu.Lock()\n"},
	{"a mistyped group empties HAProxy", "internal/guard/objections.go", "case o.NoServices != \"\" &&", "case false &&"},
	{"events defeat the backoff", "internal/feed/feed.go", "f.wanted == wantedSoon && f.listFailures == 0", "f.wanted == wantedSoon"},
	{"rechecks are not capped", "internal/feed/feed.go", "len(rechecks) > MaxRechecks", "false"},
	{"a hold reads HAProxy again and again", "internal/guard/guard.go", "h.Doubts != e.Doubts", "true"},
	{"endings are kept for ever", "internal/feed/catalog.go", "\tmaps.DeleteFunc(c.endings, isOld)\n", ""},
	{"a readdressed server serves for ever", "haproxy/ids.go", "return !s.IsOurs() &&", "return false &&"},
	{"HAProxy is ready during a refill", "process.go", "h.state == filling && h.observed.IsFilled()", "h.state == filling"},
	{"a failed refill counts as done", "process.go", "p.retry.failures > 0 && p.retry.failures < maxTries", "false"},
	{"the warm folder lags", "saver.go", "\ts.wake.Raise()\n", ""},
	{"a save lacks a changed entry", "internal/observed/state.go", "o.Unsaved.Entries[key] = true", "o.Unsaved.Entries[haproxy.Key{}] = true"},
	{"the guard holds the dead tasks of an old save", "process.go", "h.observed == nil && h.wasFilled", "false"},
	{"a held service keeps its route from a live app", "internal/plan/routes.go", "p.canServe(a), p.canServe(b)", "p.canServe(a) && p.Held[b.Name] == nil, p.canServe(b) && p.Held[a.Name] == nil"},
	{"a kill overtakes the addition before it", "pass.go", "\tw.keepLastTasks(&out)\n", ""},
	{"a task is checked by another version's path", "internal/plan/checks.go", "request == requestOf(*e.settings) || p.ownRequest(s, b, e) != \"\"", "request != \"-\""},
	{"a server is matched by its address alone", "internal/plan/endpoints.go", "case p.isOutdated(s, b, e, server):", "case false:"},
	{"a new pacer forgets the drains", "internal/plan/overrides.go", "if o == nil || o.Facts == nil {", "if true {"},
	{"a new pacer forgets a registry's weights", "internal/plan/endpoints.go", "(e.isKept || e.Liveness != app.LivenessKnown)", "e.isKept"},
	{"a new pacer forgets the grace period", "connection.go", "w.inheritedGrace = r.whole.GraceEnd()", "w.inheritedGrace = w.inheritedGrace.Add(1)"},
	{"a new pacer forgets that there are pods", "internal/guard/objections.go", "case mayBePod && o.Pods != desired.PodsListed:", "case mayBePod && false:"},
	{"a list without pods deletes them", "internal/feed/catalog.go", "r.raw.IsPod && list.PodsError != nil", "r.raw.IsPod && false"},
	{"an old view is enforced", "internal/plan/frozen.go", "return p.Doubts.IsUnread ||", "return false &&"},
	{"an old list of a registry is enforced", "../zkhealth/judge.go", "case l.err != nil:", "case l.err != nil && l.weights == nil:"},
	{"another group's apps are deleted", "internal/guard/objections.go", "!origin.IsIn(o.Groups) &&", "false &&"},
	{"a short gap gets no grace period", "../zkhealth/judge.go", "s.known.session != m.sessions &&", "false &&"},
	{"no grace period follows the end of patience", "../zkhealth/trust.go", "\tt.reached(now)\n\tif t.sessionLost", "\tif t.sessionLost"},
	{"a held task cannot be drained", "internal/plan/endpoints.go", "if e.isEnabled || e.MayServe()", "if e.MayServe()"},
	{"a list with no task empties a small cluster", "internal/guard/guard.go", "case s.NoTasks && mayWantTasks:", "case mayWantTasks && false:"},
	{"a release takes more than was held", "internal/guard/objections.go", "g.Released[RemovalOf(c.Operation)]", "g.Released != nil"},
	{"HAProxy is ready before the registries are read", "process.go", "\tif isAwaited {", "\tif isAwaited && false {"},
	{"a server that another pacer is adding goes before its successor comes", "internal/plan/servers.go", "\t\t\twhen = PhaseFill\n", ""},
	{"two pacers each remove the server that the other keeps", "internal/plan/servers.go", "e.isEnabled && !e.isSure():", "false:"},
}

func TestTheSimulationFindsKnownFaults(t *testing.T) {
	if !*simulationMutants {
		t.Skip("make soak runs this")
	}
	for _, m := range mutants {
		t.Run(m.fault, func(t *testing.T) {
			source, err := os.ReadFile(m.file)
			if err != nil || strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s should have %q once, so bring this mutant up to date: %v", m.file, m.right, err)
			}
			t.Parallel()
			dir := t.TempDir()
			overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{m.file: filepath.Join(dir, "mutant.go")}})
			writeFiles(t, dir, map[string]string{"overlay.json": string(overlay), "mutant.go": strings.Replace(string(source), m.right, m.wrong, 1)})
			out, _ := exec.Command("go", "test", "-vet=off", "-overlay", filepath.Join(dir, "overlay.json"), "-run", "^TestSimulation$", ".", "-simulation.steps", "1000000").CombinedOutput()
			found := regexp.MustCompile(`seed (\d+) breaks a promise: .{1,120}`).FindSubmatch(out)
			if found == nil {
				t.Fatalf("it was not found:\n%.1000s", out)
			}
			t.Logf("%s", found[0])
			// The seed must fail because of the fault.
			seed, _ := strconv.ParseUint(string(found[1]), 10, 64)
			simulate(t, seed)
		})
	}
}
