package labels

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// readPolicies reads the label of each policy. The port's mode must be known.
func (p *portLabels) readPolicies() {
	for _, asked := range policy.All() {
		if l := p.labels[asked.Label]; l != nil {
			p.readPolicy(asked, l)
		}
	}
}

func (p *portLabels) readPolicy(asked *policy.Policy, l *label) {
	// A list of nothing but space may be meant to refuse all.
	if l.value == "" || l.text() == "" && !asked.RefusesClients {
		l.effect = "none: it is empty"
		return
	}
	setting, err := asked.Parse(l.text(), policy.Port{Hosts: p.plainHosts(), Items: p.usage.itemsOf(asked)})
	why, needsBackend := errors.AsType[policy.NeedsBackend](err)
	switch {
	case errors.Is(err, policy.ErrOff):
		l.effect = "none: it is off"
	case needsBackend:
		p.needsBackend(l, string(why))
	// The port would otherwise be served without an access rule that a good value gives it.
	case err != nil && asked.Restricts && p.lacks(asked.Needs) == policy.NeedsNothing:
		p.close(l, err)
	case err != nil:
		p.reject(l, "it is ignored", err)
	case p.has(l, asked.Needs):
		p.Service.Policies = p.Service.Policies.With(asked, setting)
	}
}

func (u *usage) itemsOf(p *policy.Policy) *int {
	if u.items == nil {
		u.items = map[*policy.Policy]*int{}
	}
	if u.items[p] == nil {
		u.items[p] = new(int)
	}
	return u.items[p]
}

// lacks returns the first of some needs that the port does not meet, if any.
func (p *portLabels) lacks(needs policy.Needs) policy.Needs {
	switch {
	case needs >= policy.NeedsHTTP && p.Service.Profile.Mode != app.HTTP:
		return policy.NeedsHTTP
	case needs >= policy.NeedsHost && p.labels[labelVhost].text() == "":
		return policy.NeedsHost
	default:
		return policy.NeedsNothing
	}
}

// has reports whether the port has what a label needs, and rejects the label if not.
func (p *portLabels) has(l *label, needs policy.Needs) bool {
	switch p.lacks(needs) {
	case policy.NeedsHTTP:
		p.reject(l, "it is ignored in TCP mode", fmt.Sprintf("remove it, or set HAPROXY_%d_MODE=http", p.n))
	case policy.NeedsHost:
		p.reject(l, "it is ignored with no host", fmt.Sprintf("set HAPROXY_%d_VHOST", p.n))
	default:
		return true
	}
	return false
}

// plainHosts returns the names of the port's hosts, without their ports. Wildcards are left out.
func (p *portLabels) plainHosts() (names []string) {
	hosts := splitHosts(p.labels[labelVhost].word())
	for _, host := range hosts[:min(len(hosts), maxRoutes)] {
		name, _, _ := strings.Cut(host, ":")
		if _, err := route.ForHost(name, ""); err == nil && name[0] != '*' {
			names = append(names, name)
		}
	}
	return names
}

// readTimeouts lets a label overrule a template. A TCP connection has only one timeout, for silence, and takes
// that from its profile.
func (p *portLabels) readTimeouts() {
	s, t := &p.Service, &p.templates
	var longest time.Duration
	for timeout, byTemplate := range map[*policy.Policy]time.Duration{policy.ServerTimeout: t.ServerTimeout, policy.TunnelTimeout: t.TunnelTimeout} {
		longest = max(longest, s.Policies[timeout.Name].Duration())
		switch setting := policy.Timeout(byTemplate); {
		case s.Profile.Mode != app.HTTP:
			s.Policies = s.Policies.Without(timeout)
		case !s.Policies.Has(timeout) && setting.Duration() > 0:
			s.Policies = s.Policies.With(timeout, setting)
		}
	}
	switch idle := cmp.Or(longest, max(t.ServerTimeout, t.TunnelTimeout, t.ClientTimeout)); {
	case s.Profile.Mode == app.HTTP:
	case idle > 24*time.Hour:
		s.Profile.Idle = app.IdleLongest
	case idle > time.Hour:
		s.Profile.Idle = app.IdleDay
	}
}
