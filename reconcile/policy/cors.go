package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
	"github.com/pacer/pacer/reconcile/route"
)

// CORS lets pages of other origins read the service's responses. It is a table from origins to what they may do.
// HAProxy answers preflights itself, before it asks for a password, as a browser sends none with them.
var CORS = &Policy{
	Name:         "cors",
	Label:        "PACER_{n}_CORS_ORIGINS",
	Effect:       "lets pages of these origins read responses",
	SecondLabel:  "PACER_{n}_CORS_CREDENTIALS",
	SecondEffect: "lets those pages send cookies and passwords",
	Stage:        StagePreflight,
	Needs:        NeedsHTTP,

	Parse: parseCORS,
	// The ACL's middle line never holds: it turns the key into the wildcard's, for the last line.
	// The task's own verdict on an origin is dropped, or the list would decide nothing.
	Rules: Rules{
		Note: `
    acl pacer_notes_origin req.fhdr(origin),set-var(txn.cors_origin),lower,concat(` + route.PathEnd + `),set-var(txn.cors_key) -m found
    acl pacer_allows_origin {{lookUp "txn.cors_key"}},set-var(txn.cors) -m found
    acl pacer_allows_origin 'var(txn.cors_key),{{trick "any-subdomain"}},set-var(txn.cors_key)' -m len 0
    acl pacer_allows_origin {{lookUp "txn.cors_key"}},set-var(txn.cors) -m found
    http-request set-var(txn.cors_origin) str(*) if {{asked}} pacer_notes_origin pacer_allows_origin { var(txn.cors) -m str ` + forAnyone + ` }`,
		Request: `
    http-request allow if { var(txn.cors_origin) -m found } METH_OPTIONS { req.fhdr(access-control-request-method) -m found } {{answer}}`,
		Answer: `
    http-request return status 204 hdr Access-Control-Allow-Methods %[req.fhdr(access-control-request-method)] hdr Access-Control-Allow-Headers %[req.fhdr(access-control-request-headers)] hdr Access-Control-Max-Age 600 hdr Vary "Access-Control-Request-Method, Access-Control-Request-Headers"`,
		Response: `
    http-after-response del-header access-control-allow-(origin|credentials) -m reg if {{asked}}
    http-after-response add-header Vary Origin if {{asked}}
    http-after-response add-header Access-Control-Allow-Origin %[var(txn.cors_origin)] if { var(txn.cors) -m found }
    http-after-response add-header Access-Control-Allow-Credentials true if { var(txn.cors) -m str ` + withCredentials + ` }`,
	},
	Tricks: []regex.Trick{{
		Name:     "any-subdomain",
		Steps:    []regex.Step{{Pattern: `://[a-z0-9_-]+[.]`, Replacement: "://" + route.WildcardKey + "."}},
		Examples: map[string]string{"https://a.b.test": "https://~.b.test", "https://a/.b.test": "https://a/.b.test"},
	}},
	Describe: describeCORS,
	Examples: []Example{
		{Value: "https://a.test", Path: "/", Sends: []string{"Origin: https://a.test"}, TaskSends: "Access-Control-Allow-Origin: *",
			WantStatus: 200, WantPath: "/", WantHeader: "Access-Control-Allow-Origin: https://a.test"},
		{Value: "https://a.test", Path: "/", Sends: []string{"Origin: https://a.test.b.test"}, TaskSends: "Access-Control-Allow-Origin: *",
			WantStatus: 200, WantPath: "/", WantHeader: "Access-Control-Allow-Origin: "},
		{Value: "*", Path: "/", Sends: []string{"Origin: null"}, WantStatus: 200, WantPath: "/", WantHeader: "Access-Control-Allow-Origin: *"},
		{Value: "https://*.a.test", Second: "true", Path: "/", Sends: []string{"Origin: https://b.a.test"},
			WantStatus: 200, WantPath: "/", WantHeader: "Access-Control-Allow-Credentials: true"},
		{Value: "https://*.a.test", Path: "/", Sends: []string{"Origin: https://ba.test"}, WantStatus: 200, WantPath: "/", WantHeader: "Access-Control-Allow-Origin: "},
		{Value: "https://a.test", Method: "OPTIONS", Path: "/", WantStatus: 204, WantHeader: "Access-Control-Allow-Headers: x-a,x-b",
			Sends: []string{"Origin: https://a.test", "Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: x-a,x-b"}},
		{Value: "https://a.test", Method: "OPTIONS", Path: "/", Sends: []string{"Origin: https://a.test"}, WantStatus: 200, WantPath: "/", WantHeader: "Vary: Origin"},
	},
}

// The values of the table.
const (
	forAnyone          = "any"
	withCredentials    = "credentials"
	withoutCredentials = "plain"
)

func parseCORS(text string, port Port) (Setting, error) {
	hasCredentials, err := ParseBool(port.Second)
	switch {
	case err != nil:
		return Setting{}, InSecondLabel{err}
	case text == "" && hasCredentials:
		return Setting{}, InSecondLabel{errors.New("list the origins in PACER_{n}_CORS_ORIGINS")}
	}
	// No origin holds a comma or a space, and other tools separate by those.
	origins, err := takeItems(strings.NewReplacer(",", "\n", " ", "\n", "\t", "\n").Replace(text), port)
	switch {
	case err != nil:
		return Setting{}, err
	case len(origins) == 0:
		return Setting{}, ErrOff
	case slices.Contains(origins, "*") && hasCredentials:
		return Setting{}, errors.New("with credentials, every site could act as its visitor: list the origins in place of *")
	case slices.Contains(origins, "*"):
		return Setting{Members: tableOf(map[string]string{"": forAnyone})}, nil
	}
	values := map[string]string{}
	for _, origin := range origins {
		key, isValid := originKey(origin)
		if !isValid {
			return Setting{}, fmt.Errorf("%.60q is not an origin: write one like https://app.example.com or https://*.example.com, with no path", origin)
		}
		values[key] = withoutCredentials
		if hasCredentials {
			values[key] = withCredentials
		}
	}
	return Setting{Members: tableOf(values)}, nil
}

var (
	originPattern = regexp.MustCompile(`^([a-z][a-z0-9+.-]{0,31})://((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?$`)
	usualPorts    = map[string]string{"http": ":80", "https": ":443"}
)

// originKey spells an origin as a browser does, which leaves out the scheme's own port.
func originKey(origin string) (key string, isValid bool) {
	parts := originPattern.FindStringSubmatch(strings.ToLower(origin))
	if parts == nil || len(parts[2]) > route.MaxHost {
		return "", false
	}
	scheme, host, port := parts[1], parts[2], parts[3]
	if port == usualPorts[scheme] {
		port = ""
	}
	return scheme + "://" + strings.Replace(host, "*", route.WildcardKey, 1) + port + route.PathEnd, true
}

func describeCORS(s Setting, _ Request) string {
	var origins []string
	var right string
	asWritten := strings.NewReplacer(route.WildcardKey, "*", route.PathEnd, "")
	for _, member := range s.Members {
		var key string
		key, right, _ = strings.Cut(member, " ")
		origins = append(origins, asWritten.Replace(key))
	}
	switch right {
	case forAnyone:
		return "answers preflights, and lets pages of any origin read the response"
	case withCredentials:
		return "answers preflights, and lets pages of " + someOf(origins) + " send credentials and read the response"
	default:
		return "answers preflights, and lets pages of " + someOf(origins) + " read the response"
	}
}
