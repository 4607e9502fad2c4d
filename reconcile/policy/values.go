package policy

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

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
