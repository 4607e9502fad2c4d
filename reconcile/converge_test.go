package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/internal/seeded"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

func TestMain(m *testing.M) { seeded.Main(m) }

// clusters draws from so few apps, routes and addresses that two clusters overlap in every way.
func clusters() *rapid.Generator[[]app.App] {
	routes := []route.Route{hostRoute("a.test"), hostRoute("b.test"), hostRoute("c.test"), route.ForPort(netip.Addr{}, 10001, false), route.ForPort(netip.Addr{}, 10002, false)}
	profiles := []app.Profile{plainHTTP, plainHTTP, {Mode: app.HTTP, Balance: app.LeastConn, HTTPCheck: true}, {Mode: app.TCP, Balance: app.RoundRobin}}
	return rapid.Custom(func(t *rapid.T) []app.App {
		var apps []app.App
		for n := range 4 {
			if rapid.IntRange(0, 3).Draw(t, "absent") == 0 {
				continue
			}
			a := appOf(n, 0)
			s := &a.Services[0]
			s.Profile = rapid.SampledFrom(profiles).Draw(t, "profile")
			if n == 0 {
				s.Profile = plainHTTP // Its backend may be a declared one.
			}
			s.CheckPath = rapid.SampledFrom([]string{"/a", "/b"}).Draw(t, "path")
			s.Routes = rapid.SliceOfN(rapid.SampledFrom(routes), 0, 3).Draw(t, "routes")
			s.Priority = rapid.IntRange(0, 1).Draw(t, "priority")
			s.Exposure = rapid.SampledFrom([]app.Exposure{app.Open, app.Open, app.Open, app.Open, app.Open, app.Closed, app.DeclaredOnly}).Draw(t, "exposure")
			s.Policies = rapid.SampledFrom([]policy.Settings{nil, nil, allowing("127.0.0.0/8"), allowing("::1/127")}).Draw(t, "allow")
			for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, 4), 0, 4, rapid.ID).Draw(t, "tasks") {
				task := taskOf(n, i)
				task.State = rapid.SampledFrom([]app.TaskState{app.Serving, app.Serving, app.Serving, app.Failing, app.Pending, app.Ended}).Draw(t, "state")
				task.Weight = rapid.IntRange(1, 2).Draw(t, "weight")
				task.Check = &app.Check{Interval: time.Second, Fall: 2}
				s.Tasks = append(s.Tasks, task)
			}
			apps = append(apps, a)
		}
		return apps
	})
}

func fakes() *rapid.Generator[func() *fakeHAProxy] {
	return rapid.Custom(func(t *rapid.T) func() *fakeHAProxy {
		dynamic, declared := rapid.Bool().Draw(t, "dynamic"), rapid.SampledFrom([][]string{nil, {"app0_10000"}}).Draw(t, "declared")
		return func() *fakeHAProxy { return newFake(dynamic, 8, declared...) }
	})
}

// expectedServers returns the services that should have a backend, with their servers' weights.
func expectedServers(h *fakeHAProxy, apps []app.App) map[string]map[netip.AddrPort]int {
	services := map[string]map[netip.AddrPort]int{}
	for _, a := range apps {
		s := a.Services[0]
		if _, isDeclared := h.declared[s.Name]; s.Exposure == app.Closed || s.Exposure == app.DeclaredOnly && !isDeclared {
			continue
		}
		services[s.Name] = map[netip.AddrPort]int{}
		for _, task := range s.Tasks {
			if task.State == app.Serving {
				services[s.Name][task.Addr] = task.Weight
			}
		}
	}
	return services
}

// expectedRoutes restates the rules of routing, with none of the planner's code.
func expectedRoutes(h *fakeHAProxy, apps []app.App) map[haproxy.Key]destination {
	routes, scores, servers := map[haproxy.Key]destination{}, map[haproxy.Key]int{}, expectedServers(h, apps)
	for _, a := range apps { // In order of id, so the first keeps a tie.
		s := a.Services[0]
		weights, isServed := servers[s.Name]
		score := 1 + s.Priority
		if s.Exposure == app.Closed || slices.ContainsFunc(s.Tasks, func(task app.Task) bool { return task.State == app.Serving }) {
			score += 10
		}
		if !isServed { // It keeps its routes, which lead nowhere.
			weights = map[netip.AddrPort]int{}
		}
		for _, route := range s.Routes {
			if score > scores[entry.RouteKey(route.Match)] && (!isServed || s.Profile.Mode == app.HTTP || route.IsByPort()) {
				routes[entry.RouteKey(route.Match)], scores[entry.RouteKey(route.Match)] = destination{s.Name, isServed && s.Policies.Has(policy.Allow), weights}, score
			}
		}
	}
	return routes
}

func checkConverged(t *rapid.T, h *fakeHAProxy, apps []app.App) {
	t.Helper()
	var got map[haproxy.Key]destination
	h.locked(func() { got = h.routes() })
	if want := expectedRoutes(h, apps); !reflect.DeepEqual(got, want) {
		t.Fatalf("routes lead to\n%v, want\n%v", got, want)
	}
	sent := len(h.sent)
	if again := forceApply(t, h, apps...); len(again.Operations) > 0 || len(h.sent) > sent {
		t.Fatalf("a second apply did %+v", again.Operations)
	}
}

func TestAnyStateConvergesToAnyOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, from, to := fakes().Draw(t, "haproxy")(), clusters().Draw(t, "from"), clusters().Draw(t, "to")
		pristine := maps.Clone(h.entries)
		pristine[entry.FilledKey] = "1"
		forceApply(t, h, from...)
		planned, applied := planOnce(t, h, to...), forceApply(t, h, to...)
		if len(planned.Held) == 0 && !reflect.DeepEqual(planned.Operations, applied.Operations) {
			t.Fatalf("the plan is not what was done:\n%s", cmp.Diff(planned.Operations, applied.Operations))
		}
		checkConverged(t, h, to)

		forceApply(t, h)
		if !maps.Equal(h.entries, pristine) || len(h.backends) != len(h.declared)+h.spares*len(app.Profiles()) || h.serving() > 0 {
			t.Fatalf("something is left behind: %v", h.entries)
		}
	})
}

func TestOperationsEqualTheRealDifferences(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, from, to := fakes().Draw(t, "haproxy")(), clusters().Draw(t, "from"), clusters().Draw(t, "to")
		// A server is the same server only within one profile.
		servers := func(apps []app.App) map[string]int {
			all := map[string]int{}
			for _, app := range apps {
				s := app.Services[0]
				for addr, weight := range expectedServers(h, apps)[s.Name] {
					all[fmt.Sprint(s.Name, s.Profile, addr)] = weight
				}
			}
			return all
		}
		want := map[haproxy.Op]int{}
		before, after := servers(from), servers(to)
		for server, weight := range after {
			if last, existed := before[server]; !existed {
				want[haproxy.OpAddServer]++
			} else if last != weight {
				want[haproxy.OpSetWeight]++
			}
			delete(before, server)
		}
		want[haproxy.OpRemoveServer] = len(before)
		lastRoutes := expectedRoutes(h, from)
		for key, d := range expectedRoutes(h, to) {
			if lastRoutes[key].Service != d.Service {
				want[haproxy.OpSetRoute]++
			}
			delete(lastRoutes, key)
		}
		want[haproxy.OpRemoveRoute] = len(lastRoutes)

		forceApply(t, h, from...)
		got := kinds(forceApply(t, h, to...).Operations)
		for _, op := range []haproxy.Op{haproxy.OpAddServer, haproxy.OpRemoveServer, haproxy.OpSetWeight, haproxy.OpSetRoute, haproxy.OpRemoveRoute, haproxy.OpEnableServer, haproxy.OpDisableServer, haproxy.OpStartCheck} {
			if got[op] != want[op] {
				t.Fatalf("did %v, want %v", got, want)
			}
		}
	})
}

func TestOrderNeverMatters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, apps := fakes().Draw(t, "haproxy")(), clusters().Draw(t, "to")
		forceApply(t, h, clusters().Draw(t, "from")...)
		shuffled := rapid.Permutation(apps).Draw(t, "apps")
		for i, a := range shuffled {
			s := a.Services[0]
			s.Tasks, s.Routes = rapid.Permutation(s.Tasks).Draw(t, "tasks"), rapid.Permutation(s.Routes).Draw(t, "routes")
			shuffled[i].Services = []app.Service{s}
		}
		want := planOnce(t, h, apps...)
		for _, backend := range h.backends {
			slices.Reverse(backend.Servers)
		}
		if diff := cmp.Diff(want, planOnce(t, h, shuffled...), cmpopts.EquateComparable(route.Route{})); diff != "" {
			t.Fatal(diff)
		}
		forceApply(t, h, apps...)
		h.sent = nil
		if forceApply(t, h, shuffled...); len(h.sent) > 0 {
			t.Fatalf("a shuffle sent %v", h.sent)
		}
	})
}

// checkNoMisroute relies on each app's having addresses of its own.
func checkNoMisroute(routes map[haproxy.Key]destination) error {
	for key, d := range routes {
		for addr := range d.Weights {
			if !strings.HasPrefix(d.Service, fmt.Sprintf("app%d_", addr.Addr().As4()[3])) {
				return fmt.Errorf("%v leads through %s to %s", key, d.Service, addr)
			}
		}
	}
	return nil
}

func TestEveryCommandLeavesASafeState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, from, to := fakes().Draw(t, "haproxy")(), clusters().Draw(t, "from"), clusters().Draw(t, "to")
		forceApply(t, h, from...)
		before, after := expectedRoutes(h, from), expectedRoutes(h, to)
		mayBeOpen := map[string]bool{}
		for _, app := range slices.Concat(from, to) {
			mayBeOpen[app.Services[0].Name] = mayBeOpen[app.Services[0].Name] || !app.Services[0].Policies.Has(policy.Allow)
		}
		var faults []error
		h.after = func(c haproxy.Command) {
			now := h.routes()
			faults = append(faults, checkNoMisroute(now))
			for key, d := range now {
				if len(d.Weights) > 0 && !d.Restricted && !mayBeOpen[d.Service] {
					faults = append(faults, fmt.Errorf("after %+v, %v is open", c, key))
				}
			}
			for key, d := range after {
				if last := before[key]; last.Service == d.Service && len(last.Weights) > 0 && len(d.Weights) > 0 && len(now[key].Weights) == 0 {
					faults = append(faults, fmt.Errorf("after %+v, %v has no server", c, key))
				}
			}
		}
		forceApply(t, h, to...)
		if err := errors.Join(faults...); err != nil {
			t.Fatal(err)
		}
	})
}

