package plan

import (
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// planCertificates renews a certificate by adding the new one before it removes the old.
func (p *planner) planCertificates() {
	set, o := p.desired.Certificates, p.observed
	if set == nil {
		return
	}
	p.report(app.GlobalScope, set.Problems...)
	switch {
	case !o.Facts.EndsTLS():
		p.report(app.GlobalScope, app.Problemf("", app.CertificateUnsupported,
			"pacer has no TLS port in this configuration, so it cannot use the certificates: start HAProxy from \"pacer config\" with --https-port, or drop --cert-dir"))
		return
	case !o.Process.Can.Certificates:
		p.report(app.GlobalScope, app.Problemf("", app.CertificateUnsupported,
			"this Data Plane API cannot change certificates: upgrade it to 3.2 or later, or use HAProxy's socket"))
		return
	}

	records := p.wantedRecords()
	asking := records.Authorities()
	kept := p.keptCertificates()
	isKept := func(name string) bool {
		return slices.ContainsFunc(kept, func(use certs.Use) bool { return use.Has(name) })
	}
	wanted := set.Keeping(kept, o.HasDefault).Lines(asking)
	// A new HAProxy process gets the held ones back.
	for _, certificate := range p.Memory[app.GlobalScope].Certificates {
		asksAsBefore := certificate.Authority == "" || o.Authorities[certificate.Authority] > 0 && !contradicts(certificate, asking)
		if p.isHeldCertificate(certificate.Name) && !isKept(certificate.Name) && asksAsBefore {
			wanted = append(wanted, certificate)
		}
	}
	for i := range wanted {
		p.addCertificate(&wanted[i])
	}
	p.planDefaultCertificate(set)
	for _, name := range KnownCertificates(o, p.Memory) {
		if haproxy.FindCertificate(wanted, name).PEM == nil {
			line := haproxy.FindCertificate(o.Certificates, name)
			replacing := p.replacing(name)
			p.removeCertificate(line, isKept(name) || contradicts(line, asking) || replacing != nil, replacing)
		}
	}
	p.planRecords(records)
}

// keptCertificates returns the last good copies and the held certificates, as far as pacer has read their files.
func (p *planner) keptCertificates() (kept []certs.Use) {
	set := p.desired.Certificates
	for _, use := range p.desired.EarlierCertificates {
		isLastCopy, problems := set.KeepsLastCopy(use.Name)
		isLastDefault := set.DefaultFile != "" && set.Fallback == nil && p.observed.HasDefault(use.Pair)
		isNeeded := (isLastCopy || isLastDefault) && set.Choice.Replacing(use) == nil
		if (isNeeded || p.isHeldCertificate(use.Name)) && p.observed.HasLineOf(use) {
			p.report(app.GlobalScope, problems...)
			kept = append(kept, use)
		}
	}
	return kept
}

// replacing returns the units of the files that take the place of a line of a last good copy, if there are any.
func (p *planner) replacing(line string) []string {
	name := certs.UseName(line)
	at := slices.IndexFunc(p.desired.EarlierCertificates, func(use certs.Use) bool { return use.Name == name })
	if at < 0 {
		return nil
	}
	if isLastCopy, _ := p.desired.Certificates.KeepsLastCopy(line); !isLastCopy {
		return nil
	}
	return p.desired.Certificates.Choice.Replacing(p.desired.EarlierCertificates[at])
}

func (p *planner) isHeldCertificate(name string) bool {
	return p.Held[app.GlobalScope] != nil && p.desired.Certificates.HasLost(name)
}

// addCertificate plans nothing for one that HAProxy has.
func (p *planner) addCertificate(certificate *haproxy.Certificate) {
	if p.observed.HasCertificate(certificate.Name) {
		return
	}
	c := &Change{
		Operation: haproxy.Operation{Op: haproxy.OpAddCertificate, Certificate: certificate.Name, Reason: "its file or its hosts have changed, or it is new"},
		Cert:      certificate, Steps: []Step{{Phase: PhaseCreate, Verb: haproxy.AddCertificate}}, Urgent: true,
	}
	if certificate.Authority != "" {
		c.Steps[0].Phase, c.Successors = PhaseRoute, []string{app.GlobalScope, haproxy.CertificateFile(certificate.Authority)}
	}
	p.add(c)
}

// removeCertificate plans nothing for one that is held, or is the last good copy of its file, unless its line is outdated.
func (p *planner) removeCertificate(line haproxy.Certificate, isOutdated bool, replacing []string) {
	set, name := p.desired.Certificates, line.Name
	isLastCopy, problems := set.KeepsLastCopy(name)
	p.report(app.GlobalScope, problems...)
	if !isOutdated && (isLastCopy || p.isHeldCertificate(name)) {
		return
	}
	c := &Change{
		Operation: haproxy.Operation{Op: haproxy.OpRemoveCertificate, Certificate: name, Reason: "its file is gone, has changed or has been replaced"},
		Cert:      &line, Successors: slices.Concat(set.Choice.Successors(haproxy.CertificateFile(name)), replacing),
	}
	if set.HasLost(name) && !isOutdated {
		c.Loss = LossCertificate
	}
	if p.observed.HasCertificate(name) {
		c.Steps = []Step{{Phase: PhaseUnroute, Verb: haproxy.DeleteCertificate}}
	}
	p.add(c)
}

// removedCertificates returns the names of those that the changes so far remove.
func (p *planner) removedCertificates() map[string]bool {
	names := map[string]bool{}
	for _, c := range p.Changes {
		if c.Op == haproxy.OpRemoveCertificate {
			names[c.Certificate] = true
		}
	}
	return names
}

// KnownCertificates names pacer's certificates that HAProxy has, or that their folder had, in order.
func KnownCertificates(o *observed.State, m memory.Memory) []string {
	var names []string
	for _, certificate := range slices.Concat(o.Certificates, m[app.GlobalScope].Certificates) {
		names = append(names, certificate.Name)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, certs.Prefix) })
	slices.Sort(names)
	return slices.Compact(names)
}

