package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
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

// lacksTask reports whether the request found its service, but no task answered it.
func (q request) lacksTask() bool {
	return q.Task == "" && (q.err != nil || q.status == http.StatusBadGateway || q.status == http.StatusServiceUnavailable)
}

// relaxation is a reason why a request need not be answered by a task that is fit at that moment. Each
// has its cases in [TestEachRelaxationIsNeededAndNarrow].
type relaxation string

const (
	// pacer may act on how things were up to ticksToAct ticks before a request.
	timeToAct relaxation = "time to act"
	// It gets pollingTime more for a task that no event announced as fit.
	timeToPoll relaxation = "time to poll"
	// If pacer was down for the notice of a kill, it learns of that only when the task has ended.
	missedNotice relaxation = "missed notice"

	// No answer is owed on a route that came or went, or if at some moment no fit task would have answered.
	routeChanged relaxation = "route changed"
	noFitTask    relaxation = "no fit task"
	// A task that is stopping may then stay in service, and answer 503.
	lastTaskStops relaxation = "last task stops"

	// The next five are for a task that has had its signal, and that pacer could know of for no more
	// than ticksToDrop ticks. It may answer 503.
	earlyRefusal relaxation = "503 before pacer could act"
	// It may close its connections during a request that HAProxy cannot repeat.
	cutPost relaxation = "POST cut"
	cutTCP  relaxation = "TCP connection cut"
	// Over the Data Plane API two such tasks may use up a request's tries, which avoid only the last server.
	closedPorts relaxation = "closed ports"
	// A later task at its address may get its requests. That excuses only what the later task did.
	reusedAddress relaxation = "address reused"

	// A cancelled deployment erases its readiness results. A task that had only just passed then looks
	// like one that never did, so it does not count as fit.
	erasedResult relaxation = "readiness erased"
	// And to a pacer that starts afterwards, with no task of an earlier version left, an unready task looks
	// ready. A request may reach it, even one that began before the restart and was tried again.
	looksReady relaxation = "unready task looks ready"
)

var relaxations = []relaxation{
	timeToAct, timeToPoll, missedNotice, routeChanged, noFitTask, lastTaskStops,
	earlyRefusal, cutPost, cutTCP, closedPorts, reusedAddress, erasedResult, looksReady,
}

// siteRecord is what the requests of one site are judged by. Nothing in it comes from pacer's plan or
// from HAProxy's state.
type siteRecord struct {
	prefix string
	clock  *pacerClock
	// history has the tasks of all sites, in the order of their launch.
	history       []marathontest.Life
	routes        map[string][]period
	tcp           []period
	observesPorts bool
}

// evidence is a record, with what follows from it.
type evidence struct {
	siteRecord
	// without is a relaxation that is not granted, or empty.
	without relaxation
	// tasks are those of the site that were ever fit.
	tasks []judgedTask
	// disguised holds, by id, when an unready task began to look ready to any observer.
	disguised map[string]time.Time
}

type judgedTask struct {
	marathontest.Life
	// needsPolling is set if no event could lead pacer to use the task.
	needsPolling bool
	// isHidden is set if a cancellation erased its readiness result before polling could find it.
	isHidden bool
	// knownAt is when a pacer could first know that the task is going.
	knownAt time.Time
	// successors are the tasks of any site that later had one of its addresses.
	successors []marathontest.Life
}

func (e *evidence) grants(r relaxation) bool { return r != e.without }

func newEvidence(record siteRecord, without relaxation) *evidence {
	e := &evidence{siteRecord: record, without: without, disguised: map[string]time.Time{}}
	for i, life := range e.history {
		switch {
		case !strings.HasPrefix(life.App, e.prefix):
		case life.Fit.IsZero():
			e.noteDisguise(life)
		default:
			e.tasks = append(e.tasks, e.judgeTask(life, e.history[i+1:]))
		}
	}
	return e
}

// noteDisguise finds the first restart of pacer after which an unready task looked ready.
func (e *evidence) noteDisguise(life marathontest.Life) {
	if life.Abandoned.IsZero() {
		return
	}
	for _, absence := range e.clock.absences {
		hasOlderTask := slices.ContainsFunc(e.history, func(other marathontest.Life) bool {
			isOlder := other.App == life.App && other.Version < life.Version
			return isOlder && !other.Started.IsZero() && (other.Withdrawn.IsZero() || other.Withdrawn.After(absence.to))
		})
		if absence.to.After(life.Abandoned) && !hasOlderTask {
			e.disguised[life.ID] = absence.from
			return
		}
	}
}

