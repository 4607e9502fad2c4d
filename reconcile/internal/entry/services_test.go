package entry

import (
	"testing"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// A value that passes for a plain one skips every rule, access rules included.
func TestOnlyAServiceWithNoPolicyIsPlain(t *testing.T) {
	if got := BindingValue("web_80", app.HTTP, nil); got != "web_80" {
		t.Errorf("with no policy, the binding is %q", got)
	}
	if got := BindingValue("web_80", app.TCP, nil); got != "web_80|tcp|" || PoliciesIn(got) != "" {
		t.Errorf("in TCP mode, the binding is %q", got)
	}
	for _, p := range policy.All() {
		got := BindingValue("web_80", app.HTTP, policy.Settings{p.Name: {}})
		if got != "web_80|"+string(p.Name)+"|" || PoliciesIn(got) != route.WordsOf(p.Name) {
			t.Errorf("with %s, the binding is %q", p.Name, got)
		}
		// Routes have the names of policies among their other words.
		r := route.Route{Match: route.ParseHostKey("a.test" + route.ChallengePath), Rules: route.Rules{Policies: route.WordsOf(p.Name)}}
		if back := ParseRoute(r.Match, RouteValue("web_80", r)); back != r {
			t.Errorf("%+v is read back as %+v", r, back)
		}
	}
}

func TestOnlyARouteWithNoRuleIsPlain(t *testing.T) {
	host, port := route.ParseHostKey("web.test/"), route.ParsePortKey("80")
	for r, want := range map[route.Route]bool{
		{Match: host}: true, {Match: port}: true, {Match: host, TLS: true}: false, {Match: port, TLS: true}: false,
		{Match: host, Scheme: route.HTTPOnly}: false, {Match: host, Scheme: route.HTTPSOnly}: false, {Match: host, Rules: route.Rules{Policies: "https-redirect|"}}: false,
		{Match: host, Rules: route.Rules{Access: route.Guarded}}: false, {Match: host, Rules: route.Rules{Access: route.Closed}}: false,
	} {
		if value := RouteValue("web_80", r); (value == "web_80"+PlainRoute) != want {
			t.Errorf("the value of %+v is %q", r, value)
		}
	}
}

func TestNoMessageQuotesASecretEntry(t *testing.T) {
	for text, want := range map[string]string{
		"add map sets.map a_80/password/1f/6F/ $6$salt$hash": "add map sets.map a_80/password...",
		"[3] refused [set map p a_80/request-headers dG9r]":  "[3] refused [set map p a_80/request-headers...",
		"add map policies.map a_80/max-body 10":              "add map policies.map a_80/max-body 10",
	} {
		if got := WithoutSecrets(text); got != want {
			t.Errorf("%q becomes %q, want %q", text, got, want)
		}
	}
}
