package marathon

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

type object = map[string]any

// with returns a copy of an object with some fields replaced.
func with(base, changes object) object {
	merged := maps.Clone(base)
	maps.Copy(merged, changes)
	return merged
}

// The versions of a scripted app, oldest first.
const v1, v2, v3 = "2026-01-01T00:00:00.000Z", "2026-01-02T00:00:00.000Z", "2026-01-03T00:00:00.000Z"

func ago(d time.Duration) string { return time.Now().Add(-d).UTC().Format(time.RFC3339Nano) }

// appAt is the definition of /a, with one port.
func appAt(version string, changes object) object {
	return with(object{"id": "/a", "version": version, "ports": []int{80}, "labels": object{"HAPROXY_GROUP": "external"}}, changes)
}

func taskAt(id, version string, changes object) object {
	return with(object{"id": id, "version": version, "host": "127.0.0.2", "ports": []int{31000}, "state": "TASK_RUNNING"}, changes)
}

// script is a Marathon that says exactly what a test tells it to, and 404 to all else.
type script struct {
	url     string
	mu      sync.Mutex
	replies map[string]any
	asked   map[string]int
}

func newScript(t *testing.T) *script {
	s := &script{replies: map[string]any{}, asked: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.asked[r.URL.Path]++
		w.Header().Set("X-Marathon-Leader", "self")
		switch reply := s.replies[r.URL.Path].(type) {
		case nil:
			w.WriteHeader(http.StatusNotFound)
		case int:
			w.WriteHeader(reply)
		case string:
			_, _ = w.Write([]byte(reply))
		default:
			_ = json.NewEncoder(w).Encode(reply)
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// set gives a path its reply: a status, a text, or a value to encode.
func (s *script) set(path string, reply any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies[path] = reply
}

// put makes a definition the newest of /a, and keeps it among the versions.
func (s *script) put(definition object, tasks ...object) {
	app := with(definition, object{"tasks": append([]object{}, tasks...)})
	s.set("/v2/apps", object{"apps": []object{app}})
	s.set("/v2/apps/a", object{"app": app})
	s.set("/v2/apps/a/versions/"+definition["version"].(string), definition)
}

func (s *script) count(path string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asked[path]
}

func (s *script) client(t *testing.T) *Client {
	return connect(t, Config{URLs: []string{s.url}, Timeout: patience})
}

// deploy replaces one definition by another under a task of the first. It returns the app as read
// by a client that saw both, and by one that has just started.
func (s *script) deploy(t *testing.T, before, after object, ports ...int) map[string]app.App {
	old, witness := taskAt("old", v1, object{"ports": ports}), s.client(t)
	s.put(appAt(v1, before), old)
	readApp(t, witness, "/a")
	s.put(appAt(v2, after), old)
	apps := map[string]app.App{"witness": readApp(t, witness, "/a")}
	equal(t, "the witness's requests for the old definition", s.count("/v2/apps/a/versions/"+v1), 0)
	apps["latecomer"] = readAll(t, s.client(t))[0]
	return apps
}
