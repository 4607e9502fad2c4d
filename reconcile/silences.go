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
	// replies is the server's count of those. settled counts its earlier requests that never got one.
	replies, settled int64
	// reported counts the requests that are known to hang.
	reported int64
}

// take takes in a read and the one before, and returns how many more requests each server has left hanging.
func (all silences) take(servers, before map[string]haproxy.ServerTraffic, now time.Time) map[string]int64 {
	maps.DeleteFunc(all, func(name string, s *silence) bool {
		return servers[name].Connections == 0 || servers[name].Replies != s.replies
	})
	var open, up int64
	for _, server := range servers {
		if server.State == haproxy.ServerUp {
			open, up = open+server.Connections, up+1
		}
	}
	hung := map[string]int64{}
	for name, server := range servers {
		s := all[name]
		if s == nil && server.Connections > 0 {
			all[name] = &silence{since: now, replies: server.Replies, settled: unanswered(before[name])}
		}
		if s == nil || server.State != haproxy.ServerUp || up == 1 {
			continue
		}
		// A stream or a WebSocket is open too, but has had its response.
		waiting := min(unanswered(server)-s.settled, server.Connections)
		if outlier.Hangs(now.Sub(s.since), waiting, (open-server.Connections)/(up-1)) {
			hung[name], s.reported = max(waiting-s.reported, 0), waiting
		}
	}
	return hung
}

func unanswered(server haproxy.ServerTraffic) int64 { return server.Requests - server.Replies }
