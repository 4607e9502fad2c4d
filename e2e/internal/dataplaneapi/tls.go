package dataplaneapi

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
)

// Credentials is one self-signed certificate that is authority, server and client at once.
type Credentials struct {
	// File holds the certificate and its key, and so serves for each of pacer's three TLS flags.
	File string
	// Roots trusts the server, and Client is a certificate that the server trusts.
	Roots  *x509.CertPool
	Client tls.Certificate
}

func (s *Server) startTLS() error {
	text, err := haproxytest.Certificate("127.0.0.1", "::1")
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "dataplaneapi")
	if err != nil {
		return err
	}
	s.Credentials = &Credentials{File: filepath.Join(dir, "api.pem"), Roots: x509.NewCertPool(), Client: pair}
	s.Roots.AddCert(pair.Leaf)
	s.http.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: s.Roots}
	if s.options.ClientCertificates {
		s.http.TLS.ClientAuth = tls.RequireAndVerifyClientCert
	}
	s.http.Config.ErrorLog = log.New(io.Discard, "", 0) // Tests fail handshakes on purpose.
	s.http.StartTLS()
	return os.WriteFile(s.File, text, 0o600)
}

func (s *Server) removeCredentials() {
	if s.Credentials != nil {
		os.RemoveAll(filepath.Dir(s.File))
	}
}
