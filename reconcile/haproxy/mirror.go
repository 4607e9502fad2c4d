package haproxy

import (
	"github.com/pacer/pacer/reconcile/app"
)

// Mirror keeps what an HAProxy needs to serve from its first moment.
type Mirror interface {
	// Save is called off the hot path: at once when routes or access rules have changed, and about
	// once a second. It gets the same snapshot for as long as nothing has changed, and must not modify it.
	Save(snapshot *Snapshot) error
}

// Snapshot is pacer's share of one HAProxy, together with any entries that operators have added to
// its maps.
type Snapshot struct {
	// Backends are the spare and dynamic ones in use, in order of name.
	Backends []SavedBackend
	// Declared are the operator's backends that pacer serves from. They have no profile.
	Declared []SavedBackend
	// RulesIDs has the id of each of those that says which access rules it enforces.
	RulesIDs map[string]int
	Entries  map[Key]string
	// Certificates lack their PEM if only HAProxy still has it.
	Certificates []Certificate
}

// SavedBackend is a backend with the servers that take traffic.
type SavedBackend struct {
	Name    string
	Profile app.Profile
	Servers []ServerSpec
}
