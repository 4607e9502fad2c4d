package zkhealth

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// LastTaskKept is a drain that is not applied to a service, since it would leave no task to serve.
const LastTaskKept reconcile.Code = "drain-last-task"

// Drain is an operator's wish that a task, or every task on an agent, get no new requests.
type Drain struct {
	// Target is a task's or an instance's id, or an agent's name or address, as [ParseDrainTarget] returns it.
	Target string    `json:"target"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since"`
	// Until is zero for a drain that lasts until it is removed.
	Until time.Time `json:"until,omitzero"`
	// Force lets the drain take a service's last serving task.
	Force bool `json:"force,omitempty"`
}

const maxDrainTarget = 512

var drainTarget = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

// ParseDrainTarget returns the one spelling of a task's id, a host name or an IP address.
func ParseDrainTarget(text string) (string, error) {
	target := normalHost(trim(text))
	if addr, err := netip.ParseAddr(strings.Trim(target, "[]")); err == nil {
		return addr.Unmap().WithZone("").String(), nil
	}
	if len(target) > maxDrainTarget || !drainTarget.MatchString(target) {
		return "", fmt.Errorf("%.80q is neither a task nor an agent: give a task's id, or an agent's name or address with no port", text)
	}
	return target, nil
}

func normalHost(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }

// Expired reports whether the drain's time is up.
func (d Drain) Expired(now time.Time) bool { return !d.Until.IsZero() && !now.Before(d.Until) }

// phrase is the drain as a task's reason.
func (d Drain) phrase() string {
	text := "an operator drained " + d.Target
	if !d.Until.IsZero() {
		text += " until " + d.Until.UTC().Format(time.RFC3339)
	}
	if d.Reason != "" {
		text += ": " + d.Reason
	}
	return text
}

// Drains holds drains by their targets.
type Drains map[string]Drain

// Sorted returns the drains, oldest first.
func (ds Drains) Sorted() []Drain { return slices.SortedFunc(maps.Values(ds), compareDrains) }

func compareDrains(a, b Drain) int {
	return cmp.Or(a.Since.Compare(b.Since), strings.Compare(a.Target, b.Target))
}

// Covering returns the drains that name a task, its instance or its agent.
func (ds Drains) Covering(task reconcile.Task) []Drain {
	return ds.covering(task, instanceID(task.ID))
}

// covering takes the id of the task's instance, which can be left empty if no drain names one.
func (ds Drains) covering(task reconcile.Task, instance string) []Drain {
	var found []Drain
	for _, name := range []string{task.ID, instance, task.Host, task.Addr.Addr().Unmap().String()} {
		if d, exists := ds[normalHost(name)]; exists && !slices.Contains(found, d) {
			found = append(found, d)
		}
	}
	return found
}

// taskID matches Marathon's ids: the app, any word for the instance, its UUID, and any container and launch.
var taskID = regexp.MustCompile(`^(.+\.)(instance-|marathon-)?([0-9a-f]{8}-[0-9a-f-]{27})(\..+)?$`)

// instanceID returns the id of a task's instance, which is how Marathon shows a pod's. It is empty if there is none.
func instanceID(task string) string {
	parts := taskID.FindStringSubmatch(task)
	if parts == nil {
		return ""
	}
	return parts[1] + cmp.Or(parts[2], "marathon-") + parts[3]
}

// mayNameInstance reports whether any target ends as an [instanceID] does. Working out the id of each
// task's instance is slow, and every event of an app would pay for it.
func (ds Drains) mayNameInstance() bool {
	for target := range ds {
		lastWord := target[strings.LastIndex(target, ".")+1:]
		if strings.HasPrefix(lastWord, "instance-") || strings.HasPrefix(lastWord, "marathon-") {
			return true
		}
	}
	return false
}

// Apply returns app with the covered tasks drained, and leaves its argument untouched. A drain that
// is not forced and would leave a service with no task is reported instead. Drains apply oldest
// first, so that every pacer keeps the same task.
func (ds Drains) Apply(app reconcile.App) reconcile.App {
	if len(ds) == 0 {
		return app
	}
	app.Services, app.Problems = slices.Clone(app.Services), slices.Clip(app.Problems)
	for i := range app.Services {
		service := &app.Services[i]
		for _, d := range ds.drain(service) {
			app.Problems = append(app.Problems, reconcile.Problem{App: app.ID, Code: LastTaskKept, Message: fmt.Sprintf(
				"%s is not drained from %s, which has no other task to serve: start one elsewhere, or drain it with --force", d.Target, service.Name)})
		}
	}
	return app
}

// drain gives service its tasks as the drains leave them, and returns the drains that it refuses.
func (ds Drains) drain(service *reconcile.Service) (refused []Drain) {
	covered, left := map[Drain][]int{}, headcount{}
	needsInstances := ds.mayNameInstance()
	for i, task := range service.Tasks {
		if !eligible(task) {
			continue
		}
		left.add(task, 1)
		var instance string
		if needsInstances {
			instance = instanceID(task.ID)
		}
		for _, d := range ds.covering(task, instance) {
			covered[d] = append(covered[d], i)
		}
	}
	if len(covered) == 0 {
		return nil
	}
	tasks := slices.Clone(service.Tasks)
	for _, d := range slices.SortedFunc(maps.Keys(covered), compareDrains) {
		taken := slices.DeleteFunc(covered[d], func(i int) bool { return !eligible(tasks[i]) })
		after := left
		for _, i := range taken {
			after.add(tasks[i], -1)
		}
		if !d.Force && (left.fit > 0 && after.fit == 0 || len(taken) > 0 && after == headcount{}) {
			refused = append(refused, d)
			continue
		}
		left = after
		for _, i := range taken {
			tasks[i].State, tasks[i].Reason = reconcile.Drained, d.phrase()
		}
	}
	service.Tasks = tasks
	return refused
}

// headcount counts the tasks that may have traffic. One with no verdict cannot take over from a fit
// one, as it gets no traffic unless it has some already. Nor can one that is doubted, or leaving.
type headcount struct{ fit, unknown int }

func (h *headcount) add(task reconcile.Task, n int) {
	if task.State == reconcile.Unknown || isDoubted(task) || task.Leaving {
		h.unknown += n
	} else {
		h.fit += n
	}
}
