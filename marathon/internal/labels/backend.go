package labels

import (
	"fmt"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// This file reads the settings that have two parts: one in the backend or its servers, and one in HAProxy's maps.

func (p *portLabels) readBalance() {
	p.Service.Profile.Balance = app.RoundRobin
	l := p.labels[labelBalance]
	if l.text() == "" || l.hasSeveralLines() {
		return
	}
	balance, key, err := app.ParseBalance(l.text())
	if err != nil {
		p.needsBackend(l, err.Error())
	} else if balance != app.ByKey || p.has(l, policy.NeedsHTTP) {
		p.setBalance(balance, key)
	}
}

// setBalance takes a key, which only [app.ByKey] has.
func (p *portLabels) setBalance(balance app.Balance, key policy.Setting) {
	s := &p.Service
	s.Profile.Balance, s.Policies = balance, s.Policies.Without(policy.BalanceKey)
	if balance == app.ByKey {
		s.Policies = s.Policies.With(policy.BalanceKey, key)
	}
}

// readCookie lets the label overrule a template. Naming a cookie makes the port sticky, unless that is turned off.
func (p *portLabels) readCookie() {
	s, sticky := &p.Service, p.labels[labelSticky]
	switch isTurnedOff := sticky.text() != "" && policy.IsFalse(sticky.text()); {
	case s.Policies.Has(policy.Cookie) && isTurnedOff:
		s.Policies = s.Policies.Without(policy.Cookie)
		p.reject(p.labels[policy.Cookie.Label], "it is ignored", fmt.Sprintf("remove it, or remove %s", sticky))
	case s.Policies.Has(policy.Cookie):
		s.Profile.Sticky = true
	case p.templates.Cookie.Value != "" && s.Profile.Sticky:
		s.Policies = s.Policies.With(policy.Cookie, p.templates.Cookie)
	}
}

// readProtocol lets the label overrule a template. It must be known whether the service port ends TLS.
func (p *portLabels) readProtocol() {
	s, isHTTP := &p.Service, p.Service.Profile.Mode == app.HTTP
	l := p.labels[policy.GRPC.Label]
	byTemplate := p.templates.Server.HTTP2 || !isHTTP && p.templates.OffersHTTP2
	switch {
	case l.word() == "h1":
		l.effect = l.spec.effect
	case !isHTTP && !p.tlsListener && s.Policies.Has(policy.GRPC):
		s.Policies = s.Policies.Without(policy.GRPC)
		p.has(l, policy.NeedsHTTP)
	case byTemplate:
		s.Policies = s.Policies.With(policy.GRPC, policy.Setting{})
	}
	s.Options.HTTP2 = isHTTP && s.Policies.Has(policy.GRPC)
}
