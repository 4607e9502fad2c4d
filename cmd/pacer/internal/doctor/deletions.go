package doctor

import (
	"context"
	"net/netip"
	"net/url"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

// checkDeletions looks for readers of HAProxy's servers that pacer cannot keep apart from its
// deletions. It says nothing of an HAProxy that other checks have found unreadable.
func checkDeletions(ctx context.Context, target haproxy.Target, subject string) []Finding {
	state, err := readFacts(ctx, target, "format", "stats-port", layout.SafeExporterFact)
	if err != nil {
		return nil
	}
	list := checklist{subject: subject}
	list.checkStatsPort(state)
	list.checkDistance(state.Process.Version, target.String())
	return list.findings
}

// checkStatsPort goes by the running configuration. To ask the port itself would start the scrape
// that can crash HAProxy.
func (c *checklist) checkStatsPort(state haproxy.State) {
	fact := func(name string) string { return state.Entries[haproxy.Key{Table: haproxy.Layout, Name: name}] }
	name := state.Process.Version
	version := haproxy.ParseVersion(name)
	isOwnConfiguration, hasStatsPort := fact("format") == "", fact("stats-port") != "0"

	scrapeCrashes := name + " can crash if a server is deleted during a scrape"
	switch {
	case !hasStatsPort:
		return
	case !version.HasUnsafeExporter():
		c.note("metrics", Passed, "this release can export its servers while they change", "")
	case isOwnConfiguration:
		c.note("metrics", Warned, scrapeCrashes+", and pacer cannot see whether this configuration exports servers",
			"if it uses the Prometheus exporter, scrape only ?scope=global&scope=frontend&scope=backend, or upgrade HAProxy")
	case fact(layout.SafeExporterFact) != "true":
		c.note("metrics", Warned, scrapeCrashes+", and its /metrics still exports servers", app.HowToUpdate(""))
	default:
		c.note("metrics", Passed, "/metrics leaves out the servers, since "+scrapeCrashes, "")
	}
	if version.HasUnsafeStatistics() {
		c.note("stats page", Warned, name+" can crash if servers are deleted while its statistics page is being read",
			"upgrade HAProxy to 2.8 or later. Until then, let nothing poll /haproxy?stats")
	}
}

// checkDistance warns of a socket on another machine, whose pacers do not share this machine's lock.
func (c *checklist) checkDistance(version, address string) {
	socket, err := url.Parse(address)
	if err != nil || socket.Scheme != "tcp" || !haproxy.ParseVersion(version).HasUnsafeStateDump() {
		return
	}
	addr, _ := netip.ParseAddr(socket.Hostname())
	if addr.IsLoopback() || socket.Hostname() == "localhost" {
		return
	}
	c.note("other pacers", Warned, version+" can crash if a pacer on another machine deletes a server while this one reads, or the other way round",
		"run every pacer command for this HAProxy on one machine, or upgrade HAProxy to 3.2.22, to 3.4.4, or to a later release of either")
}
