package app

import (
	"context"
	"errors"
	"time"
)

// Source says which apps exist. Its methods may be called concurrently, and set their own deadlines.
type Source interface {
	// Apps returns every app, those without services included. A failed, partial or suspect read
	// is an error, never a shorter list. Only the pods may be left out, if the list says so.
	Apps(ctx context.Context) (List, error)
	// App returns one app, or [ErrNoApp] if the source is sure that there is none.
	App(ctx context.Context, id string) (App, error)
	// Watch tells w of changes until ctx ends, reconnecting by itself. A source that cannot watch
	// may return at once, and is polled.
	Watch(ctx context.Context, w Watcher)
	// SetLabels has the reads that begin from now on apply some operators' labels, which are by app.
	SetLabels(byApp map[string]Overrides)
}

// Labeller has the labels of an app's definition.
type Labeller interface {
	// Relabel returns the app as it is under other overrides, with no read of the source. It is
	// [App.Unreadable] if only a read could tell its tasks.
	Relabel(a App, overrides Overrides) App
}

// List is all that a [Source] has.
type List struct {
	Apps []App
	// PodsError says why the pods are left out, if they are.
	PodsError error
	// MayHaveNoPods is set if that error can also mean that the source has no such thing.
	MayHaveNoPods bool
}

// PodsFailure is the PodsError, unless that may be harmless.
func (l List) PodsFailure() error {
	if l.MayHaveNoPods {
		return nil
	}
	return l.PodsError
}

// ReleaseSlot lets another app be read while the call to a source's App that was given ctx goes on.
// Only a few such calls run at once, to spare the source's server, so one that has its reply and waits
// for something else should make room. With any other context it does nothing.
func ReleaseSlot(ctx context.Context) {
	if release, ok := ctx.Value(slotKey{}).(func()); ok {
		release()
	}
}

// WithSlot returns the context for a call to a source's App, in which [ReleaseSlot] calls release.
func WithSlot(ctx context.Context, release func()) context.Context {
	return context.WithValue(ctx, slotKey{}, release)
}

type slotKey struct{}

// ErrNoApp is a source's word that an app does not exist.
var ErrNoApp = errors.New("no such app")

// ErrNoStream is a source's word that it never announces changes, as opposed to failing to.
var ErrNoStream = errors.New("no event stream")

// Watcher hears from a [Source]. Its methods never block, and may be called concurrently.
type Watcher interface {
	// Changed asks for a read of one app, or of all if app is empty.
	Changed(app string)
	// Told applies what an event tells of an app, and asks for a read to confirm it.
	Told(news News)
	// Streaming says that changes are now announced, which implies Changed for all apps, or with an
	// error that they are not, so that the source is polled. A lossless stream drops no event while it lasts.
	Streaming(isLossless bool, err error)
	// Answering says why the source shows no sign of life, or with nil that it does again.
	Answering(err error)
}

// News is what an event tells of an app.
type News struct {
	// App has an ID and, if the event describes tasks, those alone: in Unserved, and in Services that
	// have only a name besides. They count only for the app's Version.
	App App
	// Ended has the ids of tasks that are terminal.
	Ended []string
	// Patience is how long the read may wait. Zero means that the event does not tell all.
	Patience time.Duration
}

// Liveness is a second opinion on tasks, and on whether the source can be believed. Its methods may
// be called concurrently, and only Run and Settle block.
type Liveness interface {
	// Run keeps the verdicts current until ctx ends. It calls changed, which never blocks, with the
	// id of an app whose verdicts changed, or with an empty id when Doubt did.
	Run(ctx context.Context, changed func(app string))
	// Judge returns app with the tasks' states and weights amended, leaving its argument untouched,
	// and follows from then on what the app's services ask for. A task that awaits its first verdict
	// is [Unknown]. An app with no services ends the following.
	Judge(app App) App
	// Settle waits, while Run runs, until everything followed has a first verdict or has failed.
	Settle(ctx context.Context)
	// Apps returns the apps that the liveness itself defines. Their ids do not begin with "/".
	Apps() []App
	// Doubt says why a task's mere absence cannot be believed now, or is empty if it can.
	Doubt() string
	// GraceEnd says until when an outage causes doubt, if it ends now or has ended. It may be in the past.
	GraceEnd() time.Time
	// Overrides returns what operators have stored. A change is told as one of Doubt is.
	Overrides() KnownOverrides
}

// SourceStatus says how the full reads of the source, and its stream, are faring.
type SourceStatus struct {
	LastAttempt time.Time `json:"lastAttempt,omitzero"`
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	Error       string    `json:"error,omitempty"`
	Streaming   bool      `json:"streaming"`
	StreamError string    `json:"streamError,omitempty"`
	// StreamLost is set if the source has a stream that cannot be followed.
	StreamLost bool `json:"streamLost,omitempty"`
	// LeaderError says why the source shows no sign of life.
	LeaderError string `json:"leaderError,omitempty"`
	// Notice is set if no app has a service, as in "12 apps read, none in group external".
	Notice string `json:"notice,omitempty"`
	// MatchesNoGroup is set if that is because the apps that have a group are all in others.
	MatchesNoGroup bool `json:"-"`
	// Heartbeat is when a full read last began or ended, or was found not to be needed.
	Heartbeat time.Time `json:"heartbeat,omitzero"`
}
