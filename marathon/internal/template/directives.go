package template

import (
	"regexp"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// directive is a kind of line that is understood.
type directive struct {
	places  place
	pattern []string
	gives   Feature
	// apply gets the words that the pattern leaves open, and may still refuse them. It is nil for a
	// line that sets nothing.
	apply func(*reader, line) bool
}

// is makes a directive from a pattern for [match], which is written as a line of configuration.
func is(places place, pattern string, gives Feature, apply func(*reader, line) bool) directive {
	words, _ := splitWords(pattern)
	return directive{places, words, gives, apply}
}

const (
	inProxy          = inListener | inBackend
	inSharedFrontend = inRouting | inAppID
)

// directives and [policyDirectives] are all the lines that pacer understands.
var directives = []directive{
	// Settings.
	is(inProxy|inSharedFrontend, "timeout server *", 0, timeout(func(r *reader) *time.Duration { return &r.ServerTimeout })),
	is(inProxy|inSharedFrontend, "timeout tunnel *", 0, timeout(func(r *reader) *time.Duration { return &r.TunnelTimeout })),
	is(inListener, "timeout client *", 0, func(r *reader, args line) bool {
		return !r.IsHTTP && timeout(func(r *reader) *time.Duration { return &r.ClientTimeout })(r, args)
	}),
	is(inBackend, "balance * ...", 0, (*reader).readBalance),
	is(inBackend, "cookie * ...", Sticky, (*reader).readCookie),
	is(inBackend, "server * * ...", serverLine, (*reader).readServer),
	is(inBackend, "option httpchk GET {healthCheckPath} *", HTTPCheck, (*reader).readCheckVersion),
	is(inBackend, "http-check send ...", 0, (*reader).readCheckSend),
	is(inListener, "bind * ...", Listener, (*reader).readBind),
	is(inRouting, "acl * ...", 0, (*reader).readACL),
	is(inRouting, "use_backend {backend} if ...", 0, (*reader).readCondition),
	is(inRouting, "redirect scheme https code 301 if !{ ssl_fc } ...", Redirect, (*reader).readRedirect),

	// Stock lines, and the spellings that replace them in HAProxy 2.1 and later.
	is(inListener, "frontend *", 0, nil),
	is(inListener, "use_backend {backend}", listenerGlue, nil),
	is(inListener, "default_backend {backend}", listenerGlue, nil),
	is(inBackend, "backend {backend}", 0, nil),
	is(inProxy, "mode *", 0, func(r *reader, args line) bool {
		return args.words[0] == "{mode}" || args.words[0] == map[bool]string{true: "http", false: "tcp"}[r.IsHTTP]
	}),
	is(inProxy, "option forwardfor", 0, nil),
	is(inBackend, "http-request set-header X-Forwarded-Port %[dst_port]", 0, nil),
	is(inBackend, "http-request add-header X-Forwarded-Proto https if { ssl_fc }", 0, nil),
	is(inBackend, "http-request set-header X-Forwarded-Proto https if { ssl_fc }", 0, nil),
	is(inBackend, `rspadd Strict-Transport-Security:\ max-age=15768000`, HSTS, func(r *reader, _ line) bool { return r.HSTS }),
	is(inBackend, "http-response set-header Strict-Transport-Security max-age=15768000", HSTS, func(r *reader, _ line) bool { return r.HSTS }),
	is(inBackend, "option httpchk GET {healthCheckPath}", HTTPCheck, nil),
	is(inBackend, "option httpchk", HTTPCheck, nil),
	is(inBackend, "http-request set-header Host {hostname}", 0, func(r *reader, _ line) bool { return r.name == "HTTP_BACKEND_PROXYPASS_GLUE" }),
	is(inBackend, `reqirep "^([^ :]*)\ {proxypath}/?(.*)" "\1\ /\2"`, Strip, nil),
	is(inBackend, `http-request replace-path ^{proxypath}/?(.*) /\1`, Strip, nil),
	is(inBackend, "acl hdr_location res.hdr(Location) -m found", 0, nil),
	is(inBackend, `rspirep "^Location: (https?://{hostname}(:[0-9]+)?)?(/.*)" * if hdr_location`, Relocate, func(_ *reader, args line) bool {
		return strings.TrimSuffix(strings.ReplaceAll(args.words[0], " ", ""), `\3`) == "Location:{rootpath}"
	}),
	is(inBackend, `http-response replace-header Location ^(https?://{hostname}(:[0-9]+)?)?(/.*) {rootpath}\3`, Relocate, nil),
	is(inAllowList, "acl network_allowed src {network_allowed}", allowList, nil),
	is(inAppID, "acl app_{cleanedUpAppId} hdr(x-marathon-app-id) -i {appId}", AppID, nil),
	is(inAppID, "use_backend {backend} if app_{cleanedUpAppId}", appIDRule, nil),

	// Lines that HAProxy ignores where they stand, or that repeat marathon-lb's defaults.
	is(inBackend, "timeout client *", 0, nil),
	is(inListener, "timeout connect *", 0, nil),
	is(inBackend, "option httplog", 0, nil),
	is(inBackend, "option tcplog", 0, nil),
	is(inProxy, "option dontlognull", 0, nil),
	is(inProxy, "option http-server-close", 0, nil),
	is(inProxy, "no option http-keep-alive", 0, nil),
	is(inProxy, "option redispatch", 0, nil),
	is(inProxy, "retries 3", 0, nil),
	// Every hash of pacer's is consistent, and it chooses the cookies' values itself.
	is(inBackend, "hash-type consistent", 0, nil),
	is(inBackend, "dynamic-cookie-key *", 0, nil),
	// pacer leaves the deadline of a check to Marathon, and tries to connect four times for 3 s.
	is(inBackend, "timeout check *", 0, nil),
	is(inBackend, "timeout connect *", 0, func(_ *reader, args line) bool {
		limit, isTime := parseTime(args.words[0])
		return isTime && limit <= 12*time.Second
	}),
}

func timeout(field func(*reader) *time.Duration) func(*reader, line) bool {
	return func(r *reader, args line) bool {
		limit, isTime := parseTime(args.words[0])
		if isTime {
			*field(r) = limit
		}
		return isTime
	}
}

func (r *reader) readBalance(args line) bool {
	text := strings.Join(args.words, " ")
	balance, key, err := app.ParseBalance(text)
	if err != nil || balance == app.ByKey && !r.IsHTTP {
		return text == "{balance}"
	}
	r.Balance, r.BalanceKey = balance, key
	return true
}

// readCookie understands a cookie that HAProxy inserts. The other kinds change one of the app's own.
func (r *reader) readCookie(args line) bool {
	text, inserts := args.words[0], false
	for words := args.words[1:]; len(words) > 0; words = words[1:] {
		switch word := words[0]; {
		case word == "insert":
			inserts = true
		case word == "indirect", word == "nocache":
		case word == "dynamic":
			r.Server.HasCookie = true
		case word == "httponly", word == "secure":
			text += "; " + word
		case word == "domain" && len(words) > 1:
			text, words = text+"; Domain="+words[1], words[1:]
		case word == "attr" && len(words) > 1:
			text, words = text+"; "+words[1], words[1:]
		default:
			return false
		}
	}
	cookie, err := policy.Cookie.Parse(text, policy.Port{})
	if err != nil || !inserts {
		return false
	}
	r.HasCookie = true
	if text != "mesosphere_server_id" {
		r.Cookie = cookie
	}
	return true
}

// checkHost matches the value of a Host header, and checkVersion the way that older HAProxy
// releases took one: after the version.
var (
	checkHost    = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*(:[0-9]{1,5})?$`)
	checkVersion = regexp.MustCompile(`^HTTP/1\.[01](?:\r\n(?i:host): *(.+))?$`)
)

// IsCheckHost reports whether a text may be the Host of a health check.
func IsCheckHost(text string) bool {
	name, _, _ := strings.Cut(text, ":")
	return len(name) <= 253 && checkHost.MatchString(text)
}

func (r *reader) readCheckVersion(args line) bool {
	found := checkVersion.FindStringSubmatch(args.words[0])
	if found == nil || found[1] != "" && !IsCheckHost(found[1]) {
		return false
	}
	r.CheckHost = found[1]
	return true
}

func (r *reader) readCheckSend(args line) bool {
	host, words := r.CheckHost, args.words
	for len(words) >= 2 {
		switch pair := words[0] + " " + words[1]; {
		case pair == "meth GET", pair == "uri {healthCheckPath}", pair == "ver HTTP/1.1", pair == "ver HTTP/1.0":
			words = words[2:]
		case strings.EqualFold(pair, "hdr host") && len(words) > 2 && IsCheckHost(words[2]):
			host, words = words[2], words[3:]
		default:
			return false
		}
	}
	if len(words) == 0 {
		r.CheckHost = host
	}
	return len(words) == 0
}
