package reconcile

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// inbox gathers what a worker has yet to see.
type inbox struct {
	wake signal
	mu   sync.Mutex
	mail
}

// forcePatience keeps a request to force from lying in wait through an outage of the source.
const forcePatience = time.Minute

type mail struct {
	news
	// expected names the services of an app that is being read.
	expected     []string
	certificates *CertificateSet
	audit        bool
	force        *forcing
}

// forcing asks for held removals to be applied, once a list that began after the request is in.
type forcing struct {
	asked tick
	at    time.Time
}

func (i *inbox) post(write func(*mail)) {
	i.mu.Lock()
	write(&i.mail)
	i.mu.Unlock()
	i.wake.raise()
}

func (m *mail) add(n news) {
	if m.services == nil {
		m.news = newNews(time.Time{})
	}
	maps.Copy(m.services, n.services)
	maps.Copy(m.neighbors, n.neighbors)
	for name, addrs := range n.ended {
		m.ended[name] = append(m.ended[name], addrs...)
	}
	if m.since.IsZero() && len(n.services) > 0 {
		m.since = n.since
	}
}

// collect moves the mail into the desired state, and returns the evidence that goes with it.
func (w *worker) collect() (e evidence, m mail, hasList bool) {
	// News is posted under the catalog's lock, so none can slip in between the mail and the evidence.
	var isListFresh bool
	doubt := w.reconciler.config.Liveness.Doubt()
	if doubt != "" {
		w.doubted = w.reconciler.catalog.now()
	}
	e, hasList = w.reconciler.catalog.evidence(func(listed tick) {
		w.inbox.mu.Lock()
		defer w.inbox.mu.Unlock()
		m, w.inbox.mail, isListFresh = w.inbox.mail, mail{}, listed > w.doubted
		if m.force == nil || time.Since(m.force.at) > forcePatience {
			m.force = nil
		} else if listed < m.force.asked {
			w.inbox.force, m.force = m.force, nil
		}
	})
	e.doubt, e.force = doubt, m.force != nil
	if doubt == "" && !isListFresh {
		e.doubt = "Marathon has not been read since ZooKeeper was last in doubt"
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for name, next := range m.services {
		if last := w.desired.services[name]; last != nil && w.lastGood[name] == nil {
			w.lastGood[name] = last
		}
		w.dirty[name] = true
		for _, rival := range w.desired.put(name, next) {
			w.dirty[rival] = true
		}
	}
	for id, n := range m.neighbors {
		if w.desired.neighbors[id] = n; n == nil {
			delete(w.desired.neighbors, id)
		}
	}
	for server := range reassigned(w.guard.heldServers(), m.services, m.neighbors) {
		w.dirty[server.service] = true
	}
	for name, addrs := range m.ended {
		w.desired.ended[name] = slices.Concat(w.desired.ended[name], addrs)
	}
	if m.certificates != nil {
		w.desired.certificates, w.dirty[certificateScope] = m.certificates, true
	}
	if w.since.IsZero() {
		w.since = m.since
	}
	return e, m, hasList
}
