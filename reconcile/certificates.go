package reconcile

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/observed"
)

// CertificateSet is the content of a folder of certificates.
type CertificateSet struct {
	// Certificates leaves out those that others have replaced for all of their names.
	Certificates []haproxy.Certificate
	Problems     []app.Problem

	folder certs.Folder
	choice certs.Choice
	// defaultFile is the file that should serve when no name matches, and fallback is its pair, if it is good.
	defaultFile string
	fallback    *certs.Pair
	// refused says, by digest, why HAProxy does not take a pair.
	refused map[string]string
	// unread is set if the folder itself could not be read.
	unread bool
}

const (
	keepsLastCopy = "the last good copy, if any, keeps serving until the file is fixed"
	dateLayout    = "2006-01-02 15:04 MST"
)

// newCertificateSet chooses among the pairs that are not refused.
func newCertificateSet(folder certs.Folder, defaultFile string, refused map[string]string) *CertificateSet {
	s := &CertificateSet{Certificates: []haproxy.Certificate{}, folder: folder, defaultFile: defaultFile, refused: refused}
	s.choice = certs.Choose(slices.DeleteFunc(slices.Clone(folder.Pairs), func(p *certs.Pair) bool { return refused[p.Digest] != "" }))
	if defaultFile != "" {
		if s.fallback = folder.Find(defaultFile); s.fallback == nil {
			s.report(app.BadCertificate, "--default-cert %q is not a good certificate in --cert-dir: check the name; %s", defaultFile, keepsLastCopy)
		} else if refused[s.fallback.Digest] != "" {
			s.fallback = nil
		}
	}
	for _, use := range s.choice.Uses {
		if use.Name != "" {
			s.Certificates = append(s.Certificates, haproxy.Certificate{Name: use.Name, PEM: use.PEM, Hosts: use.Filter})
		}
		if use.Name != "" || use.Pair == s.fallback {
			s.reportValidity(use)
		}
	}
	for _, pair := range folder.Pairs {
		if reason := refused[pair.Digest]; reason != "" {
			s.report(app.BadCertificate, "%q: %s; %s", pair.File, reason, keepsLastCopy)
		}
	}
	for _, file := range folder.Skipped {
		if !file.IsHarmless || s.isEmpty() {
			s.Problems = append(s.Problems, skippedProblem(file))
		}
	}
	if s.isEmpty() && len(folder.Skipped) == 0 {
		s.report(app.BadCertificate, "%q has no certificate: put a *.pem, *.crt or *.cer file with its key there, or check --cert-dir and its mount", folder.Dir)
	}
	return s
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

// without returns the set as it is once HAProxy has refused the certificate of some name.
func (s *CertificateSet) without(name string, reason error) *CertificateSet {
	for _, use := range s.choice.Uses {
		if use.Name == name || name == certs.DefaultName && use.Pair == s.fallback {
			refused := maps.Clone(s.refused)
			lazy.Set(&refused, use.Digest, reason.Error())
			return newCertificateSet(s.folder, s.defaultFile, refused)
		}
	}
	return s
}

// after returns the set with the refusals of the last one, which may be nil, for the files that are unchanged.
func (s *CertificateSet) after(last *CertificateSet) *CertificateSet {
	var refused map[string]string
	for _, pair := range s.folder.Pairs {
		if last != nil && last.refused[pair.Digest] != "" {
			lazy.Set(&refused, pair.Digest, last.refused[pair.Digest])
		}
	}
	if refused == nil {
		return s
	}
	return newCertificateSet(s.folder, s.defaultFile, refused)
}

// forNewProcess forgets the refusals, since a new HAProxy may have other limits. The set may be nil.
func (s *CertificateSet) forNewProcess() *CertificateSet {
	if s == nil || len(s.refused) == 0 {
		return s
	}
	return newCertificateSet(s.folder, s.defaultFile, nil)
}

func (s *CertificateSet) isEmpty() bool { return len(s.folder.Pairs) == 0 }

// mayCover reports whether an HAProxy with the loaded certificates may have one for a host. That
// includes the last good copy of a file that has since been refused, or whose names cannot be read.
func (s *CertificateSet) mayCover(host string, loaded []string) bool {
	hasCopy := func(prefix string) bool {
		return slices.ContainsFunc(loaded, func(name string) bool { return strings.HasPrefix(name, prefix) })
	}
	return s.choice.Covers(host) ||
		slices.ContainsFunc(s.folder.Pairs, func(p *certs.Pair) bool { return s.refused[p.Digest] != "" && p.Covers(host) && hasCopy(p.Prefix()) }) ||
		slices.ContainsFunc(s.folder.Skipped, func(file certs.Skipped) bool { return hasCopy(file.Prefix) })
}

// CertificateView is a certificate of the folder as one HAProxy serves it.
type CertificateView struct {
	// File is the path of its chain within the folder.
	File  string   `json:"file"`
	Names []string `json:"names"`
	// KeyType is "RSA", "ECDSA" or a rarer one.
	KeyType  string    `json:"keyType"`
	NotAfter time.Time `json:"notAfter"`
	// RenewBy is when it begins to count as expiring.
	RenewBy time.Time `json:"renewBy"`
	// Default is set if it is for clients that ask for no name, or for an unknown one.
	Default bool `json:"default"`
	// State is "served", "pending" while HAProxy does not have it, "replaced" if others serve all of
	// its names, or "refused".
	State string `json:"state"`
	// Reason says which files have replaced it, even for some names, or why HAProxy refuses it or may.
	Reason string `json:"reason,omitempty"`
}

// describeCertificates lists those of a set, the first to expire first. Both the set and o may be nil.
func describeCertificates(s *CertificateSet, o *observed.State) []CertificateView {
	views := []CertificateView{}
	if s == nil {
		return views
	}
	loaded := map[string]bool{}
	for i := 0; o != nil && i < len(o.Certificates); i++ {
		loaded[o.Certificates[i]] = true
	}
	view := func(p *certs.Pair, state, reason string) {
		views = append(views, CertificateView{
			File: p.File, Names: append([]string{}, p.Names...), KeyType: p.KeyType, NotAfter: p.NotAfter, RenewBy: p.RenewBy(),
			Default: p == s.fallback, State: state, Reason: reason,
		})
	}
	for _, use := range s.choice.Uses {
		var rivals []string
		for _, rival := range use.Rivals {
			rivals = append(rivals, rival.File)
		}
		reason := "clients get " + strings.Join(rivals, ", ")
		if rivals == nil {
			reason = ""
		} else if use.Hosts != nil {
			reason += ", except for " + strings.Join(use.Hosts, ", ")
		}
		switch {
		case use.Name == "" && use.Pair != s.fallback:
			view(use.Pair, "replaced", reason)
		case use.Name != "" && !loaded[use.Name], use.Pair == s.fallback && !o.HasDefault(s.fallback):
			view(use.Pair, "pending", cmp.Or(use.Doubt, reason))
		default:
			view(use.Pair, "served", reason)
		}
	}
	for _, pair := range s.folder.Pairs {
		if reason := s.refused[pair.Digest]; reason != "" {
			view(pair, "refused", reason)
		}
	}
	slices.SortStableFunc(views, func(a, b CertificateView) int { return a.NotAfter.Compare(b.NotAfter) })
	return views
}

func (s *CertificateSet) defaultCertificate() haproxy.Certificate {
	return haproxy.Certificate{Name: certs.DefaultName, PEM: s.fallback.PEM}
}
