package policy

import (
	"errors"
	"strings"
)

// GRPC is for a service whose tasks speak HTTP/2. Its gRPC calls may be quiet for as long as a tunnel, since a
// stream can wait long for its next message. In TCP mode, it has a TLS service port offer HTTP/2.
var GRPC = &Policy{
	Name:   "grpc",
	Label:  "PACER_{n}_PROTOCOL",
	Effect: "sets the version of HTTP that the tasks speak",
	Stage:  StageRewriting,

	Parse: func(text string, _ Port) (Setting, error) {
		switch strings.ToLower(text) {
		case "h2":
			return Setting{}, nil
		case "h1":
			return Setting{}, ErrOff
		default:
			return Setting{}, errors.New(`write "h2" for HTTP/2 and gRPC, or "h1"`)
		}
	},
	// No timeout is lowered. 2.6 has no rule for the client's, and needs none: there the server's alone counts.
	//
	// From 3.3, HAProxy expects a new connection to a task to agree on the protocol that the last one like it did.
	// After a WebSocket that is HTTP/1.1, and the next request would get 502. A type of service of 0 changes no
	// packet, but makes a WebSocket's connection unlike the others.
	Rules: Rules{
		Request: `
    acl pacer_notes_quiet_time var(txn.tunnel_timeout),set-var(txn.quiet_time) -m found
    acl pacer_notes_quiet_time var(txn.server_timeout),set-var(txn.quiet_time) -m found
    acl pacer_notes_quiet_time int(3600000),set-var(txn.quiet_time) -m found
    http-request set-var(txn.quiet_time) var(txn.quiet_time),add(0) if {{asked}} { req.fhdr(content-type) -i -m beg application/grpc } pacer_notes_quiet_time
.if version_atleast(2.9)
    http-request set-timeout client var(txn.quiet_time) if { var(txn.quiet_time) -m found } { fe_client_timeout,sub(txn.quiet_time) lt 0 }
.endif
.if version_atleast(3.3)
    http-request set-bc-tos 0 if {{asked}} { req.hdr(upgrade) -i websocket }
.endif`,
		Backend: `
    http-request set-timeout server var(txn.quiet_time) if { var(txn.quiet_time) -m found } { be_server_timeout,sub(txn.quiet_time) lt 0 }`,
	},
	Describe: func(Setting, Request) string {
		return "lets a gRPC call be quiet for an hour, or for the app's own timeout"
	},
	Examples: []Example{
		{Value: "h1", Path: "/", WantStatus: 200, WantPath: "/"},
	},
}
