package bamboo

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/route"
)

func routeNames(routes []route.Route) []string {
	var names []string
	for _, r := range routes {
		names = append(names, strings.Replace(strings.TrimPrefix(r.String(), "host "), " (exact path)", "$", 1))
	}
	slices.Sort(names)
	return names
}

// translations has the routes of each ACL, with a "~" in front if they match less than it does,
// or a "!" if they only answer 503. A "$" ends an exact path.
var translations = map[string]string{
	"hdr(host) -i app.example.com":                   "app.example.com/",
	"\ufeff  HDR(Host)\t-i  App.Example.COM \r\n":    "app.example.com/",
	"hdr(host) -i a.test b.test a.test # c.test":     "a.test/ b.test/",
	"hdr(host) -i a.test:8080":                       "a.test:8080/",
	`req.hdr(host),lower,field(1,:) -m str "a.test"`: "a.test/",
	"req.fhdr(host) -i -n -- 'a.test'":               "a.test/",
	"path_beg -i /group/app":                         "*/group/app",
	"path_beg /a /B/":                                "*/a */b/",
	"path -i -m beg /a":                              "*/a",
	"url_beg /a":                                     "*/a",
	"path_beg /":                                     "*/",
	"always_true":                                    "*/",
	"always_false":                                   "",
	"base_beg -i a.test/cart b.test/":                "a.test/cart b.test/",
	`hdr_reg(host) -i ^(www\.)?a\.test$`:             "a.test/ www.a.test/",
	`path_reg ^/(api|docs)/v[12].*$`:                 "*/api/v1 */api/v2 */docs/v1 */docs/v2",
	`base_reg ^(a|b)\.test/x`:                        "a.test/x b.test/x",

	"hdr_dom(host) -i app-group":        "~*.app-group/ app-group/",
	"hdr_end(host) -i .a.test":          "*.a.test/ hosts ending in .a.test",
	"hdr(host) -m end a.test":           "*.a.test/ a.test/ hosts ending in a.test",
	"hdr_beg(host) -i a.test":           "a.test/ hosts beginning with a.test",
	"path_dir api":                      "~*/api/",
	"path_sub /api":                     "~*/api",
	"path_beg /a b":                     "~*/a",
	"path_beg /a -i":                    "~*/a",
	`hdr_reg(host) ^a.test$`:            "~a.test/",
	`hdr_reg(host) ^a\.test(:[0-9]+)?$`: "~a.test/",
	`hdr_reg(host) ^.*\.a\.test$`:       "*.a.test/ hosts ending in .a.test",
	`path_reg ^/api(/|$)`:               "*/api$ */api/",
	"hdr(host) -i a.test *.b.test":      "~a.test/",

	"":                                      "~",
	"# nothing":                             "~",
	"hdr(host) -i":                          "~",
	"hdr(host) -i *":                        "~",
	"base_beg */a":                          "~",
	"base_beg /a":                           "~",
	"base a.test/a":                         "a.test/a$",
	"base a.test":                           "~",
	"url /a":                                "!*/a$",
	"path /a?":                              "~",
	"path /a\nhttp-request deny":            "!*/a$",
	"hdr(host) -i a.test,b.test":            "~",
	"hdr(host) -f /etc/hosts.lst":           "~",
	"hdr(host) -m found":                    "~",
	"hdr_len(host) 5":                       "~",
	"hdr_beg(host) -i app.":                 "hosts beginning with app.",
	"hdr(x-canary) yes":                     "~",
	"ssl_fc":                                "~",
	"src 127.0.0.0/8":                       "~",
	"path /exactly":                         "*/exactly$",
	"path /":                                "*/$",
	"path_end /a":                           "~",
	"path_dir /":                            "~",
	"path_reg ^/a$":                         "*/a$",
	"path_reg ^/a/.*/b":                     "!*/a/",
	`path_reg ^/a\d+`:                       "!*/a",
	`path_reg ^/a(?!b)`:                     "~",
	`path_reg \x01/a`:                       "~",
	"url_beg /a?b=c":                        "~",
	`path_beg /a\ /b`:                       "~",
	`path_beg /a\#b`:                        "~",
	`path_beg "/a /b"`:                      "~",
	`path_beg "/$HOME"`:                     "~",
	"path_beg /a;b":                         "~",
	"path_beg /a\nhttp-request deny":        "!*/a",
	`{"version":2,"config":{"Acl":"path"}}`: "~",
}

func TestTranslate(t *testing.T) {
	for acl, want := range translations {
		translated := translate(acl)
		got := strings.Join(routeNames(translated.routes), " ")
		if translated.isClosed && got != "" {
			got = "!" + got
		} else if translated.loss != nil {
			got = "~" + got
		}
		if got != want {
			t.Errorf("%q comes to %q (%v), want %q", acl, got, translated.loss, want)
		}
	}
}

