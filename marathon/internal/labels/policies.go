package labels

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// readPolicies reads the labels of each policy. The port's mode must be known.
func (p *portLabels) readPolicies() {
	for _, asked := range policy.All() {
		if given := p.givenLabels(asked); given != nil {
			p.readPolicy(asked, given)
		}
	}
}

// givenLabels returns those of a policy's one or two labels that have a value.
func (p *portLabels) givenLabels(asked *policy.Policy) (given []*label) {
	for _, name := range []string{asked.Label, asked.SecondLabel} {
		switch l := p.labels[name]; {
		case l == nil || name == "":
		// A list of nothing but space may be meant to refuse all.
		case l.value == "" || l.text() == "" && !asked.RefusesClients:
			l.effect = "none: it is empty"
		default:
			given = append(given, l)
		}
	}
	return given
}

// parse reads a policy's labels, and adds them to what some templates ask for.
func (p *portLabels) parse(asked *policy.Policy, text string, templates policy.Templates, items *int) (policy.Setting, error) {
	port := policy.Port{Hosts: p.plainHosts(), HasWildcard: p.hasOtherHosts(), Items: items, Templates: templates}
	port.StrippedPrefix = p.labels[policy.StripPrefix.Label].word()
	if asked.SecondLabel != "" {
		port.Second = p.labels[asked.SecondLabel].text()
	}
	return asked.Parse(text, port)
}

func (p *portLabels) readPolicy(asked *policy.Policy, given []*label) {
	text := p.labels[asked.Label].text()
	setting, err := p.parse(asked, text, policy.Templates{}, p.usage.itemsOf(asked))
	needs := asked.Needs
	if asked == policy.HTTPSRedirect && p.passesThrough() { // HAProxy answers the clear text itself.
		needs = policy.NeedsNothing
	}
	l, lacksHTTP := given[0], p.lacks(needs) == policy.NeedsHTTP
	// The port is never served without an access rule, unless that is for its hosts and it has none.
	isMoot := needs == policy.NeedsHost && p.lacks(needs) != policy.NeedsNothing
	mustHold := (asked.Restricts || setting.Protects) && !isMoot
	if _, isInSecond := errors.AsType[policy.InSecondLabel](err); isInSecond {
		l = given[len(given)-1]
	}
	why, needsBackend := errors.AsType[policy.NeedsBackend](err)
	remedy := strings.ReplaceAll(fmt.Sprint(err), "{n}", strconv.Itoa(p.n))
	switch {
	case errors.Is(err, policy.ErrOff):
		l.effect = "none: it is off"
	case l.name == labelAuth && (err != nil || lacksHTTP || p.hasPasswordTemplate()):
		p.leavePasswordToBackend(given, err)
	case mustHold && err != nil:
		p.close(l, remedy)
	case mustHold && lacksHTTP:
		p.close(l, "it needs HTTP mode, so "+p.howToGetHTTP()+", or remove it")
	case needsBackend:
		p.needsBackend(l, string(why))
	case err != nil:
		p.reject(l, "it is ignored", remedy)
	case p.has(l, needs):
		p.setPolicy(asked, setting, text)
	}
	if !asked.IsLent() {
		return
	}
	for _, l := range given {
		if l.restrictsInMaps = p.Service.Policies.Has(asked); !l.restrictsInMaps {
			p.protectHosts(strings.Join(l.login(), ":"))
		}
	}
}

// setPolicy also notes the text of the label that asks for it.
func (p *portLabels) setPolicy(asked *policy.Policy, setting policy.Setting, text string) {
	p.Service.Policies = p.Service.Policies.With(asked, setting)
	if p.asked == nil {
		p.asked = map[*policy.Policy]goodValue{}
	}
	p.asked[asked] = goodValue{text, setting}
}

// goodValue is a good value of a policy's label, and what that alone comes to.
type goodValue struct {
	text    string
	setting policy.Setting
}

// hasPasswordTemplate reports whether a template changes who must give the password, or which.
func (p *portLabels) hasPasswordTemplate() bool {
	for name := range p.labels {
		if labelTable[name].text == accessText {
			return true
		}
	}
	return false
}

// leavePasswordToBackend takes _AUTH first, and any error in that label.
func (p *portLabels) leavePasswordToBackend(given []*label, err error) {
	auth, why := given[0], "has a template of its own for the password: remove that"
	switch {
	case err != nil:
		why = err.Error()
	case p.Service.Profile.Mode != app.HTTP:
		why = "needs HTTP mode: " + p.howToGetHTTP()
	}
	p.leaveToBackend(auth)
	p.unlessDeclared("%s %s. Otherwise %s: declare it in HAProxy's configuration", auth, why, auth.effect)
	for _, l := range given[1:] {
		p.needsEnforcing(l, "")
	}
}

// addTemplatePolicies gives the service what its templates ask for, before what its labels do.
func (p *portLabels) addTemplatePolicies(labels []*label) {
	var all policy.Templates
	askers := map[*policy.Policy][]*label{}
	for _, asked := range p.templates.Asked {
		all.Add(asked.Templates)
		for _, l := range labels {
			if l.templateName() != asked.Name {
				continue
			}
			l.restrictsInMaps = asked.Restricts
			for _, each := range asked.Policies() {
				askers[each] = append(askers[each], l)
			}
		}
	}
	for _, asked := range all.Policies() {
		items := p.usage.itemsOf(asked)
		if asked.Label != "" { // The label's items have been counted.
			items = new(int)
		}
		setting, err := p.parse(asked, p.asked[asked].text, all, items)
		if err == nil {
			p.Service.Policies = p.Service.Policies.With(asked, setting)
			continue
		}
		for _, l := range askers[asked] {
			// The error is left out, as it may quote the template.
			if why := "has " + string(asked.Name) + " rules that loop, are over a limit or have a path that is not plain"; l.restrictsInMaps || l.restricts {
				p.needsEnforcing(l, why+", and ")
			} else {
				p.needsBackend(l, why)
			}
		}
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
		p.reject(l, "it is ignored in TCP mode", "remove it, or "+p.howToGetHTTP())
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

// hasOtherHosts reports whether requests for more than the [portLabels.plainHosts] may reach the port.
func (p *portLabels) hasOtherHosts() bool {
	for name := range p.labels {
		if template.RoutesHosts(strings.TrimPrefix(name, portPrefix)) {
			return true
		}
	}
	return strings.Contains(p.labels[labelVhost].text(), route.AnyHost)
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
