package reconcile

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/wake"
)

// inbox gathers what a worker has yet to see.
type inbox struct {
	wake wake.Signal
	mu   sync.Mutex
	mail
}

type mail struct {
	desired.Update
	// since is when the oldest event behind the update came.
	since time.Time
	// down names services with a server that is down, and that only a pass can remove or bring up.
	down         []string
	ejections    []app.Ejection
	certificates *desired.CertificateSet
	authorities  *certs.Authorities
	// hasReadEnded is set if a read has, for which a service may be waiting.
	hasReadEnded bool
	// audit asks for one, and audited is the result of one.
	audit   bool
	audited *audit
	release *release
	// isStarting is set if an HAProxy has begun to read the folder.
	isStarting bool
}

func (i *inbox) post(write func(*mail)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	write(&i.mail)
	i.wake.Raise()
}

func (i *inbox) noteStart() { i.post(func(m *mail) { m.isStarting = true }) }

func (i *inbox) servicesWithNews() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Collect(maps.Keys(i.Services))
}

func (i *inbox) hasNewsOf(service string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	_, hasNews := i.Services[service]
	return hasNews
}

// inboxes are those of all workers. They are the feed's sink.
type inboxes []*inbox

func (all inboxes) post(write func(*mail)) {
	for _, i := range all {
		i.post(write)
	}
}

func (all inboxes) Update(u desired.Update, since time.Time) {
	all.post(func(m *mail) {
		if m.Services == nil {
			m.Update = *desired.NewUpdate()
		}
		m.Add(u)
		if len(u.Services) > 0 {
			m.since = order.Earliest(m.since, since)
		}
	})
}

func (all inboxes) ReadEnded() { all.post(func(m *mail) { m.hasReadEnded = true }) }

func (all inboxes) Resync() { all.post(func(m *mail) { m.audit = true }) }

// collect moves the mail into the desired state, and returns the evidence that goes with it.
func (w *worker) collect() (e desired.Evidence, m mail) {
	doubt := w.doubt()
	if doubt != "" {
		w.doubted = w.feed.Catalog.Next()
	}
	// Updates are posted under the catalog's lock, so none can slip in between the mail and the evidence.
	var listed feed.Sequence
	e = w.feed.Catalog.Evidence(func(last feed.Sequence) {
		w.inbox.mu.Lock()
		defer w.inbox.mu.Unlock()
		m, w.inbox.mail, listed = w.inbox.mail, mail{}, last
		w.inbox.wake.Clear()
	})
	e.AbsenceDoubt = doubt
	if doubt == "" && listed < w.doubted {
		e.AbsenceDoubt = "Marathon has not been read since ZooKeeper recovered"
	}
	// What has changed in HAProxy meanwhile has been left alone.
	isReadAgain := w.wasUnread && !e.IsUnread
	w.wantsAudit = w.wantsAudit || isReadAgain || m.audit
	w.wasUnread = e.IsUnread
	w.guard.Released = w.released(m.release, listed)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.markDirty(w.memory.NoteUpdate(w.desired, m.Update)...)
	w.markDirty(w.desired.Apply(m.Update)...)
	for server := range desired.Reassigned(w.memory.KeptServers(), m.Services, m.Apps) {
		w.markDirty(server.Service)
	}
	w.markDirty(m.down...)
	for _, ejection := range m.ejections {
		w.ejected[ejection.Service] = w.ejected[ejection.Service].With(ejection)
		w.markDirty(ejection.Service)
	}
	if m.certificates != nil {
		w.memory.NoteCertificates(w.desired.Certificates, w.haproxy.observed.HostAuthorities())
		w.desired.PutCertificates(m.certificates, func(use certs.Use) bool { return w.haproxy.observed == nil || w.haproxy.observed.HasLineOf(use) })
		w.markDirty(app.GlobalScope)
	}
	if m.authorities != nil {
		w.desired.Authorities = m.authorities
		w.markDirty(app.GlobalScope)
	}
	e.Listings = w.desired.Listings
	w.since = order.Earliest(w.since, m.since)
	return e, m
}

func (w *worker) markDirty(services ...string) {
	for _, name := range services {
		w.dirty[name] = true
	}
}

// takeAll empties a set, and returns what it held in order.
func takeAll(set map[string]bool) []string {
	defer clear(set)
	return slices.Sorted(maps.Keys(set))
}

// doubt says why a task's mere absence cannot be believed now, or is empty if it can.
func (w *worker) doubt() string {
	if doubt := w.config.Liveness.Doubt(); doubt != "" {
		return doubt
	}
	return w.inheritedDoubt()
}

func (w *worker) inheritedDoubt() string {
	if time.Now().Before(w.inheritedGrace) {
		return "ZooKeeper is recovering from an outage that an earlier pacer saw"
	}
	return ""
}
