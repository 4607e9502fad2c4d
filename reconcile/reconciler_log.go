package reconcile

import (
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// reminderInterval is how often a fault that goes on is logged again.
const reminderInterval = time.Minute

// faultLog folds the repeats of one activity's failure, and logs its recovery.
type faultLog struct {
	log      zerolog.Logger
	level    zerolog.Level
	activity string

	mu       sync.Mutex
	err      error
	failures int
	since    time.Time
	logged   time.Time
}

func newFaultLog(log zerolog.Logger, level zerolog.Level, activity string) *faultLog {
	return &faultLog{log: log, level: level, activity: activity}
}

// note takes the result of one attempt, and reports whether it differs in kind from the last.
func (f *faultLog) note(err error) (turned bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	turned = (err == nil) != (f.err == nil)
	switch {
	case err == nil && turned:
		f.log.Info().Int("failures", f.failures).Stringer("after", time.Since(f.since).Round(time.Millisecond)).Msg(f.activity + " works again")
		f.failures = 0
	case err != nil:
		if f.failures++; turned {
			f.since = time.Now()
		}
		// Errors that differ only in a port number or the like must not defeat the folding.
		isNews := !turned && err.Error() != f.err.Error() && time.Since(f.logged) > reminderInterval/6
		if turned || isNews || time.Since(f.logged) > reminderInterval {
			f.log.WithLevel(f.level).Err(err).Int("failures", f.failures).Msg(f.activity + " failed")
			f.logged = time.Now()
		}
	}
	f.err = err
	return turned
}

// current returns the text of the fault that goes on, or "".
func (f *faultLog) current() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		return ""
	}
	return f.err.Error()
}

// maxLoggedOperations is how many operations of one pass get a line each at the usual level.
const maxLoggedOperations = 200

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
