package entry

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// A service's binding has its backend, and then the words that keep its
// requests off the short path: the names of its policies, and [TCPWord]. A policy is in force for just as long as
// the binding names it, and one that restricts access refuses all if its other entries are missing.

// TCPWord is in the binding to a backend that does not speak HTTP.
const TCPWord = "tcp"

// BindingValue is the backend alone for an HTTP service with no policy, and else as in "shop_10000|allow|hsts|".
func BindingValue(backend string, mode app.Mode, policies policy.Settings) string {
	words := route.WordsOf(policies.Names()...)
	if mode != app.HTTP {
		words = words.With(TCPWord)
	}
	if words == "" {
		return backend
	}
	return backend + "|" + string(words)
}

// PoliciesIn returns those that a binding names.
func PoliciesIn(binding string) route.Words {
	_, words, hasWords := strings.Cut(binding, "|")
	if !hasWords {
		return ""
	}
	return route.Words(words).Without(TCPWord)
}

// ValueKey names the entry with a setting's value. Only the part after the service is left if that is empty.
func ValueKey(service string, name policy.Name) haproxy.Key {
	return haproxy.Policies.Key(service + "/" + string(name))
}

// SetKey names the entry that has the [Generation] which is in force for a setting's members.
func SetKey(service string, name policy.Name) haproxy.Key {
	return haproxy.Policies.Key(service + "/" + string(name) + "/set")
}

// Generation is one copy of a set, as in "shop_10000/allow/5e1f03a2/". It begins the key of each member.
type Generation string

// GenerationsFor returns two that are named by a hash of some members. The second is for when the first is
// in force, and has since been given other members.
func GenerationsFor(service string, name policy.Name, members []string) (first, second Generation) {
	hash := crc32.ChecksumIEEE([]byte(strings.Join(members, " ")))
	stem := fmt.Sprintf("%s/%s/%08x", service, name, hash)
	return Generation(stem + "/"), Generation(stem + "b/")
}

// Key returns the address of a member's entry.
func (g Generation) Key(member string) haproxy.Key {
	prefix, _, _ := strings.Cut(member, " ")
	return haproxy.Sets.Key(string(g) + prefix)
}

// memberValue is the value of each entry of a set that is no table.
const memberValue = "1"

// Entry returns the address and the value of a member's entry.
func (g Generation) Entry(member string) (haproxy.Key, string) {
	_, value, _ := strings.Cut(member, " ")
	return g.Key(member), cmp.Or(value, memberValue)
}

// Member is the inverse of [Generation.Entry], for the end of a key.
func Member(prefix, value string) string {
	if value == memberValue {
		return prefix
	}
	return prefix + " " + value
}

// CapabilityFact is the key of the layout map that is there if the configuration has a policy's rules.
func CapabilityFact(name policy.Name) string { return "capability." + string(name) }

// LackingBackend is in an HAProxy that has a policy's rules in its folder, but was built without what they need.
func LackingBackend(name policy.Name) string { return "pacer-lacks-" + string(name) }

// IsSecret reports whether an entry belongs to a policy that [policy.Policy.IsSecret], or records its label.
func IsSecret(key haproxy.Key) bool {
	if override, isOverride := overrideAt(key); isOverride {
		return policy.IsSecretLabel(override.Label)
	}
	if key.Table != haproxy.Policies && key.Table != haproxy.Sets {
		return false
	}
	_, rest, _ := strings.Cut(key.Name, "/")
	name, _, _ := strings.Cut(rest, "/")
	p := policy.Named(policy.Name(name))
	return p != nil && p.IsSecret
}

// WithoutSecrets cuts a command or a reply off where it begins to name an entry that [IsSecret].
func WithoutSecrets(text string) string {
	if before, _, found := strings.Cut(text, overridePrefix(app.LabelOverride)); found {
		text = before + overridePrefix(app.LabelOverride) + "..."
	}
	for _, p := range policy.All() {
		if !p.IsSecret {
			continue
		}
		if before, _, found := strings.Cut(text, "/"+string(p.Name)); found {
			text = before + "/" + string(p.Name) + "..."
		}
	}
	return text
}
