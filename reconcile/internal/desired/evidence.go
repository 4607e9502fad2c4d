package desired

import (
	"time"
)

// Evidence is what is known of how far the sources can be believed.
type Evidence struct {
	Doubts
	// The source has answered without a failure from SteadySince, and began its last full list at ListedAt.
	SteadySince, ListedAt time.Time
}

// Doubts are the reasons to disbelieve the sources. A hold is judged again when they change.
type Doubts struct {
	HasList bool
	// IsUnread is set if the last list has failed, or the source shows no sign of life.
	IsUnread bool
	// NoApps is set if the source lists no app. If it lists some but none with a service, NoServices says so.
	NoApps     bool
	NoServices string
	// MatchesNoGroup is set if the apps that have a group are all in others.
	MatchesNoGroup bool
	// NoTasks is set if the apps with services ask for tasks, and list none.
	NoTasks bool
	// Pods says what is known of the pods, and PodsError why the last list lacks them, if it does.
	Pods      podsState
	PodsError string
	// Liveness is the liveness's reason to disbelieve absence.
	Liveness string
	// Listings is as in [State].
	Listings int
}

// podsState says whether the last list had the pods.
type podsState uint8

const (
	PodsListed podsState = iota
	// PodsRefused may only mean that the source has no pods.
	PodsRefused
	// PodsFailing is for the first tries, after which they are PodsFailed.
	PodsFailing
	PodsFailed
)
