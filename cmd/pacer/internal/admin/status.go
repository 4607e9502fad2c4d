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
	// LowSpares describes each profile that has nearly run out of spare backends.
	LowSpares []string `json:"lowSpares,omitempty"`
}

// NeedsReload reports whether HAProxy's folder has changes that the running process has not loaded.
func (t Target) NeedsReload() bool { return t.Folder != nil && len(t.Folder.PendingReload) > 0 }

func (s *server) overview() Overview {
	status := s.Reconciler.Status()
	o := Overview{
		Version: s.Version, StartedAt: s.started, Now: time.Now(), Stuck: s.stuck(status), Writes: s.access, Bamboo: s.Bamboo != nil,
		Host: s.Host, Selection: s.Selection, HeldDigest: status.HeldDigest,
		Marathon: status.Source, Doubt: status.Doubt, Problems: []app.Problem{},
	}
	if zk := s.ZooKeeper(); len(zk.Members) > 0 {
		o.ZooKeeper = &zk
	}
	problems := slices.Clone(status.Problems)
	for _, t := range status.Targets {
		failed := countFailed(t.Unfinished)
		o.Targets = append(o.Targets, Target{t, len(t.Held), failed, len(t.Unfinished) - failed, len(t.Certificates), len(t.Down), t.LowSpares()})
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
	return o
}

func (s *server) getStatus(query url.Values) (Overview, *refusal) {
	limit, refused := number(query, "limit", math.MaxInt)
	if refused != nil {
		return Overview{}, refused
	}
	o := s.overview()
	o.Problems = first(o.Problems, limit)
	for i := range o.Targets {
		t := &o.Targets[i]
		t.Held, t.Unfinished, t.Problems = first(t.Held, limit), failedFirst(t.Unfinished, limit), first(t.Problems, limit)
		t.Certificates, t.Down = first(t.Certificates, limit), first(t.Down, limit)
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

// verdict is the one thing that an operator most needs to know.
type verdict struct {
	Level    Level  `json:"level"`
	Headline string `json:"headline"`
	Detail   string `json:"detail"`
}

// Level says how urgent a verdict is.
type Level string

// The levels.
const (
	LevelOK       Level = "ok"
	LevelWarning  Level = "warning"
	LevelCritical Level = "critical"
)

func (o Overview) judge() verdict {
	var unread, failing, unfilled, behind *Target
	var down []haproxy.ServiceTraffic
	var trafficError, lowSpares string
	held, starting := 0, 0
	for i := len(o.Targets) - 1; i >= 0; i-- {
		t := &o.Targets[i]
		switch {
		case t.Error != "":
			unread = t
		case t.FailedCount > 0:
			failing = t
		case !t.Filled || !t.Ready:
			unfilled = t
		case !t.Converged:
			behind = t
		}
		if len(t.Down) > 0 {
			down = t.Down
		}
		starting = max(starting, t.StartingCount)
		held, trafficError, lowSpares = held+t.HeldCount, cmp.Or(t.TrafficError, trafficError), cmp.Or(strings.Join(t.LowSpares, "; "), lowSpares)
	}
	expired := slices.IndexFunc(o.Problems, func(p app.Problem) bool { return p.Code == app.CertificateExpired })
	unloaded := slices.IndexFunc(o.Targets, Target.NeedsReload)
	refused := slices.IndexFunc(o.Problems, func(p app.Problem) bool { return p.Code == app.BackendRefused })
	switch {
	case o.Stuck != "":
		return verdict{LevelCritical, "pacer is stuck", "Restart pacer. HAProxy will keep serving. The cause: " + o.Stuck + "."}
	case unread != nil && unread.HasOlderFormat:
		return verdict{LevelCritical, "HAProxy's folder needs an upgrade", unread.Name + ": " + unread.Error}
	case unread != nil:
		return verdict{LevelCritical, "HAProxy cannot be read", unread.Name + ": " + unread.Error}
	case len(down) > 0:
		detail := down[0].App + ": " + down[0].Down + "."
		// A service may be down for days, and must not hide an outage of Marathon.
		if o.Marathon.Error != "" {
			detail += " Also, Marathon cannot be read: " + o.Marathon.Error
		}
		return verdict{LevelCritical, plural(len(down), "service") + " cannot serve clients", detail}
	case o.Marathon.Error != "":
		return verdict{LevelCritical, "Marathon cannot be read", "HAProxy keeps what it has, and misses any change: " + o.Marathon.Error}
	case failing != nil:
		op := failedFirst(failing.Unfinished, 1)[0]
		return verdict{LevelCritical, "HAProxy does not match Marathon", fmt.Sprintf("%s failed on %s, and will be tried again. %s on %s: %s",
			plural(failing.FailedCount, "operation"), failing.Name, op.Op, op.Service+op.Certificate, op.Error)}
	case expired >= 0:
		return verdict{LevelCritical, "A certificate has expired", o.Problems[expired].Message}
	case o.Marathon.LeaderError != "":
		return verdict{LevelWarning, "Marathon's leader does not answer", "HAProxy keeps what it has, and pacer is looking for the next leader: " + o.Marathon.LeaderError}
	case o.Marathon.MatchesNoGroup:
		return verdict{LevelWarning, o.Marathon.Notice, "Check --group and the apps' HAPROXY_GROUP labels."}
	case unfilled != nil && unfilled.Filled:
		return verdict{LevelWarning, "HAProxy is being filled", unfilled.Name + " does not have all that it should serve yet."}
	case unfilled != nil:
		return verdict{LevelWarning, "pacer is starting", unfilled.Name + " has not been filled yet."}
	case o.Marathon.Notice != "":
		return verdict{LevelWarning, o.Marathon.Notice, "An app needs a HAPROXY_GROUP label that matches --group, and a service port. With --strict-mode, it also needs HAPROXY_{n}_ENABLED."}
	case held > 0:
		return verdict{LevelWarning, "pacer is holding " + plural(held, "removal"), "HAProxy keeps what it has until the removal is confirmed, or you release it."}
	case behind != nil:
		return verdict{LevelWarning, "Changes are still being sent", behind.Name + " does not have them all yet. A long list of routes or ranges takes a while."}
	case o.Marathon.StreamLost:
		return verdict{LevelWarning, "Marathon's events cannot be followed", "pacer polls, so changes are late and a deployment can lose requests: " + o.Marathon.StreamError}
	case o.Doubt != "":
		return verdict{LevelWarning, "Missing tasks are not being removed", o.Doubt}
	case o.ZooKeeper != nil && o.ZooKeeper.Quorum != zkhealth.Yes:
		return verdict{LevelWarning, "ZooKeeper has no known quorum", "HAProxy matches Marathon, but Marathon's own list may be out of date."}
	case o.ZooKeeper != nil && o.ZooKeeper.DrainError != "":
		return verdict{LevelWarning, "Some drains may not apply", o.ZooKeeper.DrainError}
	case trafficError != "":
		return verdict{LevelWarning, "pacer cannot tell whether clients are served", trafficError}
	case o.WarmDirError != "":
		return verdict{LevelWarning, "The warm folder is out of date", o.WarmDirError}
	case refused >= 0:
		return verdict{LevelWarning, "A declared backend cannot be used", o.Problems[refused].Message}
	case unloaded >= 0:
		return verdict{LevelWarning, "HAProxy needs a reload", o.Targets[unloaded].Folder.DescribePending() + ". Check the folder with \"haproxy -c\", and reload HAProxy."}
	case o.ProblemCount > 0:
		return verdict{LevelWarning, plural(o.ProblemCount, "problem") + " to fix", "Each problem says what to do. In everything else, HAProxy matches Marathon."}
	case lowSpares != "":
		return verdict{LevelWarning, "Spare backends are running out", lowSpares + ". To add some, " + app.HowToUpdate("--spare-backends NUMBER") + "."}
	case starting > 0:
		return verdict{LevelOK, "HAProxy matches Marathon", "Waiting for the first task of " + plural(starting, "new service") + "."}
	case !o.Marathon.Streaming:
		return verdict{LevelOK, "HAProxy matches Marathon", "Marathon is polled, because there is no event stream."}
	}
	return verdict{LevelOK, "HAProxy matches Marathon", "Changes are applied as Marathon announces them."}
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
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
