package marathon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

var checkedByMesos = object{"healthChecks": []object{{"protocol": "MESOS_TCP"}}}

func withResult(task string, isAlive bool) object {
	return taskAt(task, v1, object{"startedAt": ago(0), "healthCheckResults": []object{{"alive": isAlive}}})
}

var firstIsAlive = object{"appId": "/a", "instanceId": "a.instance-u1", "alive": true, "version": v1}

// beginRead starts a read of an app with these tasks, and returns the function that ends it.
func beginRead(t *testing.T, c *Client, definition object, listed ...object) (finish func() app.App) {
	r := c.translator.Begin()
	return func() app.App {
		text, _ := json.Marshal(with(definition, object{"tasks": append([]object{}, listed...)}))
		decoded, _ := workload.DecodeSaved(bytes.NewReader(text))
		r.Add(decoded[0])
		apps, err := r.Finish(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return apps[0]
	}
}

func TestAReadInFlightDoesNotUndoAnEvent(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, checkedByMesos), withResult(firstTask, false))
	readApp(t, c, "/a")
	hear := hearing(t, c)

	finish := beginRead(t, c, appAt(v1, checkedByMesos), withResult(firstTask, false))
	hear("health_status_changed_event", firstIsAlive, "told /a "+firstTask+"=serving")
	finish()
	hear("status_update_event", statusOf(firstTask, "TASK_RUNNING", v1), "told /a "+firstTask+"=serving")

	beginRead(t, c, appAt(v1, checkedByMesos))()
	equal(t, "the task after a later read", c.translator.Memory.RecallInstance(tasks.InstanceOf("/a", firstTask)).Task, nil)
}

func TestAnEndedTaskGetsNoEventOfItsRelaunch(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, checkedByMesos), withResult(firstTask, true))
	readApp(t, c, "/a")
	hear := hearing(t, c)
	hear("status_update_event", statusOf(firstTask, "TASK_FAILED", v1), "ended /a "+firstTask)
	hear("health_status_changed_event", firstIsAlive, "changed /a")
}

func TestARelaunchDoesNotInheritItsPredecessorsKill(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, nil), taskAt(firstTask, v1, nil))
	readApp(t, c, "/a")
	hearing(t, c)("status_update_event", statusOf(firstTask, "TASK_KILLING", v1), "told /a "+firstTask+"=leaving")
	s.put(appAt(v1, nil), taskAt("a.instance-u1._app.2", v1, nil))
	equal(t, "with its end unheard", states(t, readApp(t, c, "/a")), "a.instance-u1._app.2=serving")
}

func TestAStreamThatDropsEventsIsConfirmedSoon(t *testing.T) {
	for version, want := range map[string]time.Duration{"1.4.13": eventPatience, "": eventPatience, "1.8.222": tasks.DeploymentPatience} {
		equal(t, version, newDispatcher(nil, newTranslator(Options{}), Info{Version: version}).patienceInDeployment(), want)
	}
}

// calls keeps what a watcher is told.
type calls struct {
	tally
	news []app.News
}

func (c *calls) Told(news app.News) { c.news = append(c.news, news) }

func TestEventsThatArriveTogetherAreToldTogether(t *testing.T) {
	const count = 50
	var stream strings.Builder
	for i := range count {
		for _, app := range []string{"a", "b"} {
			fmt.Fprintf(&stream, `data: {"eventType":"status_update_event","appId":"/%s","taskId":"%[1]s.%d","taskStatus":"TASK_KILLED"}`+"\n\n", app, i)
		}
	}
	told := &calls{}
	news := &batch{Watcher: told, stream: strings.NewReader(stream.String())}
	_ = readFrames(news, newDispatcher(news, newTranslator(Options{}), Info{}).dispatch)
	equal(t, "calls", len(told.news), 2)
	for _, n := range told.news {
		equal(t, "ends of "+n.App.ID, len(n.Ended), count)
	}
}
