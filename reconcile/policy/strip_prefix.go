package policy

import (
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
)

// StripPrefix takes a prefix off the front of request paths, ignoring case.
var StripPrefix = &Policy{
	Name:   "strip-prefix",
	Label:  "HAPROXY_{n}_HTTP_BACKEND_PROXYPASS_PATH",
	Effect: "takes this prefix off request paths",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	Parse: func(text string, _ Port) (Setting, error) {
		if strings.ContainsAny(text, `^$*+?()[]{}|\`) {
			return Setting{}, NeedsBackend("is a regular expression, but pacer strips only a plain prefix")
		}
		return Setting{Value: text}, checkPath(text)
	},
	Rules: Rules{
		Request: `
    http-request set-var(txn.stripped) '{{value}},concat(|,txn.whole_path),{{trick "without-prefix"}}' if {{asked}} { path,set-var(txn.whole_path) -m found }`,
		Backend: `
    http-request set-path %[var(txn.stripped),ltrim(|)] if { var(txn.stripped) -m beg | }`,
	},
	// Only a back-reference can compare a path with text from a map. "PREFIX|PATH" becomes "|REST", if it can.
	Tricks: []regex.Trick{{
		Name:     "without-prefix",
		Steps:    []regex.Step{{Pattern: `^([^|]*)[|]\1/?`, Replacement: "|/", Flags: "i"}},
		Examples: map[string]string{"/api|/API/users": "|/users", "/api|/api": "|/", "/a.c|/abc": "/a.c|/abc"},
	}},
	Describe: func(s Setting, _ Request) string { return "takes " + s.Value + " off the front of the path" },
	Examples: []Example{
		{Value: "/api", Path: "/Api/users?id=7", WantStatus: 200, WantPath: "/users?id=7"},
		{Value: "/api", Path: "/other/api", WantStatus: 200, WantPath: "/other/api"},
	},
}
