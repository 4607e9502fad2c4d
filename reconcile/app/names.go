package app

import (

	//nolint:gosec // marathon-lb's cookie values, which protect nothing.

	"hash/crc32"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/route"
)

// ServiceName names a port of an app or deployment group as marathon-lb does: "/shop/web" on port
// 10000 is "shop_web_10000". An id may hold letters, digits and "/._-".
func ServiceName(id string, port uint16) string {
	return strings.ReplaceAll(strings.TrimPrefix(id, "/"), "/", "_") + "_" + strconv.Itoa(int(port))
}

// Prefix returns a service's name without its port, which all services of one app share.
func Prefix(service string) string { return strings.TrimRight(service, "0123456789") }

// IsServiceName reports whether [ServiceName] could have made a name from a valid id.
func IsServiceName(name string) bool {
	id := Prefix(name)
	if digits := len(name) - len(id); digits < 1 || digits > 5 || len(id) < 2 || len(name) > route.MaxText {
		return false
	}
	isForeign := func(char rune) bool { return !IsAlphanumeric(char) && char != '_' && char != '-' && char != '.' }
	return id[len(id)-1] == '_' && IsAlphanumeric(rune(id[0])) && !strings.ContainsFunc(id, isForeign)
}

// IsAlphanumeric is for ASCII alone.
func IsAlphanumeric(char rune) bool {
	return 'a' <= char && char <= 'z' || 'A' <= char && char <= 'Z' || '0' <= char && char <= '9'
}

// Hash is the same in every process, and small enough to add to.
func Hash(name string) int { return int(crc32.ChecksumIEEE([]byte(name)) >> 2) }

// GlobalScope stands in a scope for what belongs to no service, such as the certificates. A pass over
// it reads all of HAProxy.
const GlobalScope = ""

// PlainWord spells a task's id, or a group, with only the characters that Marathon's own ids have.
func PlainWord(id string) string {
	// maxWord keeps a key well within what HAProxy takes. The end of a task's id is what sets it apart.
	const maxWord = 256
	return strings.Map(func(char rune) rune {
		if IsAlphanumeric(char) || char == '.' || char == '-' {
			return char
		}
		return '_'
	}, id[max(len(id)-maxWord, 0):])
}
