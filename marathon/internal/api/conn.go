// Package api sends requests to Marathon: it finds the nodes, logs in, and follows the leader. It does
// not know what an app is, and takes from package workload only the limits and errors of replies.
package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/rs/zerolog"
)

// Config says how to talk to Marathon. The Config of package marathon describes the fields.
type Config struct {
	URLs             []string
	Discover         func(ctx context.Context) ([]string, error)
	User, Password   string
	Token            func() (string, error)
	ServiceAccount   []byte
	TLS              *tls.Config
	Timeout, Silence time.Duration
	Log              zerolog.Logger
	// OnOutage is called when a node fails a request, a stream ends or the leader changes.
	OnOutage func()
}

const (
	defaultTimeout = 10 * time.Second
	defaultSilence = 30 * time.Second
)

// Conn sends requests to the nodes of one Marathon cluster.
type Conn struct {
	config Config
	nodes  nodes
	// account is nil unless the credentials are those of a service account.
	account *serviceAccount
	http    *retryablehttp.Client
	// term ends every request in flight when the leader has changed.
	term atomic.Pointer[term]
}

// New checks the configuration. It makes no request.
func New(config Config) (*Conn, error) {
	config.Timeout = cmp.Or(max(config.Timeout, 0), defaultTimeout)
	config.Silence = cmp.Or(max(config.Silence, 0), defaultSilence)
	c := &Conn{config: config}
	c.http = &retryablehttp.Client{
		HTTPClient: &http.Client{CheckRedirect: c.redirect, Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: defaultSilence}).DialContext,
			TLSClientConfig:     config.TLS.Clone(),
			TLSHandshakeTimeout: defaultSilence,
			MaxIdleConnsPerHost: 32,
			IdleConnTimeout:     90 * time.Second,
			ReadBufferSize:      16 << 10,
		}},
		RetryMax:     1,
		Backoff:      func(_, _ time.Duration, _ int, _ *http.Response) time.Duration { return 100 * time.Millisecond },
		CheckRetry:   transient,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	c.term.Store(newTerm())
	if err := cmp.Or(c.nodes.configure(&c.config), c.loadCredentials()); err != nil {
		return nil, err
	}
	return c, nil
}

// CloseIdle closes the connections that no request is using.
func (c *Conn) CloseIdle() { c.http.HTTPClient.CloseIdleConnections() }

// node is one Marathon.
//
// ZooKeeper gives a node's HTTP port or, with --disable_http, its HTTPS port, and does not say which.
// So the scheme of a node that was found there is a guess until the node has answered.
type node struct {
	// mu guards base and isGuess. base has no credentials, so it is safe to print.
	mu      sync.Mutex
	base    url.URL
	isGuess bool

	// authorization is the header for the credentials that came with the URL, if any did.
	authorization string
	// neverStale is set once the node is known not to answer without a leader.
	neverStale atomic.Bool
	// leader is the last that the node named, and is nil unless the node may answer without one.
	leader atomic.Pointer[string]
	// ListDigest sums up the last list that such a node is known to have got right.
	ListDigest atomic.Uint64
}

// parseNode never quotes its input, which may hold a password.
func parseNode(text string) (*node, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	base, err := url.Parse(text)
	if err != nil || base.Hostname() == "" || strings.Contains(base.Path+base.RawQuery+base.Fragment, "@") {
		return nil, errors.New("write it like http://marathon.example.com:8080, and percent-encode any of / ? # % in a password")
	}
	if base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("begin it with http:// or https://")
	}
	// People paste the address of the API or of the web page as often as the base.
	path := strings.TrimRight(base.Path, "/")
	for _, suffix := range []string{"/v2/apps", "/v2", "/ui"} {
		path = strings.TrimSuffix(path, suffix)
	}
	n := &node{base: url.URL{Scheme: base.Scheme, Host: base.Host, Path: path}}
	if base.User != nil {
		password, _ := base.User.Password()
		n.authorization = basicAuthorization(base.User.Username(), password)
	}
	return n, nil
}

// hasSamePort reports whether two nodes have the same host and port, whatever their schemes.
func (n *node) hasSamePort(other *node) bool {
	return hostPort(new(n.baseURL())) == hostPort(new(other.baseURL()))
}

func origin(u *url.URL) string { return u.Scheme + "://" + hostPort(u) }

func hostPort(u *url.URL) string {
	defaultPort := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPort))
}

// nodes are the known Marathons. Requests stay with one for as long as it answers.
type nodes struct {
	configured []*node
	config     *Config
	// insistsOnTLS keeps a discovered node from being tried in clear text too.
	insistsOnTLS bool

	mu sync.Mutex
	// all is replaced, never changed. The node to try first comes first.
	all []*node
}

func (n *nodes) configure(config *Config) error {
	if len(config.URLs) == 0 && config.Discover == nil {
		return errors.New("no Marathon is named: give its URL")
	}
	for i, text := range config.URLs {
		parsed, err := parseNode(text)
		if err != nil {
			return fmt.Errorf("cannot use Marathon URL %d of %d: %w", i+1, len(config.URLs), err)
		}
		n.configured = append(n.configured, parsed)
		// Marathon is known to speak TLS then, and a discovered port must not take its place in clear text.
		if config.TLS != nil && parsed.baseURL().Scheme == "https" {
			n.insistsOnTLS = true
		}
	}
	n.config, n.all = config, n.configured
	return nil
}

