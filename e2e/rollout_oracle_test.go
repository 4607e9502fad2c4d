package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/marathon/marathontest"
)

const (
	// ticksToAct is the time that pacer gets for a change that it must read from Marathon, and
	// ticksToDrop for one that an event tells in full.
	ticksToAct, ticksToDrop = 5, 2
	// pollingTime is the further time for what only polling can find: pacer asks Marathon every second,
	// and HAProxy checks a server that is down every two.
	pollingTime = 2 * time.Second

	// closingTime is ample for a task to close its connections, and for HAProxy to notice.
	closingTime = 100 * time.Millisecond

	timeOfDay = "15:04:05.000"
)

// period has no end while to is zero.
type period struct{ from, to time.Time }

func (p period) overlaps(q period) bool {
	return !p.from.IsZero() && !p.from.After(q.to) && (p.to.IsZero() || !p.to.Before(q.from))
}

// covers reports whether periods leave no gap in whole.
func covers(periods []period, whole period) bool {
	reached := whole.from
	for _, p := range slices.SortedFunc(slices.Values(periods), func(a, b period) int { return a.from.Compare(b.from) }) {
		switch {
		case p.from.After(reached):
			return false
		case p.to.IsZero() || p.to.After(whole.to):
			return true
		case p.to.After(reached):
			reached = p.to
		}
	}
	return false
}

// request is what a client asked for and got. App, Task and Port are empty unless a task answered.
type request struct {
	period
	route, method   string
	status          int
	err             error
	App, Task, Port string
}

func (q request) String() string {
	return fmt.Sprintf("%s %s took %s, and got %d from port %q of task %q, error %v", q.method, q.route, q.to.Sub(q.from).Round(time.Millisecond), q.status, q.Port, q.Task, q.err)
}

func (q request) succeeded(prefix string) bool {
	return q.err == nil && q.status == http.StatusOK && q.Port == "web" && strings.HasPrefix(q.App, prefix)
}

// evidence is what the requests of one site are judged by. Nothing in it comes from pacer's plan or
// from HAProxy's state.
type evidence struct {
	prefix        string
	clock         *pacerClock
	routes        map[string][]period
	tcp           []period
	observesPorts bool
	// tasks are those of the site that were ever fit.
	tasks []judgedTask
	// unfit holds the others, by id.
	unfit map[string]marathontest.Life
	// disguised holds, by id, when an unready task began to look ready to any observer.
	disguised map[string]time.Time
}

type judgedTask struct {
	marathontest.Life
	// needsPolling is set if no event could lead pacer or HAProxy to use the task.
	needsPolling bool
	// isHidden is set if a cancellation erased its readiness result before polling could find it.
	isHidden bool
	// knownAt is when a pacer could first know that the task is going. That is Withdrawn, unless it
	// was down for the notice.
	knownAt time.Time
	// succeededAt is when another task started at one of its addresses.
	succeededAt time.Time
}

func newEvidence(prefix string, clock *pacerClock, history []marathontest.Life) *evidence {
	e := &evidence{prefix: prefix, clock: clock, disguised: map[string]time.Time{}, unfit: map[string]marathontest.Life{}}
	for i, life := range history {
		for _, absence := range slices.Backward(clock.absences) {
			if !life.Abandoned.IsZero() && life.Fit.IsZero() && absence.to.After(life.Abandoned) && !slices.ContainsFunc(history, func(older marathontest.Life) bool {
				return older.App == life.App && older.Version < life.Version && !older.Started.IsZero() && (older.Withdrawn.IsZero() || older.Withdrawn.After(absence.to))
			}) {
				e.disguised[life.ID] = absence.from
			}
		}
		if !strings.HasPrefix(life.App, prefix) {
			continue
		}
		if life.Fit.IsZero() {
			e.unfit[life.ID] = life
			continue
		}
		t := judgedTask{Life: life, needsPolling: life.Unannounced, knownAt: life.Withdrawn}
		if life.Noticed && slices.ContainsFunc(clock.absences, func(absence period) bool {
			return period{clock.before(absence.from, ticksToDrop), absence.to}.overlaps(period{life.Withdrawn, life.Withdrawn})
		}) {
			t.knownAt = life.Ended
		}
		t.isHidden = !life.Abandoned.IsZero() && clock.before(life.Abandoned, ticksToAct).Add(-pollingTime).Before(life.Fit)
		for j, other := range history {
			switch {
			case !slices.ContainsFunc(other.Addrs, func(addr netip.AddrPort) bool { return slices.Contains(life.Addrs, addr) }):
			case j < i && strings.HasPrefix(other.App, prefix):
				// If pacer missed the change of tasks, the server is still there, and may be marked down.
				t.needsPolling = t.needsPolling || slices.ContainsFunc(clock.absences, func(absence period) bool {
					return absence.overlaps(period{other.Withdrawn, other.Ended})
				})
			case j > i && t.succeededAt.IsZero():
				t.succeededAt = other.Started
			}
		}
		e.tasks = append(e.tasks, t)
	}
	return e
}

