package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/route"
)

// Setting is what one service asks of a policy. It is zero for a policy that is only on or off.
type Setting struct {
	Value string
	// Members is a set of prefixes, in order. HAProxy never has half of it in force. In a table, each is
	// followed by a space and its value.
	Members []string
	// Protects makes an access rule of a policy that is not always one. HAProxy does not store it. It is also set
	// beside the error for a text that may have been meant as one.
	Protects bool
}

// Equal compares all that HAProxy stores.
func (s Setting) Equal(other Setting) bool {
	return s.Value == other.Value && slices.Equal(s.Members, other.Members)
}

// Takes reports whether one of the members begins a text.
func (s Setting) Takes(text string) bool {
	for end := len(text); end >= 0; end-- {
		if _, found := slices.BinarySearch(s.Members, text[:end]); found {
			return true
		}
	}
	return false
}

// IsTable reports whether the members have values.
func (s Setting) IsTable() bool { return len(s.Members) > 0 && strings.Contains(s.Members[0], " ") }

// LookUp returns the value of the longest member of a table that begins a text, or "".
func (s Setting) LookUp(text string) string {
	for end := min(len(text), maxKey); end >= 0; end-- {
		key := text[:end] + " "
		at, _ := slices.BinarySearch(s.Members, key)
		if at < len(s.Members) && strings.HasPrefix(s.Members[at], key) {
			return s.Members[at][len(key):]
		}
	}
	return ""
}

// tableOf returns values by their prefix as [Setting.Members].
func tableOf(values map[string]string) (members []string) {
	for prefix, value := range values {
		members = append(members, prefix+" "+value)
	}
	return SetOf(members)
}

// SetOf returns some texts as [Setting.Members]. It takes over the list.
func SetOf(members []string) []string {
	slices.Sort(members)
	return slices.Compact(members)
}

// Settings has the policies of one service. It is nil if there is none, and nothing may change it.
type Settings map[Name]Setting

// Has reports whether the service asks for a policy.
func (s Settings) Has(p *Policy) bool {
	_, isAsked := s[p.Name]
	return isAsked
}

// Names returns the policies in order of name.
func (s Settings) Names() []Name { return slices.Sorted(maps.Keys(s)) }

// With returns the settings and one more, which replaces any of the same policy.
func (s Settings) With(p *Policy, setting Setting) Settings {
	return s.Merge(Settings{p.Name: setting})
}

// Merge returns the settings and some more, which replace those of the same policies.
func (s Settings) Merge(more Settings) Settings {
	if len(more) == 0 {
		return s
	}
	merged := make(Settings, len(s)+len(more))
	maps.Copy(merged, s)
	maps.Copy(merged, more)
	return merged
}

// Without returns the settings of the other policies.
func (s Settings) Without(p *Policy) Settings {
	return s.Only(func(other *Policy) bool { return other != p })
}

// Only returns the settings of the policies that pass a test.
func (s Settings) Only(passes func(*Policy) bool) (kept Settings) {
	for name, setting := range s {
		if p := Named(name); p == nil || !passes(p) {
			continue
		}
		if kept == nil {
			kept = Settings{}
		}
		kept[name] = setting
	}
	return kept
}

// Restricting returns the access rules.
func (s Settings) Restricting() Settings {
	return s.Only(func(p *Policy) bool { return p.Restricts || s[p.Name].Protects })
}

// Refusing returns the access rules that leave some clients no way in.
func (s Settings) Refusing() Settings {
	return s.Only(func(p *Policy) bool { return p.RefusesClients })
}

// Covering returns the settings that also apply to neighbours.
func (s Settings) Covering() Settings { return s.Only(func(p *Policy) bool { return p.Covers != "" }) }

// Equal compares the settings by value.
func (s Settings) Equal(other Settings) bool { return maps.EqualFunc(s, other, Setting.Equal) }

// Enforces reports whether the settings keep every access rule of some others.
func (s Settings) Enforces(other Settings) bool {
	for name, wanted := range other.Restricting() {
		own, isAsked := s[name]
		includes := Named(name).Includes
		isKept := own.Equal(wanted) || includes != nil && includes(own, wanted)
		if !isAsked || !isKept {
			return false
		}
	}
	return true
}

// Check reports why the settings cannot be stored in HAProxy's maps.
func (s Settings) Check() error {
	for _, name := range s.Names() {
		if Named(name) == nil {
			return fmt.Errorf("there is no policy %.40q", name)
		}
		if !slices.IsSorted(s[name].Members) {
			return fmt.Errorf("the set of its policy %s is out of order", name)
		}
		isFit := isWord(s[name].Value, maxValue) && route.CheckCharacters(s[name].Value) == nil
		for _, member := range s[name].Members {
			key, value, hasValue := strings.Cut(member, " ")
			isFit = isFit && isWord(key, maxKey) && isWord(value, maxValue) && hasValue == (value != "")
		}
		if !isFit { // The text may be a secret.
			return fmt.Errorf("its policy %s has a text that is too long for HAProxy, or is not one plain word", name)
		}
	}
	return nil
}

// These leave room for a service's name in the longest command that every HAProxy takes.
const (
	maxKey   = route.MaxHost + route.MaxText + len(route.PathEnd)
	maxValue = 11_000
)

func isWord(text string, limit int) bool {
	return text == "" || len(text) <= limit && cli.CheckWords(text) == nil
}
