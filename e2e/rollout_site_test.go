package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/marathon/marathontest"
)

// starvedAfter is how many requests may pass a task by. The least share that a task can have is about 2%.
const starvedAfter = 700

// rolloutSite is what clients see as one service. Its apps' ids begin with prefix. It deploys one thing after
// another, while its client asks for each of its routes in turn.
type rolloutSite struct {
	*rollout
	number int
	prefix string
	random *rand.Rand
	// current is the design of the app that serves the site between deployments.
	current design
	colours int

	mu sync.Mutex
	// routes holds when each route was defined, and tcp when the mode may have been TCP.
	routes   map[string][]period
	tcp      []period
	requests []request
}

func newSite(r *rollout, number int) *rolloutSite {
	s := &rolloutSite{
		rollout: r, number: number, prefix: fmt.Sprintf("/site%d/", number),
		random: rand.New(rand.NewPCG(r.seed, uint64(1+number))), routes: map[string][]period{},
	}
	d := design{id: s.prefix + "app0", port: 10000 + 4*number, ports: []string{"web"}, pod: s.random.IntN(8) == 0, stop: pick(s.random, marathontest.Stops()...)}
	if number%2 == 0 {
		d.group = s.prefix[1:] + "app"
	}
	for _, edit := range slices.Concat(programEdits, routeEdits, []designEdit{editPorts}) {
		edit(&d, s.random, number)
	}
	s.current = d
	return s
}

// live creates the site, and then plays until it has had so many further deployments.
func (s *rolloutSite) live(ctx context.Context, deployments int) {
	s.finish(ctx, s.deploy("create", s.current))
	clientCtx, stop := context.WithCancel(ctx)
	var client sync.WaitGroup
	client.Go(func() { s.ask(clientCtx) })
	defer client.Wait()
	defer stop()
	s.settle(ctx, s.current)
	for done := 0; done < deployments && ctx.Err() == nil; {
		plays := []func(context.Context) int{s.change, s.change, s.change, s.scale, s.changeGroup, s.changeTwice, s.rollBack, s.killTask}
		if s.current.group != "" {
			plays = append(plays, s.blueGreen, s.blueGreen, s.canary, s.canary)
		}
		n := pick(s.random, plays...)(ctx)
		s.settle(ctx, s.current)
		done += n
		s.deployments.Add(int64(n))
	}
}

// edited returns the current design as a new release, with one to four edits.
func (s *rolloutSite) edited(edits ...designEdit) design {
	d := s.current
	d.release, d.stop = d.release+1, pick(s.random, marathontest.Stops()...)
	for _, i := range s.random.Perm(len(edits))[:1+s.random.IntN(4)] {
		edits[i](&d, s.random, s.number)
	}
	return d
}

var anyEdit = slices.Concat(programEdits, programEdits[:2], routeEdits, []designEdit{editPorts})

// The plays. Each returns how many deployments it made.

func (s *rolloutSite) change(ctx context.Context) int {
	s.current = s.edited(anyEdit...)
	s.finish(ctx, s.deploy("change", s.current))
	return 1
}

func (s *rolloutSite) scale(ctx context.Context) int {
	s.current.instances = 1 + (s.current.instances+s.random.IntN(3))%4
	s.finish(ctx, s.deploy("scale", s.current))
	return 1
}

// changeGroup changes the app together with an unserved one, whose step comes before or after its own.
func (s *rolloutSite) changeGroup(ctx context.Context) int {
	s.current = s.edited(anyEdit...)
	app := s.current.definition(s.number)
	worker := marathontest.Definition{App: marathontest.App{
		ID: fmt.Sprintf("/worker%d", s.number), Instances: 1, Env: app.Env, Ports: []marathontest.Port{{Service: 11000 + s.number}},
		HealthChecks: []marathontest.HealthCheck{{Interval: time.Second}},
	}}
	if s.random.IntN(2) == 0 {
		app.Dependencies = []string{worker.ID}
	} else {
		worker.Dependencies = []string{app.ID}
	}
	s.finish(ctx, s.define(fmt.Sprint("group, after ", app.Dependencies), s.current, func() *marathontest.Deployment { return s.scheduler.DeployGroup(app, worker) }))
	s.finish(ctx, s.scheduler.Remove(worker.ID))
	return 1
}

// changeTwice forces a second change into the middle of the first.
func (s *rolloutSite) changeTwice(ctx context.Context) int {
	s.current = s.edited(anyEdit...)
	s.deploy("change, to be overtaken", s.current)
	pause(ctx, upTo(s.random, 2*time.Second))
	s.current = s.edited(slices.Concat(programEdits, routeEdits)...)
	s.overtake(ctx)
	return 2
}

// overtake forces the current design on a running deployment. It leaves room for new tasks: otherwise
// Marathon waits for ever if the room is taken by tasks that are not healthy yet.
func (s *rolloutSite) overtake(ctx context.Context) {
	s.current.upgrade.MaximumOverCapacity = 1
	s.finish(ctx, s.deploy("overtake", s.current))
}

// rollBack gives up on a release, which is broken if Marathon could tell.
func (s *rolloutSite) rollBack(ctx context.Context) int {
	next := s.edited(anyEdit...)
	next.broken = next.canFail()
	d := s.deploy("change, to be rolled back", next)
	pause(ctx, upTo(s.random, 3*time.Second))
	if s.current.upgrade.MaximumOverCapacity < 1 {
		s.overtake(ctx)
	} else {
		s.finish(ctx, s.define("roll back", s.current, d.Rollback))
	}
	return 2
}

