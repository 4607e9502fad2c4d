// Package marathontest runs a simulated Marathon on loopback, for tests, demos and benchmarks.
//
// It serves the part of the API that a load balancer reads, in the shapes of three versions, and
// can fail in the ways that a real cluster does. A [Server] alone launches nothing: its tasks are
// whatever it is told. A [Scheduler] deploys definitions on it, with tasks that really listen.
// Both are modelled on Marathon's source, and tests hold them to recordings of real ones.
package marathontest

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

// Version is a Marathon to imitate.
type Version string

// The versions.
const (
	// Version0_7 has no labels, task states, pods or event stream.
	Version0_7 Version = "0.7.5"
	// Version1_4 has the old network fields, and standbys that proxy the event stream.
	Version1_4 Version = "1.4.13"
	// Version1_11 gives notice of a kill, and has standbys that redirect the event stream to the leader.
	Version1_11 Version = "1.11.30"
)

// Options shape a server. The zero value is one open node of Marathon 1.11.
type Options struct {
	Version Version
	// Nodes is the size of the cluster. Node 0 leads at first.
	Nodes int
	// BasePath, such as "/marathon", goes before every path.
	BasePath string
	TLS      bool
	// Shuffle lists apps and tasks in a new order each time.
	Shuffle bool
	// KeepAlive is the time between the event stream's keep-alives. The default is 10 s.
	KeepAlive time.Duration
	// Delay is the longest that a reply is late: up to half of it before its content is read, and up to
	// half after. Events are late by up to half, and keep their order.
	Delay time.Duration
	// ListTime is how long the leader takes over a list of all apps, and ReadTime over one app or pod.
	ListTime, ReadTime time.Duration
	// TaskKilling is Marathon's feature task_killing, with which a [Scheduler] reports TASK_KILLING.
	TaskKilling bool
	// Seed fixes the series of those delays, and the times that a [Scheduler]'s tasks take.
	Seed uint64

	// If any credentials are set, a request needs one kind of them.
	User, Password string
	Token          string
	// ServiceAccount accepts logins with the secret that [Server.ServiceAccount] returns.
	ServiceAccount bool
}

// Server is a simulated cluster. Its methods may be called concurrently.
type Server struct {
	// URL is the base URL of node 0, and URLs are those of all nodes. They hold no credentials.
	URL  string
	URLs []string

	options Options
	nodes   []*node
	leader  atomic.Pointer[node]
	closing chan struct{}
	once    sync.Once
	account account
	// tasks counts the goroutines of schedulers' tasks, and those that wait for a new leader to warm up.
	tasks sync.WaitGroup

	// changing puts changes, and so their events, in one order. It never holds up a reply.
	changing   sync.Mutex
	serial     int
	healthLost bool
	// lastPlanned is the version of the schedulers' last plan. A version is the whole cluster's, so no
	// later change has it too: its event would say that the plan is stored.
	lastPlanned time.Time
	// isCold is set while a new leader has yet to resume its deployments and health checks.
	isCold atomic.Bool

	// mu is only ever held briefly.
	mu       sync.Mutex
	entries  []*entry
	index    map[string]int
	hidden   map[string]bool
	streams  []*stream
	hold     *Hold
	stats    Stats
	inFlight int
	random   *rand.Rand
	// deployments holds the JSON of schedulers' running deployments, by id.
	deployments map[string][]byte
}

// NewServer starts a server, which the caller must close.
func NewServer(options Options) *Server {
	options.Version = cmp.Or(options.Version, Version1_11)
	options.KeepAlive = cmp.Or(options.KeepAlive, 10*time.Second)
	s := &Server{options: options, closing: make(chan struct{}), index: map[string]int{}, deployments: map[string][]byte{}}
	s.random = rand.New(rand.NewPCG(options.Seed, 0))
	s.account.init(options)
	for range max(options.Nodes, 1) {
		n := &node{changed: make(chan struct{})}
		n.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, n) }))
		n.server.Config.ErrorLog = log.New(io.Discard, "", 0)
		s.nodes = append(s.nodes, n)
	}
	s.leader.Store(s.nodes[0])
	for _, n := range s.nodes {
		if options.TLS {
			n.server.StartTLS()
		} else {
			n.server.Start()
		}
		s.URLs = append(s.URLs, n.server.URL+options.BasePath)
	}
	s.URL = s.URLs[0]
	return s
}

// Close stops all nodes, and ends every stream, held reply and scheduler's task.
func (s *Server) Close() {
	s.once.Do(func() {
		s.changing.Lock() // No task is launched after this.
		defer s.changing.Unlock()
		close(s.closing)
	})
	s.tasks.Wait()
	for i := range s.nodes {
		s.Stop(i)
	}
}

// Candidates returns each node's host and port, the leader first, as ZooKeeper would have them.
func (s *Server) Candidates() []string {
	leader := s.leader.Load()
	addresses := []string{leader.address()}
	for _, n := range s.nodes {
		if n != leader {
			addresses = append(addresses, n.address())
		}
	}
	return addresses
}

// CertificatePEM returns the certificate to trust, for a server with TLS.
func (s *Server) CertificatePEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.nodes[0].server.Certificate().Raw})
}

// TLSConfig returns a client configuration that trusts a server with TLS.
func (s *Server) TLSConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(s.nodes[0].server.Certificate())
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

// Stats counts requests, refused ones included.
type Stats struct {
	// Lists are reads of all apps, and PodLists of all pods.
	Lists, PodLists int
	// Apps, Pods and Versions are reads of one app, pod or older definition.
	Apps, Pods, Versions int
	Logins, Pings        int
	// Busy is the time that all requests but streams have taken.
	Busy time.Duration
	// Peak is the most requests that were in flight at once, streams aside.
	Peak int
	// Streams is the number of event streams that are open now.
	Streams int
}

// Stats returns the counts since the start, or since [Server.ResetStats].
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Streams = len(s.streams)
	return stats
}

// ResetStats sets the counts to zero.
func (s *Server) ResetStats() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats = Stats{}
}

// track counts a request until the function that it returns is called.
func (s *Server) track(counter *int) func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	began := time.Now()
	*counter++
	s.inFlight++
	s.stats.Peak = max(s.stats.Peak, s.inFlight)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inFlight--
		s.stats.Busy += time.Since(began)
	}
}
