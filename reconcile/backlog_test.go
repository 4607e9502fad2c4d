package reconcile

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

const largeService = "app9_10000"

// largeApp has ranges that take eight entries each, and more hosts than its own.
func largeApp(firstRange, ranges, hosts int) app.App {
	app := appOf(9, 2)
	s := &app.Services[0]
	var list []string
	for i := firstRange; i < firstRange+ranges; i++ {
		list = append(list, clientIn(i).String()+"/25")
	}
	s.Policies = allowing(list...)
	for i := range hosts {
		s.Routes = append(s.Routes, hostRoute(fmt.Sprintf("site%05d.example.test", i)))
	}
	return app
}

// clientIn returns an address in the nth range of a large app.
func clientIn(n int) netip.Addr { return netip.AddrFrom4([4]byte{127, byte(n >> 8), byte(n), 0}) }

func membersOf(a app.App) []string { return a.Services[0].Policies[policy.Allow.Name].Members }

// isListed reports whether an entry is a route or a member, of which an app may have thousands.
func isListed(key haproxy.Key) bool {
	return key.Table == haproxy.Sets || entry.MatchOf(key) != route.Match{}
}

func (h *fakeHAProxy) countEntries(table haproxy.Table, service string) (count int) {
	for key, value := range h.entries {
		count += int(bit(key.Table == table && entry.ServiceOf(key, value) == service))
	}
	return count
}

// atEntry calls do once, after the nth command for a route or a range from now.
func (s *sidecar) atEntry(n int, do func()) {
	s.haproxy.locked(func() {
		s.haproxy.sent, s.haproxy.after = nil, func(c haproxy.Command) {
			if n -= int(bit(isListed(c.Key))); n == 0 {
				n--
				do()
			}
		}
	})
}

func TestAKillWaitsForOneSliceOfALargeAppAtMost(t *testing.T) {
	for name, large := range map[string]app.App{"ranges": largeApp(0, 500, 0), "routes": largeApp(0, 0, 4000), "both": largeApp(0, 250, 2000)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				reported := map[haproxy.Op]int{}
				s := startSidecar(t, Config{OnPass: func(p Pass) {
					for _, op := range p.Operations {
						reported[op.Op] += int(bit(op.Service == largeService))
					}
				}}, appOf(0, 5))
				routes, entries := len(large.Services[0].Routes), len(large.Services[0].Routes)+len(membersOf(large))
				for round, others := range [][]app.App{{large}, nil} {
					const killAt = 1500
					killed := taskOf(0, 4-round)
					s.source.set(append(others, appOf(0, 4-round))...)
					s.atEntry(killAt, func() { s.source.watcher.Told(ended("/app0", killed.ID)) })
					s.announce(large.ID)

					sent := s.haproxy.sent
					left := slices.IndexFunc(sent, func(c haproxy.Command) bool { return c.Verb == haproxy.DisableServer && c.Server.Addr == killed.Addr })
					if left < 0 || left > killAt+apply.MaxSlice+10 {
						t.Errorf("round %d: the killed task left with command %d of %d", round, left, len(sent))
					}
					if listed := len(slices.DeleteFunc(slices.Clone(sent), func(c haproxy.Command) bool { return !isListed(c.Key) })); listed != entries {
						t.Errorf("round %d: %d commands for %d entries", round, listed, entries)
					}
					if left := planOnce(t, s.haproxy, s.source.apps...).Operations; len(left) > 0 || !s.Status().Targets[0].Converged {
						t.Fatalf("round %d leaves %v", round, kinds(left))
					}
				}
				want := map[haproxy.Op]int{haproxy.OpAddBackend: 1, haproxy.OpAddServer: 2, haproxy.OpSetRoute: routes, haproxy.OpRemoveRoute: routes, haproxy.OpRemoveServer: 2, haproxy.OpRemoveBackend: 1}
				if membersOf(large) != nil {
					want[haproxy.OpSetRules] = 1
				}
				if fmt.Sprint(reported) != fmt.Sprint(want) {
					t.Errorf("reported %v, want %v", reported, want)
				}
			})
		})
	}
}

func TestALargeAppIsReachedOnlyWithItsWholeListAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, first, closed := startSidecar(t, Config{}, appOf(0, 1)), largeApp(0, 300, 0), largeApp(0, 0, 0)
		closed.Services[0].Exposure = app.Closed
		// The app is created, closed, and opened to other clients while its first list is being deleted.
		deletions, seen := 0, []string{"none"}
		s.haproxy.locked(func() {
			s.haproxy.after = func(c haproxy.Command) {
				var admitted []int
				for _, n := range []int{0, 299, 1000, 1199} {
					if s.haproxy.admits(largeService, clientIn(n)) {
						admitted = append(admitted, n)
					}
				}
				seen = slices.Compact(append(seen, strings.Replace(fmt.Sprint(admitted), "[]", "none", 1)))
				if deletions += int(bit(c.Verb == haproxy.DeleteEntry)); deletions == 100 {
					s.source.set(largeApp(1000, 200, 0), appOf(0, 1))
					s.source.watcher.Changed(first.ID)
				}
			}
			s.haproxy.before = func() error { time.Sleep(time.Microsecond); return nil } // The app is read meanwhile.
		})
		for _, app := range []app.App{first, closed} {
			s.source.set(app, appOf(0, 1))
			s.announce(app.ID)
			s.after(time.Second)
		}
		s.wantServing(3, "at the end")
		if got := fmt.Sprint(seen); got != "[none [0 299] none [1000 1199]]" || s.haproxy.countEntries(haproxy.Sets, largeService) != 8*200 {
			t.Errorf("it has admitted %s, and has %d members", got, s.haproxy.countEntries(haproxy.Sets, largeService))
		}
	})
}

