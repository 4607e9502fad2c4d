package marathon

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

const (
	oneHash   = "$1$one$6xgouagxCdpVaffbP7mWVQ"
	otherHash = "$1$two$tjr7rkjiKDjedlFzX3erS/"
)

// overridesOf takes labels of /a as KEY=VALUE.
func overridesOf(labels ...string) app.Overrides {
	all := app.Overrides{}
	for _, text := range labels {
		key, value, _ := strings.Cut(text, "=")
		o := app.Override{OverrideKey: app.OverrideKey{Kind: app.LabelOverride, Target: "/a", Label: key}, Value: value}
		all[o.OverrideKey] = o
	}
	return all
}

func definedWith(labels ...string) mt.App {
	a := web("/a", "one", "two")
	for _, text := range append([]string{"HAPROXY_0_VHOST=a.test"}, labels...) {
		key, value, _ := strings.Cut(text, "=")
		a.Labels[key] = value
	}
	return a
}

func TestALabelNeverLoosensAnAccessRule(t *testing.T) {
	const allow, auth = "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL=", "HAPROXY_0_AUTH=staff:ops:"
	server := simulate(t, mt.Options{})
	client := connect(t, Config{URLs: server.URLs})
	for defined, overrides := range map[string]struct{ refused, applied []string }{
		allow + "10.0.0.0/8": {
			[]string{allow, allow + "0.0.0.0/0", allow + "10.0.0.0/8 11.0.0.1", "HAPROXY_0_VHOST=b.test", "HAPROXY_0_BACKEND_WEIGHT=-1", "HAPROXY_0_ENABLED=false"},
			[]string{allow + "10.1.0.0/16", "PACER_0_MAINTENANCE=true", "HAPROXY_GROUP=external,internal", "HAPROXY_DEPLOYMENT_GROUP=b", "HAPROXY_0_PORT=10001"},
		},
		auth + oneHash: {
			[]string{"HAPROXY_0_AUTH=", auth + otherHash, "PACER_0_USERS=guest:" + otherHash, "HAPROXY_0_MODE=tcp", "HAPROXY_0_PATH=/only", "PACER_0_TLS=passthrough",
				"HAPROXY_0_ENABLED=false", "HAPROXY_GROUP=other", "HAPROXY_0_GROUP=other"},
			[]string{"PACER_0_RATE_LIMIT=5/s"},
		},
		"HAPROXY_DEPLOYMENT_GROUP=g": {
			[]string{"HAPROXY_DEPLOYMENT_GROUP=", "HAPROXY_DEPLOYMENT_GROUP=h", "HAPROXY_DEPLOYMENT_STARTED_AT=2020-01-01T00:00:00Z", "PACER_SHARE="},
			[]string{"PACER_SHARE=0"},
		},
		"HAPROXY_0_USE_HSTS=true":                    {[]string{"HAPROXY_0_USE_HSTS=false"}, nil},
		"PACER_0_CORS_ORIGINS=https://b.test":        {[]string{"PACER_0_CORS_ORIGINS=*", "PACER_0_CORS_CREDENTIALS=true"}, nil},
		"HAPROXY_0_MODE=tcp":                         {[]string{"PACER_0_RATE_LIMIT=1/s", "PACER_5_MAINTENANCE=true"}, nil},
		"PACER_0_RATE_LIMIT=10/s":                    {[]string{"PACER_0_RATE_LIMIT=11/s", "PACER_0_RATE_LIMIT=/api 1/s"}, []string{"PACER_0_RATE_LIMIT=9/s"}},
		"PACER_0_MAX_BODY=1MB":                       {[]string{"PACER_0_MAX_BODY=2MB"}, []string{"PACER_0_MAX_BODY=1kB"}},
		"PACER_0_MAINTENANCE=true":                   {[]string{"PACER_0_MAINTENANCE=false"}, nil},
		"HAPROXY_0_REDIRECT_TO_HTTPS=true":           {[]string{"HAPROXY_0_REDIRECT_TO_HTTPS=false"}, nil},
		"PACER_0_CLIENT_CA=staff.pem":                {[]string{"PACER_0_CLIENT_CA=", "PACER_0_CLIENT_CA=all.pem"}, nil},
		"PACER_0_REQUEST_HEADERS=X-Admin:":           {[]string{"PACER_0_REQUEST_HEADERS=", "PACER_0_REQUEST_HEADERS=X-Admin: yes"}, nil},
		"HAPROXY_0_BIND_ADDR=127.0.0.2":              {[]string{"HAPROXY_0_BIND_ADDR=*", "HAPROXY_0_BIND_ADDR=127.0.0.3"}, nil},
		"HAPROXY_0_SSL_CERT=a.pem":                   {[]string{"HAPROXY_0_SSL_CERT="}, nil},
		"HAPROXY_0_ENABLED=false":                    {[]string{"HAPROXY_0_ENABLED=true"}, nil},
		"HAPROXY_0_GROUP=internal":                   {[]string{"HAPROXY_0_GROUP=external"}, nil},
		"PACER_0_TLS=passthrough":                    {[]string{"PACER_0_TLS="}, nil},
		"PACER_0_TASK_CA=tasks.pem":                  {[]string{"PACER_0_TASK_CA=", "PACER_0_TASK_CA=all.pem"}, nil},
		"PACER_0_SEND_PROXY=v2":                      {[]string{"PACER_0_SEND_PROXY="}, []string{"PACER_0_SEND_PROXY=v1"}},
		"HAPROXY_AUTH=staff:ops:" + oneHash:          {[]string{auth + oneHash}, nil},
		"HAPROXY_0_BACKEND_HTTP_OPTIONS=" + denyPath: {[]string{"HAPROXY_0_BACKEND_HTTP_OPTIONS=", "HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH=/x"}, nil},
		"PACER_0_WEIGHT=2":                           {[]string{"PACER_0_WIEGHT=3"}, []string{"HAPROXY_0_VHOST=b.test", "HAPROXY_0_ENABLED=false", auth + oneHash}},
	} {
		server.Put(definedWith(defined))
		client.SetLabels(nil)
		asDefined := readApp(t, client, "/a")
		for _, label := range slices.Concat(overrides.refused, overrides.applied) {
			client.SetLabels(map[string]app.Overrides{"/a": overridesOf(label)})
			got := readApp(t, client, "/a")
			isIgnored := strings.Contains(codes(got.Problems), string(app.OverrideIgnored)) && slices.EqualFunc(got.Services, asDefined.Services, app.EqualServices)
			isApplied := slices.ContainsFunc(got.Labels, func(l app.Label) bool { return l.Override != "" })
			if wanted := slices.Contains(overrides.applied, label); isApplied != wanted || isIgnored == wanted {
				t.Errorf("%s over %s: applied %v, ignored %v, with the problems %v", label, defined, isApplied, isIgnored, got.Problems)
			}
		}
	}
}

