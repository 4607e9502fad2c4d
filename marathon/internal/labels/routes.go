package labels

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile"
)

const noHostRoute = "no host leads to the port"

func (p *portLabels) readRoutes() {
	s := &p.Service
	s.Priority, _ = read(p.appLabels, p.labels[labelPriority], wholeNumber(math.MinInt32, math.MaxInt32))
	if s.Priority == 0 && p.labels[labelPath].text() != "" {
		s.Priority = 1
	}
	p.Hosts = p.hostRoutes()
	s.Routes = slices.Concat(p.Hosts, p.protectedRoutes())

	if l := p.labels[labelBindAddr]; l.text() != "" {
		var err error
		p.bind, err = parseBindAddress(l.text())
		if err != nil {
			p.close(l, err)
		}
	}
	if l := p.labels[labelCertificate]; l != nil && l.value == "" {
		l.effect = "none: it is empty"
	} else if l != nil {
		p.tlsListener = true
	}
	if l := p.labels[labelTLS]; l.word() == "passthrough" && p.tlsListener {
		p.noListener = true
		p.reject(l, "no service port leads to it", "another label has HAProxy end TLS on that port, so remove one of the two")
	}
	if !p.noListener {
		s.Routes = append(s.Routes, reconcile.PortRoute(p.bind, cmp.Or(p.templates.ListenPort, p.Number), p.tlsListener))
	}
}

func (p *portLabels) hostRoutes() []reconcile.Route {
	vhost, path, tls := p.labels[labelVhost], p.labels[labelPath], p.labels[labelTLS]
	hasPath, passthrough := path != nil && path.value != "", tls.text() != ""
	switch {
	case passthrough && tls.word() != "passthrough":
		p.reject(tls, noHostRoute, `the only value is "passthrough"`)
	case vhost.text() == "" && hasPath:
		p.reject(path, "it is ignored with no host", fmt.Sprintf("set HAPROXY_%d_VHOST, to * for any host", p.n))
	case vhost.text() == "" && passthrough:
		p.reject(tls, noHostRoute, fmt.Sprintf("set HAPROXY_%d_VHOST to the server names", p.n))
	case vhost.text() == "":
	case passthrough && hasPath:
		p.reject(path, noHostRoute, "HAProxy cannot see the path under TLS passthrough, so remove one of the two")
	case !passthrough && p.Service.Profile.Mode == reconcile.TCP:
		p.reject(vhost, noHostRoute+" in TCP mode", fmt.Sprintf("set HAPROXY_%d_MODE=http, or PACER_%d_TLS=passthrough to route by SNI", p.n, p.n))
	case p.templates.Matches != nil && hasPath:
		return p.routesByTemplate(vhost, p.paths(path))
	case p.templates.Matches != nil && !passthrough:
		return p.routesByTemplate(vhost, []string{""})
	case hasPath:
		return p.combine(vhost, p.paths(path), reconcile.HostRoute)
	case passthrough:
		return p.combine(vhost, []string{""}, func(host, _ string) (reconcile.Route, error) { return reconcile.PassthroughRoute(host) })
	default:
		return p.combine(vhost, []string{""}, reconcile.HostRoute)
	}
	return nil
}

// pathWords splits a label that marathon-lb would pass to path_beg, and reports whether it is a list of prefixes.
func pathWords(l *label) (words []string, isList bool) {
	words = strings.Fields(l.text())
	for _, flag := range [][]string{{"-i"}, {"-m", "beg"}, {"-i"}} {
		if len(words) >= len(flag) && slices.Equal(words[:len(flag)], flag) {
			words = words[len(flag):]
		}
	}
	// After a line break or another flag, what looks like a prefix may be anything.
	breaksLine := strings.ContainsFunc(l.text(), func(r rune) bool { return r != '\t' && unicode.IsControl(r) })
	return words, len(words) > 0 && !breaksLine && !slices.ContainsFunc(words, func(word string) bool { return word[0] == '-' || word[0] == '#' })
}

// paths returns the valid prefixes of a path label.
func (p *portLabels) paths(l *label) []string {
	words, isList := pathWords(l)
	if !isList {
		p.reject(l, noHostRoute, `write prefixes such as "/api /docs" on one line, with no flag but -i`)
		return nil
	}
	reported := false
	return slices.DeleteFunc(words, func(word string) bool {
		_, err := reconcile.HostRoute(reconcile.AnyHost, word)
		if err != nil && !reported {
			reported = true
			p.reject(l, fmt.Sprintf("%.100q is not routed", word), err)
		}
		return err != nil
	})
}

// splitHosts splits a list at its commas. HAProxy takes names with spaces between them as alternatives,
// so an item is split there too, if all its words are hosts.
func splitHosts(list string) (hosts []string) {
	isNoHost := func(word string) bool {
		_, err := reconcile.HostRoute(word, "")
		return err != nil || strings.Contains(word, reconcile.AnyHost)
	}
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		words := strings.FieldsFunc(item, func(r rune) bool { return r == ' ' || r == '\t' })
		if len(words) > 1 && slices.ContainsFunc(words, isNoHost) {
			words = []string{item}
		}
		hosts = append(hosts, words...)
	}
	return hosts
}

