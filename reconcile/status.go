package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/policy"
)

// Status is the state of a [Reconciler] at one moment.
type Status struct {
	Source app.SourceStatus `json:"source"`
	// Doubt says why absence removes nothing at present, if that is so.
	Doubt   string         `json:"doubt,omitempty"`
	Targets []TargetStatus `json:"targets"`
	// HeldDigest tells one set of held removals from another. It is empty if there are none.
	HeldDigest string `json:"heldDigest,omitempty"`
	// Overrides are those in force on any target, oldest first.
	Overrides []OverrideView `json:"overrides"`
	// Problems are those of the apps themselves. Each target has its own besides.
	Problems []app.Problem `json:"problems"`
}

// TargetStatus is the state of one HAProxy.
type TargetStatus struct {
	Name    string            `json:"name"`
	Version string            `json:"version"`
	Can     haproxy.Abilities `json:"-"`
	// Layout is nil if the configuration lacks pacer's maps.
	Layout *LayoutStatus `json:"layout"`
	// State is "unknown", "filling", "in step" or "unreachable".
	State string `json:"state"`
	// Filled is set for good once a full pass has been made.
	Filled bool `json:"filled"`
	// Ready is set if the process that answers now has been filled, by any pacer or from the warm folder.
	Ready bool `json:"ready"`
	// Converged is set if nothing is held, has failed or waits to be sent. Servers may still be draining.
	Converged   bool      `json:"converged"`
	LastAttempt time.Time `json:"lastAttempt,omitzero"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	// Heartbeat is when the target's loop last came round, which it does even if HAProxy is down.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	// Error says why HAProxy cannot be read.
	Error string `json:"error,omitempty"`
	// HasOlderFormat is set if that is because its folder needs an upgrade.
	HasOlderFormat bool                `json:"-"`
	Held           []haproxy.Operation `json:"held"`
	// HeldUntil is when the first of them is applied, if the sources go on saying the same. It is zero if
	// none is released by time alone.
	HeldUntil time.Time `json:"heldUntil,omitzero"`
	// Unfinished operations have failed or are draining, and will be tried again.
	Unfinished []haproxy.Operation `json:"unfinished"`
	Problems   []app.Problem       `json:"problems"`
	// Folder is the one that HAProxy starts from. It is nil unless the target's mirror has anything to say.
	Folder *haproxy.Folder `json:"folder"`
	// Certificates are those of [Config.CertDir], the first to expire first.
	Certificates []CertificateView `json:"certificates"`
	// Down has the services that should have a task, and have none that HAProxy would send a request to.
	Down []haproxy.ServiceTraffic `json:"down"`
	// Ejections are those in force, by service and then oldest first.
	Ejections []EjectionView `json:"ejections"`
	// StartingCount counts the services that are not in Down only because their app is new.
	StartingCount int `json:"startingCount"`
	// TrafficError says why HAProxy's statistics cannot be read, so that Down is not known.
	TrafficError string `json:"trafficError,omitempty"`
}

// LowSpares describes each profile of which a tenth or less of the spares is free. It is empty where
// backends are made as they are needed.
func (t TargetStatus) LowSpares() (low []string) {
	if t.Layout == nil || t.Layout.Dynamic && t.Can.AddBackends {
		return nil
	}
	for _, profile := range slices.Sorted(maps.Keys(t.Layout.Spares)) {
		if count := t.Layout.Spares[profile]; count.Free*10 <= count.Total {
			low = append(low, fmt.Sprintf("%s has %d of %d free", profile, count.Free, count.Total))
		}
	}
	return low
}

// LayoutStatus is what a configuration from "pacer config" has room for.
type LayoutStatus struct {
	// Format is [haproxy.LayoutFormat].
	Format string `json:"format"`
	// MissingCapabilities names the policies whose rules "pacer config --update" would add.
	MissingCapabilities []string `json:"missingCapabilities,omitempty"`
	Dynamic             bool     `json:"dynamic"`
	// ServicePorts lists all service ports, as in "10000-10100,3306". The next two fields are the
	// ends of its first range, or zero if there is none.
	ServicePorts     string `json:"servicePorts"`
	FirstServicePort int    `json:"firstServicePort"`
	LastServicePort  int    `json:"lastServicePort"`
	// Spares counts spare backends by profile.
	Spares map[string]SpareCount `json:"spares"`
}

// SpareCount counts the spare backends of one profile.
type SpareCount struct {
	Free  int `json:"free"`
	Total int `json:"total"`
}

// status is derived from the worker's state, and steers nothing.
func (w *worker) status() TargetStatus {
	w.mu.RLock()
	defer w.mu.RUnlock()
	h, status := &w.haproxy, w.record
	status.State, status.Ready, status.Error = h.state.String(), h.isReady(), w.faults.Current()
	status.HasOlderFormat = h.state == unreachable && h.hasOlderFormat
	status.Held, status.Unfinished = []haproxy.Operation{}, []haproxy.Operation{}
	for _, name := range slices.Sorted(maps.Keys(w.progress)) {
		p := w.progress[name]
		status.Held, status.Unfinished = append(status.Held, p.held...), append(status.Unfinished, p.unfinished...)
		status.Problems = append(status.Problems, p.problems...)
	}
	if status.Folder = w.saver.report(); status.Folder != nil {
		status.Problems = append(status.Problems, status.Folder.Problems...)
	}
	status.Problems = app.SortProblems(status.Problems)
	status.Certificates = w.describeCertificates(h.observed)
	status.Converged = h.state == inStep && len(status.Held)+len(w.backlogs) == 0 && !w.hasFailures()
	status.Down, status.TrafficError = w.meter.list(func(m *metered) bool { return m.Down != "" }), w.meter.fault()
	status.Ejections = w.describeEjections()
	status.StartingCount = len(w.meter.list(func(m *metered) bool { return m.isStarting }))
	if o := h.observed; o != nil {
		status.Version, status.Can, status.Layout = o.Process.Version, o.Process.Can, layoutStatus(o)
	}
	return status
}

func layoutStatus(o *observed.State) *LayoutStatus {
	if o.Facts == nil {
		return nil
	}
	status := &LayoutStatus{Format: haproxy.LayoutFormat, Dynamic: o.Facts.Dynamic, ServicePorts: o.Facts.ServicePorts(), Spares: map[string]SpareCount{}}
	for _, p := range policy.All() {
		if !o.Facts.Can(p) {
			status.MissingCapabilities = append(status.MissingCapabilities, string(p.Name))
		}
	}
	if len(o.Facts.Ports) > 0 {
		status.FirstServicePort, status.LastServicePort = o.Facts.Ports[0][0], o.Facts.Ports[0][1]
	}
	for profile, names := range o.Spares {
		count := SpareCount{Total: len(names)}
		for _, name := range names {
			if o.IsFreeSpare(name) {
				count.Free++
			}
		}
		status.Spares[profile.String()] = count
	}
	return status
}