// excuse says why a request was owed no answer.
type excuse int

const (
	noExcuse excuse = iota
	noRoute
	noFitTask
	taskStopped
	beyondKnowing
)

// judge says whether a request was owed an answer, and what was wrong with it, if anything.
//
// A task is fit from when it has passed Marathon's health and readiness checks until it is withdrawn:
// Marathon gives notice of its kill, shows it as being killed, or no longer shows it.
// pacer cannot know that at once, so it may act on how things
// were at any moment of the request's window. The window runs from ticksToAct ticks of [pacerClock] before
// the request to its end, and begins pollingTime earlier if a task that needs polling became fit in it.
//
//  1. A request is owed an answer if its route was defined throughout the window, and if at each moment
//     of the window some task was fit that still answered when the request ended. It must then get a
//     200, and not from a task that was withdrawn before the window. So when an app's only task is
//     replaced, every request is owed for as long as the old one answers.
//  2. Owed or not, no request may reach a task that is warming up, another site's task, or a port other
//     than "web".
//
// No load balancer can do better than the news that it has, so neither rule holds for a task that was
// withdrawn within the last ticksToDrop ticks and whose address another task has already taken. Nor is a
// request owed if such a task has had its signal, and answers it with 503, or stops during a request that
// HAProxy cannot repeat: a POST, or any in TCP mode. Closed ports are no excuse over the socket. Over the
// Data Plane API two of them are, since HAProxy's retries avoid only the last server tried.
//
// A cancelled deployment erases its readiness results, which leaves two states beyond pacer's knowing.
// A task that had only just passed looks like one that never did, so it does not count as fit. And if
// pacer starts only afterwards, with no task of an earlier version left, an unready task looks like a
// ready one of a deployment that succeeded, so a request that reaches it is not judged. That includes
// one that began before the restart, and that HAProxy tried again after it.
func (e *evidence) judge(q request) (why excuse, fault string) {
	if since, is := e.disguised[q.Task]; is && since.Before(q.to) && strings.HasPrefix(q.App, e.prefix) {
		return beyondKnowing, ""
	}
	window := period{e.clock.before(q.from, ticksToAct), q.to}
	if !window.from.IsZero() && slices.ContainsFunc(e.tasks, func(t judgedTask) bool {
		return t.needsPolling && t.Fit.After(window.from.Add(-pollingTime)) && t.Fit.Before(q.to)
	}) {
		window.from = window.from.Add(-pollingTime)
	}
	news := e.clock.before(q.from, ticksToDrop)
	if life, is := e.unfit[q.Task]; is && q.status == http.StatusServiceUnavailable && (life.Withdrawn.IsZero() || life.Withdrawn.After(news)) {
		return taskStopped, "" // It was killed, unannounced, just as its check passed.
	}
	mayBeTCP := slices.ContainsFunc(e.tcp, func(p period) bool { return p.overlaps(window) })
	var fit []period
	cannotRepeat := mayBeTCP || q.method == http.MethodPost
	closed, cut, withdrawn, refused := 0, false, false, false
	for _, t := range e.tasks {
		recent := t.knownAt.IsZero() || t.knownAt.After(news)
		switch {
		case t.Signalled.IsZero() || t.Signalled.After(q.to):
			if !t.isHidden {
				fit = append(fit, period{t.Fit, t.Withdrawn})
			}
		case recent && !t.succeededAt.IsZero() && t.succeededAt.Before(q.to):
			return beyondKnowing, ""
		case recent:
			closed++
			cut = cut || t.ID == q.Task && q.status == http.StatusServiceUnavailable || cannotRepeat && q.Task == "" && t.cutsDuring(q.period)
		}
		if t.ID == q.Task {
			withdrawn = !t.knownAt.IsZero() && t.knownAt.Before(window.from)
			refused = q.status == http.StatusServiceUnavailable && !t.Signalled.IsZero()
		}
	}
	switch {
	case !covers(e.routes[q.route], window):
		why = noRoute
	case !covers(fit, window):
		why = noFitTask
	case cut, closed >= 2 && !e.observesPorts:
		why = taskStopped
	}
	owed := why == noExcuse
	switch {
	case q.Task != "" && (!strings.HasPrefix(q.App, e.prefix) || q.Port != "web"):
		return why, "a request went astray"
	case q.Task != "" && q.status != http.StatusOK && !refused:
		return why, "a request reached a task that is not ready"
	case owed && !q.succeeded(e.prefix):
		return why, "a request failed"
	case owed && withdrawn:
		return why, "a request reached a task that was withdrawn"
	}
	return why, ""
}

