package certs

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

const (
	// Prefix begins HAProxy's name for each certificate on pacer's list.
	Prefix = "pacer-cert."
	// DefaultName is HAProxy's name for the default certificate. HAProxy cannot be told to make
	// another one the default, so this one is renewed in place.
	DefaultName = "pacer-default.pem"
	// BlankName is the file of a certificate for no host, which lets a listener start with no other.
	BlankName = "pacer-blank.pem"
	// DefaultKey names the entry of the checks map that holds the [Digest] of the default certificate.
	DefaultKey = "pacer/default-certificate"
)

// isOwnCopy reports whether pacer has written a file of this name. Reading it would keep a deleted certificate in use.
func isOwnCopy(name string) bool {
	return strings.HasPrefix(name, Prefix) || name == DefaultName || name == BlankName
}

// Digest changes whenever text does.
func Digest(text []byte) string {
	digest := sha256.Sum256(text)
	return hex.EncodeToString(digest[:8])
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9-]`)

// prefixOf returns how HAProxy's names begin for all versions of a file or, if path ends in "/",
// for all files of a subfolder.
func prefixOf(path string) string {
	const longest = 200 // The whole name must be one that a file can have.
	name := unsafeInName.ReplaceAllString(path, "_")
	if name = Prefix + name[:min(len(name), longest)]; strings.HasSuffix(path, "/") {
		return name
	}
	return name + "."
}

// Refusal is HAProxy's reason for not taking a certificate. Sending it again would not help.
type Refusal string

func (r Refusal) Error() string { return "HAProxy refuses it: " + string(r) }

var refusalPattern = regexp.MustCompile(`(?i)(unable to (load|set|use)|inconsistencies between|no private key|can't load the payload)[^\n]{0,250}`)

// RefusalIn returns the [Refusal] in HAProxy's reply. It returns nil if the reply finds no fault with
// the certificate itself, as when another client has the certificates locked.
func RefusalIn(reply string) error {
	if reason := refusalPattern.FindString(reply); reason != "" {
		return Refusal(strings.TrimRight(reason, ". "))
	}
	return nil
}
