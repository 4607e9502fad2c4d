package e2e

import (
	"context"
	"crypto/sha1" //nolint:gosec // WebSockets use it.
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/pacer/pacer/marathon/marathontest"
)

// grpcTask answers each message of any stream with the same one, after as long as that says.
func (c *cluster) grpcTask() []marathontest.Task {
	listener, tasks := c.listenAsTask()
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		for {
			var pause durationpb.Duration
			if err := stream.RecvMsg(&pause); err != nil {
				return err
			}
			time.Sleep(pause.AsDuration())
			if err := stream.SendMsg(&pause); err != nil {
				return err
			}
		}
	}))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	c.t.Cleanup(func() { server.Stop(); serving.Wait() })
	return tasks
}

// converse keeps both halves of a stream open, and has it quiet for some time between two answers.
func (c *cluster) converse(port uint16, security credentials.TransportCredentials, quiet time.Duration) error {
	conn, err := grpc.NewClient("passthrough:///"+netip.AddrPortFrom(c.addr, port).String(), grpc.WithTransportCredentials(security), grpc.WithAuthority("rpc.test"), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/echo/Echo")
	for _, pause := range []time.Duration{0, quiet, 0} {
		if err == nil {
			err = stream.SendMsg(durationpb.New(pause))
		}
		if err == nil {
			err = stream.RecvMsg(&durationpb.Duration{})
		}
	}
	return err
}

func TestGRPC(t *testing.T) {
	const timeout = 1500 * time.Millisecond
	defaults := (&cluster{t: t}).save(t.TempDir(), "defaults", fmt.Appendf(nil, "timeout client %d\ntimeout server %[1]d\n", timeout.Milliseconds()))
	onEachTarget(t, []string{"--defaults", defaults, withPassthrough}, func(c *cluster, newApp appMaker) {
		f := c.newFolders("rpc.test")
		put := func(app marathontest.App, tasks []marathontest.Task) {
			app.Tasks = tasks
			c.marathon.Put(app)
		}
		put(newApp("/rpc", 10000, "HAPROXY_0_VHOST", "rpc.test", "PACER_0_PROTOCOL", "h2", "HAPROXY_0_SSL_CERT", "/a.pem"), c.grpcTask())
		put(newApp("/clear", 10001, "HAPROXY_0_MODE", "http", "HAPROXY_0_BACKEND_SERVER_OPTIONS", "server {serverName} {host_ipv4}:{port} proto h2"), c.grpcTask())
		put(newApp("/tcp", 10002, "HAPROXY_0_SSL_CERT", "/a.pem", "HAPROXY_0_BIND_OPTIONS", "alpn h2", "HAPROXY_0_MODE", "tcp"), c.grpcTask())
		c.deploy(newApp("/old", 10003, "HAPROXY_0_SSL_CERT", "/a.pem", "HAPROXY_0_MODE", "tcp"), 1)
		both := &tls.Config{Certificates: []tls.Certificate{*c.newAuthority("own").issue("live.test")}, NextProtos: []string{"h2", "http/1.1"}}
		put(newApp("/live", 10004, "HAPROXY_0_VHOST", "live.test", "PACER_0_PROTOCOL", "h2", "PACER_0_TASK_NAME", "live.test"), c.secureTaskWith(both, acceptWebSocket))
		c.deploy(newApp("/bank", 10005, "HAPROXY_0_VHOST", "bank.test", "PACER_0_TLS", "passthrough", "HAPROXY_0_REDIRECT_TO_HTTPS", "true"), 1)
		c.equal("the problems", []string(nil), c.reconcile("--cert-dir", f.certificates, "--warm-dir", c.dir).codes())
		c.startWarm()

		live := func() string {
			return question{header: "Protocol"}.ask(c.stranger(), c.url(httpPort, ""), "Host", "live.test")
		}
		// The WebSocket comes first, so that the other request needs a new connection to the task.
		c.openWebSocket("live.test")
		c.equal("the task's protocol after a WebSocket", "200 HTTP/2.0", live())

		var calls sync.WaitGroup
		secure := credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})
		for port, security := range map[uint16]credentials.TransportCredentials{httpsPort: secure, 10000: secure, 10001: insecure.NewCredentials(), 10002: secure} {
			calls.Go(func() {
				c.equal(fmt.Sprint("the error of a quiet stream on port ", port), "<nil>", fmt.Sprint(c.converse(port, security, 2*timeout)))
			})
		}
		calls.Go(func() {
			c.equal("the answer to a slow request that is not gRPC", "504", question{path: "/slow"}.ask(c.stranger(), c.url(httpPort, ""), "Host", "live.test"))
		})
		calls.Wait()

		c.equal("the answer of an HTTP/1.1 task in TCP mode", "200", question{}.ask(clientAt(c.addr, "rpc.test"), c.secureURL(10003, "")))
		c.equal("the answer in clear text under passthrough", "301 https://bank.test/login", question{path: "/login", header: "Location"}.ask(c.stranger(), c.url(httpPort, ""), "Host", "bank.test"))

		c.relabel("/live", "PACER_0_PROTOCOL", "h1")
		c.reconcile("--cert-dir", f.certificates, "--warm-dir", c.dir)
		c.startWarm()
		c.openWebSocket("live.test")
		c.equal("the protocol of a task from before the label changed", "200 HTTP/2.0", live())

		for _, step := range []struct{ protocol, redirects, wantLive, wantBank string }{
			{"h1", "", "200 HTTP/1.1", "404"},
			{"h2", "true", "200 HTTP/2.0", "301"},
			{"", "", "200 HTTP/1.1", "404"},
		} {
			status := func() string { return question{}.ask(c.stranger(), c.url(httpPort, ""), "Host", "live.test") }
			c.steadily(fmt.Sprintf("as the protocol becomes %q", step.protocol), map[string]func() string{"a client": status}, func() {
				next := newApp("/live", 10004, "HAPROXY_0_VHOST", "live.test", "PACER_0_PROTOCOL", step.protocol, "PACER_0_TASK_NAME", "live.test")
				put(next, c.secureTaskWith(both, acceptWebSocket))
				c.relabel("/bank", "HAPROXY_0_REDIRECT_TO_HTTPS", step.redirects)
				c.reconcile("--cert-dir", f.certificates)
			})
			c.equal("the new task's protocol", step.wantLive, live())
			c.equal("the answer in clear text under passthrough", step.wantBank, question{}.ask(c.stranger(), c.url(httpPort, ""), "Host", "bank.test"))
		}
	})
}

// openWebSocket demands that one is accepted, and closes it.
func (c *cluster) openWebSocket(host string) {
	c.t.Helper()
	socket := c.dial(way{port: httpPort}, c.addr.String(), "GET / HTTP/1.1\r\nHost: "+host+"\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
	defer socket.conn.Close()
	status, _ := socket.replies.ReadString('\n')
	c.says(status, " 101 ")
}

// acceptWebSocket can do that only over HTTP/1.1. It tells other requests their protocol, and never answers one for /slow.
func acceptWebSocket(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/slow" {
		<-r.Context().Done()
	}
	key := r.Header.Get("Sec-WebSocket-Key")
	if key == "" {
		w.Header().Set("Protocol", r.Proto)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	proof := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11")) //nolint:gosec // See the import.
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n", base64.StdEncoding.EncodeToString(proof[:]))
}
