package reconcile

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func keyPair(t *testing.T) (chain, key string) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"a.test"}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	encoded, _ := x509.MarshalPKCS8PrivateKey(private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestCertificatesAsPeopleSaveThem(t *testing.T) {
	chain, key := keyPair(t)
	_, otherKey := keyPair(t)
	for name, test := range map[string]struct {
		files map[string]string
		fault string
	}{
		"one file":          {files: map[string]string{"a.pem": chain + key}},
		"key first, noted":  {files: map[string]string{"a.PEM": "Bag Attributes\n\n" + key + "\n" + chain, "README": "x"}},
		"from Windows":      {files: map[string]string{"a.pem": "\ufeff" + strings.ReplaceAll(chain+key, "\n", "\r\n")}},
		"key beside it":     {files: map[string]string{"tls.crt": chain, "tls.key": key}},
		"HAProxy's way":     {files: map[string]string{"a b;.pem": chain, "a b;.pem.key": key}},
		"no key":            {map[string]string{"a.pem": chain}, "no private key"},
		"another's key":     {map[string]string{"a.pem": chain + otherKey}, "does not match"},
		"empty":             {map[string]string{"a.pem": ""}, "no certificate"},
		"chain cut short":   {map[string]string{"a.pem": key + chain + chain[:90]}, "half written"},
		"too long a chain":  {map[string]string{"a.pem": key + strings.Repeat(chain, 60)}, "exceed"},
		"too large to read": {map[string]string{"a.pem": strings.Repeat("x", maxCertificateFile+1)}, "larger than"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			writeFiles(t, dir, test.files)
			set, err := ReadCertificates(dir)
			switch {
			case err != nil:
				t.Fatal(err)
			case test.fault == "" && (len(set.Certificates) != 1 || string(set.Certificates[0].PEM) != chain+key || CheckText(set.Certificates[0].Name) != nil):
				t.Errorf("got %+v", set)
			case test.fault != "" && (len(set.Certificates) > 0 || len(set.Problems) != 1 || !strings.Contains(set.Problems[0].Message, test.fault)):
				t.Errorf("got %+v, want a problem with %q", set.Problems, test.fault)
			}
		})
	}
}

func TestACertificateServesUntilItsSuccessorDoes(t *testing.T) {
	dir := t.TempDir()
	chain, key := keyPair(t)
	writeFiles(t, dir, map[string]string{"a.pem": chain + key})
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{CertDir: dir}, appOf(0, 1))
		loaded := func() (names []string) {
			s.after(2 * time.Second)
			s.haproxy.locked(func() { names = slices.Clone(s.haproxy.certificates) })
			return names
		}
		first := loaded()
		s.haproxy.locked(func() {
			s.haproxy.after = func(Command) {
				if len(s.haproxy.certificates) == 0 {
					t.Error("for a moment there is no certificate")
				}
			}
		})

		chain, key = keyPair(t)
		writeFiles(t, dir, map[string]string{"a.pem": chain + key[:40]})
		if now := loaded(); len(first) != 1 || !slices.Equal(now, first) {
			t.Fatalf("a half-written file turned %v into %v", first, now)
		}
		writeFiles(t, dir, map[string]string{"a.pem": chain + key})
		if now := loaded(); len(now) != 1 || now[0] == first[0] {
			t.Fatalf("a renewal turned %v into %v", first, now)
		}
	})
}
