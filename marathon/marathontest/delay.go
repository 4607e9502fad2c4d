package marathontest

import (
	"net/http"
	"time"
)

// delay waits for a random part of half of [Options.Delay].
func (s *Server) delay() {
	if s.options.Delay <= 0 {
		return
	}
	s.mu.Lock()
	pause := time.Duration(s.random.Int64N(int64(s.options.Delay)/2 + 1))
	s.mu.Unlock()
	s.sleep(pause)
}

// sleep returns early if the server is closed.
func (s *Server) sleep(pause time.Duration) {
	if pause <= 0 {
		return
	}
	select {
	case <-time.After(pause):
	case <-s.closing:
	}
}

// lateWriter delays a reply whose content is already fixed, so that events can overtake it.
type lateWriter struct {
	http.ResponseWriter
	server  *Server
	delayed bool
}

func (w *lateWriter) Write(body []byte) (int, error) {
	if !w.delayed {
		w.delayed = true
		w.server.delay()
	}
	return w.ResponseWriter.Write(body)
}
