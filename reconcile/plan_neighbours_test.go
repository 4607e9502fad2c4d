package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

func mustRoute(r route.Route, err error) route.Route {
	if err != nil {
		panic(err)
	}
	return r
}

// appAt has one task, and a path on the host a.test.
func appAt(n int, path string, change func(*app.Service)) app.App {
	app := appOf(n, 1)
	s := &app.Services[0]
	if s.Routes = []route.Route{mustRoute(route.ForHost("a.test", path))}; change != nil {
		change(s)
	}
	return app
}

func withPassword(s *app.Service) { s.Exposure, s.GuardsHosts = app.DeclaredOnly, true }
func withRedirect(s *app.Service) {
	s.Policies = s.Policies.With(policy.HTTPSRedirect, policy.Setting{})
}
func withAllowList(s *app.Service) {
	s.Policies = allowing("::1/128")
}

func guardingItsHost(s *app.Service) {
	withPassword(s)
	s.Routes = []route.Route{mustRoute(route.ForHost("a.test", "/admin")), hostRoute("a.test").OnlyToGuard()}
}

// answer says what a stranger gets for a path of a.test in clear text: "503", "301", "403" or a service.
func (h *fakeHAProxy) answer(path string) (answer string) {
	h.locked(func() {
		for key := (haproxy.Hosts.Key("a.test" + path + "?")); key.Name != "a.test"; key.Name = key.Name[:len(key.Name)-1] {
			value, exists := h.entries[key]
			if !exists {
				continue
			}
			d := h.routes()[key]
			switch answer = d.Service; {
			case strings.Contains(value, "|closed|"):
				answer = "503"
			case d.Restricted:
				answer = "403"
			case strings.Contains(value+h.entries[haproxy.Bindings.Key(d.Service)], "|https-redirect|"):
				answer = "301"
			case len(d.Weights) == 0:
				answer = "503"
			}
			return
		}
	})
	return answer
}

func TestNeighboursAreCovered(t *testing.T) {
	for name, c := range map[string]struct {
		root, below   func(*app.Service)
		path, want    string
		isNotReported bool
	}{
		"a password":                {root: withPassword, path: "/api", want: "503"},
		"a password, same route":    {root: withPassword, below: func(s *app.Service) { s.Priority = 1 }, path: "/", want: "503"},
		"a redirect":                {root: withRedirect, path: "/api", want: "301"},
		"a redirect of its own too": {root: withRedirect, below: withRedirect, path: "/api", want: "301", isNotReported: true},
		"a challenge with no slash": {root: withRedirect, path: strings.TrimSuffix(route.ChallengePath, "/"), want: "app1_10000", isNotReported: true},
		"a challenge":               {root: withRedirect, path: route.ChallengePath, want: "app1_10000", isNotReported: true},
		"an earlier allow list":     {root: withAllowList, path: "/api", want: "503"},
		"a later allow list":        {root: withAllowList, below: func(s *app.Service) { s.Priority = 1 }, path: "/api", want: "app1_10000", isNotReported: true},
		"the same allow list":       {root: withAllowList, below: withAllowList, path: "/api", want: "403", isNotReported: true},
		"a prefix with a redirect": {path: "/api", want: "301", root: func(s *app.Service) {
			withRedirect(s)
			s.Routes = []route.Route{mustRoute(route.ForPrefix("a.t"))}
		}},
		"another prefix": {path: "/api", want: "app1_10000", isNotReported: true, root: func(s *app.Service) {
			withRedirect(s)
			s.Routes = []route.Route{mustRoute(route.ForPrefix("a.x"))}
		}},
		"a guard for the whole host": {path: "/api", want: "503", root: guardingItsHost},
		"a guard for the same route": {path: "/", want: "503", root: guardingItsHost},
		"a guard that yields":        {path: "/", want: "app1_10000", root: guardingItsHost, below: func(s *app.Service) { s.GuardsHosts = true }, isNotReported: true},
		"a suffix with a password": {path: "/api", want: "503", root: func(s *app.Service) {
			withPassword(s)
			s.Routes = []route.Route{mustRoute(route.ForSuffix(".test"))}
		}},
	} {
		h := newFake(true, 0)
		result := forceApply(t, h, appAt(0, "/", c.root), appAt(1, c.path, c.below))
		if got := h.answer(c.path); got != c.want || slices.Contains(codes(result.Problems), "/app1 route-covered") == c.isNotReported {
			t.Errorf("%s: got %s and %v, want %s", name, got, result.Problems, c.want)
		}
	}
}

