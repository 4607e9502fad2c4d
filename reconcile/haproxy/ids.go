package haproxy

import (
	"cmp"
	"iter"
	"net/netip"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// A server's id has two parts. The low bits are its slot, which "balance source" hashes, so it follows from the
// address and is alike on every replica. The 11 bits above are its [OptionsNumber].
const (
	slotBits = 20
	SlotMask = 1<<slotBits - 1
)

// OptionsNumber says which of a service's sets of options a server has, as HAProxy reports few of them. The
// [Options] table has each set under its number. It is zero for a server that pacer did not number.
//
// Each way to speak to a task has a block of numbers, so that a server can be put back with neither its task nor
// that table. The first of a block is for a server with no other option, and the last for one whose options are
// not known. Those two have no entry. Servers that verify their tasks share a short last block, since no id could
// tell their authority.
type OptionsNumber int

const (
	// blockSize is such that twelve blocks fit in 11 bits.
	blockSize = 167

	firstVerifying, lastVerifying OptionsNumber = 12*blockSize + 1, 1<<11 - 1
)

// OptionsNumber returns the number in the server's id.
func (s Server) OptionsNumber() OptionsNumber { return OptionsNumber(s.ID >> slotBits) }

// Plain returns the first number of the same block.
func (n OptionsNumber) Plain() OptionsNumber { return (n-1)/blockSize*blockSize + 1 }

// IsPlain reports whether the number is the first of its block.
func (n OptionsNumber) IsPlain() bool { return n%blockSize == 1 }

// HasEntry reports whether the number is one that the table can have.
func (n OptionsNumber) HasEntry() bool { return n%blockSize > 1 && n != lastVerifying }

// In returns the id that a server has with this number in the slot of another id.
func (n OptionsNumber) In(id int) int { return int(n)<<slotBits | id&SlotMask }

// PlainNumber returns the first of the server's block.
func (s *ServerSpec) PlainNumber() OptionsNumber {
	if s.Verifies() {
		return firstVerifying
	}
	block := order.Bit(s.TLS) + 2*order.Bit(s.Options.HTTP2) + 4*int64(s.Options.SendProxy)
	return OptionsNumber(block*blockSize + 1)
}

// UnknownNumber returns the last of the server's block.
func (s *ServerSpec) UnknownNumber() OptionsNumber {
	return min(s.PlainNumber()+blockSize-1, lastVerifying)
}

// OptionSets returns how many sets the server's block has room for.
func (s *ServerSpec) OptionSets() int { return int(s.UnknownNumber()-s.PlainNumber()) - 1 }

// Verifies reports whether the server checks its task's certificate.
func (s *ServerSpec) Verifies() bool { return s.Options.Identity.Authority != "" }

// NumbersFor yields those that the text of the server's options may have, the best first. The order follows
// from the text, so that pacers agree with no lock.
func (s *ServerSpec) NumbersFor(options string) iter.Seq[OptionsNumber] {
	return func(yield func(OptionsNumber) bool) {
		first := app.Hash(options)
		for i := range s.OptionSets() {
			if !yield(s.PlainNumber() + 1 + OptionsNumber((first+i)%s.OptionSets())) {
				return
			}
		}
	}
}

// unknownAuthority is the name of no file, so a server that has it is never made.
const unknownAuthority = "?"

// SettingsIn returns what an id tells of its task's settings, which is how to speak to it. Who the task must be
// is taken from the options of its service.
func SettingsIn(id int, service app.ServerOptions) *app.TaskSettings {
	if OptionsNumber(id>>slotBits) >= firstVerifying {
		service.Identity.Authority = cmp.Or(service.Identity.Authority, unknownAuthority)
		return &app.TaskSettings{TLSToTasks: true, Options: service}
	}
	block := max(id>>slotBits-1, 0) / blockSize
	settings := &app.TaskSettings{TLSToTasks: block&1 != 0, Options: app.ServerOptions{HTTP2: block&2 != 0, SendProxy: uint8(block / 4 % 3)}}
	if settings.TLSToTasks {
		settings.Options.Identity = app.Identity{Name: service.Identity.Name, NameFrom: service.Identity.NameFrom}
	}
	return settings
}

func firstSlot(server string) int { return app.Hash(BareName(server))%SlotMask + 1 }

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
// slot if their numbers differ, so that the clients of "balance source" stay where they are.
func (used UsedIDs) Take(spec *ServerSpec, number OptionsNumber) int {
	for slot := firstSlot(spec.Name); ; slot = slot%SlotMask + 1 {
		holder, isShared := used[slot]
		id := number.In(slot)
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

// HasRecord reports whether a server's id has an [OptionsNumber].
func (s Server) HasRecord() bool { return s.ID > SlotMask }
