package route

import (
	"slices"
	"strings"
)

// Words is a set of words as a map entry spells it: in order, and each followed by "|". After another "|",
// HAProxy finds a word in it with "-m sub |WORD|".
type Words string

// WordsOf returns the set of some words.
func WordsOf[T ~string](words ...T) Words {
	var text strings.Builder
	for _, word := range slices.Compact(slices.Sorted(slices.Values(words))) {
		text.WriteString(string(word) + "|")
	}
	return Words(text.String())
}

// All returns the words.
func (w Words) All() []string {
	return strings.FieldsFunc(string(w), func(char rune) bool { return char == '|' })
}

// Has reports whether a word is in the set.
func (w Words) Has(word string) bool { return w != "" && strings.Contains("|"+string(w), "|"+word+"|") }

// With returns the set and one more word.
func (w Words) With(word string) Words { return WordsOf(append(w.All(), word)...) }

// Without returns the set of the other words.
func (w Words) Without(words ...string) Words {
	return WordsOf(slices.DeleteFunc(w.All(), func(word string) bool { return slices.Contains(words, word) })...)
}

// LentWord is in a route that is judged by another service's setting of a policy, as in "password:shop_10000".
func LentWord(policy, lender string) string { return policy + ":" + lender }

// Lender returns the service that the set's [LentWord] for a policy names, or "" if it has none.
func (w Words) Lender(policy string) string {
	_, rest, _ := strings.Cut("|"+string(w), "|"+LentWord(policy, ""))
	lender, _, _ := strings.Cut(rest, "|")
	return lender
}
