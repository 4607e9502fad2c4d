package labels

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// This file sums up a port's access rules, so that a declared backend can say which it was written for.
// Operators keep the result in their files: the same rules must give the same digest in every release.

// rule is what one label asks for, in a form that does not depend on how it is spelt.
type rule struct {
	*label
	lines [][]string
}

// accessRules must be called once all of the port's labels have been read.
func (p *portLabels) accessRules() app.AccessRules {
	var all []rule
	for _, name := range slices.Sorted(maps.Keys(p.labels)) {
		if l := p.labels[name]; l.restricts || l.restrictsInMaps {
			all = append(all, rule{l, p.ruleLines(l)})
		}
	}
	forBackend := slices.DeleteFunc(slices.Clone(all), func(r rule) bool { return !r.restricts })
	return app.AccessRules{Backend: sumUp(forBackend), All: sumUp(slices.Concat(all, p.rulesInMaps()))}
}

func (p *portLabels) ruleLines(l *label) [][]string {
	switch l.name {
	case labelAuth:
		return [][]string{l.login()}
	case labelUsers:
		return [][]string{slices.Sorted(strings.FieldsSeq(strings.ReplaceAll(l.value, "||", " ")))}
	}
	lines := template.RuleLines(l.value)
	// A placeholder stands for another label, so the rule changes with that.
	text := fmt.Sprint(lines)
	if strings.Contains(text, template.Hostname) || strings.Contains(text, "{cleanedUpHostname}") {
		lines = append(lines, slices.Sorted(slices.Values(splitHosts(p.labels[labelVhost].word()))))
	}
	if strings.Contains(text, "{path}") || strings.Contains(text, "path_{backend}") {
		lines = append(lines, slices.Sorted(strings.FieldsSeq(p.labels[labelPath].text())))
	}
	if strings.Contains(text, "{network_allowed}") {
		lines = append(lines, p.spell(policy.Allow))
	}
	return lines
}

// login returns the parts of "realm:user:hash" but the realm, which is only a caption.
func (l *label) login() []string {
	parts := strings.Split(l.value, ":")
	for i, part := range parts {
		parts[i] = strings.TrimSpace(part)
	}
	if len(parts) < 3 {
		return parts
	}
	return parts[1:]
}

// spell returns the words of an access rule that one of the port's labels asks for.
func (p *portLabels) spell(rule *policy.Policy) []string {
	switch asked, isAsked := p.asked[rule]; {
	case !isAsked:
		return nil
	case rule.Spell != nil:
		return rule.Spell(asked.text)
	default:
		return append(strings.Fields(asked.setting.Value), asked.setting.Members...)
	}
}

// rulesInMaps returns the other rules that pacer enforces by itself, where HAProxy has its maps. A template
// can ask for some of them too, so each goes by the name of its plain label.
func (p *portLabels) rulesInMaps() (rules []rule) {
	add := func(name string, words ...string) {
		key := strings.Replace(name, "{n}", fmt.Sprint(p.n), 1)
		rules = append(rules, rule{&label{key: key, name: name}, [][]string{words}})
	}
	for _, asked := range policy.All() {
		byLabel, isLabelled := p.asked[asked]
		if isLabelled && (asked.Restricts || byLabel.setting.Protects) && p.Service.Policies.Has(asked) && !asked.IsLent() {
			add(asked.Label, p.spell(asked)...)
		}
	}
	if p.tlsListener {
		add(labelCertificate)
	}
	if p.bind.IsValid() && !p.bind.IsUnspecified() {
		add(labelBindAddr, p.bind.Unmap().String())
	}
	return rules
}

// sumUp goes by the labels' names and not their keys, so that ports may change places.
func sumUp(rules []rule) app.RuleSet {
	if len(rules) == 0 {
		return app.RuleSet{}
	}
	hash, keys := sha256.New(), make([]string, len(rules))
	for i, r := range rules {
		keys[i] = r.key
		_, _ = fmt.Fprintln(hash, r.name)
		for _, words := range r.lines {
			for _, word := range words {
				_, _ = fmt.Fprintf(hash, "%d:%s", len(word), word)
			}
			_, _ = fmt.Fprintln(hash)
		}
	}
	slices.Sort(keys)
	return app.RuleSet{Digest: binary.BigEndian.Uint64(hash.Sum(nil)) | 1, Labels: strings.Join(slices.Compact(keys), ", ")}
}
