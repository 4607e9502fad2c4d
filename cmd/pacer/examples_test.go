package main

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

// TestTheExamplePodNeedsNoDCOS holds it to those of Marathon's and Mesos's rules that depend on the cluster.
func TestTheExamplePodNeedsNoDCOS(t *testing.T) {
	const file = "../../docs/examples/marathon-pod.json"
	var pod struct {
		Role       string
		Scheduling struct {
			Placement struct{ AcceptedResourceRoles []string }
		}
		Containers []struct {
			Image struct{ ID string }
			Exec  struct{ Command struct{ Argv []string } }
		}
	}
	text, err := os.ReadFile(file)
	if err != nil || json.Unmarshal(text, &pod) != nil || len(pod.Containers) == 0 {
		t.Fatalf("it is not a pod: %v", err)
	}
	if roles := pod.Scheduling.Placement.AcceptedResourceRoles; pod.Role != "" || len(roles) > 0 && !slices.Equal(roles, []string{"*"}) {
		t.Errorf("Marathon refuses a role that is not its own, and the pod names %q and %q", pod.Role, roles)
	}
	for _, container := range pod.Containers {
		if !strings.HasPrefix(container.Image.ID, "registry.example.com/") {
			t.Errorf("%s is not the operator's copy, so it may be in a format that Mesos cannot read", container.Image.ID)
		}
		if argv := container.Exec.Command.Argv; len(argv) > 0 {
			if _, err := kong.Must(&commandLine{}).Parse(argv[1:]); err != nil {
				t.Errorf("%q: %v", argv, err)
			}
		}
	}
	if got := runPacer(t, "", "lint", file); got.status != 0 {
		t.Errorf("lint: %+v", got)
	}
}