func TestARefusedRangeKeepsALargeAppClosedAndIsTriedLessAndLess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Resync: time.Hour}, appOf(0, 1))
		s.source.set(appOf(0, 1), largeApp(0, 100, 0))
		s.atEntry(800, func() { s.haproxy.refuse = haproxy.AddEntry })
		s.announce("/app9")
		s.after(time.Minute)
		status := s.Status().Targets[0]
		tries := len(slices.DeleteFunc(slices.Clone(s.haproxy.sent), func(c haproxy.Command) bool { return c.Key.Table != haproxy.Sets })) - 799
		if isOpen := s.haproxy.admits(largeService, clientIn(0)); isOpen || tries < 3 || tries > 12 {
			t.Errorf("open is %v, after %d tries", isOpen, tries)
		}
		if status.Converged || !slices.ContainsFunc(status.Unfinished, func(op haproxy.Operation) bool { return op.Error == "refused" }) {
			t.Errorf("the status hides the refusal: %+v", status)
		}
		s.haproxy.locked(func() { s.haproxy.refuse = "" })
		if s.after(maxRetry + time.Second); len(planOnce(t, s.haproxy, s.source.apps...).Operations) > 0 || !s.Status().Targets[0].Converged {
			t.Error("it has not converged")
		}
	})
}

func TestABacklogLeavesAnOperatorsNewEntryAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, key := startSidecar(t, Config{}, appOf(0, 1), largeApp(0, 0, 1000)), entry.RouteKey(hostRoute("site00999.example.test").Match)
		s.source.set(appOf(0, 1))
		s.atEntry(1, func() { s.haproxy.entries[key] = "legacy" })
		if s.announce("/app9"); s.haproxy.entries[key] != "legacy" || s.haproxy.countEntries(haproxy.Hosts, largeService) > 0 {
			t.Errorf("the entry is %q, and %d routes are left", s.haproxy.entries[key], s.haproxy.countEntries(haproxy.Hosts, largeService))
		}
	})
}

func TestAServiceServesUntilALargeOneHasItsRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, moved := startSidecar(t, Config{}, largeApp(0, 40, 300)), largeApp(0, 40, 300)
		moved.Services[0].Name = app.ServiceName(moved.ID, 10001)
		s.source.set(moved)
		s.haproxy.locked(func() {
			s.haproxy.after = func(c haproxy.Command) {
				for key, d := range s.haproxy.routes() {
					if len(d.Weights) != 2 || !d.Restricted || !s.haproxy.admits(d.Service, clientIn(39)) {
						t.Errorf("after %v, %s leads to %+v", c, key.Name, d)
						s.haproxy.after = nil
						return
					}
				}
			}
		})
		s.announce(moved.ID)
		s.after(plan.RetryWait + watchInterval)
		if left := planOnce(t, s.haproxy, moved).Operations; len(left) > 0 {
			t.Errorf("it leaves %v", kinds(left))
		}
	})
}

func TestTheLastEndedTaskWaitsAWhileForALargeAppToMove(t *testing.T) {
	for name, perEntry := range map[string]time.Duration{"quickly": time.Millisecond, "slowly": 20 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const hosts = 300
				s, moved := startSidecar(t, Config{}, largeApp(0, 0, hosts)), largeApp(0, 0, hosts)
				next := &moved.Services[0]
				next.Name, next.Tasks = app.ServiceName(moved.ID, 10001), []app.Task{taskOf(9, 0), taskOf(9, 1), taskOf(9, 2)}
				next.Tasks[0].State, next.Tasks[1].State = app.Ended, app.Ended
				s.source.set(moved)
				var leftAfter []time.Duration
				var unmoved int
				began := time.Now()
				s.haproxy.locked(func() {
					s.haproxy.after = func(c haproxy.Command) {
						if c.Verb == haproxy.DisableServer {
							leftAfter, unmoved = append(leftAfter, time.Since(began)), s.haproxy.countEntries(haproxy.Hosts, largeService)
						} else if isListed(c.Key) {
							s.haproxy.mu.Unlock() // Time stands still while others wait for a lock.
							time.Sleep(perEntry)
							s.haproxy.mu.Lock()
						}
					}
				})
				s.slowly(time.Millisecond) // Both ends are heard before the read that brings the move.
				for i := range 2 {
					s.source.watcher.Told(ended(moved.ID, taskOf(9, i).ID))
				}
				s.after(time.Minute)
				if len(leftAfter) != 2 || leftAfter[0] > 100*time.Millisecond || leftAfter[1] > lastTaskWait+time.Second {
					t.Fatalf("the tasks left after %v, want one at once and the other in about %v at most", leftAfter, lastTaskWait)
				}
				if isInTime := hosts*perEntry < lastTaskWait; isInTime != (unmoved == 0) {
					t.Errorf("the last task left after %v, with %d routes still to move", leftAfter[1], unmoved)
				}
			})
		})
	}
}

