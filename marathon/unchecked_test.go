package marathon

import (
	"testing"
	"time"

	"github.com/pacer/pacer/marathon/marathontest"
)

func TestAnOlderResultShowsThatATaskIsUnchecked(t *testing.T) {
	checkedBy := func(protocol string) object { return object{"healthChecks": []object{{"protocol": protocol}}} }
	for name, c := range map[string]struct {
		protocol     string
		firstSuccess time.Duration
		want         string
	}{
		"the leader has lost nothing":  {"HTTP", time.Hour, "t=pending"},
		"the leader may be new":        {"HTTP", time.Second, "t=unknown"},
		"Mesos keeps results for good": {"MESOS_HTTP", time.Hour, "t=unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			young := taskAt("t", v1, object{"stagedAt": ago(time.Minute), "startedAt": ago(time.Minute)})
			s.put(appAt(v1, checkedBy("HTTP")), young)
			other := taskAt("u", v1, object{"healthCheckResults": []object{{"alive": true, "firstSuccess": ago(c.firstSuccess)}}})
			s.set("/v2/apps", object{"apps": []object{
				with(appAt(v1, checkedBy("HTTP")), object{"tasks": []object{young}}),
				with(appAt(v1, checkedBy(c.protocol)), object{"id": "/b", "tasks": []object{other}}),
			}})
			client := s.client(t)
			equal(t, "the list's verdict", states(t, readAll(t, client)[0]), c.want)
			judgedAs(t, client, c.want)
			s.put(appAt(v1, checkedBy("HTTP")), with(young, object{"id": "later"}))
			judgedAs(t, client, "later"+c.want[1:]) // The list's evidence holds for a task that it did not have.

			s.put(appAt(v1, checkedBy("HTTP")), with(young, object{"healthCheckResults": []object{{"alive": true}}}))
			judgedAs(t, client, "t=serving")
		})
	}
}

func TestAnOlderResultShowsThatAPodIsUnchecked(t *testing.T) {
	cluster := marathontest.NewServer(marathontest.Options{})
	t.Cleanup(cluster.Close)
	checks, id := []marathontest.HealthCheck{{}}, "a.instance-1.main"
	cluster.Put(marathontest.App{
		ID: "/a", Pod: true, Ports: []marathontest.Port{{}}, HealthChecks: checks,
		Labels: map[string]string{"HAPROXY_GROUP": "external", "HAPROXY_0_PORT": "10000"},
		Tasks:  []marathontest.Task{{ID: id, Host: "127.0.0.2", Ports: []int{31000}, Health: marathontest.Unreported}},
	})
	verdict := func() string {
		return states(t, readAll(t, connect(t, Config{URLs: cluster.URLs, Timeout: patience}))[0])
	}
	equal(t, "with no other result", verdict(), id+"=unknown")
	cluster.Put(marathontest.App{ID: "/b", HealthChecks: checks, Tasks: []marathontest.Task{{StartedAt: time.Now().Add(-time.Hour)}}})
	equal(t, "with an older result", verdict(), id+"=pending")
}
