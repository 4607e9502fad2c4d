package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

// Redirects is a table from hosts and paths to locations. One with the request's host comes first, and then the
// longest path. A value is as in "301|/old|/new": the code, what is cut off the request's path, and what is put in
// its place. The setting's own value, which only a template gives, is the code of a redirect to HTTPS.
var Redirects = &Policy{
	Name:   "redirects",
	Label:  "PACER_{n}_REDIRECTS",
	Effect: "redirects these hosts and paths",
	Stage:  StageRedirect,
	Needs:  NeedsHTTP,

	Parse: parseRedirects,
	Rules: Rules{
		Answer: `
    http-request set-var(txn.target) pathq
    http-request set-var(txn.location) 'var(txn.redirect),concat(|,txn.target),{{trick "location"}}'` + codeRules(),
		Request: `
    acl pacer_notes_from_host req.fhdr(host),set-var(txn.sent_host),lower,word(1,:),rtrim(.),set-var(txn.from_host) -m found
    acl pacer_notes_from_host always_true
    acl pacer_notes_from_path path,lower,concat(` + route.PathEnd + `),set-var(txn.from_path) -m found
    acl pacer_has_redirect {{lookUp "txn.from_host" "txn.from_path"}},set-var(txn.redirect) -m found
    acl pacer_has_redirect {{lookUp "txn.from_path"}},set-var(txn.redirect) -m found
    acl pacer_needs_https {{value}},concat(||https://,txn.sent_host),set-var(txn.redirect) -m found
    http-request allow if {{asked}} pacer_notes_from_host pacer_needs_https !{ req.hdr(x-forwarded-proto,-1) -i https wss } {{answer}}
    http-request allow if {{asked}} pacer_notes_from_path pacer_has_redirect {{answer}}`,
	},
	// "CODE|CUT|TO|PATH" becomes the code and the location. A path that began with two slashes would be another host.
	Tricks: []regex.Trick{{
		Name: "location",
		Steps: []regex.Step{
			{Pattern: `^(...)[|]([^|]*)[|]([^|]*)[|](?:\2(.*)|.*)`, Replacement: `\1\3\4`, Flags: "i"},
			{Pattern: `^(...)(?:[/\x5c]+|$|(?=[?]))`, Replacement: `\1/`},
		},
		Examples: map[string]string{
			"301|/old|/new|/OLD/a?b": "301/new/a?b", "302|/old||/old//a.test": "302/a.test", "302|/old||/old?a": "302/?a",
			"307|" + wholeTarget + "|https://a.test/b|/c?d": "307https://a.test/b",
		},
	}},
	Answer: func(s Setting, r Request) Answer {
		code, location := follow(s, r)
		if code == 0 {
			return Answer{}
		}
		return Answer{code, "HAProxy redirects to " + location}
	},
	Examples: []Example{
		{Value: "example.test https://b.test", Path: "/a?b=1", WantStatus: 301, WantHeader: "Location: https://b.test/a?b=1"},
		{Value: "/old /new 302 || /old/a /b", Path: "/Old/C?d=1", WantStatus: 302, WantHeader: "Location: /new/C?d=1"},
		{Value: "/old /new/ 308", Path: "/old?a", WantStatus: 308, WantHeader: "Location: /new/?a"},
		{Value: "/old /new", Path: "/older", WantStatus: 200, WantPath: "/older"},
		{Value: "/old /", Path: "/old//b.test", WantStatus: 301, WantHeader: "Location: /b.test"},
		{Value: "example.test/a /b 307\n/a/c /d", Path: "/a/c", WantStatus: 307, WantHeader: "Location: /b/c"},
		{Template: "acl is_a path -i /a\nredirect code 303 location /b?c if is_a", Path: "/a?d", WantStatus: 303, WantHeader: "Location: /b?c"},
		{Template: "redirect scheme https if !{ ssl_fc }", Path: "/a?b", WantStatus: 302, WantHeader: "Location: https://example.test/a?b"},
	},
}

var redirectCodes = []int{301, 302, 303, 307, 308}

// IsRedirectCode reports whether HAProxy redirects with a status.
func IsRedirectCode(code int) bool { return slices.Contains(redirectCodes, code) }

// codeRules has one for each code, as a rule takes only a fixed one.
func codeRules() (rules string) {
	for _, code := range redirectCodes {
		rules += fmt.Sprintf("\n    http-request redirect code %[1]d location %%[var(txn.location),bytes(3)] if { var(txn.location) -m beg %[1]d }", code)
	}
	return rules
}

// wholeTarget begins no path. In place of a cut, it drops the request's path and query.
const wholeTarget = "-"

// Redirect is one entry of the table.
type Redirect struct {
	// Host is empty for any. Path is a prefix, unless IsExact is set.
	Host, Path string
	IsExact    bool
	Code       int
	// To takes the place of Cut, which begins Path. If IsFixed is set, it is the whole location.
	To, Cut string
	IsFixed bool
}

