// Package route says which requests a route takes, and which of two routes HAProxy prefers. It is pacer's
// one model of routing, and a test holds it to the rules that package layout writes.
//
// It knows no app, and nothing of what an HAProxy holds.
package route

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Kind is a way to match requests.
type Kind uint8

// The kinds, in the order in which HAProxy tries them on each listener.
const (
	// OnEveryHost is a path whatever the host. It comes first unless the host's own route is more than [Open].
	OnEveryHost Kind = iota + 1
	OnHostAndPort
	OnHost
	// OnWildcard is one more label in front of a name.
	OnWildcard
	OnSuffix
	OnPrefix
	// OnAnyHost is a path on the hosts that no other route names.
	OnAnyHost

	// OnAddressAndPort and OnPort are for the service ports.
	OnAddressAndPort
	OnPort

	// OnAppID is for the app-id port.
	OnAppID
	kinds
)

// String returns the kind's name in JSON.
func (k Kind) String() string {
	return [kinds]string{"", "path", "host", "host", "wildcard", "suffix", "prefix", "any-host", "port", "port", "app-id"}[k]
}

// How keys are spelt. Within a kind, HAProxy takes the longest key that begins the request's own.
const (
	// WildcardKey stands for "*", which the Data Plane API would refuse.
	WildcardKey = "~"
	// PrefixKey is followed by the beginning of a host.
	PrefixKey = "~beg~"
	// SuffixKey is followed by the end of a host spelt backwards. HAProxy can find the longest prefix in a
	// map, but of suffixes only the one that was added first.
	SuffixKey = "~end~"
	// MaxSuffix is the number of bytes that HAProxy's rules turn round.
	MaxSuffix = 64
	// PathEnd follows the path of a request, so a key that ends in it matches that path alone. No path
	// holds it, as it begins the query.
	PathEnd = "?"
)

// Match is the requests that a route takes. It ignores letter case. Only this package makes one, so its
// key is always safe to put in a map.
type Match struct {
	kind Kind
	key  string
}

// ParseHostKey is the inverse of [Match.Key] for a match by host or path.
func ParseHostKey(key string) Match {
	host, _, _ := strings.Cut(key, "/")
	switch {
	case host == "":
		return Match{OnEveryHost, key}
	case strings.HasPrefix(host, SuffixKey):
		return Match{OnSuffix, key}
	case strings.HasPrefix(host, PrefixKey):
		return Match{OnPrefix, key}
	case host == WildcardKey:
		return Match{OnAnyHost, key}
	case strings.HasPrefix(host, WildcardKey):
		return Match{OnWildcard, key}
	case strings.Contains(host, ":"):
		return Match{OnHostAndPort, key}
	default:
		return Match{OnHost, key}
	}
}

// ParsePortKey is the inverse of [Match.Key] for a service port.
func ParsePortKey(key string) Match {
	if strings.Contains(key, ":") {
		return Match{OnAddressAndPort, key}
	}
	return Match{OnPort, key}
}

// ParseAppIDKey is the inverse of [Match.Key] for an app id.
func ParseAppIDKey(key string) Match { return Match{OnAppID, key} }

// Key is the name of the match's entry in one of HAProxy's maps.
func (m Match) Key() string { return m.key }

// Kind is zero for the zero match.
func (m Match) Kind() Kind { return m.kind }

// IsByHost reports whether the match is for the HTTP and HTTPS ports.
func (m Match) IsByHost() bool { return OnEveryHost <= m.kind && m.kind <= OnAnyHost }

// IsByHostPart reports whether it is by a suffix or a prefix of the host.
func (m Match) IsByHostPart() bool { return m.kind == OnSuffix || m.kind == OnPrefix }

// IsByPort reports whether it is for a service port.
func (m Match) IsByPort() bool { return m.kind == OnAddressAndPort || m.kind == OnPort }

// Host returns the name, as [ForHost] takes it, or else the suffix or the prefix. It is empty for [OnEveryHost].
func (m Match) Host() string {
	switch m.kind {
	case OnSuffix:
		return reverse(m.key[len(SuffixKey):])
	case OnPrefix:
		return m.key[len(PrefixKey):]
	}
	host, _, _ := strings.Cut(m.key, "/")
	if m.kind == OnWildcard || m.kind == OnAnyHost {
		return AnyHost + host[len(WildcardKey):]
	}
	return host
}

// Path returns the path, or the path prefix, of a match by host.
func (m Match) Path() string { return strings.TrimSuffix(m.pathKey(), PathEnd) }

// pathKey is the path as the key spells it.
func (m Match) pathKey() string {
	if slash := strings.IndexByte(m.key, '/'); slash >= 0 {
		return m.key[slash:]
	}
	return "/"
}

// IsExact reports whether the match is for one path alone.
func (m Match) IsExact() bool { return strings.HasSuffix(m.key, PathEnd) }

// AsPrefix returns the match with its path as a prefix.
func (m Match) AsPrefix() Match { return Match{m.kind, strings.TrimSuffix(m.key, PathEnd)} }

