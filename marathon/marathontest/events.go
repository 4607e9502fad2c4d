package marathontest

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"
)

// maxOutstanding is far above Marathon's, so that a benchmark's burst is never what ends a stream.
const maxOutstanding = 1 << 16

// stream is one subscriber.
type stream struct {
	// node is the one that was asked, and leader the one that led then.
	node, leader *node
	types        []string
	frames       chan []byte
	closed       chan struct{}
}

func (s *Server) serveEvents(w http.ResponseWriter, r *http.Request, n *node, fault Fault) {
	if r.Header.Get("Accept") != "text/event-stream" {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	if leader := s.leader.Load(); leader != n && s.options.Version == Version1_11 {
		http.Redirect(w, r, leader.server.URL+r.URL.RequestURI(), http.StatusFound)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(w)
	if control.Flush() != nil || fault == ClosedStream {
		return
	}
	sub := &stream{node: n, leader: s.leader.Load(), types: r.URL.Query()["event_type"], frames: make(chan []byte, maxOutstanding), closed: make(chan struct{})}
	s.mu.Lock()
	s.streams = append(s.streams, sub)
	s.mu.Unlock()
	defer s.closeStreams(func(other *stream) bool { return other == sub })
	s.Emit("event_stream_attached", object{"remoteAddress": r.RemoteAddr})

	keepAlive := time.NewTicker(s.options.KeepAlive)
	defer keepAlive.Stop()
	for flushed := true; ; {
		frame := []byte("\r\n")
		select {
		case frame = <-sub.frames:
		case <-keepAlive.C:
		case <-sub.closed:
			return
		case <-r.Context().Done():
			return
		}
		if s.isSilent(sub) {
			continue
		}
		if flushed {
			s.delay()
		}
		flushed = len(sub.frames) == 0
		if _, err := w.Write(frame); err != nil || flushed && control.Flush() != nil {
			return
		}
	}
}

func (s *Server) isSilent(sub *stream) bool {
	own, _ := sub.node.state()
	leaders, _ := sub.leader.state()
	return own == SilentStream || own == Hang || leaders == Hang || sub.leader != s.leader.Load()
}

func (s *Server) closeStreams(match func(*stream) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = slices.DeleteFunc(slices.Clone(s.streams), func(sub *stream) bool {
		matches := match(sub)
		if matches {
			close(sub.closed)
		}
		return matches
	})
}

// Emit sends an event of any type, with its fields, to the streams that ask for that type.
func (s *Server) Emit(eventType string, fields map[string]any) {
	s.emit(eventType, func() object { return fields })
}

// emit builds an event only if someone is listening.
func (s *Server) emit(eventType string, fields func() object) {
	s.mu.Lock()
	streams := s.streams
	s.mu.Unlock()
	var frame []byte
	for _, sub := range streams {
		if len(sub.types) > 0 && !slices.Contains(sub.types, eventType) {
			continue
		}
		if frame == nil {
			event := object{"eventType": eventType, "timestamp": stamp(time.Now())}
			maps.Copy(event, fields())
			frame = fmt.Appendf(nil, "event: %s\r\ndata: %s\r\n\r\n", eventType, encode(event))
		}
		select {
		case sub.frames <- frame:
		default: // Marathon 1.4 drops a slow subscriber's events, and 1.11 the subscriber.
			if s.options.Version == Version1_11 {
				s.closeStreams(func(other *stream) bool { return other == sub })
			}
		}
	}
}
