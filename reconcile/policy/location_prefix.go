package policy

import (
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
)

// LocationPrefix puts a prefix in front of the path of each redirect that points back at the service.
var LocationPrefix = &Policy{
	Name:   "location-prefix",
	Label:  "HAPROXY_{n}_HTTP_BACKEND_REVPROXY_PATH",
	Effect: "puts this prefix on the service's redirects",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	Parse: func(text string, _ Port) (Setting, error) {
		// marathon-lb's users keep the original path with "\3", as pacer always does.
		text = strings.TrimSuffix(text, `\3`)
		if err := checkPath(text); err != nil {
			return Setting{}, err
		}
		prefix := strings.TrimRight(text, "/")
		if prefix == "" {
			return Setting{}, ErrOff
		}
		return Setting{Value: prefix}, nil
	},
	// The ACLs are steps of the last rule. HAProxy's own redirects have no server, and stay as they are.
	Rules: Rules{
		Request: `
    http-request set-var(txn.origin) 'req.fhdr(host),{{trick "without-port"}}' if {{asked}} { {{value}},set-var(txn.location_prefix) -m found }`,
		Response: `
    http-after-response set-var(txn.sent) res.fhdr(location,-1) if { var(txn.origin) -m found } { srv_id -m found }
    acl pacer_is_local 'str(|),concat(,txn.origin,|),concat(,txn.sent),{{trick "local-path"}},set-var(txn.location)' -m beg /
    acl pacer_note_secure 'ssl_fc,iif(tls,clear),concat(,txn.sent),{{trick "secure-origin"}},set-var(txn.secure)' -m found
    http-after-response set-header Location %[var(txn.secure)]%[var(txn.location_prefix)]%[var(txn.location)] if { var(txn.sent) -m found } pacer_is_local pacer_note_secure`,
	},
	Tricks: []regex.Trick{{
		Name:     "without-port",
		Steps:    []regex.Step{{Pattern: `:[0-9]*$`}},
		Examples: map[string]string{"a.test:8080": "a.test", "[::1]": "[::1]"},
	}, {
		// "|HOST|LOCATION" becomes the location's path, if that is on the host.
		Name: "local-path",
		Steps: []regex.Step{
			{Pattern: `^[|]([^|]*)[|](https?://\1(:[0-9]+)?)?/($|[^/])`, Replacement: `/\4`, Flags: "i"},
			{Pattern: `^[|]([^|]*)[|]https?://\1(:[0-9]+)?($|[?#])`, Replacement: `/\3`, Flags: "i"},
		},
		Examples: map[string]string{
			"|a.test|/x": "/x", "|a.test|http://A.test:80/x": "/x", "|a.test|http://a.test?q": "/?q",
			"|a.test|//b.test/x": "|a.test|//b.test/x", "|a.test|http://a.test.org/": "|a.test|http://a.test.org/",
		},
	}, {
		// A redirect from HTTP to HTTPS keeps its scheme and host, or it would loop. Any other keeps neither.
		Name:     "secure-origin",
		Steps:    []regex.Step{{Pattern: `^(clear(https://[^/?#]*))?.*`, Replacement: `\2`, Flags: "i"}},
		Examples: map[string]string{"clearhttps://a.test/x": "https://a.test", "clearhttp://a.test/x": "", "tlshttps://a.test/x": ""},
	}},
	Describe: func(s Setting, _ Request) string { return "puts " + s.Value + " on the task's redirects" },
	Examples: []Example{
		{Value: "/shop/", Path: "/", TaskSends: "Location: http://example.test/cart", WantStatus: 200, WantPath: "/", WantHeader: "Location: /shop/cart"},
		{Value: "/shop", Path: "/", TaskSends: "Location: http://other.test/", WantStatus: 200, WantPath: "/", WantHeader: "Location: http://other.test/"},
	},
}
