package reconcile

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// Route is one way in to a service. Only the constructors make one, so its text is always safe to
// put in a map.
type Route struct {
	key    Key
	tls    bool
	scheme scheme
	// onlyGuards is set by [Route.OnlyToGuard].
	onlyGuards bool
	// rules is set only in a route that was read from HAProxy, or is about to be written there.
	rules routeRules
}

// scheme says which listeners a host route is for.
type scheme uint8

const (
	anyScheme scheme = iota
	httpOnly
	httpsOnly
)

// routeRules apply to every request under a route.
type routeRules struct {
	redirect bool
	access   access
}

type access uint8

const (
	open access = iota
	// first routes come before the paths on every host.
	first
	// guarded routes belong to a service with [Service.GuardsHosts]. No path on every host takes their requests.
	guarded
	// closed routes answer 503.
	closed
)

// AnyHost is the host of a route that matches whatever host no other route names.
const AnyHost = "*"

// wildcard stands for "*" in a key, where the Data Plane API would refuse it.
const wildcard = "~"

const (
	maxHost = 260
	maxText = 1024
)

var hostPattern = regexp.MustCompile(`^(\*\.)?[a-z0-9_]([a-z0-9_-]*)(\.[a-z0-9_][a-z0-9_-]*)*(:[0-9]{1,5})?$`)

// HostRoute matches requests by host and path prefix, ignoring case. The host is a name, a name
// with a port, "*.example.com" for one more label, or [AnyHost]. An empty path matches all paths.
func HostRoute(host, path string) (Route, error) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	wildcardWithPort := strings.HasPrefix(host, "*") && strings.Contains(host, ":")
	if host != AnyHost && (len(host) > maxHost || wildcardWithPort || !hostPattern.MatchString(host)) {
		return Route{}, errors.New("not a host name: write one like shop.example.com or *.example.com, in ASCII and with no scheme or path")
	}
	if path == "" {
		path = "/"
	}
	if err := CheckText(path); err != nil {
		return Route{}, err
	}
	// A path never holds "?" or "#", and the Data Plane API cannot address a key with the others.
	if path[0] != '/' || strings.ContainsAny(path, "?#=,*$&{}") {
		return Route{}, errors.New(`not a plain path prefix: begin it with "/" and leave out any of ? # = , * $ & { }`)
	}
	return Route{key: Key{Hosts, strings.Replace(host, AnyHost, wildcard, 1) + strings.ToLower(path)}}, nil
}

// ExactRoute is a [HostRoute] for one path alone, with any query. It comes before the host's prefixes.
func ExactRoute(host, path string) (Route, error) {
	route, err := HostRoute(host, path)
	if err == nil {
		route.key.Name += entry.PathEnd
	}
	return route, err
}

// prefixKey returns the key that the route would have if its path were a prefix.
func (r Route) prefixKey() Key {
	return Key{r.key.Table, strings.TrimSuffix(r.key.Name, entry.PathEnd)}
}

func (r Route) isExact() bool { return r.key != r.prefixKey() }

// PathRoute matches a path prefix on every host, and comes before the hosts' own routes. A
// [HostRoute] for [AnyHost] comes after them.
func PathRoute(path string) (Route, error) {
	route, err := HostRoute(AnyHost, path)
	route.key.Name = strings.TrimPrefix(route.key.Name, wildcard)
	return route, err
}

var hostPartPattern = regexp.MustCompile(`^[a-z0-9_.-]+$`)

// HostSuffixRoute matches the hosts that end in some text, at any depth. The longest suffix wins,
// but only if no [HostRoute] other than one for [AnyHost] matches.
func HostSuffixRoute(suffix string) (Route, error) {
	if suffix = strings.ToLower(suffix); len(suffix) > entry.MaxSuffix || !hostPartPattern.MatchString(suffix) || strings.HasSuffix(suffix, ".") {
		return Route{}, fmt.Errorf("not the end of a host name: write one like .example.com, of at most %d bytes and with no port", entry.MaxSuffix)
	}
	return Route{key: Key{Hosts, entry.HostSuffix + reverse(suffix)}}, nil
}

// HostPrefixRoute matches the hosts that begin with some text. It comes after a [HostSuffixRoute].
func HostPrefixRoute(prefix string) (Route, error) {
	if prefix = strings.ToLower(prefix); len(prefix) > maxHost || !hostPartPattern.MatchString(strings.Replace(prefix, ":", "", 1)) {
		return Route{}, errors.New("not the beginning of a host name: write one like www., in ASCII")
	}
	return Route{key: Key{Hosts, entry.HostPrefix + prefix}}, nil
}

func reverse(text string) string {
	reversed := []byte(text)
	slices.Reverse(reversed)
	return string(reversed)
}

// OnlyOver limits a route by host or path to HTTPS, or else to plain HTTP. The other answers 503.
func (r Route) OnlyOver(https bool) Route {
	if r.key.Table == Hosts && !r.tls {
		r.scheme = httpOnly + scheme(bit(https))
	}
	return r
}

