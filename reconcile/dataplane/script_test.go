package dataplane_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/pacer/pacer/reconcile/dataplane"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// script is a Data Plane API that describes itself and its process whenever it is asked, and expects
// all other requests in a given order.
type script struct {
	t      *testing.T
	target *dataplane.Target

	mu      sync.Mutex
	release string
	pid     int
	// steps are written "METHOD path => status body", with the path from "runtime/" or "stats/" on.
	// The step "restart" takes no request, and changes the process.
	steps  []string
	bodies []string
}

func newScript(t *testing.T, release string, steps ...string) *script {
	s := &script{t: t, release: release, pid: 1, steps: steps}
	server := httptest.NewServer(s)
	t.Cleanup(func() {
		server.Close()
		if len(s.steps) > 0 {
			t.Errorf("these were never asked for: %q", s.steps)
		}
	})
	var err error
	if s.target, err = dataplane.New(dataplane.Config{URL: server.URL}); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.steps) > 0 && s.steps[0] == "restart" {
		s.steps, s.pid = s.steps[1:], s.pid+1
	}
	path, isOurs := strings.CutPrefix(r.URL.RequestURI(), "/v"+s.release[:1]+"/")
	path = strings.TrimPrefix(strings.TrimPrefix(path, "services/haproxy/"), "runtime/")
	switch {
	case !isOurs:
		w.WriteHeader(http.StatusNotFound)
	case strings.HasSuffix(r.URL.Path, "/runtime/info"):
		info := fmt.Sprintf(`{"info":{"pid":%d,"uptime":1000,"version":"3.2.1"}}`, s.pid)
		if s.release[0] == '2' {
			info = "[" + info + "]"
		}
		_, _ = io.WriteString(w, info)
	case path == "info":
		_, _ = fmt.Fprintf(w, `{"api":{"version":"v%s"}}`, s.release)
	case len(s.steps) == 0 || !strings.HasPrefix(s.steps[0], r.Method+" "+path+" => "):
		s.t.Errorf("got %s %s, want the first of %q", r.Method, path, s.steps)
		w.WriteHeader(http.StatusTeapot)
	default:
		_, reply, _ := strings.Cut(s.steps[0], " => ")
		status, _ := strconv.Atoi(reply[:3])
		sent, _ := io.ReadAll(r.Body)
		s.steps, s.bodies = s.steps[1:], append(s.bodies, string(sent))
		w.WriteHeader(status)
		_, _ = io.WriteString(w, reply[3:])
	}
}

// sent returns the body of the nth expected request.
func (s *script) sent(n int) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bodies[n]
}

func (s *script) session() haproxy.Session { return connect(s.t, s.target) }

func connect(t *testing.T, target haproxy.Target) haproxy.Session {
	t.Helper()
	session, err := target.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

// wantError checks that an error holds some words, or that there is none if they are empty.
func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
		t.Errorf("the error is %v, want %q", err, words)
	}
}

// listMaps is the step that finds the hosts map, the only one that there is.
const listMaps = `GET maps?include_unmanaged=true => 200 [{"file":"pacer-state/hosts.map","storage_name":"hosts.map","id":"3"}]`
