package marathon

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
)

func TestWhatIsKnownOfAnAppsGroups(t *testing.T) {
	for labels, want := range map[string]string{
		`"HAPROXY_GROUP":"external"`:                                               "own, origins [[]], rules []",
		`"HAPROXY_GROUP":"internal,external"`:                                      "own, origins [[internal external]], rules []",
		`"HAPROXY_GROUP":"internal","HAPROXY_0_GROUP":"external"`:                  "own, origins [[]], rules []",
		`"HAPROXY_GROUP":"internal"`:                                               "other, origins [], rules []",
		`"HAPROXY_0_AUTH":"a:b:$6$c$d"`:                                            "none, origins [], rules []",
		`"HAPROXY_GROUP":"internal","HAPROXY_0_AUTH":"a:b:$6$c$d"`:                 "other, origins [], rules [a_10000]",
		`"HAPROXY_GROUP":"internal","HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL":"::1"`: "other, origins [], rules [a_10000]",
	} {
		source, _, err := Unposted(strings.NewReader(`{"id":"/a","portDefinitions":[{"port":10000}],"labels":{`+labels+`}}`), Options{})
		equal(t, "error", err, nil)
		a := readAll(t, source)[0]
		var origins [][]string
		var rules []string
		for _, s := range a.Services {
			origins = append(origins, s.Origin.Groups)
		}
		for _, s := range a.ForeignRules {
			rules = append(rules, s.Name)
		}
		membership := map[app.Membership]string{app.InNoGroup: "none", app.InOtherGroup: "other", app.InOwnGroup: "own"}[a.Membership]
		equal(t, labels, fmt.Sprintf("%s, origins %v, rules %v", membership, origins, rules), want)
	}
}

// The service of such an app may be held in HAProxy, and must not stay open there.
func TestWhatClosesAnAppClosesItInAnotherGroupToo(t *testing.T) {
	for _, label := range []string{
		"_AUHT=r:u:hash", "HAPROXY_AUTH=r:u:hash", "HAPORXY_0_AUTH=r:u:hash", "_REDIRECT_TO_HTTPS=ture",
		"_SSL_CERT=/a.pem verify required", "_BIND_ADDR=nowhere", "PACER_0_SEND_PROXY=v3",
		"_BALANCE=source\nhttp-request deny",
	} {
		own := labelled(t, Options{}, onePort, "_VHOST=x.test", label).Services[0]
		equal(t, label+": open in its own group", own.Exposure == app.Open, false)
		other := labelled(t, Options{Groups: []string{"internal"}}, onePort, "_VHOST=x.test", label)
		if len(other.ForeignRules) != 1 || other.ForeignRules[0].Exposure != own.Exposure {
			t.Errorf("%q: another group's load balancer gets the rules %v", label, other.ForeignRules)
		}
	}
}
