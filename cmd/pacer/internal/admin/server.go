// Package admin is what "pacer run" serves on --listen: health checks, metrics, a JSON API and the
// status page. It computes each answer when asked, so it costs nothing while nobody looks.
package admin

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/zkhealth"
)

const (
	maxConnections = 256
	maxHeaderBytes = 32 << 10
	readTimeout    = 15 * time.Second
	// answerTimeout turns a handler that waits on a stuck loop's lock into a 503.
	answerTimeout   = 30 * time.Second
	shutdownTimeout = 2 * time.Second
	contentPolicy   = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// Reconciler is the part of [reconcile.Reconciler] that the server needs.
type Reconciler interface {
	Status() reconcile.Status
	Apps(target int) []reconcile.AppView
	Traffic(target int) []haproxy.ServiceTraffic
	Follow(target int, u *url.URL) (haproxy.Request, error)
	Inspect(app string)
	Resync()
	Release(shown string) error
}

// Config wires the server.
type Config struct {
	Reconciler Reconciler
	Recorder   *Recorder
	ZooKeeper  func() zkhealth.Status
	// Bamboo serves Bamboo's REST API. It is nil if that is off.
	Bamboo http.Handler
	// Token, if set, is needed for every write.
	Token string
	// StuckAfter is how long a loop may go without a sign of life. That of the source may sleep for
	// Resync besides.
	StuckAfter, Resync time.Duration
	Version            string
	// Host names the machine, and Selection is as in [reconcile.Config].
	Host, Selection string
	Log             zerolog.Logger
}

type server struct {
	Config
	access  access
	started time.Time
	routes  *http.ServeMux
	// describing lets one request at a time describe every app, which bounds what viewers can cost.
	describing sync.Mutex
}

// Serve answers on the listener until ctx ends, and closes it.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	web := &http.Server{
		Handler:           http.TimeoutHandler(newServer(config, listener.Addr()), answerTimeout, "pacer took too long to answer\n"),
		ReadHeaderTimeout: readTimeout / 3, ReadTimeout: readTimeout, WriteTimeout: 2 * answerTimeout, IdleTimeout: time.Minute,
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: stdlog.New(config.Log, "", 0),
	}
	web.ConnState = (&connections{limit: maxConnections}).note
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, web.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if web.Shutdown(grace) != nil {
		_ = web.Close()
	}
	if err := <-failed; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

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

func newServer(config Config, address net.Addr) *server {
	s := &server{Config: config, access: accessFor(config.Token, address), started: time.Now(), routes: http.NewServeMux()}
	s.routes.HandleFunc("GET /healthz", s.serveHealth)
	s.routes.HandleFunc("GET /readyz", s.serveReadiness)
	// A compressor would keep a megabyte to save a few kilobytes.
	s.routes.Handle("GET /metrics", promhttp.HandlerFor(s.registry(), promhttp.HandlerOpts{DisableCompression: true}))
	s.routes.Handle("GET /api/v1/status", endpoint(s.getStatus))
	s.routes.Handle("GET /api/v1/apps", endpoint(s.getApps))
	s.routes.Handle("GET /api/v1/app", endpoint(s.getApp))
	s.routes.Handle("GET /api/v1/timeline", endpoint(s.Recorder.getTimeline))
	s.routes.HandleFunc("POST /api/v1/resync", s.serveResync)
	s.routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/index.html") })
	s.routes.Handle("GET /page/{file}", http.FileServerFS(page))
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if refused := s.admit(w, r); refused != nil {
		refused.send(w)
		return
	}
	// A ServeMux would redirect the double slash in Bamboo's URLs.
	if path := r.URL.Path; s.Bamboo != nil && (path == "/status" || path == "/api/state" || path == callbackPath || isRulePath(path)) {
		s.serveBamboo(w, r)
		return
	}
	s.routes.ServeHTTP(w, r)
}

const callbackPath = "/api/marathon/event_callback"

func isRulePath(path string) bool { return strings.HasPrefix(path+"/", "/api/services/") }

func (s *server) serveBamboo(w http.ResponseWriter, r *http.Request) {
	reply := &statusWriter{w, http.StatusOK}
	s.Bamboo.ServeHTTP(reply, r)
	if isWrite(r) && reply.status == http.StatusOK {
		s.Recorder.statsd.Count("reload.domain", 1)
		s.Log.Info().Str("client", r.RemoteAddr).Str("method", r.Method).Str("path", r.URL.Path).Msg("a rule was changed")
	}
}

type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// refusal is an answer in plain text to a request that cannot be met.
type refusal struct {
	status  int
	message string
}

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (r *refusal) send(w http.ResponseWriter) { http.Error(w, r.message, r.status) }

func endpoint[T any](get func(url.Values) (T, *refusal)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if value, refused := get(r.URL.Query()); refused != nil {
			refused.send(w)
		} else {
			sendJSON(w, http.StatusOK, value)
		}
	}
}

func sendJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // Only a client that has left can make it fail.
}

// number reads a parameter that counts something.
func number(query url.Values, name string, fallback int) (int, *refusal) {
	if query.Get(name) == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(query.Get(name))
	if err != nil || n < 0 {
		return 0, refuse(http.StatusBadRequest, "%s must be a whole number, 0 or more", name)
	}
	return n, nil
}

// boolean reads a parameter that is true if it is merely present.
func boolean(query url.Values, name string) (bool, *refusal) {
	value, err := strconv.ParseBool(query.Get(name))
	if err != nil && query.Get(name) != "" {
		return false, refuse(http.StatusBadRequest, "%s must be true or false", name)
	}
	return value || err != nil && query.Has(name), nil
}

// targetIndex reads the parameter that names an HAProxy, by its address or its position from 0.
func targetIndex(query url.Values, targets []reconcile.TargetStatus) (int, *refusal) {
	for i, target := range targets {
		if name := query.Get("target"); name == "" || name == target.Name || name == strconv.Itoa(i) {
			return i, nil
		}
	}
	return 0, refuse(http.StatusNotFound, "no such target: give a name from /api/v1/status, or a position from 0 to %d", len(targets)-1)
}

//go:embed page
var page embed.FS
