package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// meteredFake reports its enabled servers as up, but for the backends that are sick.
type meteredFake struct {
	*fakeHAProxy
	sick     map[string]bool
	load     haproxy.Load
	err      error
	detailed []string
	// stall is how long the next read takes.
	stall time.Duration
}

func (h *meteredFake) ReadTraffic(_ context.Context, _ []string, withServers func(string, haproxy.BackendTraffic) bool) (traffic map[string]haproxy.BackendTraffic, err error) {
	var stall time.Duration
	h.locked(func() { stall, h.stall = h.stall, 0 })
	time.Sleep(stall)
	h.locked(func() {
		traffic, err, h.detailed = map[string]haproxy.BackendTraffic{}, h.err, nil
		for _, name := range slices.Sorted(maps.Keys(h.backends)) {
			t, servers := haproxy.BackendTraffic{Load: h.load}, map[string]haproxy.ServerTraffic{}
			for _, server := range h.backends[name].Servers {
				if servers[server.Name] = (haproxy.ServerTraffic{State: haproxy.ServerDown, Check: "500"}); !h.sick[name] {
					servers[server.Name], t.Up = haproxy.ServerTraffic{State: haproxy.ServerUp}, t.Up+1
				}
			}
			if withServers(name, t) {
				t.Servers, h.detailed = servers, append(h.detailed, name)
			}
			traffic[name] = t
		}
	})
	return traffic, err
}

func startMetered(t *testing.T, apps ...app.App) (*sidecar, *meteredFake) {
	t.Helper()
	h := &meteredFake{fakeHAProxy: newFake(true, 0), sick: map[string]bool{}}
	for i := range apps {
		apps[i].Instances = max(apps[i].Instances, len(apps[i].Services[0].Tasks))
	}
	return startSidecar(t, Config{Targets: []haproxy.Target{h}}, apps...), h
}

func (s *sidecar) down() (apps []string) {
	for _, service := range s.Status().Targets[0].Down {
		apps = append(apps, service.App)
	}
	return apps
}

func TestAServiceIsDownWithinFiveSecondsUnlessItIsScaledToZero(t *testing.T) {
	for delay := time.Duration(0); delay < trafficInterval; delay += 450 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			unlaunched := appOf(2, 0)
			unlaunched.Instances = 1
			s, h := startMetered(t, appOf(0, 2), appOf(1, 0), unlaunched)
			s.after(delay)
			h.locked(func() { h.sick["app0_10000"] = true })
			if s.after(5 * time.Second); !slices.Equal(s.down(), []string{"/app0", "/app2"}) {
				t.Errorf("down are %v", s.down())
			}
			if task := s.Apps(0)[0].Services[0].Tasks[0]; !task.Served || task.Up || task.Server.Check != "500" {
				t.Errorf("the task is %+v", task)
			}
			h.locked(func() { h.err = errors.New("no statistics") })
			if s.after(5 * time.Second); len(s.down()) > 0 || s.Status().Targets[0].TrafficError == "" {
				t.Errorf("with no statistics, the status is %+v", s.Status().Targets[0])
			}
		})
	}
}

func TestAStalledReadNeitherDelaysTheNextNorPassesForCurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, h := startMetered(t, appOf(0, 1))
		h.locked(func() { h.stall = 40 * time.Second })
		if s.after(25 * time.Second); s.Status().Targets[0].TrafficError == "" || len(s.Traffic(0)) > 0 {
			t.Errorf("during the stall, the traffic is %+v", s.Traffic(0))
		}
		if s.after(20 * time.Second); s.Status().Targets[0].TrafficError != "" {
			t.Errorf("after the stall, the status is %+v", s.Status().Targets[0])
		}
		h.locked(func() { h.sick["app0_10000"] = true })
		if s.after(11 * time.Second); len(s.down()) != 1 {
			t.Errorf("down are %v", s.down())
		}
	})
}

func TestALargeHAProxyIsAskedOnlyForTheServersThatMatter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, h := startMetered(t, appsOf(4, fewServers/3)...)
		expect := func(after time.Duration, want ...string) {
			t.Helper()
			s.after(after)
			h.locked(func() {
				if !slices.Equal(h.detailed, want) {
					t.Errorf("the servers of %v are read, want %v", h.detailed, want)
				}
			})
		}
		expect(trafficInterval)
		h.locked(func() { h.sick["app0_10000"] = true })
		s.Inspect("/app1")
		expect(trafficInterval, "app0_10000", s.Apps(0)[1].Services[0].Backend)
		expect(inspectFor+trafficInterval, "app0_10000")
	})
}

func TestCountsCarryOnThroughARestartAndRatesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, h := startMetered(t, appOf(0, 1))
		for _, load := range []haproxy.Load{{Requests: 40, Errors: 4}, {Requests: 8}} {
			h.locked(func() { h.load = load })
			s.after(trafficInterval)
		}
		if got := s.Traffic(0)[0]; got.Requests != 48 || got.Errors != 4 || !slices.Equal(got.Rates, []haproxy.Rate{{Requests: 10, Errors: 1}, {Requests: 2, Errors: 0}}) {
			t.Errorf("got %+v", got)
		}
		if s.after(2 * keptRates * trafficInterval); len(s.Traffic(0)[0].Rates) != keptRates {
			t.Errorf("%d rates are kept", len(s.Traffic(0)[0].Rates))
		}
	})
}
