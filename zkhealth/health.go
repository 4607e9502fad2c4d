package zkhealth

import (
	"cmp"
	"context"
	"net/netip"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/wake"
)

const parallelProbes = 64

// health is the verdict on one ZooKeeper server. One good probe passes it, and it takes several bad
// ones in a row to fail it.
type health struct {
	// state is empty until there is a verdict.
	state  State
	misses int
}

func (h health) pending() bool { return h.state == "" }

// observe reports whether the verdict changed. A new leader is no change.
func (h *health) observe(probe Member) (changed bool) {
	before := h.state
	h.misses++
	if probe.State.Serving() {
		h.state, h.misses = probe.State, 0
	} else if h.misses >= rounds {
		h.state = probe.State
	}
	return h.state != before && (!h.state.Serving() || !before.Serving())
}

func (h health) verdict() (app.TaskState, string) {
	switch {
	case h.pending():
		return app.Unknown, "its ZooKeeper probe has no result yet"
	case h.state.Serving():
		return app.Serving, ""
	default:
		return app.Failing, "its ZooKeeper probe is failing (" + string(h.state) + ")"
	}
}

// target is a task to probe. Its agent's name is the one to verify under TLS.
type target struct {
	addr netip.AddrPort
	name string
}

func (m *Monitor) probeTask(ctx context.Context, t target, s *subject[health], slots chan struct{}, changed func(app string)) {
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		probe := m.probeTarget(ctx, t)
		<-slots
		if ctx.Err() != nil {
			return
		}
		m.update(changed, func() []string {
			if s.known.observe(probe) {
				return s.appIDs()
			}
			return nil
		})
		wake.Sleep(ctx, probeInterval)
	}
}

// probeTarget tries the ensemble's TLS settings first, if it has any. A task need not share them,
// and a probe holds no secret, so clear text is tried next.
func (m *Monitor) probeTarget(ctx context.Context, t target) Member {
	plain := Ensemble{Hosts: []string{t.addr.String()}}
	if m.config.Ensemble.TLS == nil {
		return probeOnce(ctx, plain)[0]
	}
	secure := plain
	secure.TLS = m.config.Ensemble.TLS.Clone()
	secure.TLS.ServerName = cmp.Or(secure.TLS.ServerName, t.name)
	probe := probeOnce(ctx, secure)[0]
	if probe.State == TLSFailed {
		if retry := probeOnce(ctx, plain)[0]; retry.State.Alive() {
			return retry
		}
	}
	return probe
}
