// Package api sends requests to Marathon: it finds the nodes, logs in, and follows the leader. It does
// not know what an app is, and takes from package workload only the limits and errors of replies.
package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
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
