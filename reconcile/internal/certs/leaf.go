package certs

import (
	"bytes"
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"regexp"
	"slices"
	"strings"
)

// certificate holds the few fields that pacer needs. crypto/x509 is not used for them, as it refuses
// certificates that HAProxy serves: those with a negative serial number, or on a rarer curve.
type certificate struct {
	Signed struct {
		Version   int `asn1:"optional,explicit,default:0,tag:0"`
		Serial    asn1.RawValue
		Signature pkix.AlgorithmIdentifier
		Issuer    asn1.RawValue
		Period    Period
		Subject   asn1.RawValue
		Key       struct {
			Raw       asn1.RawContent
			Algorithm pkix.AlgorithmIdentifier
		}
		IssuerID   asn1.BitString `asn1:"optional,tag:1"`
		SubjectID  asn1.BitString `asn1:"optional,tag:2"`
		Extensions []struct {
			ID       asn1.ObjectIdentifier
			Critical asn1.RawValue
			Value    asn1.RawValue `asn1:"optional"`
		} `asn1:"optional,explicit,tag:3"`
	}
}

const (
	oidCommonName  = "2.5.4.3"
	oidKeyID       = "2.5.29.14"
	oidAltNames    = "2.5.29.17"
	oidConstraints = "2.5.29.19"
	oidIssuerKeyID = "2.5.29.35"
)

var (
	keyTypes = map[string]string{
		"1.2.840.113549.1.1.1": "RSA", "1.2.840.113549.1.1.10": "RSA-PSS", "1.2.840.10045.2.1": "ECDSA",
		"1.3.101.112": "Ed25519", "1.3.101.113": "Ed448", "1.2.840.10040.4.1": "DSA",
	}
	// weakSignatures are RSA with MD5 or SHA-1, and ECDSA with SHA-1.
	weakSignatures = []string{"1.2.840.113549.1.1.4", "1.2.840.113549.1.1.5", "1.2.840.10045.4.1"}
)

// extension reads one into value, which it leaves alone if there is none.
func (c *certificate) extension(oid string, value any) {
	for _, e := range c.Signed.Extensions {
		if e.ID.String() != oid {
			continue
		}
		if e.Value.FullBytes == nil { // The flag before the value may be left out.
			e.Value = e.Critical
		}
		_, _ = asn1.Unmarshal(e.Value.Bytes, value)
	}
}

var hostPattern = regexp.MustCompile(`^(\*\.)?[a-z0-9_][a-z0-9_.-]{0,252}$`)

