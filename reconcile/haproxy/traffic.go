package haproxy

import (
	"context"
	"net/netip"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

// TrafficReader is a [Target] that can tell what HAProxy does with its clients.
type TrafficReader interface {
	// ReadTraffic returns, by name, the traffic of at least some backends, or of all if it is given none. It includes the
	// servers of those for which withServers is true, as reading all servers would stall a large HAProxy.
	ReadTraffic(ctx context.Context, backends []string, withServers func(backend string, traffic BackendTraffic) bool) (map[string]BackendTraffic, error)
}

// Load is what a backend or a server has carried. In TCP mode a request is a connection.
type Load struct {
	// Connections are those open now.
	Connections int64 `json:"connections"`
	Requests    int64 `json:"requests"`
	// Errors are the replies with a 5xx status, HAProxy's own included, or in TCP mode the connections that failed.
	Errors int64 `json:"errors"`
}

// Since returns what has been carried since an earlier read. Counters that have fallen have begun again.
func (l Load) Since(before Load) app.Tally {
	if l.Requests < before.Requests || l.Errors < before.Errors {
		before = Load{}
	}
	return app.Tally{Requests: l.Requests - before.Requests, Errors: l.Errors - before.Errors}
}

// BackendTraffic is a backend as HAProxy's statistics show it.
type BackendTraffic struct {
	Load
	// Up counts the servers that HAProxy would send a new client to.
	Up      int
	Servers map[string]ServerTraffic
}

// ServerTraffic is a server as HAProxy's statistics show it.
type ServerTraffic struct {
	State ServerState `json:"state"`
	// Check is the result of the last health check, as in "Layer7 wrong status: 500".
	Check string `json:"check,omitempty"`
	// LastRequest is how long ago it was last chosen, to within a second. It is negative if it never was.
	LastRequest time.Duration `json:"-"`
	// Replies counts the responses that it has begun. In TCP mode each connection counts as one.
	Replies int64 `json:"-"`
	Load
}

// HasConnections chooses the backends whose servers are in [State.Traffic]. [BackendTraffic.MayAwaitRetry] needs no others.
func HasConnections(_ string, b BackendTraffic) bool { return b.Connections > 0 }

// TryTime is how long one try of a request lasts with the default timeout: 3 s to fail to connect, and 1 s until the next.
const TryTime = 4 * time.Second

// MayAwaitRetry reports whether a request may have failed to connect to a server, and be waiting for its next try.
func (b BackendTraffic) MayAwaitRetry(server string) bool {
	last := b.Servers[server].LastRequest
	return b.Connections > 0 && last >= 0 && last <= TryTime
}

// ServerState says whether HAProxy sends new clients to a server, and why not.
type ServerState string

// A server is down by its health check, and draining by an operator's command or a weight of 0.
const (
	ServerUp       ServerState = "up"
	ServerDown     ServerState = "down"
	ServerDraining ServerState = "draining"
	ServerMaint    ServerState = "maint"
)

// ServerStates lists every state.
func ServerStates() []ServerState {
	return []ServerState{ServerUp, ServerDown, ServerDraining, ServerMaint}
}

// ServiceTraffic is what the clients of a service got at the last read of HAProxy's statistics.
type ServiceTraffic struct {
	Service string `json:"service"`
	App     string `json:"app"`
	// Backend is empty if the service has none.
	Backend string `json:"backend"`
	// Down says why no task serves, if the app should have one.
	Down    string       `json:"down,omitempty"`
	Servers ServerCounts `json:"servers"`
	Totals
	// ByApp has the part of each app, once the service has had several.
	ByApp map[string]Totals `json:"-"`
}

// Of returns the traffic with the totals of one app alone.
func (t ServiceTraffic) Of(id string) ServiceTraffic {
	if t.ByApp != nil {
		t.App, t.Totals = id, t.ByApp[id]
	}
	return t
}

// Totals has the requests and errors since pacer started, across backends and restarts of HAProxy.
type Totals struct {
	Load
	// Rates has one entry for each recent read, oldest first. It is empty until the first request.
	Rates []Rate `json:"rates,omitempty"`
}

// ServerCounts counts a service's servers by their state.
type ServerCounts struct {
	Up       int `json:"up"`
	Down     int `json:"down"`
	Draining int `json:"draining"`
	Maint    int `json:"maint"`
}

// Counter returns the field for a state.
func (c *ServerCounts) Counter(state ServerState) *int {
	switch state {
	case ServerUp:
		return &c.Up
	case ServerDown:
		return &c.Down
	case ServerDraining:
		return &c.Draining
	default:
		return &c.Maint
	}
}

// Rate is how many requests and errors there were in a second.
type Rate struct {
	Requests float32 `json:"requests"`
	Errors   float32 `json:"errors"`
}

// Plus returns the sum of two.
func (r Rate) Plus(other Rate) Rate {
	return Rate{r.Requests + other.Requests, r.Errors + other.Errors}
}

// Request is what HAProxy does with a request for a URL.
type Request struct {
	URL string `json:"url"`
	// Route is the one that matches, and Service and App where it leads. Each may be empty.
	Route   string `json:"route,omitempty"`
	Service string `json:"service,omitempty"`
	App     string `json:"app,omitempty"`
	// OtherApps are those of App's deployment group that also have tasks.
	OtherApps []string `json:"otherApps,omitempty"`
	// Passed is set if a task of the service gets the request.
	Passed bool `json:"passed"`
	// Status is HAProxy's own answer, or zero if it gives none.
	Status int `json:"status,omitempty"`
	// Outcome says in words what happens.
	Outcome string `json:"outcome"`
	// Allow lists the only clients that get that far. It is empty if all do.
	Allow []netip.Prefix `json:"allow,omitempty"`
	// Policies says what else the service's policies do to the request, in their order.
	Policies []PolicyEffect `json:"policies,omitempty"`
	// NearMisses are the apps that the URL may have been meant for, if no route matches.
	NearMisses []NearMiss `json:"nearMisses,omitempty"`
}

// PolicyEffect is what one policy does to a request.
type PolicyEffect struct {
	Name   string `json:"name"`
	Effect string `json:"effect"`
}

// NearMiss is an app that nearly has a route for a request.
type NearMiss struct {
	App    string `json:"app"`
	Reason string `json:"reason"`
}
