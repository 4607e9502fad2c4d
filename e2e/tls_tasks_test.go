package e2e

import (
	"bufio"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// startSecureTask returns a task that speaks only TLS.
func (c *cluster) startSecureTask(app string, certificate []byte) *rig.Task {
	c.t.Helper()
	pair, err := tls.X509KeyPair(certificate, certificate)
	c.must(err)
	listener, err := net.Listen("tcp", netip.AddrPortFrom(c.addr, 0).String())
	c.must(err)
	task := &rig.Task{App: app, ID: app[1:] + ".secure", Addr: netip.MustParseAddrPort(listener.Addr().String())}
	server := &httptest.Server{
		Listener: listener, TLS: &tls.Config{Certificates: []tls.Certificate{pair}},
		Config: &http.Server{Handler: task, ErrorLog: log.New(io.Discard, "", 0)},
	}
	server.StartTLS()
	c.t.Cleanup(server.Close)
	return task
}

// startBilingualTask returns a task that speaks TLS to those who begin with it, so that it answers whatever reaches it.
func (c *cluster) startBilingualTask(app string, certificate []byte) *rig.Task {
	pair, err := tls.X509KeyPair(certificate, certificate)
	c.must(err)
	listener, err := net.Listen("tcp", netip.AddrPortFrom(c.addr, 0).String())
	c.must(err)
	task := &rig.Task{App: app, ID: app + ".1", Addr: netip.MustParseAddrPort(listener.Addr().String())}
	server := &http.Server{Handler: task}
	go func() {
		_ = server.Serve(bilingualListener{listener, &tls.Config{Certificates: []tls.Certificate{pair}}})
	}() // Ended by Close.
	c.t.Cleanup(func() { _ = server.Close() })
	return task
}

type bilingualListener struct {
	net.Listener
	config *tls.Config
}

func (l bilingualListener) Accept() (net.Conn, error) {
	const handshake = 22
	conn, err := l.Listener.Accept()
	return lazyConn{conn, sync.OnceValue(func() io.ReadWriter {
		reader := bufio.NewReader(conn)
		peeked := lazyConn{conn, func() io.ReadWriter {
			return struct {
				io.Reader
				io.Writer
			}{reader, conn}
		}}
		if first, err := reader.Peek(1); err == nil && first[0] == handshake {
			return tls.Server(peeked, l.config)
		}
		return peeked
	})}, err
}

// lazyConn reads and writes through a stream that need not be chosen until then.
type lazyConn struct {
	net.Conn
	stream func() io.ReadWriter
}

func (c lazyConn) Read(p []byte) (int, error)  { return c.stream().Read(p) }
func (c lazyConn) Write(p []byte) (int, error) { return c.stream().Write(p) }
