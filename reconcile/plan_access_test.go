package reconcile

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/route"
)

func withRules(digest uint64) func(*app.Service) {
	return func(s *app.Service) {
		rules := app.RuleSet{Digest: digest, Labels: "HAPROXY_0_AUTH"}
		s.Exposure, s.Rules = app.DeclaredOnly, app.AccessRules{Backend: rules, All: rules}
	}
}

func idOf(digest uint64) int { return app.RuleSet{Digest: digest}.BackendID("app0_10000") }

// declaredWith returns an HAProxy whose operator has declared the backend of the first app.
func declaredWith(id int) *fakeHAProxy {
	h := newFake(true, 0)
	h.declared["app0_10000"] = haproxy.Backend{ID: id, Mode: app.HTTP, Balance: app.RoundRobin}
	h.restart()
	return h
}

func (h *fakeHAProxy) withoutMaps() *fakeHAProxy {
	maps.DeleteFunc(h.entries, func(haproxy.Key, string) bool { return true })
	return h
}

func expectAnswer(t *testing.T, h *fakeHAProxy, when, want string) {
	t.Helper()
	if got := h.answer("/"); got != want {
		t.Errorf("%s: got %s, want %s", when, got, want)
	}
}

func isClosing(result Result) bool {
	return slices.ContainsFunc(result.Operations, func(op haproxy.Operation) bool { return op.Closes })
}

func TestADeclaredBackendServesOnlyTheRulesThatItNames(t *testing.T) {
	for id, want := range map[int]string{7: "503", idOf(2): "503", idOf(1): "app0_10000", idOf(1) ^ 1: "app0_10000"} {
		h, app := declaredWith(id), appAt(0, "/", withRules(1))
		forceApply(t, h, appAt(0, "/", nil))
		expectAnswer(t, h, "with no rule", "app0_10000")

		plan := planOnce(t, h, app)
		namesLine := strings.Contains(fmt.Sprint(plan.Problems), fmt.Sprintf(`line "id %d"`, idOf(1)))
		if closes := want == "503"; isClosing(plan) != closes || namesLine != closes {
			t.Errorf("id %d: the plan is %+v", id, plan)
		}
		tryApply(t, h, false, app)
		expectAnswer(t, h, fmt.Sprint("id ", id), want)
		if isClosing(planOnce(t, h, app)) {
			t.Errorf("id %d: what is closed already would close again", id)
		}
	}
}

func TestDoubtKeepsTheRulesOfADeclaredBackend(t *testing.T) {
	unreadable := func(digest uint64) app.App {
		app := appAt(0, "/", withRules(digest))
		app.Unreadable = true
		return app
	}
	synctest.Test(t, func(t *testing.T) {
		h := declaredWith(idOf(1))
		forceApply(t, h, appAt(0, "/", withRules(1)))
		for _, apps := range [][]app.App{nil, {{ID: "/app0", Unreadable: true}}, {unreadable(1)}} {
			tryApply(t, h, false, apps...)
			expectAnswer(t, h, fmt.Sprint("in doubt, with ", len(apps)), "app0_10000")
		}
		tryApply(t, h, false, unreadable(2))
		expectAnswer(t, h, "with a new rule of an unreadable app", "503")
		tryApply(t, h, false)
		expectAnswer(t, h, "closed, and then held", "503")

		s := startSidecar(t, Config{}, appAt(0, "/", withRules(1)))
		reloadWith := func(id int) {
			s.haproxy.locked(func() { s.haproxy.declared["app0_10000"] = haproxy.Backend{ID: id, Mode: app.HTTP} })
			s.haproxy.reload()
			s.after(time.Second)
		}
		reloadWith(idOf(1))
		s.source.set()
		s.announce("")
		reloadWith(idOf(1))
		expectAnswer(t, s.haproxy, "held through a reload", "app0_10000")
		reloadWith(7)
		expectAnswer(t, s.haproxy, "held, in a backend that has lost its id", "503")
	})
}

func TestAnAdoptedBackendMustNameEveryRule(t *testing.T) {
	a := appOf(0, 20)
	listed := appOf(0, 20)
	withAllowList(&listed.Services[0])
	listed.Services[0].Rules.All = app.RuleSet{Digest: 1}
	for id, want := range map[int]int{7: 0, idOf(1): 20} {
		h := declaredWith(id).withoutMaps()
		forceApply(t, h, a)
		// The file's frontends lead to the backend, so the guard must not hold its servers.
		if result := tryApply(t, h, false, listed); h.serving() != want || isClosing(result) != (want == 0) {
			t.Errorf("id %d: %d servers are left after %+v", id, h.serving(), result)
		}
	}
}

