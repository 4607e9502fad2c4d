package reconcile

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/feed"
)

// lie is the way in which Marathon, ZooKeeper or a flag misleads for one episode.
type lie string

const (
	honest         lie = "honest"
	failing        lie = "failing"
	emptyList      lie = "empty list"
	mistypedGroup  lie = "mistyped group"
	mostMissing    lie = "most apps missing"
	oneMissing     lie = "one app missing"
	missingInDoubt lie = "one app missing in doubt"
	unreadable     lie = "one app unreadable"
	noVerdicts     lie = "no verdicts"
	otherCluster   lie = "another cluster"
	manyRechecks   lie = "many rechecks"
	noTasks        lie = "no tasks"
	noPods         lie = "no pods"
	// These two need a second pacer.
	oneBlind   lie = "failing for one pacer"
	otherGroup lie = "a pacer of another group"
	// These three need ZooKeeper.
	zkOutage  lie = "ZooKeeper down"
	zkWiped   lie = "ZooKeeper back with few registrations"
	oneCutOff lie = "ZooKeeper down for one pacer"
)

// episode is a time of faults. They stop in two stages: first all but Marathon's lie, and then that.
func (s *simulation) episode() {
	s.faults = faults{s.random.IntN(3) > 0, s.oneIn(2), s.oneIn(3), s.oneIn(3), s.oneIn(2), s.oneIn(4), s.oneIn(8), s.oneIn(4), s.oneIn(3)}
	lies := []lie{
		honest, honest, honest, failing, emptyList, emptyList, mistypedGroup, mostMissing, oneMissing, missingInDoubt, unreadable, noVerdicts,
		otherCluster, manyRechecks, noTasks, noPods,
	}
	if len(s.pacers) > 1 {
		lies = append(lies, oneBlind, oneBlind, otherGroup)
	}
	if s.hasZooKeeper() {
		lies = append(lies, zkOutage, zkOutage, zkWiped, zkWiped, zkWiped, oneCutOff)
	}
	starts := s.haproxy.starts
	s.startLie(pick(s, lies...))
	for range 300 {
		s.step()
	}
	mayOrphan := len(s.pacers) > 1 && (s.faults.drops || s.faults.refusals || s.faults.pacerRestarts || s.haproxy.starts > starts)
	s.faults, s.haproxy.down, s.isDiskFull = faults{}, false, false
	clear(s.haproxy.busy)
	s.logf("all faults but the lie stop")
	if s.pass(time.Second); len(s.orphans()) > 0 {
		if !mayOrphan {
			s.failf("%v pass for an operator's backends", s.orphans())
		}
		s.note("orphaned backend")
		s.startHAProxy(false)
	}
	if s.oneIn(3) {
		s.note("pacer restart under the lie")
		s.restartPacer(s.random.IntN(len(s.pacers)))
	}
	s.checkUnderLie()

	s.lie, s.doubt = honest, ""
	s.logf("the lie stops")
	s.forgetPromises()
	s.drained = nil
	delete(s.apps, usurper)
	for i, p := range s.pacers {
		if p.hasTypo || p.isInternal {
			s.restartPacer(i)
		} else if p.link != nil {
			s.zk.state, p.link.isCutOff = zkServing, false
		}
	}
	s.zk.hasExpired = false
	s.changeDrains()
	s.converge()
}

