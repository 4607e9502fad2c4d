package policy

import "github.com/pacer/pacer/reconcile/route"

// RootRedirect answers a request for exactly "/" with a redirect. On the service and app-id ports it does so only
// for the port's own hosts, which are its members.
var RootRedirect = &Policy{
	Name:   "root-redirect",
	Label:  "HAPROXY_{n}_HTTP_BACKEND_REDIR",
	Effect: `redirects requests for "/"`,
	Stage:  StageRedirect,
	Needs:  NeedsHost,

	Parse: func(text string, port Port) (Setting, error) {
		return RedirectRoot(text, port.Hosts...), route.CheckText(text)
	},
	Rules: Rules{
		ByHost: `
    http-request redirect code 301 location %[{{value}}] if {{asked}} { path / } { {{value}} -m found }`,
		Request: `
    http-request set-var(txn.root_redirect) {{value}} if {{asked}} { path / } { req.fhdr(host),lower,word(1,:),concat(/),set-var(txn.root) -m found } {{member "txn.root"}}`,
		Backend: `
    http-request redirect code 301 location %[var(txn.root_redirect)] if { var(txn.root_redirect) -m found }`,
	},
	Answer: func(s Setting, r Request) Answer {
		if r.Path != "/" || !r.IsByHost && !s.Takes(r.Host+"/") {
			return Answer{}
		}
		return Answer{301, "HAProxy redirects to " + s.Value}
	},
	Examples: []Example{
		{Value: "/start", Path: "/", WantStatus: 301, WantHeader: "Location: /start"},
		{Value: "https://other.test/a?b=c", Path: "/?d", WantStatus: 301, WantHeader: "Location: https://other.test/a?b=c"},
		{Value: "/start", Path: "/start", WantStatus: 200, WantPath: "/start"},
	},
}

// RedirectRoot returns the setting for a location and the port's hosts.
func RedirectRoot(location string, hosts ...string) Setting {
	var members []string
	for _, host := range hosts {
		members = append(members, host+"/") // No other host then begins with it.
	}
	return Setting{Value: location, Members: SetOf(members)}
}
