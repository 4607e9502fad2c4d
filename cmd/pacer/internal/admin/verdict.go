package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/zkhealth"
)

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
	var ejections []reconcile.EjectionView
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
		if len(t.Ejections) > 0 {
			ejections = t.Ejections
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
	case len(ejections) > 0:
		return judgeEjections(ejections)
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
		return verdict{LevelWarning, "Some drains, labels or blocks may not apply", o.ZooKeeper.DrainError}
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

func judgeEjections(all []reconcile.EjectionView) verdict {
	if at := slices.IndexFunc(all, reconcile.EjectionView.IsOfCanary); at >= 0 {
		return verdict{LevelWarning, "A failing canary has lost its share", all[at].Reason + "."}
	}
	return verdict{LevelWarning, "pacer has ejected " + plural(len(all), "failing task"), fmt.Sprintf("%s of %s: %s.", all[0].Task, all[0].App, all[0].Reason)}
}

// withOverrides adds them to any verdict's detail. They leave its level alone, since an operator has asked for them.
func (o Overview) withOverrides(detail string) string {
	if len(o.Overrides) == 0 {
		return detail
	}
	detail = strings.TrimSuffix(detail, ".") + ". Also, " + o.Overrides[len(o.Overrides)-1].Phrase() + "."
	if len(o.Overrides) > 1 {
		detail += fmt.Sprintf(" That is the newest of %d overrides.", len(o.Overrides))
	}
	if o.Marathon.Error != "" && o.Marathon.LastSuccess.IsZero() {
		detail += " This pacer has never read Marathon, so no label or drain begins or ends here until it does."
	}
	return detail
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
