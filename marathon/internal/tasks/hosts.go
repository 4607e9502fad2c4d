package tasks

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/wake"
)

const (
	lookupTimeout = 5 * time.Second
	// refreshPatience is how long a new task waits to hear whether its agent's address has changed.
	refreshPatience = 500 * time.Millisecond
	// At most maxLookups are under way of the names that failed last time, and as many of the others.
	// One of the others stops counting after slowLookup, so that names which time out hold up no more.
	maxLookups = 64
	slowLookup = 25 * time.Millisecond
	// An answer is refreshed after addressLife, and a failure tried again after failureLife.
	addressLife = 30 * time.Second
	failureLife = 2 * time.Second
	// unusedLife is how long a name that no task has stays cached.
	unusedLife = time.Hour
)

var errLookupSlow = errors.New("the look-up has not finished")

// LookUpFunc is as [net.Resolver.LookupNetIP].
type LookUpFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// Hosts caches the addresses of agents. A read waits for the first look-up of a name, and briefly
// for another if it has a task to add there. The rest run in the background. One that fails leaves
// the last address in place.
type Hosts struct {
	resolve LookUpFunc
	// slots are for look-ups that may well succeed, and retries for the names that have failed.
	slots, retries chan struct{}
	lookups        sync.WaitGroup
	// life bounds the look-ups, which outlast the reads that start them.
	life context.Context
	end  context.CancelFunc

	mu     sync.Mutex
	byName map[string]*host
	// moved is raised when a name's address has changed.
	moved wake.Signal
}

type host struct {
	addr netip.Addr
	err  error
	// askedAt is when the look-up that gave addr or err began.
	askedAt, refreshAt time.Time
	// usedAt is when a task last needed the name.
	usedAt time.Time
	// answered is closed when the look-up under way ends, and is nil if there is none. It is waited
	// for until patience.
	answered chan struct{}
	patience time.Time
}

// isBehind reports whether the name has no answer yet, or none that was asked for since a time.
// A name that fails is not waited for again.
func (h *host) isBehind(since time.Time) bool {
	return errors.Is(h.err, errLookupSlow) || h.err == nil && h.askedAt.Before(since)
}

