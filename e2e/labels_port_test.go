package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// taskSpeaksFirst stands for MySQL or SSH, whose clients send nothing until they are greeted.
func (s site) taskSpeaksFirst() {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(s.addr, 0).String())
	s.must(err)
	var greeting sync.WaitGroup
	defer greeting.Wait()
	defer listener.Close()
	greeting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "hello")
			conn.Close()
		}
	})
	app, live := s.define("greeter")
	delete(app.Labels, "HAPROXY_0_VHOST")
	app.Tasks = []marathontest.Task{{Host: s.addr.String(), Ports: []int{listener.Addr().(*net.TCPAddr).Port}}}
	s.marathon.Put(app)
	s.awaitEqual("the greeting", "hello", func() string {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(s.addr, live.port).String(), patience)
		s.must(err)
		defer conn.Close()
		s.must(conn.SetDeadline(time.Now().Add(patience)))
		text, _ := io.ReadAll(conn)
		return string(text)
	})
}

// keptConnections shows that each request on a service port meets the rules of its own time.
func (s site) keptConnections() {
	app := s.launch("kept", 1, "HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH", "/prefix")
	client := rig.NewClient(&http.Transport{})
	defer client.CloseIdleConnections()
	next := func() string {
		reply, _ := rig.GetWith(client, s.url(app.port, "/prefix/x"))
		return fmt.Sprint(reply.Status, " ", reply.Answer.URI)
	}
	s.equal("two requests", []string{"200 /x", "200 /x"}, []string{next(), next()})

	s.relabel(app.id, "HAPROXY_0_BALANCE", "leastconn")
	s.awaitEmptyPlan()
	s.equal("a request after a move", "200 /x", next())

	s.relabel(app.id, "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", s.second.String())
	s.awaitEmptyPlan()
	s.equal("a request after an allow list", "403 ", next())

	s.relabel(app.id, "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "")
	s.awaitEqual("a request", "200 /x", next)
	s.relabel(app.id, "HAPROXY_0_MODE", "tcp")
	s.awaitEmptyPlan()
	s.awaitEqual("a request in TCP mode", "200 /prefix/x", next)
	client.CloseIdleConnections()

	// The plan empties only if the TCP backend can be deleted.
	s.relabel(app.id, "HAPROXY_0_MODE", "")
	s.awaitEmptyPlan()
	s.equal("a request in HTTP mode again", "200 /x", next())
	s.relabel(app.id, "HAPROXY_0_SSL_CERT", "site.pem")
	s.awaitEmptyPlan()
	before := app.tasks[0].Requests.Load()
	next()
	s.equal("requests in clear text once the port is for TLS", before, app.tasks[0].Requests.Load())
}

// earlyConnections are opened before a change, and make their first request after it.
func (s site) earlyConnections() {
	app := s.launch("early", 1)
	for _, change := range []struct {
		label, value string
		status       int
	}{
		{"HAPROXY_0_BALANCE", "leastconn", http.StatusOK},
		{"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", s.second.String(), http.StatusForbidden},
	} {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(s.addr, app.port).String(), patience)
		s.must(err)
		defer conn.Close()
		s.expectApp(app.id, s.url(app.port, "/"))
		before := s.command("get map pacer-state/bindings.map %s", app.service)
		s.relabel(app.id, change.label, change.value)
		s.awaitEqual("whether it has changed", "true", func() string {
			return fmt.Sprint(s.command("get map pacer-state/bindings.map %s", app.service) != before)
		})
		s.awaitEqual("the number of servers", "1", func() string {
			return fmt.Sprint(strings.Count(s.command("show servers state"), serverNameOf(app.tasks[0])))
		})

		s.must(conn.SetDeadline(time.Now().Add(patience)))
		_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: early\r\n\r\n")
		s.must(err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		s.must(err)
		s.equal("the status after "+change.label, change.status, response.StatusCode)
	}
}
