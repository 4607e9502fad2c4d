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
	p.report(globalScope, set.Problems...)
	switch {
	case !o.facts.endsTLS():
		p.report(globalScope, problemf("", CertificateUnsupported,
			"this configuration has no TLS listener of pacer's to take the certificates: start HAProxy from \"pacer config\" with --https-port, or drop --cert-dir"))
		return
	case !o.process.Can.Certificates:
		p.report(globalScope, problemf("", CertificateUnsupported,
			"this Data Plane API cannot change certificates: upgrade it to 3.2 or later, or use HAProxy's socket"))
		return
	}

	wanted, isHeld := set.Certificates, p.held[globalScope] != nil
	if isHeld {
		wanted = p.desired.departedCertificates
	}
	for i, certificate := range wanted {
		if !slices.Contains(o.certificates, certificate.Name) {
			p.add(&change{
				Operation:   Operation{Op: OpAddCertificate, Certificate: certificate.Name, Reason: "its file is new or has changed"},
				certificate: &wanted[i], steps: []step{{phase: phaseCreate, verb: AddCertificate}}, urgent: true,
			})
		}
	}
	names := slices.Clone(o.certificates)
	for _, certificate := range p.desired.departedCertificates {
		names = append(names, certificate.Name)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		isWanted := isHeld || findCertificate(wanted, name).PEM != nil || slices.Contains(set.badFiles, certificateFile(name))
		if isWanted || !strings.HasPrefix(name, CertificatePrefix) {
			continue
		}
		c := &change{
			Operation:   Operation{Op: OpRemoveCertificate, Certificate: name, Reason: "its file is gone or has changed"},
			certificate: &Certificate{Name: name}, loss: lossCertificate,
		}
		if slices.Contains(o.certificates, name) {
			c.steps = []step{{phase: phaseUnroute, verb: DeleteCertificate}}
		}
		p.add(c)
	}
}

// certificateFile returns the part of a certificate's name that stays the same when it is renewed.
func certificateFile(name string) string {
	name = strings.TrimSuffix(name, ".pem")
	return name[:strings.LastIndexByte(name, '.')+1]
}

// findCertificate returns a certificate with no PEM if the list has none of this name.
func findCertificate(list []Certificate, name string) Certificate {
	if at := slices.IndexFunc(list, func(c Certificate) bool { return c.Name == name }); at >= 0 {
		return list[at]
	}
	return Certificate{Name: name}
}

func (s *CertificateSet) isEmpty() bool { return len(s.Certificates)+len(s.badFiles) == 0 }
