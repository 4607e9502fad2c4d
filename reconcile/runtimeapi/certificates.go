package runtimeapi

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/layout"
)

// certificateList has each listed certificate's entries, as "name:line". HAProxy lists a certificate
// as often as it is added, and then deletes it only by line.
type certificateList map[string][]string

func (s *session) readCertificateList(ctx context.Context) (certificateList, error) {
	listed := certificateList{}
	q := question{command: "show ssl crt-list -n " + layout.CertificateList, read: func(reply string) error {
		for _, entry := range parseCertificates(reply) {
			name, _, _ := strings.Cut(entry, ":")
			listed[name] = append(listed[name], entry)
		}
		return nil
	}, absent: noSuchList}
	replies, err := s.exchange(ctx, []string{q.command})
	if err != nil {
		return nil, err
	}
	return listed, q.judge(replies[0])
}

// certificateSteps also notes in listed what the steps will do.
func certificateSteps(c reconcile.Command, listed certificateList) (steps []step) {
	name := c.Certificate.Name
	switch c.Verb {
	case reconcile.AddCertificate:
		steps = slices.Concat(
			// Only one transaction can be open, and a pacer that was killed may have left this one.
			one("abort ssl cert "+name, "Transaction aborted", "No ongoing transaction", "ongoing transaction is about"),
			one("new ssl cert "+name, "New empty certificate store", "already exists"),
			one(fmt.Sprintf("set ssl cert %s <<\n%s\n", name, bytes.TrimSpace(c.Certificate.PEM)), "Transaction created", "Transaction updated"),
			one("commit ssl cert "+name, "Success!"),
		)
		if listed[name] == nil {
			steps = append(steps, one("add ssl crt-list "+layout.CertificateList+" "+name, "Success!")...)
			listed[name] = []string{name}
		}
	case reconcile.DeleteCertificate:
		for _, entry := range listed[name] {
			steps = append(steps, one("del ssl crt-list "+layout.CertificateList+" "+entry,
				"deleted in crtlist", "' does not exist!", "can't be found in crt-list")...)
		}
		delete(listed, name)
		steps = append(steps, one("del ssl cert "+name, "deleted!", "doesn't exist")...)
	}
	return steps
}
