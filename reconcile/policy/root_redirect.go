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
		Request: `
    acl pacer_is_own_host fe_name pacer-http pacer-https
    acl pacer_is_own_host {{lookUp "txn.root"}} -m found
    acl pacer_notes_root req.fhdr(host),lower,word(1,:),concat(/),set-var(txn.root) -m found
    acl pacer_notes_root always_true
    http-request allow if {{asked}} { path / } pacer_notes_root pacer_is_own_host { {{value}},set-var(txn.root_redirect) -m found } {{answer}}`,
		Answer: `
    http-request redirect code 301 location %[var(txn.root_redirect)]`,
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