const denyPath = "http-request deny if { path_beg /admin }"

func TestRelabellingGivesWhatAReadWould(t *testing.T) {
	choices := []string{
		"HAPROXY_GROUP=other", "HAPROXY_GROUP=external", "HAPROXY_DEPLOYMENT_GROUP=g", "PACER_SHARE=5", "PACER_CANARY_HEADER=A: b", "PACER_0_WEIGHT=7",
		"PACER_0_MAINTENANCE=true", "PACER_0_RATE_LIMIT=bad", "PACER_0_RATE_LIMIT=1/s", "HAPROXY_0_MODE=tcp", "HAPROXY_0_PORT=10005", "HAPROXY_0_STICKY=true",
		"PACER_0_MAXCONN=3", "HAPROXY_0_ENABLED=false", "HAPROXY_0_VHOST=", "PACER_0_PROBE=bad", "PACER_0_EJECT=false",
	}
	server := simulate(t, mt.Options{})
	client := connect(t, Config{URLs: server.URLs})
	exact := 0
	rapid.Check(t, func(r *rapid.T) {
		some := rapid.SliceOfN(rapid.SampledFrom(choices), 0, 3)
		defined := definedWith(some.Draw(r, "defined")...)
		defined.HealthChecks = []mt.HealthCheck{{Path: "/health"}}
		server.Delete("/a")
		server.Put(defined)
		readWith := func(labels app.Overrides) app.App {
			client.SetLabels(map[string]app.Overrides{"/a": labels})
			return app.Validate(readApp(t, client, "/a"))
		}
		first, next := readWith(overridesOf(some.Draw(r, "first")...)), overridesOf(some.Draw(r, "next")...)
		got, want := app.Validate(first.Labeller.Relabel(first, maps.Clone(next))), readWith(next)
		got.Unserved, got.Update = want.Unserved, want.Update // Only a read tells these.
		switch {
		case got.Unreadable && len(got.Services) != len(want.Services):
			r.Fatalf("got %+v\nwant %+v", got, want)
		case got.Unreadable:
		case !app.Equal(got, want):
			r.Fatalf("got %+v\nwant %+v", got, want)
		default:
			exact++
		}
	})
	if exact < 30 {
		t.Errorf("only %d changes needed no read", exact)
	}
}

func TestLabelsAreCheckedWithNoDefinition(t *testing.T) {
	for label, want := range map[string]string{
		"PACER_SHARE=25": "", "PACER_3_MAINTENANCE=true": "", "HAPROXY_GROUP=internal": "", "HAPROXY_0_PATH=/a": "", "PACER_CANARY_COOKIE=a=b": "",
		"PACER_SHARE=25%": "bad-label", "PACER_0_MAINTENANCE=ture": "bad-label", "PACER_CANARY_HEADER=X-Canary": "bad-label", "PACER_0_EJECT=maybe": "bad-label",
		"PACER_MAINTENANCE=true": "override-ignored", "HAPROXY_0_BACKEND_HEAD=backend x": "override-ignored", "PACER_5000_MAINTENANCE=true": "bad-label",
		"HAPROXY_DEPLOYMENT_GROUP=g": "", "PACER_SHARE=": "override-ignored", "HAPROXY_0_MODE=tcp": "", "HAPROXY_0_BACKEND_HEALTHCHECK_PORT_INDEX=1": "",
		"PACER_0_TLS=passthrough": "", "PACER_0_CORS_CREDENTIALS=true": "", "PACER_0_CHECK_HOST=a.test": "", "PACER_0_COOKIE=a": "", "PACER_0_TASK_NAME=a.test": "",
		"HAPROXY_DEPLOYMENT_NEW_INSTANCES=1": "", "HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH=/a": "", "HAPROXY_0_VHOST=": "", "HAPROXY_0_VHOST=a..b/": "bad-label",
		"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL=10.0.0.300": "bad-label", "PACER_0_MAX_BODY=big": "bad-label", "HAPROXY_0_PATH=-m reg (": "bad-label",
	} {
		got := slices.Compact(strings.Fields(codes(CheckLabels("/a", overridesOf(label)))))
		equal(t, label, strings.Join(got, " "), want)
	}
}
