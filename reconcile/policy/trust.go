package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// This file makes the table of a service that has [ClientCA].

// Version stands for an authority's content. It is two numbers, as a stick table holds no more in one field.
type Version string

// VersionOf takes a digest of the content.
func VersionOf(digest string) Version {
	sum := sha256.Sum256([]byte(digest))
	return Version(fmt.Sprintf("%d.%d", binary.BigEndian.Uint32(sum[:]), binary.BigEndian.Uint32(sum[4:])))
}

// unknownVersion is trusted like one whose certificates are gone. It is not 0.0, which is what a session that
// HAProxy has no note of gets.
const unknownVersion Version = "1.1"

// Or returns the version of a handshake during a change, which has met either of two.
func (v Version) Or(next Version) Version {
	if v == next {
		return v
	}
	return VersionOf(string(v + " " + next))
}

func (v Version) member() string { return "v" + string(v) + "/" }

// The value of a version's member is how far it is trusted, and then how many changes ago it was current.
const (
	// trustsAll is for a version whose certificates the authority still has.
	trustsAll = "all-"
	// trustsSome admits a client only if the authority still has its issuer's key, or its own certificate. The client
	// must have named one of the service's hosts: under another, that version may still verify whatever its issuers claim.
	trustsSome = "some-"
	maxAge     = 16
)

// Trust is what a service's table is made from.
type Trust struct {
	Version Version
	// Fingerprints and KeyIDs are those of the authority's certificates.
	Fingerprints, KeyIDs [][]byte
	// Hosts are the service's.
	Hosts []string
}

// Table returns the members. It keeps the versions of the earlier table,
// so that a renewal cuts off only the clients whose issuer has gone.
func (t Trust) Table(earlier Setting) []string {
	table := map[string]string{}
	for _, host := range t.Hosts {
		table[HostMember(host)] = "own"
	}
	for _, fingerprint := range t.Fingerprints {
		table[fmt.Sprintf("c%X", fingerprint)] = "issuer"
	}
	for _, id := range t.KeyIDs {
		table[fmt.Sprintf("k%02X%X", len(id), id)] = "issuer"
	}
	hasLostAny := slices.ContainsFunc(earlier.Members, func(member string) bool {
		key, _, _ := strings.Cut(member, " ")
		return strings.HasPrefix(key, "c") && table[key] == ""
	})
	isChange := earlier.LookUp(t.Version.member()) != trustsAll+"0"
	for _, member := range earlier.Members {
		key, value, _ := strings.Cut(member, " ")
		level, digits, isVersion := strings.Cut(value, "-")
		age, _ := strconv.Atoi(digits)
		if !isVersion || isChange && age == maxAge {
			continue
		}
		if !isChange {
			table[key] = value
			continue
		}
		trust := level + "-"
		if hasLostAny {
			trust = trustsSome
		}
		table[key] = trust + strconv.Itoa(age+1)
		if age == 0 {
			table[Version(strings.Trim(key, "v/")).Or(t.Version).member()] = table[key]
		}
	}
	table[t.Version.member()] = trustsAll + "0"
	table[unknownVersion.member()] = trustsSome + strconv.Itoa(maxAge)
	return tableOf(table)
}

// IsTrustedBy reports whether a service's setting admits every client of a version.
func (v Version) IsTrustedBy(s Setting) bool {
	return strings.HasPrefix(s.LookUp(v.member()), trustsAll)
}
