package admin

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/statsd"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

const (
	timelineLength     = 200
	operationsPerEntry = 10
)

// Recorder keeps what a reconciler's status does not: counts, and the recent past. Its memory is bounded.
type Recorder struct {
	counters counters
	statsd   *statsd.Client

	mu sync.Mutex
	// timeline has the newest first.
	timeline []entry
	progress map[string]time.Time
}

// entry is a pass that did something.
type entry struct {
	At             time.Time           `json:"at"`
	Target         string              `json:"target"`
	Count          int                 `json:"count"`
	Failed         int                 `json:"failed"`
	Drift          int                 `json:"drift"`
	LatencySeconds float64             `json:"latencySeconds,omitempty"`
	Operations     []haproxy.Operation `json:"operations"`
}

// Record returns a recorder that hears from the reconciler that config will make. stats may be nil.
func Record(config *reconcile.Config, stats *statsd.Client) *Recorder {
	r := &Recorder{counters: newCounters(config.Targets), statsd: stats, progress: map[string]time.Time{}}
	show := config.Progress
	config.Progress = func(target string, done, total int) {
		r.noteProgress(target)
		if show != nil {
			show(target, done, total)
		}
	}
	config.OnPass, config.Source = r.notePass, countedSource{config.Source, r}
	stats.Count("restart", 1)
	return r
}

// outcome is the kind and the result of an operation.
type outcome struct {
	op     haproxy.Op
	result string
}

func outcomeOf(op haproxy.Operation) outcome {
	switch {
	case op.Error != "":
		return outcome{op.Op, "failed"}
	case op.Draining:
		return outcome{op.Op, "draining"}
	default:
		return outcome{op.Op, "applied"}
	}
}

func (r *Recorder) notePass(pass reconcile.Pass) {
	failed := countFailed(pass.Operations)
	r.count(pass, failed)
	if len(pass.Operations) > 0 {
		e := entry{time.Now(), pass.Target, len(pass.Operations), failed, pass.Drift, pass.Latency.Seconds(), failedFirst(pass.Operations, operationsPerEntry)}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.timeline = first(slices.Insert(r.timeline, 0, e), timelineLength)
	}
}

func (r *Recorder) count(pass reconcile.Pass, failed int) {
	outcomes := map[outcome]int{}
	for _, op := range pass.Operations {
		outcomes[outcomeOf(op)]++
	}
	for o, n := range outcomes {
		r.counters.operations.WithLabelValues(pass.Target, string(o.op), o.result).Add(float64(n))
		r.statsd.Count("operations."+string(o.op)+"."+o.result, n)
	}
	r.counters.passes.WithLabelValues(pass.Target).Observe(pass.Duration.Seconds())
	r.counters.drift.WithLabelValues(pass.Target).Add(float64(pass.Drift))
	r.statsd.Count("drift", pass.Drift)
	if pass.Latency > 0 && failed < len(pass.Operations) {
		r.counters.latency.WithLabelValues(pass.Target).Observe(pass.Latency.Seconds())
		r.statsd.Time("latency", pass.Latency)
	}
	// These are Bamboo's names, with a pass in the place of a reload.
	switch {
	case failed > 0:
		r.statsd.Count("haproxy.reload.error", 1)
	case len(pass.Operations) == 0:
		r.statsd.Count("haproxy.reload.skipped", 1)
	default:
		r.statsd.Count("haproxy.reload.marathon.reloaded", 1)
		r.statsd.Time("haproxy.reload.marathon.duration", pass.Duration)
	}
}

// noteProgress keeps a long fill from passing for a stuck loop.
func (r *Recorder) noteProgress(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress[target] = time.Now()
}

func (r *Recorder) lastProgress(target string) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress[target]
}

func (r *Recorder) getTimeline(query url.Values) ([]entry, *refusal) {
	limit, refused := number(query, "limit", timelineLength)
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]entry{}, first(r.timeline, limit)...), refused
}

func (r *Recorder) noteEvent() {
	r.counters.events.Inc()
	r.statsd.Count("callback.marathon", 1)
}

// countedSource tells a recorder of each change that its source announces.
type countedSource struct {
	app.Source
	recorder *Recorder
}

func (s countedSource) Watch(ctx context.Context, w app.Watcher) {
	s.Source.Watch(ctx, countedWatcher{w, s.recorder})
}

type countedWatcher struct {
	app.Watcher
	recorder *Recorder
}

func (w countedWatcher) Changed(app string) {
	w.Watcher.Changed(app)
	w.recorder.noteEvent()
}

func (w countedWatcher) Told(news app.News) {
	w.Watcher.Told(news)
	w.recorder.noteEvent()
}
