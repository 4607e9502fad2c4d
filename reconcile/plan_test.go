package reconcile

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

func servingPorts(h *fakeHAProxy, host string) []int {
	var ports []int
	for addr := range h.routes()[entry.RouteKey(hostRoute(host).Match)].Weights {
		ports = append(ports, int(addr.Port())-31000)
	}
	slices.Sort(ports)
	return ports
}

func TestTasksWithNoVerdict(t *testing.T) {
	for name, test := range map[string]struct {
		serving int
		state   app.TaskState
		want    []int
	}{
		"young ones keep what they have":         {2, app.Unknown, []int{0, 1}},
		"young ones get nothing new":             {0, app.Unknown, nil},
		"old ones follow HAProxy's verdicts":     {2, app.Presumed, []int{0, 1}},
		"old ones fill an HAProxy that has none": {0, app.Presumed, []int{0, 1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFake(true, 0)
			forceApply(t, h, appOf(0, test.serving))
			forceApply(t, h, withState(appOf(0, 3), test.state, 0))
			if got := servingPorts(h, "app0.test"); !slices.Equal(got, test.want) {
				t.Errorf("tasks %v serve, want %v", got, test.want)
			}
		})
	}
}

func TestAnUnresolvedHostKeepsItsServer(t *testing.T) {
	h, a := newFake(true, 0), appOf(0, 2)
	tasks := a.Services[0].Tasks
	tasks[0].Host, tasks[1].Host = "agent-1.test", "agent-1.test.other"
	forceApply(t, h, a)
	if name := h.backends["app0_10000"].Servers[0].Name; name != "agent-1_test_127_1_0_0_31000" {
		t.Errorf("the server is named %s", name)
	}
	for i := range tasks {
		tasks[i].Host, tasks[i].State, tasks[i].Addr = "agent-1.test", app.Unknown, netip.AddrPortFrom(netip.Addr{}, tasks[i].Addr.Port())
	}
	if forceApply(t, h, a); !slices.Equal(servingPorts(h, "app0.test"), []int{0}) {
		t.Errorf("tasks %v serve, want only the one that is still on its host", servingPorts(h, "app0.test"))
	}
}

func TestWhatIsForeignSurvives(t *testing.T) {
	h := newFake(true, 0, "legacy")
	forceApply(t, h, appOf(0, 1))
	ownName := haproxy.Server{Name: "127_1_0_0_31000", Addr: taskOf(0, 0).Addr}
	usurper := haproxy.Server{Name: "127_1_0_0_31001", Addr: netip.MustParseAddrPort("127.9.9.9:80")}
	h.backends["legacy"] = haproxy.Backend{Servers: []haproxy.Server{ownName}}
	h.backends["app0_10000"] = haproxy.Backend{Mode: app.HTTP, Servers: []haproxy.Server{usurper}}
	h.entries[entry.RouteKey(hostRoute("app1.test").Match)] = "legacy"

	result := forceApply(t, h, appOf(0, 2), appOf(1, 1))
	if got := codes(result.Problems); !slices.Equal(got, []string{"/app1 route-clash"}) || len(h.backends["app0_10000"].Servers) != 3 {
		t.Errorf("problems %v, servers %v", got, h.backends["app0_10000"].Servers)
	}
	forceApply(t, h)
	if !slices.Equal(h.backends["app0_10000"].Servers, []haproxy.Server{usurper}) || len(h.backends["legacy"].Servers) != 1 || h.entries[entry.RouteKey(hostRoute("app1.test").Match)] != "legacy" {
		t.Errorf("left are %v and %v", h.backends, h.entries)
	}
}

func TestTextFromASourceNeverReachesHAProxy(t *testing.T) {
	for name, spoil := range map[string]func(*app.Service){
		"name":    func(s *app.Service) { s.Name = "x;shutdown frontend y_1" },
		"path":    func(s *app.Service) { s.CheckPath = "/x\nshutdown frontend y" },
		"prefix":  func(s *app.Service) { s.Policies = policy.Settings{policy.StripPrefix.Name: {Value: "/x|open"}} },
		"payload": func(s *app.Service) { s.Policies = policy.Settings{policy.RootRedirect.Name: {Value: "/x<<"}} },
		"member": func(s *app.Service) {
			s.Policies = policy.Settings{policy.Allow.Name: {Members: []string{"00;shutdown"}}}
		},
		"policy":  func(s *app.Service) { s.Policies = policy.Settings{"x;shutdown": {}} },
		"profile": func(s *app.Service) { s.Profile.Balance = "uri; x" },
		"weight":  func(s *app.Service) { s.Tasks[0].Weight = 257 },
	} {
		t.Run(name, func(t *testing.T) {
			h, bad := newFake(true, 0), appOf(1, 1)
			spoil(&bad.Services[0])
			result := forceApply(t, h, appOf(0, 1), bad)
			if got := codes(result.Problems); !slices.Equal(got, []string{"/app1 invalid-service"}) || len(h.backends) != 1 || h.serving() != 1 {
				t.Errorf("problems %v, backends %v", got, h.backends)
			}
		})
	}
}

