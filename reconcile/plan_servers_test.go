package reconcile

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// checked gives an app an HTTP check, which those of its tasks that have no settings share.
func checked(a app.App, path string) app.App {
	s := a.Services[0]
	s.Profile.HTTPCheck, s.CheckPath, s.Tasks = true, path, slices.Clone(s.Tasks)
	for i := range s.Tasks {
		s.Tasks[i].Check = &app.Check{Interval: time.Second, Fall: 2}
	}
	a.Services = []app.Service{s}
	return a
}

// onlyConnects are the settings of a task whose check no backend with HTTP checks can make.
var onlyConnects = &app.TaskSettings{}

// checkedPaths returns what HAProxy asks of each task in service, by its number. It is empty for no check.
func checkedPaths(h *fakeHAProxy) map[int]string {
	paths := map[int]string{}
	for name, backend := range h.backends {
		for _, server := range backend.Servers {
			if n := int(server.Addr.Port()) - 31000; !server.Maint {
				if paths[n] = ""; server.CheckRunning {
					own := h.entries[entry.ServerCheckKey(name, server.Name)]
					paths[n] = cmp.Or(firstField(own), h.entries[haproxy.Checks.Key(name)])
				}
			}
		}
	}
	return paths
}

func TestATaskIsNeverCheckedByAnotherVersionsPath(t *testing.T) {
	h, old, rolling := newFake(true, 0), checked(appOf(0, 2), "/old"), checked(appOf(0, 3), "/new")
	for i := range 2 {
		rolling.Services[0].Tasks[i].Settings = &app.TaskSettings{CheckPath: "/old"}
	}
	forceApply(t, h, old)
	h.after = func(c haproxy.Command) {
		if paths := checkedPaths(h); paths[0] == "/new" || paths[1] == "/new" || paths[2] == "/old" {
			t.Errorf("after %+v the checks ask for %v", c, paths)
		}
	}
	done := kinds(forceApply(t, h, rolling).Operations)
	if want := map[int]string{0: "/old", 1: "/old", 2: "/new"}; !maps.Equal(checkedPaths(h), want) || done[haproxy.OpRemoveServer] > 0 {
		t.Errorf("after %v the checks ask for %v", done, checkedPaths(h))
	}

	rollback := checked(appOf(0, 3), "/old")
	rollback.Services[0].Tasks[2].Settings = &app.TaskSettings{CheckPath: "/new"}
	if forceApply(t, h, rollback); !maps.Equal(checkedPaths(h), map[int]string{0: "/old", 1: "/old", 2: "/new"}) {
		t.Errorf("after the rollback the checks ask for %v", checkedPaths(h))
	}
}

func TestAServerThatIsBeingReplacedIsNotCheckedByTheNewPath(t *testing.T) {
	h, next := newFake(true, 0), checked(appOf(0, 1), "/new")
	next.Services[0].Tasks[0].Settings = &app.TaskSettings{CheckPath: "/old", SlowStart: time.Second}
	forceApply(t, h, checked(appOf(0, 1), "/old"))
	h.after = func(c haproxy.Command) {
		if checkedPaths(h)[0] == "/new" {
			t.Errorf("after %+v the check asks for the new path", c)
		}
	}
	if done := kinds(forceApply(t, h, next).Operations); done[haproxy.OpRemoveServer] != 1 || checkedPaths(h)[0] != "/old" {
		t.Errorf("after %v the check asks for %v", done, checkedPaths(h))
	}
}

func TestThePathWaitsForTheChecksThatItDoesNotSuit(t *testing.T) {
	h, next := newFake(true, 0), checked(appOf(0, 1), "/new")
	next.Services[0].Tasks[0].Settings = onlyConnects
	forceApply(t, h, checked(appOf(0, 1), "/old"))
	h.refuse = haproxy.StopCheck
	if result := tryApply(t, h, false, next); result.Err == nil || checkedPaths(h)[0] != "/old" {
		t.Errorf("the check asks for %v, and the error is %v", checkedPaths(h), result.Err)
	}
}

