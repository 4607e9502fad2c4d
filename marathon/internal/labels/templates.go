package labels

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// This file judges the labels that hold HAProxy configuration. Package template reads them.

const (
	portPrefix = "HAPROXY_{n}_"
	// maxTemplate is far more than any real template needs.
	maxTemplate = 16 << 10
)

// trailingText finds configuration that rides on a plain value, which marathon-lb pastes in unchecked.
func (l *label) trailingText() textKind {
	switch l.name {
	case labelCertificate:
		if len(strings.Fields(l.value)) > 1 {
			return templateText
		}
	case labelMode, labelBalance, policy.StripPrefix.Label, policy.LocationPrefix.Label, policy.RootRedirect.Label:
		if l.hasSeveralLines() {
			return accessText
		}
	}
	return noText
}

func (l *label) hasSeveralLines() bool { return strings.ContainsAny(l.text(), "\r\n") }

// These match what is safe in HAProxy's configuration.
var (
	plainRealm = regexp.MustCompile(`^[\w@. -]{1,64}$`)
	plainUser  = regexp.MustCompile(`^[\w@.+-]{1,64}$`)
)

// realmAndUser reads "realm:user:hash". With more or fewer parts, it cannot tell which is the secret.
func (l *label) realmAndUser() (realm, user string) {
	parts := strings.SplitN(l.text(), ":", 4)
	if len(parts) != 3 || parts[2] == "" {
		return "", ""
	}
	return plainRealm.FindString(strings.TrimSpace(parts[0])), plainUser.FindString(strings.TrimSpace(parts[1]))
}

// readTexts reads the port's templates, and reports all text whose job pacer cannot do.
func (p *portLabels) readTexts() {
	var templates []*label
	for _, name := range slices.Sorted(maps.Keys(p.labels)) {
		switch l := p.labels[name]; {
		case l.spec.text == noText:
		case l.spec.text == deadText:
			p.reject(l, "it is ignored, as it is by marathon-lb", "remove it")
		case l.spec.text == accessText:
			p.judgeUnparsed(l, "")
		case l.value == workload.NotText || len(l.value) > maxTemplate:
			p.noListener = p.noListener || name == labelBindOptions || name == labelCertificate || name == labelFrontend
			if template.RoutesHosts(strings.TrimPrefix(name, portPrefix)) {
				p.protectHosts(l.value)
			}
			p.judgeUnparsed(l, fmt.Sprintf("is not text of at most %d bytes, and ", maxTemplate))
		default:
			templates = append(templates, l)
		}
	}
	if len(templates) > 0 {
		p.readTemplates(templates)
	}
}

// judgeUnparsed is for a label that is not read line by line. Why is as for [portLabels.needsEnforcing].
func (p *portLabels) judgeUnparsed(l *label, why string) {
	setsOptions := l.name == labelBindOptions || l.name == labelCertificate || strings.Contains(l.name, "_BACKEND_SERVER_")
	if setsOptions || template.IsUnenforceable(l.value) {
		p.cannotEnforce(l, why+"may ask for", false)
	} else {
		p.needsEnforcing(l, why)
	}
}

// cannotEnforce closes the port for a label that no backend can stand in for. What leads up to the
// protection that it asks for.
func (p *portLabels) cannotEnforce(l *label, what string, lacksAuthority bool) {
	p.Service.Exposure, l.restricts = app.Closed, true
	reason := what + " a verified certificate, TLS or a PROXY header in a way that neither pacer nor a declared backend can enforce"
	l.effect = unserved + ": it " + reason
	remedy := "take that out of the label if the app is safe without it"
	if lacksAuthority {
		remedy = `add "ca-file NAME" to that line, for a file of --ca-dir`
	}
	p.problemf(TemplateNotApplied, "%s %s, so %s: %s", l, reason, unserved, remedy)
}

// readTemplates takes labels that are in order of name.
func (p *portLabels) readTemplates(labels []*label) {
	s, check := &p.Service, cmp.Or(p.Definition.CheckFor(p.n), p.Definition.CheckFor(p.Checks.Fallback))
	isHTTP := s.Profile.Mode == app.HTTP
	port := template.Port{
		Texts: map[string]string{}, IsHTTP: isHTTP, HasPath: p.labels[labelPath].text() != "", HasAuth: p.labels[labelAuth].text() != "",
		HasCheck: check != nil, HasHTTPCheck: check != nil && isHTTP && check.SpeaksHTTP(),
		Redirects: s.Policies.Has(policy.HTTPSRedirect), HSTS: s.Policies.Has(policy.HSTS), Sticky: s.Profile.Sticky,
		Strips: isHTTP && p.labels[policy.StripPrefix.Label].text() != "", Relocates: s.Policies.Has(policy.LocationPrefix), HasAllows: s.Policies.Has(policy.Allow),
		HasClientCA: s.Policies.Has(policy.ClientCA), HasTaskCA: p.labels[labelTaskCA].text() != "",
	}
	if hosts := p.labels[labelVhost].text(); hosts != "" {
		port.Hosts = 1 + strings.Count(hosts, ",")
	}
	for _, l := range slices.Backward(labels) {
		text := l.value
		if l.name == labelCertificate { // The words after its path go on the bind line too.
			text = "crt " + strings.TrimSpace(text) + " "
		}
		port.Texts[l.templateName()] += text
	}
	p.templates = template.Read(port)
	for _, l := range labels {
		if unread, exists := p.templates.Unread[l.templateName()]; exists {
			p.reportUnread(l, unread)
		} else if p.templates.Unused[l.templateName()] {
			l.effect = "none: marathon-lb would not use it for this port"
		}
	}
	p.applyTemplates()
	p.addTemplatePolicies(labels)
	p.addTemplateClientCA(labels)
}

