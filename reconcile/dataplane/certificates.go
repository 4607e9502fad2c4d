package dataplane

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"slices"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/layout"
)

func (s *session) readList(ctx context.Context) (entries []models.SslCrtListEntry, err error) {
	err = s.client.get(ctx, s.release.listEntries(layout.CertificateList), &entries)
	if refused(err, http.StatusNotFound) { // The configuration has no such list.
		return nil, nil
	}
	return entries, err
}

func (s *session) listCertificates(ctx context.Context) (names []string, err error) {
	entries, err := s.readList(ctx)
	for _, entry := range entries {
		names = append(names, entry.File)
	}
	return names, err
}

func (s *session) changeCertificate(ctx context.Context, verb haproxy.Verb, certificate haproxy.Certificate) error {
	if err := checkNames(certificate.Name); err != nil {
		return err
	}
	switch verb {
	case haproxy.AddCertificate:
		err := s.addCertificate(ctx, certificate)
		if r, ok := errors.AsType[*refusal](err); ok {
			return cmp.Or(certs.RefusalIn(r.message), err)
		}
		return err
	case haproxy.DeleteCertificate:
		return s.deleteCertificate(ctx, certificate.Name)
	default:
		return unsupported(verb)
	}
}

func (s *session) addCertificate(ctx context.Context, certificate haproxy.Certificate) error {
	name := certificate.Name
	if err := cli.CheckWords(certificate.Hosts...); err != nil {
		return err
	}
	if name == certs.DefaultName {
		return s.upload(ctx, http.MethodPut, s.release.certificates(name), certificate)
	}
	if names, err := s.listCertificates(ctx); err != nil || slices.Contains(names, name) {
		return err
	}
	err := s.upload(ctx, http.MethodPost, s.release.certificates(""), certificate)
	if said(err, "already exists") { // An earlier try may have left it empty.
		err = s.upload(ctx, http.MethodPut, s.release.certificates(name), certificate)
	}
	if err != nil {
		return err
	}
	// HAProxy would list a certificate twice.
	once := context.WithValue(ctx, unrepeatable{}, true)
	cause := s.client.send(once, http.MethodPost, s.release.listEntries(layout.CertificateList), &models.SslCrtListEntry{File: name, SNIFilter: certificate.Hosts}, nil)
	names, err := s.listCertificates(ctx)
	if !slices.Contains(names, name) {
		return notApplied(cmp.Or(err, cause), "the certificate %s is not on the list", name)
	}
	return nil
}

func (s *session) upload(ctx context.Context, method string, at endpoint, certificate haproxy.Certificate) error {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreatePart(textproto.MIMEHeader{ // Writing to a buffer cannot fail.
		"Content-Disposition": {multipart.FileContentDisposition("file_upload", certificate.Name)},
		"Content-Type":        {"text/plain"},
	})
	// The API passes the text on as a payload, which a blank line ends: what followed would be run
	// as commands, and could be quoted in an error.
	for line := range bytes.Lines(certificate.PEM) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			_, _ = fmt.Fprintf(file, "%s\n", line)
		}
	}
	_ = form.Close()
	return s.client.do(ctx, method, at, form.FormDataContentType(), body.Bytes(), nil)
}

func (s *session) deleteCertificate(ctx context.Context, name string) error {
	entries, cause := s.readList(ctx)
	for _, entry := range entries {
		if entry.File == name {
			cause = cmp.Or(cause, s.client.delete(ctx, s.release.listEntry(layout.CertificateList, name, entry.LineNumber)))
		}
	}
	if names, err := s.listCertificates(ctx); err != nil || slices.Contains(names, name) {
		return notApplied(cmp.Or(err, cause), "the certificate %s is still on the list", name)
	}
	if err := s.client.delete(ctx, s.release.certificates(name)); !said(err, "doesn't exist") {
		return err
	}
	return nil
}
