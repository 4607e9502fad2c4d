package marathon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile"
)

const (
	lookupTimeout = 5 * time.Second
	maxLookups    = 64
	// An answer is refreshed after addressLife, and a failure tried again after failureLife.
	addressLife = 30 * time.Second
	failureLife = 2 * time.Second
	// unusedLife is how long a name that no task has stays cached.
	unusedLife = time.Hour
)

var errLookupSlow = errors.New("the look-up has not finished")

// hosts caches the addresses of agents. Only the first look-up of a name is waited for. Later ones
// run in the background, and one that fails leaves the last address in place.
type hosts struct {
	resolver Resolver
	slots    chan struct{}
	lookups  sync.WaitGroup
	// life bounds the look-ups, which outlast the reads that start them.
	life context.Context
	end  context.CancelFunc

	mu     sync.Mutex
	byName map[string]*host
}

type host struct {
	addr      netip.Addr
	err       error
	refreshAt time.Time
	looking   bool
	// answered is closed after the first look-up, which is waited for until patience.
	answered chan struct{}
	patience time.Time
}

func newHosts(resolver Resolver) *hosts {
	h := &hosts{resolver: resolver, slots: make(chan struct{}, maxLookups), byName: map[string]*host{}}
	h.life, h.end = context.WithCancel(context.Background())
	return h
}

func awaitsAddress(t *reconcile.Task) bool {
	return t.Addr.Port() != 0 && !t.Addr.Addr().IsValid()
}

// request starts the look-ups that an app needs, and does not wait.
func (h *hosts) request(app *reconcile.App) {
	for _, service := range app.Services {
		for i := range service.Tasks {
			if t := &service.Tasks[i]; awaitsAddress(t) {
				h.entry(t.Host)
			}
		}
	}
}

// locate fills in the addresses of an app's tasks, and reports the names that have none.
func (h *hosts) locate(ctx context.Context, app *reconcile.App) {
	failed := map[string]error{}
	for _, service := range app.Services {
		for i := range service.Tasks {
			t := &service.Tasks[i]
			if !awaitsAddress(t) {
				continue
			}
			addr, err := h.address(ctx, t.Host)
			t.Addr = netip.AddrPortFrom(addr, t.Addr.Port())
			if err != nil && t.State != reconcile.Ended && t.State != reconcile.Missing {
				doubt(t, "its host name does not resolve")
				failed[t.Host] = err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(failed)) {
		app.Recheck = true
		app.Problems = append(app.Problems, reconcile.Problem{App: app.ID, Code: UnresolvedHost, Message: fmt.Sprintf(
			"the agent %.260q has no address (%.300q), so none of its tasks is added: make the name resolve where pacer runs", name, failed[name].Error())})
	}
}

func (h *hosts) address(ctx context.Context, name string) (netip.Addr, error) {
	known := h.entry(name)
	if errors.Is(known.err, errLookupSlow) {
		ctx, cancel := context.WithDeadline(ctx, known.patience)
		defer cancel()
		select {
		case <-known.answered:
			known = h.entry(name)
		case <-ctx.Done():
		}
	}
	if known.addr.IsValid() {
		return known.addr, nil
	}
	return netip.Addr{}, known.err
}

// entry returns what is known of a name, and starts a look-up if one is due.
func (h *hosts) entry(name string) host {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	known := h.byName[name]
	if known == nil {
		known = &host{err: errLookupSlow, answered: make(chan struct{}), patience: now.Add(lookupTimeout)}
		h.byName[name] = known
	}
	if !known.looking && !now.Before(known.refreshAt) {
		known.looking = true
		h.lookups.Go(func() { h.refresh(name, known) })
	}
	return *known
}

func (h *hosts) refresh(name string, known *host) {
	addr, err := h.lookUp(name)
	h.mu.Lock()
	defer h.mu.Unlock()
	if errors.Is(known.err, errLookupSlow) {
		close(known.answered)
	}
	known.looking, known.err, known.refreshAt = false, err, time.Now().Add(failureLife)
	if err == nil {
		known.addr, known.refreshAt = addr, time.Now().Add(addressLife)
	}
}

func (h *hosts) lookUp(name string) (netip.Addr, error) {
	h.slots <- struct{}{}
	defer func() { <-h.slots }()
	ctx, cancel := context.WithTimeout(h.life, lookupTimeout)
	defer cancel()
	answers, err := h.resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return netip.Addr{}, err
	}
	// The lowest address, IPv4 first, is the same whatever the order of the answers.
	var lowest netip.Addr
	for _, addr := range answers {
		if addr = addr.Unmap(); reachable(addr) && (!lowest.IsValid() || addr.Less(lowest)) {
			lowest = addr
		}
	}
	if !lowest.IsValid() {
		return lowest, errors.New("no usable address")
	}
	return lowest, nil
}

func (h *hosts) prune() {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.byName, func(_ string, known *host) bool {
		return !known.looking && time.Since(known.refreshAt) > unusedLife
	})
}

func (h *hosts) close() {
	h.end()
	h.lookups.Wait()
}