func (n *nodes) list() []*node {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.all
}

// at returns the known node that a URL points to, or nil.
func (n *nodes) at(u *url.URL) *node {
	for _, known := range n.list() {
		if known.has(u) {
			return known
		}
	}
	return nil
}

// demote moves a node that failed to the end, so that other requests need not wait for it too.
func (n *nodes) demote(failed *node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := slices.Index(n.all, failed); i >= 0 {
		n.all = slices.Concat(n.all[:i], n.all[i+1:], []*node{failed})
	}
}

// promote moves a node that answers to the front.
func (n *nodes) promote(good *node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	others := slices.DeleteFunc(slices.Clone(n.all), func(other *node) bool { return other == good })
	n.all = slices.Insert(others, 0, good)
}

// rediscover asks for the nodes again. If that fails, the known ones stay.
func (n *nodes) rediscover(ctx context.Context) error {
	if n.config.Discover == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, n.config.Timeout)
	defer cancel()
	addresses, err := n.config.Discover(ctx)
	if err == nil && len(addresses) == 0 {
		err = errors.New("ZooKeeper lists none: check that Marathon runs with high availability")
	}
	if err != nil {
		return fmt.Errorf("find Marathon's nodes: %w", err)
	}
	scheme := "http://"
	if n.config.TLS != nil {
		scheme = "https://"
	}
	var found []*node
	for _, address := range addresses {
		parsed, err := parseNode(scheme + strings.TrimSpace(address))
		if err != nil {
			n.config.Log.Warn().Str("address", address).Msg("ignoring a Marathon candidate that is not host:port")
			continue
		}
		parsed.isGuess = !n.insistsOnTLS
		known := n.list()
		if at := slices.IndexFunc(known, parsed.hasSamePort); at >= 0 {
			parsed = known[at]
		}
		if !slices.Contains(n.configured, parsed) {
			found = append(found, parsed)
		}
	}
	if len(found)+len(n.configured) == 0 {
		return errors.New("find Marathon's nodes: no candidate is a host and port: check the ZooKeeper path")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all = slices.Concat(found, n.configured)
	return nil
}

// Attempt is one node's turn at a request.
type Attempt struct {
	*node
	// last is set if no other node is left, which makes a retry worth its time.
	last bool
}

// Try calls do with each node until one succeeds. If none does, it looks for new ones.
func (c *Conn) Try(ctx context.Context, do func(Attempt) error) error {
	var failures failures
	var tried []*node
	for _, afresh := range []bool{false, true} {
		if afresh {
			if err := c.nodes.rediscover(ctx); err != nil {
				failures = append(failures, err)
			}
		}
		candidates := c.nodes.list()
		for i, candidate := range candidates {
			if afresh && slices.ContainsFunc(tried, func(t *node) bool { return t.baseURL() == candidate.baseURL() }) {
				continue
			}
			err := do(Attempt{candidate, i == len(candidates)-1})
			if err == nil {
				if len(failures) > 0 {
					c.config.Log.Info().Stringer("node", candidate).AnErr("after", failures).Msg("switched to another Marathon node")
				}
				return nil
			}
			c.config.OnOutage()
			if ctx.Err() != nil || errors.Is(err, ErrNewLeader) {
				return append(failures, err)
			}
			c.nodes.demote(candidate)
			tried, failures = append(tried, candidate), append(failures, err)
		}
	}
	return failures
}

// failures are the errors of each node, on one line.
type failures []error

func (f failures) Error() string {
	texts := make([]string, len(f))
	for i, err := range f {
		texts[i] = err.Error()
	}
	// The order in which nodes are tried changes, which should not make the error look new.
	slices.Sort(texts)
	return strings.Join(texts, "; ")
}

func (f failures) Unwrap() []error { return f }

func (n *node) baseURL() url.URL {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.base
}

func (n *node) String() string { return new(n.baseURL()).String() }

// has reports whether a URL points to this node.
func (n *node) has(u *url.URL) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return origin(&n.base) == origin(u) || n.isGuess && hostPort(&n.base) == hostPort(u)
}

// confirm fixes the scheme that the node has answered in, so that nobody can later talk pacer out of TLS.
// It reports whether that was a guess until now.
func (n *node) confirm(scheme string) (wasGuess bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	wasGuess = n.isGuess
	if wasGuess {
		n.base.Scheme, n.isGuess = scheme, false
	}
	return wasGuess
}

// correct takes a scheme that the node does not seem to speak, and returns the one to use from now on.
func (n *node) correct(failed string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.isGuess {
		n.base.Scheme = map[string]string{"http": "https", "https": "http"}[failed]
	}
	return n.base.Scheme
}

// schemeError marks a failure that a port gives when it speaks the other scheme.
type schemeError struct{ error }

func (e schemeError) Unwrap() error { return e.error }
