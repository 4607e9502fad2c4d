package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// stuck says which loop has stopped, or is empty if none has.
func (s *server) stuck(status reconcile.Status) string {
	silence := func(signs ...time.Time) time.Duration {
		return time.Since(slices.MaxFunc(append(signs, s.started), time.Time.Compare)).Truncate(time.Second)
	}
	if quiet := silence(status.Source.Heartbeat); quiet > s.StuckAfter+s.Resync {
		return fmt.Sprintf("the loop that reads Marathon has made no progress for %s", quiet)
	}
	for _, target := range status.Targets {
		if quiet := silence(target.Heartbeat, s.Recorder.lastProgress(target.Name)); quiet > s.StuckAfter {
			return fmt.Sprintf("the loop for %s has made no progress for %s", target.Name, quiet)
		}
	}
	return ""
}

// unready says why an HAProxy should get no traffic, or is empty if it should. Once it is filled,
// only its own loss counts: whatever else goes wrong would go wrong for every replica at once.
func unready(target reconcile.TargetStatus, source app.SourceStatus) string {
	switch {
	case target.Ready:
		return ""
	case target.Error != "":
		return target.Error
	case source.MatchesNoGroup:
		return source.Notice + ": check --group"
	case countFailed(target.Unfinished) > 0:
		return "it is being filled, and operations are failing"
	default:
		return "it has not been filled yet"
	}
}

func countFailed(ops []haproxy.Operation) (failed int) {
	for _, op := range ops {
		if op.Error != "" {
			failed++
		}
	}
	return failed
}

func (s *server) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if reason := s.stuck(s.Reconciler.Status()); reason != "" {
		http.Error(w, "stuck: "+reason, http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

// serveReadiness passes if any HAProxy is ready, so that losing one does not take out the others.
func (s *server) serveReadiness(w http.ResponseWriter, r *http.Request) {
	present := s.Reconciler.Status()
	targets := present.Targets
	if query := r.URL.Query(); query.Get("target") != "" {
		at, refused := targetIndex(query, targets)
		if refused != nil {
			refused.send(w)
			return
		}
		targets = targets[at : at+1]
	}
	status, lines := http.StatusServiceUnavailable, []string{}
	for _, target := range targets {
		if reason := unready(target, present.Source); reason != "" {
			lines = append(lines, target.Name+" is not ready: "+reason)
		} else {
			status, lines = http.StatusOK, append(lines, target.Name+" is ready")
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = fmt.Fprintln(w, strings.Join(lines, "\n"))
}
