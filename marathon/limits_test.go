package marathon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile"
)

func TestOversizedAppIsItsOwnProblem(t *testing.T) {
	t.Parallel()
	huge := `"env":{"X":"\"}]\\","Y":"` + strings.Repeat("x", MaxEntry+1<<20) + `"}`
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
	m := &c.translator.Memory
	d := newDispatcher(&tally{}, c.translator, Info{Version: "1.8.222"})
	for i := range 3 * maxRecent {
		for _, event := range []string{
			`{"eventType":"deployment_info","plan":{"id":"%[1]d","steps":[{"actions":[{"pod":"/p%[1]d"}]}]}}`,
			`{"eventType":"deployment_success","id":"%d"}`,
			`{"eventType":"status_update_event","appId":"/b","taskId":"b.%d","taskStatus":"TASK_KILLED"}`,
			`{"eventType":"instance_changed_event","runSpecId":"/b","instanceId":"b.marathon-%d","condition":"Killed"}`,
		} {
			d.dispatch(fmt.Appendf(nil, event, i))
		}
		id := fmt.Sprint("/brief", i)
		m.store(reconcile.App{ID: id}, Record{Services: []reconcile.Service{{Tasks: []reconcile.Task{{ID: "t"}}}}})
		m.NoteAbsent(id, 0, AppKind)
	}
	for name, size := range map[string]int{
		"records": len(m.records) - 1, "departed": len(m.unlisted.values), "outcomes": len(m.outcomes.values),
		"plans": len(d.open) + len(d.byApp) + len(d.begun), "instances": len(d.instances),
	} {
		if size > maxRecent {
			t.Errorf("it keeps %d %s", size, name)
		}
	}
	equal(t, "the live app", m.Served(), map[string]Kind{"/a": AppKind})
}

// labelledApp reads an app in the group that has some ports, and one task.
func labelledApp(t *testing.T, ports int, labels Settings) reconcile.App {
	t.Helper()
	labels["HAPROXY_GROUP"] = "external"
	app := appJSON{ID: "/a", Labels: labels, Tasks: []*Task{{ID: "t", Host: "127.0.0.2", State: "TASK_RUNNING"}}}
	for n := range uint16(ports) {
		app.Ports, app.Tasks[0].Ports = append(app.Ports, 10000+n), append(app.Tasks[0].Ports, 20000+n)
	}
	tr := newTranslator(Options{Resolver: testDNS})
	defer tr.Hosts.Close()
	return readApp(t, &saved{translator: tr, workloads: []*Workload{app.workload(nil)}}, "/a")
}

func listOf(n int, format string) Value {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+" ", i)
	}
	return Value(text.String())
}

func TestRangesAreLimitedForTheWholeApp(t *testing.T) {
	t.Parallel()
	const acl = "_BACKEND_NETWORK_ALLOWED_ACL"
	app := labelledApp(t, 4, Settings{
		"HAPROXY_0" + acl: listOf(maxRanges-1, "::%d"), "HAPROXY_1" + acl: "::1 ::2", "HAPROXY_1_VHOST": "a.test", "HAPROXY_2" + acl: "::1",
	})
	var got []string
	for _, s := range app.Services {
		got = append(got, fmt.Sprint(len(s.Allow), " ", s.Exposure == reconcile.Closed))
	}
	equal(t, "ranges, and whether closed", got, []string{"9999 false", "0 true", "1 false", "0 false"})
	equal(t, "routes that answer 503", len(app.Services[1].Routes), 3)
	equal(t, "problems", codes(app.Problems), "bad-label")
}

