package certs

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 1 << 20

var (
	errDamaged   = errors.New("a PEM block is damaged or half written")
	errEncrypted = errors.New(`the private key is encrypted, and HAProxy cannot be given the passphrase: decrypt it with "openssl pkey"`)
	errEmpty     = errors.New("it holds no certificate")
)

// file is what one file holds. Its PEM is encoded anew, so that no stray text reaches HAProxy.
type file struct {
	// path is relative to the folder.
	path string
	err  error

	certificates []*certificate
	chain        []byte
	// key is the first private key, as it is for HAProxy.
	key         []byte
	keyID       keyID
	isEncrypted bool
	// parameters are for Diffie-Hellman.
	parameters []byte
}

func readFile(name string) file {
	// Opening a named pipe would wait for ever.
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return file{err: errors.New("it is not a regular file")}
	}
	source, err := os.Open(name)
	if err != nil {
		return file{err: err}
	}
	defer source.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(source, maxFile+1), unicode.BOMOverride(transform.Nop)))
	switch {
	case err != nil:
		return file{err: err}
	case len(text) > maxFile:
		return file{err: fmt.Errorf("it is larger than %d bytes", maxFile)}
	}
	return parseFile(text)
}

func parseFile(text []byte) (f file) {
	const begin = "-----BEGIN"
	unread := bytes.Count(text, []byte(begin))
	if unread == 0 { // Windows saves a certificate without the PEM around it.
		if f.addCertificate(text) != nil {
			return file{err: errEmpty}
		}
		return f
	}
	// Editors leave blanks around lines, which encoding/pem does not take.
	var trimmed []byte
	for line := range bytes.Lines(text) {
		trimmed = append(append(trimmed, bytes.TrimSpace(line)...), '\n')
	}
	block, rest := pem.Decode(trimmed)
	for ; block != nil; block, rest = pem.Decode(rest) {
		if unread--; f.add(block) != nil {
			return file{err: errDamaged}
		}
	}
	last := string(bytes.TrimSpace(rest))
	if unread > 0 || last != "" && strings.HasPrefix(begin, last) || strings.Contains(last, "-----END") {
		return file{err: errDamaged}
	}
	return f
}

func (f *file) add(block *pem.Block) error {
	clean := pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})
	switch block.Type {
	case "CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE":
		return f.addCertificate(block.Bytes)
	case "DH PARAMETERS":
		f.parameters = clean
	case "ENCRYPTED PRIVATE KEY":
		f.isEncrypted = true
	case "PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "DSA PRIVATE KEY":
		if strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
			f.isEncrypted = true
		} else if f.key == nil {
			f.key, f.keyID = clean, privateKeyID(block.Bytes)
			_, err := asn1.Unmarshal(block.Bytes, &asn1.RawValue{})
			return err
		}
	}
	return nil
}

func (f *file) addCertificate(der []byte) error {
	c, der, err := parseCertificate(der)
	if err == nil {
		f.certificates = append(f.certificates, c)
		f.chain = append(f.chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return err
}
