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
	// loss says what the ACL matches and the routes do not. It is nil if they match it all.
	loss error
}

// subject is the part of a request that an ACL looks at. "base" is the host followed by the path.
type subject string

const (
	ofHost subject = "host"
	ofPath subject = "path"
	ofBase subject = "base"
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
	seen, budget := map[reconcile.Route]bool{}, maxRoutes
	for _, value := range values {
		patterns, loss := []pattern{{how, value}}, error(nil)
		if how == regex {
			patterns, loss = unfold(value)
		}
		if budget -= len(patterns); budget < 0 {
			return translation{loss: fmt.Errorf("it has more than %d alternatives", maxRoutes)}
		}
		for _, p := range patterns {
			routes, err := p.routes(of)
			if loss == nil {
				loss = err
			}
			for _, route := range routes {
				if !seen[route] {
					seen[route], t.routes = true, append(t.routes, route)
				}
			}
		}
		if t.loss == nil && loss != nil {
			t.loss = fmt.Errorf("%.100q: %w", value, loss)
		}
	}
	return t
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
		of, how = subject(strings.Replace(match[1], "url", "path", 1)), method(match[2])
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
			return "", "", nil, fmt.Errorf("the flag %.20q has no counterpart", flag)
		}
	}
	switch {
	case how == "":
		how = whole
	case !slices.Contains([]method{whole, prefix, suffix, substring, domain, directory, regex}, how):
		return "", "", nil, fmt.Errorf("matching by %.20q has no counterpart", how)
	}
	if len(values) == 0 {
		return "", "", nil, errors.New("it names no host or path")
	}
	return of, how, values, nil
}

// routes returns what can be kept of a pattern, with an error unless that is all of it.
func (p pattern) routes(of subject) ([]reconcile.Route, error) {
	host, path, hasPath := strings.Cut(p.text, "/")
	switch {
	case of == ofPath:
		return p.pathRoutes()
	case of == ofHost:
		return p.hostRoutes()
	case p.method != prefix:
		return nil, errors.New("a host with a path can be matched only by its beginning")
	case !hasPath:
		return p.hostRoutes()
	case strings.Contains(host, "*"):
		return nil, errStar
	default:
		return makeRoutes(nil, "/"+path, host)
	}
}

var errStar = errors.New("a * in an ACL is no wildcard")

func (p pattern) pathRoutes() ([]reconcile.Route, error) {
	atStart := errors.New("it is matched only at the start of the path")
	switch {
	case p.text == "":
		return nil, errors.New("it is empty")
	case p.method == prefix:
		return makeRoutes(nil, p.text, reconcile.AnyHost)
	case p.method == substring:
		return makeRoutes(atStart, p.text, reconcile.AnyHost)
	case p.method == directory && strings.Trim(p.text, "/") != "":
		return makeRoutes(fmt.Errorf("%w, and with a / after it", atStart), "/"+strings.Trim(p.text, "/")+"/", reconcile.AnyHost)
	default:
		return nil, errors.New("a route is a path prefix, which would match more")
	}
}

func (p pattern) hostRoutes() ([]reconcile.Route, error) {
	oneLabel := errors.New("it is matched only at the end of the host, after one label at most")
	switch name := p.text; {
	case strings.Contains(name, "*"):
		return nil, errStar
	case p.method == whole:
		return makeRoutes(nil, "", name)
	case p.method == domain:
		name = strings.Trim(name, ".")
		return makeRoutes(oneLabel, "", name, "*."+name)
	case strings.HasSuffix(name, "."), p.method == directory:
		return nil, errors.New("it is only a part of a host name")
	case p.method == prefix:
		return makeRoutes(errors.New("it is matched only as the whole host"), "", name)
	case strings.HasPrefix(name, "."):
		return makeRoutes(oneLabel, "", "*"+name)
	default:
		return makeRoutes(oneLabel, "", name, "*."+name)
	}
}

// makeRoutes returns loss with the routes, or else why there are none.
func makeRoutes(loss error, path string, hosts ...string) (routes []reconcile.Route, err error) {
	for _, host := range hosts {
		var route reconcile.Route
		if route, err = reconcile.HostRoute(host, path); err == nil {
			routes = append(routes, route)
		}
	}
	if len(routes) == 0 {
		return nil, err
	}
	return routes, loss
}
