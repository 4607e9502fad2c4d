package template

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/policy"
)

// This file reads the lines that ask for a policy: those that change headers, redirect or deny.

// Asked is what one template asks for.
type Asked struct {
	Name string
	policy.Templates
	// Restricts is set if one of its lines is an access rule.
	Restricts bool
}

// policyDirectives are tried after [directives], which have the stock lines.
var policyDirectives = []directive{
	is(inBackend, "http-request set-header * *", 0, editRequest(setting)),
	is(inBackend, "http-request add-header * *", 0, editRequest(adding)),
	is(inBackend, "http-request del-header *", 0, editRequest(deleting)),
	is(inBackend, "reqadd *", 0, editRequest(addingLine)),
	is(inBackend, "reqidel *", 0, editRequest(deletingLines)),
	is(inAnyProxy, "http-response set-header * * ...", 0, editResponse(setting)),
	is(inAnyProxy, "http-response add-header * * ...", 0, editResponse(adding)),
	is(inAnyProxy, "http-response del-header *", 0, editResponse(deleting)),
	is(inAnyProxy, "rspadd * ...", 0, editResponse(addingLine)),
	is(inAnyProxy, "rspidel *", 0, editResponse(deletingLines)),
	is(inBackend, "acl * ...", 0, (*reader).readBackendACL),
	is(inBackend, "redirect ...", 0, (*reader).readRedirectRule),
	is(inBackend, "http-request redirect ...", 0, (*reader).readRedirectRule),
	is(inBackend, "http-request deny deny_status 403 ...", 0, (*reader).readDeny),
	is(inBackend, "http-request deny ...", 0, (*reader).readDeny),
	is(inBackend, "block ...", 0, (*reader).readDeny),
}

// A response header in a frontend is applied to all of the app's responses, and to no other app's.
const inAnyProxy = inProxy | inSharedFrontend

// readPolicyLine reports whether a line asks for a policy in a way that is understood.
func (r *reader) readPolicyLine(l line, at place) bool {
	if _, isRead := r.readBy(policyDirectives, l, at); !isRead {
		return false
	}
	// An ACL alone refuses nobody.
	r.asked().Restricts = r.asked().Restricts || l.words[0] != "acl" && describe(l, at).Restricts
	return true
}

// asked returns the record of the template at hand.
func (r *reader) asked() *Asked {
	at := slices.IndexFunc(r.Asked, func(a Asked) bool { return a.Name == r.name })
	if at < 0 {
		at, r.Asked = len(r.Asked), append(r.Asked, Asked{Name: r.name})
	}
	return &r.Asked[at]
}

// appliesRules is false where a rule would be dropped. It then counts as not understood, and closes the port.
func (r *reader) appliesRules() bool { return r.IsHTTP && !r.isUnused }

var placeholder = regexp.MustCompile(`\{[A-Za-z_0-9]+\}`)

func hasPlaceholder(word string) bool { return placeholder.MatchString(word) }

// plainText returns what a log format prints, unless that depends on the request.
func plainText(format string) (string, bool) {
	return strings.ReplaceAll(format, "%%", "%"), !strings.Contains(strings.ReplaceAll(format, "%%", ""), "%")
}

// editReader reads the first words of a line's arguments, and returns the rest. The edit is zero on failure.
type editReader func(words []string) (edit policy.HeaderEdit, rest []string)

func setting(words []string) (policy.HeaderEdit, []string) {
	value, isPlain := plainText(words[1])
	if !isPlain || strings.TrimSpace(value) == "" {
		return policy.HeaderEdit{}, nil
	}
	return policy.HeaderEdit{Name: words[0], Value: strings.TrimSpace(value)}, words[2:]
}

func adding(words []string) (policy.HeaderEdit, []string) {
	edit, rest := setting(words)
	edit.Adds = true
	return edit, rest
}

func deleting(words []string) (policy.HeaderEdit, []string) {
	return policy.HeaderEdit{Name: words[0]}, nil
}

func addingLine(words []string) (policy.HeaderEdit, []string) {
	name, value, _ := strings.Cut(words[0], ":")
	if strings.TrimSpace(value) == "" {
		return policy.HeaderEdit{}, nil
	}
	return policy.HeaderEdit{Name: name, Value: strings.TrimSpace(value), Adds: true}, words[1:]
}

// wholeHeader matches the regular expressions that take every line of one header.
var wholeHeader = regexp.MustCompile(`^\^([A-Za-z0-9_-]+):(\.\*\$?)?$`)

func deletingLines(words []string) (policy.HeaderEdit, []string) {
	if parts := wholeHeader.FindStringSubmatch(words[0]); parts != nil {
		return policy.HeaderEdit{Name: parts[1]}, nil
	}
	return policy.HeaderEdit{}, nil
}

func editRequest(read editReader) func(*reader, line) bool {
	return func(r *reader, args line) bool {
		edit, _ := read(args.words)
		if _, err := policy.EditRequests([]policy.HeaderEdit{edit}); err != nil || hasPlaceholder(edit.Value) || !r.appliesRules() {
			return false
		}
		r.asked().RequestEdits = append(r.asked().RequestEdits, edit)
		return true
	}
}

