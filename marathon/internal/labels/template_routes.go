package labels

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile"
)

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
