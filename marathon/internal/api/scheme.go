package api

import (
	"net/url"
	"sync"
)

// baseURL is where a node is. It has no credentials, so it is safe to print.
//
// ZooKeeper gives a node's HTTP port or, with --disable_http, its HTTPS port, and does not say which.
// So the scheme of a node that was found there is a guess until the node has answered.
type baseURL struct {
	mu      sync.Mutex
	url     url.URL
	isGuess bool
}

func (b *baseURL) get() url.URL {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.url
}

func (b *baseURL) String() string { return new(b.get()).String() }

// has reports whether a URL points to this node.
func (b *baseURL) has(u *url.URL) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return origin(&b.url) == origin(u) || b.isGuess && hostPort(&b.url) == hostPort(u)
}

// confirm fixes the scheme that the node has answered in, so that nobody can later talk pacer out of TLS.
// It reports whether that was a guess until now.
func (b *baseURL) confirm(scheme string) (wasGuess bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	wasGuess = b.isGuess
	if wasGuess {
		b.url.Scheme, b.isGuess = scheme, false
	}
	return wasGuess
}

// correct takes a scheme that the node does not seem to speak, and reports whether to try the other.
func (b *baseURL) correct(failed string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isGuess {
		b.url.Scheme = map[string]string{"http": "https", "https": "http"}[failed]
	}
	return b.url.Scheme != failed
}

// schemeError marks a failure that a port gives when it speaks the other scheme.
type schemeError struct{ error }

func (e schemeError) Unwrap() error { return e.error }
