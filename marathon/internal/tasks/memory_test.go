package tasks

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

func TestMemoryIsBoundedWithoutAList(t *testing.T) {
	tr := translator(t, nil)
	readApp(t, tr, appWith("/a", running("t", "127.0.0.2")))
	m := &tr.Memory
	for i := range 3 * maxRecent {
		m.NoteKind(fmt.Sprint("/p", i), workload.PodKind)
		m.NoteOutcome(fmt.Sprint(i), Succeeded)
		task := fmt.Sprint("b.", i)
		m.NoteEnd(InstanceOf("/b", task), task)

		id := fmt.Sprint("/brief", i)
		m.store(app.App{ID: id}, Record{Services: []app.Service{{Tasks: []app.Task{{ID: "t"}}}}})
		m.NoteAbsent(id, 0, workload.AppKind)
	}
	for name, size := range map[string]int{"records": len(m.records) - 1, "unlisted": len(m.unlisted), "outcomes": len(m.outcomes)} {
		if size > maxRecent {
			t.Errorf("it keeps %d %s", size, name)
		}
	}
	equal(t, "the live app", m.Served(), map[string]workload.Kind{"/a": workload.AppKind})
}

func TestALaterReadReplacesAnAmendment(t *testing.T) {
	tr := translator(t, nil)
	readApp(t, tr, appWith("/a", running("a.u1", "127.0.0.2")))
	tr.Memory.putAmendment(InstanceOf("/a", "a.u1"), amendment{})
	readApp(t, tr, appWith("/a"))
	equal(t, "amendments", len(tr.Memory.amendments), 0)
}

func TestAnUnreadyTaskServesIfNoDeploymentReplacesACancelledOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := translator(t, nil)
		read := func(deployments []string, results map[string]bool) string {
			w := appWith("/a", running("t", "127.0.0.2"))
			w.Definition.HasReadiness, w.Deployments, w.Readiness = true, deployments, results
			got := readApp(t, tr, w)
			return fmt.Sprint(states(t, got), ", recheck ", got.Recheck)
		}
		equal(t, "in its deployment", read([]string{"d"}, map[string]bool{"t": false}), "t=pending, recheck true")
		tr.Memory.NoteOutcome("d", Cancelled)
		equal(t, "once that is cancelled", read(nil, nil), "t=pending, recheck true")
		time.Sleep(rollbackPatience)
		equal(t, "with no rollback", read(nil, nil), "t=serving, recheck false")
	})
}
