package zkhealth

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/reconcile/app"
)

const (
	// maxTargets bounds the nodes of each kind of override.
	maxTargets = 5000
	// maxTries is how often a write may find that another operator has been quicker.
	maxTries = 10
)

// Overrides returns those of one kind that are in force, and never nil unless they cannot be read. If a stored
// one cannot be understood, it returns the others with the error.
func (c *Conn) Overrides(ctx context.Context, kind app.OverrideKind) (app.Overrides, error) {
	nodes, err := c.List(ctx, overridesPath(kind))
	if err != nil {
		return nil, err
	}
	list := readOverrides(kind, nodes)
	return app.OverridesOf(list.overrides.InForce(time.Now()).Sorted()...), list.err
}

// Edit replaces the overrides of one target, all at once, with what change makes of those in force. It calls change
// again if someone else has written meanwhile. It also deletes the expired nodes, since the pacers that follow them only read.
func (c *Conn) Edit(ctx context.Context, kind app.OverrideKind, target string, change func(app.Overrides) (app.Overrides, error)) (err error) {
	for range maxTries {
		err = c.edit(ctx, kind, target, change)
		if !errors.Is(err, errOvertaken) {
			break
		}
	}
	return err
}

// Put stores a drain or a block, in place of any that has the same target.
func (c *Conn) Put(ctx context.Context, o app.Override) error {
	return c.Edit(ctx, o.Kind, o.Target, func(app.Overrides) (app.Overrides, error) { return app.OverridesOf(o), nil })
}

// Lift deletes all the overrides of a target. Its error matches [fs.ErrNotExist] if there is none.
func (c *Conn) Lift(ctx context.Context, kind app.OverrideKind, target string) error {
	return c.Delete(ctx, path.Join(overridesPath(kind), nodeName(target)))
}

var errOvertaken = errors.New("someone else keeps changing the same target: try again")

func (c *Conn) edit(ctx context.Context, kind app.OverrideKind, target string, change func(app.Overrides) (app.Overrides, error)) error {
	nodes, err := c.List(ctx, overridesPath(kind))
	if err != nil {
		return err
	}
	var own *Node
	var last app.Overrides
	if at := slices.IndexFunc(nodes, func(node Node) bool { return node.Name == nodeName(target) }); at >= 0 {
		own, nodes = new(nodes[at]), slices.Delete(nodes, at, at+1)
		last, _ = decodeNode(kind, *own) // A node that cannot be understood is replaced.
	}
	next, err := change(last.InForce(time.Now()))
	if err != nil {
		return err
	}
	others, err := c.deleteExpired(ctx, kind, nodes)
	if err != nil {
		return err
	}
	if own == nil && others >= maxTargets {
		return fmt.Errorf("there are %d %ss, which is the limit: lift those that are no longer needed", others, kind)
	}
	return c.replaceNode(ctx, kind, target, own, next)
}

// replaceNode fails with [errOvertaken] unless the target's node is still as it was read. That is nil if there was none.
func (c *Conn) replaceNode(ctx context.Context, kind app.OverrideKind, target string, read *Node, next app.Overrides) error {
	name := path.Join(overridesPath(kind), nodeName(target))
	data, err := encodeNode(kind, target, next)
	switch {
	case err != nil, read == nil && len(next) == 0:
		return err
	case read == nil:
		err = c.Create(ctx, name, data)
	case len(next) == 0:
		err = c.delete(ctx, name, read.version)
	default:
		err = c.set(ctx, name, data, read.version)
	}
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, zk.ErrBadVersion) {
		return errOvertaken
	}
	return err
}

// deleteExpired deletes the nodes whose overrides have all expired, and counts the others. It names each node's
// version, so as to spare one that someone has just renewed.
func (c *Conn) deleteExpired(ctx context.Context, kind app.OverrideKind, nodes []Node) (left int, _ error) {
	for _, node := range nodes {
		stored, err := decodeNode(kind, node)
		if err != nil || stored.InForce(time.Now()) != nil {
			left++
			continue
		}
		err = c.delete(ctx, path.Join(overridesPath(kind), node.Name), node.version)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, zk.ErrBadVersion) {
			return 0, err
		}
	}
	return left, nil
}
