package reconcile

import (
	"slices"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

func TestAnAllowListWithNoBackendKeepsItsRouteFromARival(t *testing.T) {
	h := newFake(true, 0)
	h.can.AddOptions = false
	unserved := appAt(0, "/", func(s *app.Service) {
		withAllowList(s)
		s.Options.SendProxy = 2
	})
	if forceApply(t, h, unserved, appAt(1, "/", nil)); h.answer("/") != "503" {
		t.Errorf("a stranger gets %s", h.answer("/"))
	}
}

func TestARedirectForAWholeHostLeavesHTTPSToItsApp(t *testing.T) {
	h := newFake(true, 0)
	redirecting := appAt(0, "/p", func(s *app.Service) {
		withRedirect(s)
		s.Routes = append(s.Routes, hostRoute("a.test").OnlyOver(false))
	})
	problems := codes(forceApply(t, h, redirecting, appAt(1, "/", nil)).Problems)
	root := haproxy.Hosts.Key("a.test/")
	if entry.ServiceOf(root, h.entries[root]) != "app1_10000" || h.answer("/") != "301" {
		t.Errorf("the entry is %q, and plain HTTP gets %s", h.entries[root], h.answer("/"))
	}
	if !slices.Contains(problems, "/app1 route-covered") || slices.Contains(problems, "/app0 route-clash") {
		t.Errorf("the problems are %v", problems)
	}
}
