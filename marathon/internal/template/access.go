package template

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pacer/pacer/reconcile/policy"
)

// This file judges text that is not understood: whether it restricts access, and whether a backend could enforce it.

// RuleLines returns the lines of a text that may bear on access, each as its words. Spaces, quotes,
// comments and tuning lines make no difference to the result.
//
// Operators' backends hold a digest of it, so a change here or in [harmless] closes their apps.
func RuleLines(text string) (lines [][]string) {
	for _, l := range splitLines(text) {
		if describe(l, inBackend).Restricts {
			lines = append(lines, l.words)
		}
	}
	return lines
}

// IsUnenforceable reports whether a text that is not read as a template has a line for which
// [Unread.Closes] would be set.
func IsUnenforceable(text string) bool {
	return slices.ContainsFunc(splitLines(text), func(l line) bool { return describe(l, inBackend).Closes })
}

// MayRestrict reports whether a template, taken alone, may turn clients away or protect their traffic.
// Lines that only route do not count, unless they ask who the client is.
func MayRestrict(name, text string) bool {
	at := inRouting
	for _, k := range kinds {
		if k.name == name {
			at = k.place
		}
	}
	port := &Port{IsHTTP: true, HSTS: true, Redirects: strings.HasPrefix(name, redirects)}
	r := &reader{Port: port, Settings: Settings{Unread: map[string]Unread{}}}
	r.read(name, text, at)

	unread := r.Unread[name]
	onlyRoutes := at == inRouting && !unread.Covers && !slices.ContainsFunc(strings.Fields(text), testsClient)
	protects := r.Server.TLS || r.Server.SendProxy != 0 || r.ListenTLS || r.ClientCAFrom != "" || r.AddsRedirect || r.asked().Restricts
	return unread.Restricts && !onlyRoutes || protects
}

func testsClient(word string) bool {
	return word == "src" || strings.HasPrefix(word, "http_auth") || strings.HasPrefix(word, "ssl_c_")
}

// allWords also splits at the line breaks that a word may hide.
func (l line) allWords() []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(l.words, " "), `\n`, " "))
}

// demandsCertificate reports whether some words have the option that refuses a peer with no good
// certificate. A value that cannot be read, such as a variable, may mean that too.
func demandsCertificate(words []string) bool {
	for i := 1; i < len(words); i++ {
		if words[i-1] == "verify" && words[i] != "none" && words[i] != "optional" {
			return true
		}
	}
	return false
}

// serverWords returns the words of a line if it may set the options of a server.
func (l line) serverWords(at place) []string {
	words := l.allWords()
	isServer := func(word string) bool {
		return word == "server" || word == "default-server" || word == "server-template"
	}
	if at == onServer || slices.ContainsFunc(words, isServer) {
		return words
	}
	return nil
}

func sendsProxyHeader(word string) bool { return strings.HasPrefix(word, "send-proxy") }

// isUnenforceable is for a line that is not understood, so that none of its options is applied.
func (l line) isUnenforceable(at place) bool {
	words, server := l.allWords(), l.serverWords(at)
	hasOptions := server != nil || at == onBind || slices.Contains(words, "bind")
	isVerified := hasOptions && demandsCertificate(words) || strings.Contains(strings.Join(words, " "), "verify required")
	return isVerified || slices.Contains(server, "ssl") || slices.ContainsFunc(server, sendsProxyHeader)
}

// harmless begins the lines that tune a proxy and turn no client away. Those that delete or set a
// request header are not among them, since an app may trust that header. [RuleLines] depends on the list.
var harmless = []string{
	"backend", "frontend", "balance", "hash-type", "mode", "timeout", "retries", "retry-on", "maxconn", "fullconn",
	"option", "no option", "http-reuse", "compression", "cookie", "log", "log-format", "http-check", "tcp-check",
	"http-response set-header", "http-response add-header", "rspadd",
	"http-request set-header X-Forwarded-Port", "http-request add-header X-Forwarded-Proto", "http-request set-header X-Forwarded-Proto",
}

