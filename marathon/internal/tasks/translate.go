// Package tasks decides which tasks may serve, and gives each service its own. It remembers what earlier
// reads and events have told. It reads no label, and does not know how Marathon is asked.
package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/wake"
)

// Translator turns workloads into apps. A live Marathon and a saved reply both have one.
type Translator struct {
	// ReadLabels decides which services a workload has. It is the only part that reads labels.
	ReadLabels   func(*workload.Workload) labels.Result
	throughAgent bool
	upstreams    []netip.Prefix
	// FetchDefinition reads w as it was at a version, with no tasks. It returns nil if Marathon has dropped that.
	FetchDefinition func(ctx context.Context, w *workload.Workload, version time.Time) (*workload.Workload, error)
	// FetchDeployments lists those under way. It is nil where FetchDefinition is.
	FetchDeployments func(ctx context.Context) ([]workload.Deployment, error)
	Overrides
	Memory Memory
	Hosts  *Hosts
	// hasListed is set once a list has been finished.
	hasListed atomic.Bool
}

// NewTranslator returns a translator that knows no app yet.
func NewTranslator(reader labels.Reader, lookUp LookUpFunc, throughAgent bool, upstreams []netip.Prefix) *Translator {
	t := &Translator{throughAgent: throughAgent, upstreams: slices.Clone(upstreams), Hosts: newHosts(lookUp)}
	t.ReadLabels = func(w *workload.Workload) labels.Result { return t.read(&reader, w) }
	t.Memory.records, t.Memory.awaited = map[string]Record{}, map[string]*awaited{}
	t.Memory.notices, t.Memory.amendments = map[string]map[string]notice{}, map[string]map[string]amendment{}
	return t
}

// Reading collects the workloads of one read. Nothing is remembered of it unless it is finished.
type Reading struct {
	*Translator
	Number uint64
	began  time.Time
	drafts []*draft
	// Nameless counts the entries so malformed that they have no id.
	Nameless int
	// withTasks counts the apps that list their tasks, and withoutTasks those that fail to.
	withTasks, withoutTasks int
	// Digest sums up the apps and tasks so far, in any order, if KeepsDigests is set.
	KeepsDigests bool
	Digest       uint64
	// oldestResult is a time since which the leader has lost no health result, or 0.
	oldestResult workload.Moment
	// IsList is set for a read of everything from a live Marathon.
	IsList bool
	// MayBeCold is set if a read can be repeated, should it seem to come from a leader that has only just begun.
	MayBeCold bool
}

// Begin must be called before the request is sent, so that reads are numbered by their age.
func (t *Translator) Begin() *Reading {
	return &Reading{Translator: t, Number: t.Memory.reads.Add(1), began: time.Now()}
}

// Add translates a workload at once if it can, so that a long list is never held whole.
func (r *Reading) Add(w *workload.Workload) {
	switch {
	case w.ID == "":
		r.Nameless++
		return
	case errors.Is(w.Err, workload.ErrNoTasks):
		r.withoutTasks++
	case w.Tasks != nil && w.Kind == workload.AppKind:
		r.withTasks++
	}
	r.Memory.addEarly(w, r.Number)
	r.noteOldestResult(w)
	w.LimitEndpoints()
	d := r.newDraft(w, r.ReadLabels(w), r.Memory.recallAmended(w.ID))
	if r.KeepsDigests {
		d.digest = w.Digest()
		r.Digest += d.digest
	}
	d.followRollout(r.Memory.outcomeOf)
	if r.FetchDefinition != nil {
		// Events come for the apps that are read singly or being deployed. Keeping all would double the memory.
		d.keepsWorkload = !r.IsList || d.app.Deploying
		d.noteNew(!r.hasListed.Load())
		d.mayBeNew = d.mayBeNew && r.IsList
	}
	needsFetch := r.FetchDefinition != nil && (!d.missingVersion().IsZero() || d.needsStep() || d.mayBeNew)
	if !needsFetch {
		r.complete(d)
	}
	r.drafts = append(r.drafts, d)
}

// AddAll adds all the workloads of a list, or none.
func (r *Reading) AddAll(list io.Reader, decode func(io.Reader, func(*workload.Workload)) error) error {
	before := len(r.drafts)
	err := decode(list, r.Add)
	if err != nil {
		r.drafts = r.drafts[:before]
	}
	return err
}

func (r *Reading) complete(d *draft) {
	d.complete()
	// The look-ups start now, and are waited for when the reading is finished.
	before := r.Memory.recallAmended(d.app.ID).Services
	eachNamed(&d.app, before, r.began, func(t *app.Task, since time.Time) { r.Hosts.entry(t.Host, since) })
}

// Suspect says why the entries so far cannot be Marathon's whole list.
func (r *Reading) Suspect() error {
	switch {
	case r.withoutTasks > 0 && r.withTasks == 0:
		return errors.New("the apps have running tasks but do not list them: ask for /v2/apps?embed=apps.tasks")
	case r.Nameless > 0 && len(r.drafts) == 0:
		return errors.New("no entry has an id, so this is not a list of apps or pods")
	case r.Nameless > 0 && len(r.Memory.Served()) == 0:
		return errors.New("an entry has no id, so pacer cannot tell which app it is")
	default:
		return nil
	}
}

const (
	maxDefinitionFetches = 4
	fetchTimeout         = 10 * time.Second
)