func TestWithNoSpareLeftAServiceStaysWhereItIs(t *testing.T) {
	h, apps := newFake(false, 1), appsOf(2, 1)
	apps[1].Services[0].Profile.Sticky = true
	forceApply(t, h, apps...)
	h.keepOnlySpares(app.RoundRobin)
	result := forceApply(t, h, appsOf(2, 2)...)
	if got := codes(result.Problems); !slices.Equal(got, []string{"/app1 no-spare-backend"}) || len(servingPorts(h, "app1.test")) != 2 {
		t.Errorf("problems %v, routes %v", got, h.routes())
	}
}

func TestWhatATransportCannotDoIsReportedAndNotRetried(t *testing.T) {
	h, a := newFake(false, 1), appOf(0, 3)
	h.can = haproxy.Abilities{}
	tasks := a.Services[0].Tasks
	tasks[0].Weight, tasks[1].Weight, tasks[2].Check = 0, 5, &app.Check{Interval: time.Second, Fall: 1}
	result := forceApply(t, h, a)
	if got := codes(result.Problems); !slices.Equal(got, []string{" check-unsupported", "/app0 weight-unsupported"}) {
		t.Errorf("problems: %v", got)
	}
	if slices.ContainsFunc(result.Operations, func(op haproxy.Operation) bool { return op.Weight != nil }) {
		t.Errorf("a weight is claimed: %+v", result.Operations)
	}
	if again := planOnce(t, h, a); len(again.Operations) > 0 || !slices.Equal(servingPorts(h, "app0.test"), []int{1, 2}) {
		t.Errorf("still to do: %v; routes: %v", again.Operations, h.routes())
	}
}

func TestSourceBalancingWithoutServerIDsIsReported(t *testing.T) {
	for version, want := range map[string][]string{"2.6.12": {"/app0 option-unsupported"}, "3.0.11": nil} {
		h, a := newFake(true, 0), appOf(0, 3)
		h.version, h.can.AddOptions, a.Services[0].Profile.Balance = version, false, app.BySource
		if got := codes(forceApply(t, h, a).Problems); !slices.Equal(got, want) {
			t.Errorf("on %s the problems are %v, want %v", version, got, want)
		}
	}
}

func TestApplyFailsIfHAProxyOnlySaysYes(t *testing.T) {
	h := newFake(true, 0)
	h.after = func(c haproxy.Command) { delete(h.entries, entry.RouteKey(hostRoute("app0.test").Match)) }
	result := tryApply(t, h, false, appOf(0, 1))
	if result.Err == nil || !maps.Equal(kinds(result.Failed), map[haproxy.Op]int{haproxy.OpSetRoute: 1}) || kinds(result.Operations)[haproxy.OpSetRoute] > 0 {
		t.Errorf("got %+v", result)
	}
}

func TestALayoutFromTheFutureIsLeftAlone(t *testing.T) {
	h := newFake(true, 0)
	h.entries[haproxy.Layout.Key("format")] = "4"
	if err := tryApply(t, h, true, appOf(0, 1)).Err; err == nil || !strings.Contains(err.Error(), "upgrade pacer") || len(h.sent) > 0 {
		t.Errorf("sent %v, error %v", h.sent, err)
	}
}

func TestReplicasGiveAServerOneIDWhateverTheirHistory(t *testing.T) {
	old, young, app := newFake(true, 0), newFake(true, 0), appOf(0, 5)
	forceApply(t, old, app)
	app.Services[0].Tasks = app.Services[0].Tasks[3:]
	forceApply(t, old, app)
	forceApply(t, young, app)
	if a, b := old.backends["app0_10000"].Servers, young.backends["app0_10000"].Servers; len(a) != 2 || !slices.Equal(a, b) {
		t.Errorf("one has %v, and the other %v", a, b)
	}
}

func TestTasksWithNoVerdictKeepTheirRouteAndTheirPlaceInADeployment(t *testing.T) {
	rival := appOf(1, 1)
	rival.Services[0].Routes = []route.Route{hostRoute("app0.test")}
	for _, apps := range [][]app.App{{appOf(0, 3), rival}, {grouped(2, 2, app.Deployment{}), grouped(1, 2, app.Deployment{})}} {
		h := newFake(true, 0)
		forceApply(t, h, apps...)
		before := h.routes()
		if forceApply(t, h, withState(apps[0], app.Unknown, 0), apps[1]); !reflect.DeepEqual(h.routes(), before) {
			t.Errorf("routes led to %v, and now lead to %v", before, h.routes())
		}
	}
}

func TestAServiceStaysUntilItsSuccessorServes(t *testing.T) {
	newPort, newApp := appOf(0, 3), appOf(1, 3)
	newPort.Services[0].Name, newPort.Services[0].Routes = "app0_10001", nil
	newApp.Services[0].Routes = []route.Route{hostRoute("app0.test")}
	for _, successor := range []app.App{newPort, newApp} {
		for _, h := range []*fakeHAProxy{newFake(true, 0), newFake(true, 0, "app0_10000")} {
			if successor.ID == newPort.ID && len(h.declared) > 0 {
				continue // An app that leaves its declared backend behind is closed.
			}
			forceApply(t, h, appOf(0, 3))
			h.refuse = haproxy.AddBackend
			if result := tryApply(t, h, false, successor); result.Err == nil || len(servingPorts(h, "app0.test")) != 3 {
				t.Errorf("error %v, routes %v", result.Err, h.routes())
			}
		}
	}
}
