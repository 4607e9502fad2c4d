package desired

import (
	"slices"

	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// This file tells which hosts ask their clients for a certificate. That is a part of the certificate list.

func (s *Service) asksForCertificates() bool { return s != nil && s.Policies.Has(policy.ClientCA) }

// WholeHosts returns those of which the service, which may be nil, takes every request. Another's wildcard asks nothing there.
func (s *Service) WholeHosts() (hosts []string) {
	if s == nil {
		return nil
	}
	for _, r := range s.Routes {
		if r.Kind() == route.OnHost && r.Path() == "/" && !r.IsExact() && !r.TLS && !r.OnlyGuards {
			hosts = append(hosts, r.Host())
		}
	}
	return hosts
}

// changesWhoIsAsked takes two versions of a service, either of which may be nil.
func (d *State) changesWhoIsAsked(last, next *Service) bool {
	if last.asksForCertificates() || next.asksForCertificates() {
		return !coversAlike(last, next)
	}
	if len(d.asking) == 0 || slices.Equal(last.WholeHosts(), next.WholeHosts()) {
		return false
	}
	isAsked := func(host string) bool { return certs.Covering(d.asking, host) != "" }
	return slices.ContainsFunc(slices.Concat(last.WholeHosts(), next.WholeHosts()), isAsked)
}

// countAsking adds a service's names to the index, or with a negative step takes them out.
func (d *State) countAsking(s *Service, step int) {
	if !s.asksForCertificates() {
		return
	}
	for _, name := range s.ServerNames() {
		lazy.Set(&d.asking, name, d.asking[name]+step)
		if d.asking[name] == 0 {
			delete(d.asking, name)
		}
	}
}
