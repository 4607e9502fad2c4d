package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

const deploymentGroup = "HAPROXY_DEPLOYMENT_GROUP"

// spoilTask ends with the task's replacement, or it would be tried again and again.
func (s *stage) spoilTask(ctx context.Context) error {
	if err := errors.Join(s.launch(ctx, cart, deploymentGroup, "cart"), s.scaleUp(ctx, cart, 1), s.settle(ctx)); err != nil {
		return err
	}
	bad := s.liveTasks(cart)[0]
	s.scheduler.Spoil(bad.ID)
	if err := s.showEjection(ctx, nil); err != nil {
		return err
	}
	s.aside("It would be tried again in 10 s. Its owner kills it, and Marathon starts another.")
	s.scheduler.Kill(bad.ID)
	return await(ctx, func() error {
		if tasks := s.liveTasks(cart); len(tasks) < 3 || tasks[0].ID == bad.ID {
			return errors.New("the bad task has not been replaced")
		}
		return nil
	})
}

func (s *stage) moveCanary(ctx context.Context) error {
	if err := errors.Join(s.launch(ctx, cartNext, deploymentGroup, "cart", "PACER_SHARE", "10"), s.settle(ctx)); err != nil {
		return err
	}
	if err := s.showRequests(&cartNext); err != nil {
		return err
	}
	before := s.heard().operations
	s.say("  $ pacer label %s PACER_SHARE=25", cartNext.id)
	if out := s.pacer.Run("label", cartNext.id, "PACER_SHARE=25", "--zk", s.zookeeper.URL(), "--marathon", s.marathon.URL); out.Status != 0 {
		return fmt.Errorf("pacer label: %s", out.Stderr)
	}
	if err := s.awaitNews(ctx, "that it has changed a weight", func(heard news) bool { return heard.operations > before }); err != nil {
		return err
	}
	return s.showRequests(&cartNext)
}

func (s *stage) spoilCanary(ctx context.Context) error {
	for _, task := range s.liveTasks(cartNext) {
		s.scheduler.Spoil(task.ID)
	}
	return s.showEjection(ctx, &cartNext)
}

// liveTasks returns those of an app that should have traffic, oldest first.
func (s *stage) liveTasks(a app) (tasks []marathontest.Life) {
	for _, task := range s.scheduler.History() {
		if task.App == a.id && !task.Fit.IsZero() && task.Withdrawn.IsZero() {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// showEjection gives /cart traffic until pacer has acted, and tells what clients got before and after.
func (s *stage) showEjection(ctx context.Context, canary *app) error {
	before := s.heard().ejections
	if err := s.showRequests(canary); err != nil {
		return err
	}
	traffic := rig.StartTraffic(cart.id, 2, 10*time.Millisecond, s.url(httpPort), "Host", cart.host)
	err := s.awaitNews(ctx, "that it has recorded an ejection", func(heard news) bool { return heard.ejections > before })
	traffic.Stop()
	return errors.Join(err, s.showRequests(canary))
}

// showRequests tells how many of some requests for /cart fail, and how many reach the canary, if there is one.
func (s *stage) showRequests(canary *app) error {
	const count = 100
	failed, byApp := 0, map[string]int{}
	for range count {
		reply, err := rig.Get(s.url(httpPort), "Host", cart.host)
		if err != nil {
			return err
		}
		byApp[reply.Answer.App]++
		if reply.Status != http.StatusOK {
			failed++
		}
	}
	text := fmt.Sprintf("  %d requests: %d failed", count, failed)
	if canary != nil {
		text += fmt.Sprintf(", %d went to %s", byApp[canary.id], canary.id)
	}
	s.say("%s", text)
	return nil
}
