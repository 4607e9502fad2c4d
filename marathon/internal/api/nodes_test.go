package api

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	mt "github.com/pacer/pacer/marathon/marathontest"
)

func discovering(addresses ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return addresses, nil }
}

// tlsNode answers over TLS, with the certificate that simulated Marathons have.
func tlsNode(t *testing.T, handle http.HandlerFunc) (*httptest.Server, *tls.Config) {
	server := httptest.NewTLSServer(handle)
	t.Cleanup(server.Close)
	return server, server.Client().Transport.(*http.Transport).TLSClientConfig
}

func TestADiscoveredNodeIsSpokenToInItsOwnScheme(t *testing.T) {
	secure := simulate(t, mt.Options{TLS: true})
	plain := simulate(t, mt.Options{})
	for _, s := range []*mt.Server{secure, plain} {
		c := connect(t, Config{Discover: discovering(s.Candidates()...), TLS: secure.TLSConfig()})
		readAll(t, c)
		equal(t, "finding it again", c.nodes.rediscover(t.Context()), nil)
		equal(t, "the node", c.nodes.list()[0].String(), s.URL)
	}

	err := getApps(t, connect(t, Config{Discover: discovering(secure.Candidates()...)}))
	failsWith(t, err, secure.URL, "--marathon-ca")
	err = getApps(t, connect(t, Config{Discover: discovering(secure.Candidates()...), TLS: &tls.Config{}}))
	failsWith(t, err, secure.URL, "--marathon-ca")

	plain.ResetStats()
	readAll(t, connect(t, Config{URLs: secure.URLs, Discover: discovering(plain.Candidates()...), TLS: secure.TLSConfig()}))
	secure.Stop(0)
	err = getApps(t, connect(t, Config{URLs: secure.URLs, Discover: discovering(plain.Candidates()...), TLS: secure.TLSConfig()}))
	failsWith(t, err, "does not speak TLS")
	equal(t, "lists in clear text beside an https:// URL", plain.Stats().Lists, 0)
}

func TestANodeThatHasSpokenTLSGetsNoClearText(t *testing.T) {
	secure, trust := tlsNode(t, http.NotFound)
	address := secure.Listener.Addr().String()
	c := connect(t, Config{Discover: discovering(address), TLS: trust})
	err := getApps(t, c)
	failsWith(t, err, "404")
	secure.Close()

	listener, err := net.Listen("tcp", address)
	equal(t, "listening again", err, nil)
	plain := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a request came in clear text")
	})}}
	plain.Start()
	defer plain.Close()
	c.CloseIdle()
	err = getApps(t, c)
	failsWith(t, err, "does not speak TLS")
}

func TestARedirectNeverLeavesTLS(t *testing.T) {
	var requests atomic.Int64
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer plain.Close()
	secure, trust := tlsNode(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, plain.URL+r.URL.RequestURI(), http.StatusFound)
	})
	c := connect(t, Config{URLs: []string{secure.URL}, TLS: trust})
	err := getApps(t, c)
	failsWith(t, err, "302", plain.URL, "does not leave TLS")
	_, err = newHeartbeat(c, nil).follow(t.Context(), "", nil)
	failsWith(t, err, "/v2/events", "does not leave TLS")

	leader := simulate(t, mt.Options{TLS: true})
	readAll(t, connect(t, Config{URLs: []string{secure.URL, leader.URL}, TLS: leader.TLSConfig()}))
	equal(t, "requests in clear text", requests.Load(), int64(0))
}
