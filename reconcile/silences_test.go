package reconcile

import (
	"fmt"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
)

func TestWhichRequestsHang(t *testing.T) {
	// Each read has a server's requests, replies and open connections, and then the open connections of another.
	for name, each := range map[string]struct {
		reads [][4]int64
		want  string
	}{
		"it stops answering":           {[][4]int64{{100, 100, 0, 1}, {150, 120, 30, 1}, {200, 120, 80, 1}, {210, 120, 90, 1}}, "[0 80 10]"},
		"all its clients are stuck":    {[][4]int64{{100, 100, 0, 1}, {150, 120, 30, 0}, {150, 120, 30, 0}, {150, 120, 30, 0}}, "[0 30 0]"},
		"it is only slow":              {[][4]int64{{100, 90, 10, 1}, {150, 100, 50, 1}, {200, 110, 90, 1}}, "[0 0]"},
		"idle WebSockets":              {[][4]int64{{900, 800, 500, 2}, {910, 810, 510, 2}, {910, 810, 510, 2}, {910, 810, 510, 2}}, "[0 0 0]"},
		"long polls, on a new task":    {[][4]int64{{0, 0, 0, 300}, {50, 0, 50, 280}, {100, 0, 100, 260}}, "[0 0]"},
		"a few slow requests":          {[][4]int64{{0, 0, 0, 0}, {3, 0, 3, 0}, {6, 0, 6, 0}}, "[0 0]"},
		"requests that others retried": {[][4]int64{{0, 0, 0, 0}, {50, 0, 1, 0}, {100, 0, 1, 0}}, "[0 0]"},
	} {
		all, got := silences{}, []int64{}
		var before map[string]haproxy.ServerTraffic
		for i, read := range each.reads {
			servers := map[string]haproxy.ServerTraffic{
				"own":   {State: haproxy.ServerUp, Replies: read[1], Load: haproxy.Load{Requests: read[0], Connections: read[2]}},
				"other": {State: haproxy.ServerUp, Replies: int64(i), Load: haproxy.Load{Requests: int64(i), Connections: read[3]}},
			}
			if i == 0 {
				before = servers
			}
			got, before = append(got, all.take(servers, before, time.Unix(4*int64(i), 0))["own"]), servers
		}
		expectText(t, name, fmt.Sprint(got[1:]), each.want)
	}
}
