package labels

import (
	"fmt"
	"strings"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/policy"
)

// These limits are for an app as a whole, as a limit for each port would multiply. Each is checked
// before the work that it bounds, and the ports take their share in order.
const (
	maxLabelBytes = 1 << 20
	// maxNamingBytes bounds each label that is still read of an app that is over maxLabelBytes.
	maxNamingBytes = 4 << 10
	// maxRoutes bounds hosts times paths.
	maxRoutes = 10_000
	// MaxPorts bounds the ports that are served.
	MaxPorts = 1000
)

// usage is what an app's ports have taken of its limits so far.
type usage struct {
	routes, protected int
	// items has a count for each policy that has been read.
	items map[*policy.Policy]*int
	// isIncomplete is set if a limit has cost the app routes that keep clients out. The app then counts
	// as unreadable, so that it keeps those that HAProxy has.
	isIncomplete bool
}

// take adds to a count, unless that would pass its limit.
func take(count *int, more, limit int) bool {
	if more > limit-*count {
		return false
	}
	*count += more
	return true
}

// takeRoutes reports whether the app has room for some more routes, and rejects the hosts if not.
func (p *portLabels) takeRoutes(vhost *label, count int) bool {
	p.lostRoutes = !take(&p.usage.routes, count, maxRoutes)
	if p.lostRoutes {
		p.reject(vhost, noHostRoute, fmt.Sprintf("list hosts so that hosts times paths is from 1 to %d, on all the app's ports together", maxRoutes))
	}
	return !p.lostRoutes
}

func isForLoadBalancer(key string) bool {
	prefix, _, _ := strings.Cut(strings.TrimSpace(key), "_")
	return strings.EqualFold(prefix, "HAPROXY") || strings.EqualFold(prefix, "PACER")
}

// limitLabels returns the size of the labels that are for a load balancer. If that is over the limit,
// it returns just those that name the app's services, so that they can be closed.
func limitLabels(all workload.Settings) (kept workload.Settings, size int) {
	for key, value := range all {
		if isForLoadBalancer(key) {
			size += len(key) + len(value)
		}
	}
	if size <= maxLabelBytes {
		return all, size
	}
	kept = workload.Settings{}
	for key, value := range all {
		if len(key) > maxNamingBytes {
			continue
		}
		switch name, port := splitKey(key); name {
		case labelGroup, labelDeployment, labelPortGroup, labelEnabled, labelPort:
			if len(value) > maxNamingBytes {
				value = workload.NotText
			}
			if port < MaxPorts {
				kept[key] = value
			}
		}
	}
	return kept, size
}

// refuseLabels closes an app whose labels are over the limit, as any of them may restrict access.
func (a *appLabels) refuseLabels(size int) []ServiceSpec {
	a.readDeployment()
	a.closed = true
	specs := a.specs()
	for i := range specs {
		specs[i].Service.Routes = nil // Where it would be reached is not known.
	}
	for _, l := range a.all {
		l.effect = "none: the app's labels are too long"
	}
	a.problems, a.usage.isIncomplete = nil, true
	a.problemf(BadLabel, "its HAPROXY_ and PACER_ labels have %d bytes, so the app is not served: shorten them to %d in all", size, maxLabelBytes)
	return specs
}
