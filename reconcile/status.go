package reconcile

import (
	"sync"
	"time"
)

// Status is the state of a [Reconciler] at one moment.
type Status struct {
	Source SourceStatus `json:"source"`
	// Doubt says why absence removes nothing at present, if that is so.
	Doubt   string         `json:"doubt,omitempty"`
	Targets []TargetStatus `json:"targets"`
	// Problems are those of the apps themselves. Each target has its own besides.
	Problems    []Problem `json:"problems"`
	MirrorError string    `json:"mirrorError,omitempty"`
}

// SourceStatus says how the full reads of the source, and its stream, are faring.
type SourceStatus struct {
	LastAttempt time.Time `json:"lastAttempt,omitzero"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	Error       string    `json:"error,omitempty"`
	Streaming   bool      `json:"streaming"`
	StreamError string    `json:"streamError,omitempty"`
	// Heartbeat is when a full read last began or ended.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
}

// TargetStatus is the state of one HAProxy.
type TargetStatus struct {
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Can     Abilities `json:"-"`
	// Layout is nil if the configuration lacks pacer's maps.
	Layout *LayoutStatus `json:"layout"`
	// Filled is set for good once a full pass has been made.
	Filled bool `json:"filled"`
	// Converged is set if nothing is held or has failed. Servers may still be draining.
	Converged   bool      `json:"converged"`
	LastAttempt time.Time `json:"lastAttempt,omitzero"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	// Heartbeat is when the target's loop last came round, which it does even if HAProxy is down.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	// Error says why HAProxy cannot be read.
	Error string      `json:"error,omitempty"`
	Held  []Operation `json:"held"`
	// Unfinished operations have failed or are draining, and will be tried again.
	Unfinished []Operation `json:"unfinished"`
	Problems   []Problem   `json:"problems"`
}

// LayoutStatus is what a configuration from "pacer config" has room for.
type LayoutStatus struct {
	Dynamic bool `json:"dynamic"`
	// The service ports are both zero if there are none.
	FirstServicePort int `json:"firstServicePort"`
	LastServicePort  int `json:"lastServicePort"`
	// Spares counts spare backends by profile.
	Spares map[string]SpareCount `json:"spares"`
}

// SpareCount counts the spare backends of one profile.
type SpareCount struct {
	Free  int `json:"free"`
	Total int `json:"total"`
}

// Pass is the report of one pass over one target.
type Pass struct {
	Target string
	// Full is set if all of HAProxy was read.
	Full bool
	// Operations leaves out retries that came to the same as the last try.
	Operations []Operation
	// Drift counts the operations that repaired what had changed behind pacer's back.
	Drift    int
	Duration time.Duration
	// Latency is the time since the oldest event that the operations answer, or zero if there is none.
	Latency time.Duration
}

// Status may be called at any time, and never waits for the network.
func (r *Reconciler) Status() Status {
	status := Status{Source: r.source.read(), Doubt: r.config.Liveness.Doubt(), Problems: sortProblems(r.catalog.problems())}
	for _, w := range r.workers {
		status.Targets = append(status.Targets, w.board.read())
		if w.mirror != nil {
			status.MirrorError = w.mirror.faults.current()
		}
	}
	return status
}

// sourceBoard is the state of the source as others may read it.
type sourceBoard struct {
	lists, stream *faultLog

	mu     sync.Mutex
	status SourceStatus
}

func (b *sourceBoard) update(change func(*SourceStatus)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.status)
}

func (b *sourceBoard) noteList(err error) {
	b.lists.note(err)
	b.update(func(s *SourceStatus) {
		if s.LastAttempt, s.Heartbeat = time.Now(), time.Now(); err == nil {
			s.LastSuccess = s.LastAttempt
		}
	})
}

// noteStream reports whether the stream has just come or gone.
func (b *sourceBoard) noteStream(err error) bool {
	b.update(func(s *SourceStatus) { s.Streaming = err == nil })
	return b.stream.note(err)
}

func (b *sourceBoard) isStreaming() bool { return b.read().Streaming }

func (b *sourceBoard) read() (status SourceStatus) {
	b.update(func(s *SourceStatus) { status = *s })
	status.Error, status.StreamError = b.lists.current(), b.stream.current()
	return status
}