func neighbours() *rapid.Generator[app.App] {
	return rapid.Custom(func(t *rapid.T) app.App {
		change := rapid.SampledFrom([]func(*app.Service){nil, nil, withPassword, withRedirect, withAllowList, func(s *app.Service) { s.Priority = 1 }}).Draw(t, "rule")
		path := rapid.SampledFrom([]string{"/", "/a", "/a/b", "/c"}).Draw(t, "path")
		app := appAt(rapid.IntRange(0, 3).Draw(t, "app"), path, change)
		app.Services[0].Routes[0] = rapid.SampledFrom([]route.Route{
			mustRoute(route.ForHost("a.test", path)), mustRoute(route.ForExactPath("a.test", path)), mustRoute(route.ForHost("a.test", path)).OnlyToGuard(),
			mustRoute(route.ForPath(path)), mustRoute(route.ForPrefix("a.")), mustRoute(route.ForSuffix(".test")),
		}).Draw(t, "route")
		return app
	})
}

// Events plan only a few services, and must reach every neighbour that a full pass would.
func TestEventsCoverWhatAFullPassDoes(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		changes := rapid.SliceOfN(neighbours(), 1, 8).Draw(rt, "changes")
		deletes := rapid.SliceOfN(rapid.Bool(), 8, 8).Draw(rt, "deletes")
		var fault string
		synctest.Test(t, func(t *testing.T) {
			apps := map[string]app.App{"/app9": appOf(9, 1)}
			s := startSidecar(t, Config{}, apps["/app9"])
			s.announce("")
			s.after(time.Minute)
			for i, app := range changes {
				if _, exists := apps[app.ID]; exists && deletes[i] {
					delete(apps, app.ID)
				} else {
					apps[app.ID] = app
				}
				list := slices.Collect(maps.Values(apps))
				s.source.set(list...)
				s.announce(app.ID)
				s.after(100 * time.Millisecond)
				// Only a full pass can tell that no route needs the lookups by a part of the host.
				left := slices.DeleteFunc(planOnce(t, s.haproxy, list...).Operations, func(o haproxy.Operation) bool { return o.Op == haproxy.OpRemoveRules && o.Service == "" })
				if len(left) > 0 && fault == "" {
					fault = fmt.Sprintf("after change %d, a full pass would still do %+v", i, left)
				}
			}
		})
		if fault != "" {
			rt.Fatal(fault)
		}
	})
}

func TestAHeldAppGoesOnCovering(t *testing.T) {
	byPrefix := func(s *app.Service) {
		withRedirect(s)
		s.Routes = []route.Route{mustRoute(route.ForPrefix("a."))}
	}
	for i, rule := range []func(*app.Service){withPassword, withRedirect, guardingItsHost, byPrefix} {
		want := []string{"503", "301"}[i%2]
		synctest.Test(t, func(t *testing.T) {
			root, below := appAt(0, "/", rule), appAt(1, "/api", nil)
			s := startSidecar(t, Config{}, root, below)
			expect := func(when, want string) {
				t.Helper()
				if s.after(time.Second); s.haproxy.answer("/api") != want {
					t.Errorf("%s: got %s, want %s", when, s.haproxy.answer("/api"), want)
				}
			}
			s.source.set(app.App{ID: root.ID, Unreadable: true}, below)
			s.announce("")
			expect("while the app cannot be read", want)
			below = appAt(1, "/api", func(s *app.Service) { s.Policies = s.Policies.With(policy.HSTS, policy.Setting{}) })
			s.source.set(app.App{ID: root.ID, Unreadable: true}, below)
			s.announce(below.ID)
			expect("after a pass over the neighbour alone", want)
			s.haproxy.restart()
			expect("after a restart", want)
			s.source.set(below)
			s.announce(root.ID)
			expect("once the app has gone", "app1_10000")
		})
	}
}

func TestHostPartsAreLookedUpOnlyWhileARouteNeedsThem(t *testing.T) {
	h := newFake(true, 0)
	forceApply(t, h, appAt(0, "/", func(s *app.Service) { s.Routes = []route.Route{mustRoute(route.ForPrefix("WWW."))} }))
	if h.entries[entry.PartsKey] == "" {
		t.Errorf("the entries are %v", h.entries)
	}
	if forceApply(t, h, appOf(0, 1)); h.entries[entry.PartsKey] != "" {
		t.Errorf("the entries are %v", h.entries)
	}
}

