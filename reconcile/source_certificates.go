package reconcile

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

// readCertificates reads the certificates in dir and in its subfolders. A bad file is a problem, and spoils
// no other. It returns a set even with an error, which is then its problem.
func readCertificates(dir, defaultFile string) (*desired.CertificateSet, error) {
	folder, err := certs.Read(dir, time.Now())
	if err != nil {
		err = fmt.Errorf("reading certificates: %w: check --cert-dir", err)
		return &desired.CertificateSet{Problems: []app.Problem{{Code: app.BadCertificate, Message: err.Error()}}, Unread: true}, err
	}
	return desired.NewCertificateSet(folder, defaultFile, nil), nil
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

// certificateInterval is how soon a renewed certificate is noticed. Polling sees through the swapped
// links and mounted volumes that file notifications miss.
const certificateInterval = time.Second

// followCertificates posts the folder's certificates to the workers whenever they change, or one
// begins or ends its validity.
func (r *Reconciler) followCertificates(ctx context.Context) {
	ticker := time.NewTicker(certificateInterval)
	defer ticker.Stop()
	last := &desired.CertificateSet{Unread: true}
	for lastStamp := ""; ctx.Err() == nil; {
		if stamp := certs.Stamp(r.config.CertDir); stamp != lastStamp || last.Unread || last.Folder.IsStale(time.Now()) {
			set, _ := readCertificates(r.config.CertDir, r.config.DefaultCert)
			if !reflect.DeepEqual(set, last) {
				r.inboxes.post(func(m *mail) { m.certificates = set })
			}
			last, lastStamp = set, stamp
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
