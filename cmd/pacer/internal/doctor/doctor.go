// Package doctor holds the checks of "pacer doctor". They only read, and return what they find: how that
// is printed, and the exit status, are the command's business.
package doctor

import (
	"context"
	"slices"
	"sync"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

// Finding is the outcome of one check.
type Finding struct {
	Subject string `json:"subject"`
	Check   string `json:"check"`
	Status  Grade  `json:"status"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"`
}

// Grade says how a check went.
type Grade string

// The grades. Only Failed fails the command.
const (
	Passed  Grade = "ok"
	Skipped Grade = "skipped"
	Warned  Grade = "warning"
	Failed  Grade = "failed"
)

// checklist gathers the findings on one subject.
type checklist struct {
	subject  string
	findings []Finding
	// problems are those of a plan that no check has accounted for yet.
	problems []app.Problem
}

func (c *checklist) note(check string, status Grade, detail, fix string) {
	c.findings = append(c.findings, Finding{c.subject, check, status, detail, fix})
}

// Examine makes every check of the cluster that the flags describe.
func Examine(ctx context.Context, term *console.Terminal, flags *cluster.Flags, warm cluster.WarmFlags) ([]Finding, error) {
	wiring, err := flags.Wire(term)
	if err != nil {
		return nil, err
	}
	defer wiring.Close()
	if err := warm.Wire(wiring); err != nil {
		return nil, err
	}

	// Each check may wait for a timeout, so they wait together.
	var checks sync.WaitGroup
	var live, zooKeeper []Finding
	checks.Go(func() { live = checkLiveMarathon(ctx, wiring.Client, flags.Marathon.MarathonTimeout) })
	checks.Go(func() { zooKeeper = checkZooKeeper(ctx, wiring.Ensemble) })
	versions := make([]Finding, len(flags.HAProxy.HAProxy))
	for i := range versions {
		checks.Go(func() { versions[i] = checkVersion(ctx, wiring.Targets[i]) })
	}
	found, err := wiring.Survey(ctx)
	checks.Wait()
	if err != nil {
		return nil, err
	}

	findings := slices.Concat([]Finding{checkApps(found)}, live, zooKeeper)
	for i, version := range versions {
		list := checklist{subject: version.Subject, findings: []Finding{version}}
		if version.Status != Failed {
			list.checkHAProxy(found, i)
			list.checkFolder(found.Results[i].Folder, found.Status().Targets[i].Ready)
			list.checkMachine(ctx, found, wiring.Targets[i])
			list.checkDeletions(ctx, wiring.Targets[i])
		}
		findings = append(findings, list.findings...)
	}
	if len(versions) == 0 {
		findings = append(findings, Finding{"HAProxy", "version", Skipped, "--haproxy is not given", ""})
	}
	return findings, nil
}

func checkZooKeeper(ctx context.Context, ensemble zkhealth.Ensemble) []Finding {
	list := checklist{subject: "ZooKeeper"}
	if len(ensemble.Hosts) == 0 {
		list.note("quorum", Skipped, "--zk is not given", "")
		return list.findings
	}
	members := ensemble.Probe(ctx)
	switch zkhealth.Quorum(members) {
	case zkhealth.Yes:
		list.note("quorum", Passed, "the ensemble has a quorum", "")
	case zkhealth.No:
		list.note("quorum", Failed, "the ensemble has no quorum", "bring a majority of the members back")
	default:
		list.note("quorum", Failed, "too few members answer to tell", "check the addresses in --zk, and that this machine can reach them")
	}
	for _, member := range members {
		detail := member.Host + ": " + string(member.State)
		if member.State.Serving() {
			list.note("member", Passed, detail, "")
		} else {
			list.note("member", Warned, detail, member.Detail)
		}
	}
	return list.findings
}
