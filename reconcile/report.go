package reconcile

import (
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// Pass is the report of one pass over one target.
type Pass struct {
	Target string
	// Full is set if all of HAProxy was read.
	Full bool
	// Operations leaves out retries that came to the same as the last try.
	Operations []haproxy.Operation
	// Drift counts the operations that repaired what had changed behind pacer's back.
	Drift    int
	Duration time.Duration
	// Latency is the time since the oldest event that the operations answer, or zero if there is none.
	Latency time.Duration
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
