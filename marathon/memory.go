package marathon

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pacer/pacer/reconcile"
)

// record is what one read learnt of an app or pod. It never changes once it is stored.
type record struct {
	// read numbers the read, in the order in which reads began.
	read uint64
	kind kind
	// histories is empty for an app whose tasks are all simply running.
	histories map[string]history
	// definitions are those that tasks may still be running, so that a deployment costs no request.
	definitions []*definition
	// services stand in if the app becomes unreadable.
	services []reconcile.Service
}

type kind uint8

const (
	unknownKind kind = iota
	appKind
	podKind
)

// memory holds the newest record of each app and pod.
type memory struct {
	reads   atomic.Uint64
	mu      sync.Mutex
	records map[string]record
}

func (m *memory) recall(id string) record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[id]
}

// store keeps a record, unless a read that began later has been quicker.
func (m *memory) store(id string, r record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.read >= m.records[id].read {
		m.records[id] = r
	}
}

// notePod records that an id belongs to a pod, ahead of any read of it.
func (m *memory) notePod(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[id].kind != podKind {
		m.records[id] = record{read: m.reads.Load(), kind: podKind}
	}
}

// prune forgets the apps that neither a full read nor any later one has seen.
func (m *memory) prune(fullRead uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.records, func(_ string, r record) bool { return r.read < fullRead })
}

// served returns the ids and kinds of all that had services when last read.
func (m *memory) served() map[string]kind {
	m.mu.Lock()
	defer m.mu.Unlock()
	kinds := map[string]kind{}
	for id, r := range m.records {
		if len(r.services) > 0 {
			kinds[id] = r.kind
		}
	}
	return kinds
}

// shareTasks reuses the lists of tasks that have not changed. The reconciler keeps its first copy of
// an unchanged app, so every task would otherwise be in memory twice.
func shareTasks(fresh, last []reconcile.Service) {
	for i := range min(len(fresh), len(last)) {
		if slices.EqualFunc(fresh[i].Tasks, last[i].Tasks, reconcile.Task.Equal) {
			fresh[i].Tasks = last[i].Tasks
		}
	}
}