// redirectTable counts a template's redirects as access rules, since one may keep clients off a path.
func redirectTable(redirects []Redirect, port Port) (setting Setting, err error) {
	setting.Protects = port.Redirects != nil || port.ToHTTPS != 0
	values := map[string]string{}
	for _, r := range redirects {
		key, value, err := r.entry()
		if err == nil && values[key] != "" && values[key] != value {
			err = errors.New("it has two redirects, so remove one")
		}
		if err != nil {
			return Setting{}, fmt.Errorf("%.60q: %w", r.Host+r.Path, err)
		}
		values[key] = value
	}
	setting.Members = tableOf(values)
	for _, r := range redirects {
		if loops(setting, r, port) {
			return Setting{}, fmt.Errorf(`%.60q would be redirected for ever: choose a target that is not at or under it, whatever the letter case or the scheme`, r.Host+r.Path)
		}
	}
	if port.ToHTTPS != 0 {
		setting.Value = strconv.Itoa(port.ToHTTPS)
	}
	return setting, nil
}

func (r Redirect) entry() (key, value string, err error) {
	key, err = parsePrefix(r.Path)
	if r.Host != "" {
		if _, err := route.ForHost(r.Host, ""); err != nil || strings.ContainsAny(r.Host, "*:") {
			return "", "", errors.New("begin it with a path, or with a host name that has no scheme, port or wildcard")
		}
	}
	if r.IsExact {
		key += route.PathEnd
	}
	if r.IsFixed {
		r.Cut = wholeTarget
	}
	return r.Host + key, fmt.Sprintf("%d|%s|%s", r.Code, r.Cut, r.To), cmp.Or(err, checkTarget(r))
}

func checkTarget(r Redirect) error {
	target, err := url.Parse(r.To)
	isPath := r.To == "" && !r.IsFixed || strings.HasPrefix(r.To, "/") && !strings.HasPrefix(r.To, "//")
	switch {
	case err != nil || !isPath && (target.Host == "" || target.Scheme != "http" && target.Scheme != "https"):
		return errors.New(`begin its target with "/", "http://" or "https://"`)
	case !r.IsFixed && strings.ContainsAny(r.To, "?#"):
		return errors.New(`the request's own path and query follow the target, so leave "?" and "#" out of that`)
	}
	return route.CheckText(r.To)
}

// follow returns what the rules answer to a request. The code is zero if they let it pass.
func follow(s Setting, r Request) (code int, location string) {
	path := strings.ToLower(r.Path) + route.PathEnd
	value := cmp.Or(s.LookUp(strings.TrimSuffix(r.Host, ".")+path), s.LookUp(path))
	if s.Value != "" && !r.IsTLS {
		value = s.Value + "||https://" + r.Host
	}
	fields := strings.Split(value, "|")
	if len(fields) != 3 {
		return 0, ""
	}
	code, _ = strconv.Atoi(fields[0])
	cut, location := fields[1], fields[2]
	if cut != wholeTarget {
		location += r.Path[min(len(cut), len(r.Path)):] + strings.TrimSuffix("?"+r.Query, "?")
	}
	if !strings.HasPrefix(strings.ToLower(location), "http") {
		location = "/" + strings.TrimLeft(location, `/\`)
	}
	return code, location
}

// loops reports whether a client that follows a redirect would give up before the table lets it pass.
func loops(s Setting, r Redirect, port Port) bool {
	const maxHops = 20
	request := Request{Host: r.Host, Path: r.Path}
	for range maxHops {
		code, location := follow(s, request)
		next, err := url.Parse(location)
		if code == 0 || err != nil {
			return false
		}
		host := strings.ToLower(next.Host)
		if host != "" && host != r.Host && !slices.Contains(port.Hosts, host) {
			return false
		}
		request = Request{Host: cmp.Or(host, request.Host), Path: cmp.Or(next.EscapedPath(), "/")}
	}
	return true
}

func parseRedirects(text string, port Port) (Setting, error) {
	items, err := takeItems(text, port)
	if err != nil {
		return Setting{}, err
	}
	redirects := slices.Clone(port.Redirects)
	if len(items)+len(redirects)+port.ToHTTPS == 0 {
		return Setting{}, ErrOff
	}
	for _, item := range items {
		more, err := parseRedirect(item, port)
		if err != nil {
			return Setting{}, fmt.Errorf("%.60q: %w", item, err)
		}
		redirects = append(redirects, more...)
	}
	return redirectTable(redirects, port)
}

// parseRedirect reads "FROM TO [CODE]". A path is whole segments, so it takes one entry for itself, and one for all
// that is below it.
func parseRedirect(item string, port Port) ([]Redirect, error) {
	words, code := strings.Fields(item), 301
	if len(words) == 3 {
		code, _ = strconv.Atoi(words[2])
	}
	if len(words) < 2 || len(words) > 3 || !IsRedirectCode(code) {
		return nil, errors.New(`write FROM TO, as in "/old /new" or "www.example.com https://example.com", and then any code of 301, 302, 303, 307 and 308`)
	}
	if strings.Contains(words[0], "://") {
		return nil, errors.New("take the scheme off its first word")
	}
	host, path, _ := strings.Cut(strings.ToLower(words[0]), "/")
	host, path, to := strings.TrimSuffix(host, "."), "/"+path, words[1]
	if host != "" && port.Hosts != nil && !port.HasWildcard && !slices.Contains(port.Hosts, host) {
		return nil, errors.New("no request for that host reaches the port, so add it to HAPROXY_{n}_VHOST")
	}
	if target, err := url.Parse(to); err == nil && target.Host != "" && target.Path == "" {
		to += "/"
	}
	stem := strings.TrimSuffix(path, "/")
	return []Redirect{
		{Host: host, Path: path, IsExact: true, Code: code, To: to, Cut: path},
		{Host: host, Path: stem + "/", Code: code, To: strings.TrimSuffix(to, "/"), Cut: stem},
	}, nil
}
