package marathon

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

const (
	goodHash = "$1$salt$aaaaaaaaaaaaaaaaaaaaaa"
	options  = "_BACKEND_HTTP_OPTIONS="
)

func hostedWith(t *testing.T, labels ...string) app.App {
	t.Helper()
	return labelled(t, Options{}, onePort, append([]string{"_VHOST=x.test,www.x.test"}, labels...)...)
}

func TestPolicyLabels(t *testing.T) {
	const closed, ignored, declaredOnly = "[] closed bad-label", "[] bad-label", "[] declared-only needs-declared-backend"
	for _, c := range []struct {
		labels []string
		want   string
	}{
		{[]string{"_AUTH=a:ops:" + goodHash}, "[password]"},
		{[]string{"PACER_0_USERS=ops:" + goodHash}, "[password]"},
		{[]string{"_AUTH=a:ops:$6$rounds=1000001$s$" + strings.Repeat("a", 86)}, declaredOnly + " guards"},
		{[]string{"_AUTH=a:ops:" + goodHash + "a"}, declaredOnly + " guards"},
		{[]string{"_AUTH=ops:" + goodHash}, declaredOnly + " guards"},
		{[]string{"_AUTH= "}, declaredOnly + " guards"},
		{[]string{"_AUTH=a:ops:" + goodHash, "_USERLIST_HEAD=user b password c"}, declaredOnly + " guards"},
		{[]string{"_AUTH=a:ops:" + goodHash, "PACER_0_USERS=ops:$1$other$aaaaaaaaaaaaaaaaaaaaaa"}, closed + " guards"},
		{[]string{"PACER_0_USERS=||"}, closed + " guards"},
		{[]string{"PACER_0_USERS= \n"}, closed + " guards"},
		{[]string{"PACER_0_USERS=#ops:" + goodHash}, closed + " guards"},
		{[]string{"PACER_0_PASSWORD=ops:" + goodHash}, closed},
		{[]string{"PACER_0_RESPONSE_HEADERS=X-Frame-Options: DENY | A: b"}, closed},
		{[]string{"PACER_0_ERROR_PAGE=https://x.test/503.html"}, ignored},
		{[]string{"PACER_0_USER=ops:" + goodHash}, closed},
		{[]string{"PACER_0_USERS=" + strings.Repeat("ops:"+goodHash+"\n", 1001)}, closed + " guards"},

		{[]string{"PACER_0_REQUEST_HEADERS=Transfer-Encoding: chunked"}, closed},
		{[]string{"PACER_0_REQUEST_HEADERS=Host:"}, closed},
		{[]string{"PACER_0_REQUEST_HEADERS=A: b\x00c"}, closed},
		{[]string{"PACER_0_RESPONSE_HEADERS=X-Frame-Options DENY"}, closed},
		{[]string{"PACER_0_RESPONSE_HEADER=X-Frame-Options: DENY"}, closed},
		{[]string{"PACER_0_RESPONSE_HEADERS=A b: c"}, ignored},
		{[]string{"PACER_0_RESPONSE_HEADERS=A: " + strings.Repeat("b", 3000)}, ignored},
		{[]string{"PACER_0_CORS_ORIGINS=*", "PACER_0_CORS_CREDENTIALS=true"}, ignored},
		{[]string{"PACER_0_CORS_CREDENTIALS=true"}, ignored},
		{[]string{"PACER_0_CORS_CREDENTIALS=false"}, "[]"},
		{[]string{"PACER_0_CORS_ORIGINS=a.test"}, ignored},
		{[]string{"PACER_0_REDIRECTS=/a /b || /b /a"}, ignored},
		{[]string{"PACER_0_REDIRECTS=x.test https://x.test"}, ignored},
		{[]string{"PACER_0_REDIRECTS=y.test https://x.test"}, ignored},
		{[]string{"PACER_0_REDIRECTS=/a //b.test"}, ignored},
		{[]string{"PACER_0_REDIRECTS=/a /b 200"}, ignored},
		{[]string{"PACER_0_ERROR_PAGE=" + strings.Repeat("é", 4001)}, ignored},
		{[]string{"PACER_0_MAINTENANCE=ture"}, closed},
		{[]string{"PACER_0_RATE_LIMIT=5/h"}, closed},
		{[]string{"PACER_0_RATE_LIMIT=0/s"}, closed},
		{[]string{"PACER_0_RATE_LIMIT=/a 1/s || /A 2/s"}, closed},
		{[]string{"PACER_0_MAX_BODY=10 parsecs"}, closed},
		{[]string{"PACER_0_MAX_BODY=0"}, "[]"},
		{[]string{"PACER_0_RATE_LIMIT=5/s", "_MODE=tcp"}, closed},
		{[]string{"PACER_0_RETRY=flase"}, ignored},

		{[]string{options + "http-request set-header A b\nrspadd C:\\ d\nrspidel ^Server:.*"}, "[request-headers response-headers]"},
		{[]string{options + "rspadd A:\\ b\ntimeout queue 1s"}, "[response-headers] needs-declared-backend"},
		{[]string{options + "http-response set-header A %[src]"}, "[] needs-declared-backend"},
		{[]string{options + "http-response set-header X-Frame-Options DENY if { status 200 }"}, declaredOnly},
		{[]string{options + "http-request set-header A {backend}"}, declaredOnly},
		{[]string{options + "http-request allow if { path /a }\nhttp-request deny\nrspadd A:\\ b"}, declaredOnly},
		{[]string{options + "http-request deny if !{ path /a }"}, declaredOnly},
		{[]string{options + "http-request deny if { path_beg /a%20b }"}, declaredOnly},
		{[]string{options + "acl a path /a\nhttp-request deny if a\nacl a path /b"}, declaredOnly},
		{[]string{options + "acl a path /a\nacl a src ::1\nhttp-request deny if a"}, declaredOnly},
		{[]string{options + "redirect location /b if { path_beg /b }"}, declaredOnly},
		{[]string{options + "redirect location /b drop-query if { path /a }"}, declaredOnly},
		{[]string{options + "redirect location /b if { path /a }\nredirect prefix https://y.test if { hdr(host) -i x.test }"}, declaredOnly},
		{[]string{options + "http-request deny", "_MODE=tcp"}, declaredOnly + " bad-label"},
		{[]string{"_HTTP_FRONTEND_APPID_ACL=rspadd X-Frame-Options:\\ DENY"}, "[response-headers]"},
		{[]string{"_HTTP_FRONTEND_APPID_ACL=rspadd X-Frame-Options:\\ DENY if a"}, declaredOnly},
		{[]string{"_BACKEND_HSTS_OPTIONS=rspadd Strict-Transport-Security:\\ max-age=1"}, "[]"},
		{[]string{"_BACKEND_HSTS_OPTIONS=rspadd Strict-Transport-Security:\\ max-age=1", "_USE_HSTS=true"}, "[response-headers]"},
	} {
		a := hostedWith(t, c.labels...)
		s := a.Services[0]
		got := fmt.Sprint(s.Policies.Names(), [...]string{"", " declared-only", " closed"}[s.Exposure], " ", codes(s.UnlessDeclared), " ", codes(a.Problems))
		if s.GuardsHosts {
			got += " guards"
		}
		words := strings.Fields(got)
		equal(t, fmt.Sprintf("%.200q", c.labels), strings.Join(slices.Compact(words), " "), c.want)
		if shown := fmt.Sprint(a.Labels, a.Problems, s.UnlessDeclared); strings.Contains(shown, "aaaaaaaa") {
			t.Errorf("a hash is shown in %s", shown)
		}
	}
}

