package reconcile

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

// This file follows a request through pacer's maps. It mirrors the rules in package layout.

// Request is what HAProxy does with a request for a URL.
type Request struct {
	URL string `json:"url"`
	// Route is the one that matches, and Service and App where it leads. Each may be empty.
	Route   string `json:"route,omitempty"`
	Service string `json:"service,omitempty"`
	App     string `json:"app,omitempty"`
	// OtherApps are those of App's deployment group that also have tasks.
	OtherApps []string `json:"otherApps,omitempty"`
	// Passed is set if a task of the service gets the request.
	Passed bool `json:"passed"`
	// Status is HAProxy's own answer, or zero if it gives none.
	Status int `json:"status,omitempty"`
	// Outcome says in words what happens.
	Outcome string `json:"outcome"`
	// Allow lists the only clients that get that far. It is empty if all do.
	Allow []netip.Prefix `json:"allow,omitempty"`
	// NearMisses are the apps that the URL may have been meant for, if no route matches.
	NearMisses []NearMiss `json:"nearMisses,omitempty"`
}

// NearMiss is an app that nearly has a route for a request.
type NearMiss struct {
	App    string `json:"app"`
	Reason string `json:"reason"`
}

// follow leaves the app and the near misses to its caller. The certificates may be nil.
func (o *observed) follow(u *url.URL, certificates *CertificateSet) Request {
	r := Request{URL: u.String()}
	if o.facts == nil {
		r.Outcome = "HAProxy's own configuration decides the routes"
		return r
	}
	port, _ := strconv.Atoi(u.Port())
	isHTTPS, isPort := u.Scheme == "https", slices.ContainsFunc(o.facts.ports, func(ports [2]int) bool { return ports[0] <= port && port <= ports[1] })
	var key Key
	var isRedirected bool
	switch {
	case isPort:
		key = o.lookUpPort(u)
	case isHTTPS && !o.facts.https || !isHTTPS && !o.facts.http:
		r.Outcome = "HAProxy has no listener for " + u.Scheme
		return r
	default:
		key, isRedirected = o.lookUpHost(u)
	}
	value, isFound := o.entries[key]
	if isFound {
		r.Route, r.Service = routeOf(key, value).String(), serviceOf(key, value)
	}
	switch {
	case isHTTPS && !isPort && !o.passesThrough(key) && o.lacksCertificate(hostOf(u), certificates):
		r.Outcome = "the TLS handshake fails, as no certificate has the name " + hostOf(u) + ": put one in --cert-dir"
	case !isFound && isPort:
		r.Outcome = "no app has this service port, so HAProxy closes the connection"
	case !isFound:
		r.Status, r.Outcome = 404, "no route has this host and path"
	case r.Service == "":
		r.Route, r.Outcome = describeHostKey(key.Name), "a map entry that was added by hand leads to the backend "+value
	default:
		r.Allow = o.allowed(r.Service)
		r.Status, r.Outcome = o.outcome(u, r.Service, routeOf(key, value), isRedirected)
		r.Passed, r.Status = r.Status == passedOn, max(r.Status, 0)
	}
	return r
}

// lacksCertificate reports whether a handshake for a host is sure to fail. It is not if an outer
// balancer may end TLS, or if HAProxy may have a certificate whose names pacer does not know.
func (o *observed) lacksCertificate(host string, set *CertificateSet) bool {
	if o.facts.hasDefaultCert || o.facts.outer != "" || !o.process.Can.Certificates {
		return false
	}
	if set == nil {
		return len(o.certificates) == 0
	}
	isUnknown := func(name string) bool { return findCertificate(set.Certificates, name).PEM == nil }
	return !set.choice.Covers(host) && !slices.ContainsFunc(o.certificates, isUnknown)
}

func (o *observed) lookUpPort(u *url.URL) Key {
	if key := (Key{Ports, u.Hostname() + ":" + u.Port()}); o.entries[key] != "" {
		return key
	}
	return Key{Ports, u.Port()}
}

// lookUpHost returns the zero key if no route matches. The redirect to HTTPS is that of the host's
// own route, even if a path on every host then takes the request.
func (o *observed) lookUpHost(u *url.URL) (key Key, isRedirected bool) {
	authority, path := strings.ToLower(u.Host), cmp.Or(strings.ToLower(u.EscapedPath()), "/")
	host := hostOf(u)
	_, parent, _ := strings.Cut(host, ".")
	anyLabel := strings.TrimSuffix(wildcard+"."+parent, ".")
	if key = o.longestPrefix(host+"/", anyLabel+"/"); u.Scheme == "https" && o.passesThrough(key) {
		return key, false
	}
	whole := path + entry.PathEnd
	key = o.longestPrefix(authority+whole, host+whole, anyLabel+whole, entry.HostSuffix+reverse(host), entry.HostPrefix+authority, wildcard+whole)
	own := routeOf(key, o.entries[key])
	if shared := o.longestPrefix(path); shared.Name != "" && own.rules.access == open && !routeOf(shared, o.entries[shared]).refuses(u) {
		key = shared
	}
	return key, own.rules.redirect
}

