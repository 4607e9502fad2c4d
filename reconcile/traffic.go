package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/faultlog"
	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/outlier"
)

const (
	trafficInterval = 4 * time.Second
	// trafficRest is how many times as long as a read took the next waits, at least. maxTrafficPause
	// bounds that, as a read that HAProxy has stalled on says nothing of the next.
	trafficRest     = 20
	maxTrafficPause = 10 * time.Second
	// maxTrafficAge is when the last figures cease to tell whether clients are served.
	maxTrafficAge = 2 * maxTrafficPause
	// A service is called down once a second read, this much later, agrees. One read may fall
	// between two commands of a pass.
	confirmDownAfter = 300 * time.Millisecond
	// Up to fewServers, every read has all servers. Above, it has those of the backends that are in
	// trouble or that several apps share, and of the apps that someone has asked about within inspectFor.
	fewServers = 300
	inspectFor = 30 * time.Second
)

// meter follows the traffic of one HAProxy. It has a goroutine of its own, so that it delays no pass.
type meter struct {
	reader haproxy.TrafficReader
	faults *faultlog.Log

	mu sync.Mutex
	// services is replaced, never changed. It is nil until the first read, and after one that failed.
	services map[string]*metered
	// publishedAt is zero if no read is to follow.
	publishedAt time.Time
	inspected   map[string]time.Time
}

// metered is a service at one read.
type metered struct {
	haproxy.ServiceTraffic
	at time.Time
	// backend is HAProxy's own report.
	backend haproxy.BackendTraffic
	// trouble is Down before it has been confirmed.
	trouble string
	// isStarting is set in place of trouble for a new app.
	isStarting bool
}

// meteredService is what was known of a service just before a read.
type meteredService struct {
	feed.Service
	backend string
	// needsPassIfDown is set if a server that goes down is pacer's to remove, to bring up or to make up for.
	needsPassIfDown bool
	// enabled and disabled count the backend's servers that are out of maintenance, and in it.
	enabled, disabled int
	// appOf has the app of each server, by name, if the service has several.
	appOf map[string]string
}

// followTraffic reads the traffic until ctx ends.
func (w *worker) followTraffic(ctx context.Context) {
	var last map[string]*metered
	ejector := &ejector{w: w, watched: map[string]*watched{}}
	for pause := watchInterval; ; {
		ejector.watchTrials(ctx, time.Now().Add(pause))
		if ctx.Err() != nil {
			return
		}
		if !w.isMeterable() {
			w.meter.publish(nil, time.Time{})
			pause = watchInterval
			continue
		}
		began := time.Now()
		now, err := w.readTraffic(ctx, last, ejector.watches)
		if ctx.Err() != nil {
			return
		}
		pause = min(max(trafficInterval, trafficRest*time.Since(began)), maxTrafficPause)
		w.meter.faults.Note(err)
		if err == nil {
			if w.confirmDown(last, now) {
				pause = confirmDownAfter
			}
			ejector.judgeAll(now)
			last = now
		}
		w.meter.publish(now, time.Now())
	}
}

// isMeterable is false while HAProxy is empty or unreadable, which says all there is to say.
func (w *worker) isMeterable() bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.haproxy.isReady()
}

// confirmDown marks and logs the services that two reads in a row find down. It reports whether any
// other awaits its second read.
func (w *worker) confirmDown(last, now map[string]*metered) (isDue bool) {
	for name, m := range now {
		before := cmp.Or(last[name], &metered{})
		if before.trouble != "" {
			m.Down = m.trouble
		}
		switch {
		case m.Down != "" && before.Down == "":
			w.log.Error().Str("app", m.App).Str("service", name).Str("reason", m.Down).Msg("a service is down")
		case m.Down == "" && before.Down != "":
			w.log.Info().Str("app", m.App).Str("service", name).Msg("a service is no longer down")
		}
		isDue = isDue || m.trouble != m.Down
	}
	return isDue
}

// readTraffic carries on from the last read, which may be nil. It includes the servers of the services that are watched.
func (w *worker) readTraffic(ctx context.Context, last map[string]*metered, isWatched func(service string) bool) (map[string]*metered, error) {
	var services []*meteredService
	byBackend, total := map[string]*meteredService{}, 0
	for _, listed := range w.feed.Catalog.Services() {
		s := &meteredService{Service: listed}
		w.locate(s)
		services = append(services, s)
		byBackend[s.backend] = s
		total += s.enabled + s.disabled
	}
	inspected := w.meter.inspectedApps()
	backends, err := w.meter.reader.ReadTraffic(ctx, nil, func(backend string, t haproxy.BackendTraffic) bool {
		s := byBackend[backend]
		if s == nil || total <= fewServers {
			return s != nil
		}
		isInTrouble := t.Up != s.enabled || last[s.Name].mayHideOutlier(t, s.enabled)
		return isInTrouble || s.appOf != nil || isWatched(s.Name) || slices.ContainsFunc(s.Apps, func(app string) bool { return inspected[app] })
	})
	if err != nil {
		return nil, err
	}
	now, at := make(map[string]*metered, len(services)), time.Now()
	for _, s := range services {
		m := &metered{ServiceTraffic: haproxy.ServiceTraffic{Service: s.Name, App: s.Apps[0], Backend: s.backend}, at: at, backend: backends[s.backend]}
		m.Connections, m.Servers = m.backend.Connections, s.count(m.backend)
		m.add(last[s.Name], s)
		isEmpty := s.WantsTasks && m.backend.Up == 0
		m.isStarting = isEmpty && s.IsNew
		if isEmpty && !s.IsNew {
			m.trouble = m.whyDown()
		}
		if s.needsPassIfDown && m.Servers.Down > 0 {
			w.inbox.post(func(mail *mail) { mail.down = append(mail.down, s.Name) })
		}
		now[s.Name] = m
	}
	return now, nil
}

