package admin

import (
	"fmt"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/zkhealth"
)

// overview is the reply of /api/v1/status.
type overview struct {
	Verdict   verdict   `json:"verdict"`
	Version   string    `json:"version"`
	StartedAt time.Time `json:"startedAt"`
	Now       time.Time `json:"now"`
	Stuck     string    `json:"stuck,omitempty"`
	Writes    access    `json:"writes"`
	Bamboo    bool      `json:"bamboo"`

	Marathon reconcile.SourceStatus `json:"marathon"`
	// ZooKeeper is nil if no ensemble has been probed.
	ZooKeeper    *zkhealth.Status `json:"zookeeper"`
	Doubt        string           `json:"doubt,omitempty"`
	WarmDirError string           `json:"warmDirError,omitempty"`
	Targets      []target         `json:"targets"`
	// Problems joins those of the apps and of every target.
	Problems     []reconcile.Problem `json:"problems"`
	ProblemCount int                 `json:"problemCount"`
}

type target struct {
	reconcile.TargetStatus
	HeldCount        int `json:"heldCount"`
	FailedCount      int `json:"failedCount"`
	DrainingCount    int `json:"drainingCount"`
	CertificateCount int `json:"certificateCount"`
}

func (s *server) overview() overview {
	status := s.Reconciler.Status()
	o := overview{
		Version: s.Version, StartedAt: s.started, Now: time.Now(), Stuck: s.stuck(status), Writes: s.access, Bamboo: s.Bamboo != nil,
		Marathon: status.Source, Doubt: status.Doubt, WarmDirError: status.MirrorError, Problems: []reconcile.Problem{},
	}
	if zk := s.ZooKeeper(); len(zk.Members) > 0 {
		o.ZooKeeper = &zk
	}
	seen := map[reconcile.Problem]bool{}
	addProblems := func(problems []reconcile.Problem) {
		for _, problem := range problems {
			if !seen[problem] {
				seen[problem], o.Problems = true, append(o.Problems, problem)
			}
		}
	}
	addProblems(status.Problems)
	for _, t := range status.Targets {
		failed := countFailed(t.Unfinished)
		o.Targets = append(o.Targets, target{t, len(t.Held), failed, len(t.Unfinished) - failed, len(t.Certificates)})
		addProblems(t.Problems)
	}
	o.ProblemCount = len(o.Problems)
	o.Verdict = o.judge()
	return o
}

func (s *server) getStatus(query url.Values) (overview, *refusal) {
	limit, refused := number(query, "limit", math.MaxInt)
	if refused != nil {
		return overview{}, refused
	}
	o := s.overview()
	o.Problems = first(o.Problems, limit)
	for i := range o.Targets {
		t := &o.Targets[i]
		t.Held, t.Unfinished, t.Problems = first(t.Held, limit), failedFirst(t.Unfinished, limit), first(t.Problems, limit)
		t.Certificates = first(t.Certificates, limit)
	}
	return o, nil
}

func first[T any](list []T, n int) []T { return list[:min(n, len(list))] }

// failedFirst copies up to n operations, so that a cut list never hides the failures.
func failedFirst(ops []reconcile.Operation, n int) []reconcile.Operation {
	kept := make([]reconcile.Operation, 0, min(n, len(ops)))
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
	Level    level  `json:"level"`
	Headline string `json:"headline"`
	Detail   string `json:"detail"`
}

type level string

const (
	levelOK       level = "ok"
	levelWarning  level = "warning"
	levelCritical level = "critical"
)

func (o overview) judge() verdict {
	var unread, failing, unfilled *target
	held := 0
	for i := len(o.Targets) - 1; i >= 0; i-- {
		switch t := &o.Targets[i]; {
		case t.Error != "":
			unread = t
		case t.FailedCount > 0:
			failing = t
		case !t.Filled || !t.Ready:
			unfilled = t
		}
		held += o.Targets[i].HeldCount
	}
	expired := slices.IndexFunc(o.Problems, func(p reconcile.Problem) bool { return p.Code == reconcile.CertificateExpired })
	switch {
	case o.Stuck != "":
		return verdict{levelCritical, "pacer is stuck", "Restart it, which leaves HAProxy serving: " + o.Stuck + "."}
	case unread != nil:
		return verdict{levelCritical, "HAProxy cannot be read", unread.Name + ": " + unread.Error}
	case o.Marathon.Error != "":
		return verdict{levelCritical, "Marathon cannot be read", "HAProxy keeps what it has, and misses any change: " + o.Marathon.Error}
	case failing != nil:
		op := failedFirst(failing.Unfinished, 1)[0]
		return verdict{levelCritical, "HAProxy does not match Marathon", fmt.Sprintf("%s failed on %s, and will be tried again. %s on %s: %s",
			plural(failing.FailedCount, "operation"), failing.Name, op.Op, op.Service+op.Certificate, op.Error)}
	case expired >= 0:
		return verdict{levelCritical, "A certificate has expired", o.Problems[expired].Message}
	case unfilled != nil && unfilled.Filled:
		return verdict{levelWarning, "HAProxy is being filled", unfilled.Name + " does not have all that it should serve yet."}
	case unfilled != nil:
		return verdict{levelWarning, "pacer is starting", unfilled.Name + " has not been filled yet."}
	case o.Marathon.Notice != "":
		return verdict{levelWarning, o.Marathon.Notice, "Check --group and the apps' HAPROXY_GROUP labels."}
	case held > 0:
		return verdict{levelWarning, "pacer is holding " + plural(held, "removal"), "The servers keep their traffic until the removal is confirmed, or you release it."}
	case o.Doubt != "":
		return verdict{levelWarning, "Missing tasks are not being removed", o.Doubt}
	case o.ZooKeeper != nil && o.ZooKeeper.Quorum != zkhealth.Yes:
		return verdict{levelWarning, "ZooKeeper has no known quorum", "HAProxy matches Marathon, whose own view may be stale."}
	case o.ZooKeeper != nil && o.ZooKeeper.DrainError != "":
		return verdict{levelWarning, "Some drains may not apply", o.ZooKeeper.DrainError}
	case o.WarmDirError != "":
		return verdict{levelWarning, "The warm folder is out of date", o.WarmDirError}
	case o.ProblemCount > 0:
		return verdict{levelWarning, "HAProxy matches Marathon, but for " + plural(o.ProblemCount, "problem"), "Each problem says what to do. All else is served."}
	case !o.Marathon.Streaming:
		return verdict{levelOK, "HAProxy matches Marathon", "Marathon is polled, as there is no event stream."}
	}
	return verdict{levelOK, "HAProxy matches Marathon", "Changes are applied as Marathon announces them."}
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