func TestPoliciesAreReadAsPeopleTypeThem(t *testing.T) {
	for _, alike := range [][]string{
		{"_AUTH=staff:ops:" + goodHash, "_AUTH=\ufeff staff : ops : " + goodHash + "\r\n"},
		{"PACER_0_USERS=a:" + goodHash + "||b:" + goodHash, "PACER_0_USERS=\ufeffb:" + goodHash + "\r\n\r\n a:" + goodHash + " ||"},
		{"PACER_0_RESPONSE_HEADERS=A: b||C:", "PACER_0_RESPONSE_HEADERS=A :b\r\n\tC : \r\n", options + "http-response set-header A b\nhttp-response del-header C"},
		{"PACER_0_CORS_ORIGINS=https://a.test||http://b.test:81", "PACER_0_CORS_ORIGINS=HTTP://B.test:81/, https://a.test:443"},
		{"PACER_0_REDIRECTS=www.x.test https://x.test||/old /new", "PACER_0_REDIRECTS=/OLD\t/new 301\rWWW.x.test./  https://x.test/"},
		{"PACER_0_RATE_LIMIT=10/s||/login 5/m", "PACER_0_RATE_LIMIT=/Login  5 / MIN\r\n/ 10r/s"},
		{"PACER_0_MAX_BODY=1500000", "PACER_0_MAX_BODY=1.5 mb", "PACER_0_MAX_BODY=1500KB"},
		{options + "http-request deny if { path_beg /a } !{ src ::1 }", options + "acl p path -m beg -i /A\r\nacl s src ::1\r\nblock if p ! s"},
		{options + "http-request deny if !{ src ::1 } !{ src ::2 }", options + "http-request deny deny_status 403 unless {{ src ::1 }} or {{ src ::2 }}"},
	} {
		want := hostedWith(t, alike[0]).Services[0].Policies
		equal(t, alike[0]+" has a policy", len(want), 1)
		for _, label := range alike[1:] {
			if got := hostedWith(t, label).Services[0].Policies; !got.Equal(want) {
				t.Errorf("%q gives %v, want %v", label, got, want)
			}
		}
	}
}

