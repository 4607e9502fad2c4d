package labels

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// A port's password, or a line of its templates, may apply to requests that none of its routes takes:
// the line names the whole host, say, or pacer has rejected the path. This file claims those requests,
// so that they answer 503 and reach no neighbour.

// protectHosts notes the text of a rule that applies to every request under the port's hosts.
func (p *portLabels) protectHosts(rule string) {
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(nil, p.Service.GuardDigest), rule...))
	p.Service.GuardsHosts, p.Service.GuardDigest = true, binary.BigEndian.Uint64(sum[:])|1
}

// protectedRoutes returns routes for all that the port protects. Package reconcile drops those that lie
// under a route which the port serves.
func (p *portLabels) protectedRoutes() (routes []route.Route) {
	if !p.Service.ProtectsHosts() {
		return nil
	}
	hosts := strings.FieldsFunc(p.labels[labelVhost].word(), func(r rune) bool { return strings.ContainsRune(", \t\"'", r) })
	hosts = hosts[:min(len(hosts), maxRoutes)]
	own, spans := p.protectedPaths(), append(p.protectedSpans(), template.Span{Match: template.Match{ByPath: true}})
	count := 0
	for _, span := range spans {
		count += len(hosts)
		if span.ByPath {
			count += len(hosts) * (len(own) - 1)
		}
	}
	if !take(&p.usage.protected, count, maxRoutes) {
		spans = []template.Span{{}}
	}
	seen := map[route.Route]bool{}
	for _, rt := range p.Hosts {
		seen[rt] = true
	}
	for _, span := range spans {
		paths := []string{validPrefix(span.Path)}
		if span.ByPath {
			paths = own
		}
		for _, host := range hosts {
			// A line that names no host applies to every app. Closing them all would be worse.
			method, ruleHost := template.WholeHost, host
			if span.By != template.EveryHost {
				method, ruleHost = span.By, strings.ReplaceAll(span.Host, template.Hostname, host)
			}
			for _, path := range paths {
				if r, err := routeBy(method, ruleHost, path); err == nil && !seen[r] {
					seen[r] = true
					routes = append(routes, r.OnlyToGuard())
				}
			}
		}
	}
	return routes
}

// stockAuthRule is how marathon-lb asks for a password. A template may give its ACLs other tests.
const stockAuthRule = "http-request auth if host_{cleanedUpHostname} path_{backend}"

// protectedSpans reads the templates that marathon-lb may put in its frontends for ports 80 and 443.
func (p *portLabels) protectedSpans() []template.Span {
	if p.templates.DemandsCertificate || p.hasClientCALabel() || p.Service.Policies.Has(policy.ClientCA) {
		return []template.Span{{}}
	}
	var texts []string
	hasAuth := p.labels[labelAuth].text() != ""
	if hasAuth {
		texts = []string{stockAuthRule}
	}
	for _, key := range slices.Sorted(maps.Keys(p.labels)) {
		l, name := p.labels[key], strings.TrimPrefix(key, portPrefix)
		isUsed := template.RoutesHosts(name) && !p.templates.Unused[name]
		if hasAuth { // The templates for a password take the place of those that route, but for a redirect.
			isUsed = l.known() && strings.Contains(name, "_FRONTEND_") && strings.Contains(name, "_AUTH") ||
				template.RoutesHosts(name) && (strings.Contains(name, "_ACL_ONLY") || p.Service.Policies.Has(policy.HTTPSRedirect))
		}
		switch {
		case !isUsed:
		case l.value == workload.NotText || len(l.value) > maxTemplate:
			return []template.Span{{}}
		default:
			texts = append(texts, l.value)
		}
	}
	return template.Protected(texts)
}

// protectedPaths returns prefixes that take every request which the port's path label might match.
func (p *portLabels) protectedPaths() (paths []string) {
	words, isList := pathWords(p.labels[labelPath])
	if !isList {
		return []string{""}
	}
	for _, word := range words {
		if strings.ContainsAny(word[:1], `/"'\`) { // No path begins with any other word.
			paths = append(paths, validPrefix(strings.Trim(word, `"'`)))
		}
	}
	return paths
}

// validPrefix returns as much of a path as a route can hold.
func validPrefix(path string) string {
	end := sort.Search(len(path), func(last int) bool {
		_, err := route.ForHost(route.AnyHost, path[:last+1])
		return err != nil
	})
	return path[:end]
}
