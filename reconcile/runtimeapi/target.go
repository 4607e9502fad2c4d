// Package runtimeapi reaches HAProxy 2.6 and later over its Runtime API socket.
//
// Commands are pipelined. Every reply is matched to its command and judged, and a reply that is not
// known to mean success is an error.
package runtimeapi

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
)

const dialTimeout = 3 * time.Second

// Target is a [haproxy.Target] behind a stats socket.
type Target struct {
	network, address string
}

// New takes "unix:///path", a bare path, or "tcp://host:port". It does not connect.
func New(address string) (*Target, error) {
	address = strings.TrimSpace(address)
	scheme, rest, hasScheme := strings.Cut(address, "://")
	switch scheme = strings.ToLower(scheme); {
	case !hasScheme && address != "":
		if _, port, err := net.SplitHostPort(address); err == nil && port != "" && !strings.Contains(address, "/") {
			return nil, errors.New("an address with a port needs a scheme: tcp:// for a socket, or http:// for the Data Plane API")
		}
		return &Target{network: "unix", address: address}, nil
	case scheme == "unix" && rest != "":
		return &Target{network: "unix", address: rest}, nil
	case scheme == "tcp":
		rest = strings.TrimSuffix(rest, "/")
		if _, port, err := net.SplitHostPort(rest); err == nil && port != "" && !strings.Contains(rest, "@") {
			return &Target{network: "tcp", address: rest}, nil
		}
	}
	return nil, errors.New("not the address of a socket: write unix:///path, a bare path, or tcp://host:port")
}

// String returns the address with its scheme.
func (t *Target) String() string { return t.network + "://" + t.address }

// These are the errors of an HAProxy that is not running.
var (
	ErrNoSocket   = errors.New("there is no socket")
	ErrNoListener = errors.New("nothing listens")
)

// Connect opens a connection of its own, since an older one may be to a process that was replaced.
func (t *Target) Connect(ctx context.Context) (haproxy.Session, error) {
	s, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (t *Target) connect(ctx context.Context) (*session, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, t.network, t.address)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w at %s: start HAProxy, or point --haproxy at the path on its \"stats socket\" line", ErrNoSocket, t.address)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to open %s: run pacer as the socket's user or group, or change them on the \"stats socket\" line", t.address)
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w on %s: start HAProxy, or check its \"stats socket\" line", ErrNoListener, t.address)
	case err != nil:
		return nil, fmt.Errorf("%w: check that HAProxy runs and can be reached", err)
	}
	s := &session{wire: newWire(conn)}
	if t.network == "unix" {
		s.folders = []string{filepath.Dir(t.address)}
	}
	return s, nil
}

// session implements [haproxy.Session].
type session struct {
	*wire
	// line and processID are those of the HAProxy that answers, once the first Read has told.
	line      haproxy.Version
	processID string
	// folders holds that of a unix socket, which pacers in separate containers have in common.
	folders []string
}
