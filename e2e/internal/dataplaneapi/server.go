// Package dataplaneapi is a stand-in for the HAProxy Data Plane API, in front of a real HAProxy.
//
// It follows the source of the API's runtime endpoints, faults included, and has no others: a call
// that could reload HAProxy is refused, and recorded among the [Server.Violations].
package dataplaneapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The credentials that the stand-in demands, unless it demands a client certificate.
const (
	User     = "pacer"
	Password = "correct-horse-battery"
)

// Options says what to stand in for.
type Options struct {
	// Release is one of [Releases], or another release from 2.9.0 on.
	Release string
	// Socket is HAProxy's admin socket.
	Socket string
	// MapsDir is the API's maps_dir setting. The default suits a folder that pacer wrote.
	MapsDir string
	// Validate checks every request and reply against the official specification, if [CanValidate].
	Validate bool
	// TLS serves HTTPS. ClientCertificates implies it, and takes the place of the password.
	TLS, ClientCertificates bool
}

// Server is a running stand-in.
type Server struct {
	// URL has no credentials.
	URL string
	// Credentials is set if the server speaks TLS.
	*Credentials

	options Options
	release release
	spec    *specification // nil without validation
	mux     *http.ServeMux
	http    *httptest.Server
	// socket is held during every command, as in the real server.
	socket sync.Mutex

	mu         sync.Mutex
	requests   []string
	violations []string
	faults     faults
}

type faults struct {
	loseReply, dropCommand func(method, path string) bool
	errorPage              int
}

// Start serves the API on a loopback port.
func Start(options Options) (*Server, error) {
	release, err := parseRelease(options.Release)
	if err != nil {
		return nil, err
	}
	options.MapsDir = cmp.Or(options.MapsDir, "pacer-state")
	s := &Server{options: options, release: release, mux: http.NewServeMux()}
	// The specifications at hand describe only the releases that check their parameters.
	if options.Validate && release.checksParameters && CanValidate() {
		if s.spec, err = specifications[release.prefix](); err != nil {
			return nil, err
		}
	}
	s.route()
	s.http = httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	if options.TLS || options.ClientCertificates {
		if err := s.startTLS(); err != nil {
			s.Close()
			return nil, err
		}
	} else {
		s.http.Start()
	}
	s.URL = s.http.URL
	return s, nil
}

// Run is [Start] for a test, with validation. Any violation fails the test.
func Run(t testing.TB, options Options) *Server {
	t.Helper()
	if options.Validate = CanValidate(); !options.Validate {
		t.Log("not validating against the API's specifications: ../shared/samples/dataplane is absent")
	}
	s, err := Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.Close()
		for _, violation := range s.Violations() {
			t.Errorf("Data Plane API %s: %s", options.Release, violation)
		}
	})
	return s
}

// Close stops the server.
func (s *Server) Close() {
	s.http.Close()
	s.removeCredentials()
}

// Address returns the URL with the user and the password in it.
func (s *Server) Address() string {
	return strings.Replace(s.URL, "://", "://"+url.UserPassword(User, Password).String()+"@", 1)
}

// Requests returns every request so far, as in "GET /v3/info".
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Violations returns the calls that could have reloaded HAProxy, or that broke the specification.
func (s *Server) Violations() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.violations)
}

