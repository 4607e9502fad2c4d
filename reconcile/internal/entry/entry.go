// Package entry spells pacer's map entries, for the code that writes them and for the HAProxy rules that read them.
// Operators' folders store these formats.
//
// It does not know which entries should exist, or do.
package entry

import (
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
)

// Field is a position, from 1, in a value whose parts are joined by "|".
type Field int

// String returns the HAProxy converter that picks the field.
func (f Field) String() string { return "field(" + strconv.Itoa(int(f)) + ",|)" }

// Of returns the field of a value, or "" if the value ends before it.
func (f Field) Of(value string) string {
	for range f - 1 {
		_, value, _ = strings.Cut(value, "|")
	}
	value, _, _ = strings.Cut(value, "|")
	return value
}

// Value holds the parts of a value, indexed by [Field].
type Value [4]string

// String joins the parts, and leaves out empty ones at the end.
func (v *Value) String() string { return strings.TrimRight(strings.Join(v[1:], "|"), "|") }

// The fields of each kind of value.
var (
	// Route is for the hosts, ports and appids maps. Any words about its rules come after those.
	Route = struct{ Service, Kind Field }{1, 2}
	// Binding is for the bindings map. See [BindingValue].
	Binding = struct{ Backend Field }{1}
	// Owner is for the owners map.
	Owner = struct{ Service, Profile Field }{1, 2}
	// Check is for the checks map. Only the entry of a single server names its service.
	Check = struct{ Path, Host, Service Field }{1, 2, 3}
)

// PlainRoute follows the service in the value of a route that has no rule.
const PlainRoute = "|plain"

// Keys of the layout map that only some configurations have, and their values.
const (
	// DefaultCertFact is "true" if the TLS listeners have a default certificate.
	DefaultCertFact = "default-cert"
	// NoPassthroughFact is "true" if the HTTPS port ends all TLS.
	NoPassthroughFact = "no-tls-passthrough"
	// OuterFact says how an outer balancer speaks for its clients.
	OuterFact          = "outer-balancer"
	OuterHeaders       = "headers"
	OuterProxyProtocol = "proxy-protocol"
)

// DefaultCertificateKey has the digest of the default certificate.
var DefaultCertificateKey = haproxy.Checks.Key(certs.DefaultKey)

// pacer's records of the whole process.
var (
	// FilledKey is there once HAProxy has been filled. It is saved with the warm state, so an HAProxy that
	// starts from that has it too.
	FilledKey = haproxy.Checks.Key("pacer/filled")
	// BehindKey is in the saves of a pacer that keeps running, and not in HAProxy for long. While a new process
	// has it, requests wait for that pacer to send what has changed since the save.
	BehindKey = haproxy.Checks.Key("pacer/behind")
	// PartsKey is there while any route matches a part of a host name. Without it, requests skip those lookups.
	PartsKey = haproxy.Checks.Key("pacer/host-parts")
	// GraceKey has the Unix time at which the grace period after an outage of ZooKeeper ends.
	GraceKey = haproxy.Checks.Key("pacer/grace")
)

// NoticeInfix follows the service in the key of a notice.
const NoticeInfix = "/notice/"

// IsNoticeKey reports whether a key of the checks map is that of a notice.
func IsNoticeKey(key haproxy.Key) bool { return strings.Contains(key.Name, NoticeInfix) }
