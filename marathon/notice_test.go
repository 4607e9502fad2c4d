package marathon

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

const firstTask = "a.instance-u1._app.1"

func statusOf(task, status, version string) object {
	return object{"appId": "/a", "taskId": task, "taskStatus": status, "version": version, "host": "127.0.0.2", "ports": []int{31000}}
}

func conditionOf(condition string) object {
	return object{"runSpecId": "/a", "instanceId": "a.instance-u1", "condition": condition}
}

func TestOnlyARepeatedConditionIsANotice(t *testing.T) {
	const status, instance = "status_update_event", "instance_changed_event"
	const serving, leaving = "told /a " + firstTask + "=serving", "told /a " + firstTask + "=leaving"
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, object{"taskKillGracePeriodSeconds": 60}))
	readApp(t, c, "/a")
	hear := hearing(t, c)

	hear(status, statusOf(firstTask, "TASK_RUNNING", v1), serving)
	hear(instance, conditionOf("Running"), "")
	hear(status, statusOf(firstTask, "TASK_UNREACHABLE", v1), "changed /a")
	hear(instance, conditionOf("Unreachable"), "")
	hear(status, statusOf(firstTask, "TASK_RUNNING", v1), serving)
	hear(instance, conditionOf("Running"), "")
	hear(instance, conditionOf("Running"), leaving)

	s.put(appAt(v1, object{"taskKillGracePeriodSeconds": 60}), taskAt(firstTask, v1, nil))
	task := readApp(t, c, "/a").Services[0].Tasks[0]
	equal(t, "after a read", describe(task), firstTask+"=leaving")
	equal(t, "minutes until it runs out", time.Until(task.NoticeEnds).Round(30*time.Second).Minutes(), 2.5)

	hear(instance, conditionOf("Killed"), "ended /a "+firstTask)
	s.put(appAt(v1, nil), taskAt("a.instance-u1._app.2", v1, nil))
	equal(t, "its relaunch", states(t, readApp(t, c, "/a")), "a.instance-u1._app.2=serving")
}

// Mesos repeats a task's state with each result of its own checks, and no other event need follow.
func TestANoticeAfterARepeatedStatus(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, object{"healthChecks": []object{{"protocol": "MESOS_TCP"}}}), taskAt(firstTask, v1, object{
		"startedAt": ago(0), "healthCheckResults": []object{{"alive": false}},
	}))
	equal(t, "at first", readApp(t, c, "/a").Services[0].Tasks[0].State, app.Pending)
	synctest.Test(t, func(t *testing.T) {
		d := newDispatcher(&tally{}, c.translator, Info{Version: "1.8.222"})
		d.statusUpdated("/a", &workload.Event{TaskID: firstTask, TaskStatus: "TASK_RUNNING"})
		equal(t, "at once", d.isNotice(tasks.Instance{App: "/a", ID: "u1"}, "Running"), false)
		time.Sleep(time.Second)
		equal(t, "later", d.isNotice(tasks.Instance{App: "/a", ID: "u1"}, "Running"), true)

		d.statusUpdated("/unread", &workload.Event{TaskID: "unread.u1", TaskStatus: "TASK_RUNNING"})
		time.Sleep(time.Second)
		equal(t, "of an app that had not been read", d.isNotice(tasks.Instance{App: "/unread", ID: "u1"}, "Running"), true)

		// A read may be ahead of a stream that has stalled.
		d.noteCondition(tasks.Instance{App: "/a", ID: "u1"}, &workload.Event{Condition: "Starting"})
		d.statusUpdated("/a", &workload.Event{TaskID: firstTask, TaskStatus: "TASK_RUNNING"})
		time.Sleep(time.Second)
		equal(t, "after another condition", d.isNotice(tasks.Instance{App: "/a", ID: "u1"}, "Running"), false)
	})
}

func TestAMarathonThatDropsEventsGivesNoNotice(t *testing.T) {
	s := simulate(t, mt.Options{Version: mt.Version1_4})
	s.Put(web("/a", "a.u1"))
	c := connect(t, Config{URLs: s.URLs})
	r := watch(t, c)
	r.until(t, "streaming")
	readApp(t, c, "/a")
	s.Emit("instance_changed_event", conditionOf("Running"))
	s.Emit("app_terminated_event", object{"appId": "/marker"})
	equal(t, "calls", r.until(t, "/marker"), nil)
}

func TestAReadIsGivenTheTasksThatItMissed(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, nil))
	readApp(t, c, "/a")
	hear, step := hearing(t, c), object{"actions": []object{{"app": "/a"}}}
	hear("deployment_info", object{"plan": object{"id": "d", "version": v2, "steps": []object{step}}}, "confirm /a")

	finish := beginRead(t, c, appAt(v2, nil))
	hear("status_update_event", statusOf(firstTask, "TASK_RUNNING", v2), "confirm /a")
	equal(t, "the read in flight", states(t, finish()), firstTask+"=serving")

	s.put(appAt(v2, nil))
	equal(t, "a later read", states(t, readApp(t, c, "/a")), "")
}
