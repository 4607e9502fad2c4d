package haproxy

import (
	"crypto/sha1" //nolint:gosec // marathon-lb's cookie values, which protect nothing.
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/order"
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

// A server's id has two parts. The low bits are its slot, which "balance source" hashes, so it
// follows from the address and is alike on every replica. The 11 bits above, which that hash ignores,
// record the options that HAProxy does not report, and are zero if those are not known. They hold the
// protocol exactly, so that a server can be put back without its task, and a digest of the rest.
const (
	slotBits = 20
	SlotMask = 1<<slotBits - 1
	// digestPrime is the largest prime of which 12, one for each protocol, fit in 11 bits.
	digestPrime = 167
)

func firstSlot(server string) int { return app.Hash(BareName(server))%SlotMask + 1 }

// idIn returns the id of the server in a slot.
func (s *ServerSpec) idIn(slot int) int {
	var check app.Check
	if s.Check != nil && *s.Check != PassiveCheck {
		check = *s.Check
	}
	// The digest is stored. An option that is added at the end leaves it as it is, unless it is set.
	options := [...]int64{
		int64(check.Interval), int64(check.Fall), int64(check.Port), order.Bit(check.TLS), int64(s.SlowStart), order.Bit(s.Cookie != ""), int64(s.Options.MaxConn),
	}
	digest := int64(0)
	for _, option := range slices.Backward(options[:]) {
		digest = (digest*31 + option) % digestPrime
	}
	protocol := order.Bit(s.TLS) + 2*order.Bit(s.Options.HTTP2) + 4*int64(s.Options.SendProxy)
	return int(protocol*digestPrime+digest+1)<<slotBits | slot
}

// SettingsIn returns what an id records of its task's settings, which is how to speak to it.
func SettingsIn(id int) *app.TaskSettings {
	protocol := max(id>>slotBits-1, 0) / digestPrime
	return &app.TaskSettings{TLSToTasks: protocol&1 != 0, Options: app.ServerOptions{HTTP2: protocol&2 != 0, SendProxy: uint8(protocol / 4 % 3)}}
}

// UsedIDs has the address of the server behind each id and each slot of a backend.
type UsedIDs map[int]netip.AddrPort

// IDsOf leaves room for some new servers.
func IDsOf(backend Backend, room int) UsedIDs {
	used := make(UsedIDs, len(backend.Servers)+max(len(backend.Servers), room))
	for _, server := range backend.Servers {
		used[server.ID], used[server.ID&SlotMask] = server.Addr, server.Addr
	}
	return used
}

// Take returns an id for a new server. One that replaces another at its address shares that one's
// slot, so that the clients of "balance source" stay where they are.
func (used UsedIDs) Take(spec *ServerSpec) int {
	for slot := firstSlot(spec.Name); ; slot = slot%SlotMask + 1 {
		holder, isShared := used[slot]
		id := spec.idIn(slot)
		if _, isTaken := used[id]; !isTaken && (!isShared || holder == spec.Addr) {
			used[slot] = spec.Addr
			return id
		}
	}
}

// IsReaddressed reports whether pacer made a server that has since been given another address. Its
// id proves that, as the id follows from the name.
func (s Server) IsReaddressed() bool {
	const maxCollisions = 8
	distance := s.ID&SlotMask - firstSlot(s.Name)
	return !s.IsOurs() && app.Prefix(s.Name) != s.Name && s.ID != 0 && 0 <= distance && distance < maxCollisions
}

// HasRecord reports whether a server's id records its options.
func (s Server) HasRecord() bool { return s.ID > SlotMask }

// IDLike returns the id that the spec has in the slot of a server.
func (s *ServerSpec) IDLike(server Server) int { return s.idIn(server.ID & SlotMask) }
