package zkhealth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/reconcile/app"
)

const (
	// drainsPath has a child for each drain, named after its target.
	drainsPath = "/pacer/drains"
	// drainFormat is the version of a child's JSON. Fields may be added without a new one.
	drainFormat = 1

	maxDrains      = 5000
	maxDrainReason = 500
)

type storedDrain struct {
	Format int `json:"format"`
	app.Drain
}

// readDrains returns the drains that it understands, and an error for the first that it does not.
func readDrains(nodes []Node) (drains app.Drains, unreadable error) {
	drains = app.Drains{}
	for _, node := range nodes {
		var stored storedDrain
		switch err := json.Unmarshal(node.Data, &stored); {
		case stored.Format > drainFormat:
			unreadable = cmp.Or(unreadable, fmt.Errorf("the drain of %.80q has format %d, and is ignored: upgrade this pacer", node.Name, stored.Format))
		case err != nil || stored.Format != drainFormat || stored.Target != node.Name || len(stored.Reason) > maxDrainReason:
			unreadable = cmp.Or(unreadable, fmt.Errorf("the node %.80q in %s is not a drain, and is ignored: delete it", node.Name, drainsPath))
		default:
			drains[node.Name] = stored.Drain
		}
	}
	return drains, unreadable
}

// Drains returns the drains in force. If a stored one cannot be understood, it returns the others
// with the error.
func (c *Conn) Drains(ctx context.Context) (app.Drains, error) {
	nodes, err := c.List(ctx, drainsPath)
	if err != nil {
		return nil, err
	}
	drains, err := readDrains(nodes)
	return drains.InForce(time.Now()), err
}

// Drain stores a drain, in place of any that has the same target. It also deletes the expired ones,
// since the pacers that follow them only read.
func (c *Conn) Drain(ctx context.Context, d app.Drain) (err error) {
	if d.Target, err = ParseDrainTarget(d.Target); err != nil {
		return err
	}
	if len(d.Reason) > maxDrainReason {
		return fmt.Errorf("the reason is longer than %d bytes: shorten it", maxDrainReason)
	}
	nodes, err := c.List(ctx, drainsPath)
	if err != nil {
		return err
	}
	others, _ := readDrains(nodes)
	delete(others, d.Target)
	if err := c.deleteExpired(ctx, others, nodes); err != nil {
		return err
	}
	if len(others) >= maxDrains {
		return fmt.Errorf("there are %d drains, which is the limit: undrain the tasks that have ended, or drain their agents instead", len(others))
	}
	data, err := json.Marshal(storedDrain{drainFormat, d})
	if err != nil {
		return err
	}
	name := path.Join(drainsPath, d.Target)
	if err := c.Create(ctx, name, data); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return c.Set(ctx, name, data)
}

// deleteExpired deletes the expired drains from ZooKeeper and from drains. It names each node's
// version, so as to spare a drain that someone has just renewed.
func (c *Conn) deleteExpired(ctx context.Context, drains app.Drains, nodes []Node) error {
	for _, node := range nodes {
		if !drains[node.Name].Expired(time.Now()) {
			continue
		}
		err := c.delete(ctx, path.Join(drainsPath, node.Name), node.version)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, zk.ErrBadVersion) {
			return err
		}
		delete(drains, node.Name)
	}
	return nil
}

// Undrain deletes a drain. Its error matches [fs.ErrNotExist] if there is none.
func (c *Conn) Undrain(ctx context.Context, target string) error {
	target, err := ParseDrainTarget(target)
	if err != nil {
		return err
	}
	return c.Delete(ctx, path.Join(drainsPath, target))
}

const maxDrainTarget = 512

var drainTarget = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

// ParseDrainTarget returns the one spelling of a task's id, a host name or an IP address.
func ParseDrainTarget(text string) (string, error) {
	target := app.DrainName(trim(text))
	if addr, err := netip.ParseAddr(strings.Trim(target, "[]")); err == nil {
		return addr.Unmap().WithZone("").String(), nil
	}
	if len(target) > maxDrainTarget || !drainTarget.MatchString(target) {
		return "", fmt.Errorf("%.80q is neither a task nor an agent: give a task's id, or an agent's name or address with no port", text)
	}
	return target, nil
}

// followedDrains is what a [Monitor] knows of the drains.
type followedDrains struct {
	app.KnownDrains
	err error
}

func (f *followedDrains) pending() bool { return f.Drains == nil && f.err == nil }

// Drains implements [app.Liveness].
func (m *Monitor) Drains() app.KnownDrains {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.drains.KnownDrains
}

func (m *Monitor) recordDrains(nodes []Node, err error, changed func(app string)) {
	m.update(changed, func() []string {
		f := &m.drains
		f.IsStale = err != nil
		if f.IsStale {
			f.err = fmt.Errorf("the drains cannot be read, so the last known ones still apply: %w", err)
		} else {
			f.Drains, f.err = readDrains(nodes)
		}
		if f.err != nil {
			m.config.Log.Warn().Msg(f.err.Error())
		}
		return []string{""}
	})
}
