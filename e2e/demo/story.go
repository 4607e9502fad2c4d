package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

type app struct {
	id, host string
	port     uint16
}

var (
	shop     = app{"/shop", "shop.example.com", 10000}
	blog     = app{"/blog", "blog.example.com", 10001}
	cart     = app{"/cart", "cart.example.com", 10003}
	cartNext = app{"/cart-next", cart.host, cart.port}
	wiki     = app{"/wiki", "wiki.example.com", 10002}
)

type scene struct {
	title, gist string
	play        func(context.Context) error
}

func (s *stage) play(ctx context.Context) (totals, error) {
	scenes := []scene{
		{"Opening", "/shop starts with two tasks. From here on it has steady traffic, and one long-lived stream.", s.open},
		{"A rolling deploy", "The health check moves to another path. New tasks serve before old ones are removed, and the stream keeps its own.", s.deploy},
		{"The stream ends", "Its server is idle at last, its task exits, and the deployment is over.", s.closeStream},
		{"Scaling up", "Two more tasks are two operations. The other servers are not touched.", s.scale},
		{"A shuffle", "Marathon lists the same tasks in another order, again and again.", s.shuffle},
		{"A new app", "/blog gets a backend, a host name and a port in the running HAProxy.", s.addApp},
		{"A password", "/wiki arrives with a hash in a label. HAProxy checks logins by itself.", s.askPassword},
		{"A rate limit", "Another label lets each client of /wiki make three requests a minute.", s.limitRate},
		{"A bad task", "One task of /cart passes its check, and fails half of its requests. Those are not in the totals.", s.spoilTask},
	}
	if s.zookeeper != nil {
		scenes = append(scenes,
			scene{"A canary", "/cart-next joins /cart with a tenth of its traffic. pacer label makes that a quarter, and restarts no task.", s.moveCanary},
			scene{"The canary fails", "It loses its share until its definition changes.", s.spoilCanary},
			scene{"ZooKeeper loses its quorum", "Two of three members die, and Marathon forgets /shop, whose tasks still run.", s.loseQuorum},
			scene{"The quorum returns", "After a grace period, missing tasks are removed again.", s.regainQuorum},
		)
	}
	scenes = append(scenes, scene{"A removal", "/blog is deleted.", s.removeApp})
	var sum totals
	processes := map[string]bool{}
	for i, scene := range scenes {
		s.heading(fmt.Sprintf("%d/%d  %s", i+1, len(scenes), scene.title))
		s.aside(scene.gist)
		if s.stream != nil && sum.streamCut == nil {
			sum.streamCut = s.stream.Ping()
		}
		if err := scene.play(ctx); err != nil {
			return sum, fmt.Errorf("%s: %w", scene.title, err)
		}
		if err := errors.Join(s.settle(ctx), linger(ctx, s.pause)); err != nil {
			return sum, fmt.Errorf("%s: %w", scene.title, err)
		}
		info, err := s.haproxy.Info()
		if err != nil {
			return sum, err
		}
		processes[info["Pid"]+" "+info["Start_time_sec"]] = true
	}
	for _, traffic := range s.traffic {
		sum.add(traffic.Stop())
	}
	sum.operations, sum.reloads, sum.reloadProof = s.heard().operations, len(processes)-1, s.haproxy.NoReload()
	return sum, nil
}

func checkAt(path string) []marathontest.HealthCheck {
	return []marathontest.HealthCheck{{Path: path, Interval: time.Second}}
}

// launch deploys a new app. Labels come as key and value.
func (s *stage) launch(ctx context.Context, a app, labels ...string) error {
	return finish(ctx, s.change(a, func(d *marathontest.Definition) {
		d.App = marathontest.App{
			ID: a.id, Instances: 2, Ports: []marathontest.Port{{Service: int(a.port)}}, HealthChecks: checkAt("/health"),
			Labels: map[string]string{"HAPROXY_GROUP": "external", "HAPROXY_0_VHOST": a.host},
		}
		for pair := range slices.Chunk(labels, 2) {
			d.Labels[pair[0]] = pair[1]
		}
	}))
}

