package template

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file reads the words of a server line and of a bind line.

// parsePort returns zero for the placeholder.
func parsePort(text, placeholder string) (uint16, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return uint16(port), err == nil && port != 0 || text == placeholder
}

// readServer gets a server's name, its address and its options.
func (r *reader) readServer(args line) bool {
	host, portText, err := net.SplitHostPort(args.words[1])
	port, isPort := parsePort(portText, "{port}")
	_, notAddress := netip.ParseAddr(host)
	if err != nil || !isPort || r.found&serverLine != 0 || r.name != "BACKEND_SERVER_OPTIONS" {
		return false
	}
	switch {
	case host == "{host_ipv4}":
	case host == "{host}":
		r.Server.OnAgent = port != 0
	case notAddress == nil || IsCheckHost(host) && !strings.Contains(host, ":"):
		r.Server.Host = host
	default:
		return false
	}
	r.Server.Port = port
	r.readServerOptions(line{number: args.number, words: args.words[2:]})
	return true
}

// minInterval is the shortest check that HAProxy 3.4 takes with no unit, which the Data Plane API cannot send.
const minInterval = 100 * time.Millisecond

// serverOptions are understood on a server line.
var serverOptions = slices.Concat(verifyOptions, nameOptions, []directive{
	is(0, "{cookieOptions}", 0, nil),
	is(0, "{otherOptions}", 0, nil),
	is(0, "{healthCheckPortOptions}", 0, nil),
	is(0, "{healthCheckOptions}", Check, nil),
	is(0, "check", Check, nil),
	is(0, "id {serverId}", 0, nil),
	is(0, "inter {healthCheckIntervalSeconds}s", 0, nil),
	is(0, "fall {healthCheckFalls}", 0, nil),
	is(0, "inter *", 0, func(r *reader, args line) bool {
		interval, isTime := parseTime(args.words[0])
		if isTime {
			r.Pace.Interval = max(interval, minInterval)
		}
		return isTime
	}),
	is(0, "fall *", 0, count(func(r *reader) *int { return &r.Pace.Fall })),
	is(0, "rise *", 0, count(func(r *reader) *int { return &r.Pace.Rise })),
	is(0, "cookie *", 0, func(r *reader, _ line) bool { r.Server.HasCookie = true; return true }),
	is(0, "ssl", 0, func(r *reader, _ line) bool { r.Server.TLS = true; return true }),
	is(0, "send-proxy", 0, func(r *reader, _ line) bool { r.Server.SendProxy = 1; return true }),
	is(0, "send-proxy-v2", 0, func(r *reader, _ line) bool { r.Server.SendProxy = 2; return true }),
	is(0, "proto h2", 0, (*reader).useHTTP2),
	is(0, "alpn h2", 0, (*reader).useHTTP2),
	is(0, "alpn h2,http/1.1", 0, (*reader).useHTTP2),
	is(0, "alpn http/1.1", 0, nil),
	is(0, "check-alpn http/1.1", 0, nil),
	is(0, "ws h1", 0, nil),
	is(0, "maxconn *", 0, func(r *reader, args line) bool {
		limit, err := strconv.ParseUint(args.words[0], 10, 31)
		if err == nil {
			r.Server.MaxConn = int32(limit) //nolint:gosec // It has 31 bits.
		}
		return err == nil
	}),
})

func count(field func(*reader) *int) func(*reader, line) bool {
	return func(r *reader, args line) bool {
		n, err := strconv.ParseUint(args.words[0], 10, 16)
		if err == nil {
			*field(r) = int(n)
		}
		return err == nil && n > 0
	}
}

func (r *reader) useHTTP2(line) bool {
	r.Server.HTTP2 = r.IsHTTP
	return r.IsHTTP
}

// readOption applies the option that some words begin with, and returns how many it took.
func (r *reader) readOption(table []directive, words []string) int {
	for _, d := range table {
		if args, ok := match(d.pattern, words[:min(len(words), len(d.pattern))]); ok && (d.apply == nil || d.apply(r, line{words: args})) {
			r.found |= d.gives
			return len(d.pattern)
		}
	}
	return 0
}