// combine returns a route for each valid host with each path.
func (p *portLabels) combine(vhost *label, paths []string, newRoute func(host, path string) (reconcile.Route, error)) []reconcile.Route {
	hosts := splitHosts(vhost.text())
	if len(hosts) == 0 {
		p.reject(vhost, noHostRoute, "name a host")
		return nil
	}
	if !p.takeRoutes(vhost, len(hosts)*len(paths)) {
		return nil
	}
	var routes []reconcile.Route
	seen, reported := map[reconcile.Route]bool{}, false
	for _, host := range hosts {
		for _, path := range paths {
			switch r, err := newRoute(host, path); {
			case err == nil && !seen[r]:
				seen[r], routes = true, append(routes, r)
			case err != nil && !reported:
				reported = true
				p.reject(vhost, fmt.Sprintf("%.100q is not routed", host), err)
			}
		}
	}
	return routes
}

// plainHosts joins with "/" as many of the port's host names as a map entry can hold.
func (p *portLabels) plainHosts() (list string) {
	for _, host := range splitHosts(p.labels[labelVhost].word()) {
		host, _, _ = strings.Cut(host, ":")
		longer := strings.TrimPrefix(list+"/"+host, "/")
		if _, err := reconcile.HostRoute(host, ""); err == nil && host[0] != '*' && reconcile.CheckText(longer) == nil {
			list = longer
		}
	}
	return list
}

// requestSet is the requests that one [template.Match] takes for one of the port's hosts and paths.
type requestSet struct {
	by         template.Method
	host, path string
}

// contains reports whether r matches every request that another does.
func (r requestSet) contains(other requestSet) bool {
	switch {
	case !strings.HasPrefix(other.path, r.path):
		return false
	case r.by == template.EveryHost:
		return true
	case other.by != r.by && other.by != template.WholeHost:
		return false
	case r.by == template.HostSuffix:
		return strings.HasSuffix(other.host, r.host)
	case r.by == template.HostPrefix:
		return strings.HasPrefix(other.host, r.host)
	default:
		return other.host == r.host
	}
}

func (r requestSet) route() (reconcile.Route, error) {
	switch {
	case r.by == template.EveryHost:
		return reconcile.PathRoute(r.path)
	case r.by == template.HostSuffix:
		return reconcile.HostSuffixRoute(r.host)
	case r.by == template.HostPrefix:
		return reconcile.HostPrefixRoute(r.host)
	case r.host == "":
		return reconcile.Route{}, errors.New("it is empty")
	default:
		return reconcile.HostRoute(r.host, r.path)
	}
}

// maxRequestSets bounds the work of comparing each set with each other.
const maxRequestSets = 1000

// routesByTemplate returns the routes of a port whose templates replace the stock rules.
func (p *portLabels) routesByTemplate(vhost *label, paths []string) (routes []reconcile.Route) {
	hosts, matches := strings.FieldsFunc(vhost.word(), func(r rune) bool { return r == ',' || r == ' ' }), p.templates.Matches
	if len(hosts)*len(paths)*len(matches) > maxRequestSets {
		p.reject(vhost, noHostRoute, fmt.Sprintf("list fewer hosts or paths: with the templates' rules, an app may have %d routes", maxRequestSets))
		p.lostRoutes = true
		return nil
	}
	if !p.takeRoutes(vhost, len(hosts)*len(paths)*len(matches)) {
		return nil
	}
	// The stock routes come too where a rule contains them: they are all that format 1 can serve.
	var all, overHTTP, overHTTPS []requestSet
	for _, host := range hosts {
		for _, path := range paths {
			all = append(all, requestSet{template.WholeHost, host, strings.ToLower(path)})
			for _, m := range matches {
				r := requestSet{by: m.By, host: strings.ToLower(strings.ReplaceAll(m.Host, template.Hostname, host))}
				if m.ByPath {
					r.path = strings.ToLower(path)
				}
				all = append(all, r)
				if m.HTTPS {
					overHTTPS = append(overHTTPS, r)
				} else {
					overHTTP = append(overHTTP, r)
				}
			}
		}
	}
	seen, reported := map[requestSet]bool{}, false
	for _, r := range all {
		contains := func(other requestSet) bool { return other.contains(r) }
		http, https := slices.ContainsFunc(overHTTP, contains), slices.ContainsFunc(overHTTPS, contains)
		switch route, err := r.route(); {
		case seen[r] || !http && !https:
		case err == nil && http == https:
			routes = append(routes, route)
		case err == nil:
			routes = append(routes, route.OnlyOver(https))
		case !reported:
			reported = true
			p.reject(vhost, fmt.Sprintf("%.100q is not routed", r.host), err)
		}
		seen[r] = true
	}
	return routes
}
