package e2e

import (
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/pacer/pacer/marathon/marathontest"
)

// atMs is a moment of a made-up record.
func atMs(ms int) time.Time { return time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond) }

// madeUp returns a record of the site /a/, whose route "" is always there. A tick takes 100 ms.
func madeUp(history ...marathontest.Life) siteRecord {
	record := siteRecord{prefix: "/a/", clock: &pacerClock{}, history: history, routes: map[string][]period{"": {{from: atMs(0)}}}, observesPorts: true}
	for ms := 0; ms < 40_000; ms += 100 {
		record.clock.noteTick(period{atMs(ms), atMs(ms + 100)})
	}
	return record
}

// withAbsence has pacer down for a time, in which its clock stands still.
func (r siteRecord) withAbsence(from, to int) siteRecord {
	absence := period{atMs(from), atMs(to)}
	isLost := func(tick period) bool { return tick.to.After(absence.from) && tick.from.Before(absence.to) }
	r.clock = &pacerClock{ticks: slices.DeleteFunc(slices.Clone(r.clock.ticks), isLost), absences: []period{absence}}
	return r
}

func (r siteRecord) withRoute(from int) siteRecord {
	r.routes = map[string][]period{"": {{from: atMs(from)}}}
	return r
}

func (r siteRecord) inTCPModeUntil(to int) siteRecord {
	r.tcp = []period{{atMs(0), atMs(to)}}
	return r
}

func (r siteRecord) overTheAPI() siteRecord {
	r.observesPorts = false
	return r
}

// fitTask is a task of /a/ that is fit from some time on.
func fitTask(id string, fit int) marathontest.Life {
	return marathontest.Life{App: "/a/1", ID: id, Started: atMs(fit), Fit: atMs(fit)}
}

// killedTask gets its notice at 10 s and its signal 5 ms later.
func killedTask(id string, ended int) marathontest.Life {
	life := fitTask(id, 0)
	life.Withdrawn, life.Noticed, life.Signalled, life.Ended = atMs(10_000), true, atMs(10_005), atMs(ended)
	return life
}

func changedTask(life marathontest.Life, change func(*marathontest.Life)) marathontest.Life {
	change(&life)
	return life
}

func taskAtPort(life marathontest.Life, port uint16) marathontest.Life {
	life.Addrs = []netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback(), port)}
	return life
}

// lostAt is a GET of 5 ms that no task answered.
func lostAt(ms, status int) request {
	return request{period: period{atMs(ms), atMs(ms + 5)}, method: http.MethodGet, status: status}
}

func answeredAt(ms, status int, task marathontest.Life) request {
	q := lostAt(ms, status)
	q.App, q.Task, q.Port = task.App, task.ID, "web"
	return q
}

func (q request) asPost() request {
	q.method = http.MethodPost
	return q
}

func (q request) fromAdminPort() request {
	q.Port = "admin"
	return q
}

func (q request) endingAt(ms int) request {
	q.to = atMs(ms)
	return q
}

func (q request) broken() request {
	q.err = errors.New("connection reset")
	return q
}

// judged is a request, with the record that it is judged by.
type judged struct {
	name   string
	record siteRecord
	request
}

// relaxationCases holds requests that only one relaxation excuses, and their neighbours, which nothing does.
type relaxationCases struct{ excused, faults []judged }

func casesOfDelay() map[relaxation]relaxationCases {
	steady, old := fitTask("steady", 0), killedTask("old", 11_500)
	lingering := changedTask(old, func(l *marathontest.Life) { l.Signalled = l.Ended })
	first := fitTask("first", 10_000)
	polled := changedTask(first, func(l *marathontest.Life) { l.Unannounced = true })
	missed := madeUp(old, steady).withAbsence(9990, 10_100)
	return map[relaxation]relaxationCases{
		timeToAct: {
			excused: []judged{
				{"a task that was just withdrawn", madeUp(lingering, steady), answeredAt(10_400, 200, lingering)},
				{"the same while pacer is down", madeUp(lingering, steady).withAbsence(10_400, 11_000), answeredAt(10_900, 200, lingering)},
			},
			faults: []judged{
				{"later", madeUp(lingering, steady), answeredAt(10_700, 200, lingering)},
				{"no answer while the only task is replaced", madeUp(lingering, fitTask("new", 9999)), lostAt(10_010, 503)},
				{"no answer while pacer is down", madeUp(steady).withAbsence(20_000, 30_000), lostAt(25_000, 503)},
			},
		},
		timeToPoll: {
			excused: []judged{{"a task that no event announced", madeUp(polled), lostAt(12_000, 503)}},
			faults: []judged{
				{"later", madeUp(polled), lostAt(12_700, 503)},
				{"a task that was announced", madeUp(first), lostAt(12_000, 503)},
			},
		},
		missedNotice: {
			excused: []judged{{"a 503 until the task ends", missed, answeredAt(11_000, 503, old)}},
			faults: []judged{
				{"a notice that pacer was up for", madeUp(old, steady).withAbsence(9000, 9500), answeredAt(11_000, 503, old)},
				{"no answer", missed, lostAt(11_000, 503)},
			},
		},
	}
}

