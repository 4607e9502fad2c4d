package admin

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"
)

func TestIdleClientsDoNotBlockAHealthCheck(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	serving.Go(func() { _ = Serve(ctx, listener, newFixture(loopback, "").Config) })

	// Half say nothing, and half stay on after a request.
	idle := make([]net.Conn, 2*maxConnections)
	for i := range idle {
		if idle[i], err = net.Dial("tcp", listener.Addr().String()); err != nil {
			t.Fatal(err)
		}
		defer idle[i].Close()
		if i%2 == 1 {
			_, _ = io.WriteString(idle[i], "GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n")
		}
	}
	client := http.Client{Timeout: readTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	if reply, err := client.Get("http://" + listener.Addr().String() + "/healthz"); err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("got %v, %v", reply, err)
	}
	_ = idle[1].SetDeadline(time.Now().Add(readTimeout))
	if _, err := io.Copy(io.Discard, idle[1]); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("one of the oldest connections is still open")
	}
}