// Finish returns the apps, sorted by id.
func (r *Reading) Finish(ctx context.Context) ([]app.App, error) {
	slices.SortFunc(r.drafts, func(a, b *draft) int { return cmp.Compare(a.app.ID, b.app.ID) })
	for i := 1; i < len(r.drafts); i++ {
		if id := r.drafts[i].app.ID; id == r.drafts[i-1].app.ID {
			return nil, fmt.Errorf("%.200q is listed twice, so pacer cannot tell which entry is right", id)
		}
	}
	r.fetchMissing(ctx)
	if r.MayBeCold && r.looksCold() {
		return nil, errColdLeader
	} else if !r.MayBeCold {
		r.Memory.warm.Store(r.Number)
	}
	lookups := ctx
	// A list holds every app's news, so only the first waits long for a name. An app whose answer is
	// late asks to be read again.
	if r.IsList && r.hasListed.Load() {
		var cancel func()
		lookups, cancel = context.WithTimeout(ctx, refreshPatience)
		defer cancel()
	}
	apps := make([]app.App, len(r.drafts))
	for i, d := range r.drafts {
		d.markUnchecked(r.oldestResult, workload.Moment(r.Memory.oldestResult.Load()))
		before := r.Memory.recallAmended(d.app.ID).Services
		r.Hosts.locate(lookups, &d.app, before, r.began)
		d.checkUpstreams(r.upstreams)
		shareTasks(d.app.Services, before)
		apps[i] = d.app
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for _, d := range r.drafts {
		d.record.read, d.record.Digest, d.record.Recheck = r.Number, d.digest, d.app.Recheck
		if d.record.Services == nil { // Only a read with an error has kept the last ones.
			d.record.Services = d.app.Services
		}
		r.Memory.store(d.app, d.record)
	}
	return apps, nil
}

// fetchMissing completes the drafts that need more from Marathon: a definition that was never seen,
// or what a deployment does and how far it has come.
func (r *Reading) fetchMissing(ctx context.Context) {
	// One deadline for all keeps a hanging endpoint from costing a timeout for each app.
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	deployments := sync.OnceValues(func() ([]workload.Deployment, error) { return r.FetchDeployments(ctx) })
	var fetches errgroup.Group
	fetches.SetLimit(maxDefinitionFetches)
	for _, d := range r.drafts {
		if d.workload == nil {
			continue // It is complete.
		}
		fetches.Go(func() error {
			for version := d.missingVersion(); !version.IsZero() && d.fetchErr == nil; version = d.missingVersion() {
				var older *workload.Workload
				older, d.fetchErr = r.FetchDefinition(ctx, d.workload, version)
				if older != nil {
					d.learn(*r.newDefinition(older, r.ReadLabels(older).Specs), version)
				} else if d.fetchErr == nil {
					guess := *d.newest
					guess.isGuess = true
					d.learn(guess, version)
				}
			}
			if d.needsStep() {
				if running, err := deployments(); err != nil {
					d.problemf(labels.UnreadableApp, "the step that its deployment has reached could not be read, so a ready task may wait until the deployment ends: %v", err)
				} else if running != nil {
					d.noteStep(running, r.Memory.outcomeOf(d.workload.Deployments))
				}
			}
			if d.mayBeNew {
				running, _ := deployments() // Without them, the app gets the benefit of the doubt.
				d.noteCreation(running)
			}
			r.complete(d)
			return nil
		})
	}
	_ = fetches.Wait() // Each draft keeps its own error.
}

// FinishList is Finish for a read of everything, after which the absent are forgotten. Pods are not, if they could not be read.
func (r *Reading) FinishList(ctx context.Context, lacksPods bool) ([]app.App, error) {
	if r.Nameless > 0 {
		// Any app that seems to be gone may be the entry with no id.
		absent := r.Memory.Served()
		for _, d := range r.drafts {
			delete(absent, d.app.ID)
		}
		for id, was := range absent {
			r.Add(&workload.Workload{ID: id, Kind: was, Definition: &workload.Definition{}, Err: errors.New("the list has an entry with no id in its place")})
		}
	}
	r.Memory.oldestResult.Store(int64(r.oldestResult))
	apps, err := r.Finish(ctx)
	if err == nil {
		r.hasListed.Store(true)
		r.Memory.prune(r.Number, lacksPods)
	}
	return apps, err
}

// A new leader lists no deployment for up to 0.6 s. A task that is waiting to be ready then looks like
// one that has long been so.
const coldTime = time.Second

var errColdLeader = errors.New("the leader may not have resumed its deployments yet")

// PastColdLeader calls read, and if the reply may be a cold leader's, calls it again once that is over.
func PastColdLeader[T any](ctx context.Context, read func(mayBeCold bool) (T, error)) (T, error) {
	result, err := read(true)
	if !errors.Is(err, errColdLeader) {
		return result, err
	}
	wake.Sleep(ctx, coldTime)
	return read(false)
}

// looksCold reports whether a reading would serve a task only because it shows no deployment, though one
// may be under way: Marathon has just been away, or pacer has just started and finds an update half done.
func (r *Reading) looksCold() bool {
	if slices.ContainsFunc(r.drafts, func(d *draft) bool { return d.app.Deploying }) {
		return false
	}
	wasAway := r.Memory.outage.Load() > r.Memory.warm.Load()
	isFirstList := r.IsList && !r.hasListed.Load()
	return slices.ContainsFunc(r.drafts, func(d *draft) bool {
		return d.assumesReadiness && (wasAway || isFirstList && len(d.record.definitions) > 1)
	})
}

// NoteOutage records that Marathon has failed to answer, or has ended its stream.
func (m *Memory) NoteOutage() { m.outage.Store(m.reads.Add(1)) }
