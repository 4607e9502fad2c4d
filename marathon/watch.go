package marathon

import (
	"bufio"
	"bytes"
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

// Watch follows Marathon's event stream and its leader until ctx ends, reconnecting by itself.
func (c *Client) Watch(ctx context.Context, w reconcile.Watcher) {
	defer c.http.HTTPClient.CloseIdleConnections()
	heart := newHeartbeat(c, w)
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { heart.run(ctx) })
	background.Go(func() { c.translator.hosts.follow(ctx, func() { w.Changed("") }) })

	attempts, everStreamed := 0, false
	for {
		lasted, err := c.follow(ctx, heart)
		if ctx.Err() != nil {
			return
		}
		if lasted == 0 && errors.Is(err, errNewLeader) {
			continue
		}
		if lasted > steady {
			attempts = 0
		}
		attempts++
		everStreamed = everStreamed || lasted > 0
		wait := reconnecting.After(attempts)
		if !everStreamed && hasStatus(err, http.StatusNotFound) {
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
			c.log.Debug().Err(err).Msg("keeping the known Marathon nodes")
		}
	}
}

// follow reads the first stream that works until it ends, and returns how long it lasted and why
// it ended. Failures here demote no node: one that has no stream may answer all else well.
func (c *Client) follow(ctx context.Context, heart *heartbeat) (time.Duration, error) {
	if len(c.nodes.list()) == 0 {
		if err := c.nodes.rediscover(ctx); err != nil {
			return 0, err
		}
	}
	var failed failures
	for _, candidate := range c.nodes.list() {
		lasted, err := c.stream(ctx, candidate, heart)
		switch {
		case errors.Is(err, errNewLeader):
			return lasted, err
		case lasted > 0:
			c.translator.memory.noteOutage()
			c.nodes.demote(candidate) // It has stood down, or hangs.
			return lasted, err
		}
		failed = append(failed, err)
	}
	return 0, failed
}

// stream reads one node's stream until it ends. It has lasted no time if no event came.
func (c *Client) stream(ctx context.Context, from *node, heart *heartbeat) (lasted time.Duration, err error) {
	var began time.Time
	var leader string
	subscription := request{path: "/v2/events", query: eventsQuery, stream: true, onReply: func(header http.Header) { leader = header.Get(leaderHeader) }}
	err = c.get(ctx, attempt{node: from}, subscription, func(body io.Reader) error {
		heart.leader.Store(&leader)
		heart.info = cmp.Or(c.peekInfo(ctx, from), heart.info)
		news := &batch{Watcher: heart.watcher, stream: heardFrom{body, heart}}
		defer news.flush()
		events := newDispatcher(news, c.translator, heart.info)
		return readFrames(news, func(data []byte) {
			// The 200 comes before the subscription exists. Only an event proves that it does.
			if began.IsZero() {
				began = time.Now()
				heart.watcher.Streaming(heart.info.isLossless(), nil)
			}
			events.dispatch(data)
		})
	})
	if began.IsZero() {
		return 0, err
	}
	return max(time.Since(began), 1), err
}

// peekInfo returns a node's version, which is empty if pacer may not see it.
func (c *Client) peekInfo(ctx context.Context, from *node) Info {
	ctx, cancel := context.WithTimeout(ctx, pingPatience)
	defer cancel()
	reply, _ := c.getInfo(ctx, attempt{node: from})
	return Info{Version: reply.Version}
}

var errStreamClosed = errors.New("the event stream was closed")

// readFrames calls handle with the data of each server-sent event, or with nil for one over the
// limit. Its time is linear in an event's size, which old Marathons push to many megabytes.
func readFrames(r io.Reader, handle func(data []byte)) error {
	const ordinary = 32 << 10
	lines := bufio.NewReaderSize(r, ordinary)
	var data []byte
	var inData, continued, oversized bool
	for {
		part, more, err := lines.ReadLine()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errStreamClosed
		} else if err != nil {
			return err
		}
		if !continued {
			if len(part) == 0 {
				if oversized {
					handle(nil)
				} else if len(data) > 0 {
					handle(data)
				}
				if data, oversized = data[:0], false; cap(data) > ordinary {
					data = nil
				}
				continue
			}
			if part, inData = bytes.CutPrefix(part, []byte("data:")); inData && len(data) > 0 {
				data = append(data, '\n')
			}
		}
		continued = more
		if oversized = oversized || inData && len(data)+len(part) > maxEntry; oversized {
			data = nil
		} else if inData {
			data = append(data, part...)
		}
	}
}