// Listener returns the address, if any, and the port of a match by port.
func (m Match) Listener() (addr netip.Addr, port int) {
	colon := strings.LastIndexByte(m.key, ':')
	if colon > 0 {
		addr, _ = netip.ParseAddr(m.key[:colon])
	}
	port, _ = strconv.Atoi(m.key[colon+1:])
	return addr, port
}

// As returns the narrowest match of a kind that takes all that m does, if there is one. For a request,
// its key is what HAProxy looks up.
func (m Match) As(kind Kind) (Match, bool) {
	namesHost := m.kind == OnHostAndPort || m.kind == OnHost
	var key string
	switch {
	case kind == m.kind:
		key = m.key
	case kind == OnEveryHost && m.IsByHost():
		key = m.pathKey()
	case kind == OnHost && namesHost:
		key = hostName(m.Host()) + m.pathKey()
	case kind == OnWildcard && namesHost:
		name := hostName(m.Host())
		if dot := strings.IndexByte(name, '.'); dot > 0 {
			key = WildcardKey + name[dot:] + m.pathKey()
		}
	case kind == OnSuffix && (namesHost || m.kind == OnWildcard):
		key = SuffixKey + reverse(strings.TrimPrefix(hostName(m.Host()), AnyHost))
	case kind == OnPrefix && namesHost:
		key = PrefixKey + m.Host()
	case kind == OnAnyHost && m.IsByHost():
		key = WildcardKey + m.pathKey()
	case kind == OnPort && m.IsByPort():
		key = m.key[strings.LastIndexByte(m.key, ':')+1:]
	}
	return Match{kind, key}, key != ""
}

// hostName returns a host without its port and its final dot.
func hostName(host string) string {
	if name, hasPort := strings.CutSuffix(strings.TrimRight(host, "0123456789"), ":"); hasPort {
		host = name
	}
	return strings.TrimSuffix(host, ".")
}

func reverse(text string) string {
	reversed := []byte(text)
	slices.Reverse(reversed)
	return string(reversed)
}

// Contains reports whether m takes every request that another match does.
func (m Match) Contains(other Match) bool {
	narrowest, exists := other.As(m.kind)
	if !m.IsByHost() {
		return exists && narrowest == m
	}
	return exists && strings.HasPrefix(narrowest.key, m.key)
}

// Wider yields each match by host, of one kind, that contains m. The narrowest comes first.
func (m Match) Wider(kind Kind) iter.Seq[Match] {
	return func(yield func(Match) bool) {
		narrowest, exists := m.As(kind)
		head := strings.IndexByte(narrowest.key, '/')
		if head < 0 {
			head = len(SuffixKey)
		}
		for end := len(narrowest.key); exists && end > head; end-- {
			if !yield(Match{kind, narrowest.key[:end]}) {
				return
			}
		}
	}
}

// SharesPaths reports whether two matches by host take some path in common, whatever their hosts.
func (m Match) SharesPaths(other Match) bool {
	return strings.HasPrefix(m.pathKey(), other.pathKey()) || strings.HasPrefix(other.pathKey(), m.pathKey())
}

// Compare puts first the match that HAProxy prefers for a request that both take.
func Compare(a, b Match) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(len(b.key), len(a.key)), strings.Compare(a.key, b.key))
}

// Request is what HAProxy routes by. Which fields count depends on the listener.
type Request struct {
	// Host is the header as it was sent, and Path has no query. They are for the HTTP and HTTPS ports.
	Host, Path string
	// Local is the service port that was connected to. Its address may be unknown.
	Local netip.AddrPort
	// AppID is the header X-Marathon-App-Id, on the app-id port.
	AppID string
}

// Match returns the narrowest match that takes the request. Its key is for lookups only.
func (r Request) Match() Match {
	switch {
	case r.Local.Port() != 0:
		return ForPort(r.Local.Addr(), r.Local.Port(), false).Match
	case r.AppID != "":
		return Match{OnAppID, strings.ToLower(r.AppID)}
	default:
		return Match{OnHostAndPort, strings.ToLower(r.Host+cmp.Or(r.Path, "/")) + PathEnd}
	}
}

// Takes reports whether a request is among those of m.
func (m Match) Takes(r Request) bool { return m.Contains(r.Match()) }

// String describes the match, as in "host shop.example.com/cart" or "port 10000".
func (m Match) String() string {
	switch {
	case m.IsByPort():
		return "port " + m.key
	case m.kind == OnAppID && m.Host() != "":
		return "app id " + m.Path() + " on " + m.Host()
	case m.kind == OnAppID:
		return "app id " + m.key
	case m.kind == OnSuffix:
		return "hosts ending in " + m.Host()
	case m.kind == OnPrefix:
		return "hosts beginning with " + m.Host()
	case m.IsExact():
		return m.AsPrefix().String() + " (exact path)"
	case m.kind == OnEveryHost:
		return "path " + m.key + " on every host"
	default:
		return "host " + m.Host() + m.Path()
	}
}
