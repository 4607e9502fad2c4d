package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/marathon/marathontest"
)

// Task is an HTTP server that stands for a task. It answers any path with an [Answer], except:
//
//   - a path that ends in /health answers 200, or 500 while Sick is set;
//   - a request to upgrade to "echo" becomes a stream that sends back what it gets.
//
// The query may ask for a delay ("delay=2s") or a Location header ("location=/there").
type Task struct {
	App, ID string
	Addr    netip.AddrPort
	Sick    atomic.Bool
	// Requests counts all but the health checks, which Checks counts.
	Requests, Checks atomic.Int64

	server *http.Server
	// over ends the streams, which the server no longer tracks.
	over context.CancelFunc
}

// Answer says which task got a request, and what the request looked like by then.
type Answer struct {
	App, Task, Host, URI string
	Header               http.Header
}

var taskCount atomic.Int64

// StartTask listens on a loopback address. A port of 0 picks a free one.
func StartTask(app string, addr netip.AddrPort) (*Task, error) {
	ctx, over := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
	if err != nil {
		over()
		return nil, err
	}
	t := &Task{
		App: app, ID: fmt.Sprintf("%s.%08d", strings.ReplaceAll(strings.TrimPrefix(app, "/"), "/", "_"), taskCount.Add(1)),
		Addr: netip.MustParseAddrPort(listener.Addr().String()), over: over,
	}
	t.server = &http.Server{Handler: t, ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return ctx }}
	go func() { _ = t.server.Serve(listener) }() // Ended by Stop.
	return t, nil
}

// Listing is the task as Marathon lists it in host mode.
func (t *Task) Listing() marathontest.Task {
	return marathontest.Task{ID: t.ID, Host: t.Addr.Addr().String(), Ports: []int{int(t.Addr.Port())}}
}

// Stop closes the port and every connection.
func (t *Task) Stop() {
	t.over()
	_ = t.server.Close()
}

func (t *Task) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/health") {
		if t.Checks.Add(1); t.Sick.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return
	}
	t.Requests.Add(1)
	if r.Header.Get("Upgrade") == "echo" {
		t.echo(w, r)
		return
	}
	if delay, err := time.ParseDuration(r.FormValue("delay")); err == nil {
		select {
		case <-time.After(delay):
		case <-r.Context().Done():
		}
	}
	if location := r.FormValue("location"); location != "" {
		w.Header().Set("Location", location)
	}
	_ = json.NewEncoder(w).Encode(Answer{App: t.App, Task: t.ID, Host: r.Host, URI: r.RequestURI, Header: r.Header})
}

func (t *Task) echo(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\nTask: %s\r\n\r\n", t.ID)
	_, _ = io.Copy(conn, buffered)
}
