package reconcile

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

func limitedTo(maxConn int32, tasks int) app.App {
	a := appOf(0, tasks)
	a.Services[0].Options.MaxConn = maxConn
	return a
}

// There are more limits here than an id has numbers, so some of them ask for the same one.
func TestEveryChangeOfAnOptionIsApplied(t *testing.T) {
	for limit := int32(2); limit < 400; limit++ {
		h := newFake(true, 0)
		forceApply(t, h, limitedTo(limit, 1))
		forceApply(t, h, limitedTo(1, 1))
		servers := h.backends["app0_10000"].Servers
		if got := h.specs[plan.ServerKey{Backend: "app0_10000", Server: servers[0].Name}]; len(servers) != 1 || got.Options.MaxConn != 1 {
			t.Fatalf("after a limit of %d, the servers are %+v with %+v", limit, servers, got)
		}
	}
}

func TestServersKeepTheirSlotsAndShareOneRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := newFake(true, 0)
		slots := func() (slots []int) {
			for _, server := range h.backends["app0_10000"].Servers {
				slots = append(slots, server.ID&haproxy.SlotMask)
			}
			return slices.Sorted(slices.Values(slots))
		}
		forceApply(t, h, appOf(0, 5))
		want := slots()
		for range rapid.IntRange(1, 6).Draw(t, "changes") {
			a := limitedTo(rapid.Int32Range(0, 2).Draw(t, "limit"), 5)
			s := &a.Services[0]
			s.SlowStart, s.TLSToTasks = time.Duration(rapid.IntRange(0, 1).Draw(t, "slow start"))*time.Second, rapid.Bool().Draw(t, "TLS")
			check := &app.Check{Interval: time.Second, Fall: 3, Port: rapid.Uint16Range(9000, 9001).Draw(t, "check port")}
			for i := range s.Tasks {
				s.Tasks[i].Check = check
			}
			forceApply(t, h, a)
			// The record of the servers that were replaced stays until the next is added.
			if records := h.countEntries(haproxy.Options, s.Name); !slices.Equal(slots(), want) || records > 2 {
				t.Fatalf("the slots are %v, want %v, and there are %d records", slots(), want, records)
			}
			for _, server := range h.backends[s.Name].Servers {
				got := h.specs[plan.ServerKey{Backend: s.Name, Server: server.Name}]
				if got.Options != s.Options || got.SlowStart != s.SlowStart || got.TLS != s.TLSToTasks || *got.Check != *check {
					t.Fatalf("the server is %+v", got)
				}
			}
		}
		if forceApply(t, h, appOf(1, 1)); h.countEntries(haproxy.Options, "app0_10000") > 0 {
			t.Fatalf("the app has gone, and left %v", h.entries)
		}
	})
}

func TestAServiceBorrowsASpareThatDiffersOnlyInItsBalancing(t *testing.T) {
	balancedBy := func(balances ...app.Balance) (apps []app.App) {
		apps = appsOf(len(balances), 1)
		for i, balance := range balances {
			apps[i].Services[0].Profile.Balance = balance
		}
		return apps
	}
	h := newFake(false, 1)
	balanceOf := func(service string) app.Balance {
		return h.backends[firstField(h.entries[haproxy.Bindings.Key(service)])].Balance
	}
	apps := balancedBy(app.LeastConn, app.LeastConn, app.RoundRobin, app.LeastConn)
	result := forceApply(t, h, apps...)
	got := []app.Balance{balanceOf("app0_10000"), balanceOf("app1_10000"), balanceOf("app2_10000"), balanceOf("app3_10000")}
	if !slices.Equal(got, []app.Balance{app.LeastConn, app.BySource, app.RoundRobin, ""}) ||
		!slices.Equal(codes(result.Problems), []string{"/app1 spare-borrowed", "/app3 no-spare-backend"}) {
		t.Errorf("they are balanced by %q, with the problems %v", got, result.Problems)
	}
	if left := planOnce(t, h, apps...).Operations; len(left) > 0 {
		t.Errorf("it leaves %v", left)
	}

	t.Log("it moves once a spare of its own is free, and serves throughout")
	h.after = func(c haproxy.Command) {
		if len(servingPorts(h, "app1.test")) == 0 {
			t.Errorf("after %+v there is no server", c)
		}
	}
	if result = forceApply(t, h, apps[1:3]...); balanceOf("app1_10000") != app.LeastConn || len(result.Problems) > 0 {
		t.Errorf("it is balanced by %s, with the problems %v", balanceOf("app1_10000"), result.Problems)
	}
}

func TestAnAppIsToldIfItsQuietCallsAreCut(t *testing.T) {
	a := appOf(0, 1)
	a.Services[0].Options.HTTP2 = true
	for version, want := range map[string]bool{"2.6.12": false, "2.8.0": true, "3.0.11": false} {
		h := newFake(true, 0)
		h.version = version
		problems := forceApply(t, h, a).Problems
		if isTold := slices.ContainsFunc(problems, func(p app.Problem) bool { return p.Code == app.OptionUnsupported }); isTold != want {
			t.Errorf("on %s, the problems are %v", version, problems)
		}
	}
}
