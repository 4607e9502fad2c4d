package layout

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/internal/certs"
)

// blankFile is a certificate that no client is ever offered: it has no host, and "strict-sni" keeps it
// from being the default. Without it, HAProxy warns at each start of a TLS listener that has none yet.
const blankFile = certs.BlankName

// blankCertificate is the same each time. Its key protects nothing, so it is no secret.
func blankCertificate() ([]byte, error) {
	seed := sha256.Sum256([]byte(blankFile))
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
