package observed

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// Follow says what the rules of package layout do with a request for a URL, by the maps.
// It leaves the app and the near misses to its caller, who says whether a TLS handshake is sure to fail.
func (o *State) Follow(u *url.URL, lacksCertificate bool) haproxy.Request {
	r := haproxy.Request{URL: u.String()}
	port, refusal := o.listenerFor(u)
	if refusal.words != "" {
		r.Status, r.Outcome = refusal.status, refusal.words
		return r
	}
	var m route.Match
	var inherited route.Words
	if port != 0 {
		addr, err := netip.ParseAddr(u.Hostname())
		if bound := o.boundRoute(port); err != nil && bound != "" {
			r.Outcome = "it depends on the address, since HAProxy has a route for " + bound + ": give an address in place of the name"
			return r
		}
		m = o.lookUp(route.Request{Local: netip.AddrPortFrom(addr, port)}.Match(), route.OnAddressAndPort, route.OnPort)
	} else {
		m, inherited = o.lookUpHost(u)
	}
	found := o.RouteAt(m)
	service, isFound := o.Holder(m)
	if isFound {
		r.Route, r.Service = found.String(), service
	}
	endsTLS := port == 0 && !o.passesThrough(found) || port != 0 && found.TLS
	switch {
	case u.Scheme == "https" && endsTLS && lacksCertificate:
		r.Outcome = "the TLS handshake fails, as no certificate has the name " + HostOf(u) + ": put one in --cert-dir"
	case !isFound && port != 0:
		r.Outcome = "no app has this service port, so HAProxy closes the connection"
	case !isFound:
		r.Status, r.Outcome = 404, "no route has this host and path"
	case service == "":
		r.Outcome = "a map entry that was added by hand leads to the backend " + o.Entries[entry.RouteKey(m)]
	default:
		policies := o.PoliciesOf(service)
		var byPolicy policy.Answer
		byPolicy, r.Policies = o.askPolicies(policies, inherited, found, u)
		a := o.answerBy(found, service, u, byPolicy)
		r.Status, r.Outcome, r.Passed, r.Allow = a.status, a.words, a.isPassed, policies.AllowedRanges()
	}
	return r
}

// answer is what comes of a request.
type answer struct {
	// status is HAProxy's own, or zero if it gives none.
	status   int
	words    string
	isPassed bool
}

// listenerFor returns the service port of a URL, or zero if it is routed by its host, or else what becomes of it.
// A URL with no port is for the HTTP or HTTPS port whatever its number, as a container may publish that as 80 or 443.
func (o *State) listenerFor(u *url.URL) (servicePort uint16, refusal answer) {
	f := o.Facts
	if f == nil {
		return 0, answer{words: "HAProxy's own configuration decides the routes"}
	}
	port, own, other := defaultPorts[u.Scheme], f.httpPort, f.HTTPSPort
	if u.Scheme == "https" {
		own, other = other, own
	}
	if u.Port() != "" {
		port, _ = strconv.Atoi(u.Port())
	} else if !f.isServicePort(port) {
		port = own
	}
	isClearText := port == f.appIDPort || port == f.statsPort
	switch {
	case port == 0 && u.Port() == "":
		return 0, answer{words: "HAProxy has no listener for " + u.Scheme}
	case port == 0: // It must not pass for a listener that is off.
	case port == own:
		return 0, answer{}
	case f.isServicePort(port):
		return uint16(port), answer{}
	case port == other, isClearText && u.Scheme == "https":
		return 0, wrongScheme(u)
	case port == f.appIDPort:
		return 0, answer{status: 404, words: "this port routes by the header X-Marathon-App-Id, which a URL does not have"}
	case port == f.statsPort:
		return 0, answer{words: "this port has HAProxy's statistics and health checks, and leads to no app"}
	case f.IsOwnPort(port):
		return 0, answer{words: "a frontend of your own has this port, and its rules decide"}
	}
	return 0, answer{words: fmt.Sprintf("none of pacer's listeners has port %s, and its service ports are %s", u.Port(), cmp.Or(f.ServicePorts(), "off"))}
}

var defaultPorts = map[string]int{"http": 80, "https": 443}

// boundRoute describes a route of a service port that is for one address alone, if there is any.
func (o *State) boundRoute(port uint16) (found string) {
	anywhere := route.ForPort(netip.Addr{}, port, false)
	for key := range o.Entries {
		if m := entry.MatchOf(key); m.Kind() == route.OnAddressAndPort && anywhere.Contains(m) {
			found = max(found, m.String())
		}
	}
	return found
}

func wrongScheme(u *url.URL) answer {
	return answer{words: "the port is not for " + u.Scheme + ", so the request fails"}
}

// lookUpHost returns the zero match if no route takes the request. The policies are those of the
// host's own route, even if another route then takes it.
func (o *State) lookUpHost(u *url.URL) (route.Match, route.Words) {
	if u.Scheme == "https" {
		serverName := route.Request{Host: u.Host}.Match().AsPrefix()
		byName := o.RouteAt(o.lookUp(serverName, route.OnHost, route.OnWildcard))
		if o.passesThrough(byName) {
			return byName.Match, ""
		}
	}
	// A client leaves the scheme's own port out of its Host header.
	host := strings.TrimSuffix(u.Host, ":"+strconv.Itoa(defaultPorts[u.Scheme]))
	request := route.Request{Host: host, Path: u.EscapedPath()}.Match()
	own := o.RouteAt(o.lookUp(request, route.OnHostAndPort, route.OnAnyHost))
	m, path := own.Match, o.RouteAt(o.lookUp(request, route.OnEveryHost, route.OnEveryHost))
	if path.Kind() != 0 && own.Rules.Access == route.Open && !refuses(path, u) {
		m = path.Match
	}
	if route.IsChallenge(u.EscapedPath()) && !o.isForChallenges(m) {
		if onAnyHost := o.lookUp(request, route.OnAnyHost, route.OnAnyHost); o.isForChallenges(onAnyHost) {
			m = onAnyHost
		}
	}
	return m, own.Rules.Policies
}

