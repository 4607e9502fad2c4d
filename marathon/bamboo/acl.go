package bamboo

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pacer/pacer/reconcile/route"
)

const (
	maxACL    = 64 << 10
	maxRoutes = 10_000
)

// translation is what an ACL comes to. Its routes match no request that the ACL does not, but that
// routes ignore letter case, and a host's port and final dot.
type translation struct {
	routes []route.Route
	seen   map[route.Route]bool
	// loss says what the ACL matches and the routes do not. It is nil if they match it all.
	loss error
	// isClosed is set if the routes may match more than the ACL. They are there only to answer 503, so
	// that the app's requests do not fall to another app.
	isClosed bool
}

// add takes the results of one of package route's constructors, and returns its error. It leaves out a
// route that it has already.
func (t *translation) add(r route.Route, err error) error {
	if err == nil && !t.seen[r] {
		t.seen[r] = true
		t.routes = append(t.routes, r)
	}
	return err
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
		t.loss, t.isClosed = errors.New("it has several lines, and the further ones may restrict any app"), true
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

	t, budget := translation{seen: map[route.Route]bool{}}, maxRoutes
	for _, value := range values {
		patterns, loss := []pattern{{how, value}}, error(nil)
		if how == regex {
			patterns, loss = unfold(value)
		}
		budget -= len(patterns)
		if budget < 0 {
			return translation{loss: fmt.Errorf("it has more than %d alternatives", maxRoutes)}
		}
		for _, p := range patterns {
			loss = cmp.Or(loss, t.addPattern(of, p))
		}
		if t.loss == nil && loss != nil {
			t.loss = fmt.Errorf("%.100q: %w", value, loss)
		}
	}
	if len(t.routes) == 0 {
		t.isClosed = true
		for _, value := range values {
			t.addBound(of, pattern{how, value})
		}
	}
	return t
}

// addBound adds a route that takes all the requests of a pattern which cannot be translated, if the
// pattern names the beginning of a path. All paths would be too many: that would close other apps.
func (t *translation) addBound(of subject, p pattern) {
	if p.method == regex {
		p.text = anchoredPrefix(p.text)
	} else if p.method != whole {
		return
	}
	host, path, hasPath := strings.Cut(p.text, "/")
	if (of == ofPath || of == ofURL) && host == "" {
		host = route.AnyHost
	} else if of != ofBase || strings.Contains(host, "*") {
		return
	}
	if p.method == whole && hasPath {
		_ = t.add(route.ForExactPath(host, "/"+path))
	} else if path != "" {
		_ = t.add(route.ForHost(host, "/"+path))
	}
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
		flag, values = values[0], values[1:]
		switch {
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

// addPattern adds what can be kept of a pattern, and returns an error unless that is all of it.
func (t *translation) addPattern(of subject, p pattern) error {
	host, path, hasPath := strings.Cut(p.text, "/")
	switch {
	case of == ofURL && p.method == whole:
		return errors.New("a route ignores the query, and so would match more")
	case of == ofPath, of == ofURL:
		return t.addPath(p)
	case of == ofHost:
		return t.addHost(p)
	case p.method != prefix && (p.method != whole || !hasPath):
		return errors.New("a host with a path can be matched only whole or by its beginning")
	case !hasPath:
		return t.addHost(p)
	case strings.Contains(host, "*"):
		return errStar
	case p.method == whole:
		return t.add(route.ForExactPath(host, "/"+path))
	default:
		return t.add(route.ForHost(host, "/"+path))
	}
}

var errStar = errors.New("a * in an ACL is not a wildcard")

func (t *translation) addPath(p pattern) error {
	atStart := errors.New("it is matched only at the start of the path")
	switch {
	case p.text == "":
		return errors.New("it is empty")
	case p.method == prefix:
		return t.add(route.ForHost(route.AnyHost, p.text))
	case p.method == whole:
		return t.add(route.ForExactPath(route.AnyHost, p.text))
	case p.method == substring:
		return cmp.Or(t.add(route.ForHost(route.AnyHost, p.text)), atStart)
	case p.method == directory && strings.Trim(p.text, "/") != "":
		return cmp.Or(t.add(route.ForHost(route.AnyHost, "/"+strings.Trim(p.text, "/")+"/")), fmt.Errorf("%w, and with a / after it", atStart))
	default:
		return errors.New("a route is a path or a path prefix, which would match more")
	}
}

// addHost gives a prefix or a suffix the whole hosts that it matches as well, so that it contests
// those with the other rules for them.
func (t *translation) addHost(p pattern) error {
	name := p.text
	switch {
	case strings.Contains(name, "*"):
		return errStar
	case p.method == whole:
		return t.add(route.ForHost(name, ""))
	case p.method == domain:
		name = strings.Trim(name, ".")
	case p.method == prefix && strings.HasSuffix(name, "."):
		return t.add(route.ForPrefix(name))
	case strings.HasSuffix(name, "."), p.method == directory:
		return errors.New("it is only a part of a host name")
	case p.method == prefix:
		return ifBothFail(t.add(route.ForPrefix(name)), t.add(route.ForHost(name, "")))
	}
	err := ifBothFail(t.add(route.ForHost(name, "")), t.add(route.ForHost("*."+strings.TrimPrefix(name, "."), "")))
	if bySuffix, suffixErr := route.ForSuffix(name); suffixErr == nil && p.method == suffix {
		return t.add(bySuffix, nil)
	}
	return cmp.Or(err, errors.New("it is matched only at the end of the host, after one label at most"))
}

// ifBothFail returns the second error, unless the first is nil.
func ifBothFail(first, second error) error {
	if first == nil {
		return nil
	}
	return second
}
