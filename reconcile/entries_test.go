package reconcile

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

// A value that passes for a plain one skips every rule, access rules included.
func TestOnlyAServiceWithNoSettingIsPlain(t *testing.T) {
	isPlain := func(s Service) bool { return entry.Shorten(settingsValue("web_80", &s)) == "web_80" }
	plain := Service{Profile: Profile{Mode: HTTP}}
	if !isPlain(plain) {
		t.Errorf("%q is not shortened", settingsValue("web_80", &plain))
	}
	restricted := plain
	if restricted.Allow = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}; isPlain(restricted) {
		t.Error("a service with an allow list is plain")
	}
	for i := range reflect.TypeFor[HTTPOptions]().NumField() {
		s := plain
		switch field := reflect.ValueOf(&s.HTTP).Elem().Field(i); field.Kind() {
		case reflect.Bool:
			field.SetBool(true)
		case reflect.String:
			field.SetString("/x")
		default:
			field.SetInt(1e9)
		}
		if isPlain(s) {
			t.Errorf("a service with %+v is plain", s.HTTP)
		}
	}
}

func TestOnlyARouteWithNoRuleIsPlain(t *testing.T) {
	host, port := Key{Hosts, "web.test/"}, Key{Ports, "80"}
	for route, want := range map[Route]bool{
		{key: host}: true, {key: port}: true, {key: host, tls: true}: false, {key: port, tls: true}: false,
		{key: host, scheme: httpOnly}: false, {key: host, scheme: httpsOnly}: false, {key: host, rules: routeRules{redirect: true}}: false,
		{key: host, rules: routeRules{access: guarded}}: false, {key: host, rules: routeRules{access: closed}}: false,
	} {
		if value := routeValue("web_80", route); (value == "web_80"+entry.PlainRoute) != want {
			t.Errorf("the value of %+v is %q", route, value)
		}
	}
}
