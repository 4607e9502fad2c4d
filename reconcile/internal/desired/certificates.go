package desired

import (
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// CertificateSet is the content of a folder of certificates.
type CertificateSet struct {
	// Certificates are the [CertificateSet.Lines] for as long as no host asks for a client certificate.
	Certificates []haproxy.Certificate
	Problems     []app.Problem

	Folder certs.Folder
	Choice certs.Choice
	// DefaultFile is the file that should serve when no name matches, and fallback is its pair, if it is good.
	DefaultFile string
	Fallback    *certs.Pair
	// Refused says, by digest, why HAProxy does not take a pair.
	Refused map[string]string
	// Unread is set if the folder itself could not be read.
	Unread bool
}

const (
	keepsLastCopy = "the last good copy, if any, keeps serving until the file is fixed"
	dateLayout    = "2006-01-02 15:04 MST"
)

// NewCertificateSet chooses among the pairs that are not refused.
func NewCertificateSet(folder certs.Folder, defaultFile string, refused map[string]string) *CertificateSet {
	s := &CertificateSet{Folder: folder, DefaultFile: defaultFile, Refused: refused}
	s.Choice = certs.Choose(slices.DeleteFunc(slices.Clone(folder.Pairs), func(p *certs.Pair) bool { return refused[p.Digest] != "" }))
	if defaultFile != "" {
		s.Fallback = folder.Find(defaultFile)
		if s.Fallback == nil {
			s.report(app.BadCertificate, "--default-cert %q is not a good certificate in --cert-dir: check the name; %s", defaultFile, keepsLastCopy)
		} else if refused[s.Fallback.Digest] != "" {
			s.Fallback = nil
		}
	}
	s.Certificates = s.Lines(nil)
	for _, use := range s.Choice.Uses {
		if use.Name != "" || use.Pair == s.Fallback {
			s.reportValidity(use)
		}
	}
	for _, pair := range folder.Pairs {
		if reason := refused[pair.Digest]; reason != "" {
			s.report(app.BadCertificate, "%q: %s; %s", pair.File, reason, keepsLastCopy)
		}
	}
	for _, file := range folder.Skipped {
		if !file.IsHarmless || s.IsEmpty() {
			s.Problems = append(s.Problems, skippedProblem(file))
		}
	}
	if folder.IsMissing {
		s.report(app.BadCertificate, "%q does not exist: get the first certificate, or check --cert-dir and its mount", folder.Dir)
	} else if s.IsEmpty() && len(folder.Skipped) == 0 {
		s.report(app.BadCertificate, "%q has no certificate: put a *.pem, *.crt or *.cer file with its key there, or check --cert-dir and its mount", folder.Dir)
	}
	return s
}

// Lines returns what HAProxy's list should have. It leaves out the pairs that others have replaced for all of their names.
func (s *CertificateSet) Lines(asking certs.HostAuthorities) []haproxy.Certificate {
	all, byPair := []haproxy.Certificate{}, s.Choice.Lines(asking, s.Fallback)
	for _, use := range s.Choice.Uses {
		for _, line := range byPair[use.Pair] {
			all = append(all, haproxy.Certificate{Name: line.Name, PEM: use.PEM, Hosts: line.Filter, Authority: line.Authority})
		}
	}
	return all
}

// Keeping returns a set whose lines include those of some last good copies. One of them may be HAProxy's default certificate.
func (s *CertificateSet) Keeping(copies []certs.Use, isDefault func(*certs.Pair) bool) *CertificateSet {
	keeping := *s
	keeping.Choice = s.Choice.With(copies)
	for _, use := range copies {
		if s.Fallback == nil && isDefault(use.Pair) {
			keeping.Fallback = use.Pair
		}
	}
	return &keeping
}

// PutCertificates takes in a new set. Of the earlier certificates it keeps those that the set lacks and HAProxy may have.
func (d *State) PutCertificates(set *CertificateSet, mayBeLoaded func(certs.Use) bool) {
	last := d.Certificates
	d.Certificates = set.After(last)
	if last == nil {
		return
	}
	isCurrent := map[string]bool{}
	for _, use := range d.Certificates.Choice.Uses {
		isCurrent[use.Name] = true
	}
	earlier := order.Union(slices.Clone(last.Choice.Uses), d.EarlierCertificates, func(use certs.Use) string { return use.Name })
	d.EarlierCertificates = slices.DeleteFunc(earlier, func(use certs.Use) bool { return use.Name == "" || isCurrent[use.Name] || !mayBeLoaded(use) })
}

// LinesWithoutPair returns pacer's lines that come from no good file, and from no earlier certificate, by their [certs.UseName].
func (d *State) LinesWithoutPair(lines []haproxy.Certificate) map[string][]haproxy.Certificate {
	isGoodFile := map[string]bool{}
	for _, certificate := range d.Certificates.Certificates {
		isGoodFile[haproxy.CertificateFile(certificate.Name)] = true
	}
	byUse := map[string][]haproxy.Certificate{}
	for _, line := range lines {
		if strings.HasPrefix(line.Name, certs.Prefix) && !isGoodFile[haproxy.CertificateFile(line.Name)] {
			use := certs.UseName(line.Name)
			byUse[use] = append(byUse[use], line)
		}
	}
	for _, use := range d.EarlierCertificates {
		delete(byUse, use.Name)
	}
	return byUse
}

func skippedProblem(file certs.Skipped) app.Problem {
	return app.Problemf("", app.BadCertificate, "%q: %s; %s", file.File, file.Reason, keepsLastCopy)
}

func (s *CertificateSet) report(code app.Code, format string, args ...any) {
	s.Problems = append(s.Problems, app.Problemf("", code, format, args...))
}

func (s *CertificateSet) reportValidity(use certs.Use) {
	subject, hosts := use.File, use.Hosts
	if hosts == nil {
		hosts = use.Names
	}
	names := strings.Join(hosts[:min(len(hosts), 3)], ", ")
	if len(hosts) == 0 {
		names = "no host name"
	} else if len(hosts) > 3 {
		names += " and more"
	}
	switch use.Validity {
	case certs.Expired:
		s.report(app.CertificateExpired, "%q, for %s, expired on %s: renew it, or remove the file", subject, names, use.NotAfter.Format(dateLayout))
	case certs.Expiring:
		s.report(app.CertificateExpiring, "%q, for %s, expires on %s: renew it", subject, names, use.NotAfter.Format(dateLayout))
	case certs.Early:
		s.report(app.BadCertificate, "%q, for %s, is not valid before %s: check this machine's clock, or wait", subject, names, use.NotBefore.Format(dateLayout))
	case certs.Valid:
	}
}

// Without returns the set as it is once HAProxy has refused the certificate of some name.
func (s *CertificateSet) Without(name string, reason error) *CertificateSet {
	for _, use := range s.Choice.Uses {
		if use.Has(name) || name == certs.DefaultName && use.Pair == s.Fallback {
			refused := maps.Clone(s.Refused)
			lazy.Set(&refused, use.Digest, reason.Error())
			return NewCertificateSet(s.Folder, s.DefaultFile, refused)
		}
	}
	return s
}

// After returns the set with the refusals of the last one, which may be nil, for the files that are unchanged.
func (s *CertificateSet) After(last *CertificateSet) *CertificateSet {
	var refused map[string]string
	for _, pair := range s.Folder.Pairs {
		if last != nil && last.Refused[pair.Digest] != "" {
			lazy.Set(&refused, pair.Digest, last.Refused[pair.Digest])
		}
	}
	if refused == nil {
		return s
	}
	return NewCertificateSet(s.Folder, s.DefaultFile, refused)
}

// ForNewProcess forgets the refusals, since a new HAProxy may have other limits. The set may be nil.
func (s *CertificateSet) ForNewProcess() *CertificateSet {
	if s == nil || len(s.Refused) == 0 {
		return s
	}
	return NewCertificateSet(s.Folder, s.DefaultFile, nil)
}

// IsEmpty reports whether the folder has no good certificate.
func (s *CertificateSet) IsEmpty() bool { return len(s.Folder.Pairs) == 0 }

// MayCover reports whether an HAProxy with the loaded certificates may have one for a host. That
// includes the last good copy of a file that has since been refused, or whose names cannot be read.
func (s *CertificateSet) MayCover(host string, loaded []haproxy.Certificate) bool {
	hasCopy := func(prefix string) bool {
		return slices.ContainsFunc(loaded, func(c haproxy.Certificate) bool { return strings.HasPrefix(c.Name, prefix) })
	}
	return s.Choice.Covers(host) ||
		slices.ContainsFunc(s.Folder.Pairs, func(p *certs.Pair) bool { return s.Refused[p.Digest] != "" && p.Covers(host) && hasCopy(p.Prefix()) }) ||
		slices.ContainsFunc(s.Folder.Skipped, func(file certs.Skipped) bool { return hasCopy(file.Prefix) })
}

// DefaultCertificate returns the Fallback, which must be set, under its name in HAProxy.
func (s *CertificateSet) DefaultCertificate() haproxy.Certificate {
	return haproxy.Certificate{Name: certs.DefaultName, PEM: s.Fallback.PEM}
}

// HasLost reports whether the set has neither a version of a certificate's file, nor another in its place.
func (s *CertificateSet) HasLost(name string) bool {
	file := haproxy.CertificateFile(name)
	hasFile := slices.ContainsFunc(s.Certificates, func(c haproxy.Certificate) bool { return strings.HasPrefix(c.Name, file) })
	return !hasFile && len(s.Choice.Successors(file)) == 0
}

// KeepsLastCopy reports whether a certificate came from a file that is now bad. It also returns that file's
// problem, in case it would pass for a harmless one. What an empty folder leaves is for the guard to hold.
func (s *CertificateSet) KeepsLastCopy(name string) (bool, []app.Problem) {
	for _, pair := range s.Folder.Pairs {
		// A file that gives a pair decides, since an unreadable subfolder's prefix may fit its names too.
		if strings.HasPrefix(name, pair.Prefix()) {
			return s.Refused[pair.Digest] != "", nil
		}
	}
	for _, file := range s.Folder.Skipped {
		if strings.HasPrefix(name, file.Prefix) {
			return true, []app.Problem{skippedProblem(file)}
		}
	}
	return false, nil
}
