// Package template reads the labels with which an app replaces a piece of marathon-lb's HAProxy
// configuration. It turns the lines that it understands into typed settings, and describes the rest.
// No text passes through but host names, paths and headers, which the caller must check.
package template

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
)

// Port is what marathon-lb chooses a port's templates by.
type Port struct {
	// Texts holds the port's templates by name, such as "BACKEND_HEAD".
	Texts map[string]string
	// Hosts counts its hosts.
	Hosts                        int
	IsHTTP, HasPath, HasAuth     bool
	HasCheck, HasHTTPCheck       bool
	Redirects, HSTS, Sticky      bool
	Strips, Relocates, HasAllows bool
	// HasClientCA and HasTaskCA are set if a label names that authority, so that a line need not.
	HasClientCA, HasTaskCA bool
}

// Settings is how a port's templates differ from the stock ones. The zero value is no difference.
type Settings struct {
	ServerTimeout, TunnelTimeout time.Duration
	// ClientTimeout is set for a TCP port only.
	ClientTimeout time.Duration
	// BalanceKey is set if Balance is [app.ByKey].
	Balance    app.Balance
	BalanceKey policy.Setting
	// HasCookie is set if a line has HAProxy insert a cookie. Cookie is zero if that is the stock one.
	HasCookie bool
	Cookie    policy.Setting
	CheckHost string
	Pace      Pace
	Server    Server
	// ListenPort replaces the service port in the listener, and ListenTLS ends TLS there.
	ListenPort uint16
	ListenTLS  bool
	// OffersHTTP2 is set if the listener's handshake does.
	OffersHTTP2 bool
	// ClientCAFrom names the template whose bind line demands a certificate, and ClientCA is that line's authority.
	ClientCAFrom, ClientCA string
	// DemandsCertificate is set if the bind options may ask every client of the port's hosts for one, in a way that is not understood.
	DemandsCertificate bool
	// Matches is nil if the stock rules lead to the port from ports 80 and 443.
	Matches []Match
	// AddsRedirect is set if one of those rules redirects to HTTPS, though no label asks for that.
	AddsRedirect bool
	// Asked has the policies that the templates ask for, in their order. A template that is left to a declared
	// backend asks for none, as its lines depend on each other.
	Asked []Asked
	// Off holds the stock features whose line a template leaves out.
	Off Feature
	// Unread has an entry for each template with a line that was not understood.
	Unread map[string]Unread
	// Unused names the templates that marathon-lb would not use for this port. They set nothing.
	Unused map[string]bool
}

// Server is what a server line asks for.
type Server struct {
	// Host is a fixed address or name. With OnAgent, it is the task's agent instead.
	Host    string
	OnAgent bool
	// Port is zero for the task's own.
	Port       uint16
	TLS, HTTP2 bool
	MaxConn    int32
	SendProxy  uint8
	Identity   app.Identity
	// HasCookie is set if the line itself gives the server one.
	HasCookie bool
}

// Pace is how often a server is checked, and how many results in a row count. A zero field leaves that to Marathon's check.
type Pace struct {
	Interval   time.Duration
	Fall, Rise int
}

// Feature is a set of things that the stock templates do.
type Feature uint16

// The features.
const (
	Listener Feature = 1 << iota
	listenerGlue
	AppID
	Redirect
	HSTS
	Sticky
	Strip
	Relocate
	Check
	HTTPCheck
	serverLine
	allowList
	appIDRule
)

// Unread describes what was not understood of one template.
type Unread struct {
	// What names the first such line by its keyword. It holds nothing that could be a secret.
	What string
	// Restricts is set if any such line may turn clients away, and Covers if those may be clients of
	// other apps on the same hosts.
	Restricts, Covers bool
	// Closes is set if any such line asks for a protection that neither pacer nor a backend can give: a
	// verified certificate, or TLS or a PROXY header on a server line that is not applied.
	Closes bool
	// LacksAuthority is set if the line that What names would be understood if it had one.
	LacksAuthority bool
	// Beyond is set if no backend can do the job of any such line.
	Beyond Part
}

// Part is a part of the configuration that no declared backend reaches.
type Part uint8

