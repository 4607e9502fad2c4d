package reconcile

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/observed"
)

// CertificateView is a certificate of the folder as one HAProxy serves it.
type CertificateView struct {
	// File is the path of its chain within the folder.
	File  string   `json:"file"`
	Names []string `json:"names"`
	// KeyType is "RSA", "ECDSA" or a rarer one.
	KeyType  string    `json:"keyType"`
	NotAfter time.Time `json:"notAfter"`
	// RenewBy is when it begins to count as expiring.
	RenewBy time.Time `json:"renewBy"`
	// Default is set if it is for clients that ask for no name, or for an unknown one.
	Default bool `json:"default"`
	// State is "served", "pending" while HAProxy does not have it, "replaced" if others serve all of
	// its names, or "refused".
	State string `json:"state"`
	// Reason says which files have replaced it, even for some names, or why HAProxy refuses it or may.
	Reason string `json:"reason,omitempty"`
}

// describeCertificates lists those of a set, the first to expire first. Both the set and o may be nil.
func describeCertificates(s *desired.CertificateSet, o *observed.State) []CertificateView {
	views := []CertificateView{}
	if s == nil {
		return views
	}
	loaded := map[string]bool{}
	for i := 0; o != nil && i < len(o.Certificates); i++ {
		loaded[o.Certificates[i]] = true
	}
	view := func(p *certs.Pair, state, reason string) {
		views = append(views, CertificateView{
			File: p.File, Names: append([]string{}, p.Names...), KeyType: p.KeyType, NotAfter: p.NotAfter, RenewBy: p.RenewBy(),
			Default: p == s.Fallback, State: state, Reason: reason,
		})
	}
	for _, use := range s.Choice.Uses {
		var rivals []string
		for _, rival := range use.Rivals {
			rivals = append(rivals, rival.File)
		}
		reason := "clients get " + strings.Join(rivals, ", ")
		if rivals == nil {
			reason = ""
		} else if use.Hosts != nil {
			reason += ", except for " + strings.Join(use.Hosts, ", ")
		}
		switch {
		case use.Name == "" && use.Pair != s.Fallback:
			view(use.Pair, "replaced", reason)
		case use.Name != "" && !loaded[use.Name], use.Pair == s.Fallback && !o.HasDefault(s.Fallback):
			view(use.Pair, "pending", cmp.Or(use.Doubt, reason))
		default:
			view(use.Pair, "served", reason)
		}
	}
	for _, pair := range s.Folder.Pairs {
		if reason := s.Refused[pair.Digest]; reason != "" {
			view(pair, "refused", reason)
		}
	}
	slices.SortStableFunc(views, func(a, b CertificateView) int { return a.NotAfter.Compare(b.NotAfter) })
	return views
}