// names returns the hosts that HAProxy serves the certificate for, and how many of them, from the
// first, are alternative names. The rest are common names, which browsers ignore.
func (c *certificate) names() (names []string, alternative int) {
	add := func(text []byte) {
		if name := strings.ToLower(string(text)); hostPattern.MatchString(name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	const dnsName = 2
	var general []asn1.RawValue
	c.extension(oidAltNames, &general)
	for _, name := range general {
		if name.Class == asn1.ClassContextSpecific && name.Tag == dnsName {
			add(name.Bytes)
		}
	}
	alternative = len(names)

	type attributeSET []struct { // encoding/asn1 goes by the ending of this name.
		ID    asn1.ObjectIdentifier
		Value asn1.RawValue
	}
	var subject []attributeSET
	_, _ = asn1.Unmarshal(c.Signed.Subject.FullBytes, &subject)
	for _, attribute := range slices.Concat(subject...) {
		if attribute.ID.String() == oidCommonName {
			add(attribute.Value.Bytes)
		}
	}
	return names, alternative
}

func (c *certificate) isSelfIssued() bool {
	return bytes.Equal(c.Signed.Issuer.FullBytes, c.Signed.Subject.FullBytes)
}

// keyIDs returns the identifiers of its own key and of its issuer's. Either may be nil.
func (c *certificate) keyIDs() (own, issuer []byte) {
	var authority struct {
		KeyID []byte `asn1:"optional,tag:0"`
	}
	c.extension(oidKeyID, &own)
	c.extension(oidIssuerKeyID, &authority)
	return own, authority.KeyID
}

// mayBeAuthority includes all that are self-issued, as old roots do not say that they are authorities.
func (c *certificate) mayBeAuthority() bool {
	var constraints struct {
		IsCA bool `asn1:"optional"`
	}
	c.extension(oidConstraints, &constraints)
	return constraints.IsCA || c.isSelfIssued()
}

// weakness says why an HAProxy with OpenSSL's usual security level would refuse it, or is empty.
func (c *certificate) weakness() string {
	public, err := x509.ParsePKIXPublicKey(c.Signed.Key.Raw)
	if key, isRSA := public.(*rsa.PublicKey); err == nil && isRSA && key.N.BitLen() < 2048 {
		return "it has an RSA key of under 2048 bits"
	}
	if !c.isSelfIssued() && slices.Contains(weakSignatures, c.Signed.Signature.Algorithm.String()) {
		return "it is signed with SHA-1 or MD5"
	}
	return ""
}

// keyID is equal for a certificate and its private key. It is empty for a kind that Go does not know.
type keyID string

func (c *certificate) keyID() keyID {
	public, err := x509.ParsePKIXPublicKey(c.Signed.Key.Raw)
	if err != nil {
		return ""
	}
	return publicKeyID(public)
}

// identifyKey also returns the type of PEM block for the key's format. Both are empty if Go does not know it.
func identifyKey(der []byte) (id keyID, kind string) {
	kind = "PRIVATE KEY"
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		kind = "RSA PRIVATE KEY"
		key, err = x509.ParsePKCS1PrivateKey(der)
	}
	if err != nil {
		kind = "EC PRIVATE KEY"
		key, err = x509.ParseECPrivateKey(der)
	}
	if signer, ok := key.(crypto.Signer); ok && err == nil {
		return publicKeyID(signer.Public()), kind
	}
	return "", ""
}

func publicKeyID(public crypto.PublicKey) keyID {
	der, _ := x509.MarshalPKIXPublicKey(public)
	return keyID(der)
}

// chain is the certificates of one file, the leaf first.
type chain []link

type link struct {
	*certificate
	der, pem []byte
}

func (c chain) pem() (text []byte) {
	for _, l := range c {
		text = append(text, l.pem...)
	}
	return text
}

// needed leaves out what no client needs: repeats, roots, and authorities that do not lead to the leaf.
func (c chain) needed() chain {
	kept := chain{c[0]}
	for i := 0; i < len(kept); i++ {
		for _, l := range c {
			isIssuer := bytes.Equal(l.Signed.Subject.FullBytes, kept[i].Signed.Issuer.FullBytes)
			if isIssuer && !l.isSelfIssued() && !kept.has(l) {
				kept = append(kept, l)
			}
		}
	}
	return kept
}

// rooted returns the roots, and those that lead to one. As in OpenSSL, key identifiers tell apart issuers of one name.
func (c chain) rooted() (kept chain) {
	byIssuer := map[string]chain{}
	for _, l := range c {
		if issuer := string(l.Signed.Issuer.FullBytes); l.isSelfIssued() {
			kept = append(kept, l)
		} else {
			byIssuer[issuer] = append(byIssuer[issuer], l)
		}
	}
	for i := 0; i < len(kept); i++ {
		name := string(kept[i].Signed.Subject.FullBytes)
		own, _ := kept[i].keyIDs()
		var others chain
		for _, l := range byIssuer[name] {
			if _, issuer := l.keyIDs(); own == nil || issuer == nil || bytes.Equal(own, issuer) {
				kept = append(kept, l)
			} else {
				others = append(others, l)
			}
		}
		byIssuer[name] = others
	}
	return kept
}

func (c chain) has(l link) bool {
	return slices.ContainsFunc(c, func(other link) bool { return bytes.Equal(other.pem, l.pem) })
}
