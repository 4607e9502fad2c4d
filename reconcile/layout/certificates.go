package layout

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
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

func renderList(certificates []haproxy.Certificate) string {
	var list strings.Builder
	for _, c := range certificates {
		list.WriteString(c.Line() + "\n")
	}
	return list.String()
}

// listedCertificates returns those of the folder's last save.
func listedCertificates(dir string) []haproxy.Certificate {
	list, _ := os.ReadFile(filepath.Join(dir, CertificateList))
	return haproxy.ParseList(string(list))
}

// ReadCertificate implements [haproxy.Mirror].
func (w *Warm) ReadCertificate(running *haproxy.Snapshot, name string) []byte {
	dir := cmp.Or(w.named, locate(running))
	if dir == "" {
		return nil
	}
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return text
}

// saveCertificates writes the files of the certificates that HAProxy offers, and lists those that the folder then
// has. It comes before the save: a listed certificate's name follows its content, and a default one that is
// newer than its entry is only sent again.
func (c content) saveCertificates(dir string) error {
	if err := c.saveAuthorities(dir); err != nil {
		return err
	}
	saved := sync.OnceValue(func() []haproxy.Certificate { return listedCertificates(dir) })
	var listed []haproxy.Certificate
	for _, certificate := range c.offered {
		file := filepath.Join(dir, certificate.Name)
		switch isThere := exists(file); {
		case isDefault(certificate), !isThere && certificate.PEM == nil:
			continue
		case !isThere:
			if err := c.access.forSecret().replace(file, certificate.PEM); err != nil {
				return err
			}
		case certificate.PEM == nil && certificate.Hosts == nil:
			certificate = haproxy.FindCertificate(saved(), certificate.Name) // That has its hosts.
		}
		if certificate.Authority == "" || exists(filepath.Join(dir, certificate.Authority)) {
			listed = append(listed, certificate)
		}
	}
	if renderList(listed) != renderList(c.certificates) {
		c.changed.add(path.Base(CertificateList), headKey)
		c.changed.add(authoritiesFile, headKey)
	}
	c.certificates = listed
	return c.saveDefaultCertificate(dir)
}

// authoritiesFile names those that a save needs, so that their files stay for as long as it does. HAProxy does not read it.
const authoritiesFile = "authorities.list"

// saveAuthorities writes the files that the folder lacks. Their names follow their content.
func (c content) saveAuthorities(dir string) error {
	for _, authority := range c.authorities {
		if file := filepath.Join(dir, authority.Name); authority.PEM != nil && !exists(file) {
			if err := c.access.replace(file, authority.PEM); err != nil {
				return err
			}
		}
	}
	return nil
}

// neededAuthorities adds those that only a line of the list still names.
func (s *state) neededAuthorities() []haproxy.Certificate {
	needed := slices.Clone(s.authorities)
	for _, certificate := range s.certificates {
		if certificate.Authority != "" {
			needed = append(needed, haproxy.Certificate{Name: certificate.Authority})
		}
	}
	return needed
}

func asksClients(c haproxy.Certificate) bool { return c.Authority != "" }

// saveDefaultCertificate keeps the folder's own unless HAProxy's is known.
func (c content) saveDefaultCertificate(dir string) error {
	var text []byte
	file, offered := filepath.Join(dir, certs.DefaultName), haproxy.FindCertificate(c.offered, certs.DefaultName).PEM
	if c.facts[entry.DefaultCertFact] == "true" {
		text, _ = os.ReadFile(file)
		if offered != nil && !bytes.Equal(text, offered) {
			text = offered
			if err := c.access.forSecret().replace(file, text); err != nil {
				return err
			}
		}
	}
	digest := ""
	if text != nil {
		digest = certs.Digest(text)
	}
	if digest != c.defaultDigest {
		c.changed.add(mapFile(haproxy.Checks), certs.DefaultKey)
	}
	c.defaultDigest = digest
	return nil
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
