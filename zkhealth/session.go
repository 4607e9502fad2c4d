package zkhealth

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// A server that is silent for two thirds of sessionTimeout is given up.
	sessionTimeout = 10 * time.Second
	connectTimeout = 3 * time.Second
	callTimeout    = 10 * time.Second
	maxPacket      = 16 << 20
)

// session is a ZooKeeper session that lives on one socket and ends with it.
//
// The client library is never left to reconnect. It would resolve names only once, lose the name
// to verify, wait a minute on a frozen server, keep watches silent through an outage, and be refused
// for ever by servers whose data was wiped. Since pacer owns no ephemeral node, a new session costs
// only a new listing.
type session struct {
	client *zk.Conn
	events <-chan zk.Event
	socket net.Conn
	// alive ends, with the reason as its cause, when the session does.
	alive context.Context
	end   context.CancelCauseFunc
}

// newSession hands a connected socket to the client library. The caller must close the session.
func newSession(socket net.Conn) (*session, error) {
	s := &session{socket: socket}
	s.alive, s.end = context.WithCancelCause(context.Background())
	link := &link{Conn: socket, end: s.end}
	var err error
	s.client, s.events, err = zk.Connect([]string{socket.RemoteAddr().String()}, sessionTimeout,
		zk.WithHostProvider(link), zk.WithDialer(link.dial), zk.WithLogger(link), zk.WithMaxBufferSize(maxPacket))
	if err != nil {
		s.end(err)
		return nil, errors.Join(err, socket.Close())
	}
	return s, nil
}

// greet authenticates, and has the server catch up with the leader so that this session sees
// nothing older than the last one did.
func (s *session) greet(ctx context.Context, logins []Login) error {
	_, err := call(ctx, s, func() (string, error) {
		for _, login := range logins {
			err := s.client.AddAuth("digest", []byte(login.User+":"+login.Password))
			if err != nil {
				return "", err
			}
		}
		return s.client.Sync("/")
	})
	return err
}

// close returns once the library's goroutines have, which can take a second.
func (s *session) close() {
	s.end(net.ErrClosed)
	s.client.Close()
	_ = s.socket.Close()
	for range s.events {
		continue
	}
}

// call gives a request the deadline that the library lacks. A server that stalls loses the session,
// and closing that releases the request.
func call[T any](ctx context.Context, s *session, request func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		stalled := time.AfterFunc(callTimeout, func() { s.end(os.ErrDeadlineExceeded) })
		defer stalled.Stop()
		var err error
		value, err = request()
		done <- err
	}()
	select {
	case err := <-done:
		return value, translate(err)
	case <-s.alive.Done():
		return none, fmt.Errorf("the connection ended: %w", context.Cause(s.alive))
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// translate keeps the library's errors out of this package's promises.
func translate(err error) error {
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return fs.ErrNotExist
	case errors.Is(err, zk.ErrNodeExists):
		return fs.ErrExist
	case errors.Is(err, zk.ErrNoAuth):
		// A wrong password is accepted at login, and first shows here.
		return fmt.Errorf("%w: check the ZooKeeper user and password, and the node's ACL", fs.ErrPermission)
	default:
		return err
	}
}

// link is all that the library sees of the world: a socket that can be dialled once, the list of
// hosts that leads to it, and a log that goes nowhere.
type link struct {
	net.Conn
	end     context.CancelCauseFunc
	dialled bool
}

func (l *link) dial(string, string, time.Duration) (net.Conn, error) {
	if l.dialled {
		return nil, net.ErrClosed
	}
	l.dialled = true
	return l, nil
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if err != nil {
		l.end(err)
	}
	return n, err
}

func (l *link) Close() error {
	l.end(net.ErrClosed)
	return l.Conn.Close()
}

// Next has the library pause before any second dial, which is where it notices that it was closed.
func (l *link) Next() (host string, pause bool) { return "", l.dialled }

func (*link) Init([]string) error   { return nil }
func (*link) Len() int              { return 1 }
func (*link) Connected()            {}
func (*link) Printf(string, ...any) {}