func (l *label) templateName() string {
	return strings.TrimPrefix(strings.Replace(l.name, labelCertificate, labelBindOptions, 1), portPrefix)
}

// remedies says what to do about a line that no declared backend can stand in for.
var remedies = map[template.Part]string{
	template.ServerPart:   "new tasks will not get that setting, even in a declared backend: take it out of the label",
	template.ListenerPart: "no backend can apply that to the service port: take it out of the label, and serve the port from a frontend of your own if you need it",
	template.RoutingPart:  "no backend can change which requests reach it: route with _VHOST and _PATH, and take it out of the label",
}

func (p *portLabels) reportUnread(l *label, unread template.Unread) {
	has := "has " + unread.What
	if unread.Covers {
		p.protectHosts(l.value)
	}
	if unread.Closes {
		p.noListener = p.noListener || unread.Beyond == template.ListenerPart
		p.cannotEnforce(l, has+", which asks for", unread.LacksAuthority)
		return
	}
	if unread.Beyond != 0 {
		l.effect = "it is applied in part: it " + has + ", and " + remedies[unread.Beyond]
		p.problemf(TemplateNotApplied, "%s %s, and %s", l, has, remedies[unread.Beyond])
	}
	switch {
	case unread.Restricts:
		p.noListener = p.noListener || unread.Beyond == template.ListenerPart
		p.needsEnforcing(l, has+", which ")
	case unread.Beyond == 0:
		p.needsBackend(l, has+", which pacer cannot apply")
	}
}

// templatedPolicies are those that a template can turn off.
var templatedPolicies = map[template.Feature]*policy.Policy{
	template.Redirect: policy.HTTPSRedirect, template.HSTS: policy.HSTS, template.Strip: policy.StripPrefix, template.Relocate: policy.LocationPrefix,
}

// applyTemplates gives the service the settings of its templates. A PACER_ label overrules them later.
func (p *portLabels) applyTemplates() {
	s, t, isHTTP := &p.Service, &p.templates, p.Service.Profile.Mode == app.HTTP
	isOn := func(feature template.Feature) bool { return t.Off&feature == 0 }
	if t.Balance != "" {
		p.setBalance(t.Balance, t.BalanceKey)
	}
	s.Profile.Sticky = s.Profile.Sticky && isOn(template.Sticky) || isHTTP && t.HasCookie && t.Server.HasCookie
	for feature, asked := range templatedPolicies {
		if !isOn(feature) {
			s.Policies = s.Policies.Without(asked)
		}
	}
	if isHTTP && t.AddsRedirect {
		p.setPolicy(policy.HTTPSRedirect, policy.Setting{}, "")
	}
	p.Checks.Unchecked, p.Checks.ConnectOnly = !isOn(template.Check), !isOn(template.HTTPCheck)
	p.Checks.Pace = t.Pace
	p.noListener, p.tlsListener = p.noListener || !isOn(template.Listener), p.tlsListener || t.ListenTLS
	if t.DemandsCertificate {
		p.protectHosts(p.labels[labelCertificate].text() + " " + p.labels[labelBindOptions].text())
	}
	s.CheckHost, s.TLSToTasks = t.CheckHost, t.Server.TLS
	s.Options = app.ServerOptions{MaxConn: t.Server.MaxConn, SendProxy: t.Server.SendProxy, Identity: t.Server.Identity}
	p.readUpstream(t.Server)
}

// needsBackend notes a label that only an operator's backend can honour.
func (p *portLabels) needsBackend(l *label, why string) {
	l.backend = p.Service.Name
	l.effect = "a declared backend " + p.Service.Name + " is needed for this label: it " + why
	p.unlessDeclared("%s %s: declare backend %s in HAProxy's configuration, and put the setting there", l, why, p.Service.Name)
}

// needsEnforcing is needsBackend for a label without which the port must not be served. Why is empty, or
// leads up to "may restrict access".
func (p *portLabels) needsEnforcing(l *label, why string) {
	p.leaveToBackend(l)
	p.unlessDeclared("%s %smay restrict access in a way that pacer cannot, so %s: declare it in HAProxy's configuration", l, why, l.effect)
}

func (p *portLabels) leaveToBackend(l *label) {
	p.Service.Exposure = max(p.Service.Exposure, app.DeclaredOnly)
	l.backend, l.restricts, l.restrictsInMaps = p.Service.Name, true, false
	l.effect = "the port is served only through a declared backend " + p.Service.Name + ", which must enforce it"
}

func (p *portLabels) unlessDeclared(format string, args ...any) {
	p.Service.UnlessDeclared = append(p.Service.UnlessDeclared, app.Problemf(p.ID, NeedsDeclaredBackend, format, args...))
}
