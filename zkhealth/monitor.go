package zkhealth

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
	"github.com/pacer/pacer/reconcile/wake"
)

// The defaults of [Config]. The grace period covers ZooKeeper's longest default session, 40 s, and
// the time that its owner needs to register again.
const (
	defaultGrace    = time.Minute
	defaultPatience = 5 * time.Minute
)

const probeInterval = time.Second

// Config configures a [Monitor]. The zero value is one that can only probe tasks.
type Config struct {
	// Ensemble is the one that Marathon and the registries depend on. It may have no hosts.
	Ensemble Ensemble
	// Grace is how long doubt outlasts an outage. The default is a minute.
	Grace time.Duration
	// Patience is how long doubt lasts while no member answers. The default is 5 minutes.
	Patience time.Duration
	// ServicePort, unless zero, offers the ensemble's serving members as the app "zookeeper".
	ServicePort uint16
	// Link is nil unless the ensemble is simulated.
	Link Link
	Log  zerolog.Logger
}

// Monitor is an [app.Liveness] that draws on ZooKeeper.
type Monitor struct {
	config Config
	// wake tells Run that there is something new to follow.
	wake wake.Signal

	mu    sync.Mutex
	trust trust
	// members are from the last round of probes, and health is from all rounds.
	members []Member
	health  offered
	// probed is when the members were last probed, and quorate when they last had a quorum.
	probed, quorate time.Time
	// sessions counts those that pacer has had.
	sessions int
	// announced is the doubt that was last logged and passed on.
	announced  string
	registries subjects[string, listing]
	probes     subjects[target, health]
	// known sums the overrides up.
	overrides followedOverrides
	known     app.KnownOverrides
	// progress is closed and replaced whenever Settle might be done.
	progress chan struct{}
}

var _ app.Liveness = (*Monitor)(nil)

// New returns a monitor, which does nothing until it is run.
func New(config Config) (*Monitor, error) {
	if config.Grace < 0 || config.Patience < 0 {
		return nil, errors.New("the ZooKeeper grace period and patience cannot be negative: give durations such as 60s")
	}
	if config.ServicePort != 0 && len(config.Ensemble.Hosts) == 0 {
		return nil, errors.New("a ZooKeeper service port needs an ensemble to offer: name one with --zk")
	}
	if config.Link == nil {
		config.Link = network{config.Ensemble}
	}
	m := &Monitor{
		config:   config,
		wake:     wake.NewSignal(),
		trust:    trust{grace: cmp.Or(config.Grace, defaultGrace), patience: cmp.Or(config.Patience, defaultPatience)},
		health:   newOffered(config.Ensemble.Hosts),
		progress: make(chan struct{}),
	}
	if m.hasEnsemble() {
		m.overrides = awaitOverrides()
	}
	m.announced, m.known = m.doubt(), m.overrides.known()
	return m, nil
}

func (m *Monitor) hasEnsemble() bool { return len(m.config.Ensemble.Hosts) > 0 }

// Run implements [app.Liveness]. It may be called once.
func (m *Monitor) Run(ctx context.Context, changed func(app string)) {
	var conn Watcher
	var workers sync.WaitGroup
	if m.hasEnsemble() {
		conn = m.config.Link.Connect(func(err error) { m.recordSession(err, changed) })
		defer conn.Close()
		workers.Go(func() { m.probeEnsemble(ctx, changed) })
		for _, kind := range app.OverrideKinds() {
			workers.Go(func() {
				conn.Watch(ctx, overridesPath(kind), func(nodes []Node, err error) { m.recordOverrides(kind, nodes, err, changed) })
			})
		}
	}
	defer workers.Wait()

	slots := make(chan struct{}, parallelProbes)
	for {
		m.mu.Lock()
		m.registries.start(ctx, &workers, func(ctx context.Context, path string, s *subject[listing]) {
			conn.Watch(ctx, path, func(nodes []Node, err error) { m.recordListing(s, nodes, err, changed) })
		})
		m.probes.start(ctx, &workers, func(ctx context.Context, t target, s *subject[health]) {
			m.probeTask(ctx, t, s, slots, changed)
		})
		m.mu.Unlock()
		select {
		case <-m.wake:
		case <-ctx.Done():
			return
		}
	}
}

// update runs change under the lock, then tells changed of the apps that it returns, and of any
// change of doubt.
func (m *Monitor) update(changed func(app string), change func() (apps []string)) {
	m.mu.Lock()
	apps := change()
	if doubt := m.doubt(); doubt != m.announced {
		m.logDoubt(doubt)
		m.announced, apps = doubt, append(apps, "")
	}
	m.notifySettle()
	m.mu.Unlock()
	for _, app := range apps {
		changed(app)
	}
}

func (m *Monitor) notifySettle() {
	close(m.progress)
	m.progress = make(chan struct{})
}

