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
	return c.startTLSTask(app, app[1:]+".secure", certificate, tls.NewListener)
}

// startBilingualTask returns a task that speaks TLS to those who begin with it, so that it answers whatever reaches it.
func (c *cluster) startBilingualTask(app string, certificate []byte) *rig.Task {
	c.t.Helper()
	return c.startTLSTask(app, app+".1", certificate, newBilingualListener)
}

func (c *cluster) startTLSTask(app, id string, certificate []byte, wrap func(net.Listener, *tls.Config) net.Listener) *rig.Task {
	c.t.Helper()
	pair, err := tls.X509KeyPair(certificate, certificate)
	c.must(err)
	listener, err := net.Listen("tcp", netip.AddrPortFrom(c.addr, 0).String())
	c.must(err)
	task := &rig.Task{App: app, ID: id, Addr: netip.MustParseAddrPort(listener.Addr().String())}
	server := &httptest.Server{
		Listener: wrap(listener, &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"http/1.1"}}),
		Config:   &http.Server{Handler: task, ErrorLog: log.New(io.Discard, "", 0)},
	}
	server.Start()
	c.t.Cleanup(server.Close)
	return task
}

type bilingualListener struct {
	net.Listener
	config *tls.Config
}

func newBilingualListener(inner net.Listener, config *tls.Config) net.Listener {
	return bilingualListener{inner, config}
}

func (l bilingualListener) Accept() (net.Conn, error) {
	const handshake = 22
	conn, err := l.Listener.Accept()
	return &lazyConn{conn, sync.OnceValue(func() io.ReadWriter {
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