// OnlyToGuard makes a route by host lead nowhere. It extends the rule of a service with
// [Service.GuardsHosts] to requests that the service does not take, which answer 503.
func (r Route) OnlyToGuard() Route {
	r.onlyGuards = r.key.Table == Hosts && !r.tls
	return r
}

// matchesHostPart reports whether the route is by a suffix or a prefix of the host.
func (r Route) matchesHostPart() bool {
	return r.hasKeyPrefix(entry.HostSuffix) || r.hasKeyPrefix(entry.HostPrefix)
}

func (r Route) hasKeyPrefix(prefix string) bool {
	return r.key.Table == Hosts && strings.HasPrefix(r.key.Name, prefix)
}

func (r Route) needsFormat2() bool {
	return r.matchesHostPart() || r.isExact() || r.isOnEveryHost()
}

// PassthroughRoute matches TLS connections by server name, and leaves them encrypted. It contests
// the host with every [HostRoute] for the host's root.
func PassthroughRoute(host string) (Route, error) {
	if host == AnyHost || strings.Contains(host, ":") {
		return Route{}, errors.New("not a TLS server name: write one like shop.example.com or *.example.com")
	}
	route, err := HostRoute(host, "")
	route.tls = err == nil
	return route, err
}

// PortRoute matches connections to a service port: on one address, or on all if bind is zero or
// unspecified. With tls, HAProxy ends TLS there and accepts no clear text.
func PortRoute(bind netip.Addr, port uint16, tls bool) Route {
	name := strconv.Itoa(int(port))
	if bind.IsValid() && !bind.IsUnspecified() {
		name = bind.Unmap().WithZone("").String() + ":" + name
	}
	return Route{key: Key{Ports, name}, tls: tls}
}

var appIDPattern = regexp.MustCompile(`^/[a-z0-9/._-]+$`)

// AppIDRoute matches requests whose X-Marathon-App-Id header is id, ignoring case.
func AppIDRoute(id string) (Route, error) {
	id = "/" + strings.TrimPrefix(strings.ToLower(id), "/")
	if len(id) > maxText || !appIDPattern.MatchString(id) {
		return Route{}, errors.New("not an app id: use letters, digits and / . _ - only")
	}
	return Route{key: Key{AppIDs, id}}, nil
}

// String describes the route, as in "host shop.example.com/cart" or "port 10000 (TLS)".
func (r Route) String() string {
	switch {
	case r.key.Table == Hosts && r.tls:
		return describeHostKey(r.key.Name) + " (TLS passthrough)"
	case r.onlyGuards:
		return describeHostKey(r.key.Name) + " (only guarded)"
	case r.key.Table == Hosts:
		return describeHostKey(r.key.Name) + [...]string{httpOnly: " (HTTP only)", httpsOnly: " (HTTPS only)"}[r.scheme]
	case r.key.Table == AppIDs:
		return "app id " + r.key.Name
	case r.tls:
		return "port " + r.key.Name + " (TLS)"
	default:
		return "port " + r.key.Name
	}
}

func describeHostKey(name string) string {
	if suffix, found := strings.CutPrefix(name, entry.HostSuffix); found {
		return "hosts ending in " + reverse(suffix)
	}
	if prefix, found := strings.CutPrefix(name, entry.HostPrefix); found {
		return "hosts beginning with " + prefix
	}
	if prefix, found := strings.CutSuffix(name, entry.PathEnd); found {
		return describeHostKey(prefix) + " (exact path)"
	}
	if rest, found := strings.CutPrefix(name, wildcard); found {
		return "host " + AnyHost + rest
	}
	if strings.HasPrefix(name, "/") {
		return "path " + name + " on every host"
	}
	return "host " + name
}

// needsHTTP reports whether the route is matched by reading a request.
func (r Route) needsHTTP() bool {
	return r.key.Table == AppIDs || r.key.Table == Hosts && !r.tls
}

// listener returns the address, if any, and the port of a port route.
func (r Route) listener() (addr netip.Addr, port int) {
	colon := strings.LastIndexByte(r.key.Name, ':')
	if colon > 0 {
		addr, _ = netip.ParseAddr(r.key.Name[:colon])
	}
	port, _ = strconv.Atoi(r.key.Name[colon+1:])
	return addr, port
}

// CheckText reports why a path or URL cannot be stored in a map, where it must stay one inert word.
func CheckText(text string) error {
	if len(text) > maxText {
		return fmt.Errorf("longer than %d bytes: shorten it", maxText)
	}
	for _, char := range text {
		if cli.IsUnsafe(char) || strings.ContainsRune(`>|"`+"`", char) {
			return fmt.Errorf("the character %q is not allowed: remove or percent-encode it", char)
		}
	}
	return nil
}