func newHosts(resolve LookUpFunc) *Hosts {
	h := &Hosts{resolve: resolve, slots: make(chan struct{}, maxLookups), retries: make(chan struct{}, maxLookups), byName: map[string]*host{}}
	h.moved = wake.NewSignal()
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

// eachNamed visits the tasks whose host is a name. since is when the read began if the task is about
// to get traffic that it did not have before, and is zero otherwise. before are the services as last read.
func eachNamed(a *app.App, before []app.Service, began time.Time, visit func(t *app.Task, since time.Time)) {
	for n, service := range a.Services {
		var last []app.Task
		if n < len(before) {
			last = before[n].Tasks
		}
		for i := range service.Tasks {
			t := &service.Tasks[i]
			if t.Addr.Port() == 0 || t.Addr.Addr().IsValid() {
				continue
			}
			var since time.Time
			if t.IsFit() {
				if was := findTask(last, t.ID); was == nil || was.State != t.State {
					since = began
				}
			}
			visit(t, since)
		}
	}
}

// Prefetch looks up an agent's name, unless that has been done since some time, and does not wait.
func (h *Hosts) Prefetch(agent string, since time.Time) {
	if _, err := netip.ParseAddr(agent); err != nil {
		h.entry(agent, since)
	}
}

// locate fills in the addresses of an app's tasks, and reports the names that have none.
func (h *Hosts) locate(ctx context.Context, a *app.App, before []app.Service, began time.Time) {
	failed := map[string]error{}
	eachNamed(a, before, began, func(t *app.Task, since time.Time) {
		known := h.await(ctx, t.Host, since)
		t.Addr = netip.AddrPortFrom(known.addr, t.Addr.Port())
		// An answer that is overdue may move the task.
		a.Recheck = a.Recheck || known.answered != nil && known.err == nil && (known.isBehind(since) || time.Now().After(known.patience))
		if !known.addr.IsValid() && t.State.HoldsAddress() {
			doubt(t, "its host name does not resolve")
			failed[t.Host] = known.err
		}
	})
	for _, name := range slices.Sorted(maps.Keys(failed)) {
		a.Recheck = true
		a.Problems = append(a.Problems, app.Problemf(a.ID, labels.UnresolvedHost,
			"the agent %.260q has no address (%.300q), so none of its tasks is added: make the name resolve where pacer runs", name, failed[name].Error()))
	}
}

// await returns what is known of a name, once that is no longer behind or patience has run out.
func (h *Hosts) await(ctx context.Context, name string, since time.Time) host {
	known := h.entry(name, since)
	for known.isBehind(since) {
		app.ReleaseSlot(ctx)
		select {
		case <-known.answered:
			known = h.entry(name, since)
		case <-time.After(time.Until(known.patience)):
			return known
		case <-ctx.Done():
			return known
		}
	}
	return known
}

// entry returns what is known of a name, and starts a look-up if one is due or the name is behind.
func (h *Hosts) entry(name string, since time.Time) host {
	h.mu.Lock()
	defer h.mu.Unlock()
	known, patience := h.byName[name], refreshPatience
	if known == nil {
		known, patience = &host{err: errLookupSlow}, lookupTimeout
		h.byName[name] = known
	}
	known.usedAt = time.Now()
	h.refreshIfDue(name, known, since, patience)
	return *known
}

// refreshIfDue needs the lock.
func (h *Hosts) refreshIfDue(name string, known *host, since time.Time, patience time.Duration) {
	now := time.Now()
	if known.answered == nil && (known.isBehind(since) || !now.Before(known.refreshAt)) {
		known.answered, known.patience = make(chan struct{}), now.Add(patience)
		isRetry := known.err != nil && !errors.Is(known.err, errLookupSlow)
		h.lookups.Go(func() { h.refresh(name, known, now, isRetry) })
	}
}

// Follow keeps the names fresh until ctx ends, and calls onMove when an address has changed. Reads
// alone would not, since lists can be many minutes apart.
func (h *Hosts) Follow(ctx context.Context, onMove func()) {
	ticker := time.NewTicker(addressLife / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			h.refreshAll()
		case <-h.moved:
			onMove()
		case <-ctx.Done():
			return
		}
	}
}

// refreshAll also forgets the names that no task has.
func (h *Hosts) refreshAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, known := range h.byName {
		if known.answered == nil && time.Since(known.usedAt) > unusedLife {
			delete(h.byName, name)
		} else {
			h.refreshIfDue(name, known, time.Time{}, refreshPatience)
		}
	}
}

func (h *Hosts) refresh(name string, known *host, asked time.Time, isRetry bool) {
	release := h.takeSlot(isRetry)
	addr, err := h.lookUp(name)
	release()
	h.mu.Lock()
	defer h.mu.Unlock()
	close(known.answered)
	known.answered, known.err, known.askedAt, known.refreshAt = nil, err, asked, time.Now().Add(failureLife)
	if err != nil {
		return
	}
	if known.addr.IsValid() && known.addr != addr {
		h.moved.Raise()
	}
	known.addr, known.refreshAt = addr, time.Now().Add(addressLife)
}

// takeSlot waits until a look-up may begin.
func (h *Hosts) takeSlot(isRetry bool) (release func()) {
	if isRetry {
		h.retries <- struct{}{}
		return func() { <-h.retries }
	}
	h.slots <- struct{}{}
	slow := time.AfterFunc(slowLookup, func() { <-h.slots })
	return func() {
		if slow.Stop() {
			<-h.slots
		}
	}
}

func (h *Hosts) lookUp(name string) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(h.life, lookupTimeout)
	defer cancel()
	answers, err := h.resolve(ctx, "ip", name)
	if err != nil {
		return netip.Addr{}, err
	}
	// The lowest address, IPv4 first, is the same whatever the order of the answers.
	var lowest netip.Addr
	for _, addr := range answers {
		addr = addr.Unmap()
		if workload.IsReachable(addr) && (!lowest.IsValid() || addr.Less(lowest)) {
			lowest = addr
		}
	}
	if !lowest.IsValid() {
		return lowest, errors.New("no usable address")
	}
	return lowest, nil
}

// Close ends the look-ups, and waits for them.
func (h *Hosts) Close() {
	h.end()
	h.lookups.Wait()
}
