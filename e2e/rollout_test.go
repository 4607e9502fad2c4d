package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

var (
	rolloutSeed        = flag.Uint64("rollout.seed", 1, "seed of the deployments, or 0 for a new one")
	rolloutDeployments = flag.Int("rollout.deployments", 48, "least number of deployments, over all HAProxies")
)

const (
	// replyDelay is the longest that Marathon's replies are late.
	replyDelay = 40 * time.Millisecond
	// maxSites is how many sites deploy at once behind one HAProxy.
	maxSites = 10
)

// rollout is one HAProxy and one pacer, with sites that deploy side by side under steady requests.
type rollout struct {
	*cluster
	seed uint64
	// hashesBadly is set where balancing by source reaches only two tasks, which pacer reports.
	hashesBadly bool
	// observesPorts is set where failed connections take a server out, which needs the socket.
	observesPorts bool
	scheduler     *marathontest.Scheduler
	clock         pacerClock
	// log has what the sites do and what pacer says. A failure leaves it behind.
	log         *log.Logger
	deployments atomic.Int64
}

// TestRollouts holds "pacer run" to its promise that a deployment drops no request. The seed fixes what
// each site does, though not the timing. The rules are at [evidence.judge].
func TestRollouts(t *testing.T) {
	seed := cmp.Or(*rolloutSeed, rand.Uint64N(1e9)+1)
	var mu sync.Mutex
	var sum tally
	t.Cleanup(func() { t.Logf("seed %d: %s", seed, sum) })
	releases := map[string]string{"2.6": "2.9.27", "3.0": "3.0.18", "3.2": "3.2.15"}
	runs := 2 * len(haproxytest.Lines())
	for i := range runs {
		line, release, name := haproxytest.Lines()[i/2], "", "socket"
		if i%2 == 1 {
			release, name = cmp.Or(releases[line], "3.4.2"), "api"
		}
		t.Run(line+"-"+name, func(t *testing.T) {
			t.Parallel()
			result := playRollouts(t, line, release, seed*uint64(runs)+uint64(i), (*rolloutDeployments+runs-1)/runs)
			t.Log(result)
			mu.Lock()
			defer mu.Unlock()
			sum.add(result)
		})
	}
}

// playRollouts goes over the socket if release is empty, and otherwise over that Data Plane API.
func playRollouts(t *testing.T, line, release string, seed uint64, deployments int) tally {
	random := rand.New(rand.NewPCG(seed, 0))
	sites := make([]*rolloutSite, min(deployments, maxSites))
	s := setup{line: line, marathon: marathontest.Options{Shuffle: true, Seed: seed, Delay: replyDelay}}
	if random.IntN(4) == 0 {
		s.marathon.Version = marathontest.Version1_4
	}
	s.marathon.TaskKilling = random.IntN(4) == 0
	if release != "" {
		s.config = []string{"--dataplane"}
	}
	if release != "" || line < "3.4" {
		s.config = append(s.config, "--spare-backends", fmt.Sprint(8*len(sites)))
	}
	r := &rollout{cluster: newCluster(t, s), seed: seed, hashesBadly: line == "2.6" && release != "", observesPorts: release == ""}
	if release != "" {
		r.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: release, Socket: r.haproxy.Socket()}).Address()
	}
	var options marathontest.SchedulerOptions
	for range 24 {
		options.Agents = append(options.Agents, haproxytest.Loopback())
	}
	r.scheduler = marathontest.NewScheduler(r.marathon, options)
	// Like any real cluster, this one has a health result that shows a restarted pacer that there has been no failover.
	r.marathon.Put(marathontest.App{ID: "/bystander", HealthChecks: []marathontest.HealthCheck{{}}, Tasks: []marathontest.Task{{Host: r.addr.String()}}})
	r.openLog()
	r.log.Printf("Marathon %s, task_killing %t", cmp.Or(s.marathon.Version, marathontest.Version1_11), s.marathon.TaskKilling)

	ctx, stop := context.WithCancel(t.Context())
	var background, playing sync.WaitGroup
	beacon, began := r.startTasks("/clock", 1)[0], time.Now()
	background.Go(func() { r.runPacer(ctx, random); stop() })
	background.Go(func() { r.runClock(ctx, beacon); stop() })
	for i := range sites {
		sites[i] = newSite(r, i)
		playing.Go(func() { sites[i].live(ctx, (deployments+len(sites)-1)/len(sites)) })
	}
	playing.Wait()
	stop()
	background.Wait()

	result := tally{deployments: int(r.deployments.Load()), restarts: len(r.clock.absences)}
	t.Logf("a tick took %s on average", time.Since(began).Round(time.Millisecond)/time.Duration(max(len(r.clock.ticks), 1)))
	for _, s := range sites {
		result.add(s.report())
	}
	if result.owed < result.requests/10 {
		t.Errorf("only %d of %d requests were owed an answer, which proves too little", result.owed, result.requests)
	}
	return result
}