func TestAServiceIsNotServedWithoutItsProxyHeader(t *testing.T) {
	h := newFake(true, 0)
	h.can.AddOptions = false
	result := forceApply(t, h, appAt(0, "/", func(s *app.Service) { s.Options.SendProxy = 2 }))
	if h.answer("/") != "503" || !slices.Equal(codes(result.Problems), []string{"/app0 option-unsupported"}) {
		t.Errorf("got %s and %v", h.answer("/"), result.Problems)
	}
}

func TestOnlyTheSameLoginEscapesAPassword(t *testing.T) {
	login := func(digest uint64) func(*app.Service) {
		return func(s *app.Service) { s.GuardsHosts, s.GuardDigest = true, digest }
	}
	for digest, want := range map[uint64]string{0: "503", 1: "app1_10000", 2: "503"} {
		h := newFake(true, 0)
		if forceApply(t, h, appAt(0, "/", login(1)), appAt(1, "/api", login(digest))); h.answer("/api") != want {
			t.Errorf("login %d: got %s, want %s", digest, h.answer("/api"), want)
		}
	}
}

func TestAPasswordEscapesNoOtherRule(t *testing.T) {
	login := func(digest uint64) func(*app.Service) {
		return func(s *app.Service) { s.GuardsHosts, s.GuardDigest = true, digest }
	}
	for digests, want := range map[[2]uint64]string{{0, 0}: "app1_10000", {0, 1}: "503", {1, 1}: "app1_10000", {1, 2}: "503"} {
		h, guard, neighbour := newFake(true, 0), appAt(0, "/", login(digests[0])), appAt(1, "/api", login(digests[1]))
		result := forceApply(t, h, guard, neighbour)
		if h.answer("/api") != want || slices.Contains(codes(result.Problems), "/app1 route-covered") != (want == "503") {
			t.Errorf("logins %d: got %s and %v, want %s", digests, h.answer("/api"), result.Problems, want)
		}
		if tryApply(t, h, false, app.App{ID: guard.ID, Unreadable: true}, neighbour); h.answer("/api") != want {
			t.Errorf("logins %d, once the guard cannot be read: got %s, want %s", digests, h.answer("/api"), want)
		}
	}
}

func TestAPrefixCoversASuffix(t *testing.T) {
	h, suffix := newFake(true, 0), mustRoute(route.ForSuffix(".test"))
	result := forceApply(t, h, appAt(0, "/", func(s *app.Service) { s.Routes = []route.Route{suffix} }), appAt(1, "/", func(s *app.Service) {
		withRedirect(s)
		s.Routes = []route.Route{mustRoute(route.ForPrefix("www."))}
	}))
	if got := h.entries[entry.RouteKey(suffix.Match)]; got != "app0_10000|plain|https-redirect|" || !slices.Contains(codes(result.Problems), "/app0 route-covered") {
		t.Errorf("got %s and %v", got, result.Problems)
	}
}

func TestAPathOnEveryHostGoesByRank(t *testing.T) {
	shared := func(n int, path string, priority int) app.App {
		return appAt(n, "/", func(s *app.Service) { s.Routes, s.Priority = []route.Route{mustRoute(route.ForPath(path))}, priority })
	}
	for name, c := range map[string]struct {
		others           []app.App
		change           func(*app.Service)
		isFirst, clashes bool
	}{
		"the same path, ranked lower":    {others: []app.App{shared(2, "/api", 0)}, isFirst: true},
		"a shorter path, ranked lower":   {others: []app.App{shared(2, "/a", 0)}, isFirst: true},
		"the same path, ranked higher":   {others: []app.App{shared(0, "/api", 0)}, clashes: true},
		"a longer path, ranked lower":    {others: []app.App{shared(2, "/api/x", 0)}},
		"a longer path, and allow list":  {others: []app.App{shared(2, "/api/x", 0)}, change: withAllowList, isFirst: true},
		"a longer path, ranked higher":   {others: []app.App{shared(2, "/api/x", 1)}, change: withAllowList},
		"one lower, and a longer higher": {others: []app.App{shared(2, "/api", 0), shared(3, "/api/x", 1)}, clashes: true},
		"another path":                   {others: []app.App{shared(0, "/b", 0), shared(2, "/c", 0)}},
	} {
		h := newFake(true, 0)
		problems := forceApply(t, h, append(c.others, appAt(1, "/api", c.change))...).Problems
		value := h.entries[haproxy.Hosts.Key("a.test/api")]
		if strings.Contains(value, "|first|") != c.isFirst || slices.Contains(codes(problems), "/app1 route-clash") != c.clashes {
			t.Errorf("%s: got %s and %v", name, value, problems)
		}
	}
}
