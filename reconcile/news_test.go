package reconcile

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// told is an event that describes some tasks of an app in full.
func told(a app.App, tasks ...app.Task) app.News {
	return app.News{App: app.App{ID: a.ID, Version: a.Version, Services: []app.Service{{Name: a.Services[0].Name, Tasks: tasks}}}, Patience: time.Minute}
}

func TestAnEventThatTellsAllNeedsNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Resync: time.Hour}, appOf(0, 1))
		s.source.set(appOf(0, 2))
		s.source.watcher.Told(told(appOf(0, 0), taskOf(0, 1)))
		synctest.Wait()
		s.wantServing(2, "at once")
		for _, c := range []struct {
			after time.Duration
			reads int
		}{{29 * time.Second, 0}, {32 * time.Second, 1}, {time.Minute, 1}} {
			if s.after(c.after); len(s.source.fetches) != c.reads {
				t.Errorf("it has read %v, want %d reads", s.source.fetches, c.reads)
			}
		}
	})
}

func TestAnEventOfAnotherDefinitionIsNotApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 1))
		news := told(appOf(0, 0), taskOf(0, 1))
		news.App.Version = time.Now()
		s.source.watcher.Told(news)
		synctest.Wait()
		if s.wantServing(1, "after the event"); len(s.source.fetches) != 1 {
			t.Errorf("it has read %v, want the app at once", s.source.fetches)
		}
	})
}

func TestAReadInFlightCannotUndoAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Resync: time.Hour}, appOf(0, 1))
		s.source.locked(func() { s.source.delay = time.Second })
		s.announce("/app0")
		s.source.watcher.Told(told(appOf(0, 0), taskOf(0, 1)))
		s.after(2 * time.Second)
		s.wantServing(2, "after the read")
	})
}

func TestATaskThatOutlivesItsNoticeIsServedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := appOf(0, 2)
		task := &app.Services[0].Tasks[0]
		task.Leaving, task.NoticeEnds = true, time.Now().Add(time.Minute)
		s := startSidecar(t, Config{Resync: time.Hour}, app)
		s.wantServing(1, "on notice")

		// A read that knows nothing of the notice, as after a restart.
		s.source.set(appOf(0, 2))
		s.announce(app.ID)
		s.after(55 * time.Second)
		s.wantServing(1, "shortly before it runs out")
		s.after(5 * time.Second)
		s.wantServing(2, "after that")
	})
}

func TestCostlyListsAreSpacedOut(t *testing.T) {
	for name, c := range map[string]struct {
		resync      time.Duration
		isLossless  bool
		least, most int
	}{
		"by default":                      {0, true, 11, 15},
		"with a stream that drops events": {0, false, 115, 121},
		"with --resync":                   {DefaultResync, true, 115, 121},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := startSidecar(t, Config{Resync: c.resync, Source: &fakeSource{apps: appsOf(1, 2), delay: 390 * time.Millisecond}})
				s.source.watcher.Streaming(c.isLossless, nil)
				s.after(5 * time.Second)
				before := s.source.lists
				for range 60 {
					s.haproxy.locked(func() { s.haproxy.backends["app0_10000"].Servers[0].Maint = true })
					s.after(time.Minute)
					s.wantServing(2, "a minute after someone has disabled a server")
				}
				if lists := s.source.lists - before; lists < c.least || lists > c.most {
					t.Errorf("%d lists in an hour, want %d to %d", lists, c.least, c.most)
				}
			})
		})
	}
}

func TestNewsOfNoAppAsksForAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Resync: time.Hour}, appOf(0, 1))
		s.source.set(appOf(0, 2))
		s.source.watcher.Told(app.News{Patience: time.Minute})
		s.after(time.Second)
		s.wantServing(2, "after the list")
	})
}
