package policy

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// RequestHeaders sets and deletes headers of a request. It is an access rule, since an app may trust a header that
// HAProxy sets, and that may be a secret.
var RequestHeaders = &Policy{
	Name:   "request-headers",
	Label:  "PACER_{n}_REQUEST_HEADERS",
	Effect: "sets and deletes headers of requests",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	IsSecret:  true,
	Restricts: true,

	Parse: func(text string, port Port) (Setting, error) {
		edits, err := parseHeaderEdits(text)
		if err != nil {
			return Setting{}, err
		}
		return EditRequests(slices.Concat(port.RequestEdits, edits))
	},
	Includes:     editsSameHeaders(func(string) bool { return true }),
	Rules:        Rules{Request: headerRules("http-request", "req", "return status 503")},
	Requires:     canEditHeaders,
	ThreadScript: headersScript,
	Describe:     describeEdits("request"),
	Examples: []Example{
		{Value: "X-Tier: web || X-Debug:", Path: "/", Sends: []string{"x-tier: forged", "X-Tier: again"}, WantStatus: 200, WantPath: "/", WantTaskHeader: "X-Tier: web"},
		{Value: "X-Tier: web\r\nX-Debug:", Path: "/", Sends: []string{"X-Debug: 1"}, WantStatus: 200, WantPath: "/", WantTaskHeader: "X-Debug: "},
		{Value: "+Via: 1.1 edge", Path: "/", Sends: []string{"Via: 1.1 home"}, WantStatus: 200, WantPath: "/", WantTaskHeader: "Via: 1.1 home, 1.1 edge"},
		{Value: "X-Forwarded-Port:", Path: "/", WantStatus: 200, WantPath: "/", WantTaskHeader: "X-Forwarded-Port: "},
		{Template: `reqadd X-Forwarded-Proto:\ https`, Path: "/", WantStatus: 200, WantPath: "/", WantTaskHeader: "X-Forwarded-Proto: https"},
	},
}

// ResponseHeaders sets and deletes headers of a response. It is an access rule if one of them [IsProtectiveHeader].
var ResponseHeaders = &Policy{
	Name:   "response-headers",
	Label:  "PACER_{n}_RESPONSE_HEADERS",
	Effect: "sets and deletes headers of responses",
	Stage:  StageRewriting,
	Needs:  NeedsHTTP,

	Parse: func(text string, port Port) (setting Setting, err error) {
		edits, err := parseHeaderEdits(text)
		if err == nil {
			setting, err = editResponses(slices.Concat(port.ResponseEdits, edits))
		}
		if err != nil {
			return Setting{Protects: IsProtectiveHeader(text)}, err
		}
		return setting, nil
	},
	Includes: editsSameHeaders(IsProtectiveHeader),
	Rules:    Rules{Response: headerRules("http-after-response", "res", "set-status 502")},
	Requires: canEditHeaders,
	Describe: describeEdits("response"),
	Examples: []Example{
		{Value: `X-Text: a; "b" %[src] # \ é`, Path: "/", TaskSends: "X-Text: old", WantStatus: 200, WantPath: "/", WantHeader: `X-Text: a; "b" %[src] # \ é`},
		{Value: "X-Long: " + strings.Repeat("x", 2400), Path: "/", WantStatus: 200, WantPath: "/", WantHeader: "X-Long: " + strings.Repeat("x", 2400)},
		{Value: "server:", Path: "/", TaskSends: "Server: old", WantStatus: 200, WantPath: "/", WantHeader: "Server: "},
		{Template: "rspadd X-Frame-Options:\\ DENY\nhttp-request deny if { path /a }", Path: "/a", WantStatus: 403, WantHeader: "X-Frame-Options: DENY"},
	},
}

//go:embed headers.lua
var headersScript string

// Before 3.4, no rule takes a header's name from a map.
const canEditHeaders = "version_atleast(3.4) || feature(LUA)"

