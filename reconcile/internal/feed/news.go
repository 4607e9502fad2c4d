package feed

import (
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// toldTasks is the App of an [app.News], with when it was heard.
type toldTasks struct {
	ending
	part app.App
}

// tell applies an event without waiting for a read. It reports whether one is needed at once, because the
// event takes a service's last task or is about a definition that the catalog does not have.
func (c *catalog) tell(news app.News, now time.Time) (needsRead bool) {
	id, part := news.App.ID, news.App
	hasTasks := len(part.Services)+len(part.Unserved) > 0
	if !hasTasks && len(news.Ended) == 0 {
		return false
	}
	var hasLostTask bool
	changed := c.edit(now, func(u *desired.Update) {
		heard := ending{c.Next(), now}
		for _, task := range news.Ended {
			c.endings[task], u.Ended[task] = heard, true
		}
		if hasTasks {
			c.told[id] = append(c.told[id], toldTasks{heard, part})
		}
		r := c.apps[id]
		needsRead = hasTasks && (r == nil || !fits(part, r.raw))
		if r == nil {
			return
		}
		a := withEnded(r.raw, func(task string) bool { return u.Ended[task] })
		if hasTasks && !needsRead {
			a = c.withTasks(a, []app.App{part})
		}
		hasLostTask = countMayServe(a) < countMayServe(r.raw)
		c.replace(u, id, &a, r.read)
	})
	for _, s := range changed {
		needsRead = needsRead || hasLostTask && !s.HasFitTask()
	}
	return needsRead
}

// countMayServe counts the tasks that may have traffic, once for each service.
func countMayServe(a app.App) (count int) {
	for _, s := range a.Services {
		for i := range s.Tasks {
			if s.Tasks[i].IsFit() || s.Tasks[i].State == app.Unknown {
				count++
			}
		}
	}
	return count
}

// fits reports whether the tasks of a part can be put into an app.
func fits(part, app app.App) bool { return part.Version.Equal(app.Version) && !app.Unreadable }

// withToldSince returns an app with the tasks that events have told of since a read began, and forgets
// the earlier ones. The app asks for another read if any of them does not fit.
func (c *catalog) withToldSince(a app.App, read Sequence) app.App {
	later := slices.DeleteFunc(c.told[a.ID], func(told toldTasks) bool { return told.heard < read })
	if len(later) == 0 {
		delete(c.told, a.ID)
		return a
	}
	c.told[a.ID] = later
	var parts []app.App
	for _, told := range later {
		if fits(told.part, a) {
			parts = append(parts, told.part)
		}
	}
	a.Recheck = a.Recheck || len(parts) < len(later)
	return c.withTasks(a, parts)
}

// withTasks returns an app with the tasks of some parts added or replaced, and leaves its argument
// untouched. A task that has ended stays so, since events need not come in order.
func (c *catalog) withTasks(a app.App, parts []app.App) app.App {
	a.Services, a.Unserved = slices.Clone(a.Services), slices.Clip(a.Unserved)
	told := map[string]map[string]app.Task{}
	for _, part := range parts {
		a.Unserved = append(a.Unserved, part.Unserved...)
		for _, s := range part.Services {
			tasks := told[s.Name]
			for _, task := range s.Tasks {
				if _, hasEnded := c.endings[task.ID]; !hasEnded {
					lazy.Set(&tasks, task.ID, task)
				}
			}
			told[s.Name] = tasks
		}
	}
	for i := range a.Services {
		s := &a.Services[i]
		if len(told[s.Name]) == 0 || s.Exposure == app.Closed {
			continue
		}
		s.Tasks = slices.Grow(slices.Clip(s.Tasks), len(told[s.Name]))
		for _, task := range told[s.Name] {
			s.Tasks = app.PutTask(s.Tasks, task)
		}
	}
	if hasServingTask(a) {
		a.StartingUntil = time.Time{}
	}
	return app.Validate(a)
}

// withEnded returns the app with some tasks marked as ended, and copies only what it changes.
func withEnded(a app.App, hasEnded func(task string) bool) app.App {
	for i, s := range a.Services {
		if !slices.ContainsFunc(s.Tasks, func(task app.Task) bool { return task.State != app.Ended && hasEnded(task.ID) }) {
			continue
		}
		s.Tasks = slices.Clone(s.Tasks)
		for j, task := range s.Tasks {
			if hasEnded(task.ID) {
				s.Tasks[j].State, s.Tasks[j].Reason = app.Ended, "Marathon reports that it has ended"
			}
		}
		a.Services = slices.Clone(a.Services)
		a.Services[i] = s
	}
	return a
}
