package marathon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/reconcile/app"
)

var everyApp = Options{Groups: []string{"*"}, Resolver: testDNS}

func sample(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "..", "shared", "samples", "marathon", name))
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the public Marathon replies are not beside this checkout")
	} else if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestSampleServers(t *testing.T) {
	nginx := []string{"nginx_10000 10.0.6.25:16916", "nginx_10000 10.0.6.25:23336", "nginx_10000 10.0.6.25:31184"}
	for name, want := range map[string][]string{
		"v0.7.5-apps-staging-task.json":    nil,
		"v0.7.5-app-host-healthy.json":     {"toggle_10000 10.141.141.10:31045", "toggle_10000 10.141.141.10:31234"},
		"v0.11-apps-no-tasks.json":         nil,
		"v1.5-group-100-apps.json":         nil,
		"v1.5-apps-bridge-vhost.json":      {"pywebserver_10101 10.0.2.148:1565"},
		"v0.14-apps-bluegreen.json":        append([]string{"nginx_10000 10.0.1.147:25724"}, nginx...),
		"v1.5-apps-bridge-mesos-http.json": nginx,
		"v0.x-apps-health-missing.json":    {"bridged-webapp_9000 192.168.2.114:31315"},
		"v1.x-apps-readiness.json":         nil,
		"v1.4-pods-status.json":            nil,
	} {
		t.Run(name, func(t *testing.T) {
			apps := readSaved(t, sample(t, name), everyApp)
			equal(t, "servers", servers(apps...), want)
			if len(apps) == 0 {
				t.Error("no apps")
			}
			for _, app := range apps {
				if strings.Contains(codes(app.Problems), string(labels.UnreadableApp)) {
					t.Error(app.Problems)
				}
			}
		})
	}
}

func TestSampleGroupTrees(t *testing.T) {
	got := servers(readSaved(t, sample(t, "v1.5-groups-container-net.json"), everyApp)...)
	if !slices.Contains(got, "net_10000 9.0.2.130:10") {
		t.Errorf("servers: %v", got)
	}

	pods := strings.ReplaceAll(sample(t, "v1.x-groups-pods.json"), `"spec": {`, `"spec": {"labels": {"HAPROXY_0_PORT": "10000"},`)
	equal(t, "direct", servers(readSaved(t, pods, everyApp)...), []string{"customvip_10000 9.0.2.2:200"})
	equal(t, "through the agent", servers(readSaved(t, pods, Options{Groups: []string{"*"}, ThroughAgent: true})...), []string{"customvip_10000 10.0.3.185:10968"})
}

func TestSamplesOfMarathonLB(t *testing.T) {
	check := &app.Check{Interval: 3 * time.Second, Fall: 11}
	for name, want := range map[string]struct {
		service string
		check   *app.Check
	}{
		"v1.5-apps-bridge-vhost.json":      {"pywebserver_10101 http-roundrobin [host myvhost.com/ port 10101 app id /pywebserver] ", nil},
		"v0.14-apps-bluegreen.json":        {"nginx_10000 http-roundrobin-httpchk [port 10000 app id /nginx] /", check},
		"v1.5-apps-bridge-mesos-http.json": {"nginx_10000 tcp-roundrobin [port 10000] ", check},
	} {
		for _, app := range readSaved(t, sample(t, name), Options{}) {
			s := app.Services[0]
			equal(t, name, fmt.Sprint(s.Name, " ", s.Profile, " ", s.Routes, " ", s.CheckPath), want.service)
			equal(t, name+" problems", app.Problems, nil)
			for _, task := range s.Tasks {
				equal(t, name+" check", task.Check, want.check)
			}
		}
	}
	blue := readSaved(t, sample(t, "v0.14-apps-bluegreen.json"), Options{})[0]
	equal(t, "deployment", blue.Services[0].Deployment, &app.Deployment{
		DefinedAt:  time.Date(2016, 2, 1, 22, 57, 54, 370000000, time.UTC),
		StartedAt:  time.Date(2016, 2, 1, 14, 57, 54, 371005000, time.UTC),
		ScaledAt:   time.Date(2016, 2, 1, 22, 57, 54, 370000000, time.UTC),
		LaunchedAt: time.Date(2016, 2, 1, 22, 57, 54, 370000000, time.UTC),
		Instances:  1, TargetInstances: 3,
	})
}

func TestSamplesWithoutTheirTasksAreRefused(t *testing.T) {
	for _, name := range []string{"v0.7.5-apps-bridge-udp.json", "v1.5-apps-secret-env.json", "v1.4-appdef-ip-discovery.json"} {
		source, err := Saved(name, strings.NewReader(sample(t, name)), everyApp)
		if err == nil {
			_, err = source.Apps(t.Context())
		}
		failsWith(t, err, name, "embed=apps.tasks")
	}
}

const oneApp = `{"id":"/a","ports":[80],"env":{"KEY":{"secret":"s"},"HAPROXY_GROUP":"external"},
	"tasks":[{"id":"t","host":"agent1","ports":[31000],"startedAt":"2020-01-01T00:00:00.1Z"}]}`

func TestSavedForms(t *testing.T) {
	list := `{"apps":[` + oneApp + `]}`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(list)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"list": list, "app": `{"app":` + oneApp + `}`, "bare app": oneApp, "bare list": " [" + oneApp + "]\r\n",
		"tree": `{"id":"/","groups":[{"groups":[` + list + `]}]}`, "mark": "\ufeff" + list, "UTF-16": utf16,
	} {
		equal(t, name, servers(readSaved(t, text, Options{})...), []string{"a_80 127.1.2.3:31000"})
	}
}

func TestSavedRefusals(t *testing.T) {
	for text, want := range map[string]string{
		``: "empty", `<html>`: "not JSON", `{"apps":[{"id":"/a"}`: "cut off", `{"apps":[]} x`: "not JSON",
		`{"message":"busy"}`: "no apps", `{"apps":null}`: "no apps", `{"apps":{}}`: "no apps", `null`: "no apps", `{"tasks":[]}`: "no apps",
		`[1,2]`: "no entry has an id", `{"apps":[{"id":"/a"},{"id":"a"}]}`: "twice",
	} {
		source, err := Saved("reply.json", strings.NewReader(text), everyApp)
		if err == nil {
			_, err = source.Apps(t.Context())
		}
		failsWith(t, err, "reply.json", want)
	}
}

func TestSavedDefinitionsAreRefused(t *testing.T) {
	for text, remedy := range map[string]string{
		`{"id":"/","apps":[{"id":"/a","instances":2,"ports":[80]}]}`: "embed=group.apps.tasks",
		`[{"id":"/p","containers":[{"name":"c"}]}]`:                  "/v2/pods/::status",
	} {
		_, err := Saved("reply.json", strings.NewReader(text), everyApp)
		failsWith(t, err, "reply.json", remedy)
	}
}
