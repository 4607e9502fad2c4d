package marathon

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

	"github.com/pacer/pacer/reconcile"
)

// translator turns workloads into apps. It is what a [Client] and a [Saved] reply have in common.
type translator struct {
	// expose decides which services a workload has. It is the only part that reads labels.
	expose       func(*workload) exposure
	throughAgent bool
	upstreams    []netip.Prefix
	// fetchDefinition reads w as it was at a version, with no tasks. It returns nil if Marathon has dropped that.
	fetchDefinition func(ctx context.Context, w *workload, version time.Time) (*workload, error)
	// fetchDeployments lists those under way. It is nil where fetchDefinition is.
	fetchDeployments func(ctx context.Context) ([]deploymentJSON, error)
	memory           memory
	hosts            *hosts
	// hasListed is set once a list has been finished.
	hasListed atomic.Bool
}

// translatorFor returns a translator that knows no app yet.
func translatorFor(expose func(*workload) exposure, lookUp lookUpFunc, throughAgent bool, upstreams []netip.Prefix) *translator {
	return &translator{expose: expose, throughAgent: throughAgent, upstreams: slices.Clone(upstreams), memory: newMemory(), hosts: newHosts(lookUp)}
}

// reading collects the workloads of one read. Nothing is remembered of it unless it is finished.
type reading struct {
	*translator
	number uint64
	began  time.Time
	drafts []*draft
	// nameless counts the entries so malformed that they have no id.
	nameless int
	// withTasks counts the apps that list their tasks, and withoutTasks those that fail to.
	withTasks, withoutTasks int
	// digest sums up the apps and tasks so far, in any order, if digests is set.
	digests bool
	digest  uint64
	// oldestResult is a time since which the leader has lost no health result, or 0.
	oldestResult moment
	// namePatience, if set, is the longest that it waits for all its names together.
	namePatience time.Duration
	// isList is set for a read of everything from a live Marathon.
	isList bool
	// lacksPods is set for a list whose pods could not be read.
	lacksPods bool
	// mayBeCold is set if a read can be repeated, should it seem to come from a leader that has only just begun.
	mayBeCold bool
}

// begin must be called before the request is sent, so that reads are numbered by their age.
func (t *translator) begin() *reading {
	return &reading{translator: t, number: t.memory.reads.Add(1), began: time.Now()}
}

// add translates a workload at once if it can, so that a long list is never held whole.
func (r *reading) add(w *workload) {
	switch {
	case w.id == "":
		r.nameless++
		return
	case errors.Is(w.flaw, errNoTasks):
		r.withoutTasks++
	case w.tasks != nil && !w.pod:
		r.withTasks++
	}
	r.memory.addEarly(w, r.number)
	r.noteOldestResult(w)
	w.limitEndpoints()
	d := newDraft(w, r.expose(w), r.memory.recallAmended(w.id))
	if r.digests {
		d.digest = w.digest()
		r.digest += d.digest
	}
	d.followRollout(r.memory.outcomeOf)
	if r.fetchDefinition != nil {
		// Events come for the apps that are read singly or being deployed. Keeping all would double the memory.
		d.keepsWorkload = !r.isList || d.app.Deploying
		d.noteNew(!r.hasListed.Load())
		d.mayBeNew = d.mayBeNew && r.isList
	}
	if r.fetchDefinition == nil || d.missingVersion().IsZero() && !d.needsStep() && !d.mayBeNew {
		r.complete(d)
	}
	r.drafts = append(r.drafts, d)
}

// addAll adds all the workloads of a list, or none. It lets changes go first.
func (r *reading) addAll(ctx context.Context, list io.Reader, decode func(io.Reader, func(*workload)) error) error {
	before := len(r.drafts)
	err := decode(list, func(w *workload) {
		reconcile.Yield(ctx)
		r.add(w)
	})
	if err != nil {
		r.drafts = r.drafts[:before]
	}
	return err
}

func (r *reading) complete(d *draft) {
	d.complete(r.throughAgent)
	r.hosts.request(&d.app, r.memory.recallAmended(d.app.ID).services, r.began)
}

// suspect says why the entries so far cannot be Marathon's whole list.
func (r *reading) suspect() error {
	switch {
	case r.withoutTasks > 0 && r.withTasks == 0:
		return errors.New("the apps have running tasks but do not list them: ask for /v2/apps?embed=apps.tasks")
	case r.nameless > 0 && len(r.drafts) == 0:
		return errors.New("no entry has an id, so this is not a list of apps or pods")
	case r.nameless > 0 && len(r.memory.served()) == 0:
		return errors.New("an entry has no id, so pacer cannot tell which app it is")
	default:
		return nil
	}
}

