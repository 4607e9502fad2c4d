package reconcile

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/outlier"
	"github.com/pacer/pacer/reconcile/wake"
)

const (
	// trialInterval is how often a task on trial is read. Until the next read, one that is still bad fails its clients.
	trialInterval = 50 * time.Millisecond
	// samplePeriod lets those many reads add up to samples as long as the others.
	samplePeriod = trafficInterval * 3 / 4
	// watchFor is how long after its last error the servers of a service are still read.
	watchFor = time.Minute
)

// ejector turns the reads of traffic into ejections, and posts them to its worker. It belongs to the meter's goroutine.
type ejector struct {
	w       *worker
	watched map[string]*watched
}

// watched is the recent traffic of one service's servers, by their names.
type watched struct {
	backend  string
	counters map[string]haproxy.ServerTraffic
	// samples has those since a server last came up. The newest began at sampledAt.
	samples            map[string][]app.Tally
	sampledAt, erredAt time.Time
	silences           silences
}

// watches reports whether the next read should have a service's servers.
func (e *ejector) watches(service string) bool {
	s := e.watched[service]
	return s != nil && time.Since(s.erredAt) < watchFor
}

// judgeAll takes in a read of all services, and forgets those whose servers it lacks.
func (e *ejector) judgeAll(read map[string]*metered) {
	maps.DeleteFunc(e.watched, func(name string, _ *watched) bool { return read[name] == nil || read[name].backend.Servers == nil })
	for name, m := range read {
		if m.backend.Servers != nil {
			e.take(name, m.Backend, m.backend.Servers)
		}
	}
}

// watchTrials returns at a given time. Until then it closely follows the tasks that come back from an ejection.
func (e *ejector) watchTrials(ctx context.Context, until time.Time) {
	for ctx.Err() == nil && time.Now().Before(until) {
		services, next := e.w.trials()
		if len(services) > 0 {
			began := time.Now()
			e.readTrials(ctx, services)
			next = time.Now().Add(max(trialInterval, trafficRest*time.Since(began)))
		}
		wake.Sleep(ctx, time.Until(order.Earliest(next, until)))
	}
}

// readTrials takes services by their backends. It leaves any failure for the next full read to report.
func (e *ejector) readTrials(ctx context.Context, services map[string]string) {
	isOnTrial := func(backend string, _ haproxy.BackendTraffic) bool { return services[backend] != "" }
	read, err := e.w.meter.reader.ReadTraffic(ctx, slices.Sorted(maps.Keys(services)), isOnTrial)
	for backend, service := range services {
		if servers := read[backend].Servers; err == nil && servers != nil {
			e.take(service, backend, servers)
			e.watched[service].erredAt = time.Now()
		}
	}
}

// take adds a read to a service's samples, and judges the service if it has new errors.
func (e *ejector) take(service, backend string, servers map[string]haproxy.ServerTraffic) {
	s, now := e.watched[service], time.Now()
	if s == nil || s.backend != backend {
		s = &watched{backend: backend, counters: servers, samples: map[string][]app.Tally{}, erredAt: firstErredAt(servers, now), silences: silences{}}
		s.silences.take(servers, servers, now)
		e.watched[service] = s
		return
	}
	if !s.sample(servers, now) {
		return
	}
	s.erredAt = now
	found := e.w.findOutliers(service, s, now)
	for _, ejection := range found {
		e.w.log.Warn().Str("app", ejection.App).Str("service", service).Str("task", ejection.Task).Str("reason", ejection.Phrase()).Msg("ejecting an outlier")
	}
	if found != nil {
		e.w.inbox.post(func(m *mail) { m.ejections = append(m.ejections, found...) })
	}
}

// firstErredAt is for the first read of some servers, which cannot tell how old their errors are.
func firstErredAt(servers map[string]haproxy.ServerTraffic, now time.Time) time.Time {
	for _, server := range servers {
		if server.Errors > 0 {
			return now
		}
	}
	return time.Time{}
}