// HAProxy follows the first of a template's rules that matches.
func TestATemplatesRedirectsKeepTheirOrder(t *testing.T) {
	s := hostedWith(t, "PACER_0_REDIRECTS=/c /d", options+`redirect prefix https://y.test code 308 if { hdr(host) -i www.x.test }
		redirect location /one if { path /a/b }
		redirect location /two if { path_beg /a } || { path /b }
		redirect location /never if { path_beg /a/c }`).Services[0]
	for request, want := range map[policy.Request]string{
		{Host: "www.x.test", Path: "/a/b", Query: "q"}: "308 https://y.test/a/b?q",
		{Host: "x.test", Path: "/a/b", Query: "q"}:     "302 /one",
		{Host: "x.test", Path: "/a/c"}:                 "302 /two",
		{Host: "x.test", Path: "/c/e"}:                 "301 /d/e",
		{Host: "x.test", Path: "/b/"}:                  "0 ",
	} {
		answer := policy.Redirects.Answer(s.Policies[policy.Redirects.Name], request)
		equal(t, request.Host+request.Path, fmt.Sprint(answer.Status, " ", strings.TrimPrefix(answer.Words, "HAProxy redirects to ")), want)
	}
}

func TestAGroupsLeadMustKeepTheOthersPolicies(t *testing.T) {
	for _, c := range []struct {
		lead, other string
		want        bool
	}{
		{"PACER_0_RATE_LIMIT=1/s", "PACER_0_RATE_LIMIT=/a 60/m", true},
		{"PACER_0_RATE_LIMIT=1/s||/a/b 2/s", "PACER_0_RATE_LIMIT=/a 60/m", false},
		{"PACER_0_RATE_LIMIT=/a 1/s", "PACER_0_RATE_LIMIT=100/s", false},
		{"PACER_0_MAX_BODY=9", "PACER_0_MAX_BODY=10", true},
		{"PACER_0_MAX_BODY=10", "PACER_0_MAX_BODY=9", false},
		{"PACER_0_REQUEST_HEADERS=Colour: blue", "PACER_0_REQUEST_HEADERS=colour: green", true},
		{"PACER_0_REQUEST_HEADERS=+Colour: blue", "PACER_0_REQUEST_HEADERS=Colour: green", false},
		{"OTHER=1", "PACER_0_RESPONSE_HEADERS=Colour: green", true},
		{"PACER_0_RESPONSE_HEADERS=Colour: blue", "PACER_0_RESPONSE_HEADERS=X-Frame-Options: DENY", false},
		{"PACER_0_USERS=b:" + goodHash, "PACER_0_USERS=a:$1$other$aaaaaaaaaaaaaaaaaaaaaa||b:" + goodHash, true},
		{"PACER_0_USERS=a:" + goodHash + "||b:" + goodHash, "PACER_0_USERS=b:" + goodHash, false},
	} {
		equal(t, c.lead+" keeps "+c.other, hostedWith(t, c.lead).Services[0].Enforces(&hostedWith(t, c.other).Services[0]), c.want)
	}
}

// Whatever a template asks for must be safe to send to HAProxy.
func FuzzPoliciesOfATemplate(f *testing.F) {
	for _, p := range policy.All() {
		for _, example := range p.Examples {
			f.Add(example.Template)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, s := range hostedWith(t, options+text).Services {
			if err := s.Policies.Check(); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestARateHoldsWithAndWithoutAStrippedPrefix(t *testing.T) {
	limits := hostedWith(t, "_HTTP_BACKEND_PROXYPASS_PATH=/API", "PACER_0_RATE_LIMIT=/api/login 2/m").Services[0].Policies[policy.RateLimit.Name]
	for path, want := range map[string]bool{"/api/login": true, "/apilogin": true, "/login": true, "/api/other": false} {
		equal(t, path, strings.HasSuffix(policy.RateLimit.Describe(limits, policy.Request{Path: path}), "under /api/login"), want)
	}
}
