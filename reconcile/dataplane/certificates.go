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
	"strings"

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

func (s *session) listCertificates(ctx context.Context) (lines []haproxy.Certificate, err error) {
	entries, err := s.readList(ctx)
	for _, entry := range entries {
		lines = append(lines, haproxy.Certificate{Name: entry.File, Hosts: entry.SNIFilter, Authority: haproxy.AuthorityIn(entry.SSLBindConfig)})
	}
	return lines, err
}

func (s *session) isListed(ctx context.Context, name string) (bool, error) {
	entries, err := s.readList(ctx)
	return slices.ContainsFunc(entries, func(entry models.SslCrtListEntry) bool { return entry.File == name }), err
}

func (s *session) listAuthorities(ctx context.Context) (map[string]int, error) {
	var files []models.SslCaFile
	err := s.client.get(ctx, s.release.authorities(""), &files)
	if err != nil && !refused(err, http.StatusNotFound) { // That is for an HAProxy with no TLS.
		return nil, err
	}
	counts := map[string]int{}
	for _, file := range files {
		counts[file.StorageName] = haproxy.CountIn(file.Count)
	}
	return counts, nil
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
	case haproxy.AddAuthority:
		return s.create(ctx, s.release.authorities, certificate)
	case haproxy.DeleteAuthority:
		return s.deleteFile(ctx, s.release.authorities(certificate.Name))
	default:
		return unsupported(verb)
	}
}

func (s *session) addCertificate(ctx context.Context, certificate haproxy.Certificate) error {
	name := certificate.Name
	if err := cli.CheckWords(append(strings.Fields(certificate.Options()), certificate.Hosts...)...); err != nil {
		return err
	}
	if name == certs.DefaultName {
		return s.upload(ctx, http.MethodPut, s.release.certificates(name), certificate)
	}
	if isListed, err := s.isListed(ctx, name); err != nil || isListed {
		return err
	}
	if err := s.create(ctx, s.release.certificates, certificate); err != nil {
		return err
	}
	// HAProxy would list a certificate twice.
	once := context.WithValue(ctx, unrepeatable{}, true)
	entry := &models.SslCrtListEntry{File: name, SSLBindConfig: certificate.Options(), SNIFilter: certificate.Hosts}
	cause := s.client.send(once, http.MethodPost, s.release.listEntries(layout.CertificateList), entry, nil)
	if isListed, err := s.isListed(ctx, name); !isListed {
		return notApplied(cmp.Or(err, cause), "the certificate %s is not on the list", name)
	}
	return nil
}

// create gives HAProxy a certificate or an authority, whichever the endpoints are for.
func (s *session) create(ctx context.Context, files func(name string) endpoint, file haproxy.Certificate) error {
	err := s.upload(ctx, http.MethodPost, files(""), file)
	if said(err, "already exists") { // An earlier try may have left it empty.
		return s.upload(ctx, http.MethodPut, files(file.Name), file)
	}
	return err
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
	if isListed, err := s.isListed(ctx, name); err != nil || isListed {
		return notApplied(cmp.Or(err, cause), "the certificate %s is still on the list", name)
	}
	return s.deleteFile(ctx, s.release.certificates(name))
}

func (s *session) deleteFile(ctx context.Context, at endpoint) error {
	if err := s.client.delete(ctx, at); !said(err, "doesn't exist") {
		return err
	}
	return nil
}