// In a gap between the two, requests would get a 404, or fall to a neighbour that restricts nothing.
func TestALargeAppKeepsItsOldRoutesUntilItHasTheNewOnes(t *testing.T) {
	for name, ranges := range map[string]int{"with the same list": 2, "with a longer list": 3, "with a shorter list": 1} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const hosts = 300
				s, next := startSidecar(t, Config{}, largeApp(0, 2, hosts)), largeApp(0, ranges, 0)
				for i := range hosts {
					next.Services[0].Routes = append(next.Services[0].Routes, hostRoute(fmt.Sprintf("new%05d.example.test", i)))
				}
				s.source.set(next)
				var added, removedEarly int
				s.haproxy.locked(func() {
					s.haproxy.after = func(c haproxy.Command) {
						added += int(bit(c.Key.Table == haproxy.Hosts && c.Verb == haproxy.AddEntry))
						removedEarly += int(bit(c.Key.Table == haproxy.Hosts && c.Verb == haproxy.DeleteEntry && added < hosts))
					}
				})
				if s.announce(next.ID); removedEarly > 0 {
					t.Errorf("%d routes were removed before the new ones were there", removedEarly)
				}
				if left := planOnce(t, s.haproxy, next).Operations; len(left) > 0 {
					t.Errorf("it leaves %v", kinds(left))
				}
			})
		})
	}
}

// Were a neighbour routed first, it would get the requests that the large app's list is to refuse.
func TestAnEmptyHAProxyRoutesNoAppBeforeALargeOneHasItsList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ranges = 100
		h, early := newFake(true, 0), 0
		h.after = func(c haproxy.Command) {
			early += int(bit((entry.MatchOf(c.Key) != route.Match{}) && h.countEntries(haproxy.Sets, largeService) < 8*ranges))
		}
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, appOf(0, 1), largeApp(0, ranges, 0))
		s.wantServing(3, "after the first fill")
		h.restart()
		s.after(time.Second)
		if s.wantServing(3, "after the restart"); early > 0 {
			t.Errorf("%d routes were set before the list was complete", early)
		}
	})
}

// waitingSource never finishes the read of an app other than the first, and says that it only waits.
type waitingSource struct{ *fakeSource }

func (s waitingSource) App(ctx context.Context, id string) (app.App, error) {
	if id != "/app0" {
		app.ReleaseSlot(ctx)
		<-ctx.Done()
		return app.App{}, ctx.Err()
	}
	return s.fakeSource.App(ctx, id)
}

func TestReadsThatWaitHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, h := &fakeSource{apps: appsOf(41, 1)}, newFake(true, 0)
		r, err := New(Config{Source: waitingSource{source}, Targets: []haproxy.Target{h}})
		if err != nil {
			t.Fatal(err)
		}
		go r.Run(t.Context()) // The bubble waits for it.
		s := &sidecar{Reconciler: r, t: t, source: source, haproxy: h}
		s.after(time.Second)
		for _, app := range source.apps[1:] {
			s.announce(app.ID)
		}
		source.set(append(appsOf(41, 1)[1:], appOf(0, 2))...)
		s.announce("/app0")
		s.wantServing(42, "at the moment of the event")
	})
}

// BenchmarkLargeApp times the passes that create and delete an app at each limit. No other app's change
// can be made during one, so it also reports the longest.
func BenchmarkLargeApp(b *testing.B) {
	for name, large := range map[string]app.App{"ranges": largeApp(0, 10_000, 0), "routes": largeApp(0, 0, 10_000), "both": largeApp(0, 10_000, 10_000)} {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			h := newFake(true, 0)
			others, source := appsOf(1010, 2)[10:], &fakeSource{} // The large app is the ninth.
			source.set(others...)
			r, _ := New(Config{Source: source, Targets: []haproxy.Target{h}})
			w := r.workers[0]
			w.manyEntries, w.watchAt = manyEntries, time.Now().Add(time.Hour)
			_, _ = r.feed.ReadOnce(b.Context())
			w.turn(b.Context(), nil)
			for b.Loop() {
				for _, apps := range [][]app.App{append(others, large), others} {
					b.StopTimer()
					source.set(apps...)
					_, _ = r.feed.ReadOnce(b.Context())
					b.StartTimer()
					for isDue := true; isDue; isDue = len(w.backlogs) > 0 {
						began := time.Now()
						w.turn(b.Context(), nil)
						longest, h.sent, h.queries = max(longest, time.Since(began)), nil, nil
					}
				}
			}
			b.ReportMetric(longest.Seconds()*1000, "longest-ms")
		})
	}
}