func (m *Monitor) logDoubt(doubt string) {
	log := m.config.Log.With().Stringer("zookeeper", m.config.Ensemble).Logger()
	switch {
	case doubt != "":
		log.Warn().Msg(doubt + ": for now, a task is not removed just because it is missing")
	case m.trust.outOfPatience(time.Now()):
		log.Warn().Stringer("patience", m.trust.patience).Msg("ZooKeeper still cannot be reached, and removals resume without it: see what pacer zk probe says")
	default:
		log.Info().Msg("ZooKeeper has a quorum")
	}
}

func (m *Monitor) recordSession(ended error, changed func(app string)) {
	m.update(changed, func() []string {
		if ended == nil {
			m.sessions++
			m.trust.connected(time.Now())
		} else {
			m.trust.disconnected(time.Now(), errors.Is(ended, os.ErrDeadlineExceeded))
		}
		return nil
	})
}

func (m *Monitor) probeEnsemble(ctx context.Context, changed func(app string)) {
	for {
		members := m.config.Link.Probe(ctx)
		if ctx.Err() != nil {
			return
		}
		m.update(changed, func() (apps []string) {
			if m.members, m.probed = members, time.Now(); Quorum(members) == Yes {
				m.quorate = m.probed
			}
			m.trust.probed(m.probed, members)
			differs := m.health.observe(members)
			if differs && m.config.ServicePort != 0 {
				apps = []string{ensembleApp}
			}
			return apps
		})
		wake.Sleep(ctx, probeInterval)
	}
}

// probeOnce keeps to the usual timeout, whatever deadline ctx has.
func probeOnce(ctx context.Context, e Ensemble) []Member {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return e.Probe(ctx)
}

// Settle implements [app.Liveness].
func (m *Monitor) Settle(ctx context.Context) {
	for {
		m.mu.Lock()
		settled, progress := m.settled(), m.progress
		m.mu.Unlock()
		if settled {
			return
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return
		}
	}
}

func (m *Monitor) settled() bool {
	if m.hasEnsemble() && (m.members == nil || m.overrides.pending()) {
		return false
	}
	if m.config.ServicePort != 0 && m.health.pending() {
		return false
	}
	return !m.registries.any(listing.pending) && !m.probes.any(health.pending)
}

// Doubt implements [app.Liveness].
func (m *Monitor) Doubt() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.doubt()
}

func (m *Monitor) doubt() string {
	if !m.hasEnsemble() {
		return ""
	}
	return m.trust.doubt(time.Now())
}

// GraceEnd implements [app.Liveness].
func (m *Monitor) GraceEnd() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.trust.graceEnd(time.Now())
}

// Status is what a [Monitor] last saw of its ensemble.
type Status struct {
	// Quorum is the debounced verdict.
	Quorum Verdict `json:"quorum"`
	// Members is empty until the first probes are back, and if there is no ensemble.
	Members []Member `json:"members"`
	Doubt   string   `json:"doubt"`
	// LastAttempt is the last round of probes, and LastSuccess the last that found a quorum.
	LastAttempt time.Time `json:"lastAttempt,omitzero"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	// Drains are those in force, oldest first. DrainError says why there may be others, or other labels or blocks.
	Drains     []app.Override `json:"drains,omitempty"`
	DrainError string         `json:"drainError,omitempty"`
}

// Status returns a snapshot, and touches no network.
func (m *Monitor) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := Status{
		Quorum: cmp.Or(m.trust.quorum.verdict, Unknown), Members: append([]Member{}, m.members...), Doubt: m.doubt(),
		LastAttempt: m.probed, LastSuccess: m.quorate, Drains: m.known.Overrides.Of(app.DrainOverride).InForce(time.Now()).Sorted(),
	}
	if err := m.overrides.err(); err != nil {
		status.DrainError = err.Error()
	}
	return status
}

const ensembleApp = "zookeeper"

// Apps implements [app.Liveness].
func (m *Monitor) Apps() []app.App {
	port := m.config.ServicePort
	if port == 0 {
		return nil
	}
	service := app.Service{
		Name:    app.ServiceName(ensembleApp, port),
		Profile: app.Profile{Mode: app.TCP, Balance: app.RoundRobin},
		Routes:  []route.Route{route.ForPort(netip.Addr{}, port, false)},
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	service.Tasks = m.health.tasks()
	return []app.App{{ID: ensembleApp, Instances: len(service.Tasks), Services: []app.Service{service}}}
}

// Link is how a [Monitor] reaches its ensemble.
type Link interface {
	// Probe makes one round of probes.
	Probe(ctx context.Context) []Member
	// Connect keeps a session until the watcher is closed. It tells observe why each session ended, and
	// with nil of each new one before any watch reads in it.
	Connect(observe func(ended error)) Watcher
}

// Watcher is the part of a [Conn] that a [Monitor] needs.
type Watcher interface {
	Watch(ctx context.Context, path string, update func([]Node, error))
	Close()
}

// network is the [Link] to a real ensemble.
type network struct{ ensemble Ensemble }

func (n network) Probe(ctx context.Context) []Member { return probeOnce(ctx, n.ensemble) }

func (n network) Connect(observe func(error)) Watcher { return n.ensemble.connect(observe) }
