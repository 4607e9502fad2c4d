// Package cli holds the rules of HAProxy's command line that both ways of reaching it must follow.
package cli

import (
	"fmt"
	"strings"
	"time"
)

// MaxWeight is the highest weight that a server takes.
const MaxWeight = 256

// MaxCopies bounds the copies of one map key that are deleted in one go.
const MaxCopies = 64

// DownInterval is the time between checks of a server that is down. It is short, so that the server
// returns quickly even at Marathon's default interval of a minute.
func DownInterval(interval time.Duration) time.Duration { return min(interval, 2*time.Second) }

// IsUnsafe reports whether HAProxy could take a character for the end of a word or a command, for an
// escape, or for the start of a payload.
func IsUnsafe(char rune) bool {
	return char <= ' ' || char > '~' || char == ';' || char == '\\' || char == '<'
}

// CheckWords refuses text that HAProxy would not take as one plain word.
func CheckWords(words ...string) error {
	for _, word := range words {
		// A leading "#" makes a key a reference.
		if word == "" || word[0] == '#' || strings.ContainsFunc(word, IsUnsafe) {
			return fmt.Errorf(`%.80q cannot be sent to HAProxy as one word: use printable ASCII without spaces, ; < \ or a leading #`, word)
		}
	}
	return nil
}