func editResponse(read editReader) func(*reader, line) bool {
	return func(r *reader, args line) bool {
		edit, condition := read(args.words)
		// Browsers ignore this header in clear text, so the condition makes no difference.
		if strings.EqualFold(edit.Name, "Strict-Transport-Security") && strings.Join(condition, " ") == "if { ssl_fc }" {
			condition = nil
		}
		if edit.Check() != nil || hasPlaceholder(edit.Value) || len(condition) > 0 {
			return false
		}
		// The templates for ports 80 and 443 often have the same line.
		isRepeated := slices.ContainsFunc(r.Asked, func(a Asked) bool { return edit.Adds && slices.Contains(a.ResponseEdits, edit) })
		if !isRepeated {
			r.asked().ResponseEdits = append(r.asked().ResponseEdits, edit)
		}
		return true
	}
}

// maxRules bounds the paths of a port's denials, and the entries of its redirects.
const maxRules = 256

func (r *reader) readDeny(args line) bool {
	alternatives, ok := r.readRuleCondition(args.words)
	var denials []policy.Denial
	for _, terms := range alternatives {
		denied, isKnown := requestsOf(terms)
		if !isKnown || denied.hosts != nil || denied.isInClearText || r.ruleCount+len(denials)+len(denied.paths) > maxRules {
			return false
		}
		for _, path := range denied.pathsOrAll() {
			denials = append(denials, policy.Denial{Path: path.path, IsExact: path.isExact, In: denied.in, NotIn: denied.notIn})
		}
	}
	if !ok || !r.appliesRules() {
		return false
	}
	r.ruleCount += len(denials)
	r.asked().Denials = append(r.asked().Denials, denials...)
	return true
}

// readRedirectRule takes "location", "prefix" or "scheme https", and "code", in any order.
func (r *reader) readRedirectRule(args line) bool {
	options, words := map[string]string{"code": strconv.Itoa(http.StatusFound)}, args.words
	for len(words) > 1 && slices.Contains([]string{"location", "prefix", "scheme", "code"}, words[0]) {
		options[words[0]], words = words[1], words[2:]
	}
	code, _ := strconv.Atoi(options["code"])
	target := options["location"] + options["prefix"]
	alternatives, ok := r.readRuleCondition(words)
	if !ok || len(options) != 2 || !policy.IsRedirectCode(code) || strings.Contains(target, "%") || hasPlaceholder(target) || !r.appliesRules() {
		return false
	}
	if target == "" {
		return options["scheme"] == "https" && r.redirectToHTTPS(code, alternatives)
	}
	redirect := policy.Redirect{Code: code, To: target, IsFixed: options["location"] != ""}
	if options["prefix"] == "/" { // HAProxy adds nothing for that.
		redirect.To = ""
	}
	return !slices.ContainsFunc(alternatives, func(terms []term) bool { return !r.addRedirects(redirect, terms) })
}

// redirectToHTTPS takes only a condition that is about the scheme alone.
func (r *reader) redirectToHTTPS(code int, alternatives [][]term) bool {
	for _, terms := range alternatives {
		if terms == nil || slices.ContainsFunc(terms, func(t term) bool { return !t.isForHTTPS || !t.isNegated }) {
			return false
		}
	}
	r.asked().ToHTTPS = code
	return true
}

// addRedirects leaves out what an earlier rule takes. HAProxy follows the first rule that matches, and pacer's table
// has the host come first and then the longest path, so it refuses a rule for which that makes a difference.
func (r *reader) addRedirects(redirect policy.Redirect, terms []term) bool {
	taken, ok := requestsOf(terms)
	hosts := taken.hosts
	if hosts == nil {
		hosts = []string{""}
	}
	if !ok || taken.in != nil || taken.notIn != nil || taken.isInClearText || r.ruleCount+len(hosts)*len(taken.pathsOrAll()) > maxRules {
		return false
	}
	for _, redirect.Host = range hosts {
		for _, path := range taken.pathsOrAll() {
			redirect.Path, redirect.IsExact = path.path, path.isExact
			takesAll := func(earlier policy.Redirect) bool {
				return (earlier.Host == "" || earlier.Host == redirect.Host) && hasAllPathsOf(earlier, redirect)
			}
			takesSome := func(earlier policy.Redirect) bool {
				return earlier.Host == "" && redirect.Host != "" && hasAllPathsOf(redirect, earlier)
			}
			switch {
			case slices.ContainsFunc(r.redirects, takesAll):
			case slices.ContainsFunc(r.redirects, takesSome):
				return false
			default:
				r.redirects, r.ruleCount = append(r.redirects, redirect), r.ruleCount+1
				r.asked().Redirects = append(r.asked().Redirects, redirect)
			}
		}
	}
	return true
}

func hasAllPathsOf(wider, other policy.Redirect) bool {
	if wider.IsExact {
		return other.IsExact && other.Path == wider.Path
	}
	return strings.HasPrefix(other.Path, wider.Path)
}
