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
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/wake"
)

// reconnecting spaces out the attempts to open the event stream.
var reconnecting = wake.Backoff{First: 100 * time.Millisecond, Limit: 5 * time.Second}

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
func (c *Conn) Subscribe(ctx context.Context, w app.Watcher, query string, read StreamReader) {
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
			err = fmt.Errorf("%w (it needs Marathon 0.9 or later): %w", app.ErrNoStream, err)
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

// A paused leader keeps its connections open, and a standby's requests to it hang. So while the stream
// is quiet, pacer pings the leader. If that fails, it asks every node until one answers.
const (
	// pingPath needs no permission, costs next to nothing, and is passed on to the leader by a standby.
	pingPath     = "/ping"
	leaderHeader = "X-Marathon-Leader"

	// Together these two are well within the 10 s after which another node leads.
	pingInterval = 2 * time.Second
	pingPatience = 2 * time.Second
	// searchInterval is the time between rounds of pings for the first searchHaste. After that it is pingInterval.
	searchInterval = 400 * time.Millisecond
	searchHaste    = 2 * time.Minute
	// Every discoveryRounds rounds, the nodes are looked for afresh.
	discoveryRounds = 3
)

// ErrNewLeader ends the requests in flight when the leader has changed.
var ErrNewLeader = errors.New("given up, as another node leads or answers now")

// term lasts for as long as requests go to the same leader.
type term struct {
	ctx context.Context //nolint:containedctx // It outlasts the requests that it ends.
	end context.CancelFunc
}

func newTerm() *term {
	ctx, end := context.WithCancel(context.Background())
	return &term{ctx, end}
}

// heartbeat watches the leader for one call of [Conn.Subscribe].
type heartbeat struct {
	*Conn
	watcher app.Watcher
	// heardAt is when the stream last sent anything, and leader is the last that a reply named.
	heardAt atomic.Pointer[time.Time]
	leader  atomic.Pointer[string]
	// found is raised when a node answers after a silence, so that a lost stream is opened at once.
	found wake.Signal
	// version is the last that a stream's node has given.
	version string
}

func newHeartbeat(c *Conn, w app.Watcher) *heartbeat {
	h := &heartbeat{Conn: c, watcher: w, found: wake.NewSignal()}
	h.heardAt.Store(new(time.Now()))
	h.leader.Store(new(""))
	return h
}

// heardFrom counts each read of a stream as a sign of life.
type heardFrom struct {
	stream io.Reader
	heart  *heartbeat
}

func (r heardFrom) Read(p []byte) (int, error) {
	n, err := r.stream.Read(p)
	if n > 0 {
		r.heart.heardAt.Store(new(time.Now()))
	}
	return n, err
}

func (h *heartbeat) run(ctx context.Context) {
	for wait := pingInterval; wake.Sleep(ctx, wait); {
		wait = pingInterval - time.Since(*h.heardAt.Load())
		if wait > 0 {
			continue
		}
		wait = pingInterval
		if nodes := h.nodes.list(); len(nodes) > 0 {
			h.check(ctx, nodes[0])
		}
	}
}

// check pings the node that requests go to, and moves them if it no longer leads to the leader.
func (h *heartbeat) check(ctx context.Context, current *node) {
	began := time.Now()
	first := h.ping(ctx, current, pingPatience)
	if ctx.Err() != nil || h.heardAt.Load().After(began) {
		return
	}
	if first.isAlive() {
		if h.isNewLeader(first) {
			h.moveTo(first)
		}
		return
	}
	h.watcher.Answering(first.err)
	answer, isAnswered := h.search(ctx, current)
	if ctx.Err() != nil {
		return
	}
	if isAnswered {
		if h.hasMoved(ctx, current, answer) {
			h.moveTo(answer)
		}
		h.found.Raise()
	}
	h.watcher.Answering(nil)
}

// hasMoved reports whether the requests in flight are lost. A leader that was only slow must be left to
// finish them, or every pacer would ask it for the whole list again.
func (h *heartbeat) hasMoved(ctx context.Context, current *node, answer pong) bool {
	switch {
	case h.isNewLeader(answer):
		return true
	case answer.node == current:
		return answer.leader == ""
	default:
		return !h.ping(ctx, current, max(searchInterval, 2*answer.took)).isAlive()
	}
}

// isNewLeader also notes the leader that a reply names.
func (h *heartbeat) isNewLeader(answer pong) bool {
	if answer.leader == "" {
		return false
	}
	last := *h.leader.Swap(&answer.leader)
	return last != "" && last != answer.leader
}

func (h *heartbeat) moveTo(answer pong) {
	h.config.Log.Info().Stringer("node", answer.node).Str("leader", answer.leader).Msg("following Marathon's leader")
	h.config.OnOutage()
	h.nodes.promote(answer.node)
	h.term.Swap(newTerm()).end()
	h.found.Raise()
}

// search pings all nodes until one answers, the stream speaks or ctx ends. Rounds overlap, because a
// ping that a standby has passed on to the old leader hangs even when there is a new one.
func (h *heartbeat) search(ctx context.Context, current *node) (answer pong, isAnswered bool) {
	var pings sync.WaitGroup
	defer pings.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers, began := make(chan pong, 1), time.Now()
	var isDiscovering atomic.Bool
	for round := 0; ctx.Err() == nil && h.heardAt.Load().Before(began); round++ {
		if round%discoveryRounds == 0 && !isDiscovering.Swap(true) {
			pings.Go(func() {
				defer isDiscovering.Store(false)
				_ = h.nodes.rediscover(ctx) // The known nodes stay.
			})
		}
		for _, candidate := range h.nodes.list() {
			pings.Go(func() {
				if reply := h.ping(ctx, candidate, pingPatience); reply.err == nil || candidate == current && reply.isAlive() {
					select {
					case answers <- reply:
					default:
					}
				}
			})
		}
		interval := searchInterval
		if time.Since(began) > searchHaste {
			interval = pingInterval
		}
		select {
		case answer = <-answers:
			return answer, true
		case <-time.After(interval):
		case <-ctx.Done():
		}
	}
	return answer, false
}

// pong is the outcome of a ping.
type pong struct {
	node *node
	// leader is empty if the reply names none, as before Marathon 0.9.
	leader string
	took   time.Duration
	err    error
}

// isAlive counts a refusal as an answer, since a proxy may not let the ping through.
func (p pong) isAlive() bool {
	refusal, isRefused := errors.AsType[*statusError](p.err)
	return p.err == nil || isRefused && refusal.code < http.StatusInternalServerError
}

func (h *heartbeat) ping(ctx context.Context, n *node, patience time.Duration) pong {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer, began := pong{node: n}, time.Now()
	answer.err = h.Get(ctx, Attempt{node: n}, Request{Path: pingPath, leader: &answer.leader}, func(body io.Reader) error {
		// A standby of 0.7.5 whose leader has died answers 200 with no body.
		size, err := io.Copy(io.Discard, io.LimitReader(body, 4<<10))
		if size == 0 && err == nil {
			return io.EOF
		}
		return err
	})
	if answer.err != nil && ctx.Err() != nil {
		answer.err = fmt.Errorf("%s has not answered for %s: it, or the leader behind it, may be paused", n, patience)
	}
	answer.took = time.Since(began)
	return answer
}
