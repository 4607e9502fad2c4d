package layout

import (
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

// Tricks returns every regular expression of the configuration, the policies' too.
func Tricks() []regex.Trick {
	tricks := slices.Clone(ownTricks)
	for _, p := range policy.All() {
		tricks = append(tricks, p.Tricks...)
		if p.IsLent() {
			tricks = append(tricks, lenderTrick(p))
		}
	}
	return tricks
}

// suffixPadding goes before a host, so that it has as many bytes as "suffix-key" turns round.
var suffixPadding = strings.Repeat("/", route.MaxSuffix)

// stockCookie is marathon-lb's name for the sticky cookie.
const stockCookie = "mesosphere_server_id"

var ownTricks = []regex.Trick{{
	Name:     "host-name",
	Steps:    []regex.Step{{Pattern: `[.]?(:[0-9]*)?$`}},
	Examples: map[string]string{"a.test:8080": "a.test", "a.test.": "a.test", "a.test.:": "a.test", "[::1]": "[::1]"},
}, {
	// A host becomes the wildcard that takes it. One with no dot stays, as "~" alone is any host.
	Name:     "wildcard",
	Steps:    []regex.Step{{Pattern: `^[^.]+[.]`, Replacement: route.WildcardKey + "."}},
	Examples: map[string]string{"shop.a.test": "~.a.test", "intranet": "intranet"},
}, {
	// Only prefixes match longest first, so the end of a host is turned round, in eight blocks of eight.
	Name: "suffix-key",
	Steps: []regex.Step{
		{Pattern: `^.*(.{8})(.{8})(.{8})(.{8})(.{8})(.{8})(.{8})(.{8})$`, Replacement: `\8\7\6\5\4\3\2\1`},
		{Pattern: `(.)(.)(.)(.)(.)(.)(.)(.)`, Replacement: `\8\7\6\5\4\3\2\1`, Flags: "g"},
		{Pattern: `^`, Replacement: route.SuffixKey},
	},
	Examples: map[string]string{suffixPadding + "shop.a.test": "~end~tset.a.pohs" + suffixPadding[len("shop.a.test"):]},
}, {
	// A name, ";; " and some cookies become the cookies, with the one of that name first and under the stock name.
	Name:     "stock-cookie",
	Steps:    []regex.Step{{Pattern: `^([^;]+);(?:(.*); *\1=([^;]*))?(.*)`, Replacement: stockCookie + `=\3\2\4`}},
	Examples: map[string]string{"id;; a=1; id=7; b=2": stockCookie + "=7; a=1; b=2", "id;; uid=7": stockCookie + "=; uid=7"},
}, {
	Name:     "last-value",
	Steps:    []regex.Step{{Pattern: `^.*, *`}},
	Examples: map[string]string{"http, ws,https": "https", "https": "https"},
}, {
	Name:     "without-open-quote",
	Steps:    []regex.Step{{Pattern: `"([^"]*)$`, Replacement: `\1`}},
	Examples: map[string]string{`"x, 10.0.0.1`: "x, 10.0.0.1", "10.0.0.1": "10.0.0.1"},
}, {
	Name:     "bare-ipv6",
	Steps:    []regex.Step{{Pattern: `^\[(.*)\](:[0-9]+)?$`, Replacement: `\1`}},
	Examples: map[string]string{"[::1]:4711": "::1", "[::1]": "::1", "10.0.0.1": "10.0.0.1"},
}, {
	Name:     "bracketed-ipv6",
	Steps:    []regex.Step{{Pattern: `^(.*:.*)$`, Replacement: `[\1]`}},
	Examples: map[string]string{"::1": "[::1]", "10.0.0.1": "10.0.0.1"},
}, {
	// A query of the Prometheus exporter that asks for no server becomes "#", which no query holds.
	Name:     "safe-scopes",
	Steps:    []regex.Step{{Pattern: `^(scope=(global|frontend|listener|backend|sticktable)&?)+$`, Replacement: "#"}},
	Examples: map[string]string{"scope=global&scope=backend": "#", "scope=global&scope=server": "scope=global&scope=server"},
}}
