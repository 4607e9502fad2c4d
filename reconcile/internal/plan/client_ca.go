package plan

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
)

// This file plans what [policy.ClientCA] needs besides its own entries. A host's record must never name another
// authority than its line of the certificate list does, so a change of authority has this order:
//
//	PhaseRules    the service's table trusts the new version, and the version of the change
//	PhasePublish  the record has the version of the change
//	PhaseRoute    the new lines come
//	PhaseUnroute  the old lines go
//	PhaseRetire   the record has the new version and, if an issuer is lost, a new epoch
//	PhaseDestroy  a record that is not needed goes, now that its wildcard's has that epoch

// fitClientCA returns the service with the table of its authority, or else closed.
func (p *planner) fitClientCA(s *desired.Service) *desired.Service {
	setting, isAsked := s.Policies[policy.ClientCA.Name]
	if !isAsked || p.observed.Facts == nil { // An adopted configuration has to enforce it itself.
		return s
	}
	fitted := *s
	a, err := p.findAuthority(setting.Value)
	if err == nil && p.desired.Certificates == nil && p.observed.IsRunning() {
		err = errors.New("only a host with a certificate of pacer's can ask for one: give pacer --cert-dir")
	}
	if err != nil {
		p.report(s.Name, app.Problemf(s.App, app.BadAuthority, "%s is not served, because its clients cannot be verified: %v", s.Name, err))
		fitted.Exposure = app.Closed
		return &fitted
	}
	trust := policy.Trust{Version: policy.VersionOf(a.Digest), Fingerprints: a.Fingerprints, KeyIDs: a.KeyIDs, Hosts: s.ServerNames()}
	setting.Members = trust.Table(p.observed.PoliciesOf(s.Name)[policy.ClientCA.Name])
	fitted.Policies = s.Policies.With(policy.ClientCA, setting)
	return &fitted
}

// wantedRecords returns one for each host that is to ask its clients, or is an exception to such a wildcard. The scope must be everything.
func (p *planner) wantedRecords() entry.HostRecords {
	var asking []*desired.Service
	for _, s := range p.services {
		// HAProxy does not tell whether a service is suspended.
		if s.Policies.Has(policy.ClientCA) && (!s.IsSuspended || p.isAsFound[s.Name]) {
			asking = append(asking, s)
		}
	}
	slices.SortFunc(asking, compareRanks)
	records, tables := entry.HostRecords{}, map[string]policy.Setting{}
	for _, s := range slices.Backward(asking) {
		a, err := p.findAuthority(s.Policies[policy.ClientCA.Name].Value)
		if err != nil {
			continue
		}
		record := entry.HostRecord{Version: policy.VersionOf(a.Digest), Authority: a.Name}
		for _, host := range s.ServerNames() {
			records[host], tables[host] = record, s.Policies[policy.ClientCA.Name]
		}
	}
	p.exemptHosts(records)
	p.dateRecords(records, tables)
	return records
}

// dateRecords gives each record the latest epoch of those that it replaces, or a new one if its service, whose
// table is given, does not trust them all.
func (p *planner) dateRecords(records entry.HostRecords, tables map[string]policy.Setting) {
	has := p.observed.HostRecords
	next := p.epochWith(has) + 1
	for _, host := range hostsOf(has, records) {
		key := certs.Covering(records, host)
		if key == "" {
			continue
		}
		from, to := has.For(host), records[key]
		if from.Version == to.Version || from.Version == noAuthority || from.Version.IsTrustedBy(tables[key]) {
			to.Since = max(to.Since, from.Since)
		} else {
			to.Since = next
		}
		records[key] = to
	}
}

// epochWith returns HAProxy's epoch, or the latest of some records if that is later.
func (p *planner) epochWith(records entry.HostRecords) int {
	epoch, _ := strconv.Atoi(p.observed.Entries[entry.EpochKey])
	for _, record := range records {
		epoch = max(epoch, record.Since)
	}
	return epoch
}

// hostsOf returns those of two sets of records, in order.
func hostsOf(a, b entry.HostRecords) []string {
	hosts := slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b)))
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// noAuthority is the version of a host that is an exception to its wildcard.
var noAuthority = policy.VersionOf("")

// exemptHosts adds a record with no authority for each host that another service has taken from a wildcard that asks.
func (p *planner) exemptHosts(records entry.HostRecords) {
	if len(records) == 0 {
		return
	}
	for _, s := range p.services {
		for _, host := range s.WholeHosts() {
			if key := certs.Covering(records, host); key != "" && key != host {
				records[host] = entry.HostRecord{Version: noAuthority}
			}
		}
	}
}

