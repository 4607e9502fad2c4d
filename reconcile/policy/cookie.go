package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Cookie gives a sticky service's cookie a name and attributes of its own. HAProxy fixes the name when a backend is
// made, so the sticky profiles rename the cookie on its way in and out. The value is the name, "/" and the encoded attributes.
var Cookie = &Policy{
	Name:   "cookie",
	Label:  "PACER_{n}_COOKIE",
	Effect: "keeps a client on one task, by this cookie",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	Parse: parseCookie,
	Rules: Rules{Request: `
    http-request set-var(txn.cookie) {{value}} if {{asked}}`,
	},
	Describe: func(s Setting, _ Request) string {
		name, attributes, _ := strings.Cut(s.Value, "/")
		return "keeps a client on one task, by the cookie " + name + decode(attributes)
	},
	Examples: []Example{
		{Value: "route; secure", Path: "/", Sends: []string{"Cookie: a=1; route=old; b=2"}, WantStatus: 200, WantPath: "/", WantTaskHeader: "Cookie: a=1; b=2"},
		{Value: "route", Path: "/", Sends: []string{"Cookie: reroute=1; b=2"}, WantStatus: 200, WantPath: "/", WantTaskHeader: "Cookie: reroute=1; b=2"},
		{Value: "route", Path: "/", Sends: []string{"Cookie: route=old"}, WantStatus: 200, WantPath: "/", WantTaskHeader: "Cookie: "},
	},
}

// cookieAttribute is one that a label may give. Its pattern is nil if it takes no value.
type cookieAttribute struct {
	name    string
	pattern *regexp.Regexp
	example string
}

var (
	cookieName       = regexp.MustCompile(`^[\w.-]{1,128}$`)
	cookieAttributes = []cookieAttribute{
		{"Path", regexp.MustCompile(`^/[\w.~%/-]{0,255}$`), "Path=/shop"},
		{"Domain", regexp.MustCompile(`^[\w.-]{1,253}$`), "Domain=example.com"},
		{"Max-Age", regexp.MustCompile(`^[1-9][0-9]{0,8}$`), "Max-Age=3600, in seconds"},
		{"Secure", nil, "Secure alone"},
		{"HttpOnly", nil, "HttpOnly alone"},
		{"SameSite", regexp.MustCompile(`^(?i:lax|strict|none)$`), "SameSite=Lax, Strict or None"},
		{"Partitioned", nil, "Partitioned alone"},
	}
)

func parseCookie(text string, _ Port) (Setting, error) {
	name, rest, _ := strings.Cut(text, ";")
	name = strings.TrimSpace(name)
	if IsFalse(text) {
		return Setting{}, ErrOff
	}
	if !cookieName.MatchString(name) || IsTrue(name) {
		return Setting{}, errors.New(`begin with the cookie's name, of letters, digits and . _ -, as in "route; Secure; HttpOnly"`)
	}
	values, err := readCookieAttributes(rest)
	if err != nil {
		return Setting{}, err
	}
	if err := checkCookie(strings.ToLower(name), values); err != nil {
		return Setting{}, err
	}
	var attributes string
	for _, attribute := range cookieAttributes {
		if value, isGiven := values[attribute.name]; isGiven {
			attributes += strings.TrimSuffix("; "+attribute.name+"="+value, "=")
		}
	}
	return Setting{Value: name + "/" + encode(attributes)}, nil
}

// readCookieAttributes returns their values by name.
func readCookieAttributes(text string) (map[string]string, error) {
	values := map[string]string{"Path": "/"}
	for item := range strings.SplitSeq(text, ";") {
		key, value, hasValue := strings.Cut(item, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if key == "" && !hasValue {
			continue
		}
		at := slices.IndexFunc(cookieAttributes, func(a cookieAttribute) bool { return strings.EqualFold(a.name, key) })
		if at < 0 {
			return nil, fmt.Errorf("%.40q is not Path, Domain, Max-Age, Secure, HttpOnly, SameSite or Partitioned", key)
		}
		attribute := cookieAttributes[at]
		if hasValue != (attribute.pattern != nil) || hasValue && !attribute.pattern.MatchString(value) {
			return nil, errors.New("write " + attribute.example)
		}
		if attribute.name == "SameSite" {
			value = strings.ToUpper(value[:1]) + strings.ToLower(value[1:])
		}
		values[attribute.name] = value
	}
	return values, nil
}

// checkCookie refuses one that browsers would drop. The name is in lower case.
func checkCookie(name string, values map[string]string) error {
	_, isSecure := values["Secure"]
	_, isPartitioned := values["Partitioned"]
	isForHost := strings.HasPrefix(name, "__host-")
	needsSecure := isForHost || strings.HasPrefix(name, "__secure-") || isPartitioned || values["SameSite"] == "None"
	switch {
	case needsSecure && !isSecure:
		return errors.New("add Secure, without which browsers drop such a cookie")
	case isForHost && (values["Path"] != "/" || values["Domain"] != ""):
		return errors.New("remove Path and Domain, with which browsers drop a __Host- cookie")
	default:
		return nil
	}
}
