package main

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// What reads cost a real leader with 3,000 tasks: a list of all apps, one app of 300 tasks, and a small app.
const listCost, largeAppCost, smallAppCost = 390 * time.Millisecond, 20 * time.Millisecond, 2400 * time.Microsecond

const (
	replaceRow title = "300 tasks of one app are replaced in 10 s"
	createRow  title = "100 apps are created as a group"
	restartRow title = "100 apps restart"
	leaderRow  title = "Idle, as a share of the leader's time"

	readsName     = "reads"
	readsEachName = "reads for each app"
	servedName    = "event to server ready"
)

// measureReads counts what pacer asks of Marathon's leader during deployments.
func measureReads(s *scene) error {
	if err := errors.Join(s.replaceTasks(), s.close()); err != nil {
		return err
	}
	return s.deployGroup()
}

// readsOf waits for the reads that confirm a change, and returns the number of all. A list counts as a read of each app.
func (s *scene) readsOf(c *contender, apps int) float64 {
	time.Sleep(time.Duration(s.scaled(5000)) * time.Millisecond)
	stats := c.cluster.Stats()
	return float64(stats.Apps + stats.Pods + stats.Versions + stats.Lists*apps)
}

func (s *scene) replaceTasks() error {
	const interval = 10 * time.Second / 300
	s.marathon = marathontest.Options{ListTime: listCost, ReadTime: largeAppCost}
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	p, app, tasks := c.proxies[0], appID(s.size.Apps), make([]marathontest.Task, s.scaled(300))
	for i := range tasks {
		tasks[i] = c.cluster.newTask(app)
	}
	c.cluster.putApp(app, tasks...)
	if err := rig.Await(patience, func() error { return p.confirm(app, len(tasks)) }); err != nil {
		return err
	}
	s.readsOf(c, 1)
	c.cluster.ResetStats()

	r := s.row(replaceRow)
	paced(len(tasks), interval, func(i int) {
		if err != nil {
			return
		}
		task := c.cluster.newTask(app)
		p.log.skip()
		began := time.Now()
		c.cluster.PutTask(app, task)
		var ready time.Time
		ready, err = p.log.await("/"+serverOf(task)+loggedReady, 1)
		r.series(servedName, milliseconds).addTime(ready.Sub(began))
		c.cluster.KillTask(app, tasks[i].ID)
	})
	r.series(readsName, count).add(s.readsOf(c, 1))
	return errors.Join(err, rig.Await(patience, func() error { return p.confirm(app, len(tasks)) }))
}

func (s *scene) deployGroup() error {
	const instances = 2
	s.marathon = marathontest.Options{ListTime: listCost, ReadTime: smallAppCost}
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	scheduler := marathontest.NewScheduler(c.cluster.Server, marathontest.SchedulerOptions{Agents: []netip.Addr{haproxytest.Loopback()}})
	group := make([]marathontest.Definition, s.scaled(100))
	for release, step := range []title{createRow, restartRow} {
		for i := range group {
			group[i] = newRelease(appID(s.size.Apps+i), instances, release)
		}
		c.cluster.ResetStats()
		if err := awaitDeployment(scheduler.DeployGroup(group...)); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
		if err := rig.Await(patience, func() error { return c.proxies[0].confirmTotal(s.size.tasks() + instances*len(group)) }); err != nil {
			return err
		}
		s.row(step).series(readsEachName, count).add(s.readsOf(c, len(group)) / float64(len(group)))
	}
	return nil
}

// measureLeader watches an idle pacer from the end of its first list to the end of its next.
func measureLeader(s *scene) error {
	s.marathon = marathontest.Options{ListTime: time.Duration(s.scaled(int(listCost)))}
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	c.cluster.ResetStats()
	began := time.Now()
	if err := rig.Await(10*patience, func() error {
		if stats := c.cluster.Stats(); stats.Lists == 0 || stats.Busy < s.marathon.ListTime {
			return errors.New("pacer has not listed the apps again")
		}
		return nil
	}); err != nil {
		return err
	}
	if err := c.awaitRest(); err != nil {
		return err
	}
	stats, took, r := c.cluster.Stats(), time.Since(began), s.row(leaderRow)
	r.series("pacer", percent).add(100 * float64(stats.Busy) / float64(took))
	r.series("from list to list", milliseconds).addTime(took)
	r.series("pings", count).add(float64(stats.Pings))
	return nil
}

func (r *row) judgeLeader() {
	switch r.Title {
	case replaceRow:
		r.atMost(readsName, r.find(readsName).worst(), 12, count)
		// A pacer that read the app for each event could serve no task sooner.
		r.atMost("p99 / the time of one read", r.find(servedName).p99()/float64(largeAppCost.Milliseconds()), 1, times)
	case createRow, restartRow:
		r.atMost(readsEachName, r.find(readsEachName).worst(), 2, count)
	case leaderRow:
		r.atMost("pacer", r.find("pacer").worst(), 0.2, percent)
	}
}
