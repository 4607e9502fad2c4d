package haproxy

import (
	"net/netip"
	"slices"

	//nolint:gosec // marathon-lb's cookie values, which protect nothing.
	"github.com/pacer/pacer/reconcile/app"
)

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
		int64(check.Interval), int64(check.Fall), int64(check.Port), bit(check.TLS), int64(s.SlowStart), bit(s.Cookie != ""), int64(s.Options.MaxConn),
	}
	digest := int64(0)
	for _, option := range slices.Backward(options[:]) {
		digest = (digest*31 + option) % digestPrime
	}
	protocol := bit(s.TLS) + 2*bit(s.Options.HTTP2) + 4*int64(s.Options.SendProxy)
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

func bit(on bool) int64 {
	if on {
		return 1
	}
	return 0
}