// Only these words are ever shown, since any other may be a password that has strayed.
var (
	// families are followed by a second keyword.
	families = strings.Fields("option timeout http-request http-response http-after-response http-check tcp-check tcp-request tcp-response stats compression")
	keywords = strings.Fields(`acl backend balance bind block capture cookie default-server default_backend description disabled errorfile
		errorloc filter frontend fullconn hash-type http-reuse http-send-name-header listen log log-format maxconn mode monitor-uri no
		rate-limit redirect reqadd reqallow reqdel reqdeny reqiallow reqidel reqideny reqirep reqrep retries retry-on rspadd rspdel rspdeny
		rspidel rspirep rsprep server server-template source stick stick-table unique-id-format unique-id-header use-server use_backend
		user userlist

		accept-proxy addr agent-check alpn backlog backup ca-file check-send-proxy check-sni check-ssl ciphers ciphersuites crl-file crt
		crt-list curves defer-accept downinter fall fastinter force-tlsv12 id init-addr inter interface maxqueue minconn mss name nice
		no-sslv3 no-tls-tickets no-tlsv10 no-tlsv11 npn observe on-error on-marked-down port proto redir resolvers rise send-proxy-v2-ssl
		send-proxy-v2-ssl-cn slowstart sni ssl ssl-max-ver ssl-min-ver strict-sni tcp-ut tfo track v4v6 verify verifyhost weight`)
	secondKeyword = regexp.MustCompile(`^[a-z-]{1,32}$`)
)

// nameOf says where a line is, and which keyword the words begin with.
func nameOf(number int, words []string) string {
	switch {
	case len(words) > 1 && slices.Contains(families, words[0]) && secondKeyword.MatchString(words[1]):
		return fmt.Sprintf("%q in line %d", words[0]+" "+words[1], number)
	case len(words) > 0 && (slices.Contains(keywords, words[0]) || slices.Contains(families, words[0])):
		return fmt.Sprintf("%q in line %d", words[0], number)
	default:
		return fmt.Sprintf("an unknown keyword in line %d", number)
	}
}

// hidesLines reports whether a line has a backslash and an n where a line break may have been meant, as
// templates typed into a form often do. Only a health check has a use for one.
func (l line) hidesLines() bool {
	text := strings.Join(l.words, " ")
	return strings.ContainsFunc(strings.ReplaceAll(text, "\r\n", ""), unicode.IsControl) ||
		strings.Contains(text, "\r\n") && !strings.HasPrefix(text, "option httpchk ") || strings.Contains(text, `\n`)
}

// describe judges a line that is not understood. It restricts access unless it is known not to.
func describe(l line, at place) Unread {
	text := strings.Join(l.words, " ") + " "
	begins := func(start string) bool { return strings.HasPrefix(text, start+" ") }
	u := Unread{What: nameOf(l.number, l.words), Restricts: l.isOdd || l.hidesLines() || !slices.ContainsFunc(harmless, begins)}
	// A header that protects the app's users is as much a rule as one that refuses them.
	if !u.Restricts && policy.IsProtectiveHeader(text) && (begins("http-response") || begins("rspadd")) {
		u.Restricts = true
		return u
	}
	u.Closes = u.Restricts && l.isUnenforceable(at)
	switch routes := begins("acl") || begins("use_backend") || begins("default_backend"); {
	case at&inSharedFrontend != 0 && routes:
		u.Beyond = RoutingPart
	case at&inSharedFrontend != 0 && !u.Restricts && !begins("backend") && !begins("frontend") && !begins("mode"):
		// It only tunes the frontend, so neither the app nor its neighbours need be closed.
	case at&(inSharedFrontend|inAllowList) != 0:
		u.Restricts, u.Covers = true, at == inRouting
	case at&(inListener|onBind) != 0:
		u.Beyond = ListenerPart
	case begins("server") || begins("default-server") || at == onServer && l.number == 1:
		u.Beyond = ServerPart
	}
	return u
}
