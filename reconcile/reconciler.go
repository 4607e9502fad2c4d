package reconcile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/guard"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/wake"
)

// DefaultResync is the time between full passes unless [Config] names another.
const DefaultResync = 30 * time.Second

// Config wires a [Reconciler]. It needs a source and at least one target.
type Config struct {
	Source   app.Source
	Liveness app.Liveness
	Targets  []haproxy.Target
	// Groups are those whose services the source returns. If it is empty, that is all.
	Groups []string
	// Selection says which apps get services, for messages, as in "in group external".
	Selection string
	// Guard is [DefaultGuard] if it is zero.
	Guard Guard
	// CertDir, if set, is a folder whose certificates HAProxy should have.
	CertDir string
	// DefaultCert, if set, is the file of CertDir for clients that ask for no name, or for an unknown one.
	DefaultCert string
	// CADir, if set, is a folder of the authorities that apps may name. With none, AssumesAuthorities takes them all to exist.
	CADir              string
	AssumesAuthorities bool
	// DrainTimeout, if set, is how long a retiring server may keep its connections.
	DrainTimeout time.Duration

	// Poll is the time between full reads of a source that is not streaming. The default is 5 s.
	Poll time.Duration
	// Resync is the time between full passes, which repair drift. The default is 30 s, and with it a pass
	// leaves out a costly list of the apps if the source's stream is lossless.
	Resync time.Duration
	// Mirrors has, by target, the mirror of each that has one. [Reconciler.Plan] only inspects them.
	Mirrors map[haproxy.Target]haproxy.Mirror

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
	feed    *feed.Feed
	workers []*worker
	inboxes inboxes
}

// New does no I/O.
func New(config Config) (*Reconciler, error) {
	if config.Source == nil || len(config.Targets) == 0 {
		return nil, errors.New("a reconciler needs a source and at least one target")
	}
	if config.Poll < 0 || config.Resync < 0 || config.DrainTimeout < 0 {
		return nil, errors.New("a reconciler's intervals and timeouts cannot be negative")
	}
	if config.DefaultCert != "" && config.CertDir == "" {
		return nil, errors.New("--default-cert names a file of --cert-dir: give that too")
	}
	if config.Progress == nil {
		config.Progress = func(string, int, int) {}
	}
	if config.OnPass == nil {
		config.OnPass = func(Pass) {}
	}
	config.Liveness = cmp.Or[app.Liveness](config.Liveness, noLiveness{})
	config.Guard = cmp.Or(config.Guard, DefaultGuard())
	spacesLists := config.Resync == 0
	config.Poll = cmp.Or(config.Poll, 5*time.Second)
	config.Resync = cmp.Or(config.Resync, DefaultResync)

	r := &Reconciler{config: config}
	for range config.Targets {
		r.inboxes = append(r.inboxes, &inbox{wake: wake.NewSignal()})
	}
	r.feed = feed.New(feed.Settings{
		Source: config.Source, Liveness: config.Liveness, Selection: config.Selection,
		Poll: config.Poll, Resync: config.Resync, SpacesLists: spacesLists, Log: config.Log,
	}, r.inboxes)
	for i, target := range config.Targets {
		r.workers = append(r.workers, newWorker(&r.config, r.feed, r.inboxes[i], target))
	}
	return r, nil
}

// Run follows the source until ctx ends, and then leaves every HAProxy as it is. It outlasts any
// fault: [Reconciler.Status] and the log tell of them.
func (r *Reconciler) Run(ctx context.Context) {
	var owners sync.WaitGroup
	defer owners.Wait()
	// Each folder is read before the first pass, which would otherwise close the apps that need it.
	for _, look := range r.folderReaders(ctx) {
		look()
		owners.Go(func() { repeat(ctx, folderInterval, look) })
	}
	for _, w := range r.workers {
		owners.Go(func() { w.run(ctx) })
	}
	r.feed.Run(ctx, func(last, now []app.Problem) { logProblems(r.config.Log, last, now) })
}

