package policy

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// MaxBody refuses a request whose body is too long. HAProxy cannot count a body as it passes, so the request must
// declare its length.
var MaxBody = &Policy{
	Name:   "max-body",
	Label:  "PACER_{n}_MAX_BODY",
	Effect: "limits the size of a request's body",
	Stage:  StageLimits,
	Needs:  NeedsHTTP,

	Restricts: true,

	Parse: parseSize,
	Includes: func(own, other Setting) bool {
		ownSize, _ := strconv.Atoi(own.Value)
		otherSize, _ := strconv.Atoi(other.Value)
		return ownSize <= otherSize
	},
	// req.hdr_val would wrap round at 4 GiB. On HTTP/2 no header tells that a body is to come, so the request waits
	// for its first byte or its end. The service may change its backend meanwhile. A WebSocket has no body.
	Rules: Rules{Request: `
    http-request deny deny_status 413 if {{asked}} { {{value}},set-var(txn.max_body) -m found } { req.fhdr(content-length),sub(txn.max_body) -m int gt 0 }
    acl pacer_notes_wait bool(true),set-var(txn.awaits_body) -m found
    http-request wait-for-body time 5s at-least 1 if { var(txn.max_body) -m found } !{ req.ver -m beg 1 } !{ req.fhdr(content-length) -m found } !{ req.fhdr(upgrade) -m found } pacer_notes_wait
    http-request set-var(txn.backend) {{backend}} if { var(txn.awaits_body) -m found }
    http-request return status 411 content-type text/plain string "Send a Content-Length.\n" if { var(txn.max_body) -m found } { req.fhdr(transfer-encoding) -m found } || { var(txn.awaits_body) -m found } { req.body_len gt 0 }`,
	},
	Describe: func(s Setting, _ Request) string {
		return "answers 413 to a body of over " + s.Value + " bytes, and 411 to one of undeclared length"
	},
	Examples: []Example{
		{Value: "1kB", Method: "POST", Path: "/", Sends: []string{"Content-Length: 0"}, WantStatus: 200, WantPath: "/"},
		{Value: "1kB", Method: "POST", Path: "/", Sends: []string{"Content-Length: 1001"}, WantStatus: 413},
		{Value: "1kB", Method: "POST", Path: "/", Sends: []string{"Content-Length: 4294967297"}, WantStatus: 413},
		{Value: "1kB", Method: "POST", Path: "/", Sends: []string{"Transfer-Encoding: chunked"}, WantStatus: 411},
	},
}

var (
	sizePattern = regexp.MustCompile(`^([0-9]{1,13}(?:\.[0-9]{1,3})?)\s*([a-z]*)$`)
	// A lone letter is a power of 1,024, as in HAProxy and nginx.
	sizeUnits = map[string]float64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9,
		"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30,
	}
)

const maxSize = 1e12

func parseSize(text string, _ Port) (Setting, error) {
	if IsFalse(text) { // As in nginx, 0 is no limit.
		return Setting{}, ErrOff
	}
	var size float64
	if parts := sizePattern.FindStringSubmatch(strings.ToLower(text)); parts != nil {
		number, _ := strconv.ParseFloat(parts[1], 64)
		size = number * sizeUnits[parts[2]]
	}
	if size < 1 || size > maxSize {
		return Setting{}, errors.New("write a size such as 500kB or 10MB, of at most 1000GB")
	}
	return Setting{Value: strconv.FormatFloat(size, 'f', 0, 64)}, nil
}