func TestChecksWaitForThePathThatSuitsThem(t *testing.T) {
	h, next := newFake(true, 0), checked(appOf(0, 1), "/new")
	forceApply(t, h, checked(appOf(0, 0), "/old"))
	next.Services[0].Tasks[0].Settings, next.Services[0].CheckPath = onlyConnects, "/old"
	forceApply(t, h, next)
	h.refuse, next.Services[0].Tasks[0].Settings, next.Services[0].CheckPath = haproxy.SetEntry, nil, "/new"
	if result := tryApply(t, h, false, next); result.Err == nil || checkedPaths(h)[0] != "" {
		t.Errorf("the check asks for %v, and the error is %v", checkedPaths(h), result.Err)
	}
}

func TestANewServerWaitsForThePathThatSuitsIt(t *testing.T) {
	for refused, path := range map[haproxy.Verb]string{haproxy.AddEntry: "/old", haproxy.DeleteEntry: "/new"} {
		t.Run(string(refused), func(t *testing.T) {
			h, a := newFake(true, 0), checked(appOf(0, 2), "/new")
			forceApply(t, h, checked(appOf(0, 1), "/new"))
			if refused == haproxy.DeleteEntry {
				h.entries[entry.ServerCheckKey("app0_10000", "127_1_0_0_31001")] = entry.ServerCheckValue("/stale", "app0_10000")
			}
			a.Services[0].Tasks[1].Settings = &app.TaskSettings{CheckPath: path}
			h.refuse = refused
			if result := tryApply(t, h, false, a); result.Err == nil || !maps.Equal(checkedPaths(h), map[int]string{0: "/new"}) {
				t.Errorf("the checks ask for %v, and the error is %v", checkedPaths(h), result.Err)
			}
			h.refuse = ""
			if forceApply(t, h, a); checkedPaths(h)[1] != path {
				t.Errorf("after another try the checks ask for %v", checkedPaths(h))
			}
		})
	}
}

func TestEachAppOfAGroupKeepsItsOwnCheckAndOptions(t *testing.T) {
	h, blue, green := newFake(true, 0), checked(grouped(1, 1, app.Deployment{Share: new(50)}), "/blue"), checked(grouped(2, 2, app.Deployment{}), "/green")
	green.Services[0].Tasks, green.Services[0].TLSToTasks = green.Services[0].Tasks[1:], true
	forceApply(t, h, blue, green)
	if want := map[int]string{0: "/blue", 1: "/green"}; !maps.Equal(checkedPaths(h), want) {
		t.Errorf("the checks ask for %v", checkedPaths(h))
	}
	for _, spec := range h.specs {
		if spec.TLS != (spec.Addr == taskOf(2, 1).Addr) {
			t.Errorf("the server is %+v", spec)
		}
	}
}

func TestAServerThatItsStoppedCheckLeftDownIsBroughtUp(t *testing.T) {
	h, a := newFake(true, 0), checked(appOf(0, 1), "/new")
	a.Services[0].Tasks[0].Settings = onlyConnects
	forceApply(t, h, a)
	h.backends["app0_10000"].Servers[0].Down = true
	if forceApply(t, h, a); h.backends["app0_10000"].Servers[0].Down {
		t.Error("it is still down")
	}
}

