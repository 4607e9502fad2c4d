package marathon

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

// sighting is what one read said of a task.
type sighting struct {
	began, ended time.Time
	task         app.Task
	reader       string
}

// TestVerdictsFollowSimulatedDeployments reads all the time while a group deploys in steps. A task must be
// serving in every read that began after it was fit, and in none that ended before.
func TestVerdictsFollowSimulatedDeployments(t *testing.T) {
	t.Parallel()
	for i, version := range versions[1:] {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			s := simulate(t, mt.Options{Version: version, Seed: 1, Delay: 2 * time.Millisecond, TaskKilling: true})
			scheduler := mt.NewScheduler(s, mt.SchedulerOptions{
				Agents: []netip.Addr{netip.AddrFrom4([4]byte{127, 11, 0, byte(i + 1)})}, Pace: 20 * time.Millisecond,
			})
			witness := connect(t, Config{URLs: s.URLs})
			var sightings []sighting
			look := func(reader string, c *Client) {
				began := time.Now()
				for _, app := range readAll(t, c) {
					for _, task := range app.Services[0].Tasks {
						sightings = append(sightings, sighting{began, time.Now(), task, reader})
					}
				}
			}
			for round := range 3 {
				group := []mt.Definition{{App: web("/db")}, {App: web("/api"), Dependencies: []string{"/db"}}}
				for n := range group {
					group[n].Instances, group[n].ReadinessCheck = 1+n, true
					group[n].HealthChecks = []mt.HealthCheck{{Protocol: "MESOS_HTTP", Path: fmt.Sprint("/health", round), Interval: 20 * time.Millisecond}}
				}
				deployment := scheduler.DeployGroup(group...)
				for isDone, deadline := false, time.Now().Add(patience); !isDone && time.Now().Before(deadline); {
					select {
					case <-deployment.Done():
						isDone = true
					case <-time.After(5 * time.Millisecond):
					}
					look("witness", witness)
					latecomer := connect(t, Config{URLs: s.URLs})
					look("latecomer", latecomer)
					latecomer.Close()
				}
			}
			lives := scheduler.History()
			equal(t, "tasks", len(lives), 9)
			for _, seen := range sightings {
				life := lives[slices.IndexFunc(lives, func(l mt.Life) bool { return l.ID == seen.task.ID })]
				isServing := seen.task.State == app.Serving
				tooSoon := isServing && (life.Fit.IsZero() || seen.ended.Before(life.Fit))
				tooLate := !isServing && !life.Fit.IsZero() && seen.began.After(life.Fit) && (life.Withdrawn.IsZero() || seen.ended.Before(life.Withdrawn))
				if tooSoon || tooLate {
					t.Errorf("%v after it was fit, the %s has %s as %s: %s", seen.began.Sub(life.Fit), seen.reader, life.ID, seen.task.State, seen.task.Reason)
				}
			}
		})
	}
}
