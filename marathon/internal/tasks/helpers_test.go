package tasks

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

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
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// translator serves every app, and finds all the addresses of a host with lookUp.
func translator(t testing.TB, lookUp func(ctx context.Context, host string) ([]netip.Addr, error)) *Translator {
	resolve := func(ctx context.Context, _, host string) ([]netip.Addr, error) { return lookUp(ctx, host) }
	tr := NewTranslator(labels.NewReader([]string{"*"}, false, nil), resolve, false, nil)
	t.Cleanup(tr.Hosts.Close)
	return tr
}

// appWith returns an app with the service port 80.
func appWith(id string, tasks ...*workload.Task) *workload.Workload {
	return &workload.Workload{ID: id, Kind: workload.AppKind, Tasks: tasks, Definition: &workload.Definition{Ports: []workload.Port{{Service: 80}}}}
}

func running(id, host string) *workload.Task {
	return &workload.Task{ID: id, Host: host, Ports: []uint16{1}, State: "TASK_RUNNING"}
}

func readApp(t testing.TB, tr *Translator, w *workload.Workload) app.App {
	t.Helper()
	r := tr.Begin()
	r.Add(w)
	apps, err := r.Finish(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return apps[0]
}
