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
