package reconcile

import (
	"maps"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/outlier"
)

// silences finds the requests that hang, which HAProxy counts as errors only once they time out. It has the
// servers of one backend that have open requests, by name.
type silences map[string]*silence

// silence is a time in which a server has begun no response.
type silence struct {
	since time.Time
	// replies is the server's count of those, and hung how many of its open requests have been reported.
	replies, hung int64
}

// take takes in a read, and returns how many more requests each server has left hanging.
func (all silences) take(servers map[string]haproxy.ServerTraffic, now time.Time) map[string]int64 {
	maps.DeleteFunc(all, func(name string, s *silence) bool {
		return servers[name].Connections == 0 || servers[name].Replies != s.replies
	})
	var held, up int64
	for _, server := range servers {
		if server.State == haproxy.ServerUp {
			held, up = held+server.Connections, up+1
		}
	}
	hung := map[string]int64{}
	for name, server := range servers {
		switch s := all[name]; {
		case server.Connections == 0:
		case s == nil:
			all[name] = &silence{since: now, replies: server.Replies}
		case server.State == haproxy.ServerUp && up > 1 && outlier.Hangs(now.Sub(s.since), server.Connections, (held-server.Connections)/(up-1)):
			hung[name], s.hung = max(server.Connections-s.hung, 0), server.Connections
		}
	}
	return hung
}
