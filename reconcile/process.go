package reconcile

import (
	"context"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
)

// processState is how far a worker knows its HAProxy, and has brought it.
type processState uint8

const (
	// unknown: the process that answers has not been read in full.
	unknown processState = iota
	// filling: it has been read, but has yet to get all that it should serve. Every pass is a full one.
	filling
	// inStep: it has been filled, and a pass reads only the services that it is about.
	inStep
	// unreachable: the last read failed, so the next must be a full one.
	unreachable
)

func (s processState) String() string {
	return [...]string{"unknown", "filling", "in step", "unreachable"}[s]
}

// process owns all that is known of one HAProxy: which process serves, and what that has.
type process struct {
	state processState
	// observed is the last that is known of the process. It is nil while the state is unknown, and is
	// kept while HAProxy is unreachable, since that may end in a restart.
	observed *observed.State
	// wasFilled is set if an earlier process had been filled, so that all is there once nothing is lost.
	wasFilled bool
	// retry paces the passes while it is unreachable.
	retry retry
}

// reading is HAProxy's answer to a query.
type reading struct {
	query haproxy.Query
	state haproxy.State
	// whole is the indexed answer, if the query was for everything.
	whole *observed.State
}

func read(ctx context.Context, session haproxy.Session, query haproxy.Query) (r reading, err error) {
	r.query = query
	r.state, err = session.Read(ctx, query)
	if err == nil && query.All {
		r.whole, err = observed.New(r.state)
	}
	return r, err
}

// adopt takes in every read, full or partial. It is the only place that compares processes, and notes
// in m what one that has been replaced had.
func (h *process) adopt(r reading, m memory.Memory) (isNewProcess bool) {
	isNewProcess = h.observed != nil && h.observed.Process.ID != r.state.Process.ID
	if isNewProcess {
		m.NoteRestart(h.observed)
		*h = process{state: unknown, wasFilled: h.wasFilled || h.observed.IsFilled()}
	}
	switch {
	case r.whole != nil:
		h.observed = r.whole
		if h.state != inStep || r.whole.LacksFill() {
			h.state = filling
		}
	case h.observed != nil:
		h.observed.Update(r.query, r.state)
	}
	return isNewProcess
}

func (h *process) isKnown() bool { return h.state == filling || h.state == inStep }

// isReady reports whether clients can be sent to the process. Without pacer's maps it cannot keep
// that record itself.
func (h *process) isReady() bool {
	return h.state == inStep || h.state == filling && h.observed.IsFilled()
}
