package certs

import (
	"bytes"
	"slices"
)

// chain is the certificates of one file, the leaf first.
type chain []link

type link struct {
	*certificate
	pem []byte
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

func (c chain) has(l link) bool {
	return slices.ContainsFunc(c, func(other link) bool { return bytes.Equal(other.pem, l.pem) })
}