func TestRoutesAreLimitedForTheWholeApp(t *testing.T) {
	t.Parallel()
	for rule, keepsWhatItHas := range map[string]bool{"_BALANCE": false, "_BACKEND_NETWORK_ALLOWED_ACL": true, "_AUTH": true, "_REDIRECT_TO_HTTPS": true} {
		labels := Settings{"HAPROXY_19" + rule: map[string]Value{"_BALANCE": "source", "_REDIRECT_TO_HTTPS": "true"}[rule]}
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
	many := Settings{}
	for i := range maxLabelBytes / 10 {
		many[fmt.Sprint("HAPROXY_X", i)] = ""
	}
	for name, labels := range map[string]Settings{"long": {"HAPROXY_0_VHOST": Value(strings.Repeat("a,", maxLabelBytes))}, "many": many} {
		labels["HAPROXY_1_PORT"] = "81"
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		app := labelledApp(t, 2, labels)
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > maxLabelBytes/4 {
			t.Errorf("%s: the refusal allocates %d bytes", name, after.TotalAlloc-before.TotalAlloc)
		}
		var got []string
		for _, s := range app.Services {
			got = append(got, fmt.Sprint(s.Name, " ", s.Exposure == reconcile.Closed))
		}
		equal(t, name+": closed", got, []string{"a_10000 true", "a_81 true"})
		equal(t, name+": keeps its routes, and says why", fmt.Sprint(app.Unreadable, " ", codes(app.Problems)), "true bad-label")
	}
}

func TestPortsAreLimited(t *testing.T) {
	t.Parallel()
	app := labelledApp(t, MaxPorts+2, Settings{"HAPROXY_0_ENABLED": "false"})
	equal(t, "services, other ports and problems", fmt.Sprint(len(app.Services), " ", len(app.Unserved), " ", codes(app.Problems)), "1000 2 bad-label")

	tasks := strings.Repeat(`{"id":"t","host":"127.0.0.2"},`, maxEndpoints/MaxPorts)
	app = readSaved(t, `{"id":"/a","ports":[`+strings.Repeat("80,", MaxPorts)+`80],"tasks":[`+tasks[:len(tasks)-1]+`]}`, everyApp)[0]
	equal(t, "too many ports of tasks", fmt.Sprint(app.Unreadable, " ", len(app.Services[0].Tasks)), "true 0")
}

func TestNamesThatTimeOutHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waiting atomic.Int64
		tr := newTranslator(Options{Groups: []string{"*"}, Resolver: resolverFunc(func(ctx context.Context, host string) ([]netip.Addr, error) {
			if strings.HasPrefix(host, "good") {
				return []netip.Addr{netip.MustParseAddr("127.0.0.2")}, nil
			}
			waiting.Add(1)
			defer waiting.Add(-1)
			<-ctx.Done()
			return nil, ctx.Err()
		})})
		defer tr.Hosts.Close()
		// list reads an app on a good agent after one on many lost ones, and returns the time on the fake clock.
		list := func(good, lost string) time.Duration {
			r, start := tr.Begin(), time.Now()
			for id, hosts := range map[string][]string{"/good": {good}, "/bad": strings.Fields(string(listOf(2*maxLookups, lost)))} {
				app := appJSON{ID: id, Ports: []uint16{80}}
				for _, host := range hosts {
					app.Tasks = append(app.Tasks, &Task{ID: host, Host: host, Ports: []uint16{1}, State: "TASK_RUNNING"})
				}
				r.Add(app.workload(nil))
			}
			apps, err := r.FinishList(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			equal(t, "servers and rechecks", fmt.Sprint(servers(apps...), apps[0].Recheck), "[good_80 127.0.0.2:1] true")
			return time.Since(start)
		}
		equal(t, "the first list", list("good1", "lost%d"), lookupTimeout)
		time.Sleep(2 * failureLife)
		equal(t, "while they are tried again", list("good2", "lost%d"), 0)
		synctest.Wait()
		equal(t, "retries under way", waiting.Load(), maxLookups)
		equal(t, "a later list with new names", list("good3", "other%d"), refreshPatience)
	})
}

func TestAReplyThatIsCutAnywhereIsRefused(t *testing.T) {
	const reply = `{"apps": [{"id":"/a","tasks":[{"id":"t","ports":[1]}]} , {"id":"/b","instances":10}], "more":true}`
	for n := range len(reply) {
		failsWith(t, ExplainReply(DecodeApps(strings.NewReader(reply[:n]), func(*Workload) {})), "cut off")
		_, err := decodeOne(strings.NewReader(reply[:n]), new(appJSON), 1)
		failsWith(t, ExplainReply(err), "cut off")
	}
}
