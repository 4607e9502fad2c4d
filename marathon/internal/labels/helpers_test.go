package labels

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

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
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// labelled reads an app in the group with the service ports 80 and 81. Each label is "KEY=value",
// and a key that begins with "_" is one of port 0.
func labelled(labels ...string) app.App {
	w := &workload.Workload{
		ID: "/a", Kind: workload.AppKind, Labels: workload.Settings{labelGroup: "external"},
		Definition: &workload.Definition{Ports: []workload.Port{{Service: 80}, {Service: 81, Slot: 1}}},
	}
	for _, l := range labels {
		key, value, _ := strings.Cut(l, "=")
		if strings.HasPrefix(key, "_") {
			key = "HAPROXY_0" + key
		}
		w.Labels[key] = workload.Value(value)
	}
	result := NewReader(nil, false, nil).Read(w)
	for _, spec := range result.Specs {
		result.App.Services = append(result.App.Services, spec.Service)
	}
	return result.App
}