func TestAKilledPassIsCompletedByTheNext(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		newHAProxy, from, to := fakes().Draw(rt, "haproxy"), clusters().Draw(rt, "from"), clusters().Draw(rt, "to")
		// The cluster may have moved on by the time pacer is back.
		next := rapid.OneOf(rapid.Just(to), clusters()).Draw(rt, "next")
		for limit, wasKilled := 1, true; wasKilled; limit += 1 + limit/16 {
			h := newHAProxy()
			forceApply(rt, h, from...)
			h.sent, h.before = nil, func() error {
				if len(h.sent) >= limit {
					return errors.New("killed")
				}
				return nil
			}
			synctest.Test(t, func(t *testing.T) { wasKilled = tryApply(t, h, true, to...).Err != nil })
			h.before = nil
			forceApply(rt, h, next...)
			checkConverged(rt, h, next)
		}
	})
}

// turnstile lets one racer at a time take one step.
type turnstile struct {
	*fakeHAProxy
	turn chan struct{}
}

func (s turnstile) Connect(context.Context) (haproxy.Session, error) { return s, nil }

func (s turnstile) Read(ctx context.Context, query haproxy.Query) (haproxy.State, error) {
	<-s.turn
	return s.fakeHAProxy.Read(ctx, query)
}

func (s turnstile) Send(ctx context.Context, commands []haproxy.Command) (results []error) {
	for _, c := range commands {
		<-s.turn
		results = append(results, s.fakeHAProxy.Send(ctx, []haproxy.Command{c})...)
	}
	return results
}

func TestRacingPacersNeverMisroute(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		from := clusters().Draw(rt, "from")
		views := [][]app.App{clusters().Draw(rt, "one"), clusters().Draw(rt, "other")}
		strides := rapid.SliceOfN(rapid.IntRange(1, 25), 40, 40).Draw(rt, "strides")
		// So few spares make the pacers fight over them.
		h := newFake(false, 2)
		forceApply(rt, h, from...)
		var fault error
		h.after = func(haproxy.Command) { fault = errors.Join(fault, checkNoMisroute(h.routes())) }
		synctest.Test(t, func(t *testing.T) {
			var racers sync.WaitGroup
			turns := []chan struct{}{make(chan struct{}), make(chan struct{})}
			for i, apps := range views {
				racers.Go(func() { tryApply(t, turnstile{h, turns[i]}, true, apps...) })
			}
			for i, stride := range strides {
				time.Sleep(time.Second) // Past any wait for a retry.
				for range stride {
					synctest.Wait()
					select {
					case turns[i%2] <- struct{}{}:
					default:
					}
				}
			}
			for _, turn := range turns {
				synctest.Wait()
				close(turn)
			}
			racers.Wait()
		})
		forceApply(rt, h, views[0]...)
		if fault != nil {
			rt.Fatal(fault)
		}
		if again := planOnce(rt, h, views[0]...); len(again.Operations) > 0 {
			rt.Fatalf("not converged: %+v", again.Operations)
		}
	})
}

func TestEventsAloneReachWhatAFullPassWould(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		h, states := fakes().Draw(rt, "haproxy")(), rapid.SliceOfN(clusters(), 2, 4).Draw(rt, "states")
		order := rapid.Permutation([]int{0, 1, 2, 3}).Draw(rt, "order")
		bystander := app.App{ID: "/bystander"}
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{Targets: []haproxy.Target{h}, Resync: time.Hour, Guard: Guard{MinServers: 1000}}, bystander)
			for _, apps := range states {
				s.source.set(append(slices.Clone(apps), bystander)...)
				for _, n := range order {
					s.announce(fmt.Sprintf("/app%d", n))
				}
			}
			s.after(plan.RetryWait + watchInterval)
		})
		checkConverged(rt, h, states[len(states)-1])
	})
}

func TestAPassOfManyBatches(t *testing.T) {
	h, apps := newFake(false, 40), appsOf(30, apply.BatchSize/10)
	if result := forceApply(t, h, apps...); kinds(result.Operations)[haproxy.OpAddServer] != h.serving() || h.serving() != 30*(apply.BatchSize/10) {
		t.Errorf("%d servers serve after %v", h.serving(), kinds(result.Operations))
	}
	h.refuse = haproxy.DeleteServer
	if result := tryApply(t, h, true); kinds(result.Failed)[haproxy.OpRemoveServer] != 30*(apply.BatchSize/10) {
		t.Errorf("failed: %v", kinds(result.Failed))
	}
}
