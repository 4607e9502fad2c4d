package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/bamboo"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/zkhealth"
)

type doctorCmd struct {
	Output  outputFlags  `embed:""`
	Cluster clusterFlags `embed:""`
}

func (*doctorCmd) Help() string {
	return `Checks Marathon, its event stream, ZooKeeper, and each HAProxy's version, access level, layout, ports,
spare backends, certificates, descriptor limit and metrics. Give it the flags that "pacer run" gets. It
changes nothing, and exits 1 if a check fails. A warning does not fail it.

Examples:

  pacer doctor --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock
  pacer doctor --marathon zk://zk1,zk2,zk3/marathon --zk zk://zk1,zk2,zk3 --haproxy /run/haproxy/admin.sock --output json`
}

// finding is the outcome of one check.
type finding struct {
	Subject string `json:"subject"`
	Check   string `json:"check"`
	Status  grade  `json:"status"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"`
}

type grade string

const (
	passed  grade = "ok"
	skipped grade = "skipped"
	warned  grade = "warning"
	failed  grade = "failed"
)

// checklist gathers the findings on one subject.
type checklist struct {
	subject  string
	findings []finding
}

func (c *checklist) note(check string, status grade, detail, fix string) {
	c.findings = append(c.findings, finding{c.subject, check, status, detail, fix})
}

func (c *doctorCmd) Run(ctx context.Context, term *terminal) error {
	wiring, err := c.Cluster.wire(term)
	if err != nil {
		return err
	}
	defer wiring.close()
	var ensemble zkhealth.Ensemble
	if zk := &c.Cluster.ZK; zk.ZK != "" {
		if ensemble, err = zk.ensemble("--zk", zk.ZK); err != nil {
			return err
		}
	}

	// Each check may wait for a timeout, so they wait together.
	var checks sync.WaitGroup
	var live, zooKeeper []finding
	checks.Go(func() { live = checkLiveMarathon(ctx, wiring.client, c.Cluster.Marathon.MarathonTimeout) })
	checks.Go(func() { zooKeeper = checkZooKeeper(ctx, ensemble) })
	var versions []finding
	if len(c.Cluster.HAProxy.HAProxy) > 0 {
		versions = make([]finding, len(wiring.Targets))
	}
	for i, target := range wiring.Targets[:len(versions)] {
		checks.Go(func() { versions[i] = checkVersion(ctx, target) })
	}
	found, err := wiring.survey(ctx)
	if checks.Wait(); err != nil {
		return err
	}

	findings := slices.Concat(found.checkApps(), live, zooKeeper)
	for i, version := range versions {
		if findings = append(findings, version); version.Status != failed {
			findings = append(findings, found.checkHAProxy(i, version.Subject)...)
			findings = append(findings, found.checkMachine(ctx, wiring.Targets[i], version.Subject)...)
			findings = append(findings, checkDeletions(ctx, wiring.Targets[i], version.Subject)...)
		}
	}
	if len(versions) == 0 {
		findings = append(findings, finding{"HAProxy", "version", skipped, "--haproxy is not given", ""})
	}
	return c.print(term, findings)
}

func (s survey) checkApps() []finding {
	list := checklist{subject: "Marathon"}
	served := 0
	for _, app := range s.source.apps {
		served += min(len(app.Services), 1)
	}
	switch detail := fmt.Sprintf("%d read, of which %d for this load balancer", len(s.source.apps), served); {
	case errors.Is(s.source.err, bamboo.ErrNoRules):
		list.subject = "Bamboo"
		list.note("rules", failed, s.source.err.Error(), `check the URL in --bamboo, and see what "pacer zk probe" says of its members`)
	case s.source.err != nil:
		list.note("apps", failed, s.source.err.Error(), "check --marathon and its credentials, and that Marathon has a leader")
	case served == 0:
		list.note("apps", warned, detail, howToBeServed(s.byBamboo))
	default:
		list.note("apps", passed, detail, "")
	}
	return list.findings
}

func checkLiveMarathon(ctx context.Context, client *marathon.Client, timeout time.Duration) []finding {
	list := checklist{subject: "Marathon"}
	if client == nil {
		list.note("event stream", skipped, "the apps come from a file", "")
		return list.findings
	}
	info, err := client.Info(ctx)
	switch {
	case err != nil:
		list.note("version", failed, err.Error(), "check that this machine can read /v2/info at a URL of --marathon")
		list.note("event stream", skipped, "Marathon does not answer", "")
		return list.findings
	case info.Leader == "":
		list.note("version", warned, fmt.Sprintf("%s at %s, which names no leader", info.Version, info.URL), "check Marathon's connection to ZooKeeper")
	default:
		list.note("version", passed, fmt.Sprintf("%s at %s, led by %s", info.Version, info.URL, info.Leader), "")
	}

	list.checkKills(info)
	switch err := tryStream(ctx, client, timeout); {
	case err == nil:
		list.note("event stream", passed, "an event has come through", "")
	case info.IsBefore(0, 9):
		list.note("event stream", skipped, "this Marathon has none, so pacer polls it", "")
	default:
		list.note("event stream", failed, err.Error(), "let /v2/events through any proxy on the way, unbuffered. Until then pacer polls, and changes wait for --poll")
	}
	return list.findings
}

