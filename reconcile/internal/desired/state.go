// Package desired merges apps and their deployment groups into the services that should exist, and says
// how far the source of those can be believed.
//
// It is pure, and does not know what any HAProxy holds.
package desired

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/route"
)

// State is what one HAProxy should hold, indexed so that a change costs no more than its app.
type State struct {
	Services map[string]*Service
	// Claims lists the services that ask for each route. Its lists are replaced, never changed.
	Claims map[route.Match][]string
	// Covering is the same for the host routes of the few services whose rules may cover neighbours.
	Covering map[route.Match][]string
	// CoveringIndex has the keys of Covering.
	CoveringIndex *route.Index
	// Apps has every app that the source lists, by id. Listings counts the times that one has come, has
	// gone, or has begun or ceased to be unreadable.
	Apps     map[string]*Summary
	Listings int
	// Foreign has the apps' ForeignRules, by name.
	Foreign map[string]*Service
	// Certificates and Authorities are nil if they are not pacer's to manage.
	Certificates *CertificateSet
	Authorities  *certs.Authorities
	// EarlierCertificates let a last good copy get other lines, when its hosts' authorities change.
	EarlierCertificates []certs.Use
	// Overrides has, among those that it is not sure of, the ones that the apps were read with.
	Overrides app.KnownOverrides
	// asking counts the services that ask for a client certificate under each host or wildcard.
	asking map[string]int
}

// New returns a state with no app, whose overrides are not known yet.
func New() *State {
	return &State{
		Services: map[string]*Service{}, Claims: map[route.Match][]string{}, Covering: map[route.Match][]string{}, CoveringIndex: &route.Index{},
		Apps: map[string]*Summary{}, Overrides: app.KnownOverrides{Lists: map[app.OverrideKind]app.ListState{app.DrainOverride: app.ListAwaited}},
	}
}

// Clone returns a copy for another goroutine to plan from.
func (d *State) Clone() *State {
	return &State{
		Services: maps.Clone(d.Services), Covering: maps.Clone(d.Covering), CoveringIndex: route.Union(d.CoveringIndex),
		Apps: maps.Clone(d.Apps), Certificates: d.Certificates, EarlierCertificates: d.EarlierCertificates,
		Authorities: d.Authorities, Overrides: d.Overrides,
	}
}

// Apply takes in an update, and returns the services that need a pass.
func (d *State) Apply(u Update) (affected []string) {
	var coverChanged []route.Match
	for name, next := range u.Services {
		last := d.Services[name]
		if d.changesWhoIsAsked(last, next) {
			affected = append(affected, app.GlobalScope)
		}
		d.countAsking(last, -1)
		d.countAsking(next, 1)
		if !coversAlike(last, next) {
			coverChanged = append(coverChanged, d.putCovering(name, last, next)...)
		}
		affected = append(affected, name)
		affected = append(affected, d.put(name, next)...)
	}
	if coverChanged != nil {
		affected = append(affected, d.ServicesUnder(coverChanged)...)
	}
	for id, next := range u.Apps {
		d.putApp(id, next)
	}
	if u.Overrides != nil {
		d.Overrides = *u.Overrides
		affected = append(affected, app.GlobalScope)
	}
	return affected
}

// putApp replaces the summary of an app, or removes it if next is nil.
func (d *State) putApp(id string, next *Summary) {
	last := d.Apps[id]
	if last == nil || next == nil || last.IsUnreadable || next.IsUnreadable {
		d.Listings++
	}
	for i := 0; last != nil && i < len(last.ForeignRules); i++ {
		delete(d.Foreign, last.ForeignRules[i].Name)
	}
	if next == nil {
		delete(d.Apps, id)
		return
	}
	d.Apps[id] = next
	for _, rules := range next.ForeignRules {
		lazy.Set(&d.Foreign, rules.Name, &Service{Service: rules, App: id})
	}
}

// Update is what has changed in the apps.
type Update struct {
	// Services maps names to their new state, which is nil for one that is gone.
	Services map[string]*Service
	// Apps maps ids to their new summaries, which are nil for the apps that are gone.
	Apps map[string]*Summary
	// Ended holds the ids of the tasks that were reported dead. Described holds those of the apps that
	// were read whole or reported gone, as opposed to being left out of a list.
	Ended, Described map[string]bool
	// Overrides is set if they have changed.
	Overrides *app.KnownOverrides
}

// NewUpdate returns an update that changes nothing.
func NewUpdate() *Update {
	return &Update{Services: map[string]*Service{}, Apps: map[string]*Summary{}, Ended: map[string]bool{}, Described: map[string]bool{}}
}

// Add merges a later update in.
func (u *Update) Add(later Update) {
	u.Overrides = cmp.Or(later.Overrides, u.Overrides)
	maps.Copy(u.Services, later.Services)
	maps.Copy(u.Apps, later.Apps)
	maps.Copy(u.Ended, later.Ended)
	maps.Copy(u.Described, later.Described)
}

// Summary is what matters of an app apart from its services.
type Summary struct {
	// Prefix is how the names of the app's services begin, or would.
	Prefix                    string
	Membership                app.Membership
	HasServices, IsUnreadable bool
	// These are as in an [app.App].
	unserved     []app.Task
	ForeignRules []app.Service
}

// SummaryOf sums an app up.
func SummaryOf(app app.App) *Summary {
	return &Summary{
		Prefix: app.Prefix(), Membership: app.Membership, HasServices: len(app.Services) > 0, IsUnreadable: app.Unreadable,
		unserved: app.Unserved, ForeignRules: app.ForeignRules,
	}
}

// HaveOneSummary reports whether two versions of an app have the same [Summary].
func HaveOneSummary(a, b app.App) bool {
	isListedAlike := a.ID == b.ID && a.Group == b.Group && a.Membership == b.Membership && a.Unreadable == b.Unreadable
	hasSamePorts := (len(a.Services) > 0) == (len(b.Services) > 0) && slices.Equal(a.Unserved, b.Unserved)
	return isListedAlike && hasSamePorts && slices.EqualFunc(a.ForeignRules, b.ForeignRules, app.EqualServices)
}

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
	Pods      PodsState
	PodsError string
	// AbsenceDoubt is the liveness's reason to disbelieve absence.
	AbsenceDoubt string
	// Listings is as in [State].
	Listings int
}

// PodsState says whether the last list had the pods.
type PodsState uint8

// The states.
const (
	PodsListed PodsState = iota
	// PodsRefused may only mean that the source has no pods.
	PodsRefused
	// PodsFailing is for the first tries, after which they are PodsFailed.
	PodsFailing
	PodsFailed
)
