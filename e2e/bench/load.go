package main

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
)

// paced calls do n times, on a schedule that a late call does not shift.
func paced(n int, interval time.Duration, do func(i int)) (began time.Time) {
	began = time.Now()
	for i := range n {
		time.Sleep(time.Until(began.Add(time.Duration(i) * interval)))
		do(i)
	}
	return began
}

// measureBurst has 1,000 tasks start in one second: ten in each of 100 apps, which tries the merging
// of events, and one in each of 1,000, which tries the rate of fetches.
func measureBurst(s *scene) error {
	for _, burst := range []struct {
		row  title
		apps int
	}{{narrowBurstRow, 100}, {wideBurstRow, 1000}} {
		r := s.row(burst.row)
		for range s.share(70) {
			if err := errors.Join(s.burst(r, min(burst.apps, s.size.Apps)), s.close()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scene) burst(r *row, apps int) error {
	const events = 1000
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	p := c.proxies[0]
	p.log.skip()
	c.cluster.ResetStats()
	var last time.Time
	began := paced(events, time.Second/events, func(i int) {
		app := appID(i % apps)
		last = time.Now()
		c.cluster.PutTask(app, c.cluster.newTask(app))
	})
	converged, err := p.log.await(loggedReady, events)
	if err != nil {
		return err
	}
	if err := errors.Join(c.awaitRest(), p.confirmTotal(s.size.tasks()+events)); err != nil {
		return err
	}
	stats := c.cluster.Stats()
	r.series(convergedName, milliseconds).addTime(converged.Sub(last))
	r.series("first to last event", milliseconds).addTime(last.Sub(began))
	// A read of all apps counts as a fetch of each.
	r.series(fetchesName, count).add(float64(stats.Apps+stats.Lists*s.size.Apps) / float64(apps))
	r.series(concurrencyName, count).add(float64(stats.Peak))
	return nil
}

// measureChurn replaces the tasks of the very app that takes the load, oldest first, so every stream
// soon runs through a retired server.
func measureChurn(s *scene) error {
	const interval, live, streamCount, clients = 10 * time.Millisecond, 10, 100, 4
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	p, app, agent := c.proxies[0], appID(s.size.Apps), haproxytest.Loopback()
	replacements := max(1, int(s.churn/interval/2))
	tasks := make([]*rig.Task, live+replacements)
	for i := range tasks {
		if tasks[i], err = rig.StartTask(app, netip.AddrPortFrom(agent, 0)); err != nil {
			return err
		}
		s.onClose(tasks[i].Stop)
	}
	awaitServing := func(tasks []*rig.Task) error {
		var servers []string
		for _, task := range tasks {
			servers = append(servers, serverOf(task.Listing()))
		}
		return errors.Join(rig.Await(patience, func() error { return p.confirm(app, live, servers...) }), c.awaitRest())
	}
	c.cluster.putApp(app)
	for _, task := range tasks[:live] {
		c.cluster.PutTask(app, task.Listing())
	}
	if err := awaitServing(tasks[:live]); err != nil {
		return err
	}
	streams := make([]*rig.Stream, streamCount)
	for i := range streams {
		if streams[i], err = rig.OpenStream(p.web, hostOf(app)); err != nil {
			return err
		}
		s.cleanups = append(s.cleanups, streams[i].Close)
	}

	traffic := rig.StartTraffic(app, clients, time.Millisecond, "http://"+p.web.String(), "Host", hostOf(app))
	began := paced(2*replacements, interval, func(i int) {
		if i%2 == 0 {
			c.cluster.PutTask(app, tasks[live+i/2].Listing())
		} else {
			c.cluster.KillTask(app, tasks[i/2].ID)
		}
	})
	took := time.Since(began) + interval
	totals := traffic.Stop()
	errServing := awaitServing(tasks[replacements:])
	workers, errWorkers := p.PIDs()
	if err := errors.Join(errServing, errWorkers, p.NoReload()); err != nil {
		return err
	}

	var cut, used float64
	for _, stream := range streams {
		if stream.Ping() != nil {
			cut++
		}
	}
	for _, task := range tasks[live:] {
		if task.Requests.Load() > 0 {
			used++
		}
	}
	r := s.row(churnRow)
	r.series("changes a second", count).add(float64(2*replacements) / took.Seconds())
	r.series("new tasks that got requests", percent).add(100 * used / float64(replacements))
	r.series("requests", count).add(float64(totals.Requests))
	r.series(failedName, count).add(float64(totals.Failures + totals.Misrouted))
	r.series(cutName, count).add(cut)
	r.series(workersName, count).add(float64(len(workers)))
	return nil
}

// measureMemory reads the size of a sidecar after each of several changes and full passes.
func measureMemory(s *scene) error {
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	r, status := s.row(memoryRow), fmt.Sprintf("/proc/%d/status", c.process.Pid)
	for range s.share(40) {
		if err := errors.Join(c.addTask(&series{}, &series{}), c.process.Signal(syscall.SIGHUP), c.awaitRest()); err != nil {
			return err
		}
		resident, err := procMiB(status, "VmRSS")
		if err != nil {
			return err
		}
		r.series(residentName, mebibytes).add(resident)
	}
	peak, err := procMiB(status, "VmHWM")
	r.series("peak since the start", mebibytes).add(peak)
	return err
}

func measureIdle(s *scene) error {
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	p := c.proxies[0]
	read := func() (pacer, proxy time.Duration, err error) {
		pacer, errPacer := cpuTime(c.process.Pid)
		proxy, errProxy := cpuTime(p.master, p.worker)
		return pacer, proxy, errors.Join(errPacer, errProxy)
	}
	c.cluster.ResetStats()
	pacerBefore, proxyBefore, errBefore := read()
	time.Sleep(s.idle)
	pacerAfter, proxyAfter, errAfter := read()
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	r := s.row(idleRow)
	r.series("pacer", percent).add(100 * float64(pacerAfter-pacerBefore) / float64(s.idle))
	r.series("HAProxy", percent).add(100 * float64(proxyAfter-proxyBefore) / float64(s.idle))
	r.series("lists of all apps", count).add(float64(c.cluster.Stats().Lists))
	return nil
}
