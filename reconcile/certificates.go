package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/observed"
)

// readCertificates reads the certificates in dir and in its subfolders. A bad file is a problem, and spoils
// no other. It returns a set even with an error, which is then its problem.
func readCertificates(dir, defaultFile string) (*desired.CertificateSet, error) {
	folder, err := certs.Read(dir, time.Now())
	remedy := "check --cert-dir"
	switch {
	case err == nil:
		return desired.NewCertificateSet(folder, defaultFile, nil), nil
	case errors.Is(err, fs.ErrNotExist):
		// certbot makes its folder only once it has passed a challenge, for which plain HTTP must be served.
		return desired.NewCertificateSet(certs.Folder{Dir: dir, IsMissing: true}, defaultFile, nil), nil
	case errors.Is(err, fs.ErrPermission):
		remedy = certs.HowToRead
	}
	err = fmt.Errorf("reading certificates: %w: %s", err, remedy)
	return &desired.CertificateSet{Problems: []app.Problem{{Code: app.BadCertificate, Message: err.Error()}}, Unread: true}, err
}

// StartingCertificates reads a folder for a configuration that HAProxy is to start from. It
// leaves out those that HAProxy may refuse, as one would keep it from starting. If defaultFile is set,
// the default certificate is among the result.
func StartingCertificates(dir, defaultFile string) ([]haproxy.Certificate, []app.Problem, error) {
	set, err := readCertificates(dir, "")
	if err != nil {
		return nil, nil, err
	}
	doubts := map[string]string{}
	for _, pair := range set.Folder.Pairs {
		if pair.Doubt != "" {
			doubts[pair.Digest] = pair.Doubt + `, so it is left for "pacer run" to offer to the running HAProxy`
		}
	}
	set = desired.NewCertificateSet(set.Folder, defaultFile, doubts)
	if defaultFile == "" {
		return set.Certificates, set.Problems, nil
	}
	if set.Fallback != nil {
		return append(set.Certificates, set.DefaultCertificate()), set.Problems, nil
	}
	reason := "there is no such certificate in " + dir
	if pair := set.Folder.Find(defaultFile); pair != nil {
		reason = pair.Doubt + ", so HAProxy might not start"
	} else if at := slices.IndexFunc(set.Folder.Skipped, func(s certs.Skipped) bool { return s.File == defaultFile }); at >= 0 {
		reason = set.Folder.Skipped[at].Reason
	}
	return nil, nil, fmt.Errorf("--default-cert %q: %s; name a good file of --cert-dir", defaultFile, reason)
}

// readLastCopies takes from HAProxy's folder the certificates that an earlier pacer gave it, and whose files are now
// bad or gone. HAProxy never gives a key back, and a change of authority needs that for the new line.
func (w *worker) readLastCopies(o *observed.State) {
	if w.saver == nil || w.desired.Certificates == nil {
		return
	}
	var copies []certs.Use
	for name, lines := range w.desired.LinesWithoutPair(o.Certificates) {
		text := w.saver.mirror.ReadCertificate(&newDraft(o).Snapshot, lines[0].Name)
		var filters [][]string
		for _, line := range lines {
			filters = append(filters, line.Hosts)
		}
		if use, isPair := certs.UseOfCopy(name, text, filters, time.Now()); isPair {
			copies = append(copies, use)
		}
	}
	slices.SortFunc(copies, func(a, b certs.Use) int { return cmp.Compare(a.Name, b.Name) })
	w.locked(func() { w.desired.EarlierCertificates = slices.Concat(w.desired.EarlierCertificates, copies) })
}

// withLastCopies returns the folder's certificates, with the earlier ones that HAProxy still has. The state may be nil.
func (w *worker) withLastCopies(o *observed.State) *desired.CertificateSet {
	isGone := func(use certs.Use) bool { return o == nil || !o.HasLineOf(use) }
	copies := slices.DeleteFunc(slices.Clone(w.desired.EarlierCertificates), isGone)
	return w.desired.Certificates.Keeping(copies, o.HasDefault)
}

// CheckAuthorities returns a problem for each file of a folder that no app could use.
func CheckAuthorities(dir string) (problems []app.Problem) {
	authorities := certs.ReadAuthorities(dir)
	for _, a := range authorities.All() {
		if _, err := authorities.Find(a.File); err != nil {
			problems = append(problems, app.Problem{Code: app.BadAuthority, Message: err.Error()})
		}
	}
	if authorities.All() == nil {
		return []app.Problem{app.Problemf("", app.BadAuthority, "%q has no *.pem, *.crt or *.cer file that pacer can read: check --ca-dir and its mount", dir)}
	}
	return problems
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

// describeCertificates lists those of the folder, the first to expire first. The state may be nil.
func (w *worker) describeCertificates(o *observed.State) []CertificateView {
	s, views := w.desired.Certificates, []CertificateView{}
	if s == nil {
		return views
	}
	loaded := map[string]bool{}
	for i := 0; o != nil && i < len(o.Certificates); i++ {
		loaded[o.Certificates[i].Name] = true
	}
	lines := w.withLastCopies(o).Choice.Lines(o.HostAuthorities(), s.Fallback)
	isPending := func(line certs.Line) bool { return !loaded[line.Name] }
	view := func(p *certs.Pair, state, reason string) {
		views = append(views, CertificateView{
			File: p.File, Names: append([]string{}, p.Names...), KeyType: p.KeyType, NotAfter: p.NotAfter, RenewBy: p.RenewBy(),
			Default: p == s.Fallback, State: state, Reason: reason,
		})
	}
	for _, use := range s.Choice.Uses {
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
		case use.Name == "" && use.Pair != s.Fallback:
			view(use.Pair, "replaced", reason)
		case slices.ContainsFunc(lines[use.Pair], isPending), use.Pair == s.Fallback && !o.HasDefault(s.Fallback):
			view(use.Pair, "pending", cmp.Or(use.Doubt, reason))
		default:
			view(use.Pair, "served", reason)
		}
	}
	for _, pair := range s.Folder.Pairs {
		if reason := s.Refused[pair.Digest]; reason != "" {
			view(pair, "refused", reason)
		}
	}
	slices.SortStableFunc(views, func(a, b CertificateView) int { return a.NotAfter.Compare(b.NotAfter) })
	return views
}