// headerRules takes a rule set, the script's word for its direction, and what to do if the script fails. The script
// is a sample and not an action, as 2.6 runs no Lua action on HAProxy's own answers.
func headerRules(ruleSet, direction, refusal string) string {
	return strings.NewReplacer("RULE", ruleSet, "DIR", direction, "REFUSE", refusal).Replace(`
    acl pacer_notes_DIR_edits {{value}},set-var(txn.DIR_edits) -m found
.if version_atleast(3.4)
    RULE del-headers-bin var(txn.DIR_edits),field(1,.),ub64dec if {{asked}} pacer_notes_DIR_edits
    RULE add-headers-bin var(txn.DIR_edits),field(2,.),ub64dec if { var(txn.DIR_edits) -m found }
.else
    RULE set-var(txn.DIR_edited) lua.pacer_edit_DIR if {{asked}} pacer_notes_DIR_edits
    RULE REFUSE if { var(txn.DIR_edits) -m found } !{ var(txn.DIR_edited) -m str done }
.endif`)
}

// HeaderEdit is one change to a header. With no value, it deletes the header.
type HeaderEdit struct {
	Name, Value string
	// Adds keeps the values that the header has.
	Adds bool
}

const (
	maxEdits = 32
	// MaxHeaderBytes bounds the names and values of one direction. HAProxy keeps room for them in every buffer.
	MaxHeaderBytes = 3000
)

// parseHeaderEdits quotes nothing in its errors, as a value may be a secret.
func parseHeaderEdits(text string) (edits []HeaderEdit, err error) {
	items, err := splitItems(text, maxEdits)
	if err != nil {
		return nil, err
	}
	isSet := map[string]bool{}
	for i, item := range items {
		name, value, hasColon := strings.Cut(item, ":")
		if !hasColon {
			return nil, fmt.Errorf(`item %d has no colon: write "Name: value", or "Name:" to delete a header`, i+1)
		}
		name, adds := strings.CutPrefix(strings.TrimSpace(name), "+")
		edit := HeaderEdit{name, strings.TrimSpace(value), adds || isSet[strings.ToLower(name)]}
		switch err := edit.Check(); {
		case err != nil:
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		case adds && edit.Value == "":
			return nil, fmt.Errorf(`item %d adds no value: give one, or take off its "+" to delete the header`, i+1)
		case secondHeader.MatchString(edit.Value):
			return nil, fmt.Errorf(`item %d seems to hold a second header: separate them by "||" or a line break`, i+1)
		}
		edits, isSet[strings.ToLower(name)] = append(edits, edit), true
	}
	return edits, nil
}

var (
	headerName = regexp.MustCompile("^[A-Za-z0-9][A-Za-z0-9!#$%&'*+.^_`|~-]{0,127}$")
	// secondHeader follows a separator that was mistyped.
	secondHeader = regexp.MustCompile(`(\||\\n)\s*[A-Za-z][A-Za-z-]*:(\s|$)`)
	// framingHeaders tell where a message ends, so a wrong one would mix up two clients' requests.
	framingHeaders = strings.Fields("connection content-length keep-alive proxy-connection te trailer transfer-encoding upgrade")
	protective     = regexp.MustCompile(`(?i)x-frame-options|content-security-policy|strict-transport-security|x-content-type-options|x-xss-protection|` +
		`referrer-policy|permissions-policy|feature-policy|cross-origin-|x-permitted-cross-domain-policies|x-download-options`)
)

// IsProtectiveHeader reports whether a text names a response header by which browsers protect their users.
func IsProtectiveHeader(text string) bool { return protective.MatchString(text) }

// Check reports why an edit cannot be made, in either direction.
func (e HeaderEdit) Check() error {
	switch {
	case !headerName.MatchString(e.Name):
		return errors.New("begin it with a name such as X-Frame-Options, and keep each value on one line")
	case slices.Contains(framingHeaders, strings.ToLower(e.Name)):
		return fmt.Errorf("only HAProxy may change %s, so remove it", e.Name)
	case strings.ContainsFunc(e.Value, isControl):
		return fmt.Errorf("take the control characters out of the value of %s", e.Name)
	}
	return nil
}

// EditRequests returns the setting of [RequestHeaders] for some edits, which apply in order.
func EditRequests(edits []HeaderEdit) (Setting, error) {
	edits = slices.Clone(edits)
	for i, e := range edits {
		switch strings.ToLower(e.Name) {
		case "x-forwarded-for":
			return Setting{}, errors.New("HAProxy always sends the client's address in X-Forwarded-For, so remove it")
		case "host":
			if e.Value == "" || strings.ContainsAny(e.Value, " \t,/@") {
				return Setting{}, errors.New("give Host one name, such as shop.example.com")
			}
			edits[i].Adds = false
		case "x-forwarded-proto", "x-forwarded-port": // HAProxy has set these already.
			edits[i].Adds = false
		}
	}
	return encodeEdits(edits)
}

