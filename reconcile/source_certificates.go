package reconcile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxCertificateFile = 1 << 20
	// maxCertificate is what every HAProxy line takes as the payload of one command.
	maxCertificate = 14_000
)

// ReadCertificates reads each *.pem and *.crt file in dir as a chain whose key is in the same file,
// or beside it with the ending ".key". A bad file is a problem, and spoils no other.
func ReadCertificates(dir string) (CertificateSet, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return CertificateSet{}, fmt.Errorf("reading certificates: %w: check --cert-dir", err)
	}
	set := CertificateSet{Certificates: []Certificate{}}
	for _, entry := range entries {
		name := entry.Name()
		if ext := strings.ToLower(filepath.Ext(name)); ext != ".pem" && ext != ".crt" || name[0] == '.' || entry.IsDir() {
			continue
		}
		prefix := CertificatePrefix + unsafeInName.ReplaceAllString(name, "_") + "."
		chain, key, err := readKeyPair(filepath.Join(dir, name))
		if err != nil {
			set.badFiles = append(set.badFiles, prefix)
			set.Problems = append(set.Problems, problemf("", BadCertificate,
				"%q: %v; the last good copy, if any, keeps serving until the file is mended", name, err))
			continue
		}
		digest := sha256.Sum256(chain)
		set.Certificates = append(set.Certificates, Certificate{
			Name: fmt.Sprintf("%s%x.pem", prefix, digest[:8]),
			PEM:  append(chain, key...),
		})
	}
	return set, nil
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9-]`)

func readKeyPair(file string) (chain, key []byte, err error) {
	chain, key, err = readPEM(file)
	for _, keyFile := range []string{file + ".key", strings.TrimSuffix(file, filepath.Ext(file)) + ".key"} {
		if err == nil && key == nil {
			if _, key, err = readPEM(keyFile); errors.Is(err, os.ErrNotExist) {
				err = nil
			}
		}
	}
	switch {
	case err != nil:
		return nil, nil, err
	case chain == nil:
		return nil, nil, errors.New("it holds no certificate")
	case key == nil:
		return nil, nil, errors.New("there is no private key in it, nor in a .key file of the same name")
	case len(chain)+len(key) > maxCertificate:
		return nil, nil, fmt.Errorf("chain and key exceed the %d bytes that HAProxy's socket takes", maxCertificate)
	}
	_, err = tls.X509KeyPair(chain, key)
	return chain, key, err
}

// readPEM encodes what it finds anew, so that no stray text reaches HAProxy.
func readPEM(name string) (chain, key []byte, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxCertificateFile+1), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, nil, err
	}
	if len(text) > maxCertificateFile {
		return nil, nil, fmt.Errorf("it is larger than %d bytes", maxCertificateFile)
	}
	unread := bytes.Count(text, []byte("-----BEGIN"))
	block, rest := pem.Decode(text)
	for ; block != nil; block, rest = pem.Decode(rest) {
		unread--
		clean := pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})
		switch block.Type {
		case "CERTIFICATE":
			chain = append(chain, clean...)
		case "PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY":
			key = clean
		}
	}
	if unread > 0 || bytes.HasPrefix(bytes.TrimSpace(rest), []byte("-")) {
		return nil, nil, errors.New("a PEM block is damaged or half written")
	}
	return chain, key, nil
}

// stampFolder returns a text that changes whenever a file in dir does, so that keys need not be
// parsed again until then.
func stampFolder(dir string) string {
	entries, err := os.ReadDir(dir)
	var stamp strings.Builder
	fmt.Fprintln(&stamp, err)
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil {
			fmt.Fprintln(&stamp, entry.Name(), info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
	}
	return stamp.String()
}

// certificateInterval is how soon a renewed certificate is noticed. Polling sees through the swapped
// links and mounted volumes that file notifications miss.
const certificateInterval = time.Second

// followCertificates posts the folder's certificates to the workers whenever they change.
func (r *Reconciler) followCertificates(ctx context.Context) {
	ticker := time.NewTicker(certificateInterval)
	defer ticker.Stop()
	var last CertificateSet
	for lastStamp := ""; ctx.Err() == nil; {
		if stamp := stampFolder(r.config.CertDir); stamp != lastStamp || last.unread {
			set, err := ReadCertificates(r.config.CertDir)
			if err != nil {
				set = CertificateSet{Problems: []Problem{{Code: BadCertificate, Message: err.Error()}}, unread: true}
			}
			if !reflect.DeepEqual(set, last) {
				r.post(func(m *mail) { m.certificates = &set })
			}
			last, lastStamp = set, stamp
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}
