package marathon

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile"
)

func TestOversizedAppIsItsOwnProblem(t *testing.T) {
	t.Parallel()
	huge := `"env":{"X":"\"}]\\","Y":"` + strings.Repeat("x", maxEntry+1<<20) + `"}`
	app := func(id, group, first string) string {
		return fmt.Sprintf(`{%s,"id":%q,"ports":[80],"labels":{"HAPROXY_GROUP":%q},
			"tasks":[{"id":"t","host":"127.0.0.2","ports":[1],"state":"TASK_RUNNING"}]}`, first, id, group)
	}
	s := newScript(t)
	c, big := s.client(t), app("/big", "external", huge)
	s.set("/v2/apps", `{"apps":[`+app("/a", "external", `"x":0`)+`, `+big+`,`+app("/z", "external", `"x":0`)+`],"more":1}`)
	s.set("/v2/pods/::status", `[{`+huge+`,"id":"/other","spec":{"labels":{"HAPROXY_GROUP":"internal"}}}]`)
	s.set("/v2/apps/big", `{"app":`+big+`}`)

	apps := append(readAll(t, c), readApp(t, c, "/big"))
	var got []string
	for _, app := range apps {
		got = append(got, fmt.Sprint(app.ID, " ", app.Unreadable, " ", codes(app.Problems)))
	}
	equal(t, "apps", got, []string{"/a false ", "/big true unreadable-app", "/other false ", "/z false ", "/big true unreadable-app"})
	equal(t, "servers", servers(apps...), []string{"a_80 127.0.0.2:1", "z_80 127.0.0.2:1"})
	failsWith(t, errors.New(apps[1].Problems[0].Message), "over the limit of 32 MiB")

	s.set("/v2/apps", `{"apps":[`+big[:len(big)-1])
	_, err := c.Apps(t.Context())
	failsWith(t, err, "cut off")
}

func TestMemoryIsBoundedWithoutAList(t *testing.T) {
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, nil), taskAt("t", v1, nil))
	readApp(t, c, "/a")
	m := &c.translator.memory
	r := make(recorder, 10)
	d := newDispatcher(r, m)
	for i := range 3 * maxRecent {
		for _, event := range []string{
			`{"eventType":"deployment_info","plan":{"id":"%[1]d","steps":[{"actions":[{"pod":"/p%[1]d"}]}]}}`,
			`{"eventType":"deployment_success","id":"%d"}`,
			`{"eventType":"status_update_event","appId":"/b","taskId":"b.%d","taskStatus":"TASK_KILLED"}`,
		} {
			d.dispatch(fmt.Appendf(nil, event, i))
			<-r
		}
		id := fmt.Sprint("/brief", i)
		m.store(id, record{services: []reconcile.Service{{Tasks: []reconcile.Task{{ID: "t"}}}}})
		m.noteAbsent(id, 0, appKind)
	}
	for name, size := range map[string]int{
		"records": len(m.records) - 1, "departed": len(m.departed.values), "outcomes": len(m.outcomes.values),
		"plans": len(d.openPlans) + len(d.begun), "killed": len(d.killed),
	} {
		if size > maxRecent {
			t.Errorf("it keeps %d %s", size, name)
		}
	}
	equal(t, "the live app", m.served(), map[string]kind{"/a": appKind})
}
