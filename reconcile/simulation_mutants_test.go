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
	{"a failure during a refill forgets what was lost", "memory.go", "if s.isDone && (s.held == nil || s.hasBackend) {", "if true {"},
	{"a second restart forgets what was lost", "memory.go", "	for _, name := range o.everything() {", "	clear(m)\n	for _, name := range o.everything() {"},
	{"a full read does not notice a new process", "worker_haproxy.go", "isNewProcess = h.observed != nil &&", "isNewProcess = r.whole == nil && h.observed != nil &&"},
	{"an empty list removes a service with no task", "plan_backends.go", "kind = lossService", "kind = lossNone"},
	{"one app's growth offsets another's loss", "guard.go", "netLoss{now, app, servers}", "netLoss{now, app[:0], servers}"},
	{"force is dropped if its pass fails", "worker_inbox.go", "	w.mu.Lock()\n", "	if w.guard.released != nil {\n		w.release = nil\n	}\n	w.mu.Lock()\n"},
	{"a mistyped group empties HAProxy", "guard_objections.go", `case o.noServices != "" &&`, "case false &&"},
	{"events defeat the backoff", "source_feed.go", "f.wanted == wantedSoon && f.listFailures == 0", "f.wanted == wantedSoon"},
	{"rechecks are not capped", "source_feed.go", "len(rechecks) > maxRechecks", "false"},
	{"a hold reads HAProxy again and again", "guard.go", "h.grounds != e.grounds", "true"},
	{"endings are kept for ever", "source_catalog.go", "	maps.DeleteFunc(c.endings, isOld)\n", ""},
	{"a readdressed server serves for ever", "server_id.go", "return !s.isOurs() &&", "return false &&"},
	{"HAProxy is ready during a refill", "worker_haproxy.go", "h.state == filling && h.observed.isFilled()", "h.state == filling"},
	{"a failed refill counts as done", "worker_fill.go", "p.retry.failures > 0 && p.retry.failures < maxTries", "false"},
	{"the warm folder lags when access narrows", "worker_mirror.go", "m.isStale.Store(true); atOnce", "m.isStale.Store(true); false"},
	{"a held service keeps its route from a live app", "plan_routes.go", "p.canServe(a), p.canServe(b)", "p.canServe(a) && p.held[b.Name] == nil, p.canServe(b) && p.held[a.Name] == nil"},
	{"a kill overtakes the addition before it", "worker_pass.go", "	w.awaitReads(&out)\n", ""},
	{"a task is checked by another version's path", "plan_checks.go", `request == p.requestOf(*e.settings) || p.ownRequest(s, b, e) != ""`, `request != "-"`},
	{"a server is matched by its address alone", "plan_endpoints.go", " && !p.isOutdated(s, b, e, server)", ""},
	{"a new pacer forgets the drains", "plan_drains.go", "if !known.IsStale || o.facts == nil {", "if true {"},
	{"a new pacer forgets a registry's weights", "plan_endpoints.go", "(e.isKept || e.Liveness != LivenessKnown)", "e.isKept"},
	{"a new pacer forgets the grace period", "worker_read.go", "w.inheritedGrace = r.whole.graceEnd()", "w.inheritedGrace = time.Unix(0, 0)"},
	{"a new pacer forgets that there are pods", "guard_objections.go", "case mayBePod && o.pods != podsListed:", "case mayBePod && false:"},
	{"a list without pods deletes them", "source_catalog.go", "r.raw.IsPod && list.PodsError != nil", "r.raw.IsPod && false"},
	{"an old view is enforced", "plan_stale.go", "return p.grounds.isUnread ||", "return false &&"},
	{"an old list of a registry is enforced", "../zkhealth/judge.go", "case l.err != nil:", "case l.err != nil && l.weights == nil:"},
	{"another group's apps are deleted", "guard_objections.go", "!origin.isIn(o.groups) &&", "false &&"},
	{"a short gap gets no grace period", "../zkhealth/judge.go", "s.known.session != m.sessions &&", "false &&"},
	{"no grace period follows the end of patience", "../zkhealth/trust.go", "	t.reached(now)\n	if t.sessionLost", "	if t.sessionLost"},
	{"a held task cannot be drained", "plan_drains.go", "if e.isEnabled || e.mayServe()", "if e.mayServe()"},
	{"a list with no task empties a small cluster", "guard.go", "case s.noTasks && mayWantTasks:", "case mayWantTasks && false:"},
	{"a release takes more than was held", "guard_objections.go", "g.released[removalOf(c.Operation)]", "g.released != nil"},
	{"HAProxy is ready before the registries are read", "worker_fill.go", "	if isAwaited {", "	if isAwaited && false {"},
	{"a server that another pacer is adding goes before its successor comes", "plan_servers.go", "			when = phaseAllow\n", ""},
	{"two pacers each remove the server that the other keeps", "plan_servers.go", "e.isEnabled && !e.isSure():", "false:"},
}

func TestTheSimulationFindsKnownFaults(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.fault, func(t *testing.T) {
			source, err := os.ReadFile(m.file)
			if err != nil || strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s should have %q once, so bring this mutant up to date: %v", m.file, m.right, err)
			}
			if !*simulationMutants {
				return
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
