package certs

import "time"

const (
	// A certificate is [Expiring] for the last quarter of its life, and for at most maxNotice. Tools
	// renew it when a third or more is left, so they have failed by then.
	noticeShare = 4
	maxNotice   = 14 * 24 * time.Hour
)

// Period is a certificate's life.
type Period struct{ NotBefore, NotAfter time.Time }

func (c *certificate) period() Period {
	return Period{c.Signed.Period.NotBefore.UTC(), c.Signed.Period.NotAfter.UTC()}
}

// Validity says where a certificate is in its life.
type Validity uint8

// The stages of that life.
const (
	Early Validity = iota
	Valid
	Expiring
	Expired
)

// RenewBy returns when the certificate begins to be [Expiring].
func (p Period) RenewBy() time.Time {
	life := p.NotAfter.Sub(p.NotBefore)
	return p.NotAfter.Add(-min(life/noticeShare, maxNotice))
}

// ValidityAt returns the stage at some time.
func (p Period) ValidityAt(now time.Time) Validity {
	switch {
	case now.After(p.NotAfter):
		return Expired
	case now.Before(p.NotBefore):
		return Early
	case now.After(p.RenewBy()):
		return Expiring
	default:
		return Valid
	}
}
