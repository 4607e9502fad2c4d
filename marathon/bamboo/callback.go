package bamboo

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// Anyone may send a callback, so its body never removes a task. It only says which app to read, and
// explains a task's absence once a read has shown that, so that the guard does not hold its removal.

const (
	// maxTaskEvent is ample for the event of a task. That of a deployment holds every app twice.
	maxTaskEvent = 64 << 10
	// A report is kept for reportLife, which is longer than any read takes, and at most maxReports of them.
	reportLife = 2 * time.Minute
	maxReports = 100_000
	// maxReportID is well above the length of a task's id.
	maxReportID = 1024
)

type callbackJSON struct {
	AppID      string `json:"appId"`
	TaskID     string `json:"taskId"`
	TaskStatus string `json:"taskStatus"`
}

// reportedEnd is a callback's word that a task has ended.
type reportedEnd struct{ app, task string }

func (s *Source) serveCallback(w http.ResponseWriter, r *http.Request) {
	var event callbackJSON
	_ = json.NewDecoder(io.LimitReader(r.Body, maxTaskEvent)).Decode(&event) // What cannot be read may concern any app.
	_, _ = io.Copy(io.Discard, r.Body)
	s.noteCallback(event)
	_, _ = io.WriteString(w, "Got it!")
}

func (s *Source) noteCallback(event callbackJSON) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, isKnown := s.known[event.AppID]
	namesTask := isKnown && event.TaskID != ""
	hasEnded := slices.Contains([]string{"TASK_KILLED", "TASK_FINISHED", "TASK_FAILED"}, event.TaskStatus)
	if namesTask && hasEnded && len(s.reports) < maxReports && len(event.AppID)+len(event.TaskID) <= maxReportID {
		s.reports[reportedEnd{event.AppID, event.TaskID}] = time.Now()
	}
	if namesTask && !hasEnded {
		s.changed(event.AppID)
	} else {
		s.changed("")
	}
}

// settleReports passes on the reports that a list of all apps bears out. It needs the lock.
func (s *Source) settleReports(apps []app.App) {
	if len(s.reports) == 0 || s.watcher == nil {
		return
	}
	listed := map[reportedEnd]bool{}
	for _, app := range apps {
		for task := range s.known[app.ID].outline.TaskPorts {
			listed[reportedEnd{app.ID, task}] = true
		}
	}
	ended := map[string][]string{}
	maps.DeleteFunc(s.reports, func(c reportedEnd, at time.Time) bool {
		if !listed[c] {
			ended[c.app] = append(ended[c.app], c.task)
		}
		return !listed[c] || time.Since(at) > reportLife
	})
	for id, tasks := range ended {
		s.watcher.Told(app.News{App: app.App{ID: id}, Ended: tasks, Patience: reportLife})
	}
}
