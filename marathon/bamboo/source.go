// Package bamboo serves Marathon's apps as Bamboo's stock template does, from the rules that Bamboo
// keeps in ZooKeeper, and offers Bamboo's REST API to edit them. The two can run side by side.
//
// docs/migrating-from-bamboo.md lists what is the same and what differs.
package bamboo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

// The problems that this package reports. docs/runbook.md has the remedy for each.
const (
	// RuleUntranslatable is a rule that leads no request to its app.
	RuleUntranslatable app.Code = "bamboo-rule-untranslatable"
	// RuleNarrowed is a rule whose routes match only some of the requests that it does.
	RuleNarrowed app.Code = "bamboo-rule-narrowed"
	// RuleOverlap is a rule that gets requests which Bamboo gives to an app with a lower id.
	RuleOverlap app.Code = "bamboo-rule-overlap"
	// RulesUnreadable means that the last rules read stand in for the current ones.
	RulesUnreadable app.Code = "bamboo-rules-unreadable"
	// BadTCPPort is a BAMBOO_TCP_PORT that is no port.
	BadTCPPort app.Code = "bamboo-bad-tcp-port"
)

// Config says where the rules and the apps are.
type Config struct {
	// Ensemble has Bamboo's path as its chroot.
	Ensemble zkhealth.Ensemble
	// Open returns Marathon's apps, as [marathon.New] or [marathon.Saved] does. It is called once, with
	// Options as Bamboo needs them. What it opens is the caller's to close.
	Open    func(marathon.Options) (app.Source, error)
	Options marathon.Options
	Log     zerolog.Logger
}

// Source is an [app.Source] whose routes are Bamboo's. Until it has read the rules, every read
// fails. From then on it goes by the last rules that it could read.
type Source struct {
	marathon app.Source
	// where is the rules' URL, with no secret.
	where string
	log   zerolog.Logger
	// store connects at its first call, and follows the rules from then on.
	store func() store
	stop  context.CancelFunc
	owner sync.WaitGroup
	// settled is closed once the first read of the rules has worked or failed.
	settled chan struct{}

	mu sync.Mutex
	// rules is nil until they have been read. It is replaced, never changed.
	rules map[string]rule
	// doubt is why they may be out of date.
	doubt   error
	watcher app.Watcher
	// reads numbers the reads of Marathon as they begin. listed is that of the newest full list.
	reads, listed uint64
	known         map[string]knownApp
	// carrier is the one app that carries the problem of doubt, as a source has nothing else to.
	carrier string
	// vouched says when each app was last seen while the rules were current.
	vouched map[string]time.Time
	// reports says when each callback came that told of a task's end.
	reports map[reportedEnd]time.Time
	// overlaps is what was found among compared, the ACLs of the apps in the last list.
	compared map[string]string
	overlaps map[string][]app.Problem
}

// knownApp is an app as it was last read.
type knownApp struct {
	// read is the last read that finished with it, and met the newest that had begun when it was outlined.
	read, met uint64
	outline   marathon.Outline
	tasks     []app.Task
}

// vouchFor outlasts a Marathon that loses sight of its apps, as it may when ZooKeeper fails.
const vouchFor = time.Hour

// New returns a source that connects when it is first used. The caller must close it.
func New(config Config) (*Source, error) {
	ensemble := config.Ensemble
	ensemble.Chroot = ""
	return newSource(config, func() tree { return ensemble.Connect() })
}

func newSource(config Config, connect func() tree) (s *Source, err error) {
	if config.Ensemble.Chroot == "" {
		return nil, errors.New("the path of Bamboo's rules is missing: add its Zookeeper.Path, as in zk://zk1:2181/marathon-haproxy/state")
	}
	s = &Source{
		where: config.Ensemble.String(), log: config.Log, settled: make(chan struct{}),
		known: map[string]knownApp{}, vouched: map[string]time.Time{}, reports: map[reportedEnd]time.Time{},
	}
	config.Options.Expose, config.Options.ThroughAgent = s.expose, true
	if s.marathon, err = config.Open(config.Options); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.store = sync.OnceValue(func() store {
		rules := store{connect(), config.Ensemble.Chroot}
		s.owner.Go(func() {
			defer rules.tree.Close()
			rules.follow(ctx, s.update)
		})
		return rules
	})
	return s, nil
}

// Close ends the ZooKeeper session. Call it after all other calls have returned.
func (s *Source) Close() {
	s.stop()
	s.owner.Wait()
}

// update takes in a read of the rules, and asks for the apps that it concerns.
func (s *Source) update(rules map[string]rule, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rules == nil && s.doubt == nil {
		defer close(s.settled)
	}
	if err != nil {
		// An outage words its error anew for each member, and is worth reporting once.
		isNews := s.doubt == nil || errors.Is(err, errNoPath) != errors.Is(s.doubt, errNoPath)
		if isNews && s.rules != nil {
			s.log.Warn().Err(err).Msg("Bamboo's rules cannot be read, so the last ones stay in force")
			s.changed("")
		}
		if isNews || s.rules == nil {
			s.doubt = err
		}
		return
	}
	if s.doubt != nil {
		s.log.Info().Msg("Bamboo's rules can be read again")
		s.changed("")
	} else {
		for id := range s.known {
			before, had := s.rules[id]
			if after, has := rules[id]; had != has || before.ACL != after.ACL {
				s.changed(id)
			}
		}
	}
	s.rules, s.doubt = rules, nil
}

// changed needs the lock.
func (s *Source) changed(app string) {
	if s.watcher != nil {
		s.watcher.Changed(app)
	}
}

