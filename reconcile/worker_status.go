package reconcile

import (
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// status is derived from the worker's state, and steers nothing.
func (w *worker) status() TargetStatus {
	w.mu.RLock()
	defer w.mu.RUnlock()
	h, status := &w.haproxy, w.record
	status.State, status.Ready, status.Error = h.state.String(), h.isReady(), w.faults.Current()
	status.Held, status.Unfinished = []haproxy.Operation{}, []haproxy.Operation{}
	for _, name := range slices.Sorted(maps.Keys(w.progress)) {
		p := w.progress[name]
		status.Held, status.Unfinished = append(status.Held, p.held...), append(status.Unfinished, p.unfinished...)
		status.Problems = append(status.Problems, p.problems...)
	}
	status.Problems = app.SortProblems(status.Problems)
	status.Certificates = describeCertificates(w.desired.Certificates, h.observed)
	status.Converged = h.state == inStep && len(status.Held)+len(w.backlogs) == 0 && !w.hasFailures()
	status.Down, status.TrafficError = w.meter.list(func(m *metered) bool { return m.Down != "" }), w.meter.fault()
	status.StartingCount = len(w.meter.list(func(m *metered) bool { return m.isStarting }))
	if o := h.observed; o != nil {
		status.Version, status.Can, status.Layout = o.Process.Version, o.Process.Can, layoutStatus(o)
	}
	return status
}

func layoutStatus(o *observed.State) *LayoutStatus {
	if o.Facts == nil {
		return nil
	}
	status := &LayoutStatus{Format: o.Facts.Format, IsCurrent: o.Facts.IsCurrent, Dynamic: o.Facts.Dynamic, ServicePorts: o.Facts.ServicePorts(), Spares: map[string]SpareCount{}}
	if len(o.Facts.Ports) > 0 {
		status.FirstServicePort, status.LastServicePort = o.Facts.Ports[0][0], o.Facts.Ports[0][1]
	}
	for profile, names := range o.Spares {
		count := SpareCount{Total: len(names)}
		for _, name := range names {
			if o.IsFreeSpare(name) {
				count.Free++
			}
		}
		status.Spares[profile.String()] = count
	}
	return status
}

// report tells the log and the observer what is new in a pass.
func (w *worker) report(out outcome, began time.Time) {
	w.faults.Note(nil)
	repeats, wasHeld := map[haproxy.Operation]bool{}, false
	for _, p := range out.last {
		for _, op := range p.unfinished {
			repeats[op.Identity()] = true
		}
		wasHeld = wasHeld || len(p.held) > 0
	}
	pass := Pass{Target: w.target.String(), Full: out.isFull, Duration: time.Since(began), Operations: make([]haproxy.Operation, 0, len(out.Changes))}
	for _, c := range out.Changes {
		op := c.Result()
		if c.Err != nil && repeats[op.Identity()] {
			continue
		}
		pass.Operations = append(pass.Operations, op)
		if w.drifted[op.Service] && op.Error == "" {
			pass.Drift++
		}
	}
	if !w.since.IsZero() && len(pass.Operations) > 0 {
		pass.Latency = time.Since(w.since)
	}
	w.since = time.Time{}
	clear(w.drifted)

	logOperations(w.log, pass.Operations)
	for _, name := range slices.Sorted(maps.Keys(out.Problems)) {
		known, now := out.last[name].problems, out.Problems[name]
		// Every service with a check has this problem, and it is the same for all.
		if slices.Contains(now, plan.NoChecks) {
			if w.saidNoChecks {
				known = append(slices.Clip(known), plan.NoChecks)
			}
			w.saidNoChecks = true
		}
		logProblems(w.log, known, now)
	}
	hasForeign, hasOwn := w.memory.HoldsAny()
	switch {
	case wasHeld && !hasForeign && !hasOwn:
		w.log.Info().Msg("no removals are held any more")
	case !wasHeld && len(out.held) > 0:
		w.log.Warn().Int("operations", len(out.held)).Str("reason", out.held[0].Reason).Msg("removals are held")
	}
	w.config.OnPass(pass)
}

// maxLoggedOperations is how many operations of one pass get a line each at the usual level.
const maxLoggedOperations = 200

func logOperations(log zerolog.Logger, ops []haproxy.Operation) {
	usual := zerolog.InfoLevel
	if len(ops) > maxLoggedOperations {
		log.Info().Int("operations", len(ops)).Msg("a large change was applied: the debug level lists it")
		usual = zerolog.DebugLevel
	}
	failures := 0
	for _, op := range ops {
		level := usual
		if op.Error != "" && failures < maxLoggedOperations {
			level, failures = zerolog.ErrorLevel, failures+1
		}
		event := log.WithLevel(level)
		for _, field := range [...][2]string{
			{"service", op.Service}, {"backend", op.Backend}, {"address", op.Address}, {"task", op.Task}, {"route", op.Route},
			{"certificate", op.Certificate}, {"reason", op.Reason}, {"error", op.Error},
		} {
			if field[1] != "" {
				event.Str(field[0], field[1])
			}
		}
		if op.Weight != nil {
			event.Int("weight", *op.Weight)
		}
		if op.Draining {
			event.Bool("draining", true)
		}
		event.Msg(string(op.Op))
	}
}

// logProblems logs those that are new.
func logProblems(log zerolog.Logger, last, now []app.Problem) {
	known := map[app.Problem]bool{}
	for _, problem := range last {
		known[problem] = true
	}
	for _, problem := range now {
		if !known[problem] {
			known[problem] = true
			log.Warn().Str("app", problem.App).Str("code", string(problem.Code)).Msg(problem.Message)
		}
	}
}
