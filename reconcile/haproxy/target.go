// Package haproxy describes what an HAProxy holds, and the commands that change it. A [Target] is one way to reach it.
//
// It does no I/O, and does not know which commands are due.
package haproxy

import (
	"context"
	"time"
)

// Target is one HAProxy. It may have several sessions at once.
type Target interface {
	// String returns the target's address, with no secret in it.
	String() string
	// Connect opens a session with whichever process serves now. ctx bounds only the opening.
	Connect(ctx context.Context) (Session, error)
}

// Session is the conversation of one pass. Its calls set their own deadlines.
type Session interface {
	// Read returns what the query names. What is missing from the result is known not to exist: if
	// in doubt, or if the process is stopping, Read fails.
	Read(ctx context.Context, query Query) (State, error)
	// Send runs the commands in order, and returns a result for each. A refused command does not
	// stop the next. A command whose effect is already there succeeds, so each can be repeated.
	Send(ctx context.Context, commands []Command) []error
	// Close lets go of the process, so that it can exit after an operator's reload.
	Close() error
}

// Query names the part of HAProxy's state that a pass needs. The zero query reads only the process.
type Query struct {
	// All asks for every backend, server and certificate, and every entry of every [Table].
	All bool
	// OtherTables adds to that the maps of an older format.
	OtherTables []Table
	// Servers names backends of which only the existence and the servers are needed.
	Servers []string
	// Backends names backends that are needed whole.
	Backends []string
	// Entries are matched exactly, even in a table that HAProxy searches by prefix.
	Entries []Key
	// Traffic names backends whose traffic is needed.
	Traffic []string
}

// State is what HAProxy reports.
type State struct {
	Process  Process
	Backends map[string]Backend
	// Entries holds the first value of a key that occurs twice, as that is the one in force. It has
	// no [Layout] entries if the configuration lacks pacer's maps.
	Entries map[Key]string
	// Traffic has the servers only of the backends that have a connection.
	Traffic map[string]BackendTraffic
	// Certificates are the lines of pacer's certificate list, with no PEM.
	Certificates []Certificate
	// Authorities counts the certificates of each that HAProxy has, by name. An interrupted change leaves one with none.
	Authorities map[string]int
	// Ports are those of the listeners that HAProxy reports, which takes "option socket-stats". Only
	// a query for everything returns them.
	Ports []uint16
	// ConfigFiles are the paths by which HAProxy read its configuration. Only a query for everything returns
	// them, and only over the socket.
	ConfigFiles []string
}

// Process is the HAProxy process that answered.
type Process struct {
	// ID changes when HAProxy is restarted or reloaded, and at no other time.
	ID string
	// Version is HAProxy's, such as "3.2.1".
	Version string
	// Started is when it began to read its configuration. The Data Plane API makes it up to a second late.
	Started time.Time
	// Descriptors is how many files it may have open, or zero if that is not known.
	Descriptors int
	Can         Abilities
}

// Abilities says what can be done to a process over the transport at hand.
type Abilities struct {
	AddBackends bool
	// AddOptions is set if a new server takes its weight and its other options.
	AddOptions  bool
	SetWeights  bool
	StartChecks bool
	// StopChecks also says that [Server.CheckRunning], CheckPort and Down are reported.
	StopChecks bool
	// Cookies is set if a new server gets a sticky cookie, and SetCookies if that is the one of its [ServerSpec].
	// Otherwise HAProxy derives it from the address.
	Cookies     bool
	SetCookies  bool
	CutSessions bool
	// QuickTraffic is unset if [Query.Traffic] costs the statistics of every backend and server.
	QuickTraffic bool
	// Certificates includes authorities, and LongAuthorities those that take more than one command.
	Certificates, LongAuthorities bool
}