// isForChallenges also holds for an operator's entry, which HAProxy never passes over.
func (o *State) isForChallenges(m route.Match) bool {
	service, exists := o.Holder(m)
	return m.IsForChallenges() && service != "" || exists && service == "" && m.Kind() != route.OnAnyHost
}

// lookUp tries a range of kinds in order, and returns the first match that HAProxy has for a request, or the zero one.
// It shortens a host's key byte by byte, as an operator's entry can end anywhere.
func (o *State) lookUp(request route.Match, first, last route.Kind) route.Match {
	for kind := first; kind <= last; kind++ {
		m, exists := request.As(kind)
		key, shortest := entry.RouteKey(m), len(m.Key())
		if m.IsByHost() {
			shortest = 1
		}
		for end := min(len(key.Name), route.MaxHost+route.MaxText+len(route.PathEnd)); exists && end >= shortest; end-- {
			key.Name = key.Name[:end]
			if o.Entries[key] != "" {
				return entry.MatchOf(key)
			}
		}
	}
	return route.Match{}
}

// passesThrough reports whether HAProxy leaves the TLS of a route to the tasks.
func (o *State) passesThrough(r route.Route) bool {
	return r.IsPassthrough() && !o.Facts.noPassthrough
}

// HostOf returns a URL's host as a route spells it.
func HostOf(u *url.URL) string { return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".") }

// refuses reports whether a route is only for the other of HTTP and HTTPS.
func refuses(r route.Route, u *url.URL) bool {
	return r.Scheme == route.HTTPOnly && u.Scheme == "https" || r.Scheme == route.HTTPSOnly && u.Scheme == "http"
}

// askPolicies returns the first answer that a service's policies, or those that it inherits, give to a request,
// and what else they do to it.
func (o *State) askPolicies(own policy.Settings, inherited route.Words, r route.Route, u *url.URL) (first policy.Answer, effects []haproxy.PolicyEffect) {
	request := policy.Request{
		Host: strings.ToLower(u.Hostname()), Path: cmp.Or(u.EscapedPath(), "/"), Query: u.RawQuery, IsTLS: u.Scheme == "https", IsByHost: r.IsByHost(),
	}
	// The rules by host run before all the others.
	inOrder := slices.SortedStableFunc(slices.Values(policy.All()), func(a, b *policy.Policy) int { return order.Bools(a.Rules.ByHost == "", b.Rules.ByHost == "") })
	for _, p := range inOrder {
		setting, applies := own[p.Name]
		request.IsInherited = !applies && !p.IsLent() && inherited.Has(string(p.Name))
		if lender := r.Rules.Policies.Lender(string(p.Name)); lender != "" {
			setting, request.IsInherited = o.PoliciesOf(lender)[p.Name], true
		}
		if !applies && !request.IsInherited {
			continue
		}
		effect := p.Effect
		if p.Answer != nil {
			first, effect = cmp.Or(first, p.Answer(setting, request)), ""
		}
		if p.Describe != nil {
			effect = p.Describe(setting, request)
		}
		if effect != "" {
			effects = append(effects, haproxy.PolicyEffect{Name: string(p.Name), Effect: effect})
		}
	}
	return first, effects
}

// answerBy says what comes of a request that has reached a service by a route.
func (o *State) answerBy(r route.Route, service string, u *url.URL, byPolicy policy.Answer) answer {
	backend, isHTTPS := o.Bound(service), u.Scheme == "https"
	isTCP := entry.OwnedProfile(o.Entries[haproxy.Owners.Key(backend)]).Mode == app.TCP
	switch {
	case r.Rules.Access == route.Closed:
		return answer{status: 503, words: "the route is closed, because an access rule applies to it and cannot be enforced there"}
	case refuses(r, u):
		return answer{status: 503, words: "the route is not for " + u.Scheme}
	case r.IsByPort() && r.TLS != isHTTPS && (r.TLS || !isTCP):
		return wrongScheme(u)
	case byPolicy.Status != 0:
		return answer{status: byPolicy.Status, words: byPolicy.Words}
	case o.Facts.CannotPassThrough(r) && isHTTPS:
		return answer{status: 503, words: service + " asks for TLS passthrough, and the configuration has that turned off"}
	case backend == "" && (r.IsByPort() || r.IsPassthrough() && isHTTPS):
		return answer{words: service + " has no backend, so HAProxy closes the connection"}
	case r.IsPassthrough() && isHTTPS:
		return answer{isPassed: true, words: "HAProxy passes the TLS connection to " + service + " as it is"}
	case r.IsByHost() && (r.TLS || isTCP):
		return answer{status: 404, words: service + " is in TCP mode, and takes no request by its host"}
	case backend == "":
		return answer{status: 503, words: service + " has no backend"}
	}
	return answer{isPassed: true, words: "HAProxy passes the request to " + service}
}
