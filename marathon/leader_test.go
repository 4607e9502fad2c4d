package marathon

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	mt "github.com/pacer/pacer/marathon/marathontest"
)

// standby is a Marathon 0.7.5. Each reply about apps takes the next of turns, if there is one: the
// leader that there is afterwards, which was missing while that reply was made.
type standby struct {
	mu     sync.Mutex
	leader string
	turns  []string
	lost   bool
	reads  int
}

func (s *standby) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reply any
	switch path := r.URL.Path; {
	case s.lost, path == "/v2/pods/::status":
		w.WriteHeader(http.StatusNotFound)
	case path == "/v2/info":
		reply = object{"version": "0.7.5", "leader": s.leader, "marathon_config": object{"ha": true}}
	default:
		s.reads++
		app := appAt(v1, object{"tasks": []object{taskAt("t", v1, nil)}})
		if len(s.turns) > 0 {
			s.leader, s.turns, app["tasks"] = s.turns[0], s.turns[1:], []object{}
		}
		reply = object{"apps": []object{app}, "app": app}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *standby) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func TestReplyFromBeforeTheLeaderReturned(t *testing.T) {
	s := &standby{leader: "a:80", lost: true}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	c := connect(t, Config{URLs: []string{server.URL}})
	_, err := c.Apps(t.Context())
	failsWith(t, err, "404") // A proxy's passing fault must not end the checks of the leader.

	for range 2 {
		s.change(func() { s.lost, s.turns = false, []string{"a:80"} })
		equal(t, "list", servers(readAll(t, c)...), []string{"a_80 127.0.0.2:31000"})
	}
	s.change(func() { s.turns = []string{"a:80"} })
	equal(t, "one app", states(t, readApp(t, c, "/a")), "t=serving")

	s.change(func() { s.turns = []string{"a:80", "b:80"} })
	_, err = c.Apps(t.Context())
	failsWith(t, err, "changed its leader")

	s.change(func() { s.reads = 0 })
	readAll(t, c)
	s.change(func() { equal(t, "reads of a list that has not changed", s.reads, 1) })
}

func TestAColdLeaderAdmitsNoUnreadyTask(t *testing.T) {
	s := simulate(t, mt.Options{Version: mt.Version1_4})
	app := web("/a", "old")
	app.ReadinessCheck = true
	s.Put(app)
	s.Update("/a", func(a *mt.App) {
		a.Env["V"], a.Deploying = "2", true
		a.Tasks = append(a.Tasks, mt.Task{ID: "new", Host: "127.0.0.2", Ports: []int{31001}, Readiness: mt.NotReady})
	})
	s.Elect(0)
	equal(t, "a pacer that starts then", states(t, readAll(t, connect(t, Config{URLs: s.URLs}))[0]), "new=pending old=serving")
}

func TestTheSuccessorOfAPausedLeaderIsDiscovered(t *testing.T) {
	t.Parallel()
	s := simulate(t, mt.Options{Nodes: 2})
	leaderOnly := func(context.Context) ([]string, error) { return s.Candidates()[:1], nil }
	r := watch(t, connect(t, Config{Discover: leaderOnly, Timeout: time.Hour, Silence: time.Hour}))
	r.until(t, "streaming")
	s.SetFault(mt.Hang, 0)
	r.until(t, "silent: ")
	s.Elect(1)
	r.until(t, "streaming")
	s.Put(web("/a", "t"))
	r.until(t, "changed /a")
}
