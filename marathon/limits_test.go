package marathon

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

func TestOversizedAppIsItsOwnProblem(t *testing.T) {
	t.Parallel()
	huge := `"env":{"X":"\"}]\\","Y":"` + strings.Repeat("x", workload.MaxEntry+1<<20) + `"}`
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

func TestWhatAStreamKeepsIsBounded(t *testing.T) {
	const most = 4096
	s := newScript(t)
	c := s.client(t)
	s.put(appAt(v1, nil), taskAt("t", v1, nil))
	readApp(t, c, "/a")
	d := newDispatcher(&tally{}, c.translator, Info{Version: "1.8.222"})
	for i := range 3 * most {
		for _, event := range []string{
			`{"eventType":"deployment_info","plan":{"id":"%[1]d","steps":[{"actions":[{"pod":"/p%[1]d"}]}]}}`,
			`{"eventType":"deployment_success","id":"%d"}`,
			`{"eventType":"status_update_event","appId":"/b","taskId":"b.%d","taskStatus":"TASK_KILLED"}`,
			`{"eventType":"instance_changed_event","runSpecId":"/b","instanceId":"b.marathon-%d","condition":"Killed"}`,
		} {
			d.dispatch(fmt.Appendf(nil, event, i))
		}
	}
	for name, size := range map[string]int{
		"plans": len(d.open) + len(d.byApp) + len(d.begun), "instances": len(d.instances),
	} {
		if size > most {
			t.Errorf("it keeps %d %s", size, name)
		}
	}
	equal(t, "the live app", c.translator.Memory.Served(), map[string]workload.Kind{"/a": workload.AppKind})
}

// The limits for one app.
const (
	maxLabelBytes = 1 << 20
	maxRanges     = 10_000
	maxRoutes     = 10_000
	maxPorts      = 1000
	maxTemplate   = 16 << 10
	maxEndpoints  = 500_000
)

// labelledApp reads an app in the group that has some ports, and one task.
func labelledApp(t *testing.T, ports int, labels workload.Settings) app.App {
	t.Helper()
	labels["HAPROXY_GROUP"] = "external"
	task := &workload.Task{ID: "t", Host: "127.0.0.2", State: "TASK_RUNNING"}
	w := &workload.Workload{ID: "/a", Kind: workload.AppKind, Labels: labels, Definition: &workload.Definition{}, Tasks: []*workload.Task{task}}
	for n := range uint16(ports) {
		w.Definition.Ports = append(w.Definition.Ports, workload.Port{Service: 10000 + n, Slot: int(n)})
		task.Ports = append(task.Ports, 20000+n)
	}
	tr := newTranslator(Options{Resolver: testDNS})
	defer tr.Hosts.Close()
	return readApp(t, &saved{translator: tr, workloads: []*workload.Workload{w}}, "/a")
}

func listOf(n int, format string) workload.Value {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+" ", i)
	}
	return workload.Value(text.String())
}

func TestRangesAreLimitedForTheWholeApp(t *testing.T) {
	t.Parallel()
	const acl = "_BACKEND_NETWORK_ALLOWED_ACL"
	a := labelledApp(t, 4, workload.Settings{
		"HAPROXY_0" + acl: listOf(maxRanges-1, "::%d"), "HAPROXY_1" + acl: "::1 ::2", "HAPROXY_1_VHOST": "a.test", "HAPROXY_2" + acl: "::1",
	})
	var got []string
	for _, s := range a.Services {
		got = append(got, fmt.Sprint(len(s.Policies.AllowedRanges()), " ", s.Exposure == app.Closed))
	}
	equal(t, "ranges, and whether closed", got, []string{"9999 false", "0 true", "1 false", "0 false"})
	equal(t, "routes that answer 503", len(a.Services[1].Routes), 3)
	equal(t, "problems", codes(a.Problems), "bad-label")
}

func TestRoutesAreLimitedForTheWholeApp(t *testing.T) {
	t.Parallel()
	for rule, keepsWhatItHas := range map[string]bool{"_BALANCE": false, "_BACKEND_NETWORK_ALLOWED_ACL": true, "_AUTH": true, "_REDIRECT_TO_HTTPS": true} {
		labels := workload.Settings{"HAPROXY_19" + rule: map[string]workload.Value{"_BALANCE": "source", "_REDIRECT_TO_HTTPS": "true"}[rule]}
		labels["HAPROXY_19"+rule] = cmp.Or(labels["HAPROXY_19"+rule], "::1")
		for n := range 20 {
			labels[fmt.Sprintf("HAPROXY_%d_VHOST", n)], labels[fmt.Sprintf("HAPROXY_%d_PATH", n)] = listOf(50, "h%d.test"), listOf(100, "/p%d")
		}
		app, routes := labelledApp(t, 20, labels), 0
		for _, s := range app.Services[:19] {
			routes += len(s.Routes) - 1
		}
		equal(t, rule+": host routes and the app id", routes, maxRoutes+1)
		equal(t, rule+": stays as HAProxy has it", app.Unreadable, keepsWhatItHas)
		failsWith(t, errors.New(app.Problems[0].Message), "all the app's ports together")
	}
}

func TestTooManyBytesOfLabelsCloseTheAppWithoutBeingRead(t *testing.T) {
	many := workload.Settings{}
	for i := range maxLabelBytes / 10 {
		many[fmt.Sprint("HAPROXY_X", i)] = ""
	}
	for name, labels := range map[string]workload.Settings{"long": {"HAPROXY_0_VHOST": workload.Value(strings.Repeat("a,", maxLabelBytes))}, "many": many} {
		labels["HAPROXY_1_PORT"] = "81"
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		a := labelledApp(t, 2, labels)
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > maxLabelBytes/4 {
			t.Errorf("%s: the refusal allocates %d bytes", name, after.TotalAlloc-before.TotalAlloc)
		}
		var got []string
		for _, s := range a.Services {
			got = append(got, fmt.Sprint(s.Name, " ", s.Exposure == app.Closed))
		}
		equal(t, name+": closed", got, []string{"a_10000 true", "a_81 true"})
		equal(t, name+": keeps its routes, and says why", fmt.Sprint(a.Unreadable, " ", codes(a.Problems)), "true bad-label")
	}
}

func TestPortsAreLimited(t *testing.T) {
	t.Parallel()
	app := labelledApp(t, maxPorts+2, workload.Settings{"HAPROXY_0_ENABLED": "false"})
	equal(t, "services, other ports and problems", fmt.Sprint(len(app.Services), " ", len(app.Unserved), " ", codes(app.Problems)), "1000 2 bad-label")

	tasks := strings.Repeat(`{"id":"t","host":"127.0.0.2"},`, maxEndpoints/maxPorts)
	app = readSaved(t, `{"id":"/a","ports":[`+strings.Repeat("80,", maxPorts)+`80],"tasks":[`+tasks[:len(tasks)-1]+`]}`, everyApp)[0]
	equal(t, "too many ports of tasks", fmt.Sprint(app.Unreadable, " ", len(app.Services[0].Tasks)), "true 0")
}
