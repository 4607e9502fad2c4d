package policy

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/pacer/pacer/reconcile/route"
)

// This file reads the kinds of value that several labels have.

var (
	trueWords  = []string{"true", "t", "yes", "y", "1", "on"}
	falseWords = []string{"false", "f", "no", "n", "0", "off", ""}
)

// IsTrue and IsFalse are both false for a text that is neither.
func IsTrue(text string) bool { return slices.Contains(trueWords, strings.ToLower(text)) }

// IsFalse is true for an empty text.
func IsFalse(text string) bool { return slices.Contains(falseWords, strings.ToLower(text)) }

// ParseBool takes all the usual words, in any case.
func ParseBool(text string) (bool, error) {
	if !IsTrue(text) && !IsFalse(text) {
		return false, errors.New(`write "true" or "false"`)
	}
	return IsTrue(text), nil
}

// parseSwitch is for a policy that is only on or off.
func parseSwitch(text string, _ Port) (Setting, error) {
	isOn, err := ParseBool(text)
	if err == nil && !isOn {
		return Setting{}, ErrOff
	}
	return Setting{}, err
}

// MaxDuration is under the most that HAProxy's timers can hold.
const MaxDuration = 24 * 24 * time.Hour

// ParseDuration refuses a bare number, which HAProxy would read as milliseconds and most people as seconds.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ReplaceAll(strings.ToLower(text), " ", "")
	d, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 8)
		d = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || d != 0 && d < time.Millisecond || d > MaxDuration {
		return 0, errors.New("write a time with its unit, such as 500ms, 30s or 1h, of at most 24d")
	}
	return d, nil
}

func parseTimeout(text string, _ Port) (Setting, error) {
	d, err := ParseDuration(text)
	if err == nil && d == 0 {
		return Setting{}, ErrOff
	}
	return Timeout(d), err
}

// Timeout returns the setting of a policy whose value is a time.
func Timeout(d time.Duration) Setting {
	return Setting{Value: strconv.FormatInt(d.Round(time.Millisecond).Milliseconds(), 10)}
}

// Duration is the inverse of [Timeout].
func (s Setting) Duration() time.Duration {
	milliseconds, _ := strconv.Atoi(s.Value)
	return time.Duration(milliseconds) * time.Millisecond
}

func checkPath(text string) error {
	if !strings.HasPrefix(text, "/") {
		return errors.New(`begin it with "/"`)
	}
	return route.CheckText(text)
}

// splitItems returns the items of a list, which a line break or "||" separates. It refuses more than a limit.
func splitItems(text string, limit int) (items []string, err error) {
	for line := range strings.FieldsFuncSeq(text, func(char rune) bool { return char == '\n' || char == '\r' }) {
		for item := range strings.SplitSeq(line, "||") {
			if item = strings.TrimSpace(item); item == "" {
				continue
			}
			if len(items) == limit {
				return nil, fmt.Errorf("list at most %d items", limit)
			}
			items = append(items, item)
		}
	}
	return items, nil
}

// maxItems bounds a policy's items on all the ports of an app together.
const maxItems = 1000

// takeItems is [splitItems] for a list that counts towards maxItems.
func takeItems(text string, port Port) ([]string, error) {
	items, err := splitItems(text, max(maxItems-*port.Items, 0))
	if err != nil {
		return nil, fmt.Errorf("list at most %d items, on all the app's ports together", maxItems)
	}
	*port.Items += len(items)
	return items, nil
}

// encode makes one plain word of any text. HAProxy's converter ub64dec undoes that.
func encode(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }

func decode(word string) string {
	text, _ := base64.RawURLEncoding.DecodeString(word)
	return string(text)
}

// isControl is true for the characters that no header may hold.
func isControl(char rune) bool { return char != '\t' && unicode.IsControl(char) }

// someOf lists the first few of some names.
func someOf(names []string) string {
	const few = 8
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
