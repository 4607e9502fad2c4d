package reconcile

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // marathon-lb's cookie values, which protect nothing.
	"encoding/hex"
	"hash/crc32"
	"net/netip"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/route"
)

// ServiceName names a port of an app or deployment group as marathon-lb does: "/shop/web" on port
// 10000 is "shop_web_10000". An id may hold letters, digits and "/._-".
func ServiceName(id string, port uint16) string {
	return strings.ReplaceAll(strings.TrimPrefix(id, "/"), "/", "_") + "_" + strconv.Itoa(int(port))
}

// appPrefix returns a service's name without its port, which all services of one app share.
func appPrefix(service string) string { return strings.TrimRight(service, "0123456789") }

func (a App) prefix() string { return appPrefix(ServiceName(cmp.Or(a.Group, a.ID), 0)) }

func isServiceName(name string) bool {
	id := appPrefix(name)
	if digits := len(name) - len(id); digits < 1 || digits > 5 || len(id) < 2 || len(name) > route.MaxText {
		return false
	}
	isForeign := func(char rune) bool { return !isAlphanumeric(char) && char != '_' && char != '-' && char != '.' }
	return id[len(id)-1] == '_' && isAlphanumeric(rune(id[0])) && !strings.ContainsFunc(id, isForeign)
}

func isAlphanumeric(char rune) bool {
	return 'a' <= char && char <= 'z' || 'A' <= char && char <= 'Z' || '0' <= char && char <= '9'
}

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
		if !isAlphanumeric(rune(char)) && char != '-' {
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

// hashOf is the same in every process, and small enough to add to.
func hashOf(name string) int { return int(crc32.ChecksumIEEE([]byte(name)) >> 2) }
