package app

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Drain is an operator's wish that a task, or every task on an agent, get no new requests.
type Drain struct {
	// Target is a task's or an instance's id, or an agent's name or address, as [DrainName] spells it.
	Target string    `json:"target"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since"`
	// Until is zero for a drain that lasts until it is removed.
	Until time.Time `json:"until,omitzero"`
	// Force lets the drain take a service's last serving task.
	Force bool `json:"force,omitempty"`
}

// DrainName returns the one spelling of an id or a host name.
func DrainName(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// Expired reports whether the drain's time is up.
func (d Drain) Expired(now time.Time) bool { return !d.Until.IsZero() && !now.Before(d.Until) }

// Equal compares the times as instants.
func (d Drain) Equal(other Drain) bool {
	return CompareDrains(d, other) == 0 && d.Until.Equal(other.Until) && d.Reason == other.Reason && d.Force == other.Force
}

// Phrase is the drain as a task's reason.
func (d Drain) Phrase() string {
	text := "an operator drained " + d.Target
	if !d.Until.IsZero() {
		text += " until " + d.Until.UTC().Format(time.RFC3339)
	}
	if d.Reason != "" {
		text += ": " + d.Reason
	}
	return text
}

// CompareDrains puts the oldest first.
func CompareDrains(a, b Drain) int {
	return cmp.Or(a.Since.Compare(b.Since), strings.Compare(a.Target, b.Target))
}

// Drains holds drains by their targets. Nothing may change it once it is handed over.
type Drains map[string]Drain

// Sorted returns the drains, oldest first.
func (ds Drains) Sorted() []Drain { return slices.SortedFunc(maps.Values(ds), CompareDrains) }

// InForce returns the drains whose time is not up.
func (ds Drains) InForce(now time.Time) Drains {
	inForce := maps.Clone(ds)
	maps.DeleteFunc(inForce, func(_ string, d Drain) bool { return d.Expired(now) })
	return inForce
}

// With returns the drains and some more, which replace those of the same targets.
func (ds Drains) With(more Drains) Drains {
	all := make(Drains, len(ds)+len(more))
	maps.Copy(all, ds)
	maps.Copy(all, more)
	return all
}

// Matcher returns a function that finds the drains which name a task, its instance or its agent.
func (ds Drains) Matcher() func(task *Task) []Drain {
	if len(ds) == 0 {
		return func(*Task) []Drain { return nil }
	}
	needsInstances := ds.mayNameInstance()
	return func(task *Task) (found []Drain) {
		var instance string
		if needsInstances {
			instance = instanceID(task.ID)
		}
		for _, name := range []string{task.ID, instance, task.Host, task.Addr.Addr().Unmap().String()} {
			if d, exists := ds[DrainName(name)]; exists && !slices.Contains(found, d) {
				found = append(found, d)
			}
		}
		return found
	}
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

// KnownDrains is what a [Liveness] knows of the drains.
type KnownDrains struct {
	// Drains is the last good list. It is nil if there has been none.
	Drains Drains
	// IsStale is set if the drains cannot be read now.
	IsStale bool
}

// Equal compares the drains by value.
func (k KnownDrains) Equal(other KnownDrains) bool {
	return k.IsStale == other.IsStale && maps.EqualFunc(k.Drains, other.Drains, Drain.Equal)
}