// Resync asks a running reconciler to read everything again.
func (r *Reconciler) Resync() { r.feed.Resync() }

// Status may be called at any time, and never waits for the network.
func (r *Reconciler) Status() Status {
	status := Status{Source: r.feed.Status(), Doubt: r.config.Liveness.Doubt(), Problems: app.SortProblems(r.feed.Catalog.Problems())}
	var overrides app.Overrides
	for _, w := range r.workers {
		w.mu.RLock()
		status.Doubt, overrides = cmp.Or(status.Doubt, w.inheritedDoubt()), overrides.With(w.overrides())
		w.mu.RUnlock()
		status.Targets = append(status.Targets, w.status())
	}
	status.HeldDigest, status.Overrides = heldDigest(status.Targets), DescribeOverrides(overrides)
	return status
}

// noLiveness leaves every verdict to the source.
type noLiveness struct{}

func (noLiveness) Run(context.Context, func(string)) {}
func (noLiveness) Judge(app app.App) app.App         { return app }
func (noLiveness) Settle(context.Context)            {}
func (noLiveness) Apps() []app.App                   { return nil }
func (noLiveness) Doubt() string                     { return "" }
func (noLiveness) GraceEnd() time.Time               { return time.Time{} }
func (noLiveness) Overrides() app.KnownOverrides     { return app.KnownOverrides{} }

// RefusedDrains counts the drains that would not be applied in full to an app, because they take its last task.
func RefusedDrains(drains app.Overrides, a app.App) int { return plan.RefusedDrains(drains, a) }

// Guard sets the limits of the guard against mass removal.
type Guard = guard.Limits

// DefaultGuard holds the loss of more than half of the servers, and of at least 10, within 30 seconds.
func DefaultGuard() Guard {
	return Guard{MinServers: 10, Fraction: 0.5, Window: 30 * time.Second, Confirm: 30 * time.Second}
}

// release asks for some held removals to be applied, once a list that began after the request is in.
type release struct {
	removals map[guard.Removal]bool
	asked    feed.Sequence
	at       time.Time
}

// releasePatience keeps a release from lying in wait through an outage.
const releasePatience = time.Minute

// ErrHeldChanged is the refusal to release other removals than those that were shown.
var ErrHeldChanged = errors.New("the held removals have changed since they were shown, so none is released: look at them again")

// Release has a running reconciler read everything again, and then apply the removals that are held now
// and still due then. Shown, unless it is empty, must be the present [Status.HeldDigest].
func (r *Reconciler) Release(shown string) error {
	targets := make([]TargetStatus, len(r.workers))
	for i, w := range r.workers {
		targets[i] = w.status()
	}
	if shown != "" && shown != heldDigest(targets) {
		return ErrHeldChanged
	}
	asked := r.feed.Catalog.Next()
	for i, w := range r.workers {
		request := &release{removals: map[guard.Removal]bool{}, asked: asked, at: time.Now()}
		for _, op := range targets[i].Held {
			request.removals[guard.RemovalOf(op)] = true
		}
		w.inbox.post(func(m *mail) { m.release = request })
	}
	r.Resync()
	return nil
}

// heldDigest is empty if nothing is held.
func heldDigest(targets []TargetStatus) string {
	hash, count := sha256.New(), 0
	for i, target := range targets {
		for _, op := range target.Held {
			_, _ = fmt.Fprintln(hash, i, guard.RemovalOf(op))
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

// released takes in a new request, which may be nil, and returns the removals that may be applied now.
// Listed is the start of the last full list.
func (w *worker) released(request *release, listed feed.Sequence) map[guard.Removal]bool {
	if request != nil {
		w.release = request
	}
	if w.release != nil && time.Since(w.release.at) > releasePatience {
		w.log.Warn().Msg("the forced resync was not completed in time, and is dropped: ask again if it is still needed")
		w.release = nil
	}
	if w.release == nil || listed < w.release.asked {
		return nil
	}
	return w.release.removals
}
