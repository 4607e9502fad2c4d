package doctor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/bamboo"
	"github.com/pacer/pacer/reconcile/app"
)

func checkApps(s cluster.Survey) Finding {
	served := 0
	for _, app := range s.Listed {
		served += min(len(app.Services), 1)
	}
	switch detail := fmt.Sprintf("%d read, of which %d for this load balancer", len(s.Listed), served); {
	case errors.Is(s.SourceErr, bamboo.ErrNoRules):
		return Finding{"Bamboo", "rules", Failed, s.SourceErr.Error(), `check the URL in --bamboo, and see what "pacer zk probe" says of its members`}
	case s.SourceErr != nil:
		return Finding{"Marathon", "apps", Failed, s.SourceErr.Error(), "check --marathon and its credentials, and that Marathon has a leader"}
	case served == 0:
		return Finding{"Marathon", "apps", Warned, detail, cluster.HowToBeServed(s.ByBamboo)}
	default:
		return Finding{"Marathon", "apps", Passed, detail, ""}
	}
}

func checkLiveMarathon(ctx context.Context, client *marathon.Client, timeout time.Duration) []Finding {
	list := checklist{subject: "Marathon"}
	if client == nil {
		list.note("event stream", Skipped, "the apps come from a file", "")
		return list.findings
	}
	info, err := client.Info(ctx)
	switch {
	case err != nil:
		list.note("version", Failed, err.Error(), "check that this machine can read /v2/info at a URL of --marathon")
		list.note("event stream", Skipped, "Marathon does not answer", "")
		return list.findings
	case info.Leader == "":
		list.note("version", Warned, fmt.Sprintf("%s at %s, which names no leader", info.Version, info.URL), "check Marathon's connection to ZooKeeper")
	default:
		list.note("version", Passed, fmt.Sprintf("%s at %s, led by %s", info.Version, info.URL, info.Leader), "")
	}

	list.checkKills(info)
	switch err := tryStream(ctx, client, timeout); {
	case err == nil:
		list.note("event stream", Passed, "an event has come through", "")
	case info.IsBefore(0, 9):
		list.note("event stream", Skipped, "this Marathon has none, so pacer polls it", "")
	default:
		list.note("event stream", Failed, err.Error(), "let /v2/events through any proxy on the way, unbuffered. Until then pacer polls, and changes wait for --poll")
	}
	return list.findings
}

// checkKills says whether pacer hears of a kill in time to take the task out.
func (c *checklist) checkKills(info marathon.Info) {
	const check, late = "kills", "pacer hears of a kill only when the task has ended, so a deployment can lose requests"
	switch {
	case info.GivesNotice():
		c.note(check, Passed, "Marathon gives notice before it kills a task", "")
	case info.ReportsKilling:
		c.note(check, Passed, "Marathon reports a task that is being killed", "")
	case info.IsBefore(1, 0):
		c.note(check, Warned, late, "upgrade Marathon to 1.8, or to 1.0 with --enable_features task_killing")
	default:
		c.note(check, Warned, late, "start Marathon with --enable_features task_killing, or upgrade it to 1.8")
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

func (*streamTrial) Changed(string)  {}
func (*streamTrial) Told(app.News)   {}
func (*streamTrial) Answering(error) {}

func (t *streamTrial) Streaming(_ bool, err error) {
	t.once.Do(func() { t.err = err })
	t.stop()
}
