package haproxy

import (
	"context"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
)

// Mirror keeps the folder that one HAProxy starts from, so that a new process serves from its first moment.
// Only Watch and ReadCertificate run beside its other calls.
type Mirror interface {
	// Take notes a snapshot, and does no I/O.
	Take(snapshot *Snapshot)
	// Save brings the folder up to date. It is called after each change, and about once a second. If it
	// fails, the last save stays in force.
	Save(ctx context.Context) Folder
	// Inspect is Save without the writing.
	Inspect(ctx context.Context) Folder
	// ReadCertificate returns the copy of one that a process has, or nil if its folder lacks that.
	ReadCertificate(running *Snapshot, name string) []byte
	// Watch calls onStart whenever an HAProxy begins to read a folder, and onEdit when a file there has changed.
	// It returns when ctx ends, or at once where the system cannot tell.
	Watch(ctx context.Context, dir string, onStart, onEdit func())
}

// Snapshot is pacer's share of one HAProxy, together with any entries that operators have added to its maps.
type Snapshot struct {
	Process Process
	// Layout is the process's table of that name. It is empty if the configuration is not pacer's.
	Layout map[string]string
	// ConfigFiles is that of the [State].
	ConfigFiles []string
	// IsWhole is set if the rest is all that there is. Otherwise it is what has changed since the last snapshot.
	IsWhole  bool
	Backends []SavedBackend
	// An entry that has gone has an empty value.
	Entries map[Key]string
	// Certificates are only in a whole snapshot. They lack their PEM if only HAProxy still has it.
	Certificates []Certificate
	// Authorities are only in a whole snapshot too. No server names another, up to the next whole one.
	Authorities []Certificate
	// LacksCertificates is set if HAProxy's cannot be read. The saved ones then stay.
	LacksCertificates bool
}

// SavedBackend is a backend with the servers that take traffic.
type SavedBackend struct {
	Name string
	// Profile is zero if the backend is declared.
	Profile app.Profile
	// RulesID is the id of a declared backend, if that says which access rules it enforces.
	RulesID int
	Servers []ServerSpec
	// IsGone is set if pacer no longer serves from it.
	IsGone bool
}

// Folder is the state of the folder that an HAProxy starts from. It is zero if pacer has none to keep.
type Folder struct {
	// Dir is empty if the folder has not been found.
	Dir string `json:"dir"`
	// Error says why the folder cannot be kept up to date, and how to mend that.
	Error string `json:"error,omitempty"`
	// PendingReload names the flags and files that differ from those that the running process has loaded.
	PendingReload []string `json:"pendingReload,omitempty"`
	// LacksServers is set if a new process would start without some that the running one has.
	LacksServers bool `json:"-"`
	// Problems are those of the operator's files.
	Problems []app.Problem `json:"-"`
}

// DescribePending says what waits for a reload.
func (f Folder) DescribePending() string {
	return "HAProxy has not loaded the changes to " + strings.Join(f.PendingReload, ", ") + " in " + f.Dir
}
