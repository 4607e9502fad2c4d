package admin

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// connections keeps the open connections within a limit. A new one always gets in, and pushes out
// the one that has been idle longest, so that idle clients cannot block a health check.
type connections struct {
	limit int

	mu sync.Mutex
	// Both lists have the oldest first. A connection is idle until it has sent a request's whole header.
	idle, active []net.Conn
}

// note is an [http.Server.ConnState].
func (c *connections) note(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isThis := func(other net.Conn) bool { return other == conn }
	c.idle, c.active = slices.DeleteFunc(c.idle, isThis), slices.DeleteFunc(c.active, isThis)
	if state == http.StateNew && len(c.idle)+len(c.active) >= c.limit {
		oldest := &c.idle
		if len(c.idle) == 0 {
			oldest = &c.active
		}
		_ = (*oldest)[0].Close()
		*oldest = slices.Delete(*oldest, 0, 1)
	}
	switch state {
	case http.StateNew, http.StateIdle:
		c.idle = append(c.idle, conn)
	case http.StateActive:
		c.active = append(c.active, conn)
	case http.StateHijacked, http.StateClosed:
	}
}
