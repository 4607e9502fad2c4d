package reconcile

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// slowReplies is an HAProxy that runs commands at once and answers later. As over a socket, a caller that
// gives up meanwhile never learns what was done.
type slowReplies struct {
	*fakeHAProxy
	delay  time.Duration
	onSend func()
}

func (s *slowReplies) Connect(context.Context) (haproxy.Session, error) { return s, nil }

func (s *slowReplies) Send(ctx context.Context, commands []haproxy.Command) []error {
	if ctx.Err() == nil {
		results := s.fakeHAProxy.Send(ctx, commands)
		s.onSend()
		select {
		case <-time.After(s.delay):
			return results
		case <-ctx.Done():
		}
	}
	return slices.Repeat([]error{ctx.Err()}, len(commands))
}

var waysToRun = map[string]func(context.Context, *Reconciler){
	"sidecar":  func(ctx context.Context, r *Reconciler) { r.Run(ctx) },
	"one shot": func(ctx context.Context, r *Reconciler) { _, _ = r.Apply(ctx, ApplyOptions{}) },
}

// stopWhileSending runs a pacer for two apps, and stops it as soon as it has sent anything.
func stopWhileSending(t *testing.T, h *fakeHAProxy, delay time.Duration, run func(context.Context, *Reconciler)) *fakeMirror {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	target, mirror := &slowReplies{h, delay, stop}, &fakeMirror{}
	r, err := New(Config{
		Source: &fakeSource{apps: appsOf(2, 1)}, Guard: DefaultGuard(),
		Targets: []haproxy.Target{target}, Mirrors: map[haproxy.Target]haproxy.Mirror{target: mirror},
	})
	if err != nil {
		t.Fatal(err)
	}
	run(ctx, r)
	return mirror
}

func TestAPassThatIsUnderWayAtAStopIsFinishedAndSaved(t *testing.T) {
	for name, run := range waysToRun {
		for state, isFilled := range map[string]bool{"empty": false, "filled": true} {
			t.Run(name+"/"+state, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					h := newFake(true, 0)
					if isFilled {
						tryApply(t, h, false, appsOf(1, 1)...)
					}
					saved := stopWhileSending(t, h, time.Millisecond, run).last()
					if saved == nil || len(saved.backends) != 2 {
						t.Fatalf("the last save is %+v", saved)
					}
					h.reloadFrom(saved)
					if left := tryApply(t, h, false, appsOf(2, 1)...); left.Err != nil || len(left.Operations) > 0 {
						t.Errorf("a start from the last save lacks %v (%v)", left.Operations, left.Err)
					}
				})
			})
		}
	}
}

func TestAPassThatIsCutShortSavesAllThatHAProxyHasDone(t *testing.T) {
	for name, run := range waysToRun {
		for _, delay := range []time.Duration{70 * time.Millisecond, 110 * time.Millisecond, 300 * time.Millisecond, time.Second} {
			t.Run(name+"/"+delay.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					h := newFake(true, 0)
					tryApply(t, h, false, appsOf(1, 1)...)
					saved := stopWhileSending(t, h, delay, run).last()
					if saved == nil {
						t.Fatal("nothing was saved")
					}
					entries, serving := maps.Clone(h.entries), h.serving()
					h.reloadFrom(saved)
					if !maps.Equal(h.entries, entries) || h.serving() != serving {
						t.Errorf("a start from the last save has %d servers and %v, and HAProxy had %d and %v", h.serving(), h.entries, serving, entries)
					}
				})
			})
		}
	}
}

// frozen is an HAProxy that answers no read.
type frozen struct{ *fakeHAProxy }

func (f frozen) Connect(context.Context) (haproxy.Session, error) { return f, nil }

func (frozen) Read(ctx context.Context, _ haproxy.Query) (haproxy.State, error) {
	<-ctx.Done()
	return haproxy.State{}, ctx.Err()
}

func TestASilentHAProxyHardlyDelaysAStop(t *testing.T) {
	for name, run := range waysToRun {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, err := New(Config{Source: &fakeSource{apps: appsOf(2, 1)}, Guard: DefaultGuard(), Targets: []haproxy.Target{frozen{newFake(true, 0)}}})
				if err != nil {
					t.Fatal(err)
				}
				ctx, stop := context.WithTimeout(t.Context(), time.Second)
				defer stop()
				run(ctx, r)
				if stoppedAt, _ := ctx.Deadline(); time.Since(stoppedAt) > 250*time.Millisecond {
					t.Errorf("the stop took %s", time.Since(stoppedAt))
				}

				began := time.Now()
				stopWhileSending(t, newFake(true, 0), time.Hour, run)
				if took := time.Since(began); took > 2250*time.Millisecond {
					t.Errorf("with replies due, the stop took %s", took)
				}
			})
		})
	}
}
