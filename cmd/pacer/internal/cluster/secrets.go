package cluster

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
)

// bareLogin is an address with a password and no scheme, which would pass for a path and be printed.
var bareLogin = regexp.MustCompile(`^[^/:]*:.*@`)

// ReadText reads a file as people save it, with or without a byte-order mark.
func ReadText(file string) ([]byte, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return text, err
}

// readPEM also drops the byte-order marks that joining such files leaves in the middle.
func readPEM(file string) ([]byte, error) {
	text, err := ReadText(file)
	return bytes.ReplaceAll(text, []byte("\ufeff"), nil), err
}

func readKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	chain, chainErr := readPEM(certFile)
	key, keyErr := readPEM(keyFile)
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(chain, key)
}

// Secret returns the content of file, less its surrounding space, or value if no file is named.
func Secret(value, file string) (string, error) {
	if file == "" {
		return value, nil
	}
	text, err := ReadText(file)
	if err != nil {
		return "", fmt.Errorf("reading a secret: %w", err)
	}
	return strings.TrimSpace(string(text)), nil
}

// tlsConfig returns nil if no file is named. The key may be in the certificate's file.
func tlsConfig(caFile, certFile, keyFile string) (*tls.Config, error) {
	if caFile == "" && certFile == "" && keyFile == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		authorities, err := readPEM(caFile)
		if err != nil {
			return nil, fmt.Errorf("reading the certificate authority: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("%s holds no certificate: give the authority's in PEM form", caFile)
		}
	}
	if certFile == "" && keyFile != "" {
		return nil, console.Usagef("the key %s needs its client certificate: name that too", keyFile)
	}
	if certFile != "" {
		pair, err := readKeyPair(certFile, cmp.Or(keyFile, certFile))
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate %s: %w", certFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
