package marathontest

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
)

// Fault is a way in which a node fails.
type Fault uint8

// The faults. Those from Down to ClosedStream end the node's event streams too.
const (
	NoFault Fault = iota
	// Down drops every connection. [Server.Stop] refuses them instead, but for good.
	Down
	// NoLeader is an HTML 502, or a 503 on 1.4. Marathon 0.7.5 answers 200, with apps that have no tasks.
	NoLeader
	// BadGateway and ProxyError are a standby's 502 and 500 when it cannot proxy to the leader.
	BadGateway
	ProxyError
	// NotFoundPage is the HTML 404 of a proxy that has lost its route to Marathon.
	NotFoundPage
	// ClosedStream answers a subscription with 200 and then ends it.
	ClosedStream
	// Overloaded is a 503 with a JSON body.
	Overloaded
	// EmptyBody is a 200 with nothing in it, and CutOff one that ends half-way through the JSON.
	EmptyBody
	CutOff
	// Hang is a paused process. It accepts requests and sends nothing until the fault is changed, and
	// its streams stay open. Events are lost.
	Hang
	// SilentStream keeps streams open but sends nothing on them, not even keep-alives. Events are lost.
	SilentStream
)

type node struct {
	server *httptest.Server
	mu     sync.Mutex
	fault  Fault
	// changed is closed and replaced when the fault changes.
	changed chan struct{}
}

func (n *node) address() string { return n.server.Listener.Addr().String() }

func (n *node) state() (Fault, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.fault, n.changed
}

// SetFault sets the fault of some nodes, or of all if none is named.
func (s *Server) SetFault(fault Fault, nodes ...int) {
	for i, n := range s.nodes {
		if len(nodes) > 0 && !slices.Contains(nodes, i) {
			continue
		}
		n.mu.Lock()
		close(n.changed)
		n.fault, n.changed = fault, make(chan struct{})
		n.mu.Unlock()
		if fault != NoFault && fault < Overloaded {
			s.closeStreams(func(sub *stream) bool { return sub.node == n || sub.leader == n })
		}
	}
}

// Stop shuts a node down for good, so that connections to it are refused.
func (s *Server) Stop(node int) {
	s.SetFault(Down, node)
	server := s.nodes[node].server
	_ = server.Config.Close() // Unlike the next call, this one does not wait for requests to end.
	server.Close()
}

// Hide leaves apps and pods out of all replies, as if the account had lost its right to view them.
// Each call replaces the last, and sends no event.
func (s *Server) Hide(ids ...string) {
	hidden := map[string]bool{}
	for _, id := range ids {
		hidden[absolute(id)] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hidden = hidden
}

// Hold is a reply that is kept in flight.
type Hold struct {
	// Caught is closed once the reply's content is fixed. Changes after that make it stale.
	Caught <-chan struct{}

	id               string
	caught, released chan struct{}
	once             sync.Once
}

// HoldNext keeps back the next reply for one app or pod, or the next list of apps if id is empty.
func (s *Server) HoldNext(id string) *Hold {
	h := &Hold{caught: make(chan struct{}), released: make(chan struct{})}
	if h.Caught = h.caught; id != "" {
		h.id = absolute(id)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hold = h
	return h
}

// Release sends the reply.
func (h *Hold) Release() { h.once.Do(func() { close(h.released) }) }

func (s *Server) awaitRelease(r *http.Request, id string) {
	s.mu.Lock()
	h := s.hold
	if h == nil || h.id != id {
		s.mu.Unlock()
		return
	}
	s.hold = nil
	s.mu.Unlock()
	close(h.caught)
	s.await(r, h.released)
}

// await aborts the request if the client or the server gives up first.
func (s *Server) await(r *http.Request, signal <-chan struct{}) {
	select {
	case <-signal:
		return
	case <-r.Context().Done():
	case <-s.closing:
	}
	panic(http.ErrAbortHandler)
}

// fail answers as the node's fault demands, if it demands that the request go no further.
func (s *Server) fail(w http.ResponseWriter, r *http.Request, n *node) (fault Fault, failed bool) {
	fault, changed := n.state()
	for ; fault == Hang; fault, changed = n.state() {
		s.await(r, changed)
	}
	if fault == NoFault {
		fault = s.proxyFault(r, n)
	}
	switch {
	case fault == Down:
		panic(http.ErrAbortHandler)
	case fault == NoLeader && s.options.Version == Version1_4:
		page(w, http.StatusServiceUnavailable)
	case fault == NoLeader && s.options.Version == Version1_11, fault == BadGateway:
		page(w, http.StatusBadGateway)
	case fault == ProxyError:
		page(w, http.StatusInternalServerError)
	case fault == NotFoundPage:
		page(w, http.StatusNotFound)
	case fault == Overloaded:
		message(w, http.StatusServiceUnavailable, "Too many concurrent requests")
	case fault == EmptyBody:
	default:
		return fault, false
	}
	return fault, true
}
