package main

import (
	"errors"
	"slices"
)

func policyRow(line string) title {
	return title("CPU of HAProxy " + line + " for a request with a policy")
}

// feature is what one app asks for, by labels and in a plain backend.
type feature struct {
	name   string
	labels map[string]string
	plain  string
	// probe has what a request needs besides its host, port and path, and what must come of it.
	probe probe
}

const (
	passwordName = "a known password"
	headersName  = "four headers"
	// passwordHash is of "open".
	passwordHash = "$6$benchmark$GUFqCETN20RWF3DEcuF0KjPpfsC0Ar6OGTwv3p/CirQlavy4fba9jod03j8eFGrReMgztERSb0jvysjZu.NBa1"
	userList     = "userlist staff\n    user ops password '" + passwordHash + "'\n"
)

var policyFeatures = []feature{
	{
		name:   "a rate limit",
		labels: map[string]string{"PACER_0_RATE_LIMIT": "1000000/s"},
		plain: `    stick-table type ipv6 size 256k expire 2s store http_req_rate(1s)
    http-request track-sc0 src
    http-request deny deny_status 429 if { sc_http_req_rate(0) gt 1000000 }
`,
	}, {
		name:   "a body limit",
		labels: map[string]string{"PACER_0_MAX_BODY": "1MB"},
		plain: `    http-request deny deny_status 413 if { req.hdr_val(content-length) gt 1000000 }
    http-request return status 411 if { req.hdr(transfer-encoding) -m found }
`,
	}, {
		name:   "redirects",
		labels: map[string]string{"PACER_0_REDIRECTS": "/old /new || /a /b"},
		plain: `    http-request redirect code 301 location %[pathq,regsub(^/old,/new)] if { path -i /old } || { path_beg -i /old/ }
    http-request redirect code 301 location %[pathq,regsub(^/a,/b)] if { path -i /a } || { path_beg -i /a/ }
`,
	}, {
		name:   "CORS",
		labels: map[string]string{"PACER_0_CORS_ORIGINS": "https://app.test"},
		plain: `    http-request set-var(txn.origin) req.fhdr(origin) if { req.fhdr(origin) -i https://app.test }
    http-request return status 204 if METH_OPTIONS { var(txn.origin) -m found }
    http-after-response add-header Vary Origin
    http-after-response set-header Access-Control-Allow-Origin %[var(txn.origin)] if { var(txn.origin) -m found }
`,
		probe: probe{sends: "Origin: https://app.test\r\n", wantHeader: "Access-Control-Allow-Origin"},
	}, {
		name:   headersName,
		labels: map[string]string{"PACER_0_REQUEST_HEADERS": "X-Tier: web || X-Team: shop", "PACER_0_RESPONSE_HEADERS": "X-Frame-Options: DENY || Referrer-Policy: no-referrer"},
		plain: `    http-request set-header X-Tier web
    http-request set-header X-Team shop
    http-after-response set-header X-Frame-Options DENY
    http-after-response set-header Referrer-Policy no-referrer
`,
		probe: probe{wantHeader: "X-Frame-Options"},
	}, {
		name:   "HSTS",
		labels: map[string]string{"HAPROXY_0_USE_HSTS": "true"},
		plain:  "    http-after-response set-header Strict-Transport-Security max-age=15768000\n",
		probe:  probe{wantHeader: "Strict-Transport-Security"},
	}, {
		name:   "a new sticky client",
		labels: map[string]string{"HAPROXY_0_STICKY": "true"},
		plain:  "    cookie mesosphere_server_id insert indirect nocache dynamic\n    dynamic-cookie-key pacer\n",
		probe:  probe{sends: "Cookie: a=1; b=2\r\n", wantHeader: "Set-Cookie"},
	}, {
		name:   "balancing by a header",
		labels: map[string]string{"HAPROXY_0_BALANCE": "hdr(X-User)"},
		plain:  "    balance hdr(X-User)\n    hash-type consistent\n",
		probe:  probe{sends: "X-User: ann\r\n"},
	}, {
		name:   passwordName,
		labels: map[string]string{"HAPROXY_0_AUTH": "staff:ops:" + passwordHash},
		plain:  "    http-request auth realm staff unless { http_auth(staff) }\n",
		probe:  probe{sends: "Authorization: Basic b3BzOm9wZW4=\r\n"},
	},
}

func measurePolicies(s *scene) error { return s.measureLines(policyRow, s.samplePolicies) }

func (s *scene) samplePolicies(r *row, line string) error {
	site, err := s.newRequestSite(line, policyFeatures)
	if err != nil {
		return err
	}
	apps := max(1+len(policyFeatures), s.size.tasks()/100)
	plain, errPlain := site.startPlain(apps)
	pacers, errPacers := site.startPacers(apps)
	if err := errors.Join(errPlain, errPacers); err != nil {
		return err
	}
	var loads []requestLoad
	for i, f := range policyFeatures {
		ask := f.probe
		ask.port, ask.host, ask.path, ask.seenPath = webPort, hostOf(appID(1+i)), "/x", "/x"
		plainAsk := ask
		plainAsk.isSlow = f.name == passwordName
		loads = append(loads, requestLoad{"plain, " + f.name, plain, plainAsk}, requestLoad{"pacer, " + f.name, pacers, ask})
	}
	return s.sampleLoads(r, loads)
}

// judgePolicies does nothing to a row of another measure.
func (r *row) judgePolicies() {
	if !slices.ContainsFunc(requestLines, func(line string) bool { return r.Title == policyRow(line) }) {
		return
	}
	for _, f := range policyFeatures {
		switch pacer, plain := "pacer, "+f.name, "plain, "+f.name; {
		case f.name == passwordName:
			r.atLeast("userlist / "+f.name, r.ratio(plain, pacer), 10, times)
		case f.name != headersName || r.Title == policyRow(haproxyLine): // Elsewhere those take Lua.
			r.atMost(f.name+" / plain", r.ratio(pacer, plain), 1.2, times)
		}
	}
}
