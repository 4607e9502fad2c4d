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

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// allowing returns the policies of a service with an allow list, or with none if there is no range.
func allowing(ranges ...string) policy.Settings {
	if len(ranges) == 0 {
		return nil
	}
	var list []netip.Prefix
	for _, text := range ranges {
		list = append(list, netip.MustParsePrefix(text))
	}
	return policy.Settings{policy.Allow.Name: policy.AllowList(list...)}
}

func withPolicies(policies policy.Settings) app.App {
	a := appOf(0, 1)
	a.Services[0].Policies = policies
	return a
}

// clientsOf returns those of some sixty clients that pass a test.
func clientsOf(passes func(netip.Addr) bool) (clients []netip.Addr) {
	for n := range 30 {
		for _, client := range []netip.Addr{clientIn(n), netip.AddrFrom4([4]byte{127, 0, byte(n), 200})} {
			if passes(client) {
				clients = append(clients, client)
			}
		}
	}
	return clients
}

func isSubset(some, all []netip.Addr) bool {
	return !slices.ContainsFunc(some, func(client netip.Addr) bool { return !slices.Contains(all, client) })
}

// A pacer may also be killed at any command, and the next one may be given another list.
func TestASetIsNeverHalfInForce(t *testing.T) {
	lists := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprint(clientIn(rapid.IntRange(0, 29).Draw(t, "range")), "/", rapid.SampledFrom([]int{22, 24, 25, 25, 25}).Draw(t, "bits"))
	}), 0, 30)
	rapid.Check(t, func(t *rapid.T) {
		h := newFake(true, 0)
		admitted := func() []netip.Addr {
			return clientsOf(func(client netip.Addr) bool { return h.admits("app0_10000", client) })
		}
		var last app.App
		for _, list := range rapid.SliceOfN(lists, 1, 5).Draw(t, "lists") {
			before, hadList := admitted(), strings.Contains(h.entries[haproxy.Bindings.Key("app0_10000")], "|allow|")
			after := clientsOf(func(client netip.Addr) bool {
				return len(list) == 0 || slices.ContainsFunc(list, func(text string) bool { return netip.MustParsePrefix(text).Contains(client) })
			})
			onBoth := clientsOf(func(client netip.Addr) bool { return slices.Contains(before, client) && slices.Contains(after, client) })
			h.sent, h.after = nil, func(c haproxy.Command) {
				switch now := admitted(); {
				case !isSubset(now, before) && !isSubset(now, after):
					t.Fatalf("after %+v, clients that were struck off get in beside new ones: %v", c, now)
				case hadList && !isSubset(onBoth, now):
					t.Fatalf("after %+v, clients that are on both lists are refused: %v", c, now)
				}
			}
			killAt := rapid.SampledFrom([]int{1e6, 1e6, 1, 3, 10, 70, 150}).Draw(t, "kill")
			h.before = func() error {
				if len(h.sent) >= killAt {
					return errors.New("killed")
				}
				return nil
			}
			last = withPolicies(allowing(list...))
			if tryApply(t, h, true, last).Err == nil && !slices.Equal(admitted(), after) {
				t.Fatalf("it admits %v, want %v", admitted(), after)
			}
		}
		h.before, h.after = nil, nil
		forceApply(t, h, last)
		if got, want := h.countEntries(haproxy.Sets, "app0_10000"), len(membersOf(last)); got != want {
			t.Fatalf("%d members are left, want %d", got, want)
		}
	})
}

func TestALargeDifferenceComesIntoForceWithOneCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, largeApp(0, 300, 0))
		var seen []string
		s.haproxy.locked(func() {
			s.haproxy.after = func(haproxy.Command) {
				state := ""
				for _, n := range []int{0, 149, 150, 299, 300, 449} {
					state += fmt.Sprint(bit(s.haproxy.admits(largeService, clientIn(n))))
				}
				seen = slices.Compact(append(seen, state))
			}
		})
		for _, first := range []int{150, 0} {
			s.source.set(largeApp(first, 300, 0))
			s.announce("/app9")
			s.after(time.Second)
		}
		if got := fmt.Sprint(seen); got != "[111100 001111 111100]" || s.haproxy.countEntries(haproxy.Sets, largeService) != 8*300 {
			t.Errorf("it has admitted %s, and has %d members", got, s.haproxy.countEntries(haproxy.Sets, largeService))
		}
	})
}

func TestASmallDifferenceInALargeSetCostsOnlyItself(t *testing.T) {
	h := newFake(true, 0)
	forceApply(t, h, largeApp(0, 300, 0))
	h.sent = nil
	forceApply(t, h, largeApp(1, 300, 0))
	if len(h.sent) != 16 || h.sent[0].Verb != haproxy.DeleteEntry || h.sent[15].Verb != haproxy.AddEntry {
		t.Errorf("sent %v", h.sent)
	}
}