func (e *evidence) judgeTask(life marathontest.Life, later []marathontest.Life) judgedTask {
	t := judgedTask{Life: life, needsPolling: life.Unannounced && e.grants(timeToPoll), knownAt: life.Withdrawn}
	wasDownForIt := slices.ContainsFunc(e.clock.absences, func(absence period) bool {
		return period{e.clock.before(absence.from, ticksToDrop), absence.to}.overlaps(period{life.Withdrawn, life.Withdrawn})
	})
	if life.Noticed && wasDownForIt && e.grants(missedNotice) {
		t.knownAt = life.Ended
	}
	if !life.Abandoned.IsZero() && e.grants(erasedResult) {
		t.isHidden = e.clock.before(life.Abandoned, ticksToAct).Add(-pollingTime).Before(life.Fit)
	}
	isOwn := func(addr netip.AddrPort) bool { return slices.Contains(life.Addrs, addr) }
	for _, other := range later {
		if slices.ContainsFunc(other.Addrs, isOwn) {
			t.successors = append(t.successors, other)
		}
	}
	return t
}

// judge says whether a request was owed an answer, and what was wrong with it, if anything.
//
// A task is fit from when it has passed Marathon's health and readiness checks until it is withdrawn:
// Marathon gives notice of its kill, shows it as being killed, or no longer shows it. pacer cannot know
// that at once, so it may act on how things were at any moment of the request's window.
//
//  1. A request is owed an answer if its route was defined throughout the window, and if at each moment
//     of the window some task was fit that still answered when the request ended. It must then get a
//     200, and not from a task that was withdrawn before the window. So when an app's only task is
//     replaced, every request is owed for as long as the old one answers.
//  2. Owed or not, no request may reach a task that is warming up, another site's task, or a port other
//     than "web".
//
// Each exception is a [relaxation].
func (e *evidence) judge(q request) (isOwed bool, fault string) {
	window := e.windowOf(q)
	if e.isFromDisguisedTask(q) || e.isFromReusedAddress(q, window) {
		return false, ""
	}
	lacksRoute := !covers(e.routes[q.route], window) && e.grants(routeChanged)
	lacksTask := !covers(e.fitPeriods(q), window) && e.grants(noFitTask)
	isRefusedEarly := e.isRefusedEarly(q)
	isOwed = !lacksRoute && !lacksTask && !isRefusedEarly && !e.isLostToAStop(q, window)

	var answerer judgedTask
	if at := slices.IndexFunc(e.tasks, func(t judgedTask) bool { return t.ID == q.Task }); at >= 0 {
		answerer = e.tasks[at]
	}
	isStopping := q.status == http.StatusServiceUnavailable && answerer.hasStoppedBy(q.to)
	mayRefuse := isRefusedEarly || isStopping && e.grants(lastTaskStops)
	wasWithdrawn := !answerer.knownAt.IsZero() && answerer.knownAt.Before(window.from)
	switch {
	case q.Task != "" && (!strings.HasPrefix(q.App, e.prefix) || q.Port != "web"):
		fault = "a request went astray"
	case q.Task != "" && q.status != http.StatusOK && !mayRefuse:
		fault = "a request reached a task that is not ready"
	case isOwed && !q.succeeded(e.prefix):
		fault = "a request failed"
	case isOwed && wasWithdrawn:
		fault = "a request reached a task that was withdrawn"
	}
	return isOwed, fault
}

// windowOf runs from ticksToAct ticks of [pacerClock] before the request to its end. It begins pollingTime
// earlier if a task that needs polling became fit in that time.
func (e *evidence) windowOf(q request) period {
	window := q.period
	if e.grants(timeToAct) {
		window.from = e.clock.before(q.from, ticksToAct)
	}
	polled := window.from.Add(-pollingTime)
	awaitsPoll := func(t judgedTask) bool { return t.needsPolling && t.Fit.After(polled) && t.Fit.Before(q.to) }
	if !window.from.IsZero() && slices.ContainsFunc(e.tasks, awaitsPoll) {
		window.from = polled
	}
	return window
}

// fitPeriods says when the tasks were fit that still answered at the end of a request.
func (e *evidence) fitPeriods(q request) (fit []period) {
	for _, t := range e.tasks {
		if !t.hasStoppedBy(q.to) && !t.isHidden {
			fit = append(fit, period{t.Fit, t.Withdrawn})
		}
	}
	return fit
}

func (t judgedTask) hasStoppedBy(at time.Time) bool {
	return !t.Signalled.IsZero() && !t.Signalled.After(at)
}

