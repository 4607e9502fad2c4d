package admin

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/zkhealth"
)

// Overview is the reply of /api/v1/status.
type Overview struct {
	Verdict   verdict   `json:"verdict"`
	Version   string    `json:"version"`
	StartedAt time.Time `json:"startedAt"`
	Now       time.Time `json:"now"`
	Stuck     string    `json:"stuck,omitempty"`
	Writes    access    `json:"writes"`
	Bamboo    bool      `json:"bamboo"`
	Host      string    `json:"host"`
	Selection string    `json:"selection"`

	Marathon app.SourceStatus `json:"marathon"`
	// ZooKeeper is nil if no ensemble has been probed.
	ZooKeeper *zkhealth.Status `json:"zookeeper"`
	Doubt     string           `json:"doubt,omitempty"`
	// WarmDirError is the first error of any target's folder.
	WarmDirError string   `json:"warmDirError,omitempty"`
	Targets      []Target `json:"targets"`
	HeldDigest   string   `json:"heldDigest,omitempty"`
	// Overrides are those in force, oldest first.
	Overrides     []reconcile.OverrideView `json:"overrides"`
	OverrideCount int                      `json:"overrideCount"`
	// Problems joins those of the apps and of every target.
	Problems     []app.Problem `json:"problems"`
	ProblemCount int           `json:"problemCount"`
}

// Target is one HAProxy in the [Overview].
type Target struct {
	reconcile.TargetStatus
	HeldCount        int `json:"heldCount"`
	FailedCount      int `json:"failedCount"`
	DrainingCount    int `json:"drainingCount"`
	CertificateCount int `json:"certificateCount"`
	DownCount        int `json:"downCount"`
	EjectionCount    int `json:"ejectionCount"`
	// LowSpares describes each profile that has nearly run out of spare backends.
	LowSpares []string `json:"lowSpares,omitempty"`
}

// NeedsReload reports whether HAProxy's folder has changes that the running process has not loaded.
func (t Target) NeedsReload() bool { return t.Folder != nil && len(t.Folder.PendingReload) > 0 }

func (s *server) overview() Overview {
	status := s.Reconciler.Status()
	o := Overview{
		Version: s.Version, StartedAt: s.started, Now: time.Now(), Stuck: s.stuck(status), Writes: s.access, Bamboo: s.Bamboo != nil,
		Host: s.Host, Selection: s.Selection, HeldDigest: status.HeldDigest, Overrides: status.Overrides, OverrideCount: len(status.Overrides),
		Marathon: status.Source, Doubt: status.Doubt, Problems: []app.Problem{},
	}
	if zk := s.ZooKeeper(); len(zk.Members) > 0 {
		o.ZooKeeper = &zk
	}
	problems := slices.Clone(status.Problems)
	for _, t := range status.Targets {
		failed := countFailed(t.Unfinished)
		o.Targets = append(o.Targets, Target{t, len(t.Held), failed, len(t.Unfinished) - failed, len(t.Certificates), len(t.Down), len(t.Ejections), t.LowSpares()})
		problems = append(problems, t.Problems...)
		if t.Folder != nil {
			o.WarmDirError = cmp.Or(o.WarmDirError, t.Folder.Error)
		}
	}
	seen := map[app.Problem]bool{}
	for _, problem := range problems {
		if !seen[problem] {
			seen[problem], o.Problems = true, append(o.Problems, problem)
		}
	}
	o.ProblemCount = len(o.Problems)
	o.Verdict = o.judge()
	o.Verdict.Detail = o.withOverrides(o.Verdict.Detail)
	return o
}

func (s *server) getStatus(query url.Values) (Overview, *refusal) {
	limit, refused := number(query, "limit", math.MaxInt)
	if refused != nil {
		return Overview{}, refused
	}
	o := s.overview()
	o.Problems, o.Overrides = first(o.Problems, limit), first(o.Overrides, limit)
	for i := range o.Targets {
		t := &o.Targets[i]
		t.Held, t.Unfinished, t.Problems = first(t.Held, limit), failedFirst(t.Unfinished, limit), first(t.Problems, limit)
		t.Certificates, t.Down, t.Ejections = first(t.Certificates, limit), first(t.Down, limit), first(t.Ejections, limit)
	}
	return o, nil
}

func first[T any](list []T, n int) []T { return list[:min(n, len(list))] }

// failedFirst copies up to n operations, so that a cut list never hides the failures.
func failedFirst(ops []haproxy.Operation, n int) []haproxy.Operation {
	kept := make([]haproxy.Operation, 0, min(n, len(ops)))
	for _, failed := range []bool{true, false} {
		for _, op := range ops {
			if (op.Error != "") == failed && len(kept) < n {
				kept = append(kept, op)
			}
		}
	}
	return kept
}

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
