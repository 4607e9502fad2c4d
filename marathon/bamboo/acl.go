package bamboo

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pacer/pacer/reconcile"
)

const (
	maxACL    = 64 << 10
	maxRoutes = 10_000
)

// translation is what an ACL comes to. Its routes match no request that the ACL does not, but that
// routes ignore letter case, and a host's port and final dot.
type translation struct {
	routes []reconcile.Route
	// matches describes each route.
	matches []match
	// loss says what the ACL matches and the routes do not. It is nil if they match it all.
	loss error
	// isClosed is set if the routes may match more than the ACL. They are there only to answer 503, so
	// that the app's requests do not fall to another app.
	isClosed bool
}

// add leaves out a match that it has already, or that makes no route.
func (t *translation) add(m match, seen map[match]bool) {
	if route, err := m.route(); err == nil && !seen[m] {
		seen[m], t.routes, t.matches = true, append(t.routes, route), append(t.matches, m)
	}
}

// subject is the part of a request that an ACL looks at. "base" is the host followed by the path, and
// "url" the path followed by the query.
type subject string

const (
	ofHost subject = "host"
	ofPath subject = "path"
	ofBase subject = "base"
	ofURL  subject = "url"
)

// method is a way of matching, as HAProxy's -m names it.
type method string

const (
	whole     method = "str"
	prefix    method = "beg"
	suffix    method = "end"
	substring method = "sub"
	domain    method = "dom"
	directory method = "dir"
	regex     method = "reg"
)

// pattern is one of the alternatives that an ACL lists.
type pattern struct {
	method method
	text   string
}

// translate reads what follows "acl NAME" in HAProxy's configuration.
func translate(acl string) translation {
	if first, _, hasMore := strings.Cut(trim(acl), "\n"); hasMore {
		t := translate(first)
		t.loss, t.isClosed = errSeveralLines, true
		return t
	}
	words, err := splitWords(acl)
	switch {
	case err != nil:
		return translation{loss: err}
	case words[0] == "always_false" && len(words) == 1:
		return translation{}
	case words[0] == "always_true" && len(words) == 1:
		words = []string{"path_beg", "/"}
	}
	of, how, values, err := parseCriterion(words)
	if err != nil {
		return translation{loss: err}
	}

	var t translation
	seen, budget := map[match]bool{}, maxRoutes
	for _, value := range values {
		patterns, loss := []pattern{{how, value}}, error(nil)
		if how == regex {
			patterns, loss = unfold(value)
		}
		if budget -= len(patterns); budget < 0 {
			return translation{loss: fmt.Errorf("it has more than %d alternatives", maxRoutes)}
		}
		for _, p := range patterns {
			matches, err := p.matches(of)
			if loss == nil {
				loss = err
			}
			for _, m := range matches {
				t.add(m, seen)
			}
		}
		if t.loss == nil && loss != nil {
			t.loss = fmt.Errorf("%.100q: %w", value, loss)
		}
	}
	if len(t.routes) == 0 {
		t.isClosed = true
		for _, value := range values {
			if m, isBounded := bound(of, how, value); isBounded {
				t.add(m, seen)
			}
		}
	}
	return t
}

var errSeveralLines = errors.New("it has several lines, and the further ones may restrict any app")

// bound returns a match that takes all the requests of a pattern which cannot be translated, if the
// pattern names the beginning of a path. All paths would be too many: that would close other apps.
func bound(of subject, how method, value string) (m match, isBounded bool) {
	switch how {
	case whole:
	case regex:
		value = anchoredPrefix(value)
	default:
		return m, false
	}
	host, path, _ := strings.Cut(value, "/")
	if (of == ofPath || of == ofURL) && host == "" {
		host = reconcile.AnyHost
	} else if of != ofBase || strings.Contains(host, "*") {
		return m, false
	}
	if m = onHost(host, "/"+path); how == whole && strings.Contains(value, "/") {
		return m.exactly(), true
	}
	return m, path != ""
}