// planDefaultCertificate renews it in place. A map entry says which version HAProxy has. The entry is
// absent during the change, so that it is never wrong, wherever pacer is killed.
func (p *planner) planDefaultCertificate(set *desired.CertificateSet) {
	switch hasOne := p.observed.Facts.HasDefaultCert || !p.observed.IsRunning() && set.DefaultFile != ""; {
	case set.Unread:
	case !hasOne && set.DefaultFile != "":
		p.report(app.GlobalScope, app.Problemf("", app.CertificateUnsupported,
			"HAProxy was started without a default certificate: %s", app.HowToUpdate("--cert-dir CERTS --default-cert NAME")))
	case hasOne && set.DefaultFile == "":
		p.report(app.GlobalScope, app.Problemf("", app.CertificateUnsupported,
			`HAProxy has a default certificate that will not be renewed: give this command the --default-cert that "pacer config" got`))
	case set.Fallback != nil && !p.observed.HasDefault(set.Fallback):
		certificate := set.DefaultCertificate()
		p.add(&Change{
			Operation: haproxy.Operation{Op: haproxy.OpAddCertificate, Certificate: certificate.Name, Reason: "the file of the default certificate has changed"},
			Cert:      &certificate, Urgent: true,
			Steps: append(p.deleteStep(PhaseClaim, entry.DefaultCertificateKey),
				Step{Phase: PhaseCreate, Verb: haproxy.AddCertificate}, Step{PhaseRules, haproxy.AddEntry, entry.DefaultCertificateKey, set.Fallback.Digest}),
		})
	}
}

// checkCertified reports the hosts of a service that redirect to HTTPS or need it, where no certificate awaits
// their clients. The service may be nil.
func (p *planner) checkCertified(s *desired.Service) {
	set, o := p.desired.Certificates, p.observed
	switch {
	case s == nil || !s.Policies.Has(policy.HTTPSRedirect) && !s.Policies.Has(policy.ClientCA) || o.Facts == nil || o.Facts.HTTPSPort == 0:
		return
	case o.Facts.Outer == entry.OuterHeaders || o.Facts.Outer != "" && set == nil:
		return // The outer balancer may have the certificate.
	case set == nil && (len(o.Certificates) > 0 || !o.IsRunning() || !o.Process.Can.Certificates), set != nil && set.IsEmpty() && len(o.Certificates) > 0:
		return // pacer does not know the names of what HAProxy has, or there is no HAProxy yet.
	}
	needs := "redirects to HTTPS"
	if !s.Policies.Has(policy.HTTPSRedirect) {
		needs = "asks for client certificates"
	}
	for _, r := range s.Routes {
		namesHost := r.IsByHost() && !r.IsByHostPart() && r.Kind() != route.OnEveryHost
		if !namesHost || r.TLS || r.OnlyGuards {
			continue
		}
		host, _, _ := strings.Cut(r.Host(), ":")
		if host != route.AnyHost && (set == nil || !set.MayCover(host, o.Certificates)) {
			p.report(s.Name, app.Problemf(s.App, app.NoCertificate,
				"%s %s, but no certificate has that name: put one in --cert-dir", host, needs))
		}
	}
}