func (r *reader) readServerOptions(l line) {
	r.peer = peer{}
	for words := l.words; len(words) > 0; {
		taken := r.readOption(serverOptions, words)
		if taken == 0 {
			// A task that expects a PROXY header would believe whatever address a client wrote.
			closes := demandsCertificate(words[:min(2, len(words))]) || sendsProxyHeader(words[0])
			hidesLines := strings.ContainsAny(words[0], "\r\n") || strings.Contains(words[0], `\n`)
			closes = closes || hidesLines && l.isUnenforceable(onServer)
			restricts := closes || hidesLines || slices.Contains([]string{"verify", "verifyhost", "ca-file", "crl-file", "crt", "disabled", "redir"}, words[0])
			r.peer.mayRestrict = r.peer.mayRestrict || restricts || words[0] == "sni"
			r.noteUnread(Unread{What: nameOf(l.number, words[:1]), Restricts: restricts, Closes: closes, Beyond: ServerPart})
		}
		words = words[max(taken, 1):]
	}
	r.verifyTasks(l)
}

// readBind gets a listener's address and its options.
func (r *reader) readBind(args line) bool {
	address, portText, _ := strings.Cut(args.words[0], ":")
	port, isPort := parsePort(portText, "{servicePort}")
	if !isPort || r.name != "FRONTEND_HEAD" || r.found&Listener != 0 || !slices.Contains([]string{"{bindAddr}", "*", "", "0.0.0.0"}, address) {
		return false
	}
	r.ListenPort = port
	r.readBindOptions(line{number: args.number, words: args.words[1:]})
	return true
}

func (r *reader) endTLS(line) bool {
	r.ListenTLS = true
	return true
}

func (r *reader) offerHTTP2(line) bool {
	r.OffersHTTP2 = true
	return true
}

// bindOptions are understood on a bind line. The certificate is chosen by SNI, whatever the path.
var bindOptions = slices.Concat(verifyOptions, []directive{
	is(0, "{sslCert}", 0, nil),
	is(0, "{bindOptions}", 0, nil),
	is(0, "ssl", 0, (*reader).endTLS),
	is(0, "crt *", 0, (*reader).endTLS),
	is(0, "alpn h2", 0, (*reader).offerHTTP2),
	is(0, "alpn h2,http/1.1", 0, (*reader).offerHTTP2),
})

// harmlessBindOptions turn no client away for who or where it is. The value is the number of arguments.
var harmlessBindOptions = map[string]int{
	"alpn": 1, "npn": 1, "ciphers": 1, "ciphersuites": 1, "curves": 1, "ssl-min-ver": 1, "ssl-max-ver": 1,
	"no-sslv3": 0, "no-tlsv10": 0, "no-tlsv11": 0, "no-tls-tickets": 0, "force-tlsv12": 0,
	"backlog": 1, "maxconn": 1, "mss": 1, "name": 1, "nice": 1, "tcp-ut": 1, "defer-accept": 0, "tfo": 0, "v4v6": 0,
}

func (r *reader) readBindOptions(l line) {
	r.peer = peer{}
	for words := l.words; len(words) > 0; {
		taken := r.readOption(bindOptions, words)
		if taken == 0 {
			arguments, isHarmless := harmlessBindOptions[words[0]]
			taken = min(1+arguments, len(words))
			// A line break may hide in any word, and an option in the argument of the one before it.
			closes := demandsCertificate(line{words: words[:min(taken+1, len(words))]}.allWords())
			restricts := closes || !isHarmless || arguments >= len(words)
			r.noteUnread(Unread{What: nameOf(l.number, words[:1]), Restricts: restricts, Closes: closes, Beyond: ListenerPart})
			r.peer.mayRestrict = r.peer.mayRestrict || restricts
			if closes {
				r.noteDemand()
			}
		}
		words = words[taken:]
	}
	r.verifyClients(l)
}
