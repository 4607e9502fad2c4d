package marathontest

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func get(t *testing.T, url string) string {
	reply, err := http.Get(url)
	if err != nil {
		t.Error(err)
		return ""
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Error(err)
	}
	return string(body)
}

func TestHeldReplyIsStaleAndBlocksNothing(t *testing.T) {
	for id, path := range map[string]string{"/a": "/v2/apps/a", "": "/v2/apps?embed=apps.tasks"} {
		s := NewServer(Options{})
		t.Cleanup(s.Close)
		s.Put(App{ID: "/a", Tasks: []Task{{ID: "doomed"}}})
		hold, held := s.HoldNext(id), make(chan string, 1)
		go func() { held <- get(t, s.URL+path) }()
		<-hold.Caught

		s.KillTask("/a", "doomed")
		if fresh := get(t, s.URL+path); strings.Contains(fresh, "doomed") {
			t.Errorf("a later reply has the killed task: %s", fresh)
		}
		hold.Release()
		if stale := <-held; !strings.Contains(stale, "doomed") {
			t.Errorf("the held reply lacks the killed task: %s", stale)
		}
		if stats := s.Stats(); stats.Peak != 2 || stats.Apps+stats.Lists != 2 {
			t.Errorf("two requests at once gave %+v", stats)
		}
	}
}

func TestShuffle(t *testing.T) {
	s := NewServer(Options{Shuffle: true})
	defer s.Close()
	s.Put(App{ID: "/a", Tasks: make([]Task, 50)})
	if first, second := get(t, s.URL+"/v2/apps/a"), get(t, s.URL+"/v2/apps/a"); first == second || len(first) != len(second) {
		t.Errorf("want the same tasks in two orders, got:\n%s\n%s", first, second)
	}
}