func (r *rollout) openLog() {
	file, err := os.CreateTemp("", "pacer-rollout-*.log")
	r.must(err)
	r.log = log.New(file, "", log.Lmicroseconds)
	r.t.Cleanup(func() {
		if _ = file.Close(); r.t.Failed() {
			r.t.Logf("the sites' and pacer's log is %s", file.Name())
		} else {
			_ = os.Remove(file.Name())
		}
	})
}

// stampedLog gives each of pacer's lines the time that the sites' lines have.
type stampedLog struct{ *log.Logger }

func (l stampedLog) Write(text []byte) (int, error) {
	for line := range strings.Lines(string(text)) {
		l.Print(line)
	}
	return len(text), nil
}

// runPacer runs pacer, and at random stops or kills it for up to a second. It never resyncs on a timer,
// which would hide a change that it has missed.
func (r *rollout) runPacer(ctx context.Context, random *rand.Rand) {
	for {
		listen := netip.AddrPortFrom(haproxytest.Loopback(), adminPort).String()
		sidecar, err := r.pacer.Start(stampedLog{r.log}, r.args([]string{"--resync", "1h", "--listen", listen})...)
		if err != nil {
			r.t.Error(err)
			return
		}
		r.clock.await(ctx, time.Now(), 1)
		r.clock.noteReturn()
		pause(ctx, 2*time.Second+upTo(random, 10*time.Second))
		if ctx.Err() == nil {
			r.log.Print("pacer goes down")
			r.clock.noteAbsence()
			if random.IntN(2) == 0 {
				sidecar.Kill()
			}
		}
		if err := sidecar.Stop(); err != nil || strings.Contains(sidecar.Log(), "DATA RACE") {
			r.t.Errorf("pacer run met a data race or failed: %v", err)
		}
		if !pause(ctx, upTo(random, time.Second)) {
			return
		}
		r.log.Print("pacer starts")
	}
}

// runClock keeps giving an app a new host name, and notes a tick each time that the name answers.
func (r *rollout) runClock(ctx context.Context, beacon *rig.Task) {
	for n := 0; ctx.Err() == nil; n++ {
		began, host := time.Now(), fmt.Sprintf("tick-%d.test", n)
		app := webApp("/clock", 10100, "HAPROXY_0_VHOST", host)
		app.Tasks = []marathontest.Task{beacon.Listing()}
		r.marathon.Put(app)
		pause(ctx, 2*replyDelay)
		if err := rig.Await(patience/2, func() error {
			if reply, err := rig.Get(r.url(httpPort, "/"), "Host", host); reply.Status != http.StatusOK && ctx.Err() == nil {
				return fmt.Errorf("%s answers %d, %w", host, reply.Status, err)
			}
			return nil
		}); err != nil {
			r.t.Errorf("pacer has stopped following Marathon: %v", err)
			return
		}
		r.clock.noteTick(period{began, time.Now()})
	}
}

// pacerClock measures the time that pacer has had to act. A tick is one change of an unrelated app on
// its whole way from Marathon to a client. So the clock stands still while pacer is down, and slows
// with the machine.
type pacerClock struct {
	mu sync.Mutex
	// absences last from each stop of pacer to its first tick afterwards.
	ticks, absences []period
}

// noteTick ignores a tick that a restart has cut in two. A pass sets routes before it retires servers,
// so only the tick after it shows that the pass has ended.
func (c *pacerClock) noteTick(tick period) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.absences); n == 0 || c.absences[n-1].from.Before(tick.from) {
		c.ticks = append(c.ticks, tick)
	}
}

func (c *pacerClock) noteAbsence() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.absences = append(c.absences, period{from: time.Now()})
}

func (c *pacerClock) noteReturn() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.absences); n > 0 {
		c.absences[n-1].to = time.Now()
	}
}

// before returns the latest time since which n whole ticks had passed by t, or zero if there is none.
func (c *pacerClock) before(t time.Time, n int) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	done, _ := slices.BinarySearchFunc(c.ticks, t, func(tick period, t time.Time) int { return tick.to.Compare(t) })
	if done < n {
		return time.Time{}
	}
	return c.ticks[done-n].from
}

// await returns once n whole ticks have passed since t.
func (c *pacerClock) await(ctx context.Context, t time.Time, n int) {
	poll(ctx, func() bool { return c.before(time.Now(), n).After(t) })
}

func poll(ctx context.Context, isSo func() bool) {
	for !isSo() && pause(ctx, 20*time.Millisecond) {
	}
}

// pause reports false if ctx has ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func upTo(random *rand.Rand, longest time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(longest)))
}
