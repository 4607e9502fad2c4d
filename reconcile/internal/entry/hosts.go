package entry

import (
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
}

// ValueFor returns the value of the record's entry.
func (r HostRecord) ValueFor(host string) string {
	return string(r.Version) + "|" + policy.HostMember(host) + "|" + r.Authority
}

// ParseHostRecord is the inverse of [HostRecord.ValueFor].
func ParseHostRecord(value string) HostRecord {
	return HostRecord{policy.Version(Field(1).Of(value)), Field(3).Of(value)}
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

// Authorities leaves out the versions.
func (records HostRecords) Authorities() certs.HostAuthorities {
	authorities := make(certs.HostAuthorities, len(records))
	for host, record := range records {
		authorities[host] = record.Authority
	}
	return authorities
}
