// Package dataplane drives HAProxy through its Data Plane API, releases 2.9 to 3.4.
//
// It calls only the information, statistics and runtime endpoints, none of which can reload
// HAProxy. The API reports success for commands that were lost, and absence for an HAProxy that is
// down, so every change is read back and every exchange ends by asking which process answers.
package dataplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/haproxytech/client-native/v5/models"
	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// Config says how to reach a Data Plane API.
type Config struct {
	// URL is http(s)://[user:password@]host:port, with a path if a proxy serves the API under one.
	URL string
	// User and Password, where set, replace those in the URL.
	User, Password string
	// TLS holds a custom authority or a client certificate. It may be nil.
	TLS *tls.Config
	Log zerolog.Logger
}

// Target is the HAProxy behind one Data Plane API. It implements [haproxy.Target].
type Target struct {
	client *client
	// turn guards what follows. It is a channel so that waiting for it can be cancelled.
	turn    chan struct{}
	release release
	process *process
	seen    sighting
}

// New checks the configuration, and makes no request.
func New(config Config) (*Target, error) {
	client, err := newClient(config)
	if err != nil {
		return nil, err
	}
	return &Target{client: client, turn: make(chan struct{}, 1)}, nil
}

// String returns the URL without its credentials.
func (t *Target) String() string { return t.client.base }

// Connect makes no request: the session's first call finds the process that it then keeps to.
func (t *Target) Connect(context.Context) (haproxy.Session, error) {
	return &session{target: t, client: t.client}, nil
}

// session keeps to one process, although the API reaches whichever serves at each request.
type session struct {
	target  *Target
	client  *client
	release release
	process *process
}

var errReplaced = errors.New("HAProxy was reloaded or restarted during the pass: the next pass starts afresh")

// confirm checks that HAProxy is up, and that it is the process that the session began with.
func (s *session) confirm(ctx context.Context, redetect bool) error {
	release, process, err := s.target.identify(ctx, redetect)
	if err != nil {
		return err
	}
	if s.process != nil && s.process != process {
		return errReplaced
	}
	s.release, s.process = release, process
	return nil
}

// Close implements [haproxy.Session]. A session holds nothing open in HAProxy.
func (s *session) Close() error { return nil }

// infoTimeout is short, since the question costs nothing and its failure is how a hang is found.
const infoTimeout = 15 * time.Second

// process is one HAProxy process, with what has been learned about it.
type process struct {
	// Process has no abilities, as those depend on the API's release.
	haproxy.Process
	// maps says how the API reaches each table, and backends which backends exist.
	maps     atomic.Pointer[map[haproxy.Table]string]
	backends atomic.Pointer[map[string]bool]
}

// sighting is what a process said of itself at some time between sent and received.
type sighting struct {
	sent, received time.Time
	pid            int64
	// uptime is rounded down to seconds.
	uptime time.Duration
	// requests counts all that the process has served, the API's own questions included.
	requests    int64
	descriptors int64
}

// sameProcess reports whether a later sighting is of the same process. The API gives no start time,
// and in a container every start gives the same pid.
func (s sighting) sameProcess(later sighting) bool {
	// Uptime's rounding, and a margin for the two machines' clocks.
	const slack = 1250 * time.Millisecond
	switch {
	case later.pid != s.pid:
		return false
	case later.uptime > later.received.Sub(s.sent): // It is too old to have started since.
		return true
	case later.uptime < s.uptime || later.uptime+slack < s.uptime+later.sent.Sub(s.received):
		return false
	default: // Uptime cannot tell two very young processes apart.
		return later.requests > s.requests || later.requests == 0
	}
}

// identify asks which process serves. That is one request, unless the API's release is in doubt.
func (t *Target) identify(ctx context.Context, redetect bool) (release, *process, error) {
	ctx, cancel := context.WithTimeout(ctx, infoTimeout)
	defer cancel()
	// Sightings can be compared only if they were made in turn.
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return release{}, nil, t.client.unavailable("an earlier request is still unanswered: %w", ctx.Err())
	}

	if redetect || t.release.prefix == "" {
		if err := t.redetect(ctx); err != nil {
			return release{}, nil, err
		}
	}
	now, version, err := t.sight(ctx)
	if refused(err, http.StatusNotFound) { // The API was replaced by one with the other prefix.
		if err = t.redetect(ctx); err == nil {
			now, version, err = t.sight(ctx)
		}
	}
	if err != nil {
		return release{}, nil, err
	}
	if t.process == nil || !t.seen.sameProcess(now) {
		started := now.received.Add(-now.uptime)
		t.process = &process{Process: haproxy.Process{
			ID: fmt.Sprintf("%d@%d", now.pid, started.UnixMicro()), Version: version, Started: started, Descriptors: int(now.descriptors),
		}}
	}
	t.seen = now
	return t.release, t.process, nil
}

func (t *Target) redetect(ctx context.Context) error {
	found, err := detect(ctx, t.client)
	if err != nil {
		return err
	}
	if found != t.release && found.Version == (haproxy.Version{}) {
		t.client.log.Warn().Str("haproxy", t.String()).Msg("the Data Plane API does not state its version, so it is driven like the oldest: use a released build")
	}
	t.release = found
	return nil
}

func (t *Target) sight(ctx context.Context) (sighting, string, error) {
	sent := time.Now()
	reply, err := getOne[models.ProcessInfo](ctx, t.client, t.release, t.release.info())
	info := reply.Info
	switch {
	case err != nil:
		return sighting{}, "", err
	case reply.Error != "" || info == nil || info.Pid == nil || info.Uptime == nil:
		return sighting{}, "", t.client.unavailable("it answers, but its HAProxy is down: start HAProxy, or check the API's socket setting (%s)", t.client.printable(reply.Error))
	case orZero(info.Stopping) != 0:
		return sighting{}, "", errReplaced
	case !haproxy.ParseVersion(info.Version).AtLeast(2, 6):
		return sighting{}, "", fmt.Errorf("HAProxy %q is too old to take new servers: upgrade it to 2.6 or later", info.Version)
	}
	uptime := time.Duration(*info.Uptime) * time.Second
	return sighting{sent, time.Now(), *info.Pid, uptime, orZero(info.CumReq), orZero(info.Ulimitn)}, info.Version, nil
}

// getOne reads a reply that /v2 wraps in a list, with an element for each process.
func getOne[T any](ctx context.Context, c *client, r release, at endpoint) (one T, err error) {
	if !r.isV2() {
		err = c.get(ctx, at, &one)
		return one, err
	}
	var all []T
	if err := c.get(ctx, at, &all); err != nil {
		return one, err
	}
	if len(all) != 1 {
		return one, c.unavailable("it reaches %d HAProxy sockets, not one: start HAProxy, or check the API's socket setting", len(all))
	}
	return all[0], nil
}

func orZero(n *int64) int64 {
	if n == nil {
		return 0
	}
	return *n
}
