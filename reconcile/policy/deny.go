package policy

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/route"
)

// Deny answers 403 by path and client, as a template's "http-request deny" does. Its table leads from a path to the
// name of a list, and from that name and an address, spelt as for [Allow], to a verdict.
var Deny = &Policy{
	Name:   "deny",
	Effect: "refuses some paths or clients",
	Stage:  StageAllowList,
	Needs:  NeedsHTTP,

	Restricts:      true,
	RefusesClients: true,

	Parse: denyTable,
	// Every path has a list, so one that is missing refuses.
	Rules: Rules{Request: plainPathACL("pacer_notes_denied_path") + clientACL("pacer_notes_client") + `
    acl pacer_has_list {{lookUp "txn.plain_path"}},set-var(txn.list) -m found
    acl pacer_has_list str(none),set-var(txn.list) -m found
    http-request deny if {{asked}} pacer_notes_denied_path pacer_has_list pacer_notes_client !{ {{lookUp "txn.list" "txn.client"}} -m str ` + passes + ` }`,
	},
	Tricks: plainPathTricks,
	Answer: func(s Setting, r Request) Answer {
		if isDenied, isPassed := verdictsAt(s, r.Path); isDenied && !isPassed {
			return Answer{403, "a template denies this path"}
		}
		return Answer{}
	},
	Describe: func(s Setting, r Request) string {
		if isDenied, isPassed := verdictsAt(s, r.Path); isDenied && isPassed {
			return "answers 403 to the clients that a template denies"
		}
		return ""
	},
	Examples: []Example{
		{Template: "http-request deny if { path_beg /admin }", Path: "//%61dmin/a", WantStatus: 403},
		{Template: "http-request deny if { path_beg /admin }", Path: "/;%2fa/admin", WantStatus: 403},
		{Template: "http-request deny if { path_beg /admin }", Path: "/admin;" + strings.Repeat("%", 7000), WantStatus: 403},
		{Template: "http-request deny if { path_beg /admin }", Path: "/a" + strings.Repeat("%20", 600), WantStatus: 200, WantPath: "/a" + strings.Repeat("%20", 600)},
		{Template: "http-request deny if { path /admin }", Path: "/admin/a", WantStatus: 200, WantPath: "/admin/a"},
		{Template: staffOnly, Path: "/admin", From: netip.MustParseAddr("127.0.0.11"), WantStatus: 200, WantPath: "/admin"},
		{Template: staffOnly, Path: "/admin", From: netip.MustParseAddr("127.0.0.12"), WantStatus: 403},
		{Template: staffOnly, Path: "/a/../admin", From: netip.MustParseAddr("127.0.0.12"), WantStatus: 403},
		{Template: staffOnly, Path: "/", From: netip.MustParseAddr("127.0.0.12"), WantStatus: 200, WantPath: "/"},
		{Template: "http-request deny if { src 127.0.0.12 }", Path: "/", From: netip.MustParseAddr("127.0.0.12"), WantStatus: 403},
	},
}

const staffOnly = "acl staff src 127.0.0.8/30\nhttp-request deny if { path_beg /admin } !staff"

// The verdicts.
const (
	passes = "pass"
	denies = "deny"
)

// Denial refuses the requests that meet all of its terms.
type Denial struct {
	// Path is a prefix, unless IsExact is set.
	Path    string
	IsExact bool
	// The client must be in each list of In, and in none of NotIn.
	In, NotIn [][]netip.Prefix
}

// denial is a [Denial] in the table's spelling.
type denial struct {
	key       string
	in, notIn []Setting
}

// refuses takes a prefix of an address that is in no longer member of the lists.
func (d denial) refuses(client string) bool {
	takes := func(list Setting) bool { return list.Takes(client) }
	lacks := func(list Setting) bool { return !list.Takes(client) }
	return !slices.ContainsFunc(d.in, lacks) && !slices.ContainsFunc(d.notIn, takes)
}

// maxDenyEntries bounds the table, which has each range once for every path that it applies to.
const maxDenyEntries = 10_000

var errTooManyDenials = errors.New("deny fewer paths or ranges")

func denyTable(_ string, port Port) (Setting, error) {
	all, keys := make([]denial, len(port.Denials)), []string{anyPath, "/"}
	for i, d := range port.Denials {
		key, err := parsePlainPrefix(d.Path)
		if err != nil {
			return Setting{}, err
		}
		if *port.Items += len(slices.Concat(d.In...)) + len(slices.Concat(d.NotIn...)); *port.Items > maxDenyEntries {
			return Setting{}, errTooManyDenials
		}
		if d.IsExact {
			key += route.PathEnd
		}
		all[i], keys = denial{key, listsOf(d.In), listsOf(d.NotIn)}, append(keys, key)
	}
	values := map[string]string{}
	for _, key := range SetOf(keys) {
		applying := slices.DeleteFunc(slices.Clone(all), func(d denial) bool { return key != anyPath && !strings.HasPrefix(key, d.key) })
		clients := []string{""}
		for _, d := range applying {
			for _, list := range slices.Concat(d.in, d.notIn) {
				clients = append(clients, list.Members...)
			}
		}
		clients = SetOf(clients)
		if *port.Items += len(clients); *port.Items > maxDenyEntries {
			return Setting{}, errTooManyDenials
		}
		// A list is named by its path, so a request that meets a switch of tables finds no other path's list.
		name := "@" + key + "|"
		values[key] = name
		for _, client := range clients {
			values[name+client] = passes
			if slices.ContainsFunc(applying, func(d denial) bool { return d.refuses(client) }) {
				values[name+client] = denies
			}
		}
	}
	return Setting{Members: tableOf(values)}, nil
}

func listsOf(ranges [][]netip.Prefix) (lists []Setting) {
	for _, list := range ranges {
		lists = append(lists, AllowList(list...))
	}
	return lists
}

// verdictsAt reports whether a path is denied to any client, and open to any.
func verdictsAt(s Setting, path string) (isDenied, isPassed bool) {
	name := s.LookUp(plainPath(path))
	for _, member := range s.Members {
		if name != "" && strings.HasPrefix(member, name) {
			isDenied, isPassed = isDenied || strings.HasSuffix(member, denies), isPassed || strings.HasSuffix(member, passes)
		}
	}
	return isDenied, isPassed
}
