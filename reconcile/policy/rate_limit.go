package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/route"
)

// RateLimit answers 429 to a client that asks too often. It is a table from path prefixes to rates, and a request
// counts towards the longest alone. An IPv6 client is its /64, all of which one machine can use.
var RateLimit = &Policy{
	Name:   "rate-limit",
	Label:  "PACER_{n}_RATE_LIMIT",
	Effect: "limits each client's requests",
	Stage:  StageLimits,
	Needs:  NeedsHTTP,

	Restricts: true,

	Parse: parseRateLimits,
	Includes: func(own, other Setting) bool {
		return !slices.ContainsFunc(slices.Concat(own.Members, other.Members), func(member string) bool {
			path, _, _ := strings.Cut(member, " ")
			return rateAt(own, path).perMinute() > rateAt(other, path).perMinute()
		})
	},
	// Only admitted requests count, so a client that keeps asking still gets its rate. Each counts twice, as
	// HAProxy would keep a count of one for a whole further period. Operators' own rules usually have the first two counters.
	Rules: Rules{
		Sections: `
backend pacer-rates-by-second from pacer-base
    stick-table type binary len 16 size 256k expire 2s store gpc0,gpc0_rate(1s)

backend pacer-rates-by-minute from pacer-base
    stick-table type binary len 16 size 256k expire 2m store gpc0,gpc0_rate(1m)`,
		Request: plainPathACL("pacer_notes_rate_path") + `
    acl pacer_has_rate_by_second {{lookUp "txn.plain_path"}},set-var(txn.rate) -m beg s
    http-request track-sc2 ` + rateKey + ` table pacer-rates-by-second if {{asked}} pacer_notes_rate_path pacer_has_rate_by_second
    http-request track-sc2 ` + rateKey + ` table pacer-rates-by-minute if { var(txn.rate) -m beg m }
    http-request allow if { var(txn.rate),field(2,|),mul(2),set-var(txn.most) -m found } { sc2_gpc0_rate,sub(txn.most) ge 0 } {{answer}}
    http-request sc-inc-gpc0(2) if { var(txn.rate) -m found } { sc2_inc_gpc0 gt 0 }`,
		Answer: `
    http-request return status 429 content-type text/plain string "Too many requests.\n" hdr Retry-After %[var(txn.rate),field(3,|)]`,
	},
	Tricks: plainPathTricks,
	Describe: func(s Setting, r Request) string {
		limit := rateAt(s, plainPath(r.Path))
		if limit.count == 0 {
			return ""
		}
		return fmt.Sprintf("answers 429 to a client that makes over %d requests a %s under %s", limit.count, periodNames[limit.period], limit.path)
	},
	Examples: []Example{
		{Value: "2/m", After: []string{"/a"}, Path: "/b", WantStatus: 200, WantPath: "/b"},
		{Value: "3/m", After: []string{"/a", "/b", "/c"}, Path: "/d", WantStatus: 429, WantHeader: "Retry-After: 60"},
		{Value: "/login 4/m", After: []string{"/LOGIN", "//login", "/%6cogin;a", "/a/../login"}, Path: "/./login?b", WantStatus: 429},
		{Value: "/in 1/m || 100/s", After: []string{"/in"}, Path: "/in;" + strings.Repeat("%", 7000), WantStatus: 429},
		{Value: "/login 1/m || 100/s", After: []string{"/login"}, Path: "/other", WantStatus: 200, WantPath: "/other"},
	},
}

const rateKey = `src,ipmask(32,64),concat(/,txn.service),concat(/,txn.rate),sha1`

// rate is a value of the table. It is zero for no limit.
type rate struct {
	count int
	// period is "s" or "m".
	period, path string
}

var (
	periods     = map[string]time.Duration{"s": time.Second, "m": time.Minute}
	periodNames = map[string]string{"s": "second", "m": "minute"}
)

// String is as in "m|5|60|/login". The third field is the seconds after which a refused client is sure to get in.
func (r rate) String() string {
	return fmt.Sprintf("%s|%d|%.0f|%s", r.period, r.count, periods[r.period].Seconds(), r.path)
}

func rateAt(s Setting, plainPath string) (r rate) {
	if fields := strings.Split(s.LookUp(plainPath), "|"); len(fields) == 4 {
		r.period, r.path = fields[0], fields[3]
		r.count, _ = strconv.Atoi(fields[1])
	}
	return r
}

func (r rate) perMinute() int {
	if periods[r.period] == 0 {
		return 60*maxRate + 1
	}
	return r.count * int(time.Minute/periods[r.period])
}

const maxRate = 1_000_000

var rateItem = regexp.MustCompile(`(?i)^(?:(/\S*)\s+)?([0-9]{1,9})\s*r?/\s*(?:(s)(?:ec|econd)?|(m)(?:in|inute)?)$`)

func parseRateLimits(text string, port Port) (Setting, error) {
	items, err := takeItems(text, port)
	if err != nil {
		return Setting{}, err
	}
	if len(items) == 0 || IsFalse(text) {
		return Setting{}, ErrOff
	}
	rates, values := map[string]rate{}, map[string]string{}
	for _, item := range items {
		r, err := parseRate(item)
		if _, isRepeated := rates[r.path]; err == nil && isRepeated {
			err = errors.New("its path has a rate already, so remove one of the two")
		}
		if err != nil {
			return Setting{}, fmt.Errorf("%.60q: %w", item, err)
		}
		rates[r.path], values[r.path] = r, r.String()
	}
	for _, path := range slices.Sorted(maps.Keys(rates)) {
		for _, alias := range aliasesOf(path, port.StrippedPrefix) {
			values[alias] = cmp.Or(values[alias], values[path])
		}
	}
	strictest := slices.MinFunc(slices.Collect(maps.Values(rates)), func(a, b rate) int {
		return cmp.Or(cmp.Compare(a.perMinute(), b.perMinute()), cmp.Compare(a.path, b.path))
	})
	values[anyPath] = strictest.String()
	return Setting{Members: tableOf(values)}, nil
}

// aliasesOf returns the paths that come to the same for the task, once a prefix has been stripped.
func aliasesOf(path, stripped string) []string {
	if _, err := parsePlainPrefix(stripped); err != nil || len(stripped)+len(path) > route.MaxText {
		return nil
	}
	rest := strings.TrimPrefix(strings.TrimPrefix(path, stripped), "/")
	if rest == "" {
		return nil
	}
	return []string{"/" + rest, stripped + rest, strings.TrimSuffix(stripped, "/") + "/" + rest}
}

func parseRate(item string) (r rate, err error) {
	parts := rateItem.FindStringSubmatch(item)
	if parts != nil {
		r.count, _ = strconv.Atoi(parts[2])
	}
	if r.count < 1 || r.count > maxRate {
		return r, fmt.Errorf(`write a rate such as "100/s" or "/login 5/m", of 1 to %d requests, and separate several by "||"`, maxRate)
	}
	r.period = strings.ToLower(parts[3] + parts[4])
	r.path, err = parsePlainPrefix(cmp.Or(parts[1], "/"))
	return r, err
}
