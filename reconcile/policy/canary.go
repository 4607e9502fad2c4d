package policy

import (
	"errors"
	"regexp"
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
)

// Canary sends a request that has a canary's header or cookie to that canary's direct service. It comes after
// every access rule of the group's own service, and does nothing while the canary has no server up.
//
// Its labels are for a whole app. A service's setting joins those of its group's apps: see [Setting.WithCanary].
var Canary = &Policy{
	Name:         "canary",
	Label:        "PACER_CANARY_HEADER",
	Effect:       "sends the requests that have this header to the app, whatever its share",
	SecondLabel:  "PACER_CANARY_COOKIE",
	SecondEffect: "sends the requests that have this cookie to the app, whatever its share",
	Stage:        StageRewriting,
	Needs:        NeedsHTTP,

	Parse: parseChoices,
	// No sample takes its name from a variable. So the choices go in front of all the headers, and a back-reference
	// finds one there. A backend with no owner is an operator's, whose rules no request may go round.
	Rules: Rules{Request: `
    acl pacer_finds_canary '{{value}},ub64dec,concat(,req.canary_headers),{{trick "chosen-canary"}},set-var(txn.canary)' -m found
    http-request set-var(txn.backend) var(txn.canary_backend) if {{asked}} { var(txn.owner) -m found } { req.hdrs,set-var(req.canary_headers) -m found } pacer_finds_canary {{canServe "txn.canary" "txn.canary_backend"}}`,
	},
	Tricks: []regex.Trick{{
		Name: "chosen-canary",
		Steps: []regex.Step{{
			Pattern:     `(?s)^(?:(?:[^@]*?;)??([^;|@]+)[|]([^;@]+);[^@]*@(?:.*?\x0a)??(?:cookie: (?:[^\x0d]*?; *)??)?\2 *(?:;|\x0d|$))?.*`,
			Replacement: `\1`, Flags: "i",
		}},
		Examples: map[string]string{
			"a_1|x-v: 1;b_1|x-v: 2;@X-V: 2": "b_1", "a_1|x-v: 1;@x-v: 12": "", "a_1|x-v: 1;@xx-v: 1": "",
			"a_1|v=1;@cookie: u=2; v=1; w=3": "a_1", "a_1|v=1;@cookie: uv=1": "", "a_1|v=1;@other: v=1": "", "a_1|v=1;@cookie: b_1|u=1;@cookie: u=1": "",
		},
	}},
	Describe: func(s Setting, _ Request) string {
		var effects []string
		for item := range strings.SplitSeq(strings.TrimSuffix(decode(s.Value), ";"+endOfChoices), ";") {
			service, choice, _ := strings.Cut(item, "|")
			kind := "cookie"
			if strings.Contains(choice, ": ") {
				kind = "header"
			}
			effects = append(effects, "with the "+kind+` "`+choice+`" to `+service)
		}
		return "sends a request " + someOf(effects)
	},
	Examples: []Example{
		{IsCanary: true, Value: "X-Canary: yes", Path: "/", Sends: []string{"A: 1", "x-canary: YES", "B: 2"}, WantStatus: 200, WantPath: "/"},
		{IsCanary: true, Value: "X-Canary: yes", Path: "/", Sends: []string{"X-Canary: yes please"}, WantStatus: StableStatus},
		{IsCanary: true, Value: "X-Canary: yes", Second: "beta=1", Path: "/", Sends: []string{"Cookie: a=1; beta=1", "Cookie: b=2"}, WantStatus: 200, WantPath: "/"},
		{IsCanary: true, Second: "beta=1", Path: "/", Sends: []string{"Cookie: a=1", "Referer: beta=1"}, WantStatus: StableStatus},
	},
}

const (
	endOfChoices = "@"
	// maxChoiceBytes is what fits in a value, in base64.
	maxChoiceBytes = maxValue*3/4 - len(endOfChoices)
)

// WithCanary returns a group's setting of [Canary] with one app's added, which leads to a service. It reports whether
// there is room for that.
func (s Setting) WithCanary(service string, own Setting) (Setting, bool) {
	list := strings.TrimSuffix(decode(s.Value), endOfChoices)
	for choice := range strings.SplitSeq(decode(own.Value), ";") {
		list += service + "|" + choice + ";"
	}
	if len(list) > maxChoiceBytes {
		return s, false
	}
	return Setting{Value: encode(list + endOfChoices)}, true
}

// parseChoices returns one app's setting, which has its header and its cookie as a request spells them.
func parseChoices(text string, port Port) (Setting, error) {
	header, err := parseChoice(text, ": ", `write a header like "X-Canary: yes"`)
	if err != nil {
		return Setting{}, err
	}
	cookie, err := parseChoice(port.Second, "=", `write a cookie like "canary=yes"`)
	if err != nil {
		return Setting{}, InSecondLabel{err}
	}
	return Setting{Value: encode(strings.Trim(header+";"+cookie, ";"))}, nil
}

var choiceValue = regexp.MustCompile(`^[\w.~+/=:-]{1,128}$`)

func parseChoice(text, separator, advice string) (string, error) {
	if text == "" {
		return "", nil
	}
	name, value, _ := strings.Cut(text, strings.TrimSpace(separator))
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	if !cookieName.MatchString(name) || !choiceValue.MatchString(value) {
		return "", errors.New(advice + ", whose value is one word of letters, digits and . _ - ~ + / = :")
	}
	return name + separator + value, nil
}
