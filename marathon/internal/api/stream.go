package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// reconnecting spaces out the attempts to open the event stream.
var reconnecting = reconcile.Backoff{First: 100 * time.Millisecond, Limit: 5 * time.Second}

const (
	// absentRetry is how often a Marathon with no event stream is asked whether it has gained one.
	absentRetry = time.Minute
	// steady is how long a stream must last for the retries to start again from the shortest wait.
	steady = time.Second
)

// StreamReader reads one event stream to its end, and returns when its first event came, if any did.
// The version is the last that a stream's node has given, and is empty if pacer may not see it.
type StreamReader func(version string, stream io.Reader) (began time.Time, err error)

// Subscribe keeps a stream of /v2/events open until ctx ends, and passes each to read. The watcher
// hears when a stream is lost, and whether the leader answers.
func (c *Conn) Subscribe(ctx context.Context, w reconcile.Watcher, query string, read StreamReader) {
	defer c.CloseIdle()
	heart := newHeartbeat(c, w)
	var pings sync.WaitGroup
	defer pings.Wait()
	pings.Go(func() { heart.run(ctx) })

	attempts, everStreamed := 0, false
	for {
		lasted, err := heart.follow(ctx, query, read)
		if ctx.Err() != nil {
			return
		}
		if lasted == 0 && errors.Is(err, ErrNewLeader) {
			continue
		}
		if lasted > steady {
			attempts = 0
		}
		attempts++
		everStreamed = everStreamed || lasted > 0
		wait := reconnecting.After(attempts)
		if !everStreamed && HasStatus(err, http.StatusNotFound) {
			err = fmt.Errorf("%w (it needs Marathon 0.9 or later): %w", reconcile.ErrNoStream, err)
			if wait == reconnecting.Limit {
				wait = absentRetry
			}
		}
		w.Streaming(false, err)
		select {
		case <-time.After(wait/2 + rand.N(wait/2)):
		case <-heart.found:
			continue
		case <-ctx.Done():
			return
		}
		// A redirect to a new leader carries credentials only if that node is known.
		if err := c.nodes.rediscover(ctx); err != nil {
			c.config.Log.Debug().Err(err).Msg("keeping the known Marathon nodes")
		}
	}
}

// follow reads the first stream that works until it ends, and returns how long it lasted and why
// it ended. Failures here demote no node: one that has no stream may answer all else well.
func (h *heartbeat) follow(ctx context.Context, query string, read StreamReader) (time.Duration, error) {
	if len(h.nodes.list()) == 0 {
		if err := h.nodes.rediscover(ctx); err != nil {
			return 0, err
		}
	}
	var failed failures
	for _, candidate := range h.nodes.list() {
		lasted, err := h.stream(ctx, candidate, query, read)
		switch {
		case errors.Is(err, ErrNewLeader):
			return lasted, err
		case lasted > 0:
			h.config.OnOutage()
			h.nodes.demote(candidate) // It has stood down, or hangs.
			return lasted, err
		}
		failed = append(failed, err)
	}
	return 0, failed
}

// stream reads one node's stream until it ends. It has lasted no time if no event came.
func (h *heartbeat) stream(ctx context.Context, from *node, query string, read StreamReader) (lasted time.Duration, err error) {
	var began time.Time
	var leader string
	subscription := Request{Path: "/v2/events", Query: query, stream: true, leader: &leader}
	err = h.Get(ctx, Attempt{node: from}, subscription, func(body io.Reader) (err error) {
		h.leader.Store(&leader)
		brief, cancel := context.WithTimeout(ctx, pingPatience)
		info, _ := h.getInfo(brief, Attempt{node: from})
		cancel()
		h.version = cmp.Or(info.Version, h.version)
		began, err = read(h.version, heardFrom{body, h})
		return err
	})
	if began.IsZero() {
		return 0, err
	}
	return max(time.Since(began), 1), err
}
