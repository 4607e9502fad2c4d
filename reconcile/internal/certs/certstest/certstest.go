// Package certstest makes certificates for tests.
package certstest

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"testing"
	"time"
)

// Options describes a certificate. By default it is self-signed, has an ECDSA key, and is valid from
// 1990 to 2090.
type Options struct {
	CommonName          string
	Names               []string
	NotBefore, NotAfter time.Time
	RSABits             int
	// Issuer is the name of an authority. The signature is not really its, which pacer never checks.
	Issuer string
	IsCA   bool
}

// New returns a certificate and its key, as PEM.
func New(t testing.TB, o Options) (certificate, key string) {
	t.Helper()
	var private crypto.Signer
	var err error
	if o.RSABits > 0 {
		private, err = rsa.GenerateKey(rand.Reader, o.RSABits)
	} else {
		private, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		t.Fatal(err)
	}
	year := func(n int) time.Time { return time.Date(n, 1, 1, 0, 0, 0, 0, time.UTC) }
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: o.CommonName}, DNSNames: o.Names, IsCA: o.IsCA, BasicConstraintsValid: true,
		NotBefore: cmp.Or(o.NotBefore, year(1990)), NotAfter: cmp.Or(o.NotAfter, year(2090)),
	}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: cmp.Or(o.Issuer, o.CommonName)}}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, private.Public(), private)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}
