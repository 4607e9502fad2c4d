package reconcile

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

func (s *sidecar) wantReady(want bool, when string) {
	s.t.Helper()
	s.after(time.Second)
	var isMarked bool
	s.haproxy.locked(func() { isMarked = s.haproxy.entries[entry.FilledKey] != "" })
	if status := s.Status().Targets[0]; status.Ready != want || isMarked != want {
		s.t.Fatalf("%s: ready is %v, and HAProxy's own record %v", when, status.Ready, isMarked)
	}
}

func unjudged(a app.App, state app.LivenessState) app.App {
	a = withState(a, app.Unknown, 0)
	for i := range a.Services[0].Tasks {
		a.Services[0].Tasks[i].Liveness = state
	}
	return a
}

func TestHAProxyIsReadyOnlyOnceTheLivenessHasSpoken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 1), appOf(1, 1), unjudged(appOf(2, 1), app.LivenessAwaited))
		s.wantReady(false, "while one verdict is on its way")
		s.source.set(appOf(0, 1), unjudged(appOf(1, 1), app.LivenessUnread), unjudged(appOf(2, 1), app.LivenessUnread), unjudged(appOf(3, 1), app.LivenessUnread), unjudged(appOf(4, 1), app.LivenessUnread))
		s.announce("")
		s.wantReady(false, "while most cannot be read")
		s.source.set(appOf(0, 1), appOf(1, 1), unjudged(appOf(2, 1), app.LivenessUnread))
		s.announce("")
		s.wantReady(true, "while one cannot be read")
	})
}

func TestAServerKeepsItsWeightUntilTheLivenessHasSpoken(t *testing.T) {
	heavy := appOf(0, 1)
	heavy.Services[0].Tasks[0].Weight = 7
	for _, state := range []app.LivenessState{app.LivenessAwaited, app.LivenessUnread} {
		if ops := planOnce(t, filledWith(t, heavy), unjudged(appOf(0, 1), state)).Operations; len(ops) > 0 {
			t.Errorf("the plan is %+v", ops)
		}
	}
}

func TestAGroupThatMatchesNoLabelledAppIsNotReady(t *testing.T) {
	for name, test := range map[string]struct {
		apps    []app.App
		isReady bool
		notice  string
	}{
		"no app at all":       {nil, true, ""},
		"no app has a group":  {[]app.App{{ID: "/a"}}, true, "1 app read, none in group externl"},
		"all are in others":   {[]app.App{{ID: "/a"}, {ID: "/b", Membership: app.InOtherGroup}}, false, "2 apps read, none in group externl"},
		"its own has no port": {[]app.App{{ID: "/a", Membership: app.InOwnGroup}, {ID: "/b", Membership: app.InOtherGroup}}, true, "2 apps read, none with a port to serve"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{Selection: "in group externl"}, test.apps...)
			if s.wantReady(test.isReady, name); s.Status().Source.Notice != test.notice {
				t.Errorf("%s: the notice is %q", name, s.Status().Source.Notice)
			}
			s.source.set(app.App{ID: "/a", Membership: app.InOwnGroup})
			s.announce("")
			s.wantReady(true, name+", once an app is in the group")
		})
	}
}

func TestPodsThatKeepFailingDelayReadinessOnlyForAFewTries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Source: &fakeSource{apps: appsOf(1, 1), podsErr: errors.New("500"), delay: 600 * time.Millisecond}})
		s.wantServing(1, "after the first list")
		s.wantReady(false, "after two tries")
		s.after(3 * time.Second)
		s.wantReady(true, "after four")
	})
}
