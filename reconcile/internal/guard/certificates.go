package guard

import (
	"fmt"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// minCertificates is the fewest whose removal can be a mass removal.
const minCertificates = 3

// judgeCertificates says why the certificates that have left their folder must stay, or is empty.
func (g *Guard) judgeCertificates(s *Situation) string {
	set := s.Desired.Certificates
	if set == nil || len(s.Scope) == 0 || s.Scope[0] != app.GlobalScope {
		return ""
	}
	if set.IsEmpty() {
		return "--cert-dir has no certificates, so removals are held. " + howToForce
	}
	has := make(map[string]bool, len(set.Certificates))
	for _, certificate := range set.Certificates {
		has[haproxy.CertificateFile(certificate.Name)] = true
	}
	files, gone := map[string]bool{}, 0
	for _, name := range plan.KnownCertificates(s.Observed, s.Past.Memory) {
		if file := haproxy.CertificateFile(name); !files[file] {
			files[file] = true
			if !has[file] && set.HasLost(name) {
				gone++
			}
		}
	}
	// A file that has only got another name comes back as a new one.
	for file := range has {
		if !files[file] {
			gone--
		}
	}
	if gone < minCertificates || float64(gone) <= g.Fraction*float64(len(files)) {
		return ""
	}
	return fmt.Sprintf("%d of %d certificates have left --cert-dir, so removals are held. %s", gone, len(files), howToForce)
}