func casesOfNothingToServe() map[relaxation]relaxationCases {
	steady, old := fitTask("steady", 0), killedTask("old", 11_500)
	warming := marathontest.Life{App: "/a/1", ID: "warming", Started: atMs(9000)}
	stranger := marathontest.Life{App: "/b/1", ID: "stranger", Started: atMs(0), Fit: atMs(0)}
	added := madeUp(steady, warming, stranger).withRoute(10_000)
	return map[relaxation]relaxationCases{
		routeChanged: {
			excused: []judged{{"a new route", added, lostAt(10_400, 404)}},
			faults: []judged{
				{"later", added, lostAt(10_700, 404)},
				{"a task that is warming up", added, answeredAt(10_400, 500, warming)},
				{"another site's task", added, answeredAt(10_400, 200, stranger)},
				{"another port", added, answeredAt(10_400, 200, steady).fromAdminPort()},
			},
		},
		noFitTask: {
			excused: []judged{{"the only task has stopped", madeUp(old, warming), lostAt(11_000, 503)}},
			faults: []judged{
				{"before that", madeUp(old, warming), lostAt(9900, 503)},
				{"one of two has stopped", madeUp(old, steady), lostAt(11_000, 503)},
				{"a task that is warming up", madeUp(old, warming), answeredAt(11_000, 500, warming)},
			},
		},
		lastTaskStops: {
			excused: []judged{{"its 503", madeUp(old), answeredAt(11_000, 503, old)}},
			faults: []judged{
				{"its 500", madeUp(old), answeredAt(11_000, 500, old)},
				{"while another task is fit", madeUp(old, steady), answeredAt(11_000, 503, old)},
			},
		},
	}
}

func casesOfStops() map[relaxation]relaxationCases {
	steady, old := fitTask("steady", 0), killedTask("old", 11_500)
	one, two := madeUp(old, steady), madeUp(old, killedTask("other", 11_500), steady)
	refusing := madeUp(changedTask(killedTask("refusing", 10_150), func(l *marathontest.Life) { l.Stop = marathontest.StopAfter503 }), steady)
	return map[relaxation]relaxationCases{
		earlyRefusal: {
			excused: []judged{{"just after the signal", one, answeredAt(10_010, 503, old)}},
			faults: []judged{
				{"later", one, answeredAt(10_300, 503, old)},
				{"before the signal", one, answeredAt(9990, 503, old)},
				{"a 500", one, answeredAt(10_010, 500, old)},
				{"from another task", one, answeredAt(10_010, 503, steady)},
			},
		},
		cutPost: {
			excused: []judged{
				{"at the signal", one, lostAt(10_004, 502).asPost()},
				{"at the end of a task that answers 503", refusing, lostAt(10_140, 502).asPost()},
			},
			faults: []judged{
				{"a GET", one, lostAt(10_004, 502)},
				{"a closed port", one, lostAt(10_150, 502).asPost()},
				{"no route", one, lostAt(10_004, 404).asPost()},
				{"at the signal of a task that answers 503", refusing, lostAt(10_004, 502).asPost()},
			},
		},
		cutTCP: {
			excused: []judged{{"at the signal", one.inTCPModeUntil(20_000), lostAt(10_004, 0).broken()}},
			faults: []judged{
				{"a closed port", one.inTCPModeUntil(20_000), lostAt(10_150, 0).broken()},
				{"after the return to HTTP", one.inTCPModeUntil(9000), lostAt(10_004, 0).broken()},
			},
		},
		closedPorts: {
			excused: []judged{{"two of them", two.overTheAPI(), lostAt(10_150, 503)}},
			faults: []judged{
				{"over the socket", two, lostAt(10_150, 503)},
				{"only one", one.overTheAPI(), lostAt(10_150, 503)},
				{"later", two.overTheAPI(), lostAt(10_300, 503)},
				{"no route", two.overTheAPI(), lostAt(10_150, 404)},
			},
		},
	}
}