func TestAServerWithOtherOptionsIsReplacedMakeBeforeBreak(t *testing.T) {
	for name, change := range map[string]func(*app.Service){
		"check port": func(s *app.Service) { s.Tasks[0].Check.Port = 9000 },
		"interval":   func(s *app.Service) { s.Tasks[0].Check.Interval = time.Minute },
		"fall":       func(s *app.Service) { s.Tasks[0].Check.Fall = 3 },
		"check TLS":  func(s *app.Service) { s.Tasks[0].Check.TLS = true },
		"no check":   func(s *app.Service) { s.Tasks[0].Check = nil },
		"slow start": func(s *app.Service) { s.SlowStart = time.Minute },
		"TLS":        func(s *app.Service) { s.TLSToTasks = true },
		"cookie":     func(s *app.Service) { s.Profile.Sticky = true },
	} {
		t.Run(name, func(t *testing.T) {
			h, fresh, app := newFake(true, 0, "app0_10000"), newFake(true, 0, "app0_10000"), checked(appOf(0, 1), "/")
			forceApply(t, h, app)
			h.busy["127_1_0_0_31000"] = true
			h.after = func(c haproxy.Command) {
				if len(h.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Weights) == 0 {
					t.Errorf("after %+v there is no server", c)
				}
			}
			change(&app.Services[0])
			forceApply(t, h, app)
			forceApply(t, fresh, app)
			got, want := h.specs[plan.ServerKey{Backend: "app0_10000", Server: "pacer_127_1_0_0_31000"}], fresh.specs[plan.ServerKey{Backend: "app0_10000", Server: "127_1_0_0_31000"}]
			got.ID, want.ID = got.ID&haproxy.SlotMask, want.ID&haproxy.SlotMask
			if got.Name = want.Name; !reflect.DeepEqual(got, want) || h.serving() != 1 {
				t.Errorf("%d servers serve, and the new one is %+v, want %+v", h.serving(), got, want)
			}
			clear(h.busy)
			if forceApply(t, h, app); len(planOnce(t, h, app).Operations) > 0 {
				t.Errorf("still to do: %v", planOnce(t, h, app).Operations)
			}
		})
	}
}

func TestAHeldServerKeepsItsProtocolThoughItsTaskWasNeverRead(t *testing.T) {
	for protocol := range 12 {
		synctest.Test(t, func(t *testing.T) {
			h, a := newFake(true, 0), checked(appOf(0, 1), "/")
			config, mirror := mirrored(h)
			s := &a.Services[0]
			s.TLSToTasks, s.Options = protocol%2 == 1, app.ServerOptions{HTTP2: protocol/2%2 == 1, SendProxy: uint8(protocol / 4)}
			forceApply(t, h, a)
			run := startSidecar(t, config, app.App{ID: "/unserved"})
			run.after(saveInterval)
			saved := mirror.firstServer()
			h.restart()
			run.after(time.Second)
			for _, got := range []haproxy.ServerSpec{saved, h.specs[plan.ServerKey{Backend: "app0_10000", Server: saved.Name}]} {
				if got.Addr != taskOf(0, 0).Addr || got.TLS != s.TLSToTasks || got.Options != s.Options {
					t.Errorf("got %+v, want TLS %t and %+v", got, s.TLSToTasks, s.Options)
				}
			}
		})
	}
}

func TestAServerWithNoRecordOfItsOptionsIsComparedByWhatHAProxyReports(t *testing.T) {
	for port, want := range map[uint16]int{0: 0, 31000: 0, 9000: 2} {
		h, app := newFake(true, 0), checked(appOf(0, 1), "/")
		forceApply(t, h, app)
		server := &h.backends["app0_10000"].Servers[0]
		server.ID, server.CheckPort = server.ID&haproxy.SlotMask, port
		if got := planOnce(t, h, app).Operations; len(got) != want {
			t.Errorf("with a check on port %d: %v", port, got)
		}
	}
}

func TestAReaddressedServerIsReplaced(t *testing.T) {
	for _, addr := range []netip.AddrPort{strangersAddr, taskOf(0, 1).Addr} {
		h := newFake(true, 0)
		forceApply(t, h, appOf(0, 2))
		want := h.routes()
		h.backends["app0_10000"].Servers[0].Addr = addr
		if tryApply(t, h, false, appOf(0, 2)); !reflect.DeepEqual(h.routes(), want) || h.serving() != 2 {
			t.Errorf("the servers are %+v", h.backends)
		}
	}
}

