package reconcile

import (
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// toldTasks is the App of a [News], with when it was heard.
type toldTasks struct {
	ending
	part App
}

// tell applies an event without waiting for a read. It reports whether one is needed at once, because the
// event takes a service's last task or is about a definition that the catalog does not have.
func (c *catalog) tell(news News, now time.Time) (needsRead bool) {
	id, part := news.App.ID, news.App
	hasTasks := len(part.Services)+len(part.Unserved) > 0
	if !hasTasks && len(news.Ended) == 0 {
		return false
	}
	var hasLostTask bool
	changed := c.edit(now, func(u *update) {
		heard := ending{c.next(), now}
		for _, task := range news.Ended {
			c.endings[task], u.ended[task] = heard, true
		}
		if hasTasks {
			c.told[id] = append(c.told[id], toldTasks{heard, part})
		}
		r := c.apps[id]
		needsRead = hasTasks && (r == nil || !fits(part, r.raw))
		if r == nil {
			return
		}
		app := withEnded(r.raw, func(task string) bool { return u.ended[task] })
		if hasTasks && !needsRead {
			app = c.withTasks(app, []App{part})
		}
		hasLostTask = countMayServe(app) < countMayServe(r.raw)
		c.replace(u, id, &app, r.read)
	})
	for _, s := range changed {
		needsRead = needsRead || hasLostTask && !s.hasFitTask()
	}
	return needsRead
}

// countMayServe counts the tasks that may have traffic, once for each service.
func countMayServe(app App) (count int) {
	for _, s := range app.Services {
		for i := range s.Tasks {
			if s.Tasks[i].isFit() || s.Tasks[i].State == Unknown {
				count++
			}
		}
	}
	return count
}

// fits reports whether the tasks of a part can be put into an app.
func fits(part, app App) bool { return part.Version.Equal(app.Version) && !app.Unreadable }

// withToldSince returns an app with the tasks that events have told of since a read began, and forgets
// the earlier ones. The app asks for another read if any of them does not fit.
func (c *catalog) withToldSince(app App, read sequence) App {
	later := slices.DeleteFunc(c.told[app.ID], func(told toldTasks) bool { return told.heard < read })
	if len(later) == 0 {
		delete(c.told, app.ID)
		return app
	}
	c.told[app.ID] = later
	var parts []App
	for _, told := range later {
		if fits(told.part, app) {
			parts = append(parts, told.part)
		}
	}
	app.Recheck = app.Recheck || len(parts) < len(later)
	return c.withTasks(app, parts)
}

// withTasks returns an app with the tasks of some parts added or replaced, and leaves its argument
// untouched. A task that has ended stays so, since events need not come in order.
func (c *catalog) withTasks(app App, parts []App) App {
	app.Services, app.Unserved = slices.Clone(app.Services), slices.Clip(app.Unserved)
	told := map[string]map[string]Task{}
	for _, part := range parts {
		app.Unserved = append(app.Unserved, part.Unserved...)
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
	for i := range app.Services {
		s := &app.Services[i]
		if len(told[s.Name]) == 0 || s.Exposure == Closed {
			continue
		}
		s.Tasks = slices.Grow(slices.Clip(s.Tasks), len(told[s.Name]))
		for _, task := range told[s.Name] {
			s.Tasks = PutTask(s.Tasks, task)
		}
	}
	if hasServingTask(app) {
		app.StartingUntil = time.Time{}
	}
	return validate(app)
}

// withEnded returns the app with some tasks marked as ended, and copies only what it changes.
func withEnded(app App, hasEnded func(task string) bool) App {
	for i, s := range app.Services {
		if !slices.ContainsFunc(s.Tasks, func(task Task) bool { return task.State != Ended && hasEnded(task.ID) }) {
			continue
		}
		s.Tasks = slices.Clone(s.Tasks)
		for j, task := range s.Tasks {
			if hasEnded(task.ID) {
				s.Tasks[j].State, s.Tasks[j].Reason = Ended, "Marathon reports that it has ended"
			}
		}
		app.Services = slices.Clone(app.Services)
		app.Services[i] = s
	}
	return app
}
