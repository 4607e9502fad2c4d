package policy

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

// Apps take many spellings for one path, so a rule that protects a path compares its plain form: decoded, in lower
// case, and with no parameter, empty segment or "." segment.

// anyPath is the plain form of a path with a ".." segment. Apps disagree on where that leads, so it may be any.
const anyPath = ".."

// plainPathACL returns an ACL that always holds, and sets txn.plain_path. Most paths need only its first line.
func plainPathACL(name string) string {
	const toVariable = `concat(` + route.PathEnd + `),set-var(txn.plain_path)`
	return `
    acl ` + name + ` path,lower,` + toVariable + ` -m reg '^(?:/[^/.%;\\][^/%;\\]*+)*+/?[?]?$'
    acl ` + name + ` 'path,{{trick "decodable"}},url_dec,{{trick "decodable"}},url_dec,lower,{{trick "plain-path"}},` + toVariable + `' -m found
    acl ` + name + ` str(/),` + toVariable + ` -m found`
}

var plainPathTricks = []regex.Trick{{
	// url_dec fails at a "%" that begins no escape, and an app may not. A zero byte would end the text.
	Name:     "decodable",
	Steps:    []regex.Step{{Pattern: `%(?!(?!00)[0-9a-f]{2})`, Replacement: "%25", Flags: "gi"}},
	Examples: map[string]string{"/%6c%zz%": "/%6c%25zz%25", "/%00": "/%2500"},
}, {
	Name: "plain-path",
	Steps: []regex.Step{
		{Pattern: `\x5c`, Replacement: "/", Flags: "g"},
		{Pattern: `;[^/]*`, Flags: "g"},
		{Pattern: `/(?:[.]?/)++`, Replacement: "/", Flags: "g"},
		{Pattern: `(?s)^.*/[.][.](/.*)?$`, Replacement: anyPath},
	},
	Examples: map[string]string{`//a/.//b;c=d\e`: "/a/b/e", "/a/../b": anyPath, "/a/..;/b": anyPath, "/a..b/.c": "/a..b/.c"},
}}

var (
	escape        = regexp.MustCompile(`%(0[1-9a-fA-F]|[1-9a-fA-F][0-9a-fA-F])`)
	parameter     = regexp.MustCompile(`;[^/]*`)
	emptySegments = regexp.MustCompile(`/([.]?/)+`)
)

// plainPath returns what [plainPathACL] makes of a path.
func plainPath(path string) string {
	for range 2 {
		path = escape.ReplaceAllStringFunc(path, func(escaped string) string {
			char, _ := url.PathUnescape(escaped)
			return char
		})
	}
	path = strings.ReplaceAll(strings.ToLower(path), `\`, "/")
	path = emptySegments.ReplaceAllString(parameter.ReplaceAllString(path, ""), "/")
	if strings.Contains(path+"/", "/../") {
		path = anyPath
	}
	return path + route.PathEnd
}

// parsePrefix returns a path prefix as a key, in lower case.
func parsePrefix(path string) (string, error) {
	if path == "" {
		return "", errors.New(`begin it with "/"`)
	}
	_, err := route.ForHost(route.AnyHost, path)
	return strings.ToLower(path), err
}

// parsePlainPrefix is [parsePrefix] for a key that is compared with plain forms.
func parsePlainPrefix(path string) (string, error) {
	key, err := parsePrefix(path)
	if err == nil && (plainPath(key) != key+route.PathEnd || strings.Contains(key, "%")) {
		return "", errors.New(`write the path in its plain form, with no "%", "//", "/./" or "/../"`)
	}
	return key, err
}
