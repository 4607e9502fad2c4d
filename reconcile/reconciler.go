package reconcile

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// Config wires a [Reconciler]. It needs a source and at least one target.
type Config struct {
	Source   Source
	Liveness Liveness
	Targets  []Target
	// Guard is [DefaultGuard] if it is zero.
	Guard Guard
	// CertDir, if set, is a folder whose certificates HAProxy should have. See [ReadCertificates].
	CertDir string
	// DrainTimeout, if set, is how long a retiring server may keep its connections.
	DrainTimeout time.Duration

	// Poll is the time between full reads of a source that is not streaming. The default is 5 s.
	Poll time.Duration
	// Resync is the time between full passes, which repair drift. The default is 30 s.
	Resync time.Duration
	// Mirror, if set, follows the first target while the reconciler runs.
	Mirror Mirror

	// Log is used by [Reconciler.Run] alone. Its zero value is silent.
	Log zerolog.Logger
	// OnPass hears of each pass of [Reconciler.Run]. Like Progress, it is called from each target's
	// own goroutine, and must be quick.
	OnPass func(Pass)
	// Progress hears how many of a pass's commands have been sent.
	Progress func(target string, done, total int)
}

// Reconciler keeps targets in step with a source. Call one of Plan, Apply and Run, once.
type Reconciler struct {
	config  Config
	catalog *catalog
	workers []*worker
	source  sourceBoard
	relist  signal
	// wantsResync makes the next list a full pass.
	wantsResync atomic.Bool
}

// New does no I/O.
func New(config Config) (*Reconciler, error) {
	if config.Source == nil || len(config.Targets) == 0 {
		return nil, errors.New("a reconciler needs a source and at least one target")
	}
	if config.Poll < 0 || config.Resync < 0 || config.DrainTimeout < 0 {
		return nil, errors.New("a reconciler's intervals and timeouts cannot be negative")
	}
	if config.Liveness == nil {
		config.Liveness = noLiveness{}
	}
	config.Guard = cmp.Or(config.Guard, DefaultGuard())
	config.Poll, config.Resync = cmp.Or(config.Poll, 5*time.Second), cmp.Or(config.Resync, 30*time.Second)

	r := &Reconciler{config: config, relist: newSignal()}
	r.source.lists = &faultLog{log: config.Log, level: zerolog.ErrorLevel, activity: "reading the apps"}
	r.source.stream = &faultLog{log: config.Log, level: zerolog.WarnLevel, activity: "following the event stream"}
	r.catalog = newCatalog(config.Liveness, func(n news) { r.post(func(m *mail) { m.add(n) }) })
	for _, target := range config.Targets {
		r.workers = append(r.workers, r.newWorker(target))
	}
	if config.Mirror != nil {
		r.workers[0].mirror = &mirroring{
			mirror: config.Mirror,
			faults: &faultLog{log: config.Log, level: zerolog.WarnLevel, activity: "saving the warm state"},
		}
	}
	return r, nil
}

func (r *Reconciler) newWorker(target Target) *worker {
	name := target.String()
	log := r.config.Log.With().Str("haproxy", name).Logger()
	w := &worker{
		reconciler: r, inbox: inbox{wake: newSignal()},
		dirty: map[string]bool{}, drifted: map[string]bool{}, retries: map[string]retry{},
		syncer: syncer{
			view: view{desired: newDesired(), lastGood: map[string]*service{}}, target: target, drainTimeout: r.config.DrainTimeout,
			guard:    guard{Guard: r.config.Guard, holds: map[string]map[serverKey]hold{}},
			draining: map[string]map[serverKey]time.Time{},
			board: board{
				log: log, faults: &faultLog{log: log, level: zerolog.ErrorLevel, activity: "reading HAProxy"},
				status:   TargetStatus{Name: name},
				problems: map[string][]Problem{}, held: map[string][]Operation{}, unfinished: map[string][]Operation{},
			},
		},
	}
	if progress := r.config.Progress; progress != nil {
		w.progress = func(done, total int) { progress(name, done, total) }
	}
	return w
}

func (r *Reconciler) post(write func(*mail)) {
	for _, w := range r.workers {
		w.inbox.post(write)
	}
}

// Run follows the source until ctx ends, and then leaves every HAProxy as it is. It outlasts any
// fault: [Reconciler.Status] and the log tell of them.
func (r *Reconciler) Run(ctx context.Context) {
	var owners sync.WaitGroup
	defer owners.Wait()
	r.catalog.onProblems = func(last, now []Problem) { logProblems(r.config.Log, last, now) }
	for _, w := range r.workers {
		owners.Go(func() { w.run(ctx) })
	}
	if r.config.CertDir != "" {
		owners.Go(func() { r.followCertificates(ctx) })
	}
	r.runFeed(ctx)
}

// Resync asks a running reconciler to read everything again. With force, removals that are still
// held after that read are applied.
func (r *Reconciler) Resync(force bool) {
	if force {
		request := &forcing{r.catalog.now(), time.Now()}
		r.post(func(m *mail) { m.force = request })
	}
	r.wantsResync.Store(true)
	r.relist.raise()
}

// list reads every app into the catalog.
func (r *Reconciler) list(ctx context.Context, since time.Time) ([]App, error) {
	read, began := r.catalog.now(), time.Now()
	r.source.update(func(s *SourceStatus) { s.Heartbeat = began })
	apps, err := r.config.Source.Apps(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	r.source.noteList(err)
	if err != nil {
		r.catalog.stumble()
		return nil, err
	}
	r.catalog.putList(apps, read, began, since)
	return apps, nil
}

func (r *Reconciler) isHolding() bool {
	for _, w := range r.workers {
		if w.board.isHolding() {
			return true
		}
	}
	return false
}

// certificateInterval is how soon a renewed certificate is noticed. Polling sees through the swapped
// links and mounted volumes that file notifications miss.
const certificateInterval = time.Second

func (r *Reconciler) followCertificates(ctx context.Context) {
	faults := &faultLog{log: r.config.Log, level: zerolog.WarnLevel, activity: "reading the certificates"}
	ticker := time.NewTicker(certificateInterval)
	defer ticker.Stop()
	var last CertificateSet
	for lastStamp := ""; ; {
		if stamp := stampFolder(r.config.CertDir); stamp != lastStamp || faults.current() != "" {
			set, err := ReadCertificates(r.config.CertDir)
			if faults.note(err); err == nil && !reflect.DeepEqual(set, last) {
				r.post(func(m *mail) { m.certificates = &set })
				last = set
			}
			lastStamp = stamp
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// noLiveness leaves every verdict to the source.
type noLiveness struct{}

func (noLiveness) Run(context.Context, func(string)) {}
func (noLiveness) Judge(app App) App                 { return app }
func (noLiveness) Settle(context.Context)            {}
func (noLiveness) Apps() []App                       { return nil }
func (noLiveness) Doubt() string                     { return "" }