// checkKills says whether pacer hears of a kill in time to take the task out.
func (c *checklist) checkKills(info marathon.Info) {
	const check, late = "kills", "pacer hears of a kill only when the task has ended, so a deployment can lose requests"
	switch {
	case info.GivesNotice():
		c.note(check, passed, "Marathon gives notice before it kills a task", "")
	case info.ReportsKilling:
		c.note(check, passed, "Marathon reports a task that is being killed", "")
	case info.IsBefore(1, 0):
		c.note(check, warned, late, "upgrade Marathon to 1.8, or to 1.0 with --enable_features task_killing")
	default:
		c.note(check, warned, late, "start Marathon with --enable_features task_killing, or upgrade it to 1.8")
	}
}

func tryStream(ctx context.Context, client *marathon.Client, timeout time.Duration) error {
	// The wait leaves time for one silent node before one that answers.
	ctx, stop := context.WithTimeout(ctx, 2*timeout)
	defer stop()
	trial := &streamTrial{stop: stop, err: errors.New("no event came, not even the one that Marathon sends on connecting")}
	client.Watch(ctx, trial)
	return trial.err
}

// streamTrial is a watcher that stops at the first word of the stream's state.
type streamTrial struct {
	stop func()
	once sync.Once
	err  error
}

func (*streamTrial) Changed(string)      {}
func (*streamTrial) Told(reconcile.News) {}
func (*streamTrial) Answering(error)     {}

func (t *streamTrial) Streaming(_ bool, err error) {
	t.once.Do(func() { t.err = err })
	t.stop()
}

func checkZooKeeper(ctx context.Context, ensemble zkhealth.Ensemble) []finding {
	list := checklist{subject: "ZooKeeper"}
	if len(ensemble.Hosts) == 0 {
		list.note("quorum", skipped, "--zk is not given", "")
		return list.findings
	}
	members := ensemble.Probe(ctx)
	switch zkhealth.Quorum(members) {
	case zkhealth.Yes:
		list.note("quorum", passed, "the ensemble has a quorum", "")
	case zkhealth.No:
		list.note("quorum", failed, "the ensemble has no quorum", "bring a majority of the members back")
	default:
		list.note("quorum", failed, "too few members answer to tell", "check the addresses in --zk, and that this machine can reach them")
	}
	for _, member := range members {
		if detail := member.Host + ": " + string(member.State); member.State.Serving() {
			list.note("member", passed, detail, "")
		} else {
			list.note("member", warned, detail, member.Detail)
		}
	}
	return list.findings
}

func (c *doctorCmd) print(term *terminal, findings []finding) error {
	counts := map[grade]int{}
	for _, f := range findings {
		counts[f.Status]++
	}
	out := bufio.NewWriter(term.stdout)
	if c.Output.Output != "json" {
		w := diffWriter{out: out, colored: wantsColor(term.stdout)}
		w.findings(findings)
		w.heading(fmt.Sprintf("%d ok, %d with a warning, %d failed.", counts[passed], counts[warned], counts[failed]))
	} else if err := writeJSON(out, diagnosis{counts[failed] == 0, findings}); err != nil {
		return err
	}
	if err := out.Flush(); err != nil || counts[failed] == 0 {
		return err
	}
	return exitFailed
}

// diagnosis is the JSON output of doctor.
type diagnosis struct {
	OK     bool      `json:"ok"`
	Checks []finding `json:"checks"`
}

func (w diffWriter) findings(findings []finding) {
	tints := map[grade]color{passed: green, skipped: faint, warned: yellow, failed: red}
	for i, f := range findings {
		if i == 0 || f.Subject != findings[i-1].Subject {
			w.heading(f.Subject)
		}
		w.line(fmt.Sprintf("  %s  %-14s  %s", tints[f.Status].paint(fmt.Sprintf("%-7s", f.Status), w.colored), f.Check, printable(f.Detail)))
		if f.Fix != "" {
			w.line(fmt.Sprintf("%27s%s %s", "", bold.paint("fix:", w.colored), printable(f.Fix)))
		}
	}
	w.line("")
}
