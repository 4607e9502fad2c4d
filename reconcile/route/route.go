package route

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/cli"
)

// Route is one way in to a service: a match, and what is done with its requests.
type Route struct {
	Match
	// TLS has a service port end TLS, and a host pass it through.
	TLS    bool
	Scheme Scheme
	// OnlyGuards is set by [Route.OnlyToGuard].
	OnlyGuards bool
	// Rules is set only in a route that was read from HAProxy, or is about to be written there.
	Rules Rules
}

// Scheme says which listeners a host route is for.
type Scheme uint8

// The schemes.
const (
	AnyScheme Scheme = iota
	HTTPOnly
	HTTPSOnly
)

// Rules apply to every request under a route.
type Rules struct {
	// Policies names those that apply whichever service takes the request: a neighbour's, and its own that cover.
	Policies Words
	Access   Access
}

// Access says how strict a route is. Only an open one loses requests to a path on every host.
type Access uint8

const (
	// Open routes have no rule.
	Open Access = iota
	// First routes outrank the paths on every host.
	First
	// Guarded routes belong to a service with a rule, such as a password, for all under its hosts.
	Guarded
	// Closed routes answer 503.
	Closed
)

// AnyHost is the host of a route that matches whatever host no other route names.
const AnyHost = "*"

// The most bytes of a host, and of any other text in a map.
const (
	MaxHost = 260
	MaxText = 1024
)

var (
	hostPattern     = regexp.MustCompile(`^(\*\.)?[a-z0-9_]([a-z0-9_-]*)(\.[a-z0-9_][a-z0-9_-]*)*(:[0-9]{1,5})?$`)
	hostPartPattern = regexp.MustCompile(`^[a-z0-9_.-]+$`)
	appIDPattern    = regexp.MustCompile(`^/[a-z0-9/._-]+$`)
)

// ForHost matches requests by host and path prefix. The host is a name, a name with a port,
// "*.example.com" for one more label, or [AnyHost]. An empty path matches all paths.
func ForHost(host, path string) (Route, error) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	wildcardWithPort := strings.HasPrefix(host, "*") && strings.Contains(host, ":")
	if host != AnyHost && (len(host) > MaxHost || wildcardWithPort || !hostPattern.MatchString(host)) {
		return Route{}, errors.New("not a host name: write one like shop.example.com or *.example.com, in ASCII and with no scheme or path")
	}
	path = cmp.Or(path, "/")
	if err := CheckText(path); err != nil {
		return Route{}, err
	}
	// A path never holds "?" or "#", and the Data Plane API cannot address a key with the others.
	if path[0] != '/' || strings.ContainsAny(path, "?#=,*$&{}") {
		return Route{}, errors.New(`not a plain path prefix: begin it with "/" and leave out any of ? # = , * $ & { }`)
	}
	return Route{Match: ParseHostKey(strings.Replace(host, AnyHost, WildcardKey, 1) + strings.ToLower(path))}, nil
}

// ForExactPath is [ForHost] for one path alone, with any query.
func ForExactPath(host, path string) (Route, error) {
	r, err := ForHost(host, path)
	if err == nil {
		r.key += PathEnd
	}
	return r, err
}

// ForPath matches a path prefix on every host.
func ForPath(path string) (Route, error) {
	r, err := ForHost(AnyHost, path)
	if err == nil {
		r.Match, _ = r.As(OnEveryHost)
	}
	return r, err
}

// ForSuffix matches the hosts that end in some text, at any depth.
func ForSuffix(suffix string) (Route, error) {
	suffix = strings.ToLower(suffix)
	if len(suffix) > MaxSuffix || !hostPartPattern.MatchString(suffix) || strings.HasSuffix(suffix, ".") {
		return Route{}, fmt.Errorf("not the end of a host name: write one like .example.com, of at most %d bytes and with no port", MaxSuffix)
	}
	return Route{Match: Match{OnSuffix, SuffixKey + reverse(suffix)}}, nil
}

// ForPrefix matches the hosts that begin with some text.
func ForPrefix(prefix string) (Route, error) {
	prefix = strings.ToLower(prefix)
	if len(prefix) > MaxHost || !hostPartPattern.MatchString(strings.Replace(prefix, ":", "", 1)) {
		return Route{}, errors.New("not the beginning of a host name: write one like www., in ASCII")
	}
	return Route{Match: Match{OnPrefix, PrefixKey + prefix}}, nil
}

