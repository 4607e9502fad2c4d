package policy

import "github.com/pacer/pacer/reconcile/route"

// HTTPSRedirect sends clear text by host to HTTPS. A neighbour's redirect spares the challenges by which
// certificates are renewed.
var HTTPSRedirect = &Policy{
	Name:   "https-redirect",
	Label:  "HAPROXY_{n}_REDIRECT_TO_HTTPS",
	Effect: "redirects the hosts' HTTP requests to HTTPS",
	Stage:  StageRedirect,
	Needs:  NeedsHost,

	Restricts:        true,
	Covers:           "redirects to HTTPS",
	SparesChallenges: true,

	Parse: parseSwitch,
	Rules: Rules{
		ByHost: `
{{- if not .IsAlwaysTLS}}
    http-request allow if {{asked}} {{.IfClear}} pacer_notes_host {{answer}} || {{inherited}} {{.IfClear}} !{ var(txn.is_challenge) -m found } pacer_notes_host {{answer}}
{{- end}}`,
		Answer: `
{{- if and .HTTPSPort (ne .HTTPSPort 443)}}
    http-request redirect code 301 location https://%[var(txn.host)]:{{.HTTPSPort}}%[pathq] if { var(txn.authority) -m end :{{.HTTPPort}} }
{{- end}}
    http-request redirect code 301 location https://%[var(txn.host)]%[pathq]`,
	},
	Answer: func(_ Setting, r Request) Answer {
		if r.IsTLS || !r.IsByHost || r.IsInherited && route.IsChallenge(r.Path) {
			return Answer{}
		}
		return Answer{301, "HAProxy redirects to HTTPS"}
	},
	Examples: []Example{
		{Value: "true", Path: "/cart?id=7", WantStatus: 301, WantHeader: "Location: https://example.test/cart?id=7"},
		{Value: "false", Path: "/cart", WantStatus: 200, WantPath: "/cart"},
	},
}
