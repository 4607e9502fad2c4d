package reconcile

import (
	"slices"
	"strings"
)

// planCertificates renews a certificate by adding the new one before it removes the old.
func (p *planner) planCertificates() {
	set, o := p.desired.certificates, p.observed
	if set == nil {
		return
	}
	p.report(certificateScope, set.Problems...)
	switch {
	case !o.facts.endsTLS():
		p.report(certificateScope, problemf("", CertificateUnsupported,
			"this configuration has no TLS listener of pacer's to take the certificates: start HAProxy from \"pacer config\" with --https-port, or drop --cert-dir"))
		return
	case !o.process.Can.Certificates:
		p.report(certificateScope, problemf("", CertificateUnsupported,
			"this Data Plane API cannot change certificates: upgrade it to 3.2 or later, or use HAProxy's socket"))
		return
	}

	for i, certificate := range set.Certificates {
		if !slices.Contains(o.certificates, certificate.Name) {
			p.add(&change{
				Operation:   Operation{Op: OpAddCertificate, Certificate: certificate.Name, Reason: "its file is new or has changed"},
				certificate: &set.Certificates[i], steps: []step{{phase: phaseCreate, verb: AddCertificate}}, urgent: true,
			})
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(o.certificates))) {
		if strings.HasPrefix(name, CertificatePrefix) && set.named(name).PEM == nil && !set.spares(name) {
			p.add(&change{
				Operation:   Operation{Op: OpRemoveCertificate, Certificate: name, Reason: "its file is gone or has changed"},
				certificate: &Certificate{Name: name}, steps: []step{{phase: phaseUnroute, verb: DeleteCertificate}},
			})
		}
	}
}
