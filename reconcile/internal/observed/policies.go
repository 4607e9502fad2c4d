package observed

import (
	"iter"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/serveropts"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// InForce names the policies that HAProxy applies to a service.
func (o *State) InForce(service string) route.Words {
	return entry.PoliciesIn(o.Entries[haproxy.Bindings.Key(service)])
}

// PoliciesOf reads their settings back.
func (o *State) PoliciesOf(service string) policy.Settings {
	var settings map[policy.Name]policy.Setting
	for _, word := range o.InForce(service).All() {
		name := policy.Name(word)
		members := slices.Collect(o.MembersOf(service, o.GenerationOf(service, name)))
		lazy.Set(&settings, name, policy.Setting{Value: o.Entries[entry.ValueKey(service, name)], Members: members})
	}
	return settings
}

// GenerationOf returns the one in which HAProxy looks for the members of a setting. It is empty if there is none.
func (o *State) GenerationOf(service string, name policy.Name) entry.Generation {
	return entry.Generation(o.Entries[entry.SetKey(service, name)])
}

// MembersOf yields those of one of a service's generations, in order.
func (o *State) MembersOf(service string, g entry.Generation) iter.Seq[string] {
	return func(yield func(string) bool) {
		if g == "" {
			return
		}
		for key := range o.Keys[service].From(g.Key(""), haproxy.CompareKeys) {
			prefix, isMember := strings.CutPrefix(key.Name, string(g))
			if key.Table != haproxy.Sets || !isMember || !yield(entry.Member(prefix, o.Entries[key])) {
				return
			}
		}
	}
}

// OptionsOf returns the sets of options that HAProxy has for a service's servers, in a new map or nil.
func (o *State) OptionsOf(service string) serveropts.Records {
	var records map[haproxy.OptionsNumber]serveropts.Record
	for key := range o.KeysIn(service, haproxy.Options) {
		lazy.Set(&records, entry.NumberOf(key), serveropts.ParseRecord(o.Entries[key]))
	}
	return records
}
