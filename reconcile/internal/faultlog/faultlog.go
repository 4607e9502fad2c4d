// Package faultlog logs a fault that goes on without repeating itself.
package faultlog

import (
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// reminderInterval is how often a fault that goes on is logged again.
const reminderInterval = time.Minute

// Log folds the repeats of one activity's failure, and logs its recovery.
type Log struct {
	log      zerolog.Logger
	level    zerolog.Level
	activity string

	mu       sync.Mutex
	err      error
	failures int
	since    time.Time
	logged   time.Time
}

// New returns a log for an activity such as "reading the apps".
func New(log zerolog.Logger, level zerolog.Level, activity string) *Log {
	return &Log{log: log, level: level, activity: activity}
}

// Note takes the result of one attempt, and reports whether it differs in kind from the last.
func (f *Log) Note(err error) (turned bool) {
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

// Current returns the text of the fault that goes on, or "".
func (f *Log) Current() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		return ""
	}
	return f.err.Error()
}