// The parts.
const (
	ServerPart Part = iota + 1
	ListenerPart
	RoutingPart
)

// place is where marathon-lb puts a template.
type place uint8

const (
	inListener place = 1 << iota
	inBackend
	inRouting
	inAppID
	inAllowList
	// onServer and onBind templates are not lines, but more words for one.
	onServer
	onBind
)

// kind describes a template.
type kind struct {
	name  string
	place place
	// isUsed says whether marathon-lb uses it for a port, and gives is what its stock lines do.
	isUsed func(*Port) bool
	gives  Feature
}

func always(*Port) bool { return true }

// kinds is in the order of marathon-lb's configuration, where a later line overrules an earlier one.
// Those for ports 80 and 443 are in routing.go.
var kinds = []kind{
	{"FRONTEND_HEAD", inListener, always, Listener},
	{"BIND_OPTIONS", onBind, always, 0},
	{"FRONTEND_BACKEND_GLUE", inListener, always, listenerGlue},
	{"HTTP_FRONTEND_APPID_ACL", inAppID, func(p *Port) bool { return p.IsHTTP }, AppID | appIDRule},
	{"BACKEND_HEAD", inBackend, always, 0},
	{"BACKEND_HSTS_OPTIONS", inBackend, func(p *Port) bool { return p.HSTS }, HSTS},
	{"BACKEND_HTTP_OPTIONS", inBackend, func(p *Port) bool { return p.IsHTTP }, 0},
	{"HTTP_BACKEND_PROXYPASS_GLUE", inBackend, func(p *Port) bool { return p.Strips }, Strip},
	{"HTTP_BACKEND_REVPROXY_GLUE", inBackend, func(p *Port) bool { return p.Relocates }, Relocate},
	{"HTTP_BACKEND_NETWORK_ALLOWED_ACL", inAllowList, func(p *Port) bool { return p.HasAllows && p.IsHTTP }, allowList},
	{"TCP_BACKEND_NETWORK_ALLOWED_ACL", inAllowList, func(p *Port) bool { return p.HasAllows && !p.IsHTTP }, allowList},
	{"BACKEND_STICKY_OPTIONS", inBackend, func(p *Port) bool { return p.Sticky }, Sticky},
	{"BACKEND_HTTP_HEALTHCHECK_OPTIONS", inBackend, func(p *Port) bool { return p.HasHTTPCheck }, HTTPCheck},
	{"BACKEND_TCP_HEALTHCHECK_OPTIONS", inBackend, func(p *Port) bool { return p.HasCheck && !p.HasHTTPCheck }, 0},
	{"BACKEND_SERVER_OPTIONS", inBackend, always, serverLine | Check},
	{"BACKEND_SERVER_HTTP_HEALTHCHECK_OPTIONS", onServer, func(p *Port) bool { return p.HasHTTPCheck }, Check},
	{"BACKEND_SERVER_TCP_HEALTHCHECK_OPTIONS", onServer, func(p *Port) bool { return p.HasCheck && !p.HasHTTPCheck }, Check},
}

// Names lists the templates that [Read] knows.
func Names() []string {
	names := slices.Sorted(maps.Keys(stockRouting))
	for _, k := range kinds {
		names = append(names, k.name)
	}
	return names
}

// reader reads the templates of one port.
type reader struct {
	*Port
	Settings
	// name is the template at hand, and found holds the features that its lines have given.
	name  string
	found Feature
	rules rules
	// peer is of the line at hand.
	peer peer
	// isUnused is set if marathon-lb would not use the template.
	isUnused bool
	// The last three are of all the backend's templates together.
	backendACLs map[string]*test
	redirects   []policy.Redirect
	ruleCount   int
}

