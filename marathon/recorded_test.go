package marathon

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// These tests give pacer what real Marathons have sent. Those of whole deployments on 1.8 are in e2e.

func recorded(t *testing.T, name string) string { return sample(t, "recorded/"+name) }

func TestRecordedReplies(t *testing.T) {
	for name, want := range map[string][]string{
		"v1.8-app-bridge.json":               {"bridge_10030 127.150.0.3:28423", "bridge_10031 127.150.0.3:28424", "bridge_10032 127.150.0.3:28425"},
		"v1.8-app-legacy.json":               {"legacy_10039 127.150.1.167:8080", "legacy_10040 127.150.1.167:8081"},
		"v1.8-app-resident-suspended.json":   nil,
		"v1.8-app-resident-two-results.json": {"res1_10015 127.150.0.1:30911"},
		"v1.8-app-user.json":                 nil,
		"v1.8-podbridge-status.json":         {"pp_br_10071 127.150.0.2:29284", "pp_br_10071 127.150.0.4:27382"},
		"v1.8-podnet-degraded-status.json":   {"pp_br_10071 127.150.14.109:8080"},
		"v1.8-podnet-status.json": {
			"podnet_10080 127.150.125.123:8080", "podnet_10080 127.150.196.130:8080", "podnet_10081 127.150.125.123:8081", "podnet_10081 127.150.196.130:8081",
		},
		"v1.4-pods-status.json": {"cpod_10012 127.202.108.7:8080", "cpod_10012 127.202.76.43:8080", "pod_10011 127.202.0.3:23408", "pod_10011 127.202.0.4:27077"},
		// The tasks of /shop/web are long dead.
		"v0.7.5-new-leader-stale.json": {
			"plain_10001 127.201.0.1:21028", "plain_10001 127.201.0.2:21001", "plain_10001 127.201.0.2:21004", "plain_10001 127.201.0.4:21324",
		},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, "servers", servers(readSaved(t, recorded(t, name), everyApp)...), want)
		})
	}
}

func TestRecordedOrderOfTasks(t *testing.T) {
	first := readSaved(t, recorded(t, "v0.7.5-order-1.json"), everyApp)
	equal(t, "servers", len(servers(first...)), 10)
	for _, name := range []string{"v0.7.5-order-2.json", "v0.7.5-apps.json"} {
		equal(t, name, readSaved(t, recorded(t, name), everyApp), first)
	}
}

func TestRecordedGroupHasNoTasks(t *testing.T) {
	_, err := Saved("group.json", strings.NewReader(recorded(t, "v1.8-group-default.json")), everyApp)
	failsWith(t, err, "embed=group.apps.tasks")
}

func TestRecordedFailover(t *testing.T) {
	s := newScript(t)
	c := connect(t, Config{URLs: []string{s.url}, Options: everyApp})
	s.set("/v2/apps", recorded(t, "v1.4-apps.json"))
	equal(t, "servers", len(servers(readAll(t, c)...)), 17)

	for _, name := range []string{"v1.4-failover-502.txt", "v1.4-failover-503.txt", "v0.7.5-standby-dead-leader.txt"} {
		var status int
		_, _ = fmt.Sscanf(recorded(t, name), "HTTP %d", &status)
		if s.set("/v2/apps", status); status == http.StatusOK {
			s.set("/v2/apps", "")
		}
		_, err := c.Apps(t.Context())
		failsWith(t, err, fmt.Sprint("status ", status))
	}

	// The new leader's first list shows no deployment, so pacer asks again before it trusts that.
	s.set("/v2/apps", recorded(t, "v1.4-apps-after-failover.json"))
	before := s.count("/v2/apps")
	for _, app := range readAll(t, c) {
		if app.ID == "/web" && strings.Contains(states(t, app), "failing") {
			t.Errorf("a lack of results fails a task: %s", states(t, app))
		}
	}
	equal(t, "lists", s.count("/v2/apps")-before, 2)
}

func TestRecordedStreams(t *testing.T) {
	for name, c := range map[string]struct {
		path, reply, app string
		killed           int
	}{
		"v1.4-events-readiness-roll.sse": {"/v2/apps", "v1.4-apps.json", "/ready", 3},
		"v1.4-events-pod-roll.sse":       {"/v2/pods/::status", "v1.4-pods-status.json", "/pod", 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			client := s.client(t)
			s.put(appAt(v1, nil))
			s.set(c.path, recorded(t, c.reply))
			readAll(t, client)
			var want []string
			for _, task := range client.translator.Memory.Recall(c.app).Services[0].Tasks {
				want = append(want, "ended "+c.app+" "+task.ID, "told "+c.app+" "+task.ID+"=leaving")
			}
			slices.Sort(want)

			r := make(recorder, 1000)
			_ = readFrames(strings.NewReader(recorded(t, name)), newDispatcher(r, client.translator, Info{Version: "1.4.13"}).dispatch)
			r <- "end of stream"
			got := slices.DeleteFunc(r.until(t, "end of stream"), func(line string) bool { return line == "changed "+c.app || line == "confirm "+c.app })
			equal(t, "calls", got, want)
			equal(t, "tasks", len(want), 2*c.killed)
		})
	}
}
