package template

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/policy"
)

// This file reads the conditions of a backend's rules, as far as they test the path, the host, the client's
// address and the scheme.

// test is what an ACL asks. It holds if any of its values does, and all are of one kind.
type test struct {
	paths   []pathTest
	hosts   []string
	clients []netip.Prefix
	// isForHTTPS is set if it holds for a client that uses HTTPS.
	isForHTTPS bool
	// isUsed is set once a rule has taken the ACL as it is, and isUnknown if one of its lines was not understood.
	isUsed, isUnknown bool
}

type pathTest struct {
	path    string
	isExact bool
}

// parseBackendTest reads what follows an ACL's name.
func parseBackendTest(words []string) (t test, ok bool) {
	if len(words) == 0 {
		return t, false
	}
	fetch, values := strings.TrimPrefix(strings.ToLower(words[0]), "req."), words[1:]
	for len(values) > 0 && strings.HasPrefix(values[0], "-") {
		switch {
		case values[0] == "-i":
			values = values[1:]
		case fetch == "path" && len(values) > 1 && values[0]+" "+values[1] == "-m beg":
			fetch, values = "path_beg", values[2:]
		default:
			return t, false
		}
	}
	switch fetch {
	case "ssl_fc":
		return test{isForHTTPS: true}, len(values) == 0
	case "hdr(x-forwarded-proto)":
		return test{isForHTTPS: true}, slices.Equal(values, []string{"https"})
	case "hdr(host)":
		t.hosts = strings.Fields(strings.ToLower(strings.Join(values, " ")))
	case "path", "path_beg":
		for _, value := range values {
			t.paths = append(t.paths, pathTest{strings.ToLower(value), fetch == "path"})
		}
	case "src":
		for _, value := range values {
			t.clients = append(t.clients, policy.ParseRange(value))
		}
	default:
		return t, false
	}
	return t, len(values) > 0 && !slices.Contains(t.clients, netip.Prefix{}) && !slices.ContainsFunc(values, hasPlaceholder)
}

func (t *test) countKinds() (count int) {
	for _, isSet := range []bool{t.paths != nil, t.hosts != nil, t.clients != nil, t.isForHTTPS} {
		if isSet {
			count++
		}
	}
	return count
}

// readBackendACL refuses a line that adds to an ACL after its use, which HAProxy applies to the earlier rules too.
func (r *reader) readBackendACL(args line) bool {
	if r.backendACLs == nil {
		r.backendACLs = map[string]*test{}
	}
	name := args.words[0]
	if r.backendACLs[name] == nil {
		r.backendACLs[name] = &test{}
	}
	acl := r.backendACLs[name]
	more, ok := parseBackendTest(args.words[1:])
	acl.paths, acl.hosts, acl.clients = append(acl.paths, more.paths...), append(acl.hosts, more.hosts...), append(acl.clients, more.clients...)
	acl.isForHTTPS = acl.isForHTTPS || more.isForHTTPS
	acl.isUnknown = acl.isUnknown || !ok || acl.isUsed || acl.countKinds() > 1
	return !acl.isUnknown && r.appliesRules()
}

// term is a test in a condition.
type term struct {
	*test
	isNegated bool
}

// readRuleCondition returns the alternatives of a condition, each as terms that must all hold. Words that are empty
// make one alternative with no term.
func (r *reader) readRuleCondition(words []string) (alternatives [][]term, ok bool) {
	if len(words) == 0 {
		return [][]term{nil}, true
	}
	keyword, isNegated := words[0], false
	alternatives = [][]term{nil}
	for words = words[1:]; len(words) > 0; words = words[1:] {
		word := strings.TrimPrefix(words[0], "!")
		isNegated = isNegated != (word != words[0])
		t := r.backendACLs[word]
		switch end := slices.Index(words, "}"); {
		case word == "":
			continue
		case word == "||" || strings.EqualFold(word, "or"):
			alternatives = append(alternatives, nil)
			continue
		case word == "{" && end > 0:
			inline, isKnown := parseBackendTest(words[1:end])
			inline.isUnknown, t, words = !isKnown, &inline, words[end:]
		}
		if t == nil || t.isUnknown {
			return nil, false
		}
		last := &alternatives[len(alternatives)-1]
		*last, t.isUsed, isNegated = append(*last, term{t, isNegated}), true, false
	}
	if isNegated || slices.ContainsFunc(alternatives, func(terms []term) bool { return terms == nil }) {
		return nil, false
	}
	if keyword == "unless" {
		return negate(alternatives)
	}
	return alternatives, keyword == "if"
}

// negate returns the alternatives that hold when none of some does.
func negate(alternatives [][]term) (negated [][]term, ok bool) {
	negated = [][]term{nil}
	for _, terms := range alternatives {
		if len(negated)*len(terms) > maxMatches {
			return nil, false
		}
		var longer [][]term
		for _, start := range negated {
			for _, t := range terms {
				longer = append(longer, append(slices.Clip(start), term{t.test, !t.isNegated}))
			}
		}
		negated = longer
	}
	return negated, true
}

// requests are those that meet all terms of an alternative.
type requests struct {
	// paths and hosts are nil for all.
	paths         []pathTest
	hosts         []string
	in, notIn     [][]netip.Prefix
	isInClearText bool
}

// requestsOf takes at most one term for the path and one for the host, and neither negated.
func requestsOf(terms []term) (r requests, ok bool) {
	for _, t := range terms {
		switch {
		case t.paths != nil && !t.isNegated && r.paths == nil:
			r.paths = t.paths
		case t.hosts != nil && !t.isNegated && r.hosts == nil:
			r.hosts = t.hosts
		case t.clients != nil && t.isNegated:
			r.notIn = append(r.notIn, t.clients)
		case t.clients != nil:
			r.in = append(r.in, t.clients)
		case t.isForHTTPS && t.isNegated:
			r.isInClearText = true
		default:
			return r, false
		}
	}
	return r, true
}

func (r requests) pathsOrAll() []pathTest {
	if r.paths == nil {
		return []pathTest{{path: "/"}}
	}
	return r.paths
}
