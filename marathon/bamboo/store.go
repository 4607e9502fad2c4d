package bamboo

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/zkhealth"
)

// rule is a stored rule as Bamboo's API spells it. Config has further values for custom templates.
type rule struct {
	ID     string            `json:"Id"`
	ACL    string            `json:"Acl"`
	Config map[string]string `json:"Config"`
}

const aclKey = "Acl"

// version2 is the newer format of a node. The older is the bare ACL.
type version2 struct {
	Version string            `json:"version"`
	Config  map[string]string `json:"config"`
}

func decodeRule(id string, data []byte) rule {
	var node version2
	if json.Unmarshal([]byte(trim(string(data))), &node) != nil || node.Version != "2" {
		node.Config = map[string]string{aclKey: string(data)}
	}
	return rule{ID: id, ACL: node.Config[aclKey], Config: node.Config}
}

// decodeRules returns the rules by app id. Of two nodes for one id, that which Bamboo writes to wins.
func decodeRules(nodes []zkhealth.Node) map[string]rule {
	rules := make(map[string]rule, len(nodes))
	for _, node := range nodes {
		id, err := url.QueryUnescape(node.Name)
		if _, taken := rules[id]; err == nil && (!taken || node.Name == url.QueryEscape(id)) {
			rules[id] = decodeRule(id, node.Data)
		}
	}
	return rules
}

// tree is the part of [zkhealth.Conn] that holds the rules.
type tree interface {
	List(ctx context.Context, name string) ([]zkhealth.Node, error)
	Watch(ctx context.Context, name string, update func([]zkhealth.Node, error))
	Create(ctx context.Context, name string, data []byte) error
	Set(ctx context.Context, name string, data []byte) error
	Delete(ctx context.Context, name string) error
	Close()
}

// store is Bamboo's path in ZooKeeper, with a node for each rule.
type store struct {
	tree tree
	path string
}

func (s store) node(id string) string { return s.path + "/" + url.QueryEscape(id) }

func (s store) put(ctx context.Context, r rule) error {
	node := version2{Version: "2", Config: map[string]string{}}
	maps.Copy(node.Config, r.Config)
	if r.ACL != "" {
		node.Config[aclKey] = r.ACL
	}
	data, _ := json.Marshal(node) // Text cannot fail.
	err := s.tree.Set(ctx, s.node(r.ID), data)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.tree.Create(ctx, s.node(r.ID), data); !errors.Is(err, fs.ErrExist) {
			return err
		}
		err = s.tree.Set(ctx, s.node(r.ID), data)
	}
	if err == nil {
		// Bamboo watches the parent, but only those children that it found at its start. The rule is
		// stored whether or not this works.
		_ = s.tree.Set(ctx, s.path, []byte{})
	}
	return err
}

// Bamboo creates its path when it starts, so a missing one is mistyped or lost. Taking it for one with
// no rules would put every app on its default route.
var errNoPath = errors.New("the path does not exist: check it against Bamboo's Zookeeper.Path, or create it")

// pathRetry is how often a missing path is looked for, since an empty one would look no different.
const pathRetry = 2 * time.Second

// follow calls update with the rules, or why they cannot be read, until ctx ends.
func (s store) follow(ctx context.Context, update func(map[string]rule, error)) {
	type listing struct {
		nodes []zkhealth.Node
		err   error
	}
	listings := make(chan listing)
	var watch sync.WaitGroup
	defer watch.Wait()
	watch.Go(func() {
		s.tree.Watch(ctx, s.path, func(nodes []zkhealth.Node, err error) {
			select {
			case listings <- listing{nodes, err}:
			case <-ctx.Done():
			}
		})
	})
	var retry <-chan time.Time
	for {
		var now listing
		select {
		case now = <-listings:
		case <-retry:
		case <-ctx.Done():
			return
		}
		retry = nil
		if now.err == nil && len(now.nodes) == 0 {
			if now.nodes, now.err = s.confirmEmpty(ctx); now.err != nil {
				retry = time.After(pathRetry)
			}
		}
		if ctx.Err() == nil {
			update(decodeRules(now.nodes), now.err)
		}
	}
}

// confirmEmpty tells a path with no rules from one that is mistyped or lost, and lists it afresh.
func (s store) confirmEmpty(ctx context.Context) ([]zkhealth.Node, error) {
	siblings, err := s.tree.List(ctx, path.Dir(s.path))
	switch {
	case errors.Is(err, fs.ErrPermission): // A neighbor's secrets are no reason for doubt.
	case err != nil:
		return nil, err
	case !slices.ContainsFunc(siblings, func(node zkhealth.Node) bool { return node.Name == path.Base(s.path) }):
		return nil, errNoPath
	}
	return s.tree.List(ctx, s.path)
}
