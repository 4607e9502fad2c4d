package zkhealth

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// subject is something that is followed for the sake of some apps, and what is known of it.
type subject[V any] struct {
	known V
	apps  map[string]bool
	// stop is nil until the following has begun.
	stop context.CancelFunc
}

func (s *subject[V]) appIDs() []string { return slices.Sorted(maps.Keys(s.apps)) }

// subjects keeps one goroutine for each key that any app asks for. The zero value is ready to use,
// and its owner does the locking.
type subjects[K comparable, V any] struct {
	byKey map[K]*subject[V]
	byApp map[string]map[K]bool
}

// set replaces what an app asks for, and reports whether any subject came or went.
func (ss *subjects[K, V]) set(app string, keys map[K]bool) (changed bool) {
	if ss.byKey == nil {
		ss.byKey, ss.byApp = map[K]*subject[V]{}, map[string]map[K]bool{}
	}
	for key := range keys {
		if ss.byKey[key] == nil {
			ss.byKey[key], changed = &subject[V]{apps: map[string]bool{}}, true
		}
		ss.byKey[key].apps[app] = true
	}
	for key := range ss.byApp[app] {
		if keys[key] {
			continue
		}
		s := ss.byKey[key]
		if delete(s.apps, app); len(s.apps) == 0 {
			if s.stop != nil {
				s.stop()
			}
			delete(ss.byKey, key)
			changed = true
		}
	}
	if ss.byApp[app] = keys; len(keys) == 0 {
		delete(ss.byApp, app)
	}
	return changed
}

// start runs follow for each subject that nothing follows yet.
func (ss *subjects[K, V]) start(ctx context.Context, workers *sync.WaitGroup, follow func(context.Context, K, *subject[V])) {
	for key, s := range ss.byKey {
		if s.stop == nil {
			ctx, stop := context.WithCancel(ctx)
			s.stop = stop
			workers.Go(func() { follow(ctx, key, s) })
		}
	}
}

func (ss *subjects[K, V]) any(test func(V) bool) bool {
	for _, s := range ss.byKey {
		if test(s.known) {
			return true
		}
	}
	return false
}
