// Package app describes what is to be served: apps, their services and tasks, and the problems with them.
// A [Source] lists the apps, and a [Liveness] has a second opinion on their tasks.
//
// It knows neither Marathon's JSON and labels, nor what any HAProxy holds.
package app

import (
	"cmp"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/route"
)

// App is an app or pod as a source describes it. Nothing may change it once it is handed over.
type App struct {
	ID string
	// Services is empty for an app that is not meant for this load balancer.
	Services []Service
	Problems []Problem
	// Version tells one definition of the app from another.
	Version time.Time
	// Instances is how many tasks the app should have, and Update may explain why some have gone.
	Instances int
	Update    Update
	// Deploying is set while a deployment holds the app.
	Deploying bool
	// StartingUntil is set for an app that has yet to get its first fit task. Until then it is not called down.
	StartingUntil time.Time
	// Unserved has the host and address of each port of a task that no service leads to, so that a
	// server which pacer holds on to never sends traffic there.
	Unserved []Task
	// Group is the app's deployment group, if it has one, whether or not it is served.
	Group string
	// Membership tells why an app may have no service.
	Membership Membership
	// ForeignRules has the services that restrict access, with no tasks, of an app [InOtherGroup]. They apply
	// to any of them that HAProxy has and that is held.
	ForeignRules []Service
	// IsPod is set for a pod, which a source may fail to list though it lists the apps.
	IsPod bool
	// Labels explains the app to its operator. It has no bearing on any plan.
	Labels []Label
	// Overrides are the operators' labels that it was read with. Labeller is nil if the source applies none.
	Overrides Overrides
	Labeller  Labeller
	// Recheck asks for another read soon, because a change is due that no event will announce.
	Recheck bool
	// Unreadable says that anything above may be missing or wrong. The app's services then stay as
	// HAProxy has them, except that ended tasks go, and a stricter Exposure, a policy that refuses clients or new Rules apply.
	Unreadable bool
}

// Equal reports whether two reads of an app say the same.
func Equal(a, b App) bool {
	return a.Version.Equal(b.Version) && a.Instances == b.Instances && a.Update == b.Update && a.Deploying == b.Deploying && a.StartingUntil.Equal(b.StartingUntil) &&
		a.Membership == b.Membership && a.IsPod == b.IsPod && a.Overrides.Equal(b.Overrides) &&
		a.Recheck == b.Recheck && a.Unreadable == b.Unreadable && a.Group == b.Group && slices.Equal(a.Unserved, b.Unserved) &&
		slices.Equal(a.Problems, b.Problems) && slices.Equal(a.Labels, b.Labels) &&
		slices.EqualFunc(a.Services, b.Services, EqualServices) && slices.EqualFunc(a.ForeignRules, b.ForeignRules, EqualServices)
}

// Prefix is how the names of the app's services begin, or would.
func (a App) Prefix() string { return Prefix(ServiceName(cmp.Or(a.Group, a.ID), 0)) }

// Membership says which load balancers an app's labels ask for.
type Membership uint8

// The memberships.
const (
	InNoGroup Membership = iota
	InOtherGroup
	InOwnGroup
)

// Update is a change of an app by its owner, for which the source kills tasks.
type Update uint8

const (
	// NoUpdate explains nothing.
	NoUpdate Update = iota
	// Rescaled explains the loss of the tasks that the app has no more use for.
	Rescaled
	// Restarting explains the loss of any task.
	Restarting
)

// Label is a setting of an app, and what came of it.
type Label struct {
	Key string `json:"key"`
	// Value is empty where it may be a secret.
	Value  string `json:"value"`
	Effect string `json:"effect"`
	// Override says which operator's word has set it, if the definition has not.
	Override string `json:"override,omitempty"`
	// Backend names the declared backend that must do the label's job, if pacer cannot.
	Backend string `json:"backend,omitempty"`
	// Restricts is set if that job may be to turn clients away.
	Restricts bool `json:"restricts,omitempty"`
	// Realm and User are those of a label for basic authentication. Each is empty unless it is plain text.
	Realm string `json:"-"`
	User  string `json:"-"`
}

// ServiceName names a port of an app or deployment group as marathon-lb does: "/shop/web" on port
// 10000 is "shop_web_10000". An id may hold letters, digits and "/._-".
func ServiceName(id string, port uint16) string {
	return strings.ReplaceAll(strings.TrimPrefix(id, "/"), "/", "_") + "_" + strconv.Itoa(int(port))
}

// Prefix returns a service's name without its port, which all services of one app share.
func Prefix(service string) string { return strings.TrimRight(service, "0123456789") }

// IsServiceName reports whether [ServiceName] could have made a name from a valid id.
func IsServiceName(name string) bool {
	id := Prefix(name)
	if digits := len(name) - len(id); digits < 1 || digits > 5 || len(id) < 2 || len(name) > route.MaxText {
		return false
	}
	isForeign := func(char rune) bool { return !IsAlphanumeric(char) && char != '_' && char != '-' && char != '.' }
	return id[len(id)-1] == '_' && IsAlphanumeric(rune(id[0])) && !strings.ContainsFunc(id, isForeign)
}

// IsAlphanumeric is for ASCII alone.
func IsAlphanumeric(char rune) bool {
	return 'a' <= char && char <= 'z' || 'A' <= char && char <= 'Z' || '0' <= char && char <= '9'
}

// Hash is the same in every process, and small enough to add to.
func Hash(name string) int { return int(crc32.ChecksumIEEE([]byte(name)) >> 2) }

// GlobalScope stands in a scope for what belongs to no service, such as the certificates. A pass over
// it reads all of HAProxy.
const GlobalScope = ""

// PlainWord spells a task's id, or a group, with only the characters that Marathon's own ids have.
func PlainWord(id string) string {
	// maxWord keeps a key well within what HAProxy takes. The end of a task's id is what sets it apart.
	const maxWord = 256
	return strings.Map(func(char rune) rune {
		if IsAlphanumeric(char) || char == '.' || char == '-' {
			return char
		}
		return '_'
	}, id[max(len(id)-maxWord, 0):])
}
