package layout

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
)

// defaultList names the default certificate, or else the blank one, and gives it no host of its own. It belongs
// with the configuration and not with the state, as HAProxy would not start on that configuration without it.
const defaultList = "pacer-default.list"

func isDefault(c haproxy.Certificate) bool { return c.Name == certs.DefaultName }

func (c Config) hasDefaultCertificate() bool { return slices.ContainsFunc(c.Certificates, isDefault) }

// certificateOptions are those of a TLS listener. The first certificate that it names is its default.
func (c Config) certificateOptions() string {
	lists := "crt-list " + defaultList + " crt-list " + CertificateList
	if c.hasDefaultCertificate() {
		return lists
	}
	return "strict-sni " + lists
}

func renderList(certificates []haproxy.Certificate) (list []byte) {
	for _, c := range certificates {
		list = append(list, strings.Join(append([]string{c.Name}, c.Hosts...), " ")+"\n"...)
	}
	return list
}

func parseList(list []byte) (certificates []haproxy.Certificate) {
	for line := range strings.Lines(string(list)) {
		if words := strings.Fields(line); len(words) > 0 {
			certificates = append(certificates, haproxy.Certificate{Name: words[0], Hosts: words[1:]})
		}
	}
	return certificates
}

// takeCertificates makes them the state's. One without its PEM stays as the folder has it, if it has
// it. The default certificate is taken only if the configuration has one.
func (s *state) takeCertificates(dir string, certificates []haproxy.Certificate, hasDefault bool) {
	list, _ := os.ReadFile(filepath.Join(dir, CertificateList))
	saved := parseList(list)
	s.certificates, s.defaultPEM = nil, nil
	if hasDefault {
		s.defaultPEM, _ = os.ReadFile(filepath.Join(dir, certs.DefaultName))
	}
	for _, c := range certificates {
		switch {
		case isDefault(c):
			if hasDefault && c.PEM != nil {
				s.defaultPEM = c.PEM
			}
		case c.PEM != nil:
			s.certificates = append(s.certificates, c)
		case exists(filepath.Join(dir, c.Name)):
			if at := slices.IndexFunc(saved, func(other haproxy.Certificate) bool { return other.Name == c.Name }); at >= 0 {
				c = saved[at]
			}
			s.certificates = append(s.certificates, c)
		}
	}
	// The entry must describe the file, whatever the running HAProxy has.
	if delete(s.tables[haproxy.Checks], certs.DefaultKey); s.defaultPEM != nil {
		s.tables[haproxy.Checks][certs.DefaultKey] = certs.Digest(s.defaultPEM)
	}
}

// writeCertificates comes before the swap. A listed certificate's name follows its content, and a
// default one that is newer than its entry is only sent again.
func (s *state) writeCertificates(dir string) error {
	write := func(name string, pem []byte) error {
		return renameio.WriteFile(filepath.Join(dir, name), pem, 0o600, renameio.WithTempDir(dir))
	}
	for _, c := range s.certificates {
		if c.PEM != nil && !exists(filepath.Join(dir, c.Name)) {
			if err := write(c.Name, c.PEM); err != nil {
				return err
			}
		}
	}
	if last, _ := os.ReadFile(filepath.Join(dir, certs.DefaultName)); s.defaultPEM == nil || bytes.Equal(last, s.defaultPEM) {
		return nil
	}
	return write(certs.DefaultName, s.defaultPEM)
}

// blankCertificate is one that no client is ever offered: it has no host, and "strict-sni" keeps it
// from being the default. Without it, HAProxy warns at each start of a TLS listener that has none yet.
// It is the same each time. Its key protects nothing, so it is no secret.
func blankCertificate() ([]byte, error) {
	seed := sha256.Sum256([]byte(certs.BlankName))
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed[:])
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "pacer.invalid"},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC),
	}
	certificate, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return slices.Concat(
		[]byte("# Never offered to a client, and no secret. It keeps HAProxy from warning that it has no certificate.\n"),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	), err
}
