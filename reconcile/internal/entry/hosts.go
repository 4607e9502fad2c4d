package entry

import (
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// HostRecord says which authority verifies the clients that give a server name. See [policy.ClientCA].
type HostRecord struct {
	Version policy.Version
	// Authority is HAProxy's name for it. It is empty if the host, unlike its wildcard, asks for no certificate.
	Authority string
	// Since is the first epoch whose connections have met no issuer that the authority lacks.
	Since int
}

// EpochKey is that of [policy.EpochKey].
var EpochKey = haproxy.Checks.Key(policy.EpochKey)

// ValueFor returns the value of the record's entry.
func (r HostRecord) ValueFor(host string) string {
	return string(r.Version) + "|" + policy.HostMember(host) + "|" + r.Authority + "|" + strconv.Itoa(r.Since)
}

// ParseHostRecord is the inverse of [HostRecord.ValueFor].
func ParseHostRecord(value string) HostRecord {
	since, _ := strconv.Atoi(Field(4).Of(value))
	return HostRecord{policy.Version(Field(1).Of(value)), Field(3).Of(value), since}
}

// HostRecordKey takes a host, or a wildcard such as "*.example.com".
func HostRecordKey(host string) haproxy.Key {
	return haproxy.Checks.Key(policy.ClientCARecord + strings.Replace(host, route.AnyHost, route.WildcardKey, 1))
}

// RecordedHost is the inverse of [HostRecordKey]. It returns "" for any other key.
func RecordedHost(key haproxy.Key) string {
	host, isRecord := strings.CutPrefix(key.Name, policy.ClientCARecord)
	if !isRecord || key.Table != haproxy.Checks {
		return ""
	}
	return strings.Replace(host, route.WildcardKey, route.AnyHost, 1)
}

// HostRecords are by host or wildcard.
type HostRecords map[string]HostRecord

// For returns the record that applies to a host or a wildcard. It is zero if none does.
func (records HostRecords) For(host string) HostRecord { return records[certs.Covering(records, host)] }

// Authorities leaves out the versions.
func (records HostRecords) Authorities() certs.HostAuthorities {
	authorities := make(certs.HostAuthorities, len(records))
	for host, record := range records {
		authorities[host] = record.Authority
	}
	return authorities
}
