package certs

import (
	"bytes"
	"cmp"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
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
	path    string
	err     error
	isBlank bool

	chain chain
	// key is the first private key, as it is for HAProxy.
	key            []byte
	keyID          keyID
	isEncrypted    bool
	hasRevocations bool
	// parameters are for Diffie-Hellman.
	parameters []byte
}

func readFile(name string) file {
	// Opening a named pipe would wait for ever.
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return file{err: errors.New("it is not a regular file")}
	}
	source, err := os.Open(name)
	if errors.Is(err, fs.ErrPermission) {
		return file{err: fmt.Errorf("%w: %s", err, HowToRead)}
	} else if err != nil {
		return file{err: err}
	}
	defer source.Close()
	text, err := io.ReadAll(io.LimitReader(source, maxFile+1))
	switch {
	case err != nil:
		return file{err: err}
	case len(text) > maxFile:
		return file{err: fmt.Errorf("it is larger than %d bytes", maxFile)}
	}
	return parseFile(text)
}

func parseFile(content []byte) (f file) {
	blocks, isCut := splitBlocks(content)
	if isCut {
		return file{err: errDamaged}
	}
	if len(blocks) == 0 {
		return parseBare(content)
	}
	for _, b := range blocks {
		err := f.add(b)
		if err != nil {
			return file{err: errDamaged}
		}
	}
	return f
}

// parseBare reads a file with no PEM block. Windows saves a certificate so.
func parseBare(content []byte) (f file) {
	if lines, _ := plainLines(content); len(lines) == 0 {
		return file{isBlank: true}
	}
	err := f.addCertificate(content)
	if err != nil {
		return file{err: errEmpty}
	}
	return f
}

var (
	certificateKinds = []string{"CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE"}
	keyKinds         = []string{"PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "DSA PRIVATE KEY"}
)

// add fails only for damage to what clients need: a certificate, or the first key.
func (f *file) add(b block) error {
	isCertificate := slices.Contains(certificateKinds, b.kind)
	isFirstKey := slices.Contains(keyKinds, b.kind) && f.key == nil
	switch {
	case b.kind == "X509 CRL":
		f.hasRevocations = true
	case b.decoded == nil && (isCertificate || isFirstKey):
		return errDamaged
	case b.decoded == nil:
	case isCertificate:
		return f.addCertificate(b.decoded.Bytes)
	case b.kind == "ENCRYPTED PRIVATE KEY", strings.Contains(b.decoded.Headers["Proc-Type"], "ENCRYPTED"):
		f.isEncrypted = true
	case isFirstKey:
		return f.addKey(b.kind, b.decoded.Bytes)
	case b.kind == "DH PARAMETERS":
		f.parameters = encode(b.kind, b.decoded.Bytes)
	}
	return nil
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func (f *file) addKey(kind string, der []byte) error {
	id, trueKind := identifyKey(der)
	// HAProxy would not start on a key whose first line names the wrong format.
	f.key, f.keyID = encode(cmp.Or(trueKind, kind), der), id
	_, err := asn1.Unmarshal(der, &asn1.RawValue{})
	return err
}

func (f *file) addCertificate(der []byte) error {
	var c certificate
	trustSettings, err := asn1.Unmarshal(der, &c) // OpenSSL puts them after the certificate's own bytes.
	if err == nil {
		own := der[:len(der)-len(trustSettings)]
		f.chain = append(f.chain, link{&c, own, encode("CERTIFICATE", own)})
	}
	return err
}

// block is a piece of a file that is, or was meant to be, a PEM block.
type block struct {
	// kind is the type that its first or last line names.
	kind string
	// decoded is nil if it is damaged.
	decoded *pem.Block
}

const beginMark = "-----BEGIN "

var (
	// Copying by hand often misses the first dashes.
	markLine   = regexp.MustCompile(`^-{0,5}(BEGIN|END) ([^-]+)-----$`)
	base64Line = regexp.MustCompile(`^[A-Za-z0-9+/]*=*$`)
)

// splitBlocks finds the blocks of a file. As for HAProxy, a mark counts only on a line of its own, so
// notes and blocks that are commented out are skipped. isCut is set if the file ends within a first line.
func splitBlocks(content []byte) (blocks []block, isCut bool) {
	var open []string // The lines of the block that has begun.
	var kind, previous string
	lines, last := plainLines(content)
	for _, line := range lines {
		mark := markLine.FindStringSubmatch(line)
		switch {
		case mark == nil && open != nil:
			open = append(open, line)
		case mark == nil:
		case mark[1] == "BEGIN":
			if open != nil {
				blocks = append(blocks, block{kind: kind})
			}
			open, kind = []string{beginMark + mark[2] + "-----"}, mark[2]
		case len(open) > 1:
			open = append(open, "-----END "+mark[2]+"-----")
			decoded, _ := pem.Decode([]byte(strings.Join(open, "\n")))
			blocks, open = append(blocks, block{kind, decoded}), nil
		case open == nil && previous != "" && base64Line.MatchString(previous):
			blocks = append(blocks, block{kind: mark[2]}) // It has lost its first line.
		default:
			open = nil // An empty block, or a last line that was pasted twice.
		}
		previous = line
	}
	if open != nil {
		blocks = append(blocks, block{kind: kind})
	}
	return blocks, last != "" && (strings.HasPrefix(beginMark, last) || strings.HasPrefix(last, beginMark))
}

// plainLines returns the lines that are not blank, and the last one again if it has no end.
//
// PEM is printable ASCII, so all else is dropped. That takes care of what saving and joining leave
// anywhere in a file: byte-order marks, the zeros of UTF-16, and the Ctrl-Z of Windows' copy command.
func plainLines(content []byte) (lines []string, last string) {
	text := make([]byte, 0, len(content))
	for _, c := range content {
		if c == '\r' || c == '\n' {
			text = append(text, '\n')
		} else if ' ' <= c && c <= '~' {
			text = append(text, c)
		}
	}
	// Joining a file that lacks its last line break puts two marks on one line.
	text = joinedMarks.ReplaceAll(text, []byte("$1\n$2"))
	for line := range bytes.SplitSeq(text, []byte("\n")) {
		last = string(bytes.TrimSpace(line))
		if last != "" {
			lines = append(lines, last)
		}
	}
	return lines, last
}

var joinedMarks = regexp.MustCompile(`(?m)^( *-----END [^-\n]+-----) *(-----BEGIN )`)