func TestAnOpenAppIsClosedWhileItGetsItsFirstLargeList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, largeApp(0, 0, 0))
		s.source.set(largeApp(0, 300, 0))
		s.atEntry(1, func() {
			if s.haproxy.admits(largeService, clientIn(1000)) {
				t.Error("an outsider gets in once the list is being sent")
			}
		})
		if s.announce("/app9"); !s.haproxy.admits(largeService, clientIn(299)) {
			t.Error("a listed client is refused")
		}
	})
}

func TestNoNeighbourGetsTheRequestsOfANewApp(t *testing.T) {
	admin := func(hosts int) app.App {
		a := largeApp(0, 100, 0)
		a.Services[0].Routes = nil
		for i := range hosts {
			a.Services[0].Routes = append(a.Services[0].Routes, mustRoute(route.ForHost(fmt.Sprintf("h%04d.test", i), "/admin")))
		}
		return a
	}
	for name, c := range map[string]struct {
		hosts   int
		refuse  haproxy.Verb
		isLater bool
	}{
		"one route": {hosts: 1}, "many routes": {hosts: 1000}, "many routes, and a later neighbour": {hosts: 1000, isLater: true},
		"a backend that fails": {hosts: 1, refuse: haproxy.AddServer},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, host := startSidecar(t, Config{}, appOf(1, 0)), fmt.Sprintf("h%04d.test", c.hosts-1)
				site := appOf(0, 0)
				site.Services[0].Routes = []route.Route{hostRoute(host)}
				isFirst := true
				s.haproxy.locked(func() {
					s.haproxy.refuse = c.refuse
					s.haproxy.before = func() error { time.Sleep(time.Microsecond); return nil } // Apps are read meanwhile.
					s.haproxy.after = func(command haproxy.Command) {
						if c.isLater && isFirst && command.Key.Table == haproxy.Hosts {
							isFirst = false
							s.source.set(appOf(1, 0), site, admin(c.hosts))
							s.source.watcher.Changed(site.ID)
						}
						if command.Key == haproxy.Hosts.Key(host+"/") && s.haproxy.entries[haproxy.Hosts.Key(host+"/admin")] == "" {
							t.Error("the site is routed before /admin is")
						}
					}
				})
				s.source.set(appOf(1, 0), site, admin(c.hosts))
				if c.isLater {
					s.source.set(appOf(1, 0), admin(c.hosts))
				}
				s.announce("")
				s.after(5 * time.Second)
				if s.haproxy.entries[haproxy.Hosts.Key(host+"/")] == "" {
					t.Error("the site is never routed")
				}
			})
		})
	}
}

func TestAPolicyWithNoRulesIsReportedAndClosesIfItRestricts(t *testing.T) {
	for _, p := range policy.All() {
		h := newFake(true, 0)
		delete(h.entries, haproxy.Layout.Key(entry.CapabilityFact(p.Name)))
		setting, _ := p.Parse(p.Examples[0].Value, policy.Port{Items: new(int)})
		result := forceApply(t, h, appAt(0, "/", func(s *app.Service) { s.Policies = policy.Settings{p.Name: setting} }), appAt(1, "/api", nil))
		want := map[string]string{"/": "app0_10000", "/api": "app1_10000"}
		if p.Restricts {
			want["/"] = "503"
		}
		if p.RefusesClients || p.Covers != "" {
			want["/api"] = "503"
		}
		if got := map[string]string{"/": h.answer("/"), "/api": h.answer("/api")}; !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", p.Name, got, want)
		}
		if got := result.Problems[0]; got.Code != app.UpgradeNeeded || !strings.Contains(got.Message, "pacer config --update") {
			t.Errorf("%s: the problems are %v", p.Name, result.Problems)
		}
	}
}

func TestAnOlderFormatIsLeftAlone(t *testing.T) {
	for _, format := range []string{"1", "2"} {
		synctest.Test(t, func(t *testing.T) {
			h := newFake(true, 0)
			h.entries[haproxy.Layout.Key("format")] = format
			s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, appOf(0, 1))
			s.after(time.Minute)
			if status := s.Status().Targets[0]; len(h.sent) > 0 || !status.HasOlderFormat || !strings.Contains(status.Error, app.HowToUpgrade) {
				t.Errorf("sent %v, and the status is %+v", h.sent, status)
			}
			h.restart()
			s.after(maxRetry)
			if s.wantServing(1, "after the upgrade"); s.Status().Targets[0].HasOlderFormat {
				t.Error("it still asks for an upgrade")
			}
		})
	}
}
