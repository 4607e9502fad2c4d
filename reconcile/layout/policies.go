package layout

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

// policyWriter puts the policies' rules into the configuration. They all run after the template "resolve", which
// sets txn.service, and txn.asked to the words of its binding. Each line that it returns begins with a line break.
type policyWriter struct {
	config Config
	site   siteLines
}

var setsHSTS = regexp.MustCompile(`(?i)^[^#]*set-header\s+strict-transport-security\s`)

func (w policyWriter) place() policy.Place {
	return policy.Place{
		RuleSet: "http-request", HTTPPort: w.config.HTTPPort, HTTPSPort: w.config.HTTPSPort,
		HasSitePage: w.site.pages, HasSiteHSTS: slices.ContainsFunc(w.site.HTTP, setsHSTS.MatchString),
	}
}

// Sections has the backends that answer, and one for each policy that the HAProxy cannot run, by which pacer learns of that.
func (w policyWriter) Sections() (string, error) {
	return rulesAt(w.place(), policy.All(), frontendFunctions, func(p *policy.Policy) string {
		text := p.Rules.Sections
		if p.Rules.Answer != "" {
			text += "\nbackend " + answerBackend(p) + " from pacer-base\n    mode http" + p.Rules.Answer
		}
		if p.Requires != "" {
			text += fmt.Sprintf("\n.if !(%s)\nbackend %s from pacer-base\n.endif", p.Requires, entry.LackingBackend(p.Name))
		}
		if text == "" {
			return ""
		}
		return "\n" + text
	})
}

func (w policyWriter) Admit(ruleSet string) (string, error) {
	place := w.place()
	place.RuleSet = ruleSet
	return rulesAt(place, policy.All(), frontendFunctions, func(p *policy.Policy) string {
		if p.IsLent() {
			return lenderACLs(p) + p.Rules.Admit
		}
		return p.Rules.Admit
	})
}

// Handshake must come before a frontend's rules for content.
func (w policyWriter) Handshake() (string, error) {
	return rulesAt(w.place(), policy.All(), frontendFunctions, func(p *policy.Policy) string { return p.Rules.Handshake })
}

// ByHost takes the listener's scheme. Behind a balancer, that need not be the client's.
func (w policyWriter) ByHost(scheme string) (string, error) {
	place := w.place()
	place.IsAlwaysTLS = scheme == "https" && !w.config.isBehind()
	if w.config.isBehind() {
		place.IfClear = "{ var(txn.other) -m str https }"
	}
	return rulesAt(place, policy.All(), frontendFunctions, func(p *policy.Policy) string { return p.Rules.ByHost })
}

// exits are the stages before which a service leaves the rules, if it has nothing more to ask. An exit costs as much
// as a few false rules, so not every stage has one.
var exits = []policy.Stage{policy.StageClientCertificate, policy.StageLimits, policy.StagePreflight, policy.StageRewriting}

// Request must end a frontend's rules.
func (w policyWriter) Request() (string, error) {
	asking := withRules(func(r policy.Rules) string { return r.Request })
	notes, err := rulesAt(w.place(), asking, frontendFunctions, func(p *policy.Policy) string { return p.Rules.Note })
	if err != nil {
		return "", err
	}
	return rulesAt(w.place(), asking, frontendFunctions, func(p *policy.Policy) string {
		at, exit := slices.Index(asking, p), ""
		if slices.Contains(exits, p.Stage) && (at == 0 || asking[at-1].Stage != p.Stage) {
			exit = "\n    http-request allow unless " + asksAnyOf(asking[at:])
		}
		if at == 0 {
			exit += notes
		}
		return exit + requestRules(p)
	})
}

// withRules returns the policies that have rules for a place.
func withRules(choose func(policy.Rules) string) []*policy.Policy {
	return slices.DeleteFunc(slices.Clone(policy.All()), func(p *policy.Policy) bool { return choose(p.Rules) == "" })
}

func asksAnyOf(policies []*policy.Policy) string {
	var words, lent string
	for _, p := range policies {
		words += " " + string(p.Name) + "|"
		if p.IsLent() {
			lent += " || " + isLentOnRoute(p)
		}
	}
	return "{ var(txn.asked) -m sub" + words + " }" + lent
}

func (w policyWriter) Backend() (string, error) {
	return rulesAt(w.place(), policy.All(), backendFunctions, func(p *policy.Policy) string { return p.Rules.Backend })
}

// AsksNothingOfBackend is a condition. It fails for a binding that says TCP too, as no frontend has then seen the request.
func (w policyWriter) AsksNothingOfBackend() string {
	asksAny := asksAnyOf(append(withRules(func(r policy.Rules) string { return r.Backend }), &policy.Policy{Name: entry.TCPWord}))
	return "!" + strings.ReplaceAll(asksAny, " || ", " !")
}

// Response must come before a frontend's other rules for HTTP.
func (w policyWriter) Response() (string, error) {
	asking := withRules(func(r policy.Rules) string { return r.Response })
	rules, err := rulesAt(w.place(), asking, frontendFunctions, func(p *policy.Policy) string { return ifItRuns(p, p.Rules.Response, "") })
	return "\n    http-after-response allow unless " + asksAnyOf(asking) + rules, err
}

// requestRules refuse the requests for an access rule that HAProxy cannot run. pacer closes such a service, but a
// save may be from another HAProxy.
func requestRules(p *policy.Policy) string {
	var refusal string
	if p.Restricts {
		refusal = "\n.else\n    http-request return status 503 default-errorfiles if {{asked}}"
	}
	return ifItRuns(p, p.Rules.Request, refusal)
}