func TestAnAdoptedNeighbourClosesWithTheRuleThatCoversIt(t *testing.T) {
	root := appAt(0, "/", func(s *app.Service) {
		withRules(1)(s)
		s.GuardsHosts, s.GuardDigest = true, 1
	})
	for id, want := range map[int]int{7: 0, idOf(1): 2} {
		h := declaredWith(id).withoutMaps()
		h.backends["app1_10000"] = haproxy.Backend{Mode: app.HTTP}
		if result := forceApply(t, h, root, appAt(1, "/api", nil)); h.serving() != want {
			t.Errorf("id %d: %d servers, with %v", id, h.serving(), result.Problems)
		}
	}
}

func TestAnAppThatLeavesItsDeclaredBackendIsClosed(t *testing.T) {
	named := func(name string) app.App { return appAt(0, "/", func(s *app.Service) { s.Name = name }) }
	joined := named("group_10000")
	joined.Group, joined.Services[0].Deployment = "/group", &app.Deployment{}
	for _, moved := range []app.App{named("app0_10007"), joined} {
		for _, hasServed := range []bool{true, false} {
			h := declaredWith(7)
			if hasServed {
				forceApply(t, h, named("app0_10000"))
			}
			forceApply(t, h, moved)
			expectAnswer(t, h, moved.Services[0].Name, "503")
			if got := codes(planOnce(t, h, moved).Problems); !slices.Equal(got, []string{" backend-unused", "/app0 backend-left-behind"}) {
				t.Errorf("the problems are %q", got)
			}
			h.backends[moved.Services[0].Name] = haproxy.Backend{Mode: app.HTTP}
			forceApply(t, h, moved)
			expectAnswer(t, h, "once it has a backend too", moved.Services[0].Name)
		}
	}

	h, green := declaredWith(7), named("app0_10007")
	green.ID, green.Services[0].Priority = "/green", 1
	forceApply(t, h, named("app0_10000"), green)
	expectAnswer(t, h, "while the old app of the group still runs", "503")
}

func TestABackendThatIsDeclaredAheadClosesNothing(t *testing.T) {
	h, a := newFake(true, 0), appAt(0, "/", nil)
	forceApply(t, h, a)
	h.backends["app0_10007"] = haproxy.Backend{Mode: app.HTTP}
	h.backends["legacy_80"] = haproxy.Backend{Mode: app.HTTP, Servers: []haproxy.Server{{Name: "old"}}}
	result := forceApply(t, h, a)
	expectAnswer(t, h, "a served port", "app0_10000")
	if len(result.Problems) != 1 || !strings.Contains(result.Problems[0].Message, "no app uses the declared backend app0_10007") {
		t.Errorf("the problems are %v", result.Problems)
	}

	h, second := declaredWith(7), appAt(0, "/", func(s *app.Service) { s.Name = "app0_10001" })
	second.Services = append(second.Services, appOf(0, 1).Services[0])
	forceApply(t, h, second)
	expectAnswer(t, h, "a second port", "app0_10001")
}

func TestATaskThatAsksForTLSGetsNoServerWithout(t *testing.T) {
	older := func(state app.TaskState, settings app.TaskSettings) func(*app.Service) {
		return func(s *app.Service) {
			task := taskOf(0, 9)
			task.State, task.Settings = state, &settings
			s.Tasks = append(s.Tasks, task)
		}
	}
	for name, c := range map[string]struct {
		change func(*app.Service)
		want   int
	}{
		"the app":             {func(s *app.Service) { s.TLSToTasks = true }, 0},
		"an older task":       {older(app.Serving, app.TaskSettings{TLSToTasks: true}), 0},
		"an older PROXY task": {older(app.Serving, app.TaskSettings{Options: app.ServerOptions{SendProxy: 1}}), 0},
		"an ended task":       {older(app.Ended, app.TaskSettings{TLSToTasks: true}), 1},
	} {
		h := newFake(true, 0)
		h.can.AddOptions = false
		if result := forceApply(t, h, appAt(0, "/", c.change)); h.serving() != c.want || len(result.Problems) != 1-c.want {
			t.Errorf("%s: %d servers, with %v", name, h.serving(), result.Problems)
		}
	}
}

func TestAServerFromAnOldAPIIsReplacedForTLS(t *testing.T) {
	h := newFake(true, 0)
	forceApply(t, h, appOf(0, 1))
	h.backends["app0_10000"].Servers[0].ID = 1
	app := appOf(0, 1)
	app.Services[0].TLSToTasks = true
	forceApply(t, h, app)
	if servers := h.backends["app0_10000"].Servers; len(servers) != 1 || !haproxy.SettingsIn(servers[0].ID, app.Services[0].Options).TLSToTasks {
		t.Errorf("the servers are %+v", servers)
	}
}