// Read returns what a port's templates come to.
func Read(port Port) Settings {
	r := &reader{Port: &port, Settings: Settings{Unread: map[string]Unread{}, Unused: map[string]bool{}}}
	r.readRouting()
	for _, k := range kinds {
		text, exists := port.Texts[k.name]
		if exists && !k.isUsed(&port) {
			r.readUnused(k.name, text, k.place)
		} else if exists {
			r.read(k.name, text, k.place)
			r.noteMissing(k)
		}
	}
	if r.Off&listenerGlue != 0 {
		r.Off |= Listener
	}
	if r.Off&appIDRule != 0 {
		r.Off |= AppID
	}
	r.Asked = slices.DeleteFunc(r.Asked, func(a Asked) bool { return r.Unread[a.Name].Restricts || !r.IsHTTP })
	return r.Settings
}

// readUnused keeps none of a template's settings. What is not understood of it still counts, since
// its author meant it to apply.
func (r *reader) readUnused(name, text string, at place) {
	scratch := &reader{Port: r.Port, isUnused: true, Settings: Settings{Unread: map[string]Unread{}}}
	scratch.read(name, text, at)
	if unread, exists := scratch.Unread[name]; exists {
		unread.Covers = false
		r.Unread[name] = unread
	}
	r.Unused[name] = true
}

// noteMissing turns off what the stock template does and this one does not.
func (r *reader) noteMissing(k kind) {
	unread, isUnread := r.Unread[k.name]
	switch missing := k.gives &^ r.found; {
	case missing&serverLine != 0:
		r.noteUnread(Unread{What: "no server line", Restricts: true, Beyond: ServerPart})
	case missing&Check != 0 && k.gives&serverLine != 0 && r.Server.Host == "" && r.Server.Port == 0:
		// Marathon's check is right for the task's own port, so HAProxy copies it all the same.
	case missing&Listener != 0 && !isUnread && len(splitLines(r.Texts[k.name])) > 0:
		// Whoever writes lines for a listener does not mean to turn it off.
		r.noteUnread(Unread{What: "no bind line", Restricts: true, Beyond: ListenerPart})
	case missing&allowList != 0:
		r.noteUnread(Unread{What: "no list of clients", Restricts: true})
	case isUnread && k.place == inBackend && k.gives&serverLine == 0, unread.Restricts && k.place == inAppID:
		// The line that was not understood may be the one that does the job.
	default:
		r.Off |= missing
	}
}

func (r *reader) read(name, text string, at place) {
	r.name, r.found = name, 0
	for i, l := range splitLines(text) {
		switch {
		case l.isOdd:
			r.skipLine(l, at)
		case at == onServer && i == 0:
			r.readServerOptions(l)
		case at == onBind && i == 0:
			r.readBindOptions(l)
		case !r.readLine(l, at):
			r.skipLine(l, at)
		}
	}
}

// skipLine notes a line that is not understood. Its tasks still speak TLS if it says so, which matters
// once a newer definition has opened the port.
func (r *reader) skipLine(l line, at place) {
	r.noteUnread(describe(l, at))
	r.Server.TLS = r.Server.TLS || slices.Contains(l.serverWords(at), "ssl")
}

// readLine reports whether a line is understood.
func (r *reader) readLine(l line, at place) bool {
	at = cmp.Or(map[place]place{onServer: inBackend, onBind: inListener}[at], at)
	gives, isRead := r.readBy(directives, l, at)
	r.found |= gives
	return isRead || r.readPolicyLine(l, at)
}

func (r *reader) readBy(table []directive, l line, at place) (gives Feature, isRead bool) {
	for _, d := range table {
		if args, ok := match(d.pattern, l.words); ok && d.places&at != 0 && (d.apply == nil || d.apply(r, line{number: l.number, words: args})) {
			return d.gives, true
		}
	}
	return 0, false
}

// noteUnread keeps the description of the first line that closes the port, or else of the first that
// restricts, or else of the first.
func (r *reader) noteUnread(u Unread) {
	if last, exists := r.Unread[r.name]; exists {
		isWorse := u.Closes && !last.Closes || u.Restricts && !last.Restricts
		if !isWorse {
			u.What, u.LacksAuthority = last.What, last.LacksAuthority
		}
		u.Closes = u.Closes || last.Closes
		u.Restricts, u.Covers, u.Beyond = u.Restricts || last.Restricts, u.Covers || last.Covers, max(u.Beyond, last.Beyond)
	}
	r.Unread[r.name] = u
}
