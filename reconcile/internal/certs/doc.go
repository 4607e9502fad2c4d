// Package certs reads a folder of certificates, and chooses the one that serves each name. It reads
// a folder of authorities in the same way.
//
// It refuses only what is plainly broken. HAProxy's TLS library knows more kinds of key than Go does,
// and has its own limits, so HAProxy has the last word: see [Refusal].
package certs
