package reconcile

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// maxLoggedOperations is how many operations of one pass get a line each at the usual level.
const maxLoggedOperations = 200

// board is the state of one target as others may read it, and logs what is new on it. A pass
// updates only its own services.
type board struct {
	log    zerolog.Logger
	faults *faultLog

	mu       sync.Mutex
	status   TargetStatus
	problems map[string][]Problem
	held     map[string][]Operation
	// unfinished holds the operations that failed or are draining.
	unfinished map[string][]Operation
}

func (b *board) beat() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.Heartbeat = time.Now()
}

func (b *board) noteFailure(err error) {
	b.faults.note(err)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.LastAttempt = time.Now()
}

// note takes in a pass, and returns its operations less the retries that came to nothing new.
func (b *board) note(out outcome, o *observed) []Operation {
	b.faults.note(nil)
	b.mu.Lock()
	lastProblems, lastHeld, lastUnfinished := takeScope(b.problems, out), takeScope(b.held, out), takeScope(b.unfinished, out)
	maps.Copy(b.problems, out.problems)
	for _, c := range out.held {
		b.held[c.Service] = append(b.held[c.Service], c.Operation)
	}
	repeats := map[Operation]bool{}
	for _, ops := range lastUnfinished {
		for _, op := range ops {
			repeats[op.identity()] = true
		}
	}
	fresh, succeeded := make([]Operation, 0, len(out.changes)), true
	for _, c := range out.changes {
		op := c.operation()
		if c.err != nil {
			b.unfinished[c.Service] = append(b.unfinished[c.Service], op)
		}
		if c.err == nil || !repeats[op.identity()] {
			fresh = append(fresh, op)
		}
		succeeded = succeeded && op.Error == ""
	}
	if b.status.LastAttempt = time.Now(); succeeded {
		b.status.LastSuccess = b.status.LastAttempt
	}
	b.status.Filled = b.status.Filled || out.full
	if out.full || !(plan{changes: out.changes}).onlyMovesServers() {
		b.describe(o)
	}
	holdsEnded := len(lastHeld) > 0 && len(b.held) == 0
	b.mu.Unlock()

	logOperations(b.log, fresh)
	logProblems(b.log, flatten(lastProblems), flatten(out.problems))
	switch {
	case holdsEnded:
		b.log.Info().Msg("no removals are held any more")
	case len(out.held) > 0 && len(lastHeld) == 0:
		b.log.Warn().Int("operations", len(out.held)).Str("reason", out.held[0].Reason).Msg("removals are held")
	}
	return fresh
}

// identity is equal for two tries of one operation that came to the same.
func (op Operation) identity() Operation {
	op.Weight, op.Reason = nil, ""
	return op
}

// noteAudit returns the services whose problems are not what the board says.
func (b *board) noteAudit(problems map[string][]Problem, o *observed) (differing []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.describe(o)
	b.status.LastAttempt, b.status.LastSuccess = time.Now(), time.Now()
	for _, side := range []map[string][]Problem{problems, b.problems} {
		for name := range side {
			if !slices.Equal(problems[name], b.problems[name]) {
				differing = append(differing, name)
			}
		}
	}
	return differing
}

func (b *board) describe(o *observed) {
	b.status.Version, b.status.Can, b.status.Layout = o.process.Version, o.process.Can, nil
	if o.facts == nil {
		return
	}
	b.status.Layout = &LayoutStatus{
		Dynamic: o.facts.dynamic, FirstServicePort: o.facts.firstPort, LastServicePort: o.facts.lastPort, Spares: map[string]SpareCount{},
	}
	for profile, names := range o.spares {
		count := SpareCount{Total: len(names)}
		for _, name := range names {
			if o.isFreeSpare(name) {
				count.Free++
			}
		}
		b.status.Layout.Spares[profile.String()] = count
	}
}

func (b *board) servicesWith(code Code) (services []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, problems := range b.problems {
		if slices.ContainsFunc(problems, func(p Problem) bool { return p.Code == code }) {
			services = append(services, name)
		}
	}
	return services
}

func (b *board) isHolding() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.held) > 0
}

func (b *board) read() TargetStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := b.status
	status.Error = b.faults.current()
	status.Held, status.Unfinished, status.Problems = flatten(b.held), flatten(b.unfinished), sortProblems(flatten(b.problems))
	status.Converged = status.Filled && status.Error == "" && len(status.Held) == 0 &&
		!slices.ContainsFunc(status.Unfinished, func(op Operation) bool { return !op.Draining })
	return status
}

// flatten joins the lists in order of service. The result is never nil.
func flatten[T any](byService map[string][]T) []T {
	all := []T{}
	for _, name := range slices.Sorted(maps.Keys(byService)) {
		all = append(all, byService[name]...)
	}
	return all
}

func logOperations(log zerolog.Logger, ops []Operation) {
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
			{"service", op.Service}, {"backend", op.Backend}, {"address", op.Address}, {"route", op.Route},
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
func logProblems(log zerolog.Logger, last, now []Problem) {
	known := map[Problem]bool{}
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