func casesOfReuse() map[relaxation]relaxationCases {
	steady, old := fitTask("steady", 0), taskAtPort(killedTask("old", 10_010), 1)
	stranger := taskAtPort(marathontest.Life{App: "/b/1", ID: "stranger", Started: atMs(10_020)}, 1)
	heir := taskAtPort(marathontest.Life{App: "/a/1", ID: "heir", Started: atMs(10_020)}, 1)
	brief := changedTask(stranger, func(l *marathontest.Life) { l.Signalled, l.Ended = atMs(10_150), atMs(10_160) })
	elsewhere := taskAtPort(marathontest.Life{App: "/b/1", ID: "elsewhere", Started: atMs(10_020)}, 2)
	warming := taskAtPort(marathontest.Life{App: "/a/1", ID: "warming", Started: atMs(10_020)}, 3)
	reused := madeUp(old, steady, stranger, elsewhere, warming)
	// This task outlives its notice by 2 s.
	slow := taskAtPort(killedTask("slow", 12_000), 9)
	late := taskAtPort(marathontest.Life{App: "/a/1", ID: "late", Started: atMs(12_100)}, 9)
	return map[relaxation]relaxationCases{reusedAddress: {
		excused: []judged{
			{"by another site's task", reused, answeredAt(10_150, 200, stranger)},
			{"by another port", reused, answeredAt(10_150, 200, stranger).fromAdminPort()},
			{"by a port that speaks TLS", reused, lostAt(10_150, 400)},
			{"by a task that is warming up", madeUp(old, steady, heir), answeredAt(10_150, 500, heir)},
			{"by a task that stops during a POST", madeUp(old, steady, brief), lostAt(10_150, 502).asPost()},
			{"after the end of a last task", madeUp(slow, late), answeredAt(12_300, 500, late)},
		},
		faults: []judged{
			{"later", reused, answeredAt(10_300, 200, stranger)},
			{"long after the end of a last task", madeUp(slow, late), answeredAt(12_700, 500, late)},
			{"after the end of a task that another had replaced", madeUp(slow, steady, late), answeredAt(12_300, 500, late)},
			{"no answer", reused, lostAt(10_150, 503)},
			{"no answer to a POST", reused, lostAt(10_150, 502).asPost()},
			{"no route", reused, lostAt(10_150, 404)},
			{"another site's task at another address", reused, answeredAt(10_150, 200, elsewhere)},
			{"a task that is warming up at another address", reused, answeredAt(10_150, 500, warming)},
			{"another port of a task that stays", reused, answeredAt(10_150, 200, steady).fromAdminPort()},
			{"a 400 before the address is taken", reused, lostAt(10_010, 400)},
		},
	}}
}

func casesOfUnknownFitness() map[relaxation]relaxationCases {
	abandonedAt := func(ms int) marathontest.Life {
		return changedTask(fitTask("passed", 5000), func(l *marathontest.Life) { l.Abandoned = atMs(ms) })
	}
	// The deployment of this task is cancelled at 5 s, and pacer is down from 12 s to 12.5 s.
	broken := marathontest.Life{App: "/a/1", ID: "broken", Version: "2", Started: atMs(4000), Abandoned: atMs(5000)}
	older := changedTask(killedTask("older", 10_010), func(l *marathontest.Life) { l.Version = "1" })
	restarted := madeUp(older, broken).withAbsence(12_000, 12_500)
	return map[relaxation]relaxationCases{
		erasedResult: {
			excused: []judged{{"a task that had just passed", madeUp(abandonedAt(6000)), lostAt(15_000, 503)}},
			faults:  []judged{{"one that polling had time to find", madeUp(abandonedAt(8000)), lostAt(15_000, 503)}},
		},
		looksReady: {
			excused: []judged{
				{"after the restart", restarted, answeredAt(13_000, 500, broken)},
				{"tried again after the restart", restarted, answeredAt(11_900, 500, broken).endingAt(12_900)},
			},
			faults: []judged{
				{"before the restart", restarted, answeredAt(11_500, 500, broken)},
				{"another port", restarted, answeredAt(13_000, 500, broken).fromAdminPort()},
				{"while an older task shows the cancellation", madeUp(older, broken).withAbsence(8000, 8500), answeredAt(9000, 500, broken)},
			},
		},
	}
}

func TestEachRelaxationIsNeededAndNarrow(t *testing.T) {
	all := map[relaxation]relaxationCases{}
	for _, some := range []map[relaxation]relaxationCases{casesOfDelay(), casesOfNothingToServe(), casesOfStops(), casesOfReuse(), casesOfUnknownFitness()} {
		maps.Copy(all, some)
	}
	if len(all) != len(relaxations) {
		t.Errorf("%d relaxations have cases, and %d are listed", len(all), len(relaxations))
	}
	faultOf := func(c judged, without relaxation) string {
		_, fault := newEvidence(c.record, without).judge(c.request)
		return fault
	}
	for _, r := range relaxations {
		if len(all[r].excused) == 0 || len(all[r].faults) == 0 {
			t.Errorf("%s: give it a request that needs it, and a neighbour that is a fault", r)
		}
		for _, c := range all[r].excused {
			if fault := faultOf(c, ""); fault != "" {
				t.Errorf("%s, %s: %s", r, c.name, fault)
			}
			if faultOf(c, r) == "" {
				t.Errorf("%s, %s: it is excused without that relaxation", r, c.name)
			}
		}
		for _, c := range all[r].faults {
			if faultOf(c, "") == "" {
				t.Errorf("%s, %s: it is excused", r, c.name)
			}
		}
	}
}
