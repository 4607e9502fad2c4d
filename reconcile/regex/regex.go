// Package regex describes the regular expressions in pacer's HAProxy rules. Each has a name, and examples that
// a test runs on every HAProxy line.
package regex

import "strings"

// Trick rewrites a text in a way for which HAProxy has no converter.
type Trick struct {
	Name  string
	Steps []Step
	// Examples maps a text to what becomes of it.
	Examples map[string]string
}

// Step replaces the first match of a pattern. Its flags are "i" to ignore case, and "g" for every match.
type Step struct{ Pattern, Replacement, Flags string }

// String returns the trick as HAProxy's converters. The expression that has them must be in single quotes.
func (t Trick) String() string {
	converters := make([]string, len(t.Steps))
	for i, step := range t.Steps {
		arguments := `"` + strings.ReplaceAll(step.Pattern, `"`, `\"`) + `","` + step.Replacement + `"`
		if step.Flags != "" {
			arguments += "," + step.Flags
		}
		converters[i] = "regsub(" + arguments + ")"
	}
	return strings.Join(converters, ",")
}

// Arguments returns a trick of one step as "replace-header" takes it.
func (t Trick) Arguments() string {
	return "'" + t.Steps[0].Pattern + "' '" + t.Steps[0].Replacement + "'"
}