func (s *simulation) startLie(kind lie) {
	s.lie, s.lieAt, s.victim = kind, time.Now(), s.random.IntN(simulatedApps)
	s.note("episode: "+string(kind), s.victim, fmt.Sprintf("%+v", s.faults))
	s.limitPromises()
	switch kind {
	case honest, emptyList:
		if kind == honest && s.faults.failedSaves {
			s.reloadFromAnOldSave()
		}
		// A new pacer and an empty HAProxy would seldom meet by chance.
		if s.faults.pacerRestarts && s.faults.haproxyRestarts || s.oneIn(4) || len(s.pacers) > 1 {
			s.restartTogether()
		}
	case mistypedGroup:
		for i := range s.pacers {
			s.restartPacer(i)
		}
	case otherGroup:
		s.restartPacer(1)
	case zkOutage:
		s.stopZooKeeper()
	case zkWiped:
		// The gap may be too short for a probe to see. A pacer then needs a moment to record the grace period.
		s.stopZooKeeper()
		if gap := pick(s, 0, time.Second, 5*time.Second); gap > 0 {
			s.pass(gap)
		}
		s.zk.state = zkServing
		s.pass(2 * time.Second)
	case oneCutOff:
		s.pacers[0].link.isCutOff = true
	case missingInDoubt:
		s.doubt = "no quorum"
	case mostMissing:
		if s.victim != 0 && s.oneIn(2) {
			s.create(usurper)
			s.forgetApp(s.apps[usurper])
		}
	case otherCluster:
		// The apps change places one by one, each new one before or after the old.
		s.faults = faults{}
		first := pick(s, 0, 100)
		for n := range simulatedApps {
			s.announce(fmt.Sprintf("/app%d", first+n))
			s.announce(fmt.Sprintf("/app%d", 100-first+n))
		}
		return
	case manyRechecks:
		for n := range 2 * feed.MaxRechecks {
			s.announce(fmt.Sprintf("/waiting%d", n))
		}
	default:
	}
	s.announce("")
}

// reply is Marathon's answer about one app, or about all if id is empty.
func (s *simulation) reply(p *simulatedPacer, id string) (list app.List, err error) {
	var apps []app.App
	s.noteAsked(id)
	for _, a := range s.sortedApps() {
		own, isVictim := s.listed(a), a.number == s.victim
		switch {
		case id != "" && (s.lie == emptyList || s.lie == noTasks) && p.lastLie != s.lie:
			// Until the list lies too, nothing tells this from the end of one app or of its tasks.
		case s.lie == emptyList, s.lie == mostMissing && !isVictim && a.number != usurper:
			continue
		case isVictim && (s.lie == oneMissing || s.lie == missingInDoubt):
			continue
		case s.lie == noPods && a.isPod():
			if id == "" || id == own.ID {
				list.PodsError, list.MayHaveNoPods = errors.New("no pods"), s.victim%2 == 0
			}
			continue
		case p.hasTypo, p.isInternal:
			own = outside(own)
		case s.lie == noTasks:
			own.Services[0].Tasks, own.Instances = nil, max(len(a.tasks), 1)
		case s.lie == otherCluster:
			own = appOf(100+a.number, len(a.tasks))
		case isVictim && s.lie == unreadable:
			own.Unreadable, own.Services[0].Routes, own.Services[0].Tasks = true, nil, nil
			// A pacer that never saw the allow list cannot keep it, and could write its entry before the other.
			if len(s.pacers) == 1 && !s.faults.pacerRestarts {
				own.Services[0].Policies = nil
			}
		case s.lie == noVerdicts:
			own = withState(own, app.Unknown, 0)
		}
		apps = append(apps, own)
	}
	if s.lie != emptyList {
		apps = append(apps, app.App{ID: "/private"})
	}
	if internal := from(appOf(200, 1), false, "internal"); p.isInternal {
		apps = append(apps, internal)
	} else if s.lie == otherGroup {
		apps = append(apps, outside(internal))
	}
	for n := 0; s.lie == manyRechecks && n < 2*feed.MaxRechecks; n++ {
		apps = append(apps, app.App{ID: fmt.Sprintf("/waiting%d", n), Recheck: true})
	}
	if s.lie == failing || s.lie == oneBlind && p.index == 0 {
		return app.List{}, errors.New("no leader")
	}
	list.Apps = slices.DeleteFunc(apps, func(app app.App) bool { return id != "" && app.ID != id })
	return list, nil
}
