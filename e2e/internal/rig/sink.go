package rig

import (
	"context"
	"net"
	"sync"
	"syscall"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
)

// Sink is one port that is open on every loopback address, and closes each connection. It stands for
// thousands of tasks that get no requests, whose ports HAProxy must find open.
type Sink struct {
	Port      int
	listener  net.Listener
	accepting sync.WaitGroup
}

// StartSink picks a free port.
func StartSink() (*Sink, error) {
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error { return machine.KeepToLoopback(conn) }}
	listener, err := config.Listen(context.Background(), "tcp4", ":0")
	if err != nil {
		return nil, err
	}
	s := &Sink{Port: listener.Addr().(*net.TCPAddr).Port, listener: listener} //nolint:forcetypeassert // It is a TCP listener.
	s.accepting.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	})
	return s, nil
}

// RunSink starts a sink that ends with a test.
func RunSink(t testing.TB) *Sink {
	t.Helper()
	s, err := StartSink()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Close closes the port.
func (s *Sink) Close() {
	_ = s.listener.Close()
	s.accepting.Wait()
}
