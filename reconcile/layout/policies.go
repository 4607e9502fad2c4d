package layout

import (
	"fmt"
	"strings"
	"text/template"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/regex"
)

// This file puts the policies' rules into the configuration. They all run after the template "resolve", which
// sets txn.service and txn.binding.

func admitRules(ruleSet string) (string, error) {
	return policyRules(policy.Place{RuleSet: ruleSet}, frontendFunctions, func(r policy.Rules) string { return r.Admit })
}

// hostRules takes the listener's scheme. Behind a balancer, that need not be the client's.
func (c Config) hostRules(scheme string) (string, error) {
	place := policy.Place{RuleSet: "http-request", HTTPPort: c.HTTPPort, HTTPSPort: c.HTTPSPort, IsAlwaysTLS: scheme == "https" && !c.isBehind()}
	if c.isBehind() {
		place.IfClear = "{ var(txn.other) -m str https }"
	}
	return policyRules(place, frontendFunctions, func(r policy.Rules) string { return r.ByHost })
}

func requestRules() (string, error) {
	return policyRules(policy.Place{RuleSet: "http-request"}, frontendFunctions, func(r policy.Rules) string { return r.Request })
}

func backendRules() (string, error) {
	return policyRules(policy.Place{RuleSet: "http-request"}, backendFunctions, func(r policy.Rules) string { return r.Backend })
}

// policyRules returns the rules of all policies for one place. Each line begins with a line break.
func policyRules(place policy.Place, functions func(*policy.Policy) template.FuncMap, choose func(policy.Rules) string) (string, error) {
	var text strings.Builder
	for _, p := range policy.All() {
		tmpl, err := template.New(string(p.Name)).Funcs(functions(p)).Parse(choose(p.Rules))
		if err == nil {
			err = tmpl.Execute(&text, place)
		}
		if err != nil {
			return "", err
		}
	}
	return text.String(), nil
}

// backendFunctions are those of [policy.Rules] that name no map.
func backendFunctions(p *policy.Policy) template.FuncMap {
	return template.FuncMap{
		"asked":     constant(fmt.Sprintf("{ var(txn.binding) -m sub |%s| }", p.Name)),
		"inherited": constant(fmt.Sprintf("{ var(txn.host_route) -m sub |%s| }", p.Name)),
		"trick":     func(name string) (regex.Trick, error) { return findTrick(p.Tricks, name) },
	}
}

// frontendFunctions are all those of [policy.Rules].
func frontendFunctions(p *policy.Policy) template.FuncMap {
	lookUp := func(key haproxy.Key) string {
		return fmt.Sprintf("var(txn.service),concat(%s),map(%s)", key.Name, Map(key.Table))
	}
	functions := backendFunctions(p)
	functions["value"] = constant(lookUp(entry.ValueKey("", p.Name)))
	functions["member"] = func(variable string) string {
		return fmt.Sprintf("{ %s,concat(,%s),map_beg(%s) -m found }", lookUp(entry.SetKey("", p.Name)), variable, Map(haproxy.Sets))
	}
	return functions
}
