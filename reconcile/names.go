package reconcile

import (
	"crypto/sha1" //nolint:gosec // marathon-lb's cookie values, which protect nothing.
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// serverName names a server as marathon-lb does: after its address, with the host in front if that
// is something else.
func serverName(host string, addr netip.AddrPort) string {
	var buffer [128]byte
	name := buffer[:0]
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

// secondPrefix begins the name of a server whose own name is taken.
const secondPrefix = "pacer_"

func bareName(server string) string {
	for strings.HasPrefix(server, secondPrefix) {
		server = server[len(secondPrefix):]
	}
	return server
}

// isNamedAfter reports whether a server has the name of a task on a host.
func (s Server) isNamedAfter(host string) bool {
	prefix, found := strings.CutSuffix(s.Name, serverName(host, s.Addr))
	return found && strings.ReplaceAll(prefix, secondPrefix, "") == ""
}

// isOurs reports whether a server in one of pacer's backends is named after its own address.
func (s Server) isOurs() bool {
	var buffer [64]byte
	host, found := strings.CutSuffix(s.Name, string(appendAddress(buffer[:0], s.Addr)))
	return found && s.Addr.IsValid() && (host == "" || host[len(host)-1] == '_')
}

func bit(on bool) int64 {
	if on {
		return 1
	}
	return 0
}

// cookieFor is marathon-lb's, so that sticky sessions outlive a migration.
func cookieFor(server string) string {
	digest := sha1.Sum([]byte(server)) //nolint:gosec // See the import.
	return hex.EncodeToString(digest[:5])
}
