package observed

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/route"
)

// stateWith has a current folder, and a declared backend for each service.
func stateWith(routes map[string]route.Route) haproxy.State {
	state := haproxy.State{Entries: map[haproxy.Key]string{}, Backends: map[string]haproxy.Backend{}}
	for name, value := range map[string]string{
		"format": haproxy.LayoutFormat, "http-port": "8080", "https-port": "8443", "service-ports": "10000-10100",
	} {
		state.Entries[haproxy.Layout.Key(name)] = value
	}
	for service, r := range routes {
		state.Entries[entry.RouteKey(r.Match)] = entry.RouteValue(service, r)
		state.Entries[haproxy.Bindings.Key(service)], state.Backends[service] = service, haproxy.Backend{}
	}
	return state
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// expectPassed takes the service that gets each URL, or "" if none does.
func expectPassed(t *testing.T, state haproxy.State, want map[string]string) {
	t.Helper()
	o := must(New(state))
	for text, service := range want {
		got := o.Follow(must(url.Parse(text)), strings.Contains(text, "uncertified"))
		if got.Passed != (service != "") || got.Passed && got.Service != service {
			t.Errorf("%s should go to %q: %+v", text, service, got)
		}
	}
}

func TestAHostWithNoDotMeetsPrefixesAndSuffixes(t *testing.T) {
	state := stateWith(map[string]route.Route{
		"exact_1": must(route.ForHost("webmail", "")), "suffix_1": must(route.ForSuffix("shop")),
		"prefix_1": must(route.ForPrefix("web")), "any_1": must(route.ForHost(route.AnyHost, "/any")),
	})
	want := map[string]string{
		"http://myshop/any": "suffix_1", "http://web1/any": "prefix_1", "https://WEB1.:8443/any": "prefix_1",
		"http://myshop/": "suffix_1", "http://web1/": "prefix_1", "http://webmail/any": "exact_1", "http://other/any": "any_1",
		"http://my.shop/any": "suffix_1", "http://web1.test/any": "prefix_1",
	}
	expectPassed(t, state, want)
}

func TestAURLWithNoPortIsForItsSchemeUnlessThatIsAServicePort(t *testing.T) {
	state := stateWith(map[string]route.Route{
		"host_1": must(route.ForHost("a.test", "")), "clear_80": route.ForPort(netip.Addr{}, 80, false), "secure_443": route.ForPort(netip.Addr{}, 443, true),
	})
	expectPassed(t, state, map[string]string{"http://a.test": "host_1", "https://a.test": "host_1", "http://a.test:80": "", "https://a.test:443": "", "http://a.test:0": ""})

	state.Entries[haproxy.Layout.Key("service-ports")] = "80-80|443-443"
	expectPassed(t, state, map[string]string{"http://a.test": "clear_80", "https://a.test": "secure_443", "http://a.test:8080": "host_1"})
}

func TestAServicePortThatEndsTLSNeedsACertificate(t *testing.T) {
	state := stateWith(map[string]route.Route{"secure_1": route.ForPort(netip.Addr{}, 10000, true), "stream_1": route.ForPort(netip.Addr{}, 10001, false)})
	state.Entries[haproxy.Owners.Key("stream_1")] = "stream_1|tcp-roundrobin"
	expectPassed(t, state, map[string]string{"https://a.test:10000": "secure_1", "https://uncertified.test:10000": "", "https://uncertified.test:10001": "stream_1"})
}

func TestOnAServicePortTheRootRedirectIsForItsHostsAsTheyAreWritten(t *testing.T) {
	state := stateWith(map[string]route.Route{"web_1": route.ForPort(netip.Addr{}, 10000, false)})
	state.Entries[haproxy.Bindings.Key("web_1")] = "web_1|root-redirect|"
	state.Entries[haproxy.Policies.Key("web_1/root-redirect")] = "/start"
	state.Entries[haproxy.Policies.Key("web_1/root-redirect/set")] = "web_1/root-redirect/1/"
	state.Entries[haproxy.Sets.Key("web_1/root-redirect/1/a.test/")] = "1"
	expectPassed(t, state, map[string]string{"http://A.test:10000/": "", "http://a.test.:10000/": "web_1", "http://b.test:10000/": "web_1"})
}

func TestNoConnectionIsPassedThroughToAServiceWithNoBackend(t *testing.T) {
	state := stateWith(map[string]route.Route{"through_1": must(route.ForPassthrough("a.test"))})
	expectPassed(t, state, map[string]string{"https://a.test": "through_1"})
	delete(state.Entries, haproxy.Bindings.Key("through_1"))
	expectPassed(t, state, map[string]string{"https://a.test": ""})
}

func TestTheHostHeaderLacksTheSchemesOwnPort(t *testing.T) {
	state := stateWith(map[string]route.Route{"bare_1": must(route.ForHost("a.test", "")), "port_1": must(route.ForHost("a.test:80", ""))})
	state.Entries[haproxy.Layout.Key("http-port")] = "80"
	expectPassed(t, state, map[string]string{"http://a.test:80/": "bare_1", "http://a.test:65616/": ""})
}

func TestANameIsNotTakenForAnyAddressOfAServicePort(t *testing.T) {
	state := stateWith(map[string]route.Route{
		"bound_1": route.ForPort(netip.MustParseAddr("127.0.0.2"), 10000, false), "any_1": route.ForPort(netip.Addr{}, 10000, false),
	})
	expectPassed(t, state, map[string]string{"http://127.0.0.2:10000": "bound_1", "http://127.0.0.3:10000": "any_1", "http://lb:10000": ""})
}
