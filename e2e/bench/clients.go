package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

const (
	clientCount = 32
	// A sample is this many volleys, after a few that fill the processor's caches again.
	volleys, warmingVolleys = 16, 2
)

// probe is a request, and what must come of it.
type probe struct {
	port       uint16
	host, path string
	// sends has further lines of the request's head.
	sends string
	// seenPath is the path that the task must get, and wantHeader names one that the reply must have.
	seenPath, wantHeader string
	// isSlow is set for a request that takes HAProxy a millisecond. One volley is then enough.
	isSlow bool
}

// clients sends one request over and over, on connections that it keeps.
type clients struct {
	proxy *proxy
	conns []net.Conn
	// Every reply must be the same as the first, which is checked in full.
	request, reply []byte
	// A sample is of the first of these, after the second.
	volleys, warmingVolleys int
}

func (s *scene) connect(p *proxy, ask probe) (*clients, error) {
	c := &clients{proxy: p, request: fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", ask.path, ask.host, ask.sends), volleys: 1}
	if !ask.isSlow {
		c.volleys, c.warmingVolleys = volleys, warmingVolleys
	}
	scheme := "http"
	for range clientCount {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(p.web.Addr(), ask.port).String(), patience)
		if err != nil {
			return nil, err
		}
		s.onClose(func() { _ = conn.Close() })
		if ask.port == securePort {
			//nolint:gosec // The certificate is the benchmark's own, and HAProxy's work is the same.
			conn, scheme = tls.Client(conn, &tls.Config{ServerName: ask.host, InsecureSkipVerify: true}), "https"
		}
		c.conns = append(c.conns, conn)
	}
	if err := c.learnReply(fmt.Sprintf("%s 1 %d %s", ask.seenPath, ask.port, scheme), ask.wantHeader); err != nil {
		return nil, fmt.Errorf("%s%s on port %d: %w", ask.host, ask.path, ask.port, err)
	}
	return c, c.send(c.volleys)
}

func (c *clients) learnReply(wantBody, wantHeader string) error {
	conn := c.conns[0]
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write(c.request); err != nil {
		return err
	}
	var raw bytes.Buffer
	response, err := http.ReadResponse(bufio.NewReader(io.TeeReader(conn, &raw)), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && (string(body) != wantBody || wantHeader != "" && response.Header.Get(wantHeader) == "") {
		return fmt.Errorf("the reply is %q, want the body %q, and any header %q", &raw, wantBody, wantHeader)
	}
	c.reply = raw.Bytes()
	return err
}

// send asks on every connection before it reads a reply, n times over. That keeps HAProxy busy, so
// that the cost of waking it does not hide that of its rules.
func (c *clients) send(n int) error {
	reply := make([]byte, len(c.reply))
	for _, conn := range c.conns {
		_ = conn.SetDeadline(time.Now().Add(patience))
	}
	for range n {
		for _, conn := range c.conns {
			if _, err := conn.Write(c.request); err != nil {
				return err
			}
		}
		for _, conn := range c.conns {
			if _, err := io.ReadFull(conn, reply); err != nil {
				return err
			}
			if !bytes.Equal(reply, c.reply) {
				return fmt.Errorf("a reply is %q, want %q", reply, c.reply)
			}
		}
	}
	return nil
}

// sample returns HAProxy's CPU time for one request, in microseconds.
func (c *clients) sample() (float64, error) {
	if err := c.send(c.warmingVolleys); err != nil {
		return 0, err
	}
	before, err := cpuTime(c.proxy.worker)
	if err != nil {
		return 0, err
	}
	if err := c.send(c.volleys); err != nil {
		return 0, err
	}
	after, err := cpuTime(c.proxy.worker)
	return float64(after-before) / float64(time.Microsecond) / float64(c.volleys*clientCount), err
}
