package memory

import (
	"net/netip"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

// Holds has each service's held removals by address, as [Service.Servers] has.
type Holds map[string]map[netip.AddrPort]*Hold

// Hold is the guard's reason to keep a server, a service or the certificates.
type Hold struct {
	Server *haproxy.ServerSpec
	Reason string
	// Since is when the sources began to ask for the removal. It is zero unless time can confirm that.
	Since time.Time
	// IsMass is set if it is held as a part of a mass removal.
	IsMass bool
	// IsForeign is set if the service is another group's.
	IsForeign bool
	// Doubts are those on which it was last judged.
	Doubts desired.Doubts
}

// Reason says why a server is held or, given the zero address, why anything of a service is.
func (h Holds) Reason(service string, addr netip.AddrPort) (reason string) {
	if own := h[service][addr]; own != nil {
		return own.Reason
	}
	if addr.IsValid() {
		return ""
	}
	for _, other := range h[service] {
		reason = max(reason, other.Reason)
	}
	return reason
}
