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
