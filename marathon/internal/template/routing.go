package template

import (
	"regexp"
	"slices"
	"strings"
)

// This file reads the templates that route ports 80 and 443. marathon-lb joins several of them for
// one port, and a rule in one may use an ACL from another, so they are read together.

// Match is one kind of request that the rules lead to the port.
type Match struct {
	HTTPS bool
	By    Method
	// Host may hold [Hostname]. It is empty for [EveryHost].
	Host string
	// ByPath limits the match to the port's paths.
	ByPath bool
}

// Hostname stands for each of the port's hosts.
const Hostname = "{hostname}"

// Method is how a host is matched.
type Method uint8

// The methods.
const (
	EveryHost Method = iota
	WholeHost
	HostSuffix
	HostPrefix
)

const (
	hostACL    = "acl host_{cleanedUpHostname} hdr(host) -i {hostname}\n"
	pathACL    = "acl path_{backend} path_beg {path}\n"
	toBackend  = "use_backend {backend} if "
	toHTTPS    = "redirect scheme https code 301 if !{ ssl_fc } "
	byHost     = "host_{cleanedUpHostname} "
	bySNI      = "{ ssl_fc_sni {hostname} } "
	byPath     = "path_{backend}"
	redirects  = "BACKEND_REDIRECT_HTTP_TO_HTTPS"
	httpsPaths = "HTTPS_FRONTEND_ACL_ONLY_WITH_PATH"
)

// stockRouting says what each template does unless an app replaces it.
var stockRouting = map[string]string{
	"HTTP_FRONTEND_ACL":                    hostACL + toBackend + byHost,
	"HTTP_FRONTEND_ACL_WITH_PATH":          hostACL + pathACL + toBackend + byHost + byPath,
	"HTTP_FRONTEND_ACL_ONLY":               hostACL,
	"HTTP_FRONTEND_ACL_ONLY_WITH_PATH":     pathACL,
	"HTTP_FRONTEND_ROUTING_ONLY":           toBackend + byHost,
	"HTTP_FRONTEND_ROUTING_ONLY_WITH_PATH": toBackend + byHost + byPath,
	redirects:                              toHTTPS + byHost,
	redirects + "_WITH_PATH":               toHTTPS + byHost + byPath,
	"HTTPS_FRONTEND_ACL":                   toBackend + bySNI,
	"HTTPS_FRONTEND_ACL_WITH_PATH":         toBackend + bySNI + byPath,
	httpsPaths:                             pathACL,
}

// RoutesHosts reports whether a template is for ports 80 and 443.
func RoutesHosts(name string) bool { return stockRouting[name] != "" }

// routingFor names the templates that marathon-lb joins for a port with no password.
func routingFor(p *Port) (http, https []string) {
	if p.Hosts == 0 {
		return nil, nil
	}
	with, acls := "", []string{"HTTP_FRONTEND_ACL_ONLY"}
	if p.HasPath {
		with, acls, https = "_WITH_PATH", append(acls, "HTTP_FRONTEND_ACL_ONLY_WITH_PATH"), []string{httpsPaths}
	}
	switch {
	case p.Redirects && (p.Hosts > 1 || p.HasPath):
		http = slices.Concat(acls, []string{redirects + with})
	case p.Redirects:
		http = []string{"HTTP_FRONTEND_ACL", redirects}
	case p.Hosts > 1:
		http = slices.Concat(acls, []string{"HTTP_FRONTEND_ROUTING_ONLY" + with})
	default:
		http = []string{"HTTP_FRONTEND_ACL" + with}
	}
	return http, append(https, "HTTPS_FRONTEND_ACL"+with)
}

// rules is what has been read of one frontend.
type rules struct {
	// acls holds the alternatives of each ACL. It is nil while a template is read on its own.
	acls    map[string][]Match
	matches []Match
	isHTTPS bool
}

// maxMatches bounds the work that one app's rules can cause.
const maxMatches = 64

