package bamboo

import (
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
	// loss says what the ACL matches and the routes do not. It is nil if they match it all.
	loss error
	// isClosed is set if the routes may match more than the ACL. They are there only to answer 503, so
	// that the app's requests do not fall to another app.
	isClosed bool
}

// add leaves out a route that it has already.
func (t *translation) add(r route.Route, seen map[route.Route]bool) {
	if !seen[r] {
		seen[r] = true
		t.routes = append(t.routes, r)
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

	var t translation
	seen, budget := map[route.Route]bool{}, maxRoutes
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
			routes, err := p.routes(of)
			if loss == nil {
				loss = err
			}
			for _, r := range routes {
				t.add(r, seen)
			}
		}
		if t.loss == nil && loss != nil {
			t.loss = fmt.Errorf("%.100q: %w", value, loss)
		}
	}
	if len(t.routes) == 0 {
		t.isClosed = true
		for _, value := range values {
			if r, isBounded := bound(of, how, value); isBounded {
				t.add(r, seen)
			}
		}
	}
	return t
}

// bound returns a route that takes all the requests of a pattern which cannot be translated, if the
// pattern names the beginning of a path. All paths would be too many: that would close other apps.
func bound(of subject, how method, value string) (r route.Route, isBounded bool) {
	switch how {
	case whole:
	case regex:
		value = anchoredPrefix(value)
	default:
		return r, false
	}
	host, path, hasPath := strings.Cut(value, "/")
	if (of == ofPath || of == ofURL) && host == "" {
		host = route.AnyHost
	} else if of != ofBase || strings.Contains(host, "*") {
		return r, false
	}
	if how == whole && hasPath {
		r, err := route.ForExactPath(host, "/"+path)
		return r, err == nil
	}
	r, err := route.ForHost(host, "/"+path)
	return r, err == nil && path != ""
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

// routes returns what can be kept of a pattern, with an error unless that is all of it.
func (p pattern) routes(of subject) ([]route.Route, error) {
	host, path, hasPath := strings.Cut(p.text, "/")
	switch {
	case of == ofURL && p.method == whole:
		return nil, errors.New("a route ignores the query, and so would match more")
	case of == ofPath, of == ofURL:
		return p.pathRoutes()
	case of == ofHost:
		return p.hostRoutes()
	case p.method != prefix && (p.method != whole || !hasPath):
		return nil, errors.New("a host with a path can be matched only whole or by its beginning")
	case !hasPath:
		return p.hostRoutes()
	case strings.Contains(host, "*"):
		return nil, errStar
	case p.method == whole:
		return keep(nil, try(route.ForExactPath(host, "/"+path)))
	default:
		return keep(nil, try(route.ForHost(host, "/"+path)))
	}
}

var errStar = errors.New("a * in an ACL is not a wildcard")

func (p pattern) pathRoutes() ([]route.Route, error) {
	atStart := errors.New("it is matched only at the start of the path")
	switch {
	case p.text == "":
		return nil, errors.New("it is empty")
	case p.method == prefix:
		return keep(nil, try(route.ForHost(route.AnyHost, p.text)))
	case p.method == whole:
		return keep(nil, try(route.ForExactPath(route.AnyHost, p.text)))
	case p.method == substring:
		return keep(atStart, try(route.ForHost(route.AnyHost, p.text)))
	case p.method == directory && strings.Trim(p.text, "/") != "":
		return keep(fmt.Errorf("%w, and with a / after it", atStart), try(route.ForHost(route.AnyHost, "/"+strings.Trim(p.text, "/")+"/")))
	default:
		return nil, errors.New("a route is a path or a path prefix, which would match more")
	}
}

// hostRoutes gives a prefix or a suffix the whole hosts that it matches as well. Those are all that
// a configuration of format 1 can route.
func (p pattern) hostRoutes() ([]route.Route, error) {
	oneLabel := errors.New("it is matched only at the end of the host, after one label at most")
	name := p.text
	switch {
	case strings.Contains(name, "*"):
		return nil, errStar
	case p.method == whole:
		return keep(nil, try(route.ForHost(name, "")))
	case p.method == domain:
		name = strings.Trim(name, ".")
		return keep(oneLabel, try(route.ForHost(name, "")), try(route.ForHost("*."+name, "")))
	case p.method == prefix && strings.HasSuffix(name, "."):
		return keep(nil, try(route.ForPrefix(name)))
	case strings.HasSuffix(name, "."), p.method == directory:
		return nil, errors.New("it is only a part of a host name")
	case p.method == prefix:
		return keep(nil, try(route.ForPrefix(name)), try(route.ForHost(name, "")))
	}
	attempts := []attempt{try(route.ForHost(name, "")), try(route.ForHost("*."+strings.TrimPrefix(name, "."), ""))}
	if bySuffix := try(route.ForSuffix(name)); bySuffix.err == nil && p.method == suffix {
		return keep(nil, append(attempts, bySuffix)...)
	}
	return keep(oneLabel, attempts...)
}

// attempt is a route, or why some text makes none.
type attempt struct {
	route route.Route
	err   error
}

func try(r route.Route, err error) attempt { return attempt{r, err} }

// keep returns loss with the routes that could be made, or else why none could.
func keep(loss error, attempts ...attempt) (kept []route.Route, err error) {
	for _, a := range attempts {
		if a.err == nil {
			kept = append(kept, a.route)
		}
	}
	if len(kept) == 0 {
		return nil, attempts[len(attempts)-1].err
	}
	return kept, loss
}
