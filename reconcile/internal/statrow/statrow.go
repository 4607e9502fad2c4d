// Package statrow reads traffic from the columns of HAProxy's "show stat", which both transports carry.
package statrow

import (
	"fmt"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// Row is a backend or a server. A number that HAProxy leaves empty is zero.
type Row struct {
	Mode, Status, CheckDesc           string
	Weight, Active, Backup, CheckCode int64
	Current, Sessions, Requests       int64
	ConnectErrors, ReplyErrors        int64
	// Replies has them by the first digit of their status, from 1xx to 5xx.
	Replies [5]int64
	// LastSession is in seconds ago, or -1.
	LastSession int64
}

// Backend returns the row's traffic, with no servers.
func (r Row) Backend() haproxy.BackendTraffic {
	return haproxy.BackendTraffic{Load: r.load(), Up: int(r.Active + r.Backup)}
}

// Server goes by the first word of the status. "UP 1/3" is a server that has begun to fail its
// checks, and "DOWN 1/2" one that has begun to pass them.
func (r Row) Server() haproxy.ServerTraffic {
	server := haproxy.ServerTraffic{State: haproxy.ServerUp, Check: r.CheckDesc, LastRequest: time.Duration(r.LastSession) * time.Second, Load: r.load()}
	if r.Mode == string(app.HTTP) {
		// Only a backend counts the 502, 503 or 504 that HAProxy answers in a server's place.
		server.Errors += r.ConnectErrors + r.ReplyErrors
		for _, count := range r.Replies {
			server.Replies += count
		}
	} else {
		server.Replies = r.Sessions
	}
	switch word, _, _ := strings.Cut(r.Status, " "); {
	case word == "MAINT":
		server.State = haproxy.ServerMaint
	case word == "DOWN":
		server.State = haproxy.ServerDown
	case word == "DRAIN", word == "NOLB", r.Weight == 0:
		server.State = haproxy.ServerDraining
	}
	if r.CheckDesc != "" && r.CheckCode != 0 {
		server.Check = fmt.Sprintf("%s: %d", r.CheckDesc, r.CheckCode)
	}
	return server
}

func (r Row) load() haproxy.Load {
	if r.Mode == string(app.HTTP) {
		return haproxy.Load{Connections: r.Current, Requests: max(r.Requests, r.Sessions), Errors: r.Replies[len(r.Replies)-1]}
	}
	return haproxy.Load{Connections: r.Current, Requests: r.Sessions, Errors: r.ConnectErrors + r.ReplyErrors}
}
