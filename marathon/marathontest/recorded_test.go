package marathontest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// These tests hold the simulation to recordings of real Marathons. Each says what a real one does, and
// checks that against the simulation and, where they are beside the checkout, against the recordings.

func recording(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "..", "..", "shared", "samples", "marathon", "recorded", name))
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the recordings are not beside this checkout")
	} else if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func decode(t *testing.T, text string) (value object) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func recordedEvents(t *testing.T, name string) (events []object) {
	for line := range strings.Lines(recording(t, name)) {
		if data, isFrame := strings.CutPrefix(line, "data: "); isFrame {
			events = append(events, decode(t, data))
		} else if strings.HasPrefix(line, `{"ms"`) && strings.Contains(line, `"event":`) {
			events = append(events, decode(t, line)["event"].(object))
		}
	}
	return events
}

func (b *testbed) heardWhole() (events []object) {
	for _, text := range b.heard(func(e heardEvent) string { return e.text }) {
		events = append(events, decode(b.t, text))
	}
	return events
}

// eventFields has the fields of each event, apart from its type and time.
var eventFields = map[string]string{
	"status_update_event":           "appId host ipAddresses message ports slaveId taskId taskStatus version",
	"instance_changed_event":        "agentId condition host instanceId runSpecId runSpecVersion",
	"instance_health_changed_event": "healthy instanceId runSpecId runSpecVersion",
	"health_status_changed_event":   "alive appId instanceId version",
	"failed_health_check_event":     "appId healthCheck taskId",
	"api_post_event":                "appDefinition clientIp uri",
	"pod_updated_event":             "clientIp uri",
	"group_change_success":          "groupId version",
	"app_terminated_event":          "appId",
	"deployment_info":               "currentStep plan",
	"deployment_step_success":       "currentStep plan",
	"deployment_success":            "id plan",
	"deployment_failed":             "id plan",
}