// stoppedUnknown returns the tasks that had their signal before pacer could take them out for a request.
func (e *evidence) stoppedUnknown(q request) (stopped []judgedTask) {
	news := e.clock.before(q.from, ticksToDrop)
	for _, t := range e.tasks {
		if t.hasStoppedBy(q.to) && (t.knownAt.IsZero() || t.knownAt.After(news)) {
			stopped = append(stopped, t)
		}
	}
	return stopped
}

// isFromDisguisedTask reports whether the answer came from a task that was never fit, but looked so.
func (e *evidence) isFromDisguisedTask(q request) bool {
	since, isDisguised := e.disguised[q.Task]
	return isDisguised && since.Before(q.to) && q.Port == "web" && e.grants(looksReady)
}

// isFromReusedAddress reports whether the outcome is the work of a task at the address of one that pacer
// could not yet take out. Such a task names itself in its answer, unless its port speaks TLS or it hangs up.
func (e *evidence) isFromReusedAddress(q request, window period) bool {
	explains := func(next marathontest.Life) bool {
		if !(period{next.Started, next.Ended}).overlaps(q.period) {
			return false
		}
		metTLS := q.Task == "" && q.status == http.StatusBadRequest
		return q.Task == next.ID || metTLS || e.isCutBy(judgedTask{Life: next}, q, window)
	}
	return e.grants(reusedAddress) && slices.ContainsFunc(append(e.stoppedUnknown(q), e.endedAsLast(q)...), func(t judgedTask) bool {
		return slices.ContainsFunc(t.successors, explains)
	})
}

// endedAsLast returns the tasks that ended just before a request, with no other to take over. Such a task
// must stay in service past its notice, and goes once pacer has read that it has no successor.
func (e *evidence) endedAsLast(q request) (ended []judgedTask) {
	for _, t := range e.tasks {
		if !t.Ended.After(e.clock.before(q.from, ticksToAct)) || t.Ended.After(q.to) {
			continue
		}
		couldTakeOver := func(other judgedTask) bool {
			stays := other.Withdrawn.IsZero() || other.Withdrawn.After(t.Ended)
			return stays && other.Fit.Before(e.clock.before(t.Ended, ticksToAct))
		}
		if !slices.ContainsFunc(e.tasks, couldTakeOver) {
			ended = append(ended, t)
		}
	}
	return ended
}

func (e *evidence) isRefusedEarly(q request) bool {
	isFromStopped := slices.ContainsFunc(e.stoppedUnknown(q), func(t judgedTask) bool { return t.ID == q.Task })
	return isFromStopped && q.status == http.StatusServiceUnavailable && e.grants(earlyRefusal)
}

// isLostToAStop reports whether a request got no task's answer because of tasks that pacer could not yet take out.
func (e *evidence) isLostToAStop(q request, window period) bool {
	stopped := e.stoppedUnknown(q)
	if q.lacksTask() && len(stopped) >= 2 && !e.observesPorts && e.grants(closedPorts) {
		return true
	}
	return slices.ContainsFunc(stopped, func(t judgedTask) bool { return e.isCutBy(t, q, window) })
}

// isCutBy reports whether a task's stop explains a request that HAProxy cannot repeat.
func (e *evidence) isCutBy(t judgedTask, q request, window period) bool {
	isPost := q.method == http.MethodPost && e.grants(cutPost)
	mayBeTCP := slices.ContainsFunc(e.tcp, func(p period) bool { return p.overlaps(window) }) && e.grants(cutTCP)
	return (isPost || mayBeTCP) && q.lacksTask() && t.hasStoppedBy(q.to) && t.cutsDuring(q.period)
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
	excused int
	// needed counts, for each relaxation, the requests that would be faults without it.
	needed map[relaxation]int
}

func (t *tally) add(more tally) {
	t.deployments, t.restarts, t.requests = t.deployments+more.deployments, t.restarts+more.restarts, t.requests+more.requests
	t.owed, t.failures, t.excused = t.owed+more.owed, t.failures+more.failures, t.excused+more.excused
	if t.needed == nil {
		t.needed = map[relaxation]int{}
	}
	for r, count := range more.needed {
		t.needed[r] += count
	}
}

func (t tally) String() string {
	text := fmt.Sprintf("%d deployments, %d restarts of pacer, %d requests (%d owed an answer), %d failures, %d excused; needed:",
		t.deployments, t.restarts, t.requests, t.owed, t.failures, t.excused)
	for _, r := range slices.Sorted(maps.Keys(t.needed)) {
		text += fmt.Sprintf(" %s %d,", r, t.needed[r])
	}
	return strings.TrimSuffix(text, ",")
}
