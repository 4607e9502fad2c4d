// Package serveropts holds the one table of the options that pacer gives a server. The socket, the
// Data Plane API and the warm folder all spell a server from it, so none can leave an option out.
package serveropts

import (
	"strconv"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/cli"
)

// Option is one setting of a server.
type Option struct {
	// Keyword is HAProxy's name for it, and Field the Data Plane API's.
	Keyword, Field string
	// Argument is what follows the keyword, if anything does.
	Argument string
	IsNumber bool
}

// Each calls use with each of a server's options.
func Each(server *haproxy.ServerSpec, use func(Option)) {
	word := func(isSet bool, keyword, field, word string) {
		if isSet {
			use(Option{Keyword: keyword, Field: field, Argument: word})
		}
	}
	number := func(isSet bool, keyword, field string, number int64) {
		if isSet {
			use(Option{Keyword: keyword, Field: field, Argument: strconv.FormatInt(number, 10), IsNumber: true})
		}
	}
	var check app.Check
	isChecked, options, identity := server.Check != nil, server.Options, server.Options.Identity
	if isChecked {
		check = *server.Check
	}
	isObserved, whileDown := isChecked && server.Recovery > 0, cli.DownInterval(check.Interval)
	if isObserved {
		whileDown = min(whileDown, server.Recovery)
	}

	number(true, "weight", "weight", int64(server.Weight))
	word(server.ID != 0, "id", "id", strconv.Itoa(server.ID))
	word(isChecked, "check", "check", "")
	number(isChecked, "inter", "inter", check.Interval.Milliseconds())
	number(isChecked, "downinter", "downinter", whileDown.Milliseconds())
	// Two failed connections in a row take the server out until its check passes, so that closed ports do
	// not use up a request's tries. One alone may be a kept connection that the task has just closed.
	// The Data Plane API gets none of this, as it cannot start the check that brings a server back.
	word(isObserved, "observe", "", "layer4")
	number(isObserved, "error-limit", "", 2)
	word(isObserved, "on-error", "", "mark-down")
	number(isObserved, "fastinter", "", whileDown.Milliseconds()) // Without it, the next check waits for "inter".
	number(isChecked, "rise", "rise", int64(max(check.Rise, 1)))
	number(isChecked, "fall", "fall", int64(check.Fall))
	number(check.Port != 0, "port", "health_check_port", int64(check.Port))
	word(check.TLS, "check-ssl", "check-ssl", "")
	word(server.TLS, "ssl", "ssl", "")
	word((server.TLS || check.TLS) && !server.Verifies(), "verify", "verify", "none")
	word(server.Verifies(), "verify", "verify", "required")
	word(server.Verifies(), "ca-file", "ssl_cafile", server.Authority)
	word(identity != app.Identity{}, "sni", "sni", serverName(identity))
	word(identity.Name != "", "check-sni", "check-sni", identity.Name)
	word(identity.Name != "" && server.Verifies(), "verifyhost", "verifyhost", identity.Name)
	number(server.SlowStart > 0, "slowstart", "slowstart", server.SlowStart.Milliseconds())
	number(options.MaxConn > 0, "maxconn", "maxconn", int64(options.MaxConn))
	word(options.SendProxy == 1, "send-proxy", "send-proxy", "")
	word(options.SendProxy == 2, "send-proxy-v2", "send-proxy-v2", "")
	word(options.HTTP2 && !server.TLS, "proto", "proto", "h2")
	word(options.HTTP2 && server.TLS, "alpn", "alpn", "h2")
	// Few servers take a WebSocket over HTTP/2.
	word(options.HTTP2, "ws", "ws", "h1")
	// An HTTP check speaks HTTP/1.1. In clear text the profiles say so, as HAProxy refuses "check-proto"
	// in a backend whose checks only connect.
	word(options.HTTP2 && isChecked && server.TLS, "check-alpn", "check_alpn", "http/1.1")
	word(server.HashesAddress, "hash-key", "", "addr-port")
	// The Data Plane API has no field for a cookie. HAProxy 3.0 and later then derive one.
	word(server.Cookie != "", "cookie", "", server.Cookie)
}

// serverName returns the sample that HAProxy sends, and then verifies.
func serverName(identity app.Identity) string {
	switch {
	case identity.NameFrom != "":
		return string(identity.NameFrom)
	case identity.Name != "":
		return "str(" + identity.Name + ")"
	default:
		// No rule sets this. With no sample at all, HAProxy 3.4 would send and verify the request's host.
		return "var(txn.no_name)"
	}
}