func ifItRuns(p *policy.Policy, rules, otherwise string) string {
	if p.Requires == "" || rules == "" {
		return rules
	}
	return "\n.if " + p.Requires + rules + otherwise + "\n.endif"
}

// rulesAt returns the rules of some policies for one place.
func rulesAt(place policy.Place, policies []*policy.Policy, functions func(*policy.Policy) template.FuncMap, rulesOf func(*policy.Policy) string) (string, error) {
	var text strings.Builder
	for _, p := range policies {
		tmpl, err := template.New(string(p.Name)).Funcs(functions(p)).Parse(rulesOf(p))
		if err == nil {
			err = tmpl.Execute(&text, place)
		}
		if err != nil {
			return "", err
		}
	}
	return text.String(), nil
}

func answerBackend(p *policy.Policy) string { return "pacer-answer-" + string(p.Name) }

func isInBinding(p *policy.Policy) string {
	return fmt.Sprintf("{ var(txn.asked) -m sub %s| }", p.Name)
}

func isLentOnRoute(p *policy.Policy) string {
	return fmt.Sprintf("{ var(txn.route) -m sub |%s }", route.LentWord(string(p.Name), ""))
}

// lenderACLs are the "asked" of a policy that is lent. They set its [lenderVariable].
func lenderACLs(p *policy.Policy) string {
	asks, notes := "\n    acl pacer_asks_"+string(p.Name), "\n    acl pacer_notes_lender_of_"+string(p.Name)
	return asks + strings.Trim(isInBinding(p), "{}") + asks + strings.Trim(isLentOnRoute(p), "{}") +
		fmt.Sprintf("%s 'var(txn.route),%s,set-var(%s)' -m len gt 0", notes, lenderTrick(p), lenderVariable(p)) +
		fmt.Sprintf("%s var(txn.service),set-var(%s) -m found", notes, lenderVariable(p))
}

// lenderVariable has the service whose setting of a lent policy applies.
func lenderVariable(p *policy.Policy) string {
	return "txn.lender_of_" + strings.ReplaceAll(string(p.Name), "-", "_")
}

// lenderTrick turns a route's value into the service that lends it a policy, or into nothing.
func lenderTrick(p *policy.Policy) regex.Trick {
	word := route.LentWord(string(p.Name), "")
	return regex.Trick{
		Name:     "lender-of-" + string(p.Name),
		Steps:    []regex.Step{{Pattern: `^(?:.*[|]` + word + `([^|]*))?.*`, Replacement: `\1`}},
		Examples: map[string]string{"a_80|plain|first|" + word + "b_80|": "b_80", "a_80|plain": ""},
	}
}

// backendFunctions are those of [policy.Rules] that name no map.
func backendFunctions(p *policy.Policy) template.FuncMap {
	asked := isInBinding(p)
	if p.IsLent() {
		asked = fmt.Sprintf("pacer_asks_%[1]s pacer_notes_lender_of_%[1]s", p.Name)
	}
	return template.FuncMap{
		"asked":     constant(asked),
		"inherited": constant(fmt.Sprintf("{ var(txn.host_route) -m sub |%s| }", p.Name)),
		"trick":     func(name string) (regex.Trick, error) { return findTrick(p.Tricks, name) },
	}
}

// frontendFunctions are all those of [policy.Rules].
func frontendFunctions(p *policy.Policy) template.FuncMap {
	service := "txn.service"
	if p.IsLent() {
		service = lenderVariable(p)
	}
	valueKey, setKey := entry.ValueKey("", p.Name).Name, entry.SetKey("", p.Name).Name
	lookUp := func(variables ...string) string {
		return fmt.Sprintf("var(%s),concat(%s),map(%s),concat(,%s),map_beg(%s)",
			service, setKey, Map(haproxy.Policies), strings.Join(variables, "),concat(,"), Map(haproxy.Sets))
	}
	functions := backendFunctions(p)
	functions["value"] = constant(fmt.Sprintf("var(%s),concat(%s),map(%s)", service, valueKey, Map(haproxy.Policies)))
	functions["valueOr"] = func(text string) string {
		return fmt.Sprintf("var(%s,-),concat(%s),map(%s,%s)", service, valueKey, Map(haproxy.Policies), text)
	}
	functions["backend"] = constant(fmt.Sprintf("var(txn.service),map(%s,-),%s", Map(haproxy.Bindings), entry.Binding.Backend))
	functions["lookUp"] = lookUp
	functions["canServe"] = func(service, backend string) string {
		return fmt.Sprintf("{ var(%[1]s),map(%[3]s),%[4]s,set-var(%[2]s),map(%[5]s),%[6]s,strcmp(%[1]s) -m int eq 0 } { var(%[2]s),nbsrv gt 0 }",
			service, backend, Map(haproxy.Bindings), entry.Binding.Backend, Map(haproxy.Owners), entry.Owner.Service)
	}
	functions["wasAsked"] = constant("{ var(" + lenderVariable(p) + ") -m found }")
	functions["records"] = constant(Map(haproxy.Checks))
	functions["answer"] = constant("{ str(" + answerBackend(p) + "),set-var(txn.backend) -m found }")
	functions["member"] = func(variable string) string { return "{ " + lookUp(variable) + " -m found }" }
	return functions
}

// policyFiles returns the files of all policies, by name.
func policyFiles() map[string]string {
	files := map[string]string{}
	for _, p := range policy.All() {
		maps.Copy(files, p.Files)
		files[threadScript] += p.ThreadScript
	}
	return files
}