// cutsDuring reports whether the task closed its connections while a request may have been on one.
func (t judgedTask) cutsDuring(q period) bool {
	if t.Stop == marathontest.StopAfter503 {
		return period{t.Ended.Add(-closingTime), t.Ended}.overlaps(q) || t.Ended.IsZero()
	}
	return period{t.Signalled, t.Signalled.Add(closingTime)}.overlaps(q)
}

// describe lists the lives of the tasks around a request.
func (e *evidence) describe(q request) string {
	var text strings.Builder
	for _, t := range e.tasks {
		if (period{t.Started, t.Ended}).overlaps(period{q.from.Add(-3 * time.Second), q.to.Add(3 * time.Second)}) {
			fmt.Fprintf(&text, "\t%s at %v: started %s, fit %s, withdrawn %s, signalled %s (way %d), ended %s\n", t.ID, t.Addrs,
				t.Started.Format(timeOfDay), t.Fit.Format(timeOfDay), t.Withdrawn.Format(timeOfDay), t.Signalled.Format(timeOfDay), t.Stop, t.Ended.Format(timeOfDay))
		}
	}
	return text.String()
}

// tally counts what a run did.
type tally struct {
	deployments, restarts, requests, owed, failures int
	// excused counts the requests that failed when no answer was owed.
	excused [beyondKnowing + 1]int
}

func (t *tally) add(more tally) {
	t.deployments, t.restarts, t.requests = t.deployments+more.deployments, t.restarts+more.restarts, t.requests+more.requests
	t.owed, t.failures = t.owed+more.owed, t.failures+more.failures
	for why, count := range more.excused {
		t.excused[why] += count
	}
}

func (t tally) String() string {
	return fmt.Sprintf("%d deployments, %d restarts of pacer, %d requests (%d owed an answer), %d failures; excused: "+
		"%d with no fit task, %d as a task stopped before pacer could know, %d as a route changed, %d others",
		t.deployments, t.restarts, t.requests, t.owed, t.failures,
		t.excused[noFitTask], t.excused[taskStopped], t.excused[noRoute], t.excused[beyondKnowing])
}

// TestRolloutOracle replaces a site's only task: the new one is fit at 10 s, and the old one is killed
// then and closes at 11 s. A tick takes 100 ms, but pacer is down from 20 s to 30 s, when a route is added.
func TestRolloutOracle(t *testing.T) {
	start := time.Now()
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	clock := &pacerClock{}
	for ms := 0; ms < 40_000; ms += 100 {
		if ms < 20_000 || ms >= 30_000 {
			clock.noteTick(period{at(ms), at(ms + 100)})
		}
	}
	e := newEvidence("/a/", clock, []marathontest.Life{
		{App: "/a/1", ID: "old", Fit: at(0), Withdrawn: at(10_001), Signalled: at(11_000), Ended: at(11_001)},
		{App: "/a/1", ID: "new", Fit: at(10_000)},
	})
	e.routes = map[string][]period{"kept": {{from: at(0)}}, "added": {{from: at(21_000)}}}
	for _, c := range []struct {
		ms    int
		q     request
		fault string
	}{
		{10_010, request{route: "kept", status: 503}, "failed"},
		{10_010, request{route: "kept", status: 200, App: "/a/1", Task: "old", Port: "web"}, ""},
		{10_900, request{route: "kept", status: 200, App: "/a/1", Task: "old", Port: "web"}, "withdrawn"},
		{25_000, request{route: "kept", status: 503}, "failed"},
		{29_000, request{route: "added", status: 404}, ""},
		{30_600, request{route: "added", status: 404}, "failed"},
		{29_000, request{route: "added", status: 500, App: "/a/1", Task: "next", Port: "web"}, "not ready"},
		{29_000, request{route: "added", status: 200, App: "/b/1", Task: "other", Port: "web"}, "astray"},
		{15_000, request{route: "kept", status: 200, App: "/a/1", Task: "new", Port: "admin"}, "astray"},
		{11_000, request{route: "kept", status: 503, App: "/a/1", Task: "old", Port: "web"}, "failed"},
		{11_000, request{route: "kept", method: http.MethodPost, status: 502}, "failed"},
	} {
		c.q.period = period{at(c.ms), at(c.ms + 5)}
		if _, fault := e.judge(c.q); !strings.HasSuffix(fault, c.fault) || c.fault == "" && fault != "" {
			t.Errorf("at %d ms, %s: the fault is %q, want %q", c.ms, c.q, fault, c.fault)
		}
	}
}

