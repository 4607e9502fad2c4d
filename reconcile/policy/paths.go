package policy

import (
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

// Apps take many spellings for one path, so a rule that protects a path compares its plain form: decoded, in lower
// case, and with no parameter, empty segment or "." segment.

// anyPath is the plain form of a path on whose meaning apps disagree, so that it may be any: one with a ".."
// segment, or with a hidden slash in a parameter. So is a long one that is not plain, as the work on that would
// slow other apps.
const (
	anyPath    = ".."
	maxOddPath = 2048
)

// plainPathACL returns an ACL that always holds, and sets txn.plain_path. Most paths need only its first line.
func plainPathACL(name string) string {
	return strings.NewReplacer("NAME", name, "ANY", anyPath, "END", route.PathEnd, "MAX", strconv.Itoa(maxOddPath), "PLAIN", isPlain).Replace(`
    acl NAME path,lower,concat(END),set-var(txn.plain_path) -m reg 'PLAIN'
    acl NAME path,bytes(MAX),length,iif(ANYEND,),set-var(txn.plain_path) -m len gt 0
    acl NAME 'path,{{trick "hidden-slash"}},{{trick "decodable"}},url_dec,{{trick "decodable"}},url_dec,lower,{{trick "plain-path"}},concat(END),set-var(txn.plain_path)' -m found
    acl NAME str(ANYEND),set-var(txn.plain_path) -m found`)
}

const isPlain = `^(?:/[^/.%;\\][^/%;\\]*+)*+/?[?]?$`

// hiddenSlash ends a parameter for an app that decodes a path first, and not for one that decodes it last.
const hiddenSlash = `;[^/;]*?(%2f|%5c|%25|\x5c)`

var plainPathTricks = []regex.Trick{{
	Name:     "hidden-slash",
	Steps:    []regex.Step{{Pattern: hiddenSlash, Replacement: "/../", Flags: "i"}},
	Examples: map[string]string{"/;a%2Fb/c": "//../b/c", "/;a%20b/c%2F": "/;a%20b/c%2F"},
}, {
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
	hidesSlash    = regexp.MustCompile("(?i)" + hiddenSlash)
	oddCharacters = regexp.MustCompile(`[%;\\]|/[/.]`)
)

// plainPath returns what [plainPathACL] makes of a path.
func plainPath(path string) string {
	if len(path) > maxOddPath && oddCharacters.MatchString(path) || hidesSlash.MatchString(path) {
		return anyPath + route.PathEnd
	}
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
	isOdd := func(char rune) bool { return char == '%' || char > '~' }
	if strings.ContainsFunc(path, isOdd) {
		return "", errors.New(`end the path before its first "%" or letter outside ASCII: it is a prefix`)
	}
	key, err := parsePrefix(path)
	if err == nil && plainPath(key) != key+route.PathEnd {
		return "", errors.New(`write the path with no "//", "/./" or "/../"`)
	}
	return key, err
}
