package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// watchedSidecar is a sidecar with the URL of its admin server.
type watchedSidecar struct {
	*rig.Sidecar
	c   *cluster
	url string
}

func (c *cluster) runWatched(args ...string) watchedSidecar {
	c.t.Helper()
	address := netip.AddrPortFrom(haproxytest.Loopback(), adminPort).String()
	s := watchedSidecar{c.run(append(args, "--listen", address)...), c, "http://" + address}
	c.awaitStatus(http.StatusOK, s.url+"/healthz")
	return s
}

func (s watchedSidecar) call(method, path, token string) (status int, body string) {
	s.c.t.Helper()
	request, err := http.NewRequestWithContext(s.c.t.Context(), method, s.url+path, nil)
	s.c.must(err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := rig.NewClient(&http.Transport{DisableKeepAlives: true}).Do(request)
	s.c.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	s.c.must(err)
	return response.StatusCode, string(text)
}

func (s watchedSidecar) awaitMatch(path string, patterns ...string) {
	s.c.t.Helper()
	s.c.await(func() error {
		_, body := s.call(http.MethodGet, path, "")
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)" + pattern).MatchString(body) {
				return fmt.Errorf("%s does not match %s:\n%s", path, pattern, regexp.MustCompile(`(?m)^(#|go_|process_).*\n`).ReplaceAllString(body, ""))
			}
		}
		return nil
	})
}

func (s watchedSidecar) expect(method, path, token string, want int) {
	s.c.t.Helper()
	if status, body := s.call(method, path, token); status != want {
		s.c.t.Errorf("%s %s: %d %s, want %d", method, path, status, body, want)
	}
}

func TestAdminServerThroughOutages(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{line: "3.0", marathon: marathontest.Options{User: "ops", Password: "marathon-secret"}})
	statsd, err := net.ListenPacket("udp", netip.AddrPortFrom(c.addr, 0).String())
	c.must(err)
	defer statsd.Close()
	tokenFile := filepath.Join(t.TempDir(), "token")
	c.must(os.WriteFile(tokenFile, []byte("\ufefftoken-secret\r\n"), 0o600))
	app := webApp("/web", 10000)
	app.Env = map[string]string{"PASSWORD": "env-secret"}
	tasks := c.deploy(app, 2)
	c.deploy(webApp("/staff", 10001, "HAPROXY_0_AUTH", "staff:ops:hash-secret"), 1)

	c.marathon.SetFault(marathontest.Down)
	s := c.runWatched("--marathon", strings.Replace(c.marathon.URL, "://", "://ops:marathon-secret@", 1), "--admin-token-file", tokenFile,
		"--statsd", statsd.LocalAddr().String(), "--statsd-prefix", "lb", "--guard-confirm", "1h", "--poll", "200ms")
	expectNoSecrets := func() {
		for _, path := range []string{"/metrics", "/api/v1/status", "/api/v1/apps", "/api/v1/app?id=/web", "/api/v1/app?id=/staff", "/api/v1/timeline"} {
			_, body := s.call(http.MethodGet, path, "")
			expectText(t, body+s.Log(), "!-secret")
		}
	}
	s.expect("GET", "/readyz", "", http.StatusServiceUnavailable)
	c.marathon.SetFault(marathontest.NoFault)
	c.awaitStatus(http.StatusOK, s.url+"/readyz")
	s.awaitMatch("/metrics", `^pacer_source_streaming\S+ 1$`, `^pacer_problems{code="needs-declared-backend"} 1$`,
		`^pacer_operations_total{op="add-server",result="applied",\S+ 2$`, `^pacer_spare_backends_free{profile="tcp-roundrobin",\S+ 255$`)

	// This comes before the kill, whose passes would repair the server without calling it drift.
	backend := c.backend("web_10000")
	c.command("disable server %s/%s", backend, c.servers(backend)[tasks[0].Addr]["svname"])
	s.expect("POST", "/api/v1/resync", "wrong", http.StatusUnauthorized)
	s.expect("POST", "/api/v1/resync", "token-secret", http.StatusAccepted)
	s.awaitMatch("/metrics", `^pacer_drift_repaired_total\S+ 1$`)
	s.awaitMatch("/api/v1/timeline", `^\[{[^{]*"drift":1,[^{]*{"op":"enable-server"`)

	c.marathon.KillTask(app.ID, tasks[1].ID)
	s.awaitMatch("/metrics", `^pacer_event_to_applied_seconds_count\S+ [1-9]`, `^pacer_events_total [1-9]`, `op="remove-server",result="applied"`)
	s.awaitMatch("/api/v1/app?id=/web", `"tasks":\[{[^{}]*({[^{}]*}[^{}]*)?}\]`)

	c.marathon.SetFault(marathontest.Down)
	s.awaitMatch("/api/v1/status", `"headline":"1 service cannot serve clients","detail":"/staff: [^"]*Marathon cannot be read`)
	s.expect("GET", "/readyz", "", http.StatusOK)
	s.expect("GET", "/healthz", "", http.StatusOK)
	expectNoSecrets()

	c.marathon.Hide("/web", "/staff")
	c.marathon.SetFault(marathontest.NoFault)
	s.awaitMatch("/metrics", `^pacer_held_operations\S+ [1-9]`)
	s.expect("GET", "/readyz", "", http.StatusOK)
	c.awaitApp(app.ID, c.url(10000, "/"))
	s.expect("POST", "/api/v1/resync?force", "token-secret", http.StatusAccepted)
	s.awaitMatch("/metrics", `^pacer_held_operations\S+ 0$`, `^pacer_spare_backends_free{profile="tcp-roundrobin",\S+ 256$`)

	c.must(c.haproxy.Crash())
	c.awaitStatus(http.StatusServiceUnavailable, s.url+"/readyz")
	s.expect("GET", "/healthz", "", http.StatusOK)
	c.must(c.haproxy.Restart())
	c.awaitStatus(http.StatusOK, s.url+"/readyz")

	c.must(statsd.SetDeadline(time.Now().Add(patience)))
	received, packet := "", make([]byte, 2048)
	for _, want := range []string{"restart:1|c", "callback.marathon:", "haproxy.reload.marathon.reloaded:", "haproxy.reload.marathon.duration:", "operations.add-server.applied:2|c", "drift:1|c"} {
		for !strings.Contains(received, "\nlb."+want) {
			n, _, err := statsd.ReadFrom(packet)
			if received += "\n" + string(packet[:n]); err != nil {
				t.Fatalf("%v: StatsD got no %s in:%s", err, want, received)
			}
		}
	}
}

func TestAdminFlagsThatCannotWork(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	marathon := marathontest.NewServer(marathontest.Options{})
	defer marathon.Close()
	for _, test := range []struct {
		flag, value, message string
		status               int
	}{
		{"--listen", taken.Addr().String(), "a free address", 1},
		{"--listen", "8000", "host:port", 2},
		{"--admin-token-file", os.DevNull, "is empty", 2},
		{"--admin-token", "two\nlines", "one line", 2},
		{"--statsd", "localhost", "host:port", 2},
	} {
		out := pacerBinary(t).Run("run", "--marathon", marathon.URL, "--haproxy", filepath.Join(t.TempDir(), "absent.sock"), test.flag, test.value)
		if out.Status != test.status || !strings.Contains(out.Stderr, test.message) {
			t.Errorf("%s %q: %+v", test.flag, test.value, out)
		}
	}
}