// passesThrough reports whether HAProxy leaves the TLS of a host's route to the tasks.
func (o *observed) passesThrough(key Key) bool {
	return !o.facts.noPassthrough && entry.Route.Kind.Of(o.entries[key]) == "passthrough"
}

func hostOf(u *url.URL) string { return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".") }

// longestPrefix returns the longest key of the hosts map that begins the first text to have one.
func (o *observed) longestPrefix(texts ...string) Key {
	for _, text := range texts {
		for end := min(len(text), maxHost+maxText+len(entry.PathEnd)); end > 0; end-- {
			if key := (Key{Hosts, text[:end]}); o.entries[key] != "" {
				return key
			}
		}
	}
	return Key{}
}

// refuses reports whether the route is only for the other of HTTP and HTTPS.
func (r Route) refuses(u *url.URL) bool {
	return r.scheme == httpOnly && u.Scheme == "https" || r.scheme == httpsOnly && u.Scheme == "http"
}

func (o *observed) allowed(service string) (ranges []netip.Prefix) {
	for key := range o.keys[service].All {
		if prefix, isRange := allowedRange(key); key.Table == Allow && isRange {
			if prefix.Addr().Is4In6() {
				prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
			}
			ranges = append(ranges, prefix)
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return ranges
}

// passedOn stands for the status of a request that the service gets.
const passedOn = -1

// outcome applies a service's rules to a request that has reached it by a route.
func (o *observed) outcome(u *url.URL, service string, route Route, isRedirected bool) (status int, words string) {
	options, _ := parseSettings(o.entries[Key{Services, service}])
	backend, path := o.bound(service), cmp.Or(u.EscapedPath(), "/")
	isTCP := ownedProfile(o.entries[Key{Owners, backend}]).Mode == TCP
	isChallenge := strings.HasPrefix(path, "/.well-known/acme-challenge/") && !strings.Contains(path, "..") && !strings.Contains(path, "%")
	isByHost := route.key.Table == Hosts
	switch {
	case route.rules.access == closed:
		return 503, "the route is closed, because an access rule applies to it and cannot be enforced there"
	case route.refuses(u):
		return 503, "the route is not for " + u.Scheme
	case !isByHost && route.tls != (u.Scheme == "https") && (route.tls || !isTCP):
		return 0, "the port is not for " + u.Scheme + ", so the request fails"
	case isByHost && u.Scheme == "http" && (options.RedirectToHTTPS || isRedirected && !isChallenge):
		return 301, "HAProxy redirects to HTTPS"
	case o.facts.cannotPassThrough(route) && u.Scheme == "https":
		return 503, service + " asks for TLS passthrough, and the configuration has --no-tls-passthrough"
	case isByHost && route.tls && u.Scheme == "https":
		return passedOn, "HAProxy passes the TLS connection to " + service + " as it is"
	case isByHost && (route.tls || isTCP):
		return 404, service + " is in TCP mode, and takes no request by its host"
	case options.RootRedirect != "" && path == "/" && (isByHost || slices.Contains(strings.Split(options.RootHosts, "/"), hostOf(u))):
		return 301, "HAProxy redirects to " + options.RootRedirect
	case backend == "" && !isByHost:
		return 0, service + " has no backend, so HAProxy closes the connection"
	case backend == "":
		return 503, service + " has no backend"
	}
	return passedOn, "HAProxy passes the request to " + service
}

const maxNearMisses = 10

// nearMisses looks for the apps that name a URL's host, or nearly so, in a route or a label.
func nearMisses(u *url.URL, apps []App) (misses []NearMiss) {
	bare := strings.TrimPrefix(hostOf(u), "www.")
	isNear := func(name string) bool {
		name, _, _ = strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
		return strings.TrimPrefix(name, "www.") == bare
	}
	for _, app := range apps {
		var reason string
		for _, label := range app.Labels {
			if slices.ContainsFunc(strings.Split(label.Value, ","), isNear) {
				reason = fmt.Sprintf("it has %s=%.200s, whose effect is %s", label.Key, label.Value, label.Effect)
			}
		}
		for _, s := range app.Services {
			for _, route := range s.Routes {
				if host, _, _ := strings.Cut(route.key.Name, "/"); route.key.Table == Hosts && isNear(host) {
					reason = "it asks for " + route.String()
				}
			}
		}
		if reason != "" && len(misses) < maxNearMisses {
			misses = append(misses, NearMiss{app.ID, reason})
		}
	}
	return misses
}
