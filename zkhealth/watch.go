package zkhealth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/pacer/pacer/reconcile/wake"
)

// Node is a child of a listed path.
type Node struct {
	Name string
	// Data is shared between listings, and must not be changed.
	Data      []byte
	Ephemeral bool

	// modified is the transaction that last wrote the node, and version counts the writes.
	modified int64
	version  int32
}

const (
	maxChildren   = 50_000
	parallelReads = 32
	// relistInterval bounds how long a change that fires no watch, such as a new ACL, goes unseen.
	relistInterval = time.Minute
)

// List returns the children of a path, sorted by name. They are nil only if the path does not exist.
func (c *Conn) List(ctx context.Context, name string) ([]Node, error) {
	var nodes []Node
	err := c.with(ctx, "listing", name, func(s *session, full string) (err error) {
		nodes, err = (&directory{session: s, path: full}).read(ctx)
		return err
	})
	return nodes, err
}

// Watch calls update with what [Conn.List] would return: at once, in each new session, and whenever a
// child or its data changes, until ctx ends. It calls update with an error when it cannot read, keeps trying, and
// calls it with a listing once it can again.
func (c *Conn) Watch(ctx context.Context, name string, update func([]Node, error)) {
	var (
		last    []Node
		lastErr error
		first   = true
	)
	report := func(nodes []Node, err error) {
		same := (nodes == nil) == (last == nil) && slices.EqualFunc(nodes, last, func(a, b Node) bool {
			return a.Name == b.Name && a.Ephemeral == b.Ephemeral && bytes.Equal(a.Data, b.Data)
		})
		if ctx.Err() == nil && (first || !same || fmt.Sprint(err) != fmt.Sprint(lastErr)) {
			update(nodes, err)
		}
		first, last, lastErr = false, nodes, err
	}
	for ctx.Err() == nil {
		err := c.with(ctx, "watching", name, func(s *session, full string) error {
			first = true
			follow(ctx, s, full, report)
			return nil
		})
		if err != nil {
			report(nil, err)
		}
		wake.Sleep(ctx, retryPause/2)
	}
}

// follow reports the children of a path until ctx or the session ends.
func follow(ctx context.Context, s *session, full string, report func([]Node, error)) {
	d := &directory{session: s, path: full, watched: map[string]bool{}, fired: make(chan string)}
	defer d.forwarders.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	relist := time.NewTicker(relistInterval)
	defer relist.Stop()
	for {
		var retry <-chan time.Time
		nodes, err := d.read(ctx)
		if err != nil {
			nodes, err = nil, fmt.Errorf("watching %s in ZooKeeper: %w", full, err)
			retry = time.After(4 * retryPause)
		}
		report(nodes, err)

		select {
		case name := <-d.fired:
			d.forget(name)
		case <-relist.C:
			d.known = nil
		case <-retry:
		case <-s.alive.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// directory reads the children of one path in one session, and watches them if it has a channel to
// fire on. Watches fire once and cannot be withdrawn, so it sets each only when the last is spent.
type directory struct {
	session *session
	path    string
	// known holds the children whose data is still current.
	known map[string]Node

	fired      chan string
	forwarders sync.WaitGroup
	mu         sync.Mutex
	watched    map[string]bool
}

// itself stands for the directory among the names of its children.
const itself = ""

// forget drops what a fired watch has outdated, and does the same for any others that are waiting.
func (d *directory) forget(name string) {
	for {
		delete(d.watched, name)
		delete(d.known, name)
		select {
		case name = <-d.fired:
		default:
			return
		}
	}
}

func (d *directory) needsWatch(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.fired != nil && !d.watched[name]
}

func (d *directory) forward(ctx context.Context, name string, watch <-chan zk.Event) {
	if watch == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watched[name] = true
	d.forwarders.Go(func() {
		select {
		case <-watch:
		case <-ctx.Done():
		}
		select {
		case d.fired <- name:
		case <-ctx.Done():
		}
	})
}

func (d *directory) read(ctx context.Context) ([]Node, error) {
	names, err := d.children(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		d.known = nil
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if len(names) > maxChildren {
		return nil, fmt.Errorf("%d children are more than the limit of %d: check the path", len(names), maxChildren)
	}
	slices.Sort(names)

	nodes := make([]Node, len(names))
	reads, failed := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for i, name := range names {
		if node, ok := d.known[name]; ok {
			nodes[i] = node
			continue
		}
		reads.Go(func() (err error) {
			if err = failed.Err(); err == nil {
				nodes[i], err = d.child(ctx, name)
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(node Node) bool { return node.Name == "" })
	d.known = make(map[string]Node, len(nodes))
	for _, node := range nodes {
		d.known[node.Name] = node
	}
	return nodes, nil
}

type reply struct {
	names []string
	data  []byte
	stat  *zk.Stat
	watch <-chan zk.Event
}

func (d *directory) children(ctx context.Context) ([]string, error) {
	client, watch := d.session.client, d.needsWatch(itself)
	r, err := call(ctx, d.session, func() (r reply, err error) {
		if !watch {
			r.names, _, err = client.Children(d.path)
			return r, err
		}
		for exists := true; exists && err == nil; {
			if r.names, _, r.watch, err = client.ChildrenW(d.path); !errors.Is(err, zk.ErrNoNode) {
				return r, err
			}
			// Only this kind of watch can be set on a missing node. It may have appeared meanwhile.
			exists, _, r.watch, err = client.ExistsW(d.path)
		}
		return r, cmp.Or(err, zk.ErrNoNode)
	})
	d.forward(ctx, itself, r.watch)
	return r.names, err
}

// child returns a node without a name for one that has gone since it was listed.
func (d *directory) child(ctx context.Context, name string) (Node, error) {
	client, watch, full := d.session.client, d.needsWatch(name), path.Join(d.path, name)
	r, err := call(ctx, d.session, func() (r reply, err error) {
		if watch {
			r.data, r.stat, r.watch, err = client.GetW(full)
		} else {
			r.data, r.stat, err = client.Get(full)
		}
		return r, err
	})
	d.forward(ctx, name, r.watch)
	if errors.Is(err, fs.ErrNotExist) {
		return Node{}, nil
	}
	if err != nil {
		return Node{}, fmt.Errorf("child %q: %w", name, err)
	}
	return Node{Name: name, Data: r.data, Ephemeral: r.stat.EphemeralOwner != 0, modified: r.stat.Mzxid, version: r.stat.Version}, nil
}