// mayHideOutlier takes the next read of the service's backend. It may be called on nil.
func (m *metered) mayHideOutlier(next haproxy.BackendTraffic, servers int) bool {
	return m != nil && (outlier.MayHide(next.Since(m.backend.Load), servers) || outlier.MayHideHang(m.backend.Connections, next.Connections, servers))
}

// locate holds the lock for one service at a time, so that no pass waits long for it.
func (w *worker) locate(s *meteredService) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if o := w.haproxy.observed; o != nil {
		s.backend = w.backendOf(s.Name)
		// A drained task serves again if the held ones that took over from it fail.
		mayUndoDrain := len(w.progress[s.Name].held) > 0 && len(w.overrides().Of(app.DrainOverride)) > 0
		backend := o.Backends[s.backend]
		isUnchecked := func(server haproxy.Server) bool { return server.CheckStopped && !server.Maint }
		service := w.desired.Services[s.Name]
		isShared := service != nil && len(service.Members) > 1
		if isShared {
			s.appOf = appsOfServers(service, backend)
		}
		s.needsPassIfDown = mayUndoDrain || isShared && service.Canary || w.memory[s.Name].KeepsAny() || slices.ContainsFunc(backend.Servers, isUnchecked)
		s.enabled = backend.CountEnabled()
		s.disabled = len(backend.Servers) - s.enabled
	}
}

func (s *meteredService) count(t haproxy.BackendTraffic) (counts haproxy.ServerCounts) {
	if t.Servers == nil {
		return haproxy.ServerCounts{Up: t.Up, Maint: s.disabled}
	}
	for _, server := range t.Servers {
		*counts.Counter(server.State)++
	}
	return counts
}

func (m *metered) whyDown() string {
	switch {
	case m.Backend == "":
		return "it has no backend"
	case m.Servers.Down > 0:
		isDown := func(name string) bool { return m.backend.Servers[name].State == haproxy.ServerDown }
		names := slices.Sorted(maps.Keys(m.backend.Servers))
		check := m.backend.Servers[names[slices.IndexFunc(names, isDown)]].Check
		if strings.HasPrefix(check, "Layer6") {
			check += ": the TLS handshake fails, so check the tasks' certificates against any _TASK_CA and _TASK_NAME"
		}
		return fmt.Sprintf("HAProxy's health check has taken out %d of its servers (%s)", m.Servers.Down, cmp.Or(check, "no result"))
	case m.Servers.Draining > 0:
		return "its servers are draining, or have a weight of 0"
	default:
		return "none of its tasks is healthy and ready"
	}
}

func (m *meter) publish(services map[string]*metered, at time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.services, m.publishedAt = services, at
}

// isOutdated reports whether the next read is long overdue. It needs the lock.
func (m *meter) isOutdated() bool {
	return !m.publishedAt.IsZero() && time.Since(m.publishedAt) > maxTrafficAge
}

// last returns the figures, unless they are too old. It may be called on a nil meter.
func (m *meter) last() map[string]*metered {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isOutdated() {
		return nil
	}
	return m.services
}

// fault says why there are no figures, if that is a fault. It may be called on a nil meter.
func (m *meter) fault() string {
	if m == nil {
		return ""
	}
	fault := m.faults.Current()
	m.mu.Lock()
	defer m.mu.Unlock()
	if fault == "" && m.isOutdated() {
		return fmt.Sprintf("HAProxy has not sent its statistics for over %s: check whether it is overloaded", maxTrafficAge)
	}
	return fault
}

func (m *meter) inspectedApps() map[string]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.inspected, func(_ string, at time.Time) bool { return time.Since(at) > inspectFor })
	apps := map[string]bool{}
	for app := range m.inspected {
		apps[app] = true
	}
	return apps
}

// Inspect has the reads of traffic include each server of an app, for the next half minute. They do
// so anyway if one of the servers is not up, or if HAProxy has few.
func (r *Reconciler) Inspect(app string) {
	for _, w := range r.workers {
		if m := w.meter; m != nil {
			m.mu.Lock()
			lazy.Set(&m.inspected, app, time.Now())
			m.mu.Unlock()
		}
	}
}

// ReadTraffic reads the traffic once, after [Reconciler.Plan] or [Reconciler.Apply], for the targets
// that those could read. [Reconciler.Run] reads it every few seconds by itself.
func (r *Reconciler) ReadTraffic(ctx context.Context) (err error) {
	for _, w := range r.workers {
		if w.meter == nil || !w.haproxy.isKnown() {
			continue
		}
		services, failure := w.readTraffic(ctx, nil, func(string) bool { return false })
		for _, m := range services {
			m.Down = m.trouble
		}
		w.meter.publish(services, time.Time{})
		err = errors.Join(err, failure)
	}
	return err
}

// Traffic returns each service's traffic, in order of name, on the target at an index of
// [Config.Targets]. It is empty unless the last read worked, and never waits for the network.
func (r *Reconciler) Traffic(target int) []haproxy.ServiceTraffic {
	return r.workers[target].meter.list(func(*metered) bool { return true })
}

func (m *meter) list(keep func(*metered) bool) []haproxy.ServiceTraffic {
	list := []haproxy.ServiceTraffic{}
	for _, s := range m.last() {
		if keep(s) {
			list = append(list, s.ServiceTraffic)
		}
	}
	slices.SortFunc(list, func(a, b haproxy.ServiceTraffic) int { return strings.Compare(a.Service, b.Service) })
	return list
}
