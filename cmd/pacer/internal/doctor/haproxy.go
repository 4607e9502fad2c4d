package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// readFacts reads which process answers, and some entries of the layout table.
func readFacts(ctx context.Context, target haproxy.Target, names ...string) (haproxy.State, error) {
	session, err := target.Connect(ctx)
	if err != nil {
		return haproxy.State{}, err
	}
	defer session.Close()
	var query haproxy.Query
	for _, name := range names {
		query.Entries = append(query.Entries, haproxy.Key{Table: haproxy.Layout, Name: name})
	}
	return session.Read(ctx, query)
}

// checkVersion asks for nothing that needs more than the lowest access level.
func checkVersion(ctx context.Context, target haproxy.Target) Finding {
	subject := "HAProxy at " + target.String()
	state, err := readFacts(ctx, target)
	if err != nil {
		return Finding{subject, "version", Failed, err.Error(), "point --haproxy at the stats socket or the Data Plane API of a running HAProxy, 2.6 or later"}
	}
	if haproxy.ParseVersion(state.Process.Version).CrashesWithLeastConn() {
		detail := state.Process.Version + " can crash when a server is added to a leastconn backend, so pacer uses round robin instead"
		return Finding{subject, "version", Warned, detail, haproxy.LeastConnUpgrade}
	}
	return Finding{subject, "version", Passed, state.Process.Version, ""}
}

func (c *checklist) checkHAProxy(s cluster.Survey, target int) {
	result, status := s.Results[target], s.Status().Targets[target]
	c.problems = slices.Clone(result.Problems)
	if errors.Is(result.Err, haproxy.ErrOlderFormat) {
		c.note("layout", Failed, "it has an older format, so this pacer changes nothing", app.HowToUpgrade)
		return
	} else if result.Err != nil {
		c.note("access", Failed, result.Err.Error(), `check that the socket has "level admin", and that the configuration is from this release of pacer`)
		return
	}
	c.note("access", Passed, "its backends, servers and maps can be read", "")
	c.checkLayout(status.Layout)
	if status.Layout != nil {
		c.checkPorts(*status.Layout)
		c.checkSpares(status)
	}
	c.checkCertificates(status.Certificates)

	switch pending := len(result.Operations) + len(result.Held); {
	case s.SourceErr != nil:
		c.note("in step", Skipped, "the apps cannot be read, so nothing above was checked against them", "")
	case pending > 0:
		c.note("in step", Warned, fmt.Sprintf("operations to apply: %d, of which %d held", pending, len(result.Held)), `see "pacer plan", and start "pacer run"`)
	default:
		c.note("in step", Passed, "it matches Marathon", "")
	}
	if s.SourceErr == nil {
		c.checkClients(status.Down, result.Operations, s.TrafficErr)
	}
	if n := len(c.problems); n > 0 {
		first := c.problems[0]
		c.note("problems", Warned, fmt.Sprintf("%d, first %s [%s]", n, first.App, first.Code), first.Message+`. "pacer plan" lists them all`)
	}
}

// checkClients leaves to the other checks a service that has no backend, or has yet to get its servers.
func (c *checklist) checkClients(down []haproxy.ServiceTraffic, pending []haproxy.Operation, err error) {
	isPending := map[string]bool{}
	for _, op := range pending {
		isPending[op.Service] = true
	}
	switch unexplained := slices.DeleteFunc(slices.Clone(down), func(s haproxy.ServiceTraffic) bool { return s.Backend == "" || isPending[s.Service] }); {
	case err != nil:
		c.note("clients", Warned, err.Error(), "check that HAProxy's statistics can be read")
	case len(unexplained) > 0:
		first := unexplained[0]
		c.note("clients", Failed, fmt.Sprintf("services that cannot serve: %d, first %s: %s", len(unexplained), first.Service, first.Down), `see "pacer explain `+first.App+`"`)
	case len(down) > 0:
		c.note("clients", Skipped, "some services are not in HAProxy yet", "")
	default:
		c.note("clients", Passed, "every app that should have a task has one up", "")
	}
}

// failFor fails a check if there are problems of some kinds, and reports whether there were.
func (c *checklist) failFor(check, complaint string, codes ...app.Code) bool {
	var apps []string
	fix := ""
	c.problems = slices.DeleteFunc(c.problems, func(p app.Problem) bool {
		if !slices.Contains(codes, p.Code) {
			return false
		}
		apps = append(apps, p.App)
		fix = cmp.Or(fix, p.Message)
		return true
	})
	if len(apps) > 0 {
		c.note(check, Failed, complaint+" "+abridge(slices.Compact(apps)), fix)
	}
	return len(apps) > 0
}

