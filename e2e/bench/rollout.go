package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// The times from Marathon's notice of a kill to the task's signal.
const quickSignal, slowSignal = 5 * time.Millisecond, 50 * time.Millisecond

const (
	lostName = "lost requests"
	sentName = "requests"
)

func rolloutRow(signal time.Duration) title {
	return title(fmt.Sprintf("Rollouts under load, with the signal %d ms after the notice", signal.Milliseconds()))
}

// newRelease defines an app with a health check. Another number restarts its tasks.
func newRelease(id string, instances, number int) marathontest.Definition {
	app := newApp(id)
	app.Instances, app.Env = instances, map[string]string{"RELEASE": strconv.Itoa(number)}
	app.HealthChecks = []marathontest.HealthCheck{{Path: "/health", Interval: time.Second}}
	return marathontest.Definition{App: app}
}

func awaitDeployment(d *marathontest.Deployment) error {
	select {
	case <-d.Done():
		return nil
	case <-time.After(patience):
		return errors.New("the deployment does not end")
	}
}

// measureRollouts counts the requests that fail while an app is deployed, five times for each way to stop.
func measureRollouts(s *scene) error {
	for _, signal := range []time.Duration{quickSignal, slowSignal} {
		if err := errors.Join(s.rollOut(signal), s.close()); err != nil {
			return err
		}
	}
	return nil
}

func (s *scene) rollOut(signal time.Duration) error {
	const instances, pause = 4, 10 * time.Millisecond
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	p, app, release := c.proxies[0], appID(s.size.Apps), 0
	scheduler := marathontest.NewScheduler(c.cluster.Server, marathontest.SchedulerOptions{Agents: []netip.Addr{haproxytest.Loopback()}, SignalDelay: signal})
	deploy := func(stop marathontest.Stop) error {
		release++
		definition := newRelease(app, instances, release)
		definition.Stop = stop
		if err := awaitDeployment(scheduler.Deploy(definition)); err != nil {
			return err
		}
		return rig.Await(patience, func() error { return p.confirm(app, instances) })
	}

	// A rollout stops the tasks that the one before it has started.
	stops := marathontest.Stops()
	if err := deploy(stops[0]); err != nil {
		return err
	}
	r := s.row(rolloutRow(signal))
	for n := range len(stops) * s.share(40) {
		traffic := rig.StartMixedTraffic(app, pause, "http://"+p.web.String(), "Host", hostOf(app))
		err := deploy(stops[(n+1)%len(stops)])
		totals := traffic.Stop()
		if err != nil {
			return err
		}
		r.series(sentName, count).add(float64(totals.Requests))
		r.series(lostName, count).add(float64(totals.Failures + totals.Misrouted))
	}
	r.series("requests in all", count).add(r.find(sentName).sum())
	r.series("lost in all", count).add(r.find(lostName).sum())
	return p.NoReload()
}

func (r *row) judgeRollouts() {
	lost, sent := r.find(lostName).sum(), r.find(sentName).sum()
	switch r.Title {
	case rolloutRow(quickSignal):
		r.note(verdict{"lost in 2,000", 2000 * lost / sent, count, "under 1", 2000*lost < sent})
	case rolloutRow(slowSignal):
		r.atMost(lostName, lost, 0, count)
	}
}
