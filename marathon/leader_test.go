package marathon

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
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
