package template

import (
	"slices"
	"strings"
)

// This file judges a text as an access rule: what it says, and whether a backend could enforce it.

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
	protects := r.Server.TLS || r.Server.SendProxy != 0 || r.ListenTLS || r.AddsRedirect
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
