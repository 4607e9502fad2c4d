package marathon

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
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

// Watch follows Marathon's event stream until ctx ends, reconnecting by itself.
func (c *Client) Watch(ctx context.Context, w reconcile.Watcher) {
	defer c.http.HTTPClient.CloseIdleConnections()
	attempts, everStreamed := 0, false
	for {
		lasted, err := c.follow(ctx, w)
		if ctx.Err() != nil {
			return
		}
		if lasted > steady {
			attempts = 0
		}
		attempts++
		everStreamed = everStreamed || lasted > 0
		wait := reconnecting.After(attempts)
		if !everStreamed && wait == reconnecting.Limit && hasStatus(err, http.StatusNotFound) {
			wait = absentRetry
		}
		w.Streaming(err)
		select {
		case <-time.After(wait/2 + rand.N(wait/2)):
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
func (c *Client) follow(ctx context.Context, w reconcile.Watcher) (time.Duration, error) {
	if len(c.nodes.list()) == 0 {
		if err := c.nodes.rediscover(ctx); err != nil {
			return 0, err
		}
	}
	var failed failures
	for _, candidate := range c.nodes.list() {
		var began time.Time
		events := newDispatcher(w, &c.translator.memory)
		err := c.get(ctx, attempt{node: candidate}, request{path: "/v2/events", query: eventsQuery, stream: true}, func(body io.Reader) error {
			return readFrames(body, func(data []byte) {
				// The 200 comes before the subscription exists. Only an event proves that it does.
				if began.IsZero() {
					began = time.Now()
					w.Streaming(nil)
				}
				events.dispatch(data)
			})
		})
		if !began.IsZero() {
			c.nodes.demote(candidate) // It has stood down, or hangs.
			return max(time.Since(began), 1), err
		}
		failed = append(failed, err)
	}
	if hasStatus(failed, http.StatusNotFound) {
		return 0, fmt.Errorf("no event stream (it needs Marathon 0.9 or later): %w", failed)
	}
	return 0, failed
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
