package bamboo

import (
	"cmp"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

// match is the requests of one route: a path or a path prefix on some hosts. Its text is in lower case.
type match struct {
	hosts hostKind
	// host is the name, or the part of it, that the kind compares. It is empty for anyHost.
	host, path string
	isExact    bool
}

// hostKind is in the order in which HAProxy tries routes.
type hostKind uint8

const (
	hostWithPort hostKind = iota
	wholeHost
	oneMoreLabel
	hostSuffix
	hostPrefix
	anyHost
)

// onHost matches a path on a host as [reconcile.HostRoute] takes it.
func onHost(host, path string) match {
	m := match{hosts: wholeHost, host: strings.TrimSuffix(strings.ToLower(host), "."), path: strings.ToLower(cmp.Or(path, "/"))}
	switch rest, isWildcard := strings.CutPrefix(m.host, "*"); {
	case host == reconcile.AnyHost:
		m.hosts, m.host = anyHost, ""
	case isWildcard:
		m.hosts, m.host = oneMoreLabel, rest
	case strings.Contains(host, ":"):
		m.hosts = hostWithPort
	}
	return m
}

func onHostPart(kind hostKind, part string) match {
	return match{hosts: kind, host: strings.ToLower(part), path: "/"}
}

// exactly narrows a match from [onHost] to its very path.
func (m match) exactly() match {
	m.isExact = true
	return m
}

func (m match) route() (reconcile.Route, error) {
	onPath := reconcile.HostRoute
	if m.isExact {
		onPath = reconcile.ExactRoute
	}
	switch m.hosts {
	case hostSuffix:
		return reconcile.HostSuffixRoute(m.host)
	case hostPrefix:
		return reconcile.HostPrefixRoute(m.host)
	case oneMoreLabel, anyHost:
		return onPath(reconcile.AnyHost+m.host, m.path)
	default:
		return onPath(m.host, m.path)
	}
}

// takesHost reports whether a host is one of those that m is for.
func (m match) takesHost(host string) bool {
	switch m.hosts {
	case anyHost:
		return true
	case hostPrefix:
		return strings.HasPrefix(host, m.host)
	case hostSuffix:
		return strings.HasSuffix(host, m.host)
	case oneMoreLabel:
		label, found := strings.CutSuffix(host, m.host)
		return found && label != "" && !strings.Contains(label, ".")
	default:
		return host == m.host
	}
}

func (m match) takesPath(path string) bool {
	return path == m.path || !m.isExact && strings.HasPrefix(path, m.path)
}

// someHost returns a host that m is for.
func (m match) someHost() string {
	switch m.hosts {
	case anyHost:
		return "any.example"
	case hostPrefix:
		return m.host + "x.example"
	case hostSuffix:
		return "x.x" + m.host
	case oneMoreLabel:
		return "x" + m.host
	default:
		return m.host
	}
}

// compareMatches puts first the match that pacer prefers for a request that both take.
func compareMatches(a, b match) int {
	return cmp.Or(cmp.Compare(a.hosts, b.hosts), cmp.Compare(len(b.host), len(a.host)), cmp.Compare(b.pathRank(), a.pathRank()))
}

// pathRank is higher for a longer path, and for an exact path than for the same prefix.
func (m match) pathRank() int {
	if m.isExact {
		return len(m.path) + 1
	}
	return len(m.path)
}

// request is a host and a path.
type request struct{ host, path string }

// common returns a request that two matches both take, if it finds one.
func common(a, b match) (request, bool) {
	if compareMatches(a, b) > 0 {
		a, b = b, a
	}
	path := max(a.path, b.path)
	if !a.takesPath(path) || !b.takesPath(path) {
		return request{}, false
	}
	// The second host suits a suffix and a prefix.
	for _, host := range []string{a.someHost(), b.host + "x" + a.host} {
		if a.takesHost(host) && b.takesHost(host) {
			return request{host, path}, true
		}
	}
	return request{}, false
}
