package app

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// Override is an operator's word that holds on every load balancer, with no deployment.
type Override struct {
	OverrideKey
	// Value is that of a label. It may be a secret, so JSON leaves it out.
	Value  string    `json:"-"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since"`
	// Until is zero for one that lasts until it is lifted.
	Until time.Time `json:"until,omitzero"`
	// Force lets a drain take a service's last serving task, and KeepSessions lets sticky clients stay on its tasks.
	Force        bool `json:"force,omitempty"`
	KeepSessions bool `json:"keepSessions,omitempty"`
}

// OverrideKey is what an override is about. A later one with the same key replaces it.
type OverrideKey struct {
	Kind OverrideKind `json:"kind,omitempty"`
	// Target is a task or an agent as [DrainName] spells it, an app's id, or a range of addresses.
	Target string `json:"target"`
	Label  string `json:"label,omitempty"`
}

// OverrideKind is named after the command that stores it.
type OverrideKind string

// A drain keeps new requests from a task, a label replaces one of an app's, and a block refuses some clients.
const (
	DrainOverride OverrideKind = "drain"
	LabelOverride OverrideKind = "label"
	BlockOverride OverrideKind = "block"
)

// OverrideKinds lists every kind.
func OverrideKinds() []OverrideKind {
	return []OverrideKind{DrainOverride, LabelOverride, BlockOverride}
}

// Key returns the one for a target, with no label.
func (k OverrideKind) Key(target string) OverrideKey { return OverrideKey{Kind: k, Target: target} }

// Subject is the target, and any label.
func (k OverrideKey) Subject() string { return strings.TrimSpace(k.Target + " " + k.Label) }

// Expired reports whether the override's time is up.
func (o Override) Expired(now time.Time) bool { return !o.Until.IsZero() && !now.Before(o.Until) }

// Equal compares the times as instants.
func (o Override) Equal(other Override) bool {
	hasSameTimes := o.Since.Equal(other.Since) && o.Until.Equal(other.Until)
	o.Since, o.Until = other.Since, other.Until
	return hasSameTimes && o == other
}

// IsAsNewAs ignores what is finer than a millisecond, as HAProxy's record of an override does.
func (o Override) IsAsNewAs(other Override) bool {
	return o.Since.UnixMilli() >= other.Since.UnixMilli()
}

// Phrase is the override as a reason.
func (o Override) Phrase() string {
	var text string
	switch {
	case o.Kind == LabelOverride:
		text = "an operator set " + o.Label + " of " + o.Target
	case o.Kind == BlockOverride:
		text = "an operator blocked " + o.Target
	case o.KeepSessions:
		text = "an operator drained " + o.Target + " of new clients"
	default:
		text = "an operator drained " + o.Target
	}
	if !o.Until.IsZero() {
		text += " until " + o.Until.UTC().Format(time.RFC3339)
	}
	if o.Reason != "" {
		text += ": " + o.Reason
	}
	return text
}

// CompareOverrides puts the oldest first.
func CompareOverrides(a, b Override) int {
	return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Target, b.Target), cmp.Compare(a.Label, b.Label), cmp.Compare(a.Kind, b.Kind))
}

// Overrides holds some by their keys. Nothing may change it once it is handed over.
type Overrides map[OverrideKey]Override

// OverridesOf returns a list as a set.
func OverridesOf(list ...Override) Overrides {
	all := make(Overrides, len(list))
	for _, o := range list {
		all[o.OverrideKey] = o
	}
	return all
}

// Sorted returns the overrides, oldest first.
func (all Overrides) Sorted() []Override {
	return slices.SortedFunc(maps.Values(all), CompareOverrides)
}

// Equal compares the overrides by value.
func (all Overrides) Equal(other Overrides) bool { return maps.EqualFunc(all, other, Override.Equal) }

// Only returns those that pass a test, or nil if none does.
func (all Overrides) Only(passes func(Override) bool) (kept Overrides) {
	for key, o := range all {
		if !passes(o) {
			continue
		}
		if kept == nil {
			kept = Overrides{}
		}
		kept[key] = o
	}
	return kept
}

// Of returns those of one kind.
func (all Overrides) Of(kind OverrideKind) Overrides {
	return all.Only(func(o Override) bool { return o.Kind == kind })
}

// InForce returns those whose time is not up.
func (all Overrides) InForce(now time.Time) Overrides {
	return all.Only(func(o Override) bool { return !o.Expired(now) })
}

// With returns the overrides and some more, which replace those that have the same keys.
func (all Overrides) With(more Overrides) Overrides {
	if len(more) == 0 {
		return all
	}
	both := make(Overrides, len(all)+len(more))
	maps.Copy(both, all)
	maps.Copy(both, more)
	return both
}

// NewerThan returns those that some others lack, or have only an older version of.
func (all Overrides) NewerThan(others Overrides) Overrides {
	return all.Only(func(o Override) bool {
		other, exists := others[o.OverrideKey]
		return !exists || !other.IsAsNewAs(o)
	})
}

// LabelsByApp returns the labels, by the ids of their apps.
func (all Overrides) LabelsByApp() map[string]Overrides {
	byApp := map[string]Overrides{}
	for key, o := range all.Of(LabelOverride) {
		if byApp[o.Target] == nil {
			byApp[o.Target] = Overrides{}
		}
		byApp[o.Target][key] = o
	}
	return byApp
}

// KnownOverrides is what a [Liveness] knows of them. The zero value is sure of nothing.
type KnownOverrides struct {
	// Overrides are those of the last good list of each kind.
	Overrides Overrides
	Lists     map[OverrideKind]ListState
	// Garbled has the targets whose stored overrides cannot be understood. Its keys have no label.
	Garbled map[OverrideKey]bool
}

// ListState says whether the stored overrides of one kind are known.
type ListState uint8

const (
	// NoList is for a pacer with no ZooKeeper, and for one where none has been stored or all is lost.
	NoList ListState = iota
	// ListAwaited has never been read.
	ListAwaited
	// ListFailing cannot be read any more.
	ListFailing
	// ListCurrent is the only state in which a missing override has been lifted.
	ListCurrent
)

// Equal compares by value.
func (k KnownOverrides) Equal(other KnownOverrides) bool {
	return k.Overrides.Equal(other.Overrides) && maps.Equal(k.Lists, other.Lists) && maps.Equal(k.Garbled, other.Garbled)
}

// IsSureOf reports whether it is known if an override is stored, and as what.
func (k KnownOverrides) IsSureOf(o Override) bool {
	return k.Lists[o.Kind] == ListCurrent && !k.Garbled[o.Kind.Key(o.Target)]
}

// InForce returns the overrides that apply, given those that have applied so far. Doubt lifts none of those.
func (k KnownOverrides) InForce(sofar Overrides, now time.Time) Overrides {
	doubted := sofar.Only(func(o Override) bool { return !k.IsSureOf(o) })
	for key, o := range doubted {
		// HAProxy's record lacks the reason.
		if own, exists := k.Overrides[key]; exists && own.IsAsNewAs(o) && o.IsAsNewAs(own) {
			doubted[key] = own
		}
	}
	return k.Overrides.Only(k.IsSureOf).With(doubted).InForce(now)
}