// splitWords returns at least one word. It refuses the quoting that could hide a space or a variable.
func splitWords(acl string) ([]string, error) {
	acl = trim(acl)
	if len(acl) > maxACL {
		return nil, fmt.Errorf("it is longer than %d bytes", maxACL)
	}
	if hasControl(acl) {
		return nil, errors.New("it is not one line of text")
	}
	acl, _, _ = strings.Cut(acl, "#")
	words := strings.FieldsFunc(acl, func(char rune) bool { return char == ' ' || char == '\t' })
	for i, word := range words {
		if last := len(word) - 1; last > 1 && word[0] == word[last] && (word[0] == '\'' || word[0] == '"' && !strings.Contains(word, "$")) {
			words[i] = word[1:last]
		}
		if strings.ContainsAny(words[i], `"'`) || strings.HasSuffix(word, `\`) {
			return nil, errors.New("it has quotes or escapes that do more than wrap one word")
		}
	}
	if len(words) == 0 {
		return nil, errors.New("it is empty")
	}
	return words, nil
}

func trim(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

func hasControl(text string) bool {
	return strings.ContainsFunc(text, func(char rune) bool { return char != '\t' && unicode.IsControl(char) })
}

// The converters that these accept only do what routes do anyway.
var (
	hostCriterion = regexp.MustCompile(`^(?:req\.f?)?hdr(?:_(...))?\(host\)(?:,lower|,field\(1,:\))*$`)
	pathCriterion = regexp.MustCompile(`^(path|url|base)(?:_(...))?(?:,lower)?$`)
)

func parseCriterion(words []string) (of subject, how method, values []string, err error) {
	criterion := strings.ToLower(words[0])
	if match := hostCriterion.FindStringSubmatch(criterion); match != nil {
		of, how = ofHost, method(match[1])
	} else if match := pathCriterion.FindStringSubmatch(criterion); match != nil {
		of, how = subject(match[1]), method(match[2])
	} else {
		// What follows may be a secret, such as a header's value.
		return "", "", nil, fmt.Errorf("%.60q is neither the host nor the path", words[0])
	}

	values = words[1:]
	for flag := ""; flag != "--" && len(values) > 0 && values[0][0] == '-'; {
		switch flag, values = values[0], values[1:]; {
		case flag == "-m" && len(values) > 0:
			how, values = method(strings.ToLower(values[0])), values[1:]
		case flag != "-i" && flag != "-n" && flag != "--":
			return "", "", nil, fmt.Errorf("the flag %.20q is not supported", flag)
		}
	}
	switch {
	case how == "":
		how = whole
	case !slices.Contains([]method{whole, prefix, suffix, substring, domain, directory, regex}, how):
		return "", "", nil, fmt.Errorf("matching by %.20q is not supported", how)
	}
	if len(values) == 0 {
		return "", "", nil, errors.New("it names no host or path")
	}
	return of, how, values, nil
}

// matches returns what can be kept of a pattern, with an error unless that is all of it.
func (p pattern) matches(of subject) ([]match, error) {
	host, path, hasPath := strings.Cut(p.text, "/")
	switch {
	case of == ofURL && p.method == whole:
		return nil, errors.New("a route ignores the query, and so would match more")
	case of == ofPath, of == ofURL:
		return p.pathMatches()
	case of == ofHost:
		return p.hostMatches()
	case p.method != prefix && (p.method != whole || !hasPath):
		return nil, errors.New("a host with a path can be matched only whole or by its beginning")
	case !hasPath:
		return p.hostMatches()
	case strings.Contains(host, "*"):
		return nil, errStar
	case p.method == whole:
		return keep(nil, onHost(host, "/"+path).exactly())
	default:
		return keep(nil, onHost(host, "/"+path))
	}
}

var errStar = errors.New("a * in an ACL is not a wildcard")

func (p pattern) pathMatches() ([]match, error) {
	atStart := errors.New("it is matched only at the start of the path")
	switch {
	case p.text == "":
		return nil, errors.New("it is empty")
	case p.method == prefix:
		return keep(nil, onHost(reconcile.AnyHost, p.text))
	case p.method == whole:
		return keep(nil, onHost(reconcile.AnyHost, p.text).exactly())
	case p.method == substring:
		return keep(atStart, onHost(reconcile.AnyHost, p.text))
	case p.method == directory && strings.Trim(p.text, "/") != "":
		return keep(fmt.Errorf("%w, and with a / after it", atStart), onHost(reconcile.AnyHost, "/"+strings.Trim(p.text, "/")+"/"))
	default:
		return nil, errors.New("a route is a path or a path prefix, which would match more")
	}
}

// hostMatches gives a prefix or a suffix the whole hosts that it matches as well. Those are all that
// a configuration of format 1 can route.
func (p pattern) hostMatches() ([]match, error) {
	oneLabel := errors.New("it is matched only at the end of the host, after one label at most")
	name := p.text
	switch {
	case strings.Contains(name, "*"):
		return nil, errStar
	case p.method == whole:
		return keep(nil, onHost(name, ""))
	case p.method == domain:
		name = strings.Trim(name, ".")
		return keep(oneLabel, onHost(name, ""), onHost("*."+name, ""))
	case p.method == prefix && strings.HasSuffix(name, "."):
		return keep(nil, onHostPart(hostPrefix, name))
	case strings.HasSuffix(name, "."), p.method == directory:
		return nil, errors.New("it is only a part of a host name")
	case p.method == prefix:
		return keep(nil, onHostPart(hostPrefix, name), onHost(name, ""))
	}
	matches := []match{onHost(name, ""), onHost("*."+strings.TrimPrefix(name, "."), "")}
	if _, err := reconcile.HostSuffixRoute(name); err == nil && p.method == suffix {
		return keep(nil, append(matches, onHostPart(hostSuffix, name))...)
	}
	return keep(oneLabel, matches...)
}

// keep returns loss with the matches that make a route, or else why none does.
func keep(loss error, matches ...match) (kept []match, err error) {
	for _, m := range matches {
		if _, err = m.route(); err == nil {
			kept = append(kept, m)
		}
	}
	if len(kept) == 0 {
		return nil, err
	}
	return kept, loss
}
