package zkhealth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"net/netip"
	"path"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/reconcile/wake"
)

// Conn is a connection to an ensemble that repairs itself. Its methods may be called concurrently,
// take paths below the ensemble's chroot, and set their own deadlines. Their errors match
// [fs.ErrNotExist], [fs.ErrExist] and [fs.ErrPermission] where those apply.
type Conn struct {
	ensemble Ensemble
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu      sync.Mutex
	current *session
	// failure is set from a round in which no member gave a session, until one does.
	failure error
	changed chan struct{}
}

const retryPause = 500 * time.Millisecond

// Connect returns at once, and keeps a session with some member until Close is called.
func (e Ensemble) Connect() *Conn {
	return e.connect(func(error) {})
}

// connect tells observe why each session ended, and with nil of each new one before anyone uses it.
func (e Ensemble) connect(observe func(error)) *Conn {
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{ensemble: e, stop: stop, changed: make(chan struct{})}
	c.workers.Go(func() { c.maintain(ctx, observe) })
	return c
}

// Close ends the session. Calls fail from then on.
func (c *Conn) Close() {
	c.stop()
	c.workers.Wait()
}

func (c *Conn) maintain(ctx context.Context, observe func(error)) {
	defer c.publish(nil, net.ErrClosed)
	hosts := c.ensemble.Hosts
	if len(hosts) == 0 {
		return
	}
	for next, failures := rand.N(len(hosts)), 0; ctx.Err() == nil; next++ {
		host := hosts[next%len(hosts)]
		s, err := c.open(ctx, host)
		if err != nil {
			if failures++; failures%len(hosts) == 0 {
				c.publish(nil, fmt.Errorf("no member of %s gives a session (%s: %w): see what pacer zk probe says of them", c.ensemble, host, err))
				wake.Sleep(ctx, retryPause+rand.N(retryPause))
			}
			continue
		}
		failures = 0
		opened := time.Now()
		observe(nil)
		c.publish(s, nil)
		select {
		case <-s.alive.Done():
			c.publish(nil, nil)
			observe(context.Cause(s.alive))
		case <-ctx.Done():
		}
		c.workers.Go(s.close)
		wake.Sleep(ctx, retryPause-time.Since(opened))
	}
}

// open tries each member behind a host:port until one gives a session. The order is random, so that
// pacers spread over the members.
func (c *Conn) open(ctx context.Context, host string) (*session, error) {
	lookup, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	found, err := c.ensemble.resolve(lookup, host)
	if err != nil {
		return nil, err
	}
	var s, spare *session
	var errIPv4, errIPv6 error
	tryFamilies(ctx, func(ctx context.Context) bool {
		s, errIPv4 = c.openAny(ctx, host, found.v4)
		return s != nil
	}, func(ctx context.Context) {
		spare, errIPv6 = c.openAny(ctx, host, found.v6)
	})
	if s == nil && spare == nil {
		return nil, cmp.Or(errIPv4, errIPv6)
	}
	if s != nil && spare != nil {
		c.workers.Go(spare.close)
	}
	return cmp.Or(s, spare), nil
}

// openAny returns neither a session nor an error if there is no address. Its error is always that of
// the first address, so that a lasting failure does not look new in each round.
func (c *Conn) openAny(ctx context.Context, host string, addrs []netip.AddrPort) (*session, error) {
	failures := make([]error, len(addrs))
	for _, i := range rand.Perm(len(addrs)) {
		s, err := c.openAt(ctx, host, addrs[i])
		if err == nil {
			return s, nil
		}
		failures[i] = err
	}
	return nil, cmp.Or(failures...)
}

func (c *Conn) openAt(ctx context.Context, host string, addr netip.AddrPort) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := c.ensemble.dial(ctx, host, addr)
	if err != nil {
		return nil, err
	}
	s, err := newSession(socket)
	if err != nil {
		return nil, err
	}
	if err := s.greet(ctx, c.ensemble.Logins); err != nil {
		c.workers.Go(s.close)
		return nil, err
	}
	return s, nil
}

func (c *Conn) publish(s *session, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current, c.failure = s, failure
	close(c.changed)
	c.changed = make(chan struct{})
}

// session waits for a live session, but no longer than it takes to try each member once.
func (c *Conn) session(ctx context.Context) (*session, error) {
	for {
		c.mu.Lock()
		s, failure, changed := c.current, c.failure, c.changed
		c.mu.Unlock()
		if failure != nil || s != nil && s.alive.Err() == nil {
			return s, failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// with runs use with a live session and the full form of a path.
func (c *Conn) with(ctx context.Context, verb, name string, use func(s *session, full string) error) error {
	name, err := cleanPath(name)
	if err != nil {
		return err
	}
	full := cmp.Or(c.ensemble.Chroot+name, "/")
	s, err := c.session(ctx)
	if err == nil {
		err = use(s, full)
	}
	if err != nil {
		return fmt.Errorf("%s %s in ZooKeeper: %w", verb, full, err)
	}
	return nil
}

const anyVersion = -1

// Create makes a persistent node, and any parents that it lacks. Anyone may read them. Anyone may
// change them too, unless the ensemble has credentials: then only that user may.
func (c *Conn) Create(ctx context.Context, name string, data []byte) error {
	acl := zk.WorldACL(zk.PermAll)
	if len(c.ensemble.Logins) > 0 {
		acl = append(zk.AuthACL(zk.PermAll), zk.WorldACL(zk.PermRead)...)
	}
	return c.with(ctx, "creating", name, func(s *session, full string) error {
		return s.create(ctx, full, data, acl)
	})
}

func (s *session) create(ctx context.Context, full string, data []byte, acl []zk.ACL) error {
	create := func() (string, error) { return s.client.Create(full, data, zk.FlagPersistent, acl) }
	if _, err := call(ctx, s, create); !errors.Is(err, fs.ErrNotExist) || full == "/" {
		return err
	}
	if err := s.create(ctx, path.Dir(full), []byte{}, acl); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	_, err := call(ctx, s, create)
	return err
}

// Set replaces the data of a node.
func (c *Conn) Set(ctx context.Context, name string, data []byte) error {
	return c.set(ctx, name, data, anyVersion)
}

func (c *Conn) set(ctx context.Context, name string, data []byte, version int32) error {
	return c.with(ctx, "writing", name, func(s *session, full string) error {
		_, err := call(ctx, s, func() (*zk.Stat, error) { return s.client.Set(full, data, version) })
		return err
	})
}

// Delete removes a node that has no children.
func (c *Conn) Delete(ctx context.Context, name string) error { return c.delete(ctx, name, anyVersion) }

func (c *Conn) delete(ctx context.Context, name string, version int32) error {
	return c.with(ctx, "deleting", name, func(s *session, full string) error {
		_, err := call(ctx, s, func() (struct{}, error) { return struct{}{}, s.client.Delete(full, version) })
		return err
	})
}
