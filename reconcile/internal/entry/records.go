package entry

import (
	"fmt"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
)

// DefaultCertificateKey has the digest of the default certificate.
var DefaultCertificateKey = haproxy.Checks.Key(certs.DefaultKey)

// pacer's records of the whole process.
var (
	// FilledKey is there once HAProxy has been filled. It is saved with the warm state, so an HAProxy that
	// starts from that has it too.
	FilledKey = haproxy.Checks.Key("pacer/filled")
	// PartsKey is there while any route matches a part of a host name. Without it, requests skip those lookups.
	PartsKey = haproxy.Checks.Key("pacer/host-parts")
	// GraceKey has the Unix time at which the grace period after an outage of ZooKeeper ends.
	GraceKey = haproxy.Checks.Key("pacer/grace")
)

// HAProxy's checks map records each drain, so that a pacer which cannot read the drains applies those
// that HAProxy has. The key is pacer/drain/TARGET. The value is the start and the end, in Unix
// milliseconds, and 1 if the drain is forced.

// DrainPrefix begins the key of a drain.
const DrainPrefix = "pacer/drain/"

// DrainValue spells a drain for its entry.
func DrainValue(d app.Drain) string {
	var until int64
	if !d.Until.IsZero() {
		until = d.Until.UnixMilli()
	}
	return fmt.Sprintf("%d,%d,%s", d.Since.UnixMilli(), until, flagField(d.Force))
}

// ParseDrain is the inverse of [DrainValue].
func ParseDrain(target, value string) app.Drain {
	var since, until, force int64
	_, _ = fmt.Sscanf(value, "%d,%d,%d", &since, &until, &force) // What cannot be read is a drain with no end.
	d := app.Drain{Target: target, Since: time.UnixMilli(since), Force: force == 1}
	if until != 0 {
		d.Until = time.UnixMilli(until)
	}
	return d
}

// NoticeInfix follows the service in the key of a notice.
const NoticeInfix = "/notice/"

// IsNoticeKey reports whether a key of the checks map is that of a notice.
func IsNoticeKey(key haproxy.Key) bool { return strings.Contains(key.Name, NoticeInfix) }