// abridge joins the first few names.
func abridge(names []string) string {
	const maxNamed = 5
	if len(names) > maxNamed {
		names = append(names[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	return strings.Join(names, ", ")
}

func (c *checklist) checkLayout(layout *reconcile.LayoutStatus) {
	switch {
	case c.failFor("layout", "it lacks pacer's maps, and has no backend for", app.NoBackend):
	case layout == nil:
		c.note("layout", Warned, "it lacks pacer's maps, so pacer manages only the servers of declared backends",
			`start HAProxy from "pacer config" to get new apps and routes without a reload`)
	case layout.MissingCapabilities != nil:
		c.note("layout", Warned, "an earlier pacer wrote it, so it has no rules for "+abridge(layout.MissingCapabilities), app.HowToUpdate(""))
	default:
		c.note("layout", Passed, "it has pacer's maps", "")
	}
}

func (c *checklist) checkPorts(layout reconcile.LayoutStatus) {
	switch {
	case c.failFor("port range", "it does not listen on the service port of", app.PortOutOfRange, app.AddressNotBound):
	case layout.FirstServicePort == 0:
		c.note("port range", Skipped, "service ports are turned off", "")
	default:
		c.note("port range", Passed, layout.ServicePorts, "")
	}
}

func (c *checklist) checkSpares(status reconcile.TargetStatus) {
	const check = "spare backends"
	free, total, low := 0, 0, status.LowSpares()
	for _, count := range status.Layout.Spares {
		free, total = free+count.Free, total+count.Total
	}
	switch {
	case status.Layout.Dynamic && status.Can.AddBackends:
		c.note(check, Passed, "none are needed: backends are made as apps arrive", "")
	case c.failFor(check, "there is none for", app.NoSpareBackend):
	case total == 0:
		c.note(check, Failed, "there are none, and this HAProxy cannot be told to make a backend",
			app.HowToUpdate("--spare-backends 256"))
	case len(low) > 0:
		c.note(check, Warned, strings.Join(low, "; "), app.HowToUpdate("--spare-backends NUMBER"))
	default:
		c.note(check, Passed, fmt.Sprintf("%d of %d are free", free, total), "")
	}
}

// checkCertificates gives a line to each certificate, and to each problem of one.
func (c *checklist) checkCertificates(certificates []reconcile.CertificateView) {
	const check = "certificate"
	grades := map[app.Code]Grade{
		app.CertificateExpired: Failed, app.BadCertificate: Warned, app.CertificateExpiring: Warned,
		app.CertificateUnsupported: Warned, app.NoCertificate: Warned,
	}
	var troubles []app.Problem
	c.problems = slices.DeleteFunc(c.problems, func(p app.Problem) bool {
		if grades[p.Code] != "" {
			troubles = append(troubles, p)
		}
		return grades[p.Code] != ""
	})
	for _, view := range certificates {
		detail := fmt.Sprintf("%s: %s for %s, until %s, %s", view.File, view.KeyType,
			cmp.Or(strings.Join(view.Names, ", "), "no host name"), view.NotAfter.Format(time.DateOnly), view.State)
		if view.Default {
			detail += ", the default"
		}
		isAboutIt := func(p app.Problem) bool { return strings.HasPrefix(p.Message, strconv.Quote(view.File)) }
		switch at := slices.IndexFunc(troubles, isAboutIt); {
		case at >= 0:
			c.note(check, grades[troubles[at].Code], detail, troubles[at].Message)
			troubles = slices.Delete(troubles, at, at+1)
		case view.State == "served":
			c.note(check, Passed, detail, "")
		case view.State == "pending":
			c.note(check, Warned, detail+": "+cmp.Or(view.Reason, "HAProxy does not have it"), `start "pacer run" with this --cert-dir, which reports it if HAProxy refuses it`)
		default:
			c.note(check, Skipped, detail+": "+view.Reason, "")
		}
	}
	for _, p := range troubles {
		c.note(check, grades[p.Code], cmp.Or(p.App, "--cert-dir")+" ["+string(p.Code)+"]", p.Message)
	}
}

// checkDeletions looks for readers of HAProxy's servers that pacer cannot keep apart from its
// deletions. It says nothing of an HAProxy that other checks have found unreadable.
func (c *checklist) checkDeletions(ctx context.Context, target haproxy.Target) {
	state, err := readFacts(ctx, target, "format", "stats-port")
	if err == nil {
		c.checkStatsPort(state)
		c.checkDistance(state.Process.Version, target.String())
	}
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
	case !hasStatsPort, haproxy.IsOlderFormat(fact("format")): // The check of the layout has failed for that.
		return
	case !version.HasUnsafeExporter():
		c.note("metrics", Passed, "this release can export its servers while they change", "")
	case isOwnConfiguration:
		c.note("metrics", Warned, scrapeCrashes+", and pacer cannot see whether this configuration exports servers",
			"if it uses the Prometheus exporter, scrape only ?scope=global&scope=frontend&scope=backend, or upgrade HAProxy")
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