// create launches an app, and starts its traffic as soon as it answers.
func (s *stage) create(ctx context.Context, a app) error {
	if err := s.launch(ctx, a); err != nil {
		return err
	}
	if err := await(ctx, func() error {
		reply, err := rig.Get(s.url(httpPort), "Host", a.host)
		if err == nil && reply.Answer.App != a.id {
			err = fmt.Errorf("%s answers %d", a.host, reply.Status)
		}
		return err
	}); err != nil {
		return err
	}
	traffic := rig.StartTraffic(a.id, 4, 10*time.Millisecond, s.url(httpPort), "Host", a.host)
	s.traffic[a] = traffic
	s.onStrike(func() { traffic.Stop() })
	return nil
}

func (s *stage) open(ctx context.Context) (err error) {
	if err := s.create(ctx, shop); err != nil {
		return err
	}
	s.stream, err = rig.OpenStream(s.at(httpPort), shop.host)
	return err
}

// deploy returns once only the stream's task is left of the old ones.
func (s *stage) deploy(ctx context.Context) error {
	old := len(s.scheduler.History())
	s.rollout = s.change(shop, func(d *marathontest.Definition) { d.HealthChecks = checkAt("/healthz") })
	return await(ctx, func() error {
		for _, task := range s.scheduler.History()[:old] {
			if task.Withdrawn.IsZero() || task.Ended.IsZero() && task.ID != s.stream.Task {
				return fmt.Errorf("%s has not been replaced", task.ID)
			}
		}
		return nil
	})
}

func (s *stage) scale(ctx context.Context) error { return s.scaleUp(ctx, shop, 2) }

func (s *stage) scaleUp(ctx context.Context, a app, by int) error {
	return finish(ctx, s.change(a, func(d *marathontest.Definition) { d.Instances += by }))
}

func (s *stage) shuffle(ctx context.Context) error {
	const rounds = 5
	before := s.heard().operations
	s.marathon.ResetStats()
	for round := range rounds {
		if err := s.sidecar.Process.Signal(syscall.SIGHUP); err != nil {
			return err
		}
		if err := await(ctx, func() error {
			if s.marathon.Stats().Lists <= round {
				return errors.New("pacer has not read the apps again")
			}
			return nil
		}); err != nil {
			return err
		}
	}
	if err := linger(ctx, s.pause/2); err != nil {
		return err
	}
	s.say("  %d full reads, %d operations", s.marathon.Stats().Lists, s.heard().operations-before)
	return nil
}

func (s *stage) addApp(ctx context.Context) error { return s.create(ctx, blog) }

func (s *stage) loseQuorum(ctx context.Context) error {
	for _, member := range s.zookeeper.Members[1:] {
		member.Kill()
	}
	if err := s.awaitNews(ctx, "that it is in doubt", func(heard news) bool { return !heard.trusting }); err != nil {
		return err
	}
	s.marathon.Hide(shop.id)
	s.marathon.Elect(0)
	if err := s.awaitNews(ctx, "that it holds removals", func(heard news) bool { return heard.holding }); err != nil {
		return err
	}
	s.aside("Additions still apply: /blog scales up.")
	return s.scaleUp(ctx, blog, 1)
}

func (s *stage) regainQuorum(ctx context.Context) error {
	for _, member := range s.zookeeper.Members[1:] {
		if err := member.Restart(); err != nil {
			return err
		}
	}
	s.marathon.Hide()
	s.marathon.Elect(0)
	return s.awaitTrust(ctx)
}

func (s *stage) removeApp(ctx context.Context) error {
	s.traffic[blog].Stop()
	return finish(ctx, s.scheduler.Remove(blog.id))
}

func (s *stage) closeStream(ctx context.Context) error {
	stream := s.stream
	s.stream = nil
	return errors.Join(stream.Close(), finish(ctx, s.rollout))
}