const (
	maxDefinitionFetches = 4
	fetchTimeout         = 10 * time.Second
)

// finish returns the apps, sorted by id.
func (r *reading) finish(ctx context.Context) ([]reconcile.App, error) {
	slices.SortFunc(r.drafts, func(a, b *draft) int { return cmp.Compare(a.app.ID, b.app.ID) })
	for i := 1; i < len(r.drafts); i++ {
		if id := r.drafts[i].app.ID; id == r.drafts[i-1].app.ID {
			return nil, fmt.Errorf("%.200q is listed twice, so pacer cannot tell which entry is right", id)
		}
	}
	r.fetchMissing(ctx)
	if r.mayBeCold && r.looksCold() {
		return nil, errColdLeader
	} else if !r.mayBeCold {
		r.memory.warm.Store(r.number)
	}
	lookups := ctx
	if r.namePatience > 0 {
		var cancel func()
		lookups, cancel = context.WithTimeout(ctx, r.namePatience)
		defer cancel()
	}
	apps := make([]reconcile.App, len(r.drafts))
	for i, d := range r.drafts {
		reconcile.Yield(ctx)
		d.markUnchecked(r.oldestResult, moment(r.memory.oldestResult.Load()))
		before := r.memory.recallAmended(d.app.ID).services
		r.hosts.locate(lookups, &d.app, before, r.began)
		d.checkUpstreams(r.upstreams)
		shareTasks(d.app.Services, before)
		apps[i] = d.app
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for _, d := range r.drafts {
		d.record.read, d.record.digest, d.record.recheck = r.number, d.digest, d.app.Recheck
		if d.record.services == nil { // Only a read with a flaw has kept the last ones.
			d.record.services = d.app.Services
		}
		r.memory.store(d.app, d.record)
	}
	return apps, nil
}

// fetchMissing completes the drafts that need more from Marathon: a definition that was never seen,
// or what a deployment does and how far it has come.
func (r *reading) fetchMissing(ctx context.Context) {
	if !slices.ContainsFunc(r.drafts, (*draft).incomplete) {
		return
	}
	// One deadline for all keeps a hanging endpoint from costing a timeout for each app.
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	deployments := sync.OnceValues(func() ([]deploymentJSON, error) { return r.fetchDeployments(ctx) })
	var fetches errgroup.Group
	fetches.SetLimit(maxDefinitionFetches)
	for _, d := range r.drafts {
		if !d.incomplete() {
			continue
		}
		fetches.Go(func() error {
			for version := d.missingVersion(); !version.IsZero() && d.fetchErr == nil; version = d.missingVersion() {
				var older *workload
				if older, d.fetchErr = r.fetchDefinition(ctx, d.workload, version); older != nil {
					d.learn(*newDefinition(older, r.expose(older).offers), version)
				} else if d.fetchErr == nil {
					guess := *d.newest
					guess.isGuess = true
					d.learn(guess, version)
				}
			}
			if d.needsStep() {
				if running, err := deployments(); err != nil {
					d.problem("the step that its deployment has reached could not be read, so a ready task may wait until the deployment ends: %v", err)
				} else if running != nil {
					d.noteStep(running, r.memory.outcomeOf(d.workload.deployments))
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

// finishList is finish for a read of everything, after which the absent are forgotten.
func (r *reading) finishList(ctx context.Context) ([]reconcile.App, error) {
	if r.nameless > 0 {
		// Any app that seems to be gone may be the entry with no id.
		absent := r.memory.served()
		for _, d := range r.drafts {
			delete(absent, d.app.ID)
		}
		for id, was := range absent {
			r.add(&workload{id: id, pod: was == podKind, definition: &definition{}, flaw: errors.New("the list has an entry with no id in its place")})
		}
	}
	r.memory.oldestResult.Store(int64(r.oldestResult))
	// A list holds every app's news, so only the first waits long for a name. An app whose answer is
	// late asks to be read again.
	if r.hasListed.Load() {
		r.namePatience = refreshPatience
	}
	apps, err := r.finish(ctx)
	if err == nil {
		r.hasListed.Store(true)
		r.memory.prune(r.number, r.lacksPods)
	}
	return apps, err
}