func (r *reader) readRouting() {
	http, https := routingFor(r.Port)
	isReplaced := false
	for name := range stockRouting {
		text, exists := r.Texts[name]
		if exists && (r.HasAuth || !slices.Contains(http, name) && !slices.Contains(https, name)) {
			r.readUnused(name, text, inRouting)
		} else if exists {
			isReplaced = true
		}
	}
	if !isReplaced {
		return
	}
	matches, found, isRead := []Match{}, Feature(0), true
	for i, names := range [][]string{http, https} {
		r.rules = rules{acls: map[string][]Match{}, isHTTPS: i == 1}
		for _, name := range names {
			text, isOwn := r.Texts[name]
			if !isOwn {
				text = stockRouting[name]
			}
			r.read(name, text, inRouting)
			if !r.rules.isHTTPS {
				found |= r.found
			}
			if r.Unread[name].Restricts {
				isRead = false
				if !isOwn { // It needs an ACL that one of the app's own fails to give.
					delete(r.Unread, name)
					r.blameOwn(names)
				}
			}
		}
		for _, m := range r.rules.matches {
			m.HTTPS = r.rules.isHTTPS
			matches = append(matches, m)
		}
	}
	if isRead {
		r.Matches = matches
		if r.Redirects {
			r.Off |= Redirect &^ found
		}
	}
}

func (r *reader) blameOwn(names []string) {
	for _, r.name = range names {
		if _, isOwn := r.Texts[r.name]; isOwn {
			r.noteUnread(Unread{What: "no ACL for the stock rule that follows it", Restricts: true, Beyond: RoutingPart})
			return
		}
	}
}

var (
	hostFetch = regexp.MustCompile(`^(?:(?:req\.)?hdr(?:_(end|beg))?\((?i:host)\)|ssl_fc_sni(?:_(end))?)$`)
	hostValue = regexp.MustCompile(`^[A-Za-z0-9_.:-]*(\{hostname\})?[A-Za-z0-9_.:-]*$`)
	methods   = map[string]Method{"": WholeHost, "str": WholeHost, "end": HostSuffix, "beg": HostPrefix}
)

// parseTest reads what follows an ACL's name. It returns nil unless that tests the host or the paths.
func parseTest(words []string) (matches []Match) {
	if text := strings.Join(words, " "); text == "path_beg {path}" || text == "path_beg -i {path}" {
		return []Match{{ByPath: true}}
	}
	if len(words) == 0 || len(words) > maxMatches {
		return nil
	}
	fetch := hostFetch.FindStringSubmatch(words[0])
	if fetch == nil {
		return nil
	}
	by, values := methods[fetch[1]+fetch[2]], words[1:]
	for len(values) > 1 && (values[0] == "-i" || values[0] == "-m") {
		if values[0] == "-m" {
			by, values = methods[values[1]], values[1:]
		}
		values = values[1:]
	}
	for _, value := range values {
		if by == EveryHost || value == "" || value[0] == '-' || !hostValue.MatchString(value) {
			return nil
		}
		matches = append(matches, Match{By: by, Host: value})
	}
	return matches
}

func (r *reader) readACL(args line) bool {
	name, matches := args.words[0], parseTest(args.words[1:])
	if r.rules.acls != nil && matches != nil {
		r.rules.acls[name] = append(r.rules.acls[name], matches...)
	}
	return matches != nil && len(r.rules.acls[name]) <= maxMatches
}

// readCondition takes terms that must all hold: at most one for the host, and one for the paths.
func (r *reader) readCondition(args line) bool {
	matches := []Match{{}}
	for words := args.words; len(words) > 0; {
		term, taken := r.rules.acls[words[0]], 1
		if end := slices.Index(words, "}"); words[0] == "{" && end > 0 {
			term, taken = parseTest(words[1:end]), end+1
		} else if r.rules.acls == nil {
			return true // On its own, a template cannot say what its ACLs are.
		}
		matches, words = both(matches, term), words[taken:]
		if matches == nil {
			return false
		}
	}
	// A route by a part of the host has no path.
	isBeyond := func(m Match) bool { return m == Match{} || m.ByPath && (m.By > WholeHost || !r.HasPath) }
	if r.rules.acls != nil && slices.ContainsFunc(matches, isBeyond) || len(r.rules.matches)+len(matches) > maxMatches {
		return false
	}
	r.rules.matches = append(r.rules.matches, matches...)
	return true
}

// readRedirect takes the condition of a redirect to HTTPS, which no request on port 443 meets.
func (r *reader) readRedirect(args line) bool {
	if r.rules.isHTTPS {
		return true
	}
	r.AddsRedirect = !r.Redirects
	return r.readCondition(args)
}

// both returns what matches one of each list, or nil if that cannot be said.
func both(first, second []Match) (matches []Match) {
	for _, a := range first {
		for _, b := range second {
			if a.By != EveryHost && b.By != EveryHost || len(matches) >= maxMatches {
				return nil
			}
			matches = append(matches, Match{By: max(a.By, b.By), Host: a.Host + b.Host, ByPath: a.ByPath || b.ByPath})
		}
	}
	return matches
}
