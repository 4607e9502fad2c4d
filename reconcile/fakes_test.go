package reconcile

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/route"
)

// fakeSource is a list of apps that announces changes only when told to.
type fakeSource struct {
	mu   sync.Mutex
	apps []app.App
	err  error
	// podsErr and mayHaveNoPods are as in a List.
	podsErr       error
	mayHaveNoPods bool
	watcher       app.Watcher
	polled        bool
	lists         int
	fetches       []string
	// inFlight, if set, runs between the making of a reply and its arrival.
	inFlight func()
	// delay is how long every reply takes.
	delay time.Duration
}

func (s *fakeSource) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *fakeSource) set(apps ...app.App) { s.locked(func() { s.apps = apps }) }

func (s *fakeSource) reply(count func()) (apps []app.App, err error) {
	var inFlight func()
	var delay time.Duration
	s.locked(func() {
		count()
		apps, err, inFlight, s.inFlight, delay = s.apps, s.err, s.inFlight, nil, s.delay
	})
	time.Sleep(delay)
	if inFlight != nil {
		inFlight()
	}
	return apps, err
}

func (s *fakeSource) Apps(context.Context) (list app.List, err error) {
	list.Apps, err = s.reply(func() {
		s.lists++
		list.PodsError, list.MayHaveNoPods = s.podsErr, s.mayHaveNoPods
	})
	return list, err
}

func (s *fakeSource) App(_ context.Context, id string) (app.App, error) {
	apps, err := s.reply(func() { s.fetches = append(s.fetches, id) })
	if at := slices.IndexFunc(apps, func(app app.App) bool { return app.ID == id }); at >= 0 || err != nil {
		return append(apps, app.App{})[max(at, 0)], err
	}
	return app.App{}, app.ErrNoApp
}

func (*fakeSource) SetLabels(map[string]app.Overrides) {}

func (s *fakeSource) Watch(_ context.Context, w app.Watcher) {
	s.locked(func() { s.watcher = w })
	if !s.polled {
		w.Streaming(false, nil)
	}
}

var plainHTTP = app.Profile{Mode: app.HTTP, Balance: app.RoundRobin}

func hostRoute(host string) route.Route {
	r, err := route.ForHost(host, "")
	if err != nil {
		panic(err)
	}
	return r
}

// taskOf gives each numbered app addresses of its own.
func taskOf(a, n int) app.Task {
	addr := netip.AddrFrom4([4]byte{127, 1, byte(a >> 8), byte(a)})
	return app.Task{ID: fmt.Sprintf("task-%d-%04d", a, n), Host: addr.String(), Addr: netip.AddrPortFrom(addr, uint16(31000+n)), State: app.Serving, Weight: 1}
}

func appOf(n, tasks int) app.App {
	id := fmt.Sprintf("/app%d", n)
	s := app.Service{Name: app.ServiceName(id, 10000), Profile: plainHTTP, Routes: []route.Route{hostRoute(id[1:] + ".test")}}
	for i := range tasks {
		s.Tasks = append(s.Tasks, taskOf(n, i))
	}
	return app.App{ID: id, Services: []app.Service{s}}
}

func appsOf(apps, tasks int) []app.App {
	list := make([]app.App, apps)
	for i := range list {
		list[i] = appOf(i, tasks)
	}
	return list
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func runOnce(t failer, h haproxy.Target, apps []app.App, do func(*Reconciler) ([]Result, error)) Result {
	t.Helper()
	r, err := New(Config{Source: &fakeSource{apps: apps}, Targets: []haproxy.Target{h}})
	if err != nil {
		t.Fatalf("%v", err)
	}
	results, err := do(r)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return results[0]
}

func planOnce(t failer, h haproxy.Target, apps ...app.App) Result {
	t.Helper()
	return runOnce(t, h, apps, func(r *Reconciler) ([]Result, error) { return r.Plan(context.Background()) })
}

func tryApply(t failer, h haproxy.Target, force bool, apps ...app.App) Result {
	t.Helper()
	return runOnce(t, h, apps, func(r *Reconciler) ([]Result, error) {
		return r.Apply(context.Background(), ApplyOptions{Force: force})
	})
}

func forceApply(t failer, h haproxy.Target, apps ...app.App) Result {
	t.Helper()
	result := tryApply(t, h, true, apps...)
	if result.Err != nil {
		t.Fatalf("%v", result.Err)
	}
	return result
}

func kinds(ops []haproxy.Operation) map[haproxy.Op]int {
	counts := map[haproxy.Op]int{}
	for _, op := range ops {
		counts[op.Op]++
	}
	return counts
}

func codes(problems []app.Problem) (list []string) {
	for _, problem := range problems {
		list = append(list, problem.App+" "+string(problem.Code))
	}
	return list
}

// ended is an event that tells of a task's end, and asks for a read at once.
func ended(id, task string) app.News { return app.News{App: app.App{ID: id}, Ended: []string{task}} }

// countEndings returns how many ended tasks a reconciler remembers, which nothing shows from outside.
func countEndings(r *Reconciler) int {
	return reflect.ValueOf(r.feed.Catalog).Elem().FieldByName("endings").Len()
}

func bit(on bool) int64 {
	if on {
		return 1
	}
	return 0
}
