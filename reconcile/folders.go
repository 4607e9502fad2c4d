package reconcile

import (
	"context"
	"reflect"
	"time"

	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/wake"
)

const (
	// folderInterval is how soon a renewed certificate or authority is noticed. Polling sees through the swapped
	// links and mounted volumes that file notifications miss.
	folderInterval = time.Second
	// writingTime is far longer than a file is half written, or missing, while it is replaced.
	writingTime = 200 * time.Millisecond
)

func repeat(ctx context.Context, interval time.Duration, do func()) {
	for wake.Sleep(ctx, interval) {
		do()
	}
}

// folderReaders returns a function for each folder, which posts its content to the workers if that is new.
func (r *Reconciler) folderReaders(ctx context.Context) (readers []func()) {
	if r.config.CertDir != "" {
		readers = append(readers, r.certificateReader())
	}
	if r.config.CADir != "" {
		readers = append(readers, r.authorityReader(ctx))
	}
	return readers
}

// certificateReader also takes it for news if a certificate begins or ends its validity.
func (r *Reconciler) certificateReader() func() {
	last, lastStamp := &desired.CertificateSet{Unread: true}, ""
	return func() {
		stamp := certs.Stamp(r.config.CertDir)
		if stamp == lastStamp && !last.Unread && !last.Folder.IsStale(time.Now()) {
			return
		}
		set, _ := readCertificates(r.config.CertDir, r.config.DefaultCert)
		if !reflect.DeepEqual(set, last) {
			r.inboxes.post(func(m *mail) { m.certificates = set })
		}
		last, lastStamp = set, stamp
	}
}

// authorityReader believes a change only if a second read agrees, as a file that is half written would close its apps.
func (r *Reconciler) authorityReader(ctx context.Context) func() {
	var last *certs.Authorities
	var lastStamp string
	isSettled := func(read *certs.Authorities) bool {
		return wake.Sleep(ctx, writingTime) && reflect.DeepEqual(read, certs.ReadAuthorities(r.config.CADir))
	}
	return func() {
		stamp := certs.Stamp(r.config.CADir)
		if stamp == lastStamp {
			return
		}
		authorities := certs.ReadAuthorities(r.config.CADir)
		if !reflect.DeepEqual(authorities, last) {
			if last != nil && !isSettled(authorities) {
				return
			}
			r.inboxes.post(func(m *mail) { m.authorities = authorities })
		}
		last, lastStamp = authorities, stamp
	}
}
