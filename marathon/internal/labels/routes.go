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
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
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
		s.Routes = append(s.Routes, route.ForPort(p.bind, cmp.Or(p.templates.ListenPort, p.Number), p.tlsListener))
	}
}

func (p *portLabels) hostRoutes() []route.Route {
	vhost, path, tls := p.labels[labelVhost], p.labels[labelPath], p.labels[labelTLS]
	hasPath, passthrough := path != nil && path.value != "", p.passesThrough()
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
	case !passthrough && p.Service.Profile.Mode == app.TCP && p.Service.Policies.Has(policy.ClientCA):
		vhost.effect = "names the hosts under which clients are asked for a certificate"
	case !passthrough && p.Service.Profile.Mode == app.TCP:
		p.reject(vhost, noHostRoute+" in TCP mode", fmt.Sprintf("set HAPROXY_%d_MODE=http, or PACER_%d_TLS=passthrough to route by SNI", p.n, p.n))
	case passthrough:
		return p.combine(vhost, []string{""}, func(host, _ string) (route.Route, error) { return route.ForPassthrough(host) })
	case p.templates.Matches != nil:
		return p.routesByTemplate(vhost, p.paths(path))
	default:
		return p.combine(vhost, p.paths(path), route.ForHost)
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

// paths returns the valid prefixes of a path label, or one empty prefix if there is no such label.
func (p *portLabels) paths(l *label) []string {
	if l == nil || l.value == "" {
		return []string{""}
	}
	words, isList := pathWords(l)
	if !isList {
		p.reject(l, noHostRoute, `write prefixes such as "/api /docs" on one line, with no flag but -i`)
		return nil
	}
	reported := false
	return slices.DeleteFunc(words, func(word string) bool {
		_, err := route.ForHost(route.AnyHost, word)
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
		_, err := route.ForHost(word, "")
		return err != nil || strings.Contains(word, route.AnyHost)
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
func (p *portLabels) combine(vhost *label, paths []string, newRoute func(host, path string) (route.Route, error)) []route.Route {
	hosts := splitHosts(vhost.text())
	if len(hosts) == 0 {
		p.reject(vhost, noHostRoute, "name a host")
		return nil
	}
	if !p.takeRoutes(vhost, len(hosts)*len(paths)) {
		return nil
	}
	var routes []route.Route
	seen, reported := map[route.Route]bool{}, false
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

// maxTemplateRoutes bounds the work of comparing each route with each rule.
const maxTemplateRoutes = 1000

// routesByTemplate returns the routes of a port whose templates replace the stock rules.
func (p *portLabels) routesByTemplate(vhost *label, paths []string) (routes []route.Route) {
	hosts, matches := strings.FieldsFunc(vhost.word(), func(r rune) bool { return r == ',' || r == ' ' }), p.templates.Matches
	if len(hosts)*len(paths)*len(matches) > maxTemplateRoutes {
		p.reject(vhost, noHostRoute, fmt.Sprintf("list fewer hosts or paths: with the templates' rules, an app may have %d routes", maxTemplateRoutes))
		p.lostRoutes = true
		return nil
	}
	if !p.takeRoutes(vhost, len(hosts)*len(paths)*len(matches)) {
		return nil
	}
	all, byHTTPS := p.templateRoutes(vhost, hosts, paths)
	seen := map[route.Route]bool{}
	for _, r := range all {
		covers := func(rule route.Route) bool { return rule.Covers(r.Match) }
		http, https := slices.ContainsFunc(byHTTPS[false], covers), slices.ContainsFunc(byHTTPS[true], covers)
		switch {
		case seen[r]:
		case http && https:
			routes = append(routes, r)
		case http || https:
			routes = append(routes, r.OnlyOver(https))
		}
		seen[r] = true
	}
	return routes
}

// templateRoutes returns the route of each rule for each host and path, by whether the rule is for HTTPS. All
// has those and the stock routes. The first rule that makes no route is reported.
func (p *portLabels) templateRoutes(vhost *label, hosts, paths []string) (all []route.Route, byHTTPS map[bool][]route.Route) {
	byHTTPS, isReported := map[bool][]route.Route{}, false
	for _, host := range hosts {
		for _, path := range paths {
			if stock, err := route.ForHost(host, path); err == nil {
				all = append(all, stock)
			}
			for _, m := range p.templates.Matches {
				ruleHost, rulePath := strings.ToLower(strings.ReplaceAll(m.Host, template.Hostname, host)), ""
				if m.ByPath {
					rulePath = path
				}
				// A rule that names the host takes it, even as a suffix or a prefix that no route can hold.
				if own, err := route.ForHost(host, rulePath); err == nil && strings.EqualFold(ruleHost, host) {
					byHTTPS[m.HTTPS] = append(byHTTPS[m.HTTPS], own)
				}
				r, err := routeBy(m.By, ruleHost, rulePath)
				if err == nil {
					all = append(all, r)
					byHTTPS[m.HTTPS] = append(byHTTPS[m.HTTPS], r)
				} else if !isReported {
					p.reject(vhost, fmt.Sprintf("%.100q is not routed", ruleHost), err)
					isReported = true
				}
			}
		}
	}
	return all, byHTTPS
}

// routeBy returns the route of a template's rule.
func routeBy(method template.Method, host, path string) (route.Route, error) {
	switch {
	case method == template.EveryHost:
		return route.ForPath(path)
	case method == template.HostSuffix:
		return route.ForSuffix(host)
	case method == template.HostPrefix:
		return route.ForPrefix(host)
	case host == "":
		return route.Route{}, errors.New("it is empty")
	default:
		return route.ForHost(host, path)
	}
}