func (s *Source) expose(outline marathon.Outline) app.App {
	app := services(outline)
	if outline.Earlier {
		return app
	}
	outline.Env = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.known[outline.ID]
	known.outline, known.met = outline, s.reads
	s.known[outline.ID] = known
	return app
}

// begin numbers a read of Marathon, once there are rules to go with it.
func (s *Source) begin(ctx context.Context) (uint64, error) {
	s.store()
	select {
	case <-s.settled:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reads++
	return s.reads, s.cannotRoute()
}

// ErrNoRules is matched by the error of a read that failed for want of the rules, and not of Marathon.
var ErrNoRules = errors.New("reading Bamboo's rules")

// cannotRoute fails a read in which every app would be new, and so would lose its default route.
func (s *Source) cannotRoute() error {
	if s.doubt != nil && len(s.vouched) == 0 {
		return fmt.Errorf("%w: %w", ErrNoRules, s.doubt)
	}
	return nil
}

// Apps implements [app.Source].
func (s *Source) Apps(ctx context.Context) (app.List, error) {
	read, err := s.begin(ctx)
	if err != nil {
		return app.List{}, err
	}
	// Bamboo serves no pods, so it is no fault if they cannot be read.
	list, err := s.marathon.Apps(ctx)
	apps := list.Apps
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.pruneVouched()
	if err = cmp.Or(err, s.cannotRoute()); err != nil {
		// Drop the apps that only earlier failed reads have met.
		maps.DeleteFunc(s.known, func(_ string, app knownApp) bool { return app.read == 0 && app.met < read })
		return app.List{}, err
	}
	if len(apps) > 0 {
		s.carrier = apps[0].ID
	}
	acls := map[string]string{}
	for i := range apps {
		if acl, isRouted := s.finish(&apps[i], read); isRouted {
			acls[apps[i].ID] = acl
		}
	}
	if !maps.Equal(acls, s.compared) {
		s.compared, s.overlaps = acls, findOverlaps(acls)
	}
	for i := range apps {
		apps[i].Problems = append(slices.Clip(apps[i].Problems), s.overlaps[apps[i].ID]...)
	}
	// An app that no read has finished with yet belongs to one that is still under way.
	maps.DeleteFunc(s.known, func(_ string, app knownApp) bool { return app.read < read && (app.read > 0 || read == s.reads) })
	s.listed = max(s.listed, read)
	s.settleReports(apps)
	return app.List{Apps: apps}, nil
}

// pruneVouched forgets the apps that have long been gone. It needs the lock.
func (s *Source) pruneVouched() {
	if s.doubt == nil {
		maps.DeleteFunc(s.vouched, func(id string, at time.Time) bool { return time.Since(at) > vouchFor && s.known[id].read == 0 })
	}
}

// App implements [app.Source].
func (s *Source) App(ctx context.Context, id string) (app.App, error) {
	read, err := s.begin(ctx)
	if err != nil {
		return app.App{}, err
	}
	a, err := s.marathon.App(ctx, id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, app.ErrNoApp) && s.known[id].read < read {
		delete(s.known, id)
	}
	if err = cmp.Or(err, s.cannotRoute()); err != nil {
		return app.App{}, err
	}
	// Only a list shows all rules, so a new overlap waits for the next.
	if acl, isRouted := s.finish(&a, read); isRouted && acl == s.compared[id] {
		a.Problems = append(slices.Clip(a.Problems), s.overlaps[id]...)
	}
	return a, nil
}

// finish applies the rules and notes the app under one lock, so that no change falls between the two.
// It returns the ACL that routes the app, if one does.
func (s *Source) finish(a *app.App, read uint64) (acl string, isRouted bool) {
	known, web := s.known[a.ID], slices.IndexFunc(a.Services, isHTTP)
	if s.doubt == nil {
		s.vouched[a.ID] = time.Now()
	}
	if read > known.read {
		known.read, known.tasks = read, nil
		if web >= 0 {
			known.tasks = a.Services[web].Tasks
		}
	}
	s.known[a.ID] = known

	switch stored, isStored := s.rules[a.ID]; {
	case web < 0 && isStored:
		explainRule(a, "", "none: Bamboo's template reaches no TCP port of it, or it is outside --group")
	case web < 0:
	case isStored:
		acl, isRouted = stored.ACL, true
		applyACL(a, acl, "its stored rule")
	case s.vouched[a.ID].IsZero():
		explainRule(a, "", "none: it cannot be read")
		report(a, RulesUnreadable, "the app is new and may have a rule, so no host or path leads to it until %s can be read", s.where)
	case !strings.ContainsAny(a.ID, " \t#"):
		acl, isRouted = "path_beg -i "+a.ID, true
		applyACL(a, acl, "the default rule")
	}
	if s.doubt != nil && a.ID == s.carrier {
		a.Problems = append(slices.Clip(a.Problems), app.Problemf("", RulesUnreadable,
			"Bamboo's rules at %s cannot be read (%v), so the last ones stay in force: restore them, or the connection to ZooKeeper", s.where, s.doubt))
	}
	return acl, isRouted
}

// SetLabels implements [app.Source]. It does nothing, since Bamboo's routes do not come from labels.
func (*Source) SetLabels(map[string]app.Overrides) {}

// Watch implements [app.Source]. A changed rule asks for a read of its app alone.
func (s *Source) Watch(ctx context.Context, w app.Watcher) {
	s.setWatcher(w)
	defer s.setWatcher(nil)
	s.store()
	s.marathon.Watch(ctx, w)
	<-ctx.Done()
}

func (s *Source) setWatcher(w app.Watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watcher = w
	if len(s.known) > 0 {
		s.changed("") // A rule may have changed while nobody listened.
	}
}