// ForPassthrough matches TLS connections by server name, and leaves them encrypted. It contests
// the host with every route for the host's root.
func ForPassthrough(host string) (Route, error) {
	if host == AnyHost || strings.Contains(host, ":") {
		return Route{}, errors.New("not a TLS server name: write one like shop.example.com or *.example.com")
	}
	r, err := ForHost(host, "")
	r.TLS = err == nil
	return r, err
}

// ForPort matches connections to a service port: on one address, or on all if bind is zero or
// unspecified. With tls, HAProxy ends TLS there and accepts no clear text.
func ForPort(bind netip.Addr, port uint16, tls bool) Route {
	key := strconv.Itoa(int(port))
	if bind.IsValid() && !bind.IsUnspecified() {
		key = bind.Unmap().WithZone("").String() + ":" + key
	}
	return Route{Match: ParsePortKey(key), TLS: tls}
}

// ForAppID matches requests whose X-Marathon-App-Id header is id.
func ForAppID(id string) (Route, error) {
	id = "/" + strings.TrimPrefix(strings.ToLower(id), "/")
	if len(id) > MaxText || !appIDPattern.MatchString(id) {
		return Route{}, errors.New("not an app id: use letters, digits and / . _ - only")
	}
	return Route{Match: Match{OnAppID, id}}, nil
}

// OnlyAt limits a route by app id to one of HAProxy's addresses, unless that is zero or unspecified.
func (r Route) OnlyAt(bind netip.Addr) Route {
	if r.kind == OnAppID && bind.IsValid() && !bind.IsUnspecified() {
		r.key = bind.Unmap().WithZone("").String() + r.key
	}
	return r
}

// OnlyOver limits a route by host or path to HTTPS, or else to plain HTTP. The other answers 503.
func (r Route) OnlyOver(https bool) Route {
	switch {
	case !r.IsByHost() || r.TLS:
	case https:
		r.Scheme = HTTPSOnly
	default:
		r.Scheme = HTTPOnly
	}
	return r
}

// OnlyToGuard makes a route by host lead nowhere. It extends a service's rule for all under its hosts
// to requests that the service does not take, which answer 503.
func (r Route) OnlyToGuard() Route {
	r.OnlyGuards = r.IsByHost() && !r.TLS
	return r
}

// IsPassthrough reports whether the route leaves TLS to the tasks.
func (r Route) IsPassthrough() bool { return r.IsByHost() && r.TLS }

// NeedsHTTP reports whether the route is matched by reading a request.
func (r Route) NeedsHTTP() bool { return r.kind == OnAppID || r.IsByHost() && !r.TLS }

// IsStricterThan reports whether the route turns away any request that an earlier version of it did not.
func (r Route) IsStricterThan(was Route) bool {
	gainsPolicy := slices.ContainsFunc(r.Rules.Policies.All(), func(name string) bool { return !was.Rules.Policies.Has(name) })
	losesScheme := r.Scheme != AnyScheme && r.Scheme != was.Scheme
	return r.Rules.Access > was.Rules.Access || gainsPolicy || losesScheme
}

// String describes the route, as in "host shop.example.com/cart" or "port 10000 (TLS)".
func (r Route) String() string {
	switch {
	case r.IsPassthrough():
		return r.Match.String() + " (TLS passthrough)"
	case r.TLS:
		return r.Match.String() + " (TLS)"
	case r.OnlyGuards:
		return r.Match.String() + " (only guarded)"
	default:
		return r.Match.String() + [...]string{HTTPOnly: " (HTTP only)", HTTPSOnly: " (HTTPS only)"}[r.Scheme]
	}
}

// CheckText reports why a path or URL cannot be stored in a map, where it must stay one inert word.
func CheckText(text string) error {
	if len(text) > MaxText {
		return fmt.Errorf("longer than %d bytes: shorten it", MaxText)
	}
	return CheckCharacters(text)
}

// CheckCharacters is [CheckText] for a text of any length.
func CheckCharacters(text string) error {
	for _, char := range text {
		if cli.IsUnsafe(char) || strings.ContainsRune(`>|"`+"`", char) {
			return fmt.Errorf("the character %q is not allowed: remove or percent-encode it", char)
		}
	}
	return nil
}
