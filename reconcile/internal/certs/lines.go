package certs

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// HAProxy asks a client for a certificate, or does not, by the line of its list that has the client's server name.
// So the hosts that ask are taken off a pair's own line, and get lines that name their authority.

// HostAuthorities has, for each host or wildcard that asks its clients for a certificate, the name of its [Authority].
// The name is empty for a host that is an exception to its wildcard.
type HostAuthorities map[string]string

// Covering returns the key that applies to a host or a wildcard, or "" if none does.
func Covering[T any](byHost map[string]T, host string) string {
	for _, key := range []string{host, wildcardFor(host)} {
		if _, exists := byHost[key]; exists {
			return key
		}
	}
	return ""
}

// Overlap reports whether two hosts or wildcards have a name in common.
func Overlap(a, b string) bool { return a == b || wildcardFor(a) == b || wildcardFor(b) == a }

// Line is one of HAProxy's list.
type Line struct {
	// Name changes with all the rest. Filter is as in a [Use].
	Name   string
	Filter []string
	// Authority is empty if the line's clients are asked for no certificate.
	Authority string
}

// maxHosts keeps a line within one command.
const maxHosts = 50

// Lines returns those of each of the choice's uses. The fallback, which may be nil, serves the hosts that have no other.
func (c Choice) Lines(asking HostAuthorities, fallback *Pair) map[*Pair][]Line {
	underWildcard, uncovered := map[string][]string{}, []string{}
	for _, host := range slices.Sorted(maps.Keys(asking)) {
		if isWildcard(host) {
			continue
		}
		underWildcard[wildcardFor(host)] = append(underWildcard[wildcardFor(host)], host)
		if !c.Covers(host) {
			uncovered = append(uncovered, host)
		}
	}
	lines := make(map[*Pair][]Line, len(c.Uses))
	for _, use := range c.Uses {
		var asked []string
		if use.Name != "" {
			lines[use.Pair], asked = c.split(use, asking, underWildcard)
		}
		if use.Pair == fallback {
			asked = append(asked, uncovered...)
		}
		lines[use.Pair] = append(lines[use.Pair], use.askingLines(asked, asking)...)
	}
	return lines
}

// split returns a use's line that asks for nothing, if any host is left for that, and its hosts that do ask.
func (c Choice) split(use Use, asking HostAuthorities, underWildcard map[string][]string) (plain []Line, asked []string) {
	served := use.served()
	var others []string
	for _, name := range served {
		if Covering(asking, name) != "" {
			asked = append(asked, name)
		} else {
			others = append(others, name)
		}
	}
	if asked == nil {
		plain = []Line{{Name: use.Name, Filter: use.Filter}}
	} else if others != nil {
		plain = []Line{use.line(others, "")}
	}
	for _, name := range served {
		for _, host := range underWildcard[name] {
			isServed := !slices.Contains(served, host) && !slices.Contains(use.Filter, "!"+host)
			if isServed && !c.servesByName(host, use.KeyType) {
				asked = append(asked, host)
			}
		}
	}
	return plain, asked
}

// servesByName reports whether a certificate with this type of key serves a host by its exact name.
// HAProxy prefers that to a wildcard, but only among keys of one type.
func (c Choice) servesByName(host, keyType string) bool {
	return slices.ContainsFunc(c.claims[host], func(p *Pair) bool { return p.KeyType == keyType && c.winner(p, host) == p })
}

func isWildcard(name string) bool { return strings.HasPrefix(name, "*.") }

// served returns the names that a use has not lost to others.
func (u Use) served() []string {
	if u.Hosts != nil {
		return u.Hosts
	}
	return u.Names
}

// askingLines puts the hosts of each authority together.
func (u Use) askingLines(hosts []string, asking HostAuthorities) (lines []Line) {
	byAuthority := map[string][]string{}
	for _, host := range hosts {
		authority := asking[Covering(asking, host)]
		byAuthority[authority] = append(byAuthority[authority], host)
	}
	for _, authority := range slices.Sorted(maps.Keys(byAuthority)) {
		for some := range slices.Chunk(byAuthority[authority], maxHosts) {
			lines = append(lines, u.line(some, authority))
		}
	}
	return lines
}

// line keeps each of the use's exclusions with its wildcard.
func (u Use) line(hosts []string, authority string) Line {
	filter := slices.Clone(hosts)
	for _, word := range u.Filter {
		if name, isExcluded := strings.CutPrefix(word, "!"); isExcluded && slices.Contains(hosts, wildcardFor(name)) {
			filter = append(filter, word)
		}
	}
	return Line{Name: u.stem() + Digest([]byte(authority+" "+strings.Join(filter, " "))) + ".pem", Filter: filter, Authority: authority}
}

// stem begins the names of the lines that a use is split into.
func (u Use) stem() string {
	return cmp.Or(strings.TrimSuffix(u.Name, ".pem"), u.Prefix()+u.chainDigest) + "-"
}

// Has reports whether a name is that of one of the use's lines.
func (u Use) Has(name string) bool { return name == u.Name || strings.HasPrefix(name, u.stem()) }
