package marathon

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

var backendName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*_[1-9][0-9]{0,4}$`)

// checkContract asserts what the planner may take for granted of any app.
func checkContract(t *testing.T, a app.App) {
	for _, s := range a.Services {
		if !backendName.MatchString(s.Name) || !slices.Contains(app.Profiles(), s.Profile) {
			t.Errorf("service %q has the profile %s", s.Name, s.Profile)
		}
		if err := errors.Join(route.CheckText(s.CheckPath), s.Policies.Check()); err != nil {
			t.Errorf("%q, %v: %v", s.CheckPath, s.Policies, err)
		}
		for _, rt := range s.Routes {
			if text := rt.String(); s.Profile.Mode == app.TCP && !strings.HasPrefix(text, "port") && !strings.Contains(text, "passthrough") {
				t.Errorf("a TCP service has the route %s", rt)
			}
		}
		for _, task := range s.Tasks {
			isServing := task.State == app.Serving
			if isServing != (task.Reason == "") || isServing && (!task.Addr.IsValid() || task.Addr.Port() == 0) || task.Weight < 0 || task.Weight > app.MaxWeight {
				t.Errorf("task %+v", task)
			}
		}
	}
	for _, problem := range a.Problems {
		if strings.ContainsAny(problem.Message, "\r\n\x1b") {
			t.Errorf("the message %q is not one line of text", problem.Message)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add([]byte(`{"apps":[` + oneApp + `]}`))
	f.Add([]byte(`{"apps":[{"id":"a","networks":[{}],"container":{"portMappings":[{"containerPort":1,"hostPort":0,"servicePort":2}]},
		"healthChecks":[{"protocol":"MESOS_HTTP","port":1}],"tasks":[{"ports":[3],"state":"TASK_RUNNING","healthCheckResults":[null]}]}]}`))
	f.Add([]byte(`[{"id":"/p","spec":{"labels":{"HAPROXY_0_PORT":"1"},"containers":[{"endpoints":[{"name":"e"}],"healthCheck":{"tcp":{"endpoint":"e"}}}]},
		"instances":[{"status":"STABLE","agentHostname":"::1","containers":[{"endpoints":[{"name":"e","allocatedHostPort":2}]}]}]}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		streamed := &saved{translator: newTranslator(everyApp)}
		add := func(w *workload.Workload) { streamed.workloads = append(streamed.workloads, w) }
		if (workload.DecodeApps(bytes.NewReader(data), add) == nil || workload.DecodePods(bytes.NewReader(data), add) == nil) && !json.Valid(data) {
			t.Error("accepted what is not JSON")
		}
		sources := []app.Source{streamed}
		if source, err := Saved("reply", bytes.NewReader(data), everyApp); err == nil {
			sources = append(sources, source)
		}
		for _, source := range sources {
			list, _ := source.Apps(t.Context())
			for _, app := range list.Apps {
				checkContract(t, app)
			}
		}
	})
}

func FuzzLabels(f *testing.F) {
	// Package labels has a test that this page lists every label.
	page, err := os.ReadFile("../docs/labels.md")
	if err != nil {
		f.Fatal(err)
	}
	names := regexp.MustCompile(`\b(HAPROXY|PACER)_(\{n\}_)?[A-Z][A-Z_]+`).FindAllString(string(page), -1)
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	for i := range names {
		f.Add(uint8(i), "/a;b\n<<", uint8(len(names)-1-i), "1")
	}
	f.Fuzz(func(t *testing.T, i uint8, first string, j uint8, second string) {
		key := func(i uint8) string { return strings.Replace(names[int(i)%len(names)], "{n}", "0", 1) }
		labels := []string{"_VHOST=x.test", key(i) + "=" + first, key(j) + "=" + second}
		checkContract(t, labelled(t, Options{}, `"ports":[80,81],"healthChecks":[{"protocol":"COMMAND"},{"portIndex":1}]`, labels...))

		// No path, however bad, may route more than the paths that it names.
		for _, route := range labelled(t, Options{}, onePort, "_VHOST=x.test", "_PATH="+first).Services[0].Routes {
			if route.String() == "host x.test/" && first != "" && !slices.Contains(strings.Fields(first), "/") {
				t.Errorf("the path %q routes the whole host", first)
			}
		}
		if s := labelled(t, Options{}, onePort, "_BACKEND_NETWORK_ALLOWED_ACL="+first).Services[0]; first != "" && s.Policies.AllowedRanges() == nil && s.Exposure != app.Closed {
			t.Errorf("the allow list %q admits everyone", first)
		}
	})
}

// tally counts the calls that a watcher could not act on.
type tally struct{ unnamedEnds int }

func (*tally) Changed(string)        {}
func (*tally) Streaming(bool, error) {}
func (*tally) Answering(error)       {}

func (t *tally) Told(news app.News) {
	if news.App.ID == "" || slices.Contains(news.Ended, "") {
		t.unnamedEnds++
	}
}

func FuzzEvents(f *testing.F) {
	f.Add("event: e\r\ndata: {\"eventType\":\"status_update_event\",\"appId\":\"/a\",\"taskId\":\"t\",\"taskStatus\":\"TASK_KILLED\"}\r\n\r\n")
	f.Add(`data: {"eventType":"deployment_info","plan":{"steps":[{"actions":[{"pod":"/p"}]}]},"currentStep":{}}` + "\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		calls := &tally{}
		_ = readFrames(strings.NewReader(stream), newDispatcher(calls, newTranslator(Options{}), Info{Version: "1.8.222"}).dispatch)
		equal(t, "ends that name no task", calls.unnamedEnds, 0)
	})
}
