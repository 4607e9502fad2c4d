package policy

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/pacer/pacer/reconcile/regex"
)

// BalanceKey names the part of a request by which its task is chosen. The rules put that into a variable, and the
// service's profile hashes it. The value is "path", "pathq", "header/NAME" or "parameter/NAME".
var BalanceKey = &Policy{
	Name:   "balance-key",
	Effect: "sends requests that have the same key to the same task",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	Parse: parseBalanceKey,
	// No sample takes its name from a variable. So the name goes in front of all the headers, or of the query, and a
	// back-reference finds it there.
	Rules: Rules{Request: `
    acl pacer_notes_key_name var(txn.keyed_by),field(2,/),set-var(txn.key_name) -m found
    acl pacer_notes_headers req.hdrs,set-var(req.keys) -m found
    acl pacer_notes_query query,set-var(req.keys) -m found
    http-request set-var(txn.balance_key) path if {{asked}} { {{value}},set-var(txn.keyed_by) -m str path }
    http-request set-var(txn.balance_key) pathq if { var(txn.keyed_by) -m str pathq }
    http-request set-var(txn.balance_key,ifnotempty) 'var(txn.key_name),concat(:,req.keys),{{trick "named-header"}}' if { var(txn.keyed_by) -m beg header } pacer_notes_key_name pacer_notes_headers
    http-request set-var(txn.balance_key,ifnotempty) 'var(txn.key_name),concat(&,req.keys),{{trick "named-parameter"}}' if { var(txn.keyed_by) -m beg parameter } pacer_notes_key_name pacer_notes_query`,
	},
	Tricks: []regex.Trick{{
		Name:     "named-header",
		Steps:    []regex.Step{{Pattern: `(?s)^([^:]*):(?:(?:.*?\x0a)??\1: *([^\x0d]*))?.*`, Replacement: `\2`, Flags: "i"}},
		Examples: map[string]string{"x-user:X-User: ann": "ann", "x-user:x-users: ann": "", "user:x-user: ann": ""},
	}, {
		Name:     "named-parameter",
		Steps:    []regex.Step{{Pattern: `^([^&]*)(?:.*?[&;]\1=([^&;]*))?.*`, Replacement: `\2`}},
		Examples: map[string]string{"id&id=7&id=8": "7", "id&a=1&uid=2&id=7&b": "7", "id&uid=2": ""},
	}},
	Describe: func(s Setting, _ Request) string {
		kind, name, _ := strings.Cut(s.Value, "/")
		key := cmp.Or(map[string]string{"path": "its path", "pathq": "its path and query"}[kind], "the "+kind+" "+name)
		return "chooses the task by " + key
	},
	Examples: []Example{
		{Value: "hdr(X-User)", Template: "balance hdr(X-User)", Path: "/", WantStatus: 200, WantPath: "/"},
	},
}

var (
	byHeader    = regexp.MustCompile(`^(?i:hdr) ?\( ?([\w.-]{1,128}) ?\)$`)
	byParameter = regexp.MustCompile(`^(?i:url_param) ([\w.\[\]%-]{1,128})$`)
)

// parseBalanceKey reads the arguments of HAProxy's "balance".
func parseBalanceKey(text string, _ Port) (Setting, error) {
	text = strings.Join(strings.Fields(text), " ")
	switch strings.ToLower(text) {
	case "uri", "uri path-only":
		return Setting{Value: "path"}, nil
	case "uri whole", "uri whole path-only", "uri path-only whole":
		return Setting{Value: "pathq"}, nil
	}
	if found := byHeader.FindStringSubmatch(text); found != nil {
		return Setting{Value: "header/" + strings.ToLower(found[1])}, nil
	}
	if found := byParameter.FindStringSubmatch(text); found != nil {
		return Setting{Value: "parameter/" + found[1]}, nil
	}
	return Setting{}, NeedsBackend("is not roundrobin, leastconn, source, uri, hdr(NAME) or url_param NAME")
}