func TestNoServerIsAddedToLeastConnWhereThatCrashesHAProxy(t *testing.T) {
	for version, crashes := range map[string]bool{
		"3.0.11": false, "3.2.5": false, "3.2.6-1~bpo12+1": true, "3.2.18": true, "3.2.19": false, "3.3.0": true, "3.3.9": true, "3.3.10": false, "3.4-dev9": false,
	} {
		h, apps := newFake(false, 1, "app1_10000"), appsOf(2, 1)
		h.version, h.backends["app1_10000"] = version, haproxy.Backend{Mode: app.HTTP, Balance: app.LeastConn}
		apps[0].Services[0].Profile.Balance = app.LeastConn
		result := forceApply(t, h, apps...)
		added := slices.ContainsFunc(h.sent, func(c haproxy.Command) bool {
			return c.Verb == haproxy.AddServer && h.backends[c.Backend].Balance == app.LeastConn
		})
		isReported := slices.Equal(codes(result.Problems), []string{"/app0 leastconn-unsafe", "/app1 leastconn-unsafe"})
		if added == crashes || isReported != crashes || len(servingPorts(h, "app0.test")) != 1 {
			t.Errorf("%s: sent %v, with the problems %v", version, h.sent, result.Problems)
		}
	}
}

func TestWithNoSpareFreeANewServicePortIsServedFromTheOldBackend(t *testing.T) {
	at := func(port uint16, tasks int) app.App {
		a := appOf(0, tasks)
		s := &a.Services[0]
		s.Name, s.Routes = app.ServiceName(a.ID, port), append(s.Routes, route.ForPort(netip.Addr{}, port, false))
		return a
	}
	h := newFake(false, 2)
	forceApply(t, h, at(10000, 1), appOf(1, 1))
	h.after = func(c haproxy.Command) {
		if len(servingPorts(h, "app0.test")) == 0 {
			t.Errorf("after %+v there is no server", c)
		}
	}
	result := tryApply(t, h, false, at(10001, 2), appOf(1, 1))
	routes := h.routes()
	if len(routes[haproxy.Ports.Key("10001")].Weights) != 2 || len(routes) != 3 || !slices.Equal(codes(result.Problems), []string{"/app0 no-spare-backend"}) {
		t.Errorf("routes lead to %v, with the problems %v", routes, result.Problems)
	}
	result = tryApply(t, h, false, at(10001, 2))
	if got := h.routes()[haproxy.Ports.Key("10001")]; got.Service != "app0_10001" || len(result.Problems) > 0 || h.serving() != 2 {
		t.Errorf("once a spare is free the port leads to %v, with the problems %v", got, result.Problems)
	}
}

func TestWhatIsHeldIsLeftExactlyAsItIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, apps := fakes().Draw(t, "haproxy")(), clusters().Draw(t, "apps")
		for _, a := range apps {
			s := &a.Services[0]
			for _, p := range policy.All() {
				setting, err := p.Parse(rapid.SampledFrom(p.Examples).Draw(t, "example").Value, policy.Port{Hosts: []string{"a.test", "b.test"}, Items: new(int)})
				if err == nil && rapid.Bool().Draw(t, string(p.Name)) {
					s.Policies = s.Policies.With(p, setting)
				}
			}
			s.GuardsHosts, s.CheckHost = s.Exposure != app.Open && rapid.Bool().Draw(t, "guards"), rapid.SampledFrom([]string{"", "www"}).Draw(t, "check host")
			s.Options.MaxConn = rapid.Int32Range(0, 1).Draw(t, "maxconn")
			if s.Profile.Mode == app.TCP {
				s.Profile.Idle = rapid.SampledFrom([]app.Idle{"", app.IdleDay}).Draw(t, "idle")
			}
			s.Routes = append(s.Routes, rapid.SampledFrom([]route.Route{
				mustRoute(route.ForHost("a.test", "/below")), mustRoute(route.ForSuffix(".test")), mustRoute(route.ForPrefix("a")),
				mustRoute(route.ForPath("/all")).OnlyOver(false), hostRoute("d.test").OnlyOver(true),
			}).Draw(t, "route"))
		}
		forceApply(t, h, apps...)
		h.sent = nil
		if tryApply(t, h, false); len(h.sent) > 0 {
			t.Fatalf("an empty list sent %+v", h.sent)
		}
	})
}

func TestAnOldBackendOutlastsItsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 2))
		moved := appOf(0, 2)
		moved.Update, moved.Services[0].Profile.Balance = app.Restarting, app.LeastConn
		s.source.set(moved)
		s.announce(moved.ID)
		s.after(time.Second)
		s.wantServing(4, "a second after the move")
		s.after(time.Second)
		if s.wantServing(2, "after two"); len(s.haproxy.backends) != 1 {
			t.Errorf("the backends are %v", s.haproxy.backends)
		}
	})
}

func TestABackendThatTrafficHasLeftKeepsItsServersForRetries(t *testing.T) {
	for name, change := range map[string]func(*app.Service){
		"another profile":      func(s *app.Service) { s.Profile.Balance = app.LeastConn },
		"another service port": func(s *app.Service) { s.Name = "app0_10001" },
	} {
		synctest.Test(t, func(t *testing.T) {
			s, moved := startSidecar(t, Config{}, appOf(0, 12)), appOf(0, 12)
			change(&moved.Services[0])
			s.source.set(moved)
			s.announce(moved.ID)
			s.after(time.Second)
			s.wantServing(24, "a second after "+name)
			s.after(time.Second)
			if s.wantServing(12, "two seconds after "+name); len(s.haproxy.backends) != 1 {
				t.Errorf("after %s, the backends are %v", name, s.haproxy.backends)
			}
		})
	}
}

func TestOnlyAPacerThatKnowsTheTaskChoosesBetweenItsTwoServers(t *testing.T) {
	h := filledWith(t, appOf(0, 1))
	backend := h.backends["app0_10000"]
	twin := backend.Servers[0]
	twin.Name = haproxy.SecondPrefix + twin.Name
	backend.Servers = append(backend.Servers, twin)
	h.backends["app0_10000"] = backend
	for state, want := range map[app.TaskState]int{app.Unknown: 0, app.Serving: 1} {
		if ops := planOnce(t, h, withState(appOf(0, 1), state, 0)).Operations; len(ops) != want {
			t.Errorf("for a task that is %s, the plan is %+v", state, ops)
		}
	}
}

func TestATaskWithNoVerdictServesOnWhenItsServicePortChanges(t *testing.T) {
	heavy := appOf(0, 1)
	heavy.Services[0].Tasks[0].Weight = 7
	h, moved := filledWith(t, heavy), unjudged(appOf(0, 2), app.LivenessUnread)
	moved.Services[0].Name = "app0_10001"
	tryApply(t, h, false, moved)
	if d := h.routes()[entry.RouteKey(hostRoute("app0.test").Match)]; d.Service != "app0_10001" || len(d.Weights) != 1 || d.Weights[taskOf(0, 0).Addr] != 7 {
		t.Errorf("the route leads to %+v", d)
	}
}

func TestAHeldServiceKeepsTheServersWhoseTasksHaveMovedToAnotherPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		moved := appOf(0, 2)
		moved.Services[0].Name, moved.Services[0].Routes = "app0_10001", nil
		liveness := &fakeLiveness{doubt: "no quorum"}
		s := startSidecar(t, Config{Targets: []haproxy.Target{filledWith(t, appOf(0, 2))}, Liveness: liveness}, moved)
		s.after(time.Minute)
		s.wantServing(4, "in doubt")
		liveness.set(func() { liveness.doubt = "" })
		s.after(time.Minute)
		s.wantServing(2, "after the doubt")
	})
}
