package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/policy"
)

// An authority's name in HAProxy follows its content. So a renewal adds one, and replaces the servers and the lines
// of the certificate list that name the last.

// planAuthorities gives HAProxy all the good ones of the folder, before anything that names one. It must follow
// [planner.planCertificates].
func (p *planner) planAuthorities() {
	if p.desired.Authorities == nil || !p.observed.Process.Can.Certificates {
		return
	}
	isWanted := map[string]bool{}
	for _, a := range p.desired.Authorities.All() {
		if a.Err != nil || !p.fits(a) {
			continue
		}
		isWanted[a.Name] = true
		if p.observed.Authorities[a.Name] == 0 {
			p.add(&Change{
				Operation: haproxy.Operation{Op: haproxy.OpAddAuthority, Certificate: a.Name, Reason: "its file is new or has changed"},
				Cert:      &haproxy.Certificate{Name: a.Name, PEM: a.PEM}, Steps: []Step{{Phase: PhaseClaim, Verb: haproxy.AddAuthority}}, Urgent: true,
			})
		}
	}
	// One that a line still names goes with a later pass, as HAProxy would refuse.
	isRemoved := p.removedCertificates()
	for _, line := range p.observed.Certificates {
		if line.Authority != "" && !isRemoved[line.Name] {
			isWanted[line.Authority] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.observed.Authorities)) {
		if strings.HasPrefix(name, certs.AuthorityPrefix) && !isWanted[name] {
			p.add(&Change{
				Operation: haproxy.Operation{Op: haproxy.OpRemoveAuthority, Certificate: name, Reason: "its file is gone or has changed"},
				Cert:      &haproxy.Certificate{Name: name}, Steps: []Step{{Phase: PhaseRelease, Verb: haproxy.DeleteAuthority}},
			})
		}
	}
}

func (p *planner) fits(a *certs.Authority) bool {
	return !a.IsLong() || p.observed.Process.Can.LongAuthorities
}

// findAuthority returns the one that an app names, if HAProxy can be given it.
func (p *planner) findAuthority(file string) (*certs.Authority, error) {
	a, err := p.desired.Authorities.Find(file)
	switch {
	case err != nil:
		return nil, err
	case !p.observed.Process.Can.Certificates:
		return nil, fmt.Errorf("this Data Plane API cannot give HAProxy %q: upgrade it to 3.2 or later, or use HAProxy's socket", a.File)
	case !p.fits(a):
		return nil, fmt.Errorf("%q has over %d bytes of certificates: keep only those that the app needs, or use the socket of HAProxy 2.8 or later", a.File, certs.MaxPEM)
	default:
		return a, nil
	}
}

// authorityOf returns HAProxy's name for a task's authority. It is empty if the task has none, or a bad one.
func (p *planner) authorityOf(settings *app.TaskSettings) string {
	if settings.Options.Identity.Authority == "" {
		return ""
	}
	a, err := p.findAuthority(settings.Options.Identity.Authority)
	if err != nil {
		return ""
	}
	return a.Name
}

// lacksAuthority reports whether a task is to be verified, and cannot be.
func (p *planner) lacksAuthority(settings *app.TaskSettings) bool {
	return settings.Options.Identity.Authority != "" && p.authorityOf(settings) == ""
}

// lacksTaskAuthority is the same for a service's definition and its live tasks.
func (p *planner) lacksTaskAuthority(s *desired.Service) bool {
	for settings := range s.LiveSettings {
		file := settings.Options.Identity.Authority
		if file == "" {
			continue
		}
		if _, err := p.findAuthority(file); err != nil {
			p.report(s.Name, app.Problemf(s.App, app.BadAuthority, "%s is not served, because its tasks cannot be verified: %v", s.Name, err))
			return true
		}
	}
	return false
}

// checkExpiry reports the authorities of a service, which may be nil, whose last root is near its end or past it.
func (p *planner) checkExpiry(s *desired.Service) {
	if s == nil {
		return
	}
	for _, file := range []string{s.Policies[policy.ClientCA.Name].Value, s.Options.Identity.Authority} {
		if file == "" {
			continue
		}
		a, err := p.findAuthority(file)
		if err != nil || a.NotAfter.IsZero() {
			continue
		}
		const remedy = "add its successor to that file of --ca-dir"
		switch validity, date := a.ValidityAt(p.Now), a.NotAfter.Format(time.DateOnly); validity {
		case certs.Expired:
			p.report(s.Name, app.Problemf(s.App, app.CertificateExpired, "the authority %q expired on %s, so %s can verify nobody: %s", a.File, date, s.Name, remedy))
		case certs.Expiring:
			p.report(s.Name, app.Problemf(s.App, app.CertificateExpiring, "the authority %q of %s expires on %s: %s", a.File, s.Name, date, remedy))
		case certs.Early, certs.Valid:
		}
	}
}
