package app

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Tally counts some requests, and those of them that failed.
type Tally struct {
	Requests int64 `json:"requests"`
	Errors   int64 `json:"errors"`
}

// Plus returns the sum of two.
func (t Tally) Plus(other Tally) Tally {
	return Tally{t.Requests + other.Requests, t.Errors + other.Errors}
}

// Minus returns what is left without some of them.
func (t Tally) Minus(other Tally) Tally {
	return Tally{t.Requests - other.Requests, t.Errors - other.Errors}
}

// Ratio is the part of the requests that failed.
func (t Tally) Ratio() float64 { return float64(t.Errors) / float64(max(t.Requests, 1)) }

// Ejection is one HAProxy's decision to take traffic from a task, or from a canary, that fails far more
// requests than the others.
type Ejection struct {
	Service string `json:"service"`
	App     string `json:"app"`
	// Task and Address are zero for a canary.
	Task    string         `json:"task,omitempty"`
	Address netip.AddrPort `json:"address,omitzero"`
	Since   time.Time      `json:"since"`
	// Until is when a task is tried again. A canary has none: it is out until its [Deployment] has another DefinedAt or SharedAt.
	Until     time.Time `json:"until,omitzero"`
	DefinedAt time.Time `json:"-"`
	SharedAt  time.Time `json:"-"`
	// Count says how many times in a row the task has been ejected.
	Count int `json:"count"`
	// Own and Others are the evidence.
	Own    Tally `json:"own"`
	Others Tally `json:"others"`
	// IsInForce is set by the plan. It is unset once the time is up, and while the others cannot do without it.
	IsInForce bool `json:"-"`
}

// IsOfCanary is false for the ejection of one task.
func (e Ejection) IsOfCanary() bool { return !e.Address.IsValid() }

// IsOf reports whether the ejection is that of a task.
func (e Ejection) IsOf(task *Task) bool { return PlainWord(e.Task) == PlainWord(task.ID) }

// Subject is a task's address, or a canary's id without its first slash.
func (e Ejection) Subject() string {
	if e.IsOfCanary() {
		return strings.TrimPrefix(e.App, "/")
	}
	return e.Address.String()
}

// Name is the id of the task, or of the canary.
func (e Ejection) Name() string { return cmp.Or(e.Task, e.App) }

// Phrase gives the evidence and the end, as a task's reason.
func (e Ejection) Phrase() string {
	if e.IsOfCanary() {
		return fmt.Sprintf(`%s failed %d of %d requests and its group's other apps %d of %d, so it has no share until its definition changes or "pacer label" sets one`,
			e.App, e.Own.Errors, e.Own.Requests, e.Others.Errors, e.Others.Requests)
	}
	return fmt.Sprintf("it failed %d of %d requests and its app's other tasks %d of %d, so it is ejected until %s",
		e.Own.Errors, e.Own.Requests, e.Others.Errors, e.Others.Requests, e.Until.UTC().Format(time.RFC3339))
}

// Ejections are those of one service, by [Ejection.Subject]. Nothing may change it once it is handed over.
type Ejections map[string]Ejection

// Sorted returns them oldest first.
func (all Ejections) Sorted() []Ejection {
	return slices.SortedFunc(maps.Values(all), func(a, b Ejection) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Subject(), b.Subject()))
	})
}

// With returns the ejections and some more. Of two with one subject, the later counts.
func (all Ejections) With(more ...Ejection) Ejections {
	if len(more) == 0 {
		return all
	}
	both := make(Ejections, len(all)+len(more))
	maps.Copy(both, all)
	for _, e := range more {
		if e.Since.After(both[e.Subject()].Since) {
			both[e.Subject()] = e
		}
	}
	return both
}