// contradicts reports whether a line would verify a host's clients against another authority than its record names.
func contradicts(line haproxy.Certificate, asking certs.HostAuthorities) bool {
	if line.Authority == "" {
		return false
	}
	for host, authority := range asking {
		if authority != "" && authority != line.Authority && servesAnyOf(line, host) {
			return true
		}
	}
	return false
}

// checkAsking reports the hosts of a service, which may be nil, that lack the line that asks their clients, where
// only HAProxy still has the key that such a line needs.
func (p *planner) checkAsking(s *desired.Service) {
	set, o := p.desired.Certificates, p.observed
	if s == nil || set == nil || !s.Policies.Has(policy.ClientCA) {
		return
	}
	a, err := p.findAuthority(s.Policies[policy.ClientCA.Name].Value)
	if err != nil {
		return
	}
	for _, host := range s.ServerNames() {
		isCopyFor := func(use certs.Use) bool { return use.Covers(host) || o.HasDefault(use.Pair) }
		hasKey := set.Fallback != nil || set.Choice.Covers(host) || slices.ContainsFunc(p.desired.EarlierCertificates, isCopyFor)
		asks := func(line haproxy.Certificate) bool { return line.Authority == a.Name && servesAnyOf(line, host) }
		if !hasKey && set.MayCover(host, o.Certificates) && !slices.ContainsFunc(o.Certificates, asks) {
			p.report(s.Name, app.Problemf(s.App, app.NoCertificate,
				"%s cannot ask for client certificates, as --cert-dir has no good file for that name: fix its file, or add one", host))
		}
	}
}

// servesAnyOf reports whether a line's hosts have a name in common with a host or a wildcard.
func servesAnyOf(line haproxy.Certificate, host string) bool {
	return slices.ContainsFunc(line.Hosts, func(own string) bool { return certs.Overlap(own, host) })
}

// planRecords must follow the changes of the certificates.
func (p *planner) planRecords(wanted entry.HostRecords) {
	has := p.observed.HostRecords
	lineUnits := p.unitsOfAskingLines()
	if epoch := p.epochWith(wanted); epoch > p.epochWith(nil) {
		p.add(&Change{
			Operation: haproxy.Operation{Op: haproxy.OpSetRules, Route: "handshakes", Reason: "those under way may have met another authority"},
			Steps:     p.setStep(PhaseRetire, entry.EpochKey, strconv.Itoa(epoch)),
		})
	}
	// A host's record comes before that of its wildcard, which would otherwise speak for it. "*" sorts first.
	for _, host := range slices.Backward(hostsOf(has, wanted)) {
		if has[host] == wanted[host] {
			continue
		}
		c := p.recordChange(host, wanted)
		c.Successors = append(slices.Clip(lineUnits), haproxy.CertificateFile(cmp.Or(wanted.For(host).Authority, certs.AuthorityPrefix)))
		p.add(c)
	}
}

// unitsOfAskingLines returns all whose failure could leave the list with other authorities than the plan has.
func (p *planner) unitsOfAskingLines() (units []string) {
	for _, c := range p.Changes {
		if c.Cert == nil || c.Cert.Authority == "" {
			continue
		}
		units = append(units, haproxy.CertificateFile(c.Certificate))
		if c.Op == haproxy.OpRemoveCertificate {
			units = append(units, c.Successors...)
		}
	}
	return units
}

// recordChange is for a host whose record differs.
func (p *planner) recordChange(host string, wanted entry.HostRecords) *Change {
	has, key := p.observed.HostRecords, entry.HostRecordKey(host)
	from, to := has.For(host), wanted.For(host)
	c := &Change{Operation: haproxy.Operation{Op: haproxy.OpSetRules, Route: "host " + host, Reason: "the authority that its clients are asked for differs"}}
	if from.Version != "" && to.Version != "" {
		during := entry.HostRecord{Version: from.Version.Or(to.Version), Authority: to.Authority, Since: from.Since}
		c.Steps = p.setStep(PhasePublish, key, during.ValueFor(host))
	}
	_, hasOwn := has[host]
	switch _, isWanted := wanted[host]; {
	case !isWanted:
		c.Op, c.Reason = haproxy.OpRemoveRules, "no app asks for its clients' certificates"
		c.Steps = append(c.Steps, Step{Phase: PhaseDestroy, Verb: haproxy.DeleteEntry, Key: key})
	case hasOwn || c.Steps != nil:
		c.Steps = append(c.Steps, Step{PhaseRetire, haproxy.SetEntry, key, to.ValueFor(host)})
	default:
		c.Steps = append(c.Steps, Step{PhaseRetire, haproxy.AddEntry, key, to.ValueFor(host)})
	}
	return c
}
