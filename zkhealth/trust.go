package zkhealth

import (
	"slices"
	"time"
)

const (
	// longGap is the time without a session after which other clients may have lost theirs.
	longGap = 4 * time.Second
	// recently reaches back over the last round or two of probes.
	recently = 2 * (probeInterval + probeTimeout)
)

// trust decides, from probes and from the fate of pacer's own session, whether a task's absence can
// be believed. It has no clock of its own.
type trust struct {
	grace, patience time.Duration

	quorum    debounced
	lastRound Verdict
	// unreachableSince is set while no member answers, and sessionLost while the session is gone.
	unreachableSince, sessionLost time.Time
	lastSilence, graceUntil       time.Time
	// reconnected is when the session last came back from what seemed a harmless break.
	reconnected time.Time
}

func (t *trust) probed(now time.Time, members []Member) {
	before := t.quorum.verdict
	t.lastRound = Quorum(members)
	t.quorum.observe(t.lastRound)
	if t.quorum.verdict == Yes && before != Yes && before != "" {
		t.beginGrace(now)
	}
	if slices.ContainsFunc(members, func(m Member) bool { return m.State == TimedOut }) {
		t.lastSilence = now
		// A quick election is over before the probe of the silent member has timed out.
		if now.Sub(t.reconnected) < recently {
			t.beginGrace(now)
			t.reconnected = time.Time{}
		}
	}
	if slices.ContainsFunc(members, func(m Member) bool { return m.State.Alive() }) {
		t.reached(now)
	} else if t.unreachableSince.IsZero() {
		t.unreachableSince = now
	}
}

func (t *trust) beginGrace(now time.Time) { t.graceUntil = now.Add(t.grace) }

// reached starts the grace period if no member had answered, however briefly: all may have restarted with no data.
func (t *trust) reached(now time.Time) {
	if !t.unreachableSince.IsZero() {
		t.beginGrace(now)
	}
	t.unreachableSince = time.Time{}
}

func (t *trust) disconnected(now time.Time, silently bool) {
	t.sessionLost = now
	if silently {
		t.lastSilence = now
	}
}

// connected starts the grace period if sessions may have expired. Probes alone cannot tell: beside a
// frozen leader, the followers claim to follow until the moment that they elect another. But every
// election ends every connection, and a member that was silent just then marks it as a bad one.
func (t *trust) connected(now time.Time) {
	t.reached(now)
	if t.sessionLost.IsZero() {
		return
	}
	if now.Sub(t.sessionLost) >= longGap || t.lastSilence.After(t.sessionLost.Add(-recently)) {
		t.beginGrace(now)
	} else {
		t.reconnected = now
	}
	t.sessionLost = time.Time{}
}

// graceEnd returns the end of the last grace period or, in an outage, of one that would begin now.
func (t *trust) graceEnd(now time.Time) time.Time {
	hasNoQuorum := t.quorum.verdict != Yes && t.quorum.verdict != ""
	hasNoSession := !t.sessionLost.IsZero() && now.Sub(t.sessionLost) >= longGap
	if hasNoQuorum || hasNoSession || !t.unreachableSince.IsZero() {
		return now.Add(t.grace)
	}
	return t.graceUntil
}

// outOfPatience reports whether ZooKeeper has been out of reach for too long to go on doubting.
func (t *trust) outOfPatience(now time.Time) bool {
	return !t.unreachableSince.IsZero() && now.Sub(t.unreachableSince) >= t.patience
}

// doubt begins with the first bad round, since doubting for a second costs nothing. Only the grace
// period waits for the debounced verdict.
func (t *trust) doubt(now time.Time) string {
	switch {
	case t.lastRound == "":
		return "ZooKeeper has not been probed yet"
	case t.outOfPatience(now):
		return ""
	case !t.unreachableSince.IsZero():
		return "ZooKeeper cannot be reached"
	case t.lastRound == No:
		return "ZooKeeper has no quorum"
	case t.lastRound == Unknown:
		return "ZooKeeper has no quorum among the members that answer"
	case t.quorum.verdict != Yes, now.Before(t.graceUntil):
		return "ZooKeeper is recovering from an outage"
	case !t.sessionLost.IsZero() && now.Sub(t.sessionLost) < t.patience:
		return "the ZooKeeper session was lost"
	default:
		return ""
	}
}
