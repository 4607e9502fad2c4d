package reconcile

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/shares"
	"github.com/pacer/pacer/reconcile/route"
)

// grouped is one of the apps that share the service of /app0. A higher number started later.
func grouped(n, tasks int, deployment app.Deployment) app.App {
	app := appOf(n, tasks)
	deployment.StartedAt, deployment.Instances = time.Unix(int64(n), 0), tasks
	s := &app.Services[0]
	s.Name, s.Routes, s.Deployment = "app0_10000", []route.Route{hostRoute("app0.test")}, &deployment
	return app
}

// traffic returns each app's part of the weights.
func traffic(h *fakeHAProxy) map[int]float64 {
	parts, total := map[int]float64{}, 0.0
	for addr, weight := range h.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Weights {
		parts[int(addr.Addr().As4()[3])] += float64(weight)
		total += float64(weight)
	}
	for app := range parts {
		parts[app] /= total
	}
	return parts
}

func TestBlueGreenDrainsOneOldTaskForEachHealthyNewOne(t *testing.T) {
	h := newFake(true, 0)
	for healthy := range 4 {
		green := withState(grouped(2, 3, app.Deployment{Stepwise: true, TargetInstances: 3}), app.Pending, healthy)
		forceApply(t, h, grouped(1, 3, app.Deployment{}), green)
		var parked []int
		for _, server := range h.backends["app0_10000"].Servers {
			if server.Maint {
				parked = append(parked, int(server.Addr.Port())-31000)
			}
		}
		if want := []int{0, 1, 2}[:healthy]; !slices.Equal(parked, want) || h.serving() != 3 {
			t.Errorf("with %d healthy: %v are parked and %d serve", healthy, parked, h.serving())
		}
	}
}

func TestAGroupCannotTakeOverOrExposeAnotherApp(t *testing.T) {
	restricted := grouped(2, 1, app.Deployment{})
	restricted.Services[0].Exposure = app.DeclaredOnly
	for _, apps := range [][]app.App{{appOf(0, 1), grouped(2, 1, app.Deployment{})}, {grouped(0, 1, app.Deployment{}), restricted}} {
		h := newFake(true, 0)
		result := forceApply(t, h, apps...)
		if got := codes(result.Problems); !slices.Equal(got, []string{"/app2 service-clash"}) || traffic(h)[0] != 1 {
			t.Errorf("problems %v, traffic %v", got, traffic(h))
		}
	}
}

func TestSharesAreKeptThroughAnyChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h, size := newFake(true, 0), rapid.IntRange(2, 4).Draw(t, "apps")
		for range 3 {
			parts, total := rapid.SliceOfN(rapid.IntRange(5, 50), size, size).Draw(t, "shares"), 0.0
			var apps []app.App
			for n := range parts {
				apps = append(apps, grouped(n, rapid.IntRange(1, 12).Draw(t, "tasks"), app.Deployment{Share: &parts[n]}))
				total += float64(parts[n])
			}
			result := forceApply(t, h, apps...)
			for n, share := range parts {
				if got := traffic(h)[n]; math.Abs(got-float64(share)/total) > shares.Tolerance || len(result.Problems) > 0 {
					t.Fatalf("app %d gets %.3f of the traffic with the shares %v: %v", n, got, parts, result.Problems)
				}
			}
			if again := planOnce(t, h, apps...); len(again.Operations) > 0 {
				t.Fatalf("not converged: %v", again.Operations)
			}
		}
	})
}

func TestAnAppWithNoShareGetsTheRest(t *testing.T) {
	for _, share := range []int{0, 10, 100} {
		h := newFake(true, 0)
		forceApply(t, h, grouped(0, 7, app.Deployment{}), grouped(1, 2, app.Deployment{Share: &share}))
		if got := traffic(h)[1]; math.Abs(got-float64(share)/100) > shares.Tolerance {
			t.Errorf("the canary gets %.3f for a share of %d", got, share)
		}
	}
}

func TestSharesThatWeightsCannotExpressAreReported(t *testing.T) {
	h := newFake(true, 0)
	apps := []app.App{grouped(0, 1, app.Deployment{}), grouped(1, 50, app.Deployment{Share: new(1)})}
	result := forceApply(t, h, apps...)
	if got := codes(result.Problems); !slices.Equal(got, []string{"/app0 share-inexpressible"}) || traffic(h)[1] != 50.0/(50+app.MaxWeight) {
		t.Errorf("problems %v, traffic %v", got, traffic(h))
	}
}