func TestTranslateRefusesWhatIsTooLarge(t *testing.T) {
	for name, acl := range map[string]string{
		"bytes":     "path_beg /a" + strings.Repeat(" ", maxACL) + "/b",
		"values":    "path_beg" + strings.Repeat(" /a", maxRoutes+1),
		"spellings": "path_reg ^/" + strings.Repeat("[a-z]", 100),
		"both":      "path_reg" + strings.Repeat(" ^/[a-p][a-p]", 1000),
	} {
		if got := translate(acl); got.loss == nil || len(got.routes) > 0 {
			t.Errorf("too many %s give %d routes and the loss %v", name, len(got.routes), got.loss)
		}
	}
}

func TestDecodeRule(t *testing.T) {
	for data, want := range map[string]string{
		"path_beg /a": "path_beg /a",
		`{"version":"2","config":{"Acl":"path_beg /a","Team":"shop"}}`: "path_beg /a",
		"\ufeff" + `{"Version":"2","Config":{"Acl":"path_beg /a"}}`:    "path_beg /a",
		`{"version":"2","config":null}`:                                "",
		`{"version":"3","config":{"Acl":"path_beg /a"}}`:               `{"version":"3","config":{"Acl":"path_beg /a"}}`,
	} {
		if got := decodeRule("/a", []byte(data)); got.ACL != want || got.Config[aclKey] != want {
			t.Errorf("%q is read as %+v, want the ACL %q", data, got, want)
		}
	}
}

// FuzzRule holds any node to this: its routes are inert, and are spelt out in it.
func FuzzRule(f *testing.F) {
	for acl := range translations {
		f.Add([]byte(acl))
	}
	f.Add([]byte(`{"version":"2","config":{"Acl":"hdr(host) -i a.test"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		acl := decodeRule("/a", data).ACL
		translated, text := translate(acl), strings.ToLower(acl)
		if len(translated.routes) == 0 && translated.loss == nil && !strings.Contains(acl, "always_false") {
			t.Errorf("%q gives neither a route nor a reason", acl)
		}
		if translated.loss != nil && len(translated.loss.Error()) > 2000 {
			t.Errorf("the reason has %d bytes", len(translated.loss.Error()))
		}
		for _, name := range routeNames(translated.routes) {
			host, path, _ := strings.Cut(strings.TrimLeft(name[strings.LastIndexByte(name, ' ')+1:], "*."), "/")
			path = strings.TrimSuffix(path, "$")
			isSpeltOut := strings.Contains(text, host) && strings.Contains(text, strings.TrimSuffix(path, "/"))
			if route.CheckText(path) != nil || !isSpeltOut && !strings.Contains(text, "reg") {
				t.Errorf("%q gives the route %q", acl, name)
			}
		}
	})
}

// served names the routes that lead to an ACL's app.
func served(acl string) []string {
	if t := translate(acl); !t.isClosed {
		return routeNames(t.routes)
	}
	return nil
}

// FuzzRegex holds the routes of a regular expression to matching nothing that it does not.
func FuzzRegex(f *testing.F) {
	for acl := range translations {
		if words := strings.Fields(acl); strings.Contains(acl, "_reg") {
			f.Add(words[len(words)-1], "/more")
		}
	}
	f.Fuzz(func(t *testing.T, expression, tail string) {
		matcher, err := regexp.Compile("(?i)" + expression)
		if err != nil || strings.ContainsAny(expression, " \t#\"'") || trim(expression) != expression || strings.Contains(expression, "(?") || route.CheckText(tail) != nil {
			t.Skip("HAProxy would not take this for one expression and one request")
		}
		for _, name := range served("path_reg -i -- " + expression) {
			path, isExact := strings.CutSuffix(name[1:], "$")
			if !isExact {
				path += tail
			}
			if !matcher.MatchString(path) {
				t.Errorf("%q does not match the path %q, but its route %s does", expression, path, name)
			}
		}
		for _, name := range served("hdr_reg(host) -i -- " + expression) {
			if prefix, found := strings.CutPrefix(name, "hosts beginning with "); found {
				name = prefix + "any"
			}
			name = strings.Replace(name, "hosts ending in ", "a.b", 1)
			if host := strings.Replace(strings.TrimSuffix(name, "/"), "*", "any", 1); !matcher.MatchString(host) && !matcher.MatchString(host+".") {
				t.Errorf("%q does not match the host %q, but its route %s does", expression, host, name)
			}
		}
	})
}
