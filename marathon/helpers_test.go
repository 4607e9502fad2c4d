package marathon

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

var versions = []mt.Version{mt.Version0_7, mt.Version1_4, mt.Version1_11}

type resolverFunc func(ctx context.Context, host string) ([]netip.Addr, error)

func (f resolverFunc) LookupNetIP(ctx context.Context, _, host string) ([]netip.Addr, error) {
	return f(ctx, host)
}

// testDNS knows one name, and keeps all others away from the network.
var testDNS = resolverFunc(func(_ context.Context, host string) ([]netip.Addr, error) {
	if host == "agent1" {
		return []netip.Addr{netip.MustParseAddr("127.1.2.3")}, nil
	}
	return nil, &net.DNSError{Name: host, Err: "no such host", IsNotFound: true}
})

func simulate(t testing.TB, options mt.Options) *mt.Server {
	s := mt.NewServer(options)
	t.Cleanup(s.Close)
	return s
}

func connect(t testing.TB, config Config) *Client {
	t.Helper()
	if config.Resolver == nil {
		config.Resolver = testDNS
	}
	c, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// web is an app in the group, with one port and a task for each id. Marathon 0.7.5 finds the labels in env.
func web(id string, tasks ...string) mt.App {
	labels := map[string]string{"HAPROXY_GROUP": "external"}
	app := mt.App{ID: id, Labels: labels, Env: maps.Clone(labels), Ports: []mt.Port{{Service: 10000}}}
	for i, name := range tasks {
		app.Tasks = append(app.Tasks, mt.Task{ID: name, Host: "127.0.0.2", Ports: []int{31000 + i}})
	}
	return app
}

func pod(id string, tasks ...string) mt.App {
	app := web(id, tasks...)
	app.Pod, app.Labels["HAPROXY_0_PORT"] = true, "10001"
	return app
}

func readApp(t testing.TB, source app.Source, id string) app.App {
	t.Helper()
	app, err := source.App(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	return app
}

func readAll(t testing.TB, source app.Source) []app.App {
	t.Helper()
	list, err := source.Apps(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := list.PodsFailure(); err != nil {
		t.Fatal(err)
	}
	return list.Apps
}

func readSaved(t testing.TB, text string, options Options) []app.App {
	t.Helper()
	options.Resolver = testDNS
	source, err := Saved("reply.json", strings.NewReader(text), options)
	if err != nil {
		t.Fatal(err)
	}
	return readAll(t, source)
}

// states describes the tasks of an app's first service, as in "a=serving b=pending".
func states(t testing.TB, a app.App) string {
	t.Helper()
	if len(a.Services) == 0 {
		t.Fatalf("%s has no service: %v", a.ID, a.Problems)
	}
	var words []string
	for _, task := range a.Services[0].Tasks {
		if (task.Reason == "") != (task.State == app.Serving) {
			t.Errorf("task %s is %s with the reason %q", task.ID, task.State, task.Reason)
		}
		words = append(words, describe(task))
	}
	return strings.Join(words, " ")
}

func describe(task app.Task) string {
	if task.Leaving {
		return task.ID + "=leaving"
	}
	return task.ID + "=" + task.State.String()
}

// servers lists the serving tasks of all apps, as in "web_10000 127.0.0.2:31000".
func servers(apps ...app.App) []string {
	var lines []string
	for _, a := range apps {
		for _, service := range a.Services {
			for _, task := range service.Tasks {
				if task.State == app.Serving {
					lines = append(lines, fmt.Sprint(service.Name, " ", task.Addr))
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func codes(problems []app.Problem) string {
	var words []string
	for _, problem := range problems {
		words = append(words, string(problem.Code))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	comparable := cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}, route.Route{})
	if diff := cmp.Diff(want, got, comparable, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(app.App{}, "Labeller")); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func failsWith(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error %q lacks %q", err, part)
		}
	}
}