// TestRolloutOracleExcusesLittle kills two of three tasks, with notice at 10 s and the signal 5 ms later.
func TestRolloutOracleExcusesLittle(t *testing.T) {
	start := time.Now()
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	refusal, post := request{status: 503, App: "/a/1", Task: "old", Port: "web"}, request{method: http.MethodPost, status: 502}
	for _, c := range []struct {
		name             string
		ms               int
		q                request
		wasDown, isByAPI bool
		isFault          bool
	}{
		{name: "a 503 before pacer could act", ms: 10_010, q: refusal},
		{name: "a 503 after that", ms: 10_500, q: refusal, isFault: true},
		{name: "a 503 after a notice that pacer was down for", ms: 10_500, q: refusal, wasDown: true},
		{name: "a POST that is cut", ms: 10_004, q: post},
		{name: "a POST that meets closed ports", ms: 10_150, q: post, isFault: true},
		{name: "a GET that meets closed ports", ms: 10_010, q: request{status: 503}, isFault: true},
		{name: "the same over the Data Plane API", ms: 10_010, q: request{status: 503}, isByAPI: true},
	} {
		clock := &pacerClock{}
		for ms := 0; ms < 12_000; ms += 100 {
			clock.noteTick(period{at(ms), at(ms + 100)})
		}
		if c.wasDown {
			clock.absences = []period{{at(9990), at(10_100)}}
		}
		old := marathontest.Life{App: "/a/1", ID: "old", Fit: at(0), Withdrawn: at(10_000), Noticed: true, Signalled: at(10_005), Ended: at(11_505)}
		other := old
		other.ID = "other"
		e := newEvidence("/a/", clock, []marathontest.Life{old, other, {App: "/a/1", ID: "new", Fit: at(0)}})
		e.routes, e.observesPorts = map[string][]period{"": {{from: at(0)}}}, !c.isByAPI
		c.q.period = period{at(c.ms), at(c.ms + 5)}
		if _, fault := e.judge(c.q); fault != "" != c.isFault {
			t.Errorf("%s: the fault is %q", c.name, fault)
		}
	}
}

// TestRolloutOracleAfterACancellation has a task that never gets ready, and whose deployment is cancelled
// at 5 s. pacer is down from 10 s to 10.5 s.
func TestRolloutOracleAfterACancellation(t *testing.T) {
	start := time.Now()
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	clock := &pacerClock{absences: []period{{at(10_000), at(10_500)}}}
	for _, c := range []struct {
		name              string
		oldEnds, from, to int
		isFault           bool
	}{
		{"before the restart", 9000, 9500, 9505, true},
		{"tried again after the restart", 9000, 9900, 10_900, false},
		{"after the restart", 9000, 11_000, 11_005, false},
		{"while an older task shows the cancellation", 12_000, 11_000, 11_005, true},
	} {
		e := newEvidence("/a/", clock, []marathontest.Life{
			{App: "/a/1", ID: "old", Version: "1", Started: at(0), Fit: at(0), Withdrawn: at(c.oldEnds), Signalled: at(c.oldEnds), Ended: at(c.oldEnds)},
			{App: "/a/1", ID: "broken", Version: "2", Started: at(4000), Abandoned: at(5000)},
		})
		_, fault := e.judge(request{period: period{at(c.from), at(c.to)}, status: 500, App: "/a/1", Task: "broken", Port: "web"})
		if fault != "" != c.isFault {
			t.Errorf("%s: the fault is %q", c.name, fault)
		}
	}
}
