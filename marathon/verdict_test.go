package marathon

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

// judgedAs checks a fresh read of /a, as in "t=pending, recheck".
func judgedAs(t *testing.T, c *Client, want string) {
	t.Helper()
	app := readApp(t, c, "/a")
	got := states(t, app)
	if app.Recheck {
		got += ", recheck"
	}
	equal(t, "verdicts", got, want)
}

func TestRelaunchInheritsNoHealth(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	relaunched := func(results ...object) {
		s.put(appAt(v1, object{"healthChecks": []object{{"protocol": "COMMAND", "gracePeriodSeconds": 1}}}),
			taskAt("t", v1, object{"stagedAt": ago(time.Hour), "startedAt": ago(time.Hour), "healthCheckResults": results}))
	}
	passedBefore, failedBefore := object{"alive": true, "lastSuccess": ago(2 * time.Hour)}, object{"alive": false, "lastFailure": ago(2 * time.Hour)}
	for _, result := range []object{passedBefore, failedBefore} {
		relaunched(result)
		judgedAs(t, c, "t=pending, recheck")
	}
	relaunched() // A new leader has no results.
	judgedAs(t, c, "t=unknown")
	relaunched(failedBefore, object{"alive": true, "lastSuccess": ago(0)})
	judgedAs(t, c, "t=serving")
	relaunched(object{"alive": false, "lastSuccess": ago(2 * time.Hour), "lastFailure": ago(0)})
	judgedAs(t, c, "t=failing")
}

func TestAgeAdmitsOnlyTasksThatMayHaveLostAResult(t *testing.T) {
	checked := appAt(v1, object{"healthChecks": []object{{"gracePeriodSeconds": 3, "intervalSeconds": 600}}})
	aged := func(age time.Duration) object { return taskAt("t", v1, object{"startedAt": ago(age)}) }
	for name, first := range map[string][]object{
		"not listed": nil,
		"staging":    {taskAt("t", v1, object{"state": "TASK_STAGING"})},
		"not passed": {with(aged(0), object{"healthCheckResults": []object{{"alive": false}}})},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			witness := s.client(t)
			s.put(checked, first...)
			readApp(t, witness, "/a")
			s.put(checked, aged(time.Minute))
			judgedAs(t, s.client(t), "t=unknown") // Its first check may still be to come.
			s.put(checked, aged(time.Hour))
			judgedAs(t, s.client(t), "t=presumed")
			for range 2 {
				judgedAs(t, witness, "t=unknown")
			}
		})
	}
}

// gated is a definition with a readiness check, in a deployment unless that is empty.
func gated(version, deployment string, results map[string]bool) object {
	app := appAt(version, object{"readinessChecks": []object{{}}})
	if deployment != "" {
		app["deployments"] = []object{{"id": deployment}}
	}
	var list []object
	for task, isReady := range results {
		list = append(list, object{"taskId": task, "ready": isReady})
	}
	app["readinessCheckResults"] = list
	return app
}

func TestReadyOnceItsStepHasEnded(t *testing.T) {
	s := newScript(t)
	witness, task := s.client(t), taskAt("t", v1, nil)
	atStep := func(n int) {
		var steps []object
		for _, app := range []string{"/a", "/a", "/later"} { // It is started with no tasks, and then scaled.
			steps = append(steps, object{"actions": []object{{"app": app}}})
		}
		s.set("/v2/deployments", []object{{"id": "other", "currentStep": 2, "steps": steps[2:]}, {"id": "d", "currentStep": n, "steps": steps}})
	}
	atStep(2)
	s.put(gated(v1, "d", nil), task)
	judgedAs(t, witness, "t=unknown, recheck")
	s.put(gated(v1, "d", map[string]bool{"t": false}), task)
	judgedAs(t, witness, "t=pending, recheck")
	equal(t, "requests for the step", s.count("/v2/deployments"), 1)

	s.put(gated(v1, "d", nil), task)
	judgedAs(t, witness, "t=pending, recheck")
	s.set("/v2/deployments", `[{"id":"rollback","currentStep":1,"steps":[{"actions":[{"app":"/a"}]}]}]`)
	judgedAs(t, witness, "t=pending, recheck")
	s.set("/v2/deployments", "[]") // It has ended between the two requests.
	judgedAs(t, s.client(t), "t=serving")
	s.set("/v2/deployments", http.StatusForbidden)
	app := readApp(t, witness, "/a")
	equal(t, "with the step unknown", fmt.Sprint(states(t, app), " ", codes(app.Problems)), "t=pending unreadable-app")

	atStep(3)
	judgedAs(t, witness, "t=serving")
	equal(t, "after a restart", states(t, readAll(t, s.client(t))[0]), "t=serving")
	asked := s.count("/v2/deployments")
	judgedAs(t, witness, "t=serving")
	equal(t, "requests once it is ready", s.count("/v2/deployments"), asked)
}

func TestReadinessWhenADeploymentEnds(t *testing.T) {
	old, fresh := taskAt("old", v1, nil), taskAt("t", v2, nil)
	begin := func(t *testing.T) (*script, *Client, func(event string)) {
		s := newScript(t)
		c := s.client(t)
		s.put(gated(v1, "", nil), old)
		s.put(gated(v2, "d", map[string]bool{"t": false}), old, fresh)
		judgedAs(t, c, "old=serving t=pending, recheck")
		return s, c, func(event string) {
			newDispatcher(make(recorder, 1), c.translator, Info{Version: "1.8.222"}).dispatch(fmt.Appendf(nil, `{"eventType":%q,"id":"d"}`, event))
		}
	}
	t.Run("success", func(t *testing.T) {
		s, c, _ := begin(t)
		s.put(gated(v2, "", nil), fresh)
		judgedAs(t, c, "t=serving")
	})
	t.Run("success, and another at once", func(t *testing.T) {
		s, c, hear := begin(t)
		s.put(gated(v3, "next", nil), fresh)
		judgedAs(t, c, "t=pending, recheck")
		hear("deployment_success")
		judgedAs(t, c, "t=serving")
	})
	t.Run("rollback", func(t *testing.T) {
		s, c, _ := begin(t)
		s.put(gated(v2, "", nil), old, fresh)
		judgedAs(t, c, "old=serving t=pending, recheck")
		s.put(appAt(v3, object{"deployments": []object{{"id": "back"}}}), old, fresh)
		judgedAs(t, c, "old=serving t=pending, recheck")
		judgedAs(t, s.client(t), "old=serving t=unknown, recheck")
	})
	t.Run("cancelled", func(t *testing.T) {
		s, c, hear := begin(t)
		hear("deployment_failed")
		s.put(gated(v2, "", nil), fresh)
		for range 2 {
			judgedAs(t, c, "t=pending, recheck")
		}
	})
}

func TestUnreadableAppHasNoVerdictButAnEnd(t *testing.T) {
	s := newScript(t)
	c, checked := s.client(t), object{"healthChecks": []object{{}}}
	result := func(alive any) object {
		return object{"healthCheckResults": []object{{"alive": alive, "consecutiveFailures": 1}}}
	}
	s.put(appAt(v1, checked), taskAt("a", v1, result(true)))
	judgedAs(t, c, "a=serving")
	s.put(appAt(v1, checked), taskAt("a", v1, result(false)), taskAt("b", v1, result("yes")), taskAt("c", v1, object{"state": "TASK_KILLED"}))
	judgedAs(t, c, "a=unknown b=unknown c=ended")
	s.put(appAt(v1, checked), taskAt("a", v1, nil))
	judgedAs(t, c, "a=serving") // The last verdict that could be believed.
}
