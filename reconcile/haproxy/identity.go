package haproxy

import (
	"crypto/sha1" //nolint:gosec // marathon-lb's cookie values, which protect nothing.
	"encoding/hex"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// ServerName names a server as marathon-lb does: after its address, with the host in front if that
// is something else.
func ServerName(host string, addr netip.AddrPort) string {
	name := make([]byte, 0, 128)
	if literal, err := netip.ParseAddr(host); host != "" && (err != nil || literal.Unmap() != addr.Addr()) {
		name = append(append(name, host[:min(len(host), route.MaxHost)]...), '_')
	}
	return string(appendAddress(name, addr))
}

// appendAddress completes a server's name, and turns what HAProxy would refuse in it into "_".
func appendAddress(name []byte, addr netip.AddrPort) []byte {
	name = strconv.AppendUint(append(addr.Addr().AppendTo(name), '_'), uint64(addr.Port()), 10)
	for i, char := range name {
		if !app.IsAlphanumeric(rune(char)) && char != '-' {
			name[i] = '_'
		}
	}
	return name
}

// SecondPrefix begins the name of a server whose own name is taken.
const SecondPrefix = "pacer_"

// BareName returns a server's name without any [SecondPrefix].
func BareName(server string) string {
	for strings.HasPrefix(server, SecondPrefix) {
		server = server[len(SecondPrefix):]
	}
	return server
}

// IsNamedAfter reports whether a server has the name of a task on a host.
func (s Server) IsNamedAfter(host string) bool {
	prefix, found := strings.CutSuffix(s.Name, ServerName(host, s.Addr))
	return found && strings.ReplaceAll(prefix, SecondPrefix, "") == ""
}

// IsOurs reports whether a server in one of pacer's backends is named after its own address.
func (s Server) IsOurs() bool {
	host, found := strings.CutSuffix(s.Name, string(appendAddress(make([]byte, 0, 64), s.Addr)))
	return found && s.Addr.IsValid() && (host == "" || host[len(host)-1] == '_')
}

// cookieFor is marathon-lb's, so that sticky sessions outlive a migration.
func cookieFor(server string) string {
	digest := sha1.Sum([]byte(server)) //nolint:gosec // See the import.
	return hex.EncodeToString(digest[:5])
}

// SparePrefix begins the name of every spare backend.
const SparePrefix = "spare."

// SpareName names a profile's nth spare backend. No service can have such a name.
func SpareName(p app.Profile, n int) string {
	return fmt.Sprintf("%s%s.%04d", SparePrefix, p, n)
}

// SpareProfile returns the profile of a spare backend, or false for any other backend.
func SpareProfile(backend string) (app.Profile, bool) {
	rest, hasPrefix := strings.CutPrefix(backend, SparePrefix)
	name, number, _ := strings.Cut(rest, ".")
	profile := app.ParseProfile(name)
	return profile, hasPrefix && profile != app.Profile{} && number != "" && strings.Trim(number, "0123456789") == ""
}

// IsSpare reports whether a backend has the name of a spare.
func IsSpare(backend string) bool {
	_, found := SpareProfile(backend)
	return found
}
