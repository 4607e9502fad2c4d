package policy

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Allow admits only the listed clients. Its members are prefixes of an IPv6 address in hexadecimal, with IPv4
// mapped into IPv6, since HAProxy cannot look up a service and a range together in any other way.
var Allow = &Policy{
	Name:   "allow",
	Label:  "HAPROXY_{n}_BACKEND_NETWORK_ALLOWED_ACL",
	Effect: "allows only these clients",
	Stage:  StageAllowList,

	Restricts:      true,
	RefusesClients: true,

	Parse: func(text string, port Port) (Setting, error) {
		ranges, err := parseRanges(text, port.Items)
		return AllowList(ranges...), err
	},
	Spell: func(text string) (words []string) {
		ranges, _ := parseRanges(text, new(int))
		for _, prefix := range ranges {
			words = append(words, prefix.String())
		}
		return words
	},
	Includes: func(own, other Setting) bool {
		return !slices.ContainsFunc(own.Members, func(member string) bool { return !other.Takes(member) })
	},
	Rules: Rules{Admit: clientACL("pacer_notes_allowed_client") + `
    {{.RuleSet}} set-var(txn.denied) bool(true) if {{asked}} pacer_notes_allowed_client !{{member "txn.client"}}`,
	},
	Describe: nothing, // The ranges are listed apart.
	Examples: []Example{
		{Value: "127.0.0.8/30, ::1", Path: "/", From: netip.MustParseAddr("127.0.0.11"), WantStatus: 200, WantPath: "/"},
		{Value: "127.0.0.8/30, ::1", Path: "/", From: netip.MustParseAddr("127.0.0.12"), WantStatus: 403},
		{Value: "127.0.0.0/255.255.255.0", Path: "/", From: netip.MustParseAddr("127.0.1.1"), WantStatus: 403},
		{Value: "::/0", Path: "/", WantStatus: 200, WantPath: "/"},
	},
}

// clientACL returns an ACL that always holds, and sets txn.client to the client's address as a member spells it.
func clientACL(name string) string {
	return `
    acl ` + name + ` src,hex,set-var(txn.client) -m len 32
    acl ` + name + ` str(00000000000000000000FFFF),concat(,txn.client),set-var(txn.client) -m found`
}

// maxRanges is for all the ports of an app together.
const maxRanges = 10_000

// parseRanges returns sorted, distinct ranges, and at least one. It adds them to the app's count.
func parseRanges(text string, count *int) ([]netip.Prefix, error) {
	items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(items) == 0 || len(items) > maxRanges-*count {
		return nil, fmt.Errorf("list from 1 to %d addresses or ranges, on all the app's ports together", maxRanges)
	}
	*count += len(items)
	ranges := make([]netip.Prefix, len(items))
	for i, item := range items {
		ranges[i] = ParseRange(item)
		if !ranges[i].IsValid() {
			return nil, fmt.Errorf("%.60q is not an address or a range such as 10.0.0.0/8", item)
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges), nil
}

// mappedBits is the length of the prefix under which IPv4 is mapped into IPv6.
const mappedBits = 96

// ParseRange reads an address, alone or with a length or a dotted mask. It is invalid on failure.
func ParseRange(text string) netip.Prefix {
	address, length, hasLength := strings.Cut(text, "/")
	addr, err := netip.ParseAddr(address)
	if err != nil || addr.Zone() != "" {
		return netip.Prefix{}
	}
	if !hasLength {
		length = strconv.Itoa(addr.BitLen())
	} else if mask, err := netip.ParseAddr(length); err == nil && mask.Is4() && addr.Is4() {
		word := binary.BigEndian.Uint32(mask.AsSlice())
		if ones := bits.LeadingZeros32(^word); word<<ones == 0 {
			length = strconv.Itoa(ones)
		}
	}
	prefix, err := netip.ParsePrefix(address + "/" + length)
	if err == nil && addr.Is4In6() {
		prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked()
}

const hexDigits = "0123456789ABCDEF"

// AllowList returns the setting for some ranges. One that ends inside a digit takes a member for each value of that digit.
func AllowList(ranges ...netip.Prefix) Setting {
	var members []string
	for _, prefix := range ranges {
		address := prefix.Masked().Addr().As16()
		length := prefix.Bits() + 128 - prefix.Addr().BitLen()
		digits := []byte(strings.ToUpper(hex.EncodeToString(address[:]))[:(length+3)/4])
		members = append(members, string(digits))
		for range 1<<(4*len(digits)-length) - 1 {
			last := &digits[len(digits)-1]
			*last = hexDigits[strings.IndexByte(hexDigits, *last)+1]
			members = append(members, string(digits))
		}
	}
	return Setting{Members: SetOf(members)}
}

// AllowedRanges returns a range for each member of a service's allow list, in order. It is nil if there is no list.
func (s Settings) AllowedRanges() (ranges []netip.Prefix) {
	for _, digits := range s[Allow.Name].Members {
		address, _ := hex.DecodeString(digits + strings.Repeat("0", max(0, 32-len(digits))))
		switch addr, _ := netip.AddrFromSlice(address); {
		case addr.Is4In6():
			ranges = append(ranges, netip.PrefixFrom(addr.Unmap(), 4*len(digits)-mappedBits))
		case addr.Is6():
			ranges = append(ranges, netip.PrefixFrom(addr, 4*len(digits)))
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return ranges
}