func editResponses(edits []HeaderEdit) (Setting, error) {
	setting, err := encodeEdits(edits)
	setting.Protects = slices.ContainsFunc(edits, func(e HeaderEdit) bool { return IsProtectiveHeader(e.Name) })
	return setting, err
}

// encodeEdits turns any edits into names to delete, and then headers to add. They share one entry, so they change at
// once. Each half is as HAProxy's "del-headers-bin" or "add-headers-bin" takes it.
func encodeEdits(edits []HeaderEdit) (Setting, error) {
	var deleted []string
	var added []HeaderEdit
	size := 0
	for _, e := range edits {
		if err := e.Check(); err != nil {
			return Setting{}, err
		}
		size += len(e.Name) + len(e.Value)
		if !e.Adds || e.Value == "" {
			deleted = append(deleted, e.Name)
			added = slices.DeleteFunc(added, func(other HeaderEdit) bool { return strings.EqualFold(other.Name, e.Name) })
		}
		if e.Value != "" {
			added = append(added, e)
		}
	}
	switch {
	case len(edits) == 0:
		return Setting{}, ErrOff
	case len(edits) > maxEdits || size > MaxHeaderBytes:
		return Setting{}, fmt.Errorf("list at most %d headers, of %d bytes in all", maxEdits, MaxHeaderBytes)
	}
	var headers []string
	for _, e := range added {
		headers = append(headers, e.Name, e.Value)
	}
	return Setting{Value: encode(pack(deleted)+"\x00") + "." + encode(pack(headers)+"\x00\x00")}, nil
}

// pack puts its length before each text, as HAProxy's variable-length integer.
func pack(texts []string) string {
	var packed []byte
	for _, text := range texts {
		length := len(text)
		if length >= 240 {
			packed, length = append(packed, byte(length)|240), (length-240)>>4
			for length >= 128 {
				packed, length = append(packed, byte(length)|128), (length-128)>>7
			}
		}
		packed = append(append(packed, byte(length)), text...)
	}
	return string(packed)
}

// unpack is the inverse of pack. It stops at an empty text.
func unpack(packed string) (texts []string) {
	for packed != "" && packed[0] != 0 {
		length, used := int(packed[0]), 1
		for goesOn := length >= 240; goesOn && used < min(len(packed), 4); used++ {
			length += int(packed[used]) << (7*used - 3)
			goesOn = packed[used] >= 128
		}
		end := min(used+length, len(packed))
		texts, packed = append(texts, packed[used:end]), packed[end:]
	}
	return texts
}

// editedNames returns the names that a setting deletes and adds. One that it sets is in both.
func editedNames(s Setting) (deleted, added []string) {
	names, headers, _ := strings.Cut(s.Value, ".")
	for header := range slices.Chunk(unpack(decode(headers)), 2) {
		added = append(added, header[0])
	}
	return unpack(decode(names)), added
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// editsSameHeaders lets the values differ, so that a new version of an app can change one.
func editsSameHeaders(matters func(name string) bool) func(own, other Setting) bool {
	hasAll := func(own, other []string) bool {
		return !slices.ContainsFunc(other, func(name string) bool { return matters(name) && !hasName(own, name) })
	}
	return func(own, other Setting) bool {
		ownDeleted, ownAdded := editedNames(own)
		otherDeleted, otherAdded := editedNames(other)
		return hasAll(ownDeleted, otherDeleted) && hasAll(ownAdded, otherAdded)
	}
}

func describeEdits(message string) func(Setting, Request) string {
	return func(s Setting, _ Request) string {
		deleted, added := editedNames(s)
		deleted = slices.DeleteFunc(deleted, func(name string) bool { return hasName(added, name) })
		return fmt.Sprintf("sets the %s headers: %s; deletes: %s", message, cmp.Or(someOf(slices.Compact(added)), "none"), cmp.Or(someOf(deleted), "none"))
	}
}
