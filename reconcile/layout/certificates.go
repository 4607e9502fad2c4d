package layout

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/internal/certs"
)

// defaultList names the default certificate, or else [blankFile], and gives it no host of its own. It belongs
// with the configuration and not with the state, as HAProxy would not start on that configuration without it.
const defaultList = "pacer-default.list"

func isDefault(c reconcile.Certificate) bool { return c.Name == certs.DefaultName }

func (c Config) hasDefaultCertificate() bool { return slices.ContainsFunc(c.Certificates, isDefault) }

// certificateOptions are those of a TLS listener. The first certificate that it names is its default.
func (c Config) certificateOptions() string {
	lists := "crt-list " + defaultList + " crt-list " + CertificateList
	if c.hasDefaultCertificate() {
		return lists
	}
	return "strict-sni " + lists
}

func renderList(certificates []reconcile.Certificate) (list []byte) {
	for _, c := range certificates {
		list = append(list, strings.Join(append([]string{c.Name}, c.Hosts...), " ")+"\n"...)
	}
	return list
}

func parseList(list []byte) (certificates []reconcile.Certificate) {
	for line := range strings.Lines(string(list)) {
		if words := strings.Fields(line); len(words) > 0 {
			certificates = append(certificates, reconcile.Certificate{Name: words[0], Hosts: words[1:]})
		}
	}
	return certificates
}

// takeCertificates makes them the state's. One without its PEM stays as the folder has it, if it has
// it. The default certificate is taken only if the configuration has one.
func (s *state) takeCertificates(dir string, certificates []reconcile.Certificate, hasDefault bool) {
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
			if at := slices.IndexFunc(saved, func(other reconcile.Certificate) bool { return other.Name == c.Name }); at >= 0 {
				c = saved[at]
			}
			s.certificates = append(s.certificates, c)
		}
	}
	// The entry must describe the file, whatever the running HAProxy has.
	if delete(s.tables[reconcile.Checks], certs.DefaultKey); s.defaultPEM != nil {
		s.tables[reconcile.Checks][certs.DefaultKey] = certs.Digest(s.defaultPEM)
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
