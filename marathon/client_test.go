package marathon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

var oneServer = []string{"a_10000 127.0.0.2:31000"}

func TestOrderNeverMatters(t *testing.T) {
	s := simulate(t, mt.Options{Shuffle: true})
	for i := range 20 {
		s.Put(web(fmt.Sprint("/a", i), "a", "b", "c", "d"))
	}
	c := connect(t, Config{URLs: s.URLs})
	first := readAll(t, c)
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			again, err := c.Apps(t.Context())
			equal(t, "error", err, nil)
			equal(t, "apps", again.Apps, first)
		})
	}
	readers.Wait()
}

func TestFaultsFailOverOrFail(t *testing.T) {
	for fault, cause := range map[mt.Fault]string{
		mt.Down: "GET", mt.NoLeader: "leader", mt.BadGateway: "502", mt.ProxyError: "500", mt.NotFoundPage: "404",
		mt.Overloaded: "503", mt.EmptyBody: "cut off", mt.CutOff: "cut off",
	} {
		for _, version := range versions {
			t.Run(fmt.Sprint(fault, "/", version), func(t *testing.T) {
				t.Parallel()
				s := simulate(t, mt.Options{Version: version, Nodes: 2})
				s.Put(web("/a", "t"))
				s.Elect(1)
				s.SetFault(fault, 0)
				equal(t, "one app", servers(readApp(t, connect(t, Config{URLs: s.URLs}), "/a")), oneServer)
				c := connect(t, Config{URLs: s.URLs})
				equal(t, "list", servers(readAll(t, c)...), oneServer)

				s.SetFault(fault)
				_, err := c.Apps(t.Context())
				failsWith(t, err, s.URLs[0]+"/v2/apps", s.URLs[1], cause)
				_, err = c.App(t.Context(), "/a")
				failsWith(t, err, cause)
				equal(t, "a deletion", errors.Is(err, app.ErrNoApp), false)

				s.SetFault(mt.NoFault)
				equal(t, "recovered", servers(readAll(t, c)...), oneServer)
			})
		}
	}
}

func TestHangingAndStoppedNodesAreLeft(t *testing.T) {
	t.Parallel()
	s := simulate(t, mt.Options{Nodes: 3})
	s.Put(web("/a", "t"))
	s.Elect(2)
	s.SetFault(mt.Hang, 0)
	s.Stop(1)
	c := connect(t, Config{URLs: s.URLs, Timeout: 2 * time.Second})
	equal(t, "servers", servers(readAll(t, c)...), oneServer)
	s.ResetStats()
	readAll(t, c)
	equal(t, "lists once it has moved on", s.Stats().Lists, 1)

	_, err := connect(t, Config{URLs: s.URLs[:1], Timeout: 50 * time.Millisecond}).Apps(t.Context())
	failsWith(t, err, "timed out")
}

func TestOneRequestForEachRead(t *testing.T) {
	s := simulate(t, mt.Options{})
	s.Put(web("/a", "t"))
	s.Put(pod("/p", "u"))
	c := connect(t, Config{URLs: s.URLs})
	readAll(t, c)
	s.ResetStats()
	readApp(t, c, "a")
	readApp(t, c, "/p")
	s.Delete("/a")
	for range 2 {
		_, err := c.App(t.Context(), "/a")
		equal(t, "deleted", errors.Is(err, app.ErrNoApp), true)
	}
	stats := s.Stats()
	equal(t, "apps and pods", []int{stats.Apps, stats.Pods, stats.Lists}, []int{3, 1, 0})
}

func TestAbsence(t *testing.T) {
	for _, version := range versions {
		s := simulate(t, mt.Options{Version: version})
		s.Put(web("/hidden", "t"))
		s.Hide("/hidden")
		c := connect(t, Config{URLs: s.URLs})
		equal(t, "apps", readAll(t, c), nil)
		for _, id := range []string{"/never", "/hidden", "/"} {
			if _, err := c.App(t.Context(), id); !errors.Is(err, app.ErrNoApp) {
				t.Errorf("%s on %s: %v", id, version, err)
			}
		}
	}
}