// sample takes in a read, and reports whether any server that is up has new errors.
func (s *watched) sample(servers map[string]haproxy.ServerTraffic, now time.Time) (hasErrors bool) {
	isNewPeriod := now.Sub(s.sampledAt) >= samplePeriod
	if isNewPeriod {
		s.sampledAt = now
	}
	maps.DeleteFunc(s.samples, func(name string, _ []app.Tally) bool {
		return servers[name].State != haproxy.ServerUp || servers[name].Requests < s.counters[name].Requests
	})
	hung := s.silences.take(servers, s.counters, now)
	for name, server := range servers {
		if server.State != haproxy.ServerUp {
			continue
		}
		samples, more := s.samples[name], server.Since(s.counters[name].Load)
		more.Errors += hung[name]
		if isNewPeriod || len(samples) == 0 {
			samples = append(samples[max(len(samples)+1-outlier.KeptSamples, 0):], app.Tally{})
		}
		samples[len(samples)-1] = samples[len(samples)-1].Plus(more)
		s.samples[name], hasErrors = samples, hasErrors || more.Errors > 0
	}
	s.counters = servers
	return hasErrors
}

// trials returns the services that have a task on trial, by their backends, and when the next trial begins.
func (w *worker) trials() (services map[string]string, next time.Time) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	services, now := map[string]string{}, time.Now()
	for name, ejections := range w.ejected {
		for _, e := range ejections {
			switch {
			case e.Until.After(now):
				next = order.Earliest(next, e.Until)
			case isOnTrial(e, now) && w.haproxy.isReady() && w.backendOf(name) != "":
				services[w.backendOf(name)] = name
			}
		}
	}
	return services, next
}

func isOnTrial(e app.Ejection, now time.Time) bool {
	return !now.Before(e.Until) && now.Before(e.Until.Add(outlier.TrialTime))
}

// backendOf needs the lock, and an HAProxy that has been read.
func (w *worker) backendOf(service string) string {
	return w.haproxy.observed.Bound(cmp.Or(w.progress[service].alias, service))
}

// findOutliers returns a service's new ejections, and drops the samples that they rest on.
func (w *worker) findOutliers(service string, s *watched, now time.Time) []app.Ejection {
	w.mu.RLock()
	defer w.mu.RUnlock()
	o, wanted := w.haproxy.observed, w.desired.Services[service]
	if o == nil || wanted == nil {
		return nil
	}
	j := judgement{
		service: wanted, known: w.ejected[service], samples: s.samples, servers: map[netip.AddrPort]string{},
		isPinned: o.PinsClients(s.backend), now: now.Truncate(time.Millisecond),
	}
	for _, server := range o.Backends[s.backend].Servers {
		if server.IsServing() && s.samples[server.Name] != nil {
			j.servers[server.Addr] = server.Name
		}
	}
	var found []app.Ejection
	for i := range wanted.Members {
		found = append(found, j.judgeTasks(&wanted.Members[i])...)
	}
	return append(found, j.judgeCanaries()...)
}

// EjectionView is one that is in force.
type EjectionView struct {
	app.Ejection
	Reason string `json:"reason"`
}

// describeEjections needs the lock.
func (w *worker) describeEjections() []EjectionView {
	views := []EjectionView{}
	for _, service := range slices.Sorted(maps.Keys(w.ejected)) {
		for _, e := range w.ejected[service].Sorted() {
			if e.IsInForce {
				views = append(views, EjectionView{e, e.Phrase()})
			}
		}
	}
	return views
}

// ejectionOf returns the one in force, if any, that is about a task or about its app. It needs the lock.
func (w *worker) ejectionOf(service, id string, task *app.Task) (app.Ejection, bool) {
	for _, e := range w.ejected[service].Sorted() {
		if e.IsInForce && e.App == id && (e.IsOfCanary() || e.IsOf(task)) {
			return e, true
		}
	}
	return app.Ejection{}, false
}