func (s *rolloutSite) killTask(ctx context.Context) int {
	tasks, _ := s.fitTasks(s.current.id)
	victim, wipe := s.random.IntN(4), s.random.IntN(2) == 0
	if len(tasks) == 0 {
		return 0
	}
	id := tasks[victim%len(tasks)]
	if s.log.Printf("%s kill %s, wipe %t", s.prefix, id, wipe); wipe {
		s.scheduler.Wipe(id)
	} else {
		s.scheduler.Kill(id)
	}
	s.awaitMarathon(ctx, "the kill", func() bool {
		tasks, _ = s.fitTasks(s.current.id)
		return !slices.Contains(tasks, id)
	})
	return 0
}

// sibling starts another app in the site's deployment group, and waits until it has traffic.
func (s *rolloutSite) sibling(ctx context.Context, play string, share int) design {
	d := s.edited(slices.Concat(programEdits, programEdits[:1], programEdits[:1])...)
	s.colours++
	d.id, d.colour, d.share = fmt.Sprint(s.prefix, "app", s.colours), s.colours, share
	s.finish(ctx, s.deploy(play, d))
	s.settle(ctx, d)
	return d
}

func (s *rolloutSite) blueGreen(ctx context.Context) int {
	blue := s.current
	s.current = s.sibling(ctx, "green", 0)
	s.remove(ctx, blue.id)
	return 2
}

func (s *rolloutSite) canary(ctx context.Context) int {
	s.remove(ctx, s.sibling(ctx, "canary", 30+s.random.IntN(40)).id)
	return 2
}

func (s *rolloutSite) remove(ctx context.Context, id string) {
	s.log.Printf("%s remove %s", s.prefix, id)
	s.finish(ctx, s.scheduler.Remove(id))
}

func (s *rolloutSite) deploy(play string, d design) *marathontest.Deployment {
	return s.define(play, d, func() *marathontest.Deployment { return s.scheduler.Deploy(d.definition(s.number)) })
}

// define has submit make d the site's design. Routes that it drops end before that, and new ones begin after.
func (s *rolloutSite) define(play string, d design, submit func() *marathontest.Deployment) *marathontest.Deployment {
	s.log.Printf("%s %s: %+v", s.prefix, play, d)
	s.mu.Lock()
	for route, periods := range s.routes {
		if !slices.Contains(d.routes(), route) {
			s.routes[route] = switched(periods, false)
		}
	}
	if d.tcp {
		s.tcp = switched(s.tcp, true)
	}
	s.mu.Unlock()
	deployment := submit()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, route := range d.routes() {
		s.routes[route] = switched(s.routes[route], true)
	}
	s.tcp = switched(s.tcp, d.tcp)
	return deployment
}

// switched begins or ends a period now, unless things are already so.
func switched(periods []period, on bool) []period {
	switch isOn := len(periods) > 0 && periods[len(periods)-1].to.IsZero(); {
	case on && !isOn:
		return append(periods, period{from: time.Now()})
	case isOn && !on:
		periods[len(periods)-1].to = time.Now()
	}
	return periods
}

func (s *rolloutSite) finish(ctx context.Context, d *marathontest.Deployment) {
	select {
	case <-d.Done():
	case <-ctx.Done():
	case <-time.After(patience):
		s.t.Errorf("%s: the deployment does not end", s.prefix)
	}
}

func (s *rolloutSite) awaitMarathon(ctx context.Context, what string, isSo func() bool) {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !isSo() && pause(limited, 100*time.Millisecond) {
	}
	if limited.Err() != nil && ctx.Err() == nil {
		s.t.Errorf("%s: gave up waiting for %s", s.prefix, what)
	}
}

// fitTasks also returns when polling has had time to find them all.
func (s *rolloutSite) fitTasks(app string) (ids []string, polled time.Time) {
	for _, task := range s.scheduler.History() {
		if task.App == app && !task.Fit.IsZero() && task.Withdrawn.IsZero() {
			ids = append(ids, task.ID)
			if due := task.Fit.Add(pollingTime); task.Unannounced && due.After(polled) {
				polled = due
			}
		}
	}
	return ids, polled
}

// settle waits until an app has its tasks and pacer has had time to know, and then demands that each
// of them answers a request.
func (s *rolloutSite) settle(ctx context.Context, d design) {
	var idle []string
	var polled time.Time
	s.awaitMarathon(ctx, "the tasks of "+d.id, func() bool {
		idle, polled = s.fitTasks(d.id)
		return len(idle) == d.instances
	})
	pause(ctx, time.Until(polled))
	s.clock.await(ctx, time.Now(), ticksToAct+1)
	if s.hashesBadly && s.current.balance == "source" {
		return
	}
	first := s.requestCount()
	seen := first
	poll(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for ; seen < len(s.requests); seen++ {
			idle = slices.DeleteFunc(idle, func(id string) bool { return id == s.requests[seen].Task })
		}
		return len(idle) == 0 || seen > first+starvedAfter
	})
	if len(idle) > 0 && ctx.Err() == nil {
		s.log.Printf("%s FAULT: no request for %v", s.prefix, idle)
		s.t.Errorf("%s: none of %d requests reached %v", time.Now().Format(timeOfDay), starvedAfter, idle)
	}
}

func (s *rolloutSite) requestCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.requests)
}
