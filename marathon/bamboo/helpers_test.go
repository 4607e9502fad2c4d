package bamboo

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pacer/pacer/marathon"
	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const root = "/bamboo/state"

// memoryTree stands in for ZooKeeper. The tests in e2e use a real one.
type memoryTree struct {
	mu      sync.Mutex
	nodes   map[string]string
	failure error
	writes  []string
	wake    chan struct{}
}

func (m *memoryTree) change(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *memoryTree) store(id, data string) {
	m.change(func() { m.nodes[root+"/"+url.QueryEscape(id)] = data })
}

func (m *memoryTree) List(_ context.Context, name string) (nodes []zkhealth.Node, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, full := range slices.Sorted(maps.Keys(m.nodes)) {
		if path.Dir(full) == name && m.failure == nil {
			nodes = append(nodes, zkhealth.Node{Name: path.Base(full), Data: []byte(m.nodes[full])})
		}
	}
	return nodes, m.failure
}

func (m *memoryTree) Watch(ctx context.Context, name string, update func([]zkhealth.Node, error)) {
	for ctx.Err() == nil {
		update(m.List(ctx, name))
		select {
		case <-m.wake:
		case <-ctx.Done():
		}
	}
}

func (m *memoryTree) write(verb, name string, mustExist bool, do func()) (err error) {
	m.change(func() {
		switch _, exists := m.nodes[name]; {
		case m.failure != nil:
			err = m.failure
		case exists && !mustExist:
			err = fs.ErrExist
		case !exists && mustExist:
			err = fs.ErrNotExist
		default:
			do()
			m.writes = append(m.writes, verb+" "+name+" "+m.nodes[name])
		}
	})
	return err
}

func (m *memoryTree) Create(_ context.Context, name string, data []byte) error {
	return m.write("create", name, false, func() { m.nodes[name] = string(data) })
}

func (m *memoryTree) Set(_ context.Context, name string, data []byte) error {
	return m.write("set", name, true, func() { m.nodes[name] = string(data) })
}

func (m *memoryTree) Delete(_ context.Context, name string) error {
	return m.write("delete", name, true, func() { delete(m.nodes, name) })
}

func (*memoryTree) Close() {}

type fixture struct {
	*Source
	t       *testing.T
	tree    *memoryTree
	cluster *mt.Server
}

func newFixture(t *testing.T, version mt.Version, options marathon.Options, apps ...mt.App) *fixture {
	t.Helper()
	f := &fixture{t: t, tree: &memoryTree{nodes: map[string]string{root: ""}, wake: make(chan struct{}, 1)}}
	f.cluster = mt.NewServer(mt.Options{Version: version})
	t.Cleanup(f.cluster.Close)
	for _, app := range apps {
		f.cluster.Put(app)
	}
	config := Config{Ensemble: zkhealth.Ensemble{Hosts: []string{"127.0.0.1:2181"}, Chroot: root}, Options: options}
	config.Open = func(options marathon.Options) (app.Source, error) {
		client, err := marathon.New(marathon.Config{Options: options, URLs: f.cluster.URLs})
		if err == nil {
			t.Cleanup(client.Close)
		}
		return client, err
	}
	var err error
	if f.Source, err = newSource(config, func() tree { return f.tree }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

// web has two ports and one task.
func web(id string, env ...string) mt.App {
	app := mt.App{
		ID: id, Env: map[string]string{}, Ports: []mt.Port{{Service: 10000}, {Service: 10001}},
		Tasks: []mt.Task{{ID: path.Base(id) + ".1", Host: "127.0.0.2", Ports: []int{31000, 31001}}},
	}
	for i := 0; i < len(env); i += 2 {
		app.Env[env[i]] = env[i+1]
	}
	return app
}

func (f *fixture) app(id string) app.App {
	f.t.Helper()
	app, err := f.App(f.t.Context(), id)
	if err != nil {
		f.t.Fatal(err)
	}
	return app
}

// summary lists each app's routes and problems.
func (f *fixture) summary() string {
	list, err := f.Apps(f.t.Context())
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, app := range list.Apps {
		words := []string{app.ID + ":"}
		for _, service := range app.Services {
			words = append(words, routeNames(service.Routes)...)
		}
		for _, problem := range app.Problems {
			words = append(words, "!"+strings.TrimPrefix(string(problem.Code), "bamboo-"))
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return strings.Join(lines, "; ")
}

func await[T any](t *testing.T, want string, got func() T) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for last := fmt.Sprint(got()); last != want; last = fmt.Sprint(got()) {
		if time.Now().After(deadline) {
			t.Fatalf("still %q, want %q", last, want)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// listener records the changes that a source announces, with "*" for all apps.
type listener struct {
	mu      sync.Mutex
	changes []string
}

func (l *listener) Changed(app string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if app == "" {
		app = "*"
	}
	l.changes = append(l.changes, app)
}

func (l *listener) Told(news app.News) {
	for _, task := range news.Ended {
		l.Changed("ended " + task)
	}
}

func (*listener) Streaming(bool, error) {}
func (*listener) Answering(error)       {}

func (l *listener) heard() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.changes)
}

// listen must follow a read, which makes the source announce that it is listening.
func (f *fixture) listen() *listener {
	f.t.Helper()
	l, owner := new(listener), new(sync.WaitGroup)
	owner.Go(func() { f.Watch(f.t.Context(), l) })
	f.t.Cleanup(owner.Wait)
	await(f.t, "[*]", l.heard)
	return l
}
