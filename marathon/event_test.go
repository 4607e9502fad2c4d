package marathon

import (
	"encoding/json"
	"strings"
	"testing"
)

// hearing returns a function that dispatches an event, and checks the calls that it causes.
func hearing(t *testing.T, c *Client) func(kind string, fields object, want string) {
	r := make(recorder, 100)
	d := newDispatcher(r, c.translator, Info{Version: "1.8.222"})
	return func(kind string, fields object, want string) {
		t.Helper()
		data, err := json.Marshal(with(fields, object{"eventType": kind}))
		if err != nil {
			t.Fatal(err)
		}
		d.dispatch(data)
		r <- "end of event"
		equal(t, string(data), strings.Join(r.until(t, "end of event"), ","), want)
	}
}

func TestWipeEndsTheTask(t *testing.T) {
	for task, instance := range map[string]string{
		"a.u1": "a.marathon-u1", "a.u1.3": "a.marathon-u1", "a.instance-u1._app.2": "a.instance-u1",
		"a.marathon-u1._app.2": "a.marathon-u1", "a.instance-u1.container": "a.instance-u1",
	} {
		s := newScript(t)
		c, bystander := s.client(t), taskAt("a.u11", v1, nil)
		s.put(appAt(v1, nil), taskAt(task, v1, nil), bystander)
		readApp(t, c, "/a")
		hear, running := hearing(t, c), object{"runSpecId": "/a", "instanceId": instance, "condition": "Running"}
		killed, ended := with(running, object{"condition": "Killed"}), "ended /a "+task

		hear("status_update_event", object{"appId": "/a", "taskId": task, "taskStatus": "TASK_RUNNING"}, "changed /a")
		hear("instance_changed_event", running, "")
		hear("status_update_event", object{"appId": "/a", "taskId": task, "taskStatus": "TASK_KILLED"}, ended)
		hear("instance_changed_event", killed, "")

		hear("instance_changed_event", killed, ended)
		s.put(appAt(v1, nil), bystander)
		readApp(t, c, "/a") // A read may miss the task before the event comes.
		hear("unknown_instance_terminated_event", killed, ended)
		hear("instance_changed_event", with(killed, object{"instanceId": "a.instance-u2"}), "changed /a")
	}
}

func TestInstanceEventsWakeAnAppThatWaits(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	hear := hearing(t, c)
	for _, want := range []string{"changed /a", ""} {
		s.put(gated(v1, "d", map[string]bool{"t": want == ""}), taskAt("t", v1, nil))
		readApp(t, c, "/a")
		hear("instance_changed_event", object{"runSpecId": "/a", "instanceId": "a.instance-old", "condition": "Finished"}, want)
		hear("instance_health_changed_event", object{"runSpecId": "/a"}, want)
	}
}

func TestDefinitionStoredAfterItsDeploymentBegan(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, nil))
	readApp(t, c, "/a")
	step := object{"actions": []object{{"app": "/a"}, {"pod": "/p"}}}
	plan := object{"id": "d", "plan": object{"id": "d", "version": v2, "steps": []object{step}}, "currentStep": step}

	hear := hearing(t, c)
	hear("deployment_info", plan, "confirm /a,confirm /p")
	hear("deployment_success", plan, "confirm /a,confirm /p")
	hear("group_change_success", object{"groupId": "/", "version": v2}, "changed /a,changed /p")
	hear("group_change_success", object{"groupId": "/", "version": v3}, "")

	hear = hearing(t, c) // An app whose new definition has been read needs no second read.
	hear("group_change_success", object{"groupId": "/", "version": v1}, "changed ")
	hear("deployment_info", plan, "confirm /a,confirm /p")
	s.put(appAt(v2, nil))
	readApp(t, c, "/a")
	hear("group_change_success", object{"groupId": "/", "version": v2}, "changed /p")

	hear = hearing(t, c) // A later version may be stored first.
	hear("group_change_success", object{"groupId": "/", "version": v3}, "changed ")
	hear("deployment_info", plan, "changed /a,changed /p")
	hear("group_change_success", object{"groupId": "/", "version": v2}, "changed /p")

	hear = hearing(t, c) // A new stream may have missed the start of one plan.
	hear("group_change_success", object{"groupId": "/", "version": v2}, "changed ")
	hear("group_change_success", object{"groupId": "/", "version": v3}, "")
}