func TestAGroupServesNoAppWithoutItsRules(t *testing.T) {
	allow := func(text string) func(*app.Service) {
		return func(s *app.Service) { s.Policies = allowing(text) }
	}
	port := func(tls bool) func(*app.Service) {
		return func(s *app.Service) { s.Routes = []route.Route{route.ForPort(netip.Addr{}, 10000, tls)} }
	}
	none := func(*app.Service) {}
	for name, c := range map[string]struct {
		old, young func(*app.Service)
		clashes    bool
	}{
		"the same password": {withRules(1), withRules(1), false},
		"another password":  {withRules(1), withRules(2), true},
		"no password":       {withRules(1), none, false},
		"a first list":      {none, allow("10.0.0.0/8"), true},
		"a narrower list":   {allow("10.0.0.0/8"), allow("10.0.0.0/9"), true},
		"a wider list":      {allow("10.0.0.0/8"), allow("10.0.0.0/7"), false},
		"a redirect":        {none, withRedirect, true},
		"TLS":               {port(false), port(true), true},
		"no more TLS":       {port(true), port(false), false},
	} {
		old, young := grouped(0, 1, app.Deployment{}), grouped(2, 1, app.Deployment{})
		c.old(&old.Services[0])
		c.young(&young.Services[0])
		result := forceApply(t, declaredWith(idOf(1)), old, young)
		if slices.Contains(codes(result.Problems), "/app2 service-clash") != c.clashes {
			t.Errorf("%s: the problems are %v", name, result.Problems)
		}
	}
}

func TestAServedPortDoesNotTakeTheHostOfABackendThatIsLeftBehind(t *testing.T) {
	onPorts := func(admin, public uint16) app.App {
		a := appOf(0, 1)
		a.Services = append(a.Services, a.Services[0])
		a.Services[0].Name, a.Services[1].Name = app.ServiceName(a.ID, admin), app.ServiceName(a.ID, public)
		a.Services[1].Routes, a.Services[1].Tasks = []route.Route{hostRoute("www.test")}, []app.Task{taskOf(0, 1)}
		return a
	}
	h := newFake(true, 0, "app0_10000")
	forceApply(t, h, onPorts(10000, 10001))
	if forceApply(t, h, onPorts(10001, 10002)); len(h.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Weights) > 0 {
		t.Errorf("routes lead to %+v", h.routes())
	}
}

func TestAStricterAppOfAGroupIsServedOnceTheOldestIsIdleAndClosesUntilThen(t *testing.T) {
	open := grouped(2, 2, app.Deployment{StartedAt: time.Unix(1, 0)})
	strict := grouped(2, 2, app.Deployment{StartedAt: time.Unix(1, 0)})
	withAllowList(&strict.Services[0])

	h := filledWith(t, grouped(1, 0, app.Deployment{}), open)
	forceApply(t, h, grouped(1, 0, app.Deployment{}), strict)
	if d := h.routes()[entry.RouteKey(strict.Services[0].Routes[0].Match)]; !d.Restricted || len(d.Weights) != 2 {
		t.Errorf("beside an idle app, the route leads to %+v", d)
	}

	busy := grouped(1, 1, app.Deployment{Instances: 1})
	ops := planOnce(t, filledWith(t, busy, open), busy, strict).Operations
	if closing := slices.DeleteFunc(ops, func(op haproxy.Operation) bool { return !op.Closes }); len(closing) != 2 {
		t.Errorf("beside an app with tasks, the plan closes %+v", closing)
	}
}

func TestAServerKeepsItsCheckRequestUntilItsServiceIsUnbound(t *testing.T) {
	for refused := 2; refused <= 5; refused++ { // The first call is the read.
		synctest.Test(t, func(t *testing.T) {
			h, a := newFake(true, 0), appOf(0, 1)
			forceApply(t, h, a)
			key := entry.ServerCheckKey("app0_10000", h.backends["app0_10000"].Servers[0].Name)
			h.entries[key] = entry.ServerCheckValue("/old", "app0_10000")
			calls := 0
			h.before = func() error {
				calls++
				if calls == refused {
					return errors.New("refused")
				}
				return nil
			}
			h.after = func(c haproxy.Command) {
				if c.Key == key && h.entries[haproxy.Bindings.Key("app0_10000")] != "" {
					t.Errorf("with call %d refused, the request goes while the service is bound", refused)
				}
			}
			a.Services[0].Exposure = app.Closed
			tryApply(t, h, true, a)
			if _, remains := h.entries[key]; remains {
				t.Errorf("with call %d refused, the request is left behind", refused)
			}
		})
	}
}
