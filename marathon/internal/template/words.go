package template

import (
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// optionLists are the placeholders that marathon-lb fills with nothing, or with words after a space.
var optionLists = regexp.MustCompile(`\{(cookieOptions|healthCheckOptions|otherOptions|sslCert|bindOptions|healthCheckPortOptions)\}`)

// line is one line of a template, split into words. Placeholders such as {backend} stay as they are.
type line struct {
	// number counts from 1.
	number int
	words  []string
	// isOdd is set if HAProxy would refuse the line, or would read it by its environment.
	isOdd bool
}

// splitLines leaves out the lines that have no word.
func splitLines(text string) (lines []line) {
	text = optionLists.ReplaceAllString(strings.NewReplacer("\r\n", "\n", "\r", "\n", "{{", "{", "}}", "}").Replace(text), " $0 ")
	for i, raw := range strings.Split(text, "\n") {
		if words, isOdd := splitWords(raw); len(words) > 0 || isOdd {
			lines = append(lines, line{i + 1, words, isOdd})
		}
	}
	return lines
}

var escapes = map[byte]byte{' ': ' ', '#': '#', '\\': '\\', '\'': '\'', '"': '"', 'n': '\n', 'r': '\r', 't': '\t'}

// splitWords follows HAProxy's rules for quotes, escapes and comments.
func splitWords(text string) (words []string, isOdd bool) {
	isOdd = strings.ContainsFunc(text, func(char rune) bool { return char != '\t' && unicode.IsControl(char) })
	var word []byte
	var quote byte
	inWord := false
	for i := 0; i < len(text) && (text[i] != '#' || quote != 0); i++ {
		switch char := text[i]; {
		case quote == 0 && (char == ' ' || char == '\t'):
			if inWord {
				words, word, inWord = append(words, string(word)), word[:0], false
			}
			continue
		case quote == 0 && (char == '"' || char == '\''):
			quote = char
		case quote != 0 && char == quote:
			quote = 0
		case char == '\\' && quote != '\'' && i+1 < len(text) && escapes[text[i+1]] != 0:
			i++
			word = append(word, escapes[text[i]])
		default:
			isOdd = isOdd || quote == '"' && char == '$' || quote != '\'' && strings.HasPrefix(text[i:], `\x`)
			word = append(word, char)
		}
		inWord = true
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, isOdd || quote != 0
}

// match compares words with a pattern, in which "*" stands for one word and a final "..." for the
// rest. It returns what those stood for.
func match(pattern, words []string) (args []string, ok bool) {
	for i, want := range pattern {
		switch {
		case want == "...":
			return append(args, words[i:]...), true
		case i >= len(words):
			return nil, false
		case want == "*":
			args = append(args, words[i])
		case want != words[i]:
			return nil, false
		}
	}
	return args, len(words) == len(pattern)
}

// maxTime is a little under the longest that HAProxy's timers can hold.
const maxTime = 24 * 24 * time.Hour

var timeUnits = map[string]time.Duration{
	"us": time.Microsecond, "": time.Millisecond, "ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour,
}

// parseTime reads a time as HAProxy does, for which zero is no limit.
func parseTime(text string) (time.Duration, bool) {
	suffix := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseInt(text[:len(text)-len(suffix)], 10, 64)
	switch unit := timeUnits[suffix]; {
	case err != nil || unit == 0:
		return 0, false
	case n == 0 || n > int64(maxTime/unit):
		return maxTime, true
	default:
		return (time.Duration(n)*unit + time.Millisecond - 1).Truncate(time.Millisecond), true
	}
}
