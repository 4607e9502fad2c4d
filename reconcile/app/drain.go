package app

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// DrainName returns the one spelling of an id or a host name.
func DrainName(name string) string { return strings.TrimSuffix(strings.ToLower(name), ".") }

// DrainMatcher returns a function that finds the drains which name a task, its instance or its agent.
func (all Overrides) DrainMatcher() func(task *Task) []Override {
	drains := all.Of(DrainOverride)
	if len(drains) == 0 {
		return func(*Task) []Override { return nil }
	}
	needsInstances := mayNameInstance(drains)
	return func(task *Task) (found []Override) {
		var instance string
		if needsInstances {
			instance = instanceID(task.ID)
		}
		for _, name := range []string{task.ID, instance, task.Host, task.Addr.Addr().Unmap().String()} {
			if d, exists := drains[DrainOverride.Key(DrainName(name))]; exists && !slices.Contains(found, d) {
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
func mayNameInstance(drains Overrides) bool {
	for key := range drains {
		lastWord := key.Target[strings.LastIndex(key.Target, ".")+1:]
		if strings.HasPrefix(lastWord, "instance-") || strings.HasPrefix(lastWord, "marathon-") {
			return true
		}
	}
	return false
}