// LoseReplies carries out the requests that match, and then hangs up. Nil turns that off. Calls of
// match are never concurrent.
func (s *Server) LoseReplies(match func(method, path string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.loseReply = match
}

// DropCommands acts, for the requests that match, as if HAProxy hung up before it read a changing
// command, which the API takes for success. Nil turns that off.
func (s *Server) DropCommands(match func(method, path string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.dropCommand = match
}

// ServeErrorPage answers everything with an HTML page and a status, as a proxy might. Zero turns
// that off.
func (s *Server) ServeErrorPage(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.errorPage = status
}

func (s *Server) violate(r *http.Request, what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.violations = append(s.violations, fmt.Sprintf("%s %s %s", r.Method, r.URL.RequestURI(), what))
}

// call is a request on its way through a handler.
type call struct {
	*http.Request
	server *Server
	body   []byte
	// dropped is set if changing commands are not to reach HAProxy.
	dropped bool
}

// reply is a status, and a value to be sent as JSON unless it is nil.
type reply struct {
	status int
	body   any
}

type object = map[string]any

func failure(status int, format string, args ...any) reply {
	return reply{status, object{"code": status, "message": fmt.Sprintf(format, args...)}}
}

func (r reply) write(w http.ResponseWriter) {
	if r.body == nil {
		w.WriteHeader(r.status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(r.status)
	_ = json.NewEncoder(w).Encode(r.body) // It fails only if the client has gone.
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests = append(s.requests, r.Method+" "+r.URL.RequestURI())
	errorPage := s.faults.errorPage
	lose := s.faults.loseReply != nil && s.faults.loseReply(r.Method, r.URL.Path)
	s.mu.Unlock()

	if couldReload(r) {
		s.violate(r, "could reload HAProxy or rewrite its files")
		failure(http.StatusForbidden, "the stand-in has only the runtime endpoints").write(w)
		return
	}
	switch {
	case errorPage != 0:
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(errorPage)
		fmt.Fprintf(w, "<html><body><h1>%d %s</h1></body></html>\n", errorPage, http.StatusText(errorPage))
	case lose:
		s.mux.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	default:
		s.mux.ServeHTTP(w, r)
	}
}

func couldReload(r *http.Request) bool {
	_, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	harmless := rest == "info" || rest == "services/haproxy/stats/native" || strings.HasPrefix(rest, "services/haproxy/runtime/")
	query := r.URL.Query()
	return !harmless || slices.ContainsFunc([]string{"force_reload", "force_sync", "forceDelete", "transaction_id"}, query.Has)
}

// handle serves an operation, whose path is written as the specification has it.
func (s *Server) handle(method, path string, handler func(*call) reply) {
	s.mux.HandleFunc(method+" "+s.release.prefix+path, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		c := &call{Request: r, server: s, body: body}
		if refusal := cmp.Or(c.authenticate(), c.checkParameters()); refusal != nil {
			refusal.write(w)
			return
		}
		s.mu.Lock()
		c.dropped = s.faults.dropCommand != nil && s.faults.dropCommand(r.Method, r.URL.Path)
		s.mu.Unlock()
		answer := handler(c)
		if s.spec != nil {
			if err := s.spec.validate(path, c, answer); err != nil {
				s.violate(r, "breaks the specification: "+strings.SplitN(err.Error(), "\n", 2)[0])
			}
		}
		answer.write(w)
	})
}

func (c *call) authenticate() *reply {
	user, password, given := c.BasicAuth()
	switch {
	case c.server.options.ClientCertificates || user == User && password == Password:
		return nil
	case given && user == User && c.server.release.echoesPassword:
		return new(failure(http.StatusUnauthorized, "invalid password: %s", password))
	default:
		return new(failure(http.StatusUnauthorized, "unauthenticated for invalid credentials"))
	}
}

// parameters are the names that the endpoints give to backends, servers, maps, keys and files.
var parameters = []string{"parent_name", "backend", "map", "name", "id", "cert_file"}

func (c *call) checkParameters() *reply {
	for _, name := range parameters {
		if c.server.release.checksParameters && strings.ContainsAny(c.parameter(name), "\r\n<>*;$#&{}\"") {
			return new(failure(c.server.release.badParameter, `%s should match '^[^\r\n<>*;$#&{}"]+$'`, name))
		}
	}
	return nil
}

// parameter returns the first of the named parameters that the path or the query has.
func (c *call) parameter(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, c.PathValue(name), c.URL.Query().Get(name))
	}
	return value
}

// withBody is a handler that is given the request's JSON.
func withBody[T any](handler func(*call, T) reply) func(*call) reply {
	return func(c *call) reply {
		var body T
		if err := json.Unmarshal(c.body, &body); err != nil {
			return failure(http.StatusBadRequest, "parsing body: %v", err)
		}
		return handler(c, body)
	}
}
