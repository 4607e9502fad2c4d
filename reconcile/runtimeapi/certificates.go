package runtimeapi

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/layout"
)

// certificateList has each listed certificate's entries, as "name:line". HAProxy lists a certificate
// as often as it is added, and then deletes it only by line.
type certificateList map[string][]string

// ownTransaction matches an open transaction on a certificate of pacer's.
var ownTransaction = regexp.MustCompile(`(?m)^\*(pacer-[\w.-]+)$`)

// readCertificateList also ends the transaction that a killed pacer may have left, which would block all others.
func (s *session) readCertificateList(ctx context.Context) (certificateList, error) {
	listed := certificateList{}
	q := question{command: "show ssl crt-list -n " + layout.CertificateList, read: func(reply string) error {
		for _, entry := range parseCertificates(reply) {
			name, _, _ := strings.Cut(entry, ":")
			listed[name] = append(listed[name], entry)
		}
		return nil
	}, absent: noSuchList}
	replies, err := s.exchange(ctx, []string{q.command, "show ssl cert"})
	if err != nil {
		return nil, err
	}
	if open := ownTransaction.FindStringSubmatch(replies[1]); open != nil {
		if _, err := s.exchange(ctx, []string{"abort ssl cert " + open[1]}); err != nil {
			return nil, err
		}
	}
	return listed, q.judge(replies[0])
}

// certificateSteps also notes in listed what the steps will do.
func certificateSteps(c haproxy.Command, listed certificateList) (steps []step) {
	name := c.Certificate.Name
	switch c.Verb {
	case haproxy.AddCertificate:
		steps = slices.Concat(
			one("new ssl cert "+name, "New empty certificate store", "already exists"),
			one(fmt.Sprintf("set ssl cert %s <<\n%s\n", name, bytes.TrimSpace(c.Certificate.PEM)), "Transaction created", "Transaction updated"),
			one("commit ssl cert "+name, "Success!"),
			// A refusal can leave the transaction open, and there can be only one.
			one("abort ssl cert "+name, "Transaction aborted", "No ongoing transaction", "ongoing transaction is about", "currently locked"),
		)
		if entry := name; listed[name] == nil && name != certs.DefaultName {
			if hosts := c.Certificate.Hosts; hosts != nil {
				entry = fmt.Sprintf("<<\n%s %s\n", name, strings.Join(hosts, " "))
			}
			steps = append(steps, one("add ssl crt-list "+layout.CertificateList+" "+entry, "Success!")...)
			listed[name] = []string{name}
		}
		for i := range steps {
			steps[i].refusal = certs.RefusalIn
		}
	case haproxy.DeleteCertificate:
		for _, entry := range listed[name] {
			steps = append(steps, one("del ssl crt-list "+layout.CertificateList+" "+entry,
				"deleted in crtlist", "' does not exist!", "can't be found in crt-list")...)
		}
		delete(listed, name)
		steps = append(steps, one("del ssl cert "+name, "deleted!", "doesn't exist")...)
	}
	return steps
}
