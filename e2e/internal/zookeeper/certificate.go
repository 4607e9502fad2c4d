package zookeeper

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// HostName is in the members' certificate, beside their address.
const HostName = "zookeeper.test"

func (e *Ensemble) keyStore() string { return filepath.Join(e.dir, "keystore.pem") }

// issueCertificate makes one self-signed certificate that is authority, server and client at once.
func (e *Ensemble) issueCertificate(ip net.IP) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: HostName},
		DNSNames:              []string{HostName},
		IPAddresses:           []net.IP{ip},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(0, 0, 7),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	e.TLS = &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{certDER}, PrivateKey: key}}}
	e.CertFile, e.KeyFile = filepath.Join(e.dir, "cert.pem"), filepath.Join(e.dir, "key.pem")
	e.CAFile = e.CertFile
	return errors.Join(
		os.WriteFile(e.CertFile, certPEM, 0o600),
		os.WriteFile(e.KeyFile, keyPEM, 0o600),
		os.WriteFile(e.keyStore(), slices.Concat(keyPEM, certPEM), 0o600),
	)
}