// proxied puts a handler in front of a server. A request that it does not answer is redirected there.
func proxied(t *testing.T, s *mt.Server, answer func(http.ResponseWriter, *http.Request) bool) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !answer(w, r) {
			http.Redirect(w, r, s.URL+r.URL.RequestURI(), http.StatusFound)
		}
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestPartlyBlockedAPI(t *testing.T) {
	s := simulate(t, mt.Options{})
	s.Put(web("/a", "t"))
	s.Update("/a", func(a *mt.App) { a.Labels["PACER_0_WEIGHT"] = "2" })
	s.Put(pod("/p", "u"))
	var blocked atomic.Value
	urls := []string{proxied(t, s, func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, blocked.Load().(string)) {
			return false
		}
		http.Error(w, "no", http.StatusForbidden)
		return true
	})}
	c := connect(t, Config{URLs: urls})

	blocked.Store("/versions/")
	app := readAll(t, c)[0]
	equal(t, "with no older definition", fmt.Sprint(states(t, app), " ", codes(app.Problems), " ", app.Recheck), "t=unknown unreadable-app true")

	blocked.Store("/pods")
	// A list that lacks the pods must not make the client forget that there are some.
	for range 2 {
		list, err := c.Apps(t.Context())
		equal(t, "error", err, nil)
		equal(t, "without the pods", servers(list.Apps...), oneServer)
		failsWith(t, list.PodsFailure(), "/v2/pods", "403")
	}
	list, _ := connect(t, Config{URLs: urls}).Apps(t.Context())
	equal(t, "where no pod was served", servers(list.Apps...), oneServer)
	equal(t, "its failure", list.PodsFailure(), nil)
	failsWith(t, list.PodsError, "/v2/pods", "403")
}

type spaces struct{}

func (spaces) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(" ", min(len(p), 4096))), nil
}

func TestBadReplies(t *testing.T) {
	for want, body := range map[string]io.Reader{
		"not JSON":        strings.NewReader("<html>"),
		`no "apps" array`: strings.NewReader(`{"message":"busy"}`),
		"after the end":   strings.NewReader(`{"apps":[]}{}`),
		"embed":           strings.NewReader(`{"apps":[{"id":"/a","tasksRunning":2}]}`),
		"over the limit":  io.MultiReader(strings.NewReader(`{"apps":[`), io.LimitReader(spaces{}, 3*workload.MaxEntry)),
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Marathon-Leader", "self")
			_, _ = io.Copy(w, body)
		}))
		_, err := connect(t, Config{URLs: []string{server.URL}, Timeout: patience}).Apps(t.Context())
		failsWith(t, err, server.URL+"/v2/apps", "status 200", want)
		server.Close()
	}
}

func TestDiscovery(t *testing.T) {
	s := simulate(t, mt.Options{Nodes: 2})
	s.Put(web("/a", "t"))
	var outage error
	c := connect(t, Config{Discover: func(context.Context) ([]string, error) { return s.Candidates()[:1], outage }})

	outage = errors.New("no quorum")
	_, err := c.Apps(t.Context())
	failsWith(t, err, "no quorum")

	outage = nil
	readAll(t, c)
	outage = errors.New("no quorum")
	equal(t, "with the known node", servers(readAll(t, c)...), oneServer)

	outage = nil
	s.Elect(1)
	s.Stop(0)
	info, err := c.Info(t.Context())
	equal(t, "error", err, nil)
	equal(t, "info", info, Info{URL: s.URLs[1], Version: string(mt.Version1_11), Leader: s.Candidates()[0]})
}

func TestURLsAsTyped(t *testing.T) {
	s := simulate(t, mt.Options{BasePath: "/service/marathon"})
	s.Put(web("/a", "t"))
	for _, url := range []string{s.URL + "/", " " + s.URL + "/v2/apps?embed=apps.tasks\n", s.URL + "/ui/#/apps", strings.TrimPrefix(s.URL, "http://"), "HTTP" + s.URL[4:]} {
		equal(t, url, servers(readAll(t, connect(t, Config{URLs: []string{url}}))...), oneServer)
	}
}
