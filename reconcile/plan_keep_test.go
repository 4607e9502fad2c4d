package reconcile

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// doubtedApps draws one app whose tasks are in any state, on notice or not, and of two versions.
func doubtedApps() *rapid.Generator[app.App] {
	return rapid.Custom(func(t *rapid.T) app.App {
		a := appOf(0, 0)
		s := &a.Services[0]
		a.Instances, s.RepeatsCheck = 2, true
		s.Profile.HTTPCheck, s.CheckPath = true, rapid.SampledFrom([]string{"/a", "/b"}).Draw(t, "path")
		for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, 3), 0, 4, rapid.ID).Draw(t, "tasks") {
			task := taskOf(0, i)
			task.State = rapid.SampledFrom([]app.TaskState{app.Serving, app.Serving, app.Suspect, app.Unreachable, app.Failing, app.Pending, app.Ended}).Draw(t, "state")
			task.Check, task.Settings = &app.Check{Interval: time.Second, Fall: 2}, &app.TaskSettings{CheckPath: []string{"/a", "/b"}[i%2]}
			if rapid.IntRange(0, 3).Draw(t, "notice") == 0 {
				task.Leaving, task.NoticeEnds = true, time.Now().Add(time.Hour)
			}
			s.Tasks = append(s.Tasks, task)
		}
		return a
	})
}

func TestDoubtOnlyEverKeepsWhatServed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newFake(rapid.Bool().Draw(t, "dynamic"), 2)
		pristine := maps.Clone(h.entries)
		pristine[entry.FilledKey] = "1"
		noticed := map[string]bool{}
		for _, a := range rapid.SliceOfN(doubtedApps(), 1, 5).Draw(t, "states") {
			before := servingPorts(h, "app0.test")
			forceApply(t, h, a)
			after, tasks := servingPorts(h, "app0.test"), a.Services[0].Tasks

			inForce := map[string]bool{}
			for _, task := range tasks {
				inForce[task.ID] = task.State != app.Ended && (task.Leaving || noticed[task.ID])
			}
			noticed = inForce
			hasSureTask := slices.ContainsFunc(tasks, func(task app.Task) bool { return task.State == app.Serving && !noticed[task.ID] })
			for _, task := range tasks {
				port := int(task.Addr.Port()) - 31000
				wasServed, want := slices.Contains(before, port), false
				switch {
				case noticed[task.ID] && !hasSureTask:
					isNeeded := !slices.ContainsFunc(after, func(other int) bool { return slices.Contains(before, other) })
					if wasServed || isNeeded {
						continue // It hangs on what else can serve.
					}
				case noticed[task.ID]:
				case task.State == app.Serving:
					want = true
				case task.State == app.Unreachable:
					want = wasServed
				case task.State == app.Suspect:
					want = wasServed && !hasSureTask
				}
				if slices.Contains(after, port) != want {
					t.Fatalf("%v were served and %v are, though task %d is %s", before, after, port, task.State)
				}
			}
			if len(after) == 0 && slices.ContainsFunc(tasks, func(task app.Task) bool { return task.State == app.Serving }) {
				t.Fatal("the service is empty, though a task answers")
			}
			if again := forceApply(t, h, a); len(again.Operations) > 0 {
				t.Fatalf("a second apply did %+v", again.Operations)
			}
		}
		if forceApply(t, h); !maps.Equal(h.entries, pristine) {
			t.Fatalf("something is left behind: %v", h.entries)
		}
	})
}

func TestAnUnreachableTaskGivesWayAtItsAddress(t *testing.T) {
	for _, isLeaving := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{Resync: time.Hour}, checked(appOf(0, 1), "/"))
			lost, other := checked(appOf(0, 1), "/"), appOf(1, 1)
			task := &lost.Services[0].Tasks[0]
			task.State, task.Leaving = app.Unreachable, isLeaving
			s.source.set(lost)
			s.announce(lost.ID)
			s.after(3 * time.Second)
			s.wantServing(1, "while it is unreachable")

			other.Services[0].Tasks[0].Addr = task.Addr
			s.source.set(lost, other)
			s.announce(other.ID)
			if ports := servingPorts(s.haproxy, "app0.test"); len(ports) > 0 {
				t.Errorf("with leaving=%t, its service leads to the other app", isLeaving)
			}
		})
	}
}
