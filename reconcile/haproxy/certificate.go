package haproxy

import (
	"slices"
	"strconv"
	"strings"
)

// Certificate is a certificate chain with its private key. An authority is one with only a name and certificates.
type Certificate struct {
	// Name is its name in HAProxy: a plain file name that changes whenever the chain does. Only the
	// default certificate, "pacer-default.pem", keeps its name, and is on no list of pacer's.
	Name string
	// PEM has no blank line.
	PEM []byte
	// Hosts, if set, are the only names that it is served for. A "!" takes a name out of a wildcard.
	Hosts []string
	// Authority, if set, is HAProxy's name for the one that its clients are asked for a certificate from.
	Authority string
}

// Options returns what stands in brackets on the certificate's line. Whether a client needs a certificate is left
// to the rules, which know the service.
func (c Certificate) Options() string {
	if c.Authority == "" {
		return ""
	}
	return "verify optional ca-file " + c.Authority
}

// Line returns the certificate as a list has it.
func (c Certificate) Line() string {
	words := []string{c.Name}
	if c.Authority != "" {
		words = append(words, "["+c.Options()+"]")
	}
	return strings.Join(append(words, c.Hosts...), " ")
}

// AuthorityIn returns the authority that the options of a line name, if any.
func AuthorityIn(options string) string {
	_, rest, _ := strings.Cut(options, "ca-file ")
	name, _, _ := strings.Cut(rest, " ")
	return name
}

// CountIn reads what HAProxy says of an authority, as in "2 certificate(s)".
func CountIn(text string) int {
	digits, _, _ := strings.Cut(text, " ")
	count, _ := strconv.Atoi(digits)
	return count
}

// ParseList reads a file of certificates' lines, or "show ssl crt-list".
func ParseList(list string) (certificates []Certificate) {
	for line := range strings.Lines(list) {
		name, rest, _ := strings.Cut(strings.Clone(strings.TrimSpace(line)), " ")
		if name == "" || name == "#" {
			continue
		}
		options, hosts, hasOptions := strings.Cut(rest, "]")
		if !hasOptions {
			options, hosts = "", rest
		}
		certificates = append(certificates, Certificate{Name: name, Hosts: strings.Fields(hosts), Authority: AuthorityIn(options)})
	}
	return certificates
}

// CertificateFile returns the part of a certificate's name that stays the same when it is renewed.
func CertificateFile(name string) string {
	name = strings.TrimSuffix(name, ".pem")
	return name[:strings.LastIndexByte(name, '.')+1]
}

// FindCertificate returns a certificate with no PEM if the list has none of this name.
func FindCertificate(list []Certificate, name string) Certificate {
	if at := slices.IndexFunc(list, func(c Certificate) bool { return c.Name == name }); at >= 0 {
		return list[at]
	}
	return Certificate{Name: name}
}