var uuid = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}`)

// stories tells, in a few words, what happened to each instance and to the deployments. It leaves out
// what hangs on timing: repeats, and "healthy=false", which may come before or after "alive=false".
// Like stories count once.
func stories(t *testing.T, events []object) []string {
	byInstance := map[string][]string{}
	for _, e := range events {
		kind := e["eventType"].(string)
		if strings.HasSuffix(kind, "_health_check_event") && kind != "failed_health_check_event" || kind == "event_stream_attached" {
			continue // The simulation does not announce that checks begin and end.
		}
		fields := slices.DeleteFunc(slices.Sorted(maps.Keys(e)), func(key string) bool { return key == "eventType" || key == "timestamp" })
		if got := strings.Join(fields, " "); got != eventFields[kind] {
			t.Errorf("%s has the fields %q, want %q", kind, got, eventFields[kind])
		}
		word := fmt.Sprint(cmp.Or(e["taskStatus"], e["condition"], any(strings.TrimSuffix(kind, "_event"))))
		switch kind {
		case "health_status_changed_event":
			word = fmt.Sprint("alive=", e["alive"])
		case "instance_health_changed_event":
			word = fmt.Sprint("healthy=", e["healthy"])
		case "api_post_event", "pod_updated_event":
			continue // It comes just before or after group_change_success.
		}
		instance := uuid.FindString(fmt.Sprint(e["taskId"], e["instanceId"]))
		story := byInstance[instance]
		isRepeat := word == "failed_health_check" && slices.Contains(story, word)
		if word != "healthy=false" && !isRepeat && (word != "healthy=true" || len(story) > 0) {
			byInstance[instance] = append(story, word)
		}
	}
	var told []string
	for _, story := range byInstance {
		told = append(told, strings.Join(story, " "))
	}
	slices.Sort(told)
	return slices.Compact(told)
}

func TestEventsAreThoseOfARealMarathon(t *testing.T) {
	const (
		deployed = "deployment_info group_change_success deployment_step_success deployment_success"
		started  = "Provisioned TASK_STARTING Starting TASK_RUNNING Running"
		dies     = "failed_health_check alive=false TASK_KILLED Killed"
	)
	shop := func(release string) Definition {
		d := checked("/shop", "/health", 2)
		d.Env, d.Stop, d.HealthChecks[0].Interval = map[string]string{"V": release}, StopAfter503, 20*time.Millisecond
		return d
	}
	gated := func(release string) Definition {
		d := shop(release)
		d.HealthChecks, d.ReadinessCheck, d.Stop = nil, true, StopGracefully
		return d
	}
	pod := func(release string) Definition {
		d := shop(release)
		d.Pod, d.Stop = true, StopGracefully
		return d
	}
	older := Options{Version: Version1_4, TaskKilling: true}
	for name, c := range map[string]struct {
		marathon Options
		first    Definition
		play     func(*testbed)
		want     []string
	}{
		"v1.8-upgrade.jsonl": {
			first: shop("1"), play: func(b *testbed) { b.finish(b.Deploy(shop("2"))) },
			want: []string{"Running " + dies, "Scheduled " + started + " alive=true healthy=true", deployed},
		},
		"v1.8-kill-and-scale.jsonl": {
			first: shop("1"), play: func(b *testbed) {
				smaller := shop("1")
				smaller.Instances = 1
				b.finish(b.Deploy(smaller))
			},
			want: []string{"Running " + dies, deployed},
		},
		"v1.8-kill.jsonl": {
			first: shop("1"), play: func(b *testbed) {
				b.Kill(b.History()[0].ID)
				b.await("the relaunch", func() bool { return len(b.History()) == 3 && !b.History()[2].Fit.IsZero() })
			},
			want: []string{dies + " " + started + " alive=true healthy=true"},
		},
		"v1.4-events-readiness-roll.sse": {
			marathon: older, first: gated("1"), play: func(b *testbed) { b.finish(b.Deploy(gated("2"))) },
			want: []string{"Created TASK_RUNNING Running", "TASK_KILLING Killing TASK_KILLED Killed", deployed},
		},
		"v1.4-events-pod-roll.sse": {
			marathon: older, first: pod("1"), play: func(b *testbed) { b.finish(b.Deploy(pod("2"))) },
			want: []string{"Created TASK_RUNNING Running TASK_RUNNING healthy=true", "TASK_KILLING Killing healthy=<nil> TASK_KILLED Killed", deployed},
		},
	} {
		t.Run(name+"/simulated", func(t *testing.T) {
			b := newTestbed(t, c.marathon, SchedulerOptions{})
			b.finish(b.Deploy(c.first))
			b.heardWhole()
			c.play(b)
			b.await("the ends, which can come after the deployment's", func() bool {
				return !slices.ContainsFunc(b.History(), func(life Life) bool { return !life.Signalled.IsZero() && life.Ended.IsZero() })
			})
			got := stories(t, b.heardWhole())
			// The definitions may be stored only after a quick deployment has ended.
			for i, story := range got {
				if rest, isLate := strings.CutSuffix(story, " group_change_success"); isLate {
					got[i] = strings.Replace(rest, " ", " group_change_success ", 1)
				}
			}
			b.expect("the stories", got, c.want...)
		})
		t.Run(name+"/recorded", func(t *testing.T) {
			(&testbed{t: t}).expect("the stories", stories(t, recordedEvents(t, name)), c.want...)
		})
	}
}

func TestAnUnreachableTaskReturnsWithAStatusUpdate(t *testing.T) {
	want := []string{"TASK_UNREACHABLE Unreachable TASK_RUNNING Running"}
	t.Run("simulated", func(t *testing.T) {
		b := newTestbed(t, Options{}, SchedulerOptions{})
		b.server.Put(App{ID: "/shop", Tasks: []Task{{Host: "127.0.0.2"}}})
		b.heardWhole()
		b.server.Update("/shop", func(a *App) { a.Tasks[0].State = Unreachable })
		if reply := get(t, b.server.URL+"/v2/apps/shop"); !strings.Contains(reply, `"ipAddresses":[]`) {
			t.Errorf("an unreachable task has addresses: %s", reply)
		}
		b.server.Update("/shop", func(a *App) { a.Tasks[0].State = Running })
		b.expect("the stories", stories(t, b.heardWhole()), want...)
	})
	t.Run("recorded", func(t *testing.T) {
		(&testbed{t: t}).expect("the stories", stories(t, recordedEvents(t, "v1.8-unreachable.jsonl")), want...)
	})
}

// addShape notes the path and the kind of everything in a value, as in ".tasks[].ports[] float64".
func addShape(shape map[string]bool, path string, value any) {
	switch v := value.(type) {
	case nil:
	case []any:
		for _, item := range v {
			addShape(shape, path+"[]", item)
		}
	case object:
		for key, item := range v {
			if key != "labels" && key != "env" && key != "environment" {
				addShape(shape, path+"."+key, item)
			}
		}
	default:
		shape[fmt.Sprintf("%s %T", path, v)] = true
	}
}

func TestRepliesHaveNothingThatARealOneLacks(t *testing.T) {
	checks, ports := []HealthCheck{{Path: "/health"}}, []Port{{Service: 10000, Container: 80}}
	task := []Task{{Host: "127.0.0.2", Ports: []int{31000}}}
	for _, c := range []struct {
		version    Version
		app        App
		path       string
		recordings []string
	}{
		{Version0_7, App{HealthChecks: checks}, "/v2/apps?embed=apps.tasks", []string{"v0.7.5-apps.json"}},
		{Version1_4, App{HealthChecks: checks, ReadinessCheck: true}, "/v2/apps?embed=apps.tasks", []string{"v1.4-apps.json"}},
		{Version1_4, App{HealthChecks: checks, Pod: true}, "/v2/pods/::status", []string{"v1.4-pods-status.json"}},
		{Version1_11, App{HealthChecks: checks}, "/v2/apps/shop", []string{"v1.8-app-resident-two-results.json"}},
		{Version1_11, App{HealthChecks: checks, Network: Bridge}, "/v2/apps/shop", []string{"v1.8-app-bridge.json", "v1.8-app-legacy.json", "v1.8-app-user.json"}},
	} {
		t.Run(c.recordings[0], func(t *testing.T) {
			shapeOf := func(texts ...string) map[string]bool {
				shape := map[string]bool{}
				for _, text := range texts {
					addShape(shape, "", decode(t, `{"reply":`+text+`}`))
				}
				return shape
			}
			var texts []string
			for _, name := range c.recordings {
				texts = append(texts, recording(t, name))
			}
			s := NewServer(Options{Version: c.version})
			defer s.Close()
			c.app.ID, c.app.Ports, c.app.Tasks = "/shop", ports, task
			s.Put(c.app)
			recorded := shapeOf(texts...)
			for field := range shapeOf(get(t, s.URL+c.path)) {
				if !recorded[field] {
					t.Errorf("no real reply has %s", field)
				}
			}
		})
	}
}

func TestAStandbyWhoseLeaderHasDied(t *testing.T) {
	for _, c := range []struct {
		version   Version
		fault     Fault
		want      string
		recording string
	}{
		{Version0_7, Down, "HTTP 200", "v0.7.5-standby-dead-leader.txt"},
		{Version1_4, Down, "HTTP 502", "v1.4-failover-502.txt"},
		{Version1_4, NoLeader, "HTTP 503", "v1.4-failover-503.txt"},
	} {
		t.Run(c.recording, func(t *testing.T) {
			s := NewServer(Options{Version: c.version, Nodes: 2})
			defer s.Close()
			s.SetFault(c.fault, 0)
			if c.fault == NoLeader {
				s.SetFault(NoLeader, 1)
			}
			reply, err := http.Get(s.URLs[1] + "/v2/apps")
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			body, _ := io.ReadAll(reply.Body)
			isPage := strings.HasPrefix(string(body), "<html>")
			if got := fmt.Sprint("HTTP ", reply.StatusCode); got != c.want || isPage != (c.version != Version0_7) {
				t.Errorf("got %s with %q, want %s", got, body, c.want)
			}
			if text := recording(t, c.recording); !strings.HasPrefix(text, c.want) || strings.Contains(text, "<html>") != isPage {
				t.Errorf("a real one answers %s", text)
			}
		})
	}
}

func TestANewLeaderIsCold(t *testing.T) {
	isCold := func(list string) bool {
		list = strings.Join(strings.Fields(list), "")
		return !strings.Contains(list, `"alive"`) && !strings.Contains(list, `"deployments":[{`) && !strings.Contains(list, `"ready":`)
	}
	b := newTestbed(t, Options{Version: Version1_4}, SchedulerOptions{})
	b.server.Put(App{ID: "/shop", Deploying: true, HealthChecks: []HealthCheck{{}}, Tasks: []Task{{Readiness: NotReady}}})
	list := func() string { return get(t, b.server.URL+"/v2/apps?embed=apps.tasks") }
	b.await("a cold list", func() bool { b.server.Elect(0); return isCold(list()) })
	b.await("a warm list", func() bool { return strings.Contains(list(), `"ready":false`) && strings.Contains(list(), `"alive"`) })
	if !isCold(recording(t, "v1.4-apps-after-failover.json")) {
		t.Error("a real one has results or deployments")
	}
}
