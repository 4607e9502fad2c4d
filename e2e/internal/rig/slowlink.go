package rig

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// SlowLink offers HAProxy's unix socket over TCP, and can stop in the middle of a reply.
type SlowLink struct {
	// Address is what --haproxy takes.
	Address string

	stop    context.CancelFunc
	running sync.WaitGroup
	next    atomic.Pointer[Stall]
}

// Stall is one stop of a [SlowLink].
type Stall struct {
	words      []byte
	hasBegun   atomic.Bool
	hasResumed chan struct{}
}

// HasBegun reports whether a reply has been stopped.
func (s *Stall) HasBegun() bool { return s.hasBegun.Load() }

// Resume lets the reply go on.
func (s *Stall) Resume() { close(s.hasResumed) }

// StartSlowLink listens on a loopback port until [SlowLink.Close].
func StartSlowLink(socket string) (*SlowLink, error) {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	l := &SlowLink{Address: "tcp://" + listener.Addr().String(), stop: stop}
	l.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.serve(ctx, client, socket) })
		}
	})
	return l, nil
}

// Close ends every connection.
func (l *SlowLink) Close() {
	l.stop()
	l.running.Wait()
}

// StallAt stops the next reply that holds the words. Other connections go on.
func (l *SlowLink) StallAt(words string) *Stall {
	stall := &Stall{words: []byte(words), hasResumed: make(chan struct{})}
	l.next.Store(stall)
	return stall
}

func (l *SlowLink) serve(ctx context.Context, client net.Conn, socket string) {
	defer client.Close()
	haproxy, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return
	}
	defer haproxy.Close()
	defer context.AfterFunc(ctx, func() { _ = haproxy.Close() })()
	l.running.Go(func() {
		_, _ = io.Copy(haproxy, client)
		_ = haproxy.Close()
	})

	buffer := make([]byte, 16<<10)
	for {
		n, err := haproxy.Read(buffer)
		if err != nil {
			return
		}
		l.stallIfDue(ctx, buffer[:n])
		_, _ = client.Write(buffer[:n]) // A failure ends the copy above.
	}
}

func (l *SlowLink) stallIfDue(ctx context.Context, reply []byte) {
	stall := l.next.Load()
	if stall == nil || !bytes.Contains(reply, stall.words) {
		return
	}
	isFirst := l.next.CompareAndSwap(stall, nil)
	if !isFirst {
		return
	}
	stall.hasBegun.Store(true)
	select {
	case <-stall.hasResumed:
	case <-ctx.Done():
	}
}
