package entry

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// A value that passes for a plain one skips every rule, access rules included.
func TestOnlyAServiceWithNoSettingIsPlain(t *testing.T) {
	isPlain := func(s app.Service) bool { return Shorten(SettingsValue("web_80", &s)) == "web_80" }
	plain := app.Service{Profile: app.Profile{Mode: app.HTTP}}
	if !isPlain(plain) {
		t.Errorf("%q is not shortened", SettingsValue("web_80", &plain))
	}
	restricted := plain
	if restricted.Allow = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}; isPlain(restricted) {
		t.Error("a service with an allow list is plain")
	}
	for i := range reflect.TypeFor[app.HTTPOptions]().NumField() {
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
	host, port := route.ParseHostKey("web.test/"), route.ParsePortKey("80")
	for r, want := range map[route.Route]bool{
		{Match: host}: true, {Match: port}: true, {Match: host, TLS: true}: false, {Match: port, TLS: true}: false,
		{Match: host, Scheme: route.HTTPOnly}: false, {Match: host, Scheme: route.HTTPSOnly}: false, {Match: host, Rules: route.Rules{Redirect: true}}: false,
		{Match: host, Rules: route.Rules{Access: route.Guarded}}: false, {Match: host, Rules: route.Rules{Access: route.Closed}}: false,
	} {
		if value := RouteValue("web_80", r); (value == "web_80"+PlainRoute) != want {
			t.Errorf("the value of %+v is %q", r, value)
		}
	}
}
