package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

const (
	// spacing lets the work after a change finish, and keeps pacer from seeing a burst.
	spacing = 10 * time.Millisecond
	// reloadShare is how many quick samples go to one reload.
	reloadShare = 20
)

// entrant takes some samples, one for each call.
type entrant struct {
	samples int
	take    func() error
}

// interleave spreads each entrant's samples evenly over the same span of time.
func interleave(entrants ...entrant) error {
	runtime.GC()
	rounds := 0
	for _, e := range entrants {
		rounds = max(rounds, e.samples)
	}
	for round := range rounds {
		for i := range entrants {
			// The order turns, so that no entrant always follows the same one.
			e := entrants[(i+round)%len(entrants)]
			if (round+1)*e.samples/rounds > round*e.samples/rounds {
				if err := e.take(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// deliver announces a task, and returns when that was and when the last HAProxy logged it as ready.
func (c *contender) deliver(app string, task marathontest.Task) (announced, ready time.Time, err error) {
	line := "/" + serverOf(task) + loggedReady
	if c.reloads() {
		line = loggedReload
	}
	announced = c.cluster.announce(app, task)
	for _, p := range c.proxies {
		if ready, err = p.log.await(line, 1); err != nil {
			return announced, ready, fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return announced, ready, nil
}

// quietly makes a change whose events are lost, which keeps the simulation's own bookkeeping out of
// the time that follows deliver.
func (c *contender) quietly(change func()) {
	for _, p := range c.proxies {
		p.log.skip()
	}
	c.cluster.SetFault(marathontest.SilentStream)
	defer c.cluster.SetFault(marathontest.NoFault)
	change()
	// The stream drops the events on a goroutine of its own. One that slipped through would cost the
	// others a fetch, but would set off a second reload.
	if time.Sleep(2 * time.Millisecond); c.reloads() {
		time.Sleep(200 * time.Millisecond)
	}
}

// settle waits for what a change leaves to be done.
func (c *contender) settle() error {
	time.Sleep(spacing)
	if c.reloads() {
		return c.proxies[0].findProcesses()
	}
	return nil
}

// addTask takes one sample: an app gains a task, which is then removed again.
func (c *contender) addTask(latency, cpu *series) error {
	app := c.cluster.nextApp()
	task := c.cluster.newTask(app)
	c.quietly(func() { c.cluster.PutTask(app, task) })
	before, errBefore := c.cpu()
	announced, ready, err := c.deliver(app, task)
	if err != nil {
		return err
	}
	errSettle := c.settle()
	after, errAfter := c.cpu()
	err = errors.Join(errBefore, errSettle, errAfter)
	for _, p := range c.proxies {
		err = errors.Join(err, p.confirm(app, c.cluster.size.Each+1, serverOf(task)))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.name, err)
	}
	latency.addTime(ready.Sub(announced))
	cpu.addTime(after - before)

	if c.reloads() {
		c.quietly(func() { c.cluster.KillTask(app, task.ID) }) // The next reload drops it.
		return nil
	}
	c.cluster.KillTask(app, task.ID)
	for _, p := range c.proxies {
		if _, err := p.log.await(loggedDeleted, 1); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	time.Sleep(spacing)
	return nil
}

// adding records the latency of a contender's changes in a row.
func (c *contender) adding(samples int, latency *row) entrant {
	times := latency.series(c.name, milliseconds)
	return entrant{samples, func() error { return c.addTask(times, &series{}) }}
}

func measureChange(s *scene) error {
	pacer, errPacer := s.startPacer("pacer")
	floor, errFloor := s.startReference("floor")
	reload, errReload := s.startReference("reload")
	if err := errors.Join(errPacer, errFloor, errReload); err != nil {
		return err
	}
	latency, cpu := s.row(changeRow), s.row(cpuRow)
	enter := func(c *contender, samples int) entrant {
		times, costs := latency.series(c.name, milliseconds), cpu.series(c.name, milliseconds)
		return entrant{samples, func() error { return c.addTask(times, costs) }}
	}
	quick := s.samples
	if s.size.Each > 1000 {
		quick = s.share(3)
	}
	if err := interleave(enter(pacer, quick), enter(floor, quick), enter(reload, s.share(reloadShare))); err != nil {
		return err
	}
	return errors.Join(pacer.proxies[0].NoReload(), s.measureSimulation(floor.cluster))
}

// measureSimulation shows how much of the contenders' time is Marathon's.
func (s *scene) measureSimulation(c *cluster) error {
	r := s.row(simulationRow)
	fetching := func(name, path string, samples int) entrant {
		times := r.series(name, milliseconds)
		return entrant{samples, func() error {
			began := time.Now()
			err := get(c.URL+path, "application/json", func(io.Reader) error { return nil })
			times.addTime(time.Since(began))
			return err
		}}
	}
	return interleave(fetching("one app", "/v2/apps"+appID(0), s.samples), fetching("all apps", listPath, s.share(reloadShare)))
}

// passInterval is as often as pacer will read all apps.
const passInterval = 200 * time.Millisecond

// duringPasses asks pacer for one full pass after another while do runs.
func (c *contender) duringPasses(do func() error) error {
	done := make(chan struct{})
	var asking sync.WaitGroup
	asking.Go(func() {
		for c.process.Signal(syscall.SIGHUP) == nil {
			select {
			case <-done:
				return
			case <-time.After(passInterval):
			}
		}
	})
	err := do()
	close(done)
	asking.Wait()
	return errors.Join(err, c.awaitRest())
}

// measureBusy takes turns in blocks, so that pacer's full passes do not slow reload down.
func measureBusy(s *scene) error {
	pacer, errPacer := s.startPacer("pacer")
	reload, errReload := s.startReference("reload")
	if err := errors.Join(errPacer, errReload); err != nil {
		return err
	}
	r, blocks := s.row(busyRow), s.share(40)
	block := pacer.adding((s.samples+blocks-1)/blocks, r)
	pacer.cluster.ResetStats()
	err := interleave(reload.adding(blocks, r), entrant{blocks, func() error {
		return pacer.duringPasses(func() error { return interleave(block) })
	}})
	r.series("full passes", count).add(float64(pacer.cluster.Stats().Lists))
	return err
}

// addApp takes one sample: an app appears with one task, and a request for its host reaches that task.
// Requests begin when HAProxy logs the server as ready, each on a new connection.
func (c *contender) addApp(app string, latency *series) error {
	task, err := rig.StartTask(app, netip.AddrPortFrom(haproxytest.Loopback(), 0))
	if err != nil {
		return err
	}
	defer task.Stop()
	c.quietly(func() { c.cluster.putApp(app, task.Listing()) })
	announced, _, err := c.deliver(app, task.Listing())
	if err != nil {
		return err
	}
	for time.Since(announced) < patience {
		var reply rig.Reply
		reply, err = rig.Get("http://"+c.proxies[0].web.String(), "Host", hostOf(app))
		if reply.Status == http.StatusOK && reply.Answer.Task == task.ID {
			latency.addTime(time.Since(announced))
			return c.settle()
		}
	}
	return errors.Join(fmt.Errorf("%s: no request reached %s", c.name, app), err)
}

func measureNewApp(s *scene) error {
	dynamic, errDynamic := s.startPacer(dynamicName)
	spare, errSpare := s.startPacer(spareName, s.spareFlags()...)
	reload, errReload := s.startReference("reload")
	if err := errors.Join(errDynamic, errSpare, errReload); err != nil {
		return err
	}
	r := s.row(newAppRow)
	enter := func(c *contender, samples int) entrant {
		times := r.series(c.name, milliseconds)
		return entrant{samples, func() error { return c.addApp(appID(s.size.Apps+len(times.Samples)), times) }}
	}
	err := interleave(enter(dynamic, s.share(3)), enter(spare, s.share(3)), enter(reload, s.share(30)))
	return errors.Join(err, dynamic.proxies[0].NoReload(), spare.proxies[0].NoReload())
}

func measureTargets(s *scene) error {
	c := &contender{name: "pacer", cluster: s.newCluster()}
	var flags []string
	for range 10 {
		p, err := s.emptyProxy()
		if err != nil {
			return err
		}
		c.proxies, flags = append(c.proxies, p), append(flags, "--haproxy", p.Socket())
	}
	if err := s.launchPacer(c, flags...); err != nil {
		return err
	}
	return interleave(c.adding(s.share(3), s.row(targetsRow)))
}

// measureDataPlane counts the requests of a fill, and then times single changes.
func measureDataPlane(s *scene) error {
	p, err := s.emptyProxy(s.spareFlags()...)
	if err != nil {
		return err
	}
	releases := dataplaneapi.Releases()
	release := releases[len(releases)-1]
	api, err := dataplaneapi.Start(dataplaneapi.Options{Release: release, Socket: p.Socket()})
	if err != nil {
		return err
	}
	s.onClose(api.Close)
	c := &contender{name: "pacer, with a stand-in for " + release, cluster: s.newCluster(), proxies: []*proxy{p}}
	if err := s.runPacer(reconcileArgs(c.cluster, api.Address())...); err != nil {
		return err
	}
	s.row(dataPlaneFillRow).series(requestsName, count).add(float64(len(api.Requests())) / float64(s.size.tasks()))
	if err := p.confirmTotal(s.size.tasks()); err != nil {
		return err
	}
	if err := s.launchPacer(c, "--haproxy", api.Address()); err != nil {
		return err
	}
	return interleave(c.adding(s.share(3), s.row(dataPlaneRow)))
}
