package e2e

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

// zkStart also fails the test if any goroutine outlives it, so its callers cannot run in parallel.
func zkStart(t *testing.T, options zookeeper.Options) *zookeeper.Ensemble {
	t.Helper()
	before := goleak.IgnoreCurrent()
	servers, err := zookeeper.StartFor(t, options)
	zkMust(t, err)
	t.Cleanup(func() {
		servers.Close()
		// The tests' own bare clients take up to a second or two to notice that they were closed.
		for deadline := time.Now().Add(15 * time.Second); goleak.Find(before) != nil && time.Now().Before(deadline); {
			continue
		}
		goleak.VerifyNone(t, before)
	})
	return servers
}

func zkMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// zkAwait waits until got prints as want.
func zkAwait[T any](t *testing.T, want string, got func() T) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for last := fmt.Sprint(got()); last != want; last = fmt.Sprint(got()) {
		if time.Now().After(deadline) {
			t.Fatalf("still %q, want %q", last, want)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// zkProbe gives busy cores time to answer.
func zkProbe(t *testing.T, e zkhealth.Ensemble) []zkhealth.Member {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	return e.Probe(ctx)
}

func zkAt(hosts ...string) zkhealth.Ensemble { return zkhealth.Ensemble{Hosts: hosts} }

// zkClient is a bare client, such as a task that registers itself would use.
func zkClient(t *testing.T, hosts ...string) *zk.Conn {
	t.Helper()
	client, _, err := zk.Connect(hosts, 10*time.Second, zk.WithLogger(&zerolog.Logger{}))
	zkMust(t, err)
	t.Cleanup(client.Close)
	zkAwait(t, zk.StateHasSession.String(), client.State)
	return client
}

func zkCreate(t *testing.T, client *zk.Conn, name, data string, flags int32) {
	t.Helper()
	if exists, _, err := client.Exists(path.Dir(name)); err == nil && !exists {
		zkCreate(t, client, path.Dir(name), "", zk.FlagPersistent)
	}
	_, err := client.Create(name, []byte(data), flags, zk.WorldACL(zk.PermAll))
	zkMust(t, err)
}

// zkApp is an app with one service, whose tasks Marathon finds fit.
func zkApp(service app.Service, addrs ...string) app.App {
	for _, addr := range addrs {
		task := app.Task{ID: addr, Addr: netip.MustParseAddrPort(addr), State: app.Serving, Weight: 1}
		task.Host = task.Addr.Addr().String()
		service.Tasks = append(service.Tasks, task)
	}
	return app.App{ID: "/app", Services: []app.Service{service}}
}

// zkStates prints each task's state, its weight unless that is 1, and then the app's problems.
func zkStates(app app.App) string {
	var words []string
	for _, task := range app.Services[0].Tasks {
		word := task.State.String()
		if task.Weight != 1 {
			word += fmt.Sprint("*", task.Weight)
		}
		words = append(words, word)
	}
	for _, problem := range app.Problems {
		words = append(words, string(problem.Code))
	}
	return strings.Join(words, " ")
}

// zkFollower runs a monitor as the reconciler does: it looks again only when told of a change.
type zkFollower struct {
	*zkhealth.Monitor

	mu   sync.Mutex
	view zkView
}

type zkView struct {
	app, members, doubt string
	// doubts has every doubt that was announced.
	doubts []string
}

func zkFollow(t *testing.T, config zkhealth.Config, app app.App) *zkFollower {
	t.Helper()
	monitor, err := zkhealth.New(config)
	zkMust(t, err)
	f := &zkFollower{Monitor: monitor, view: zkView{app: zkStates(monitor.Judge(app)), doubt: monitor.Doubt()}}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		monitor.Run(t.Context(), func(id string) {
			f.mu.Lock()
			defer f.mu.Unlock()
			switch id {
			case app.ID:
				f.view.app = zkStates(monitor.Judge(app))
			case "zookeeper":
				f.view.members = zkStates(monitor.Apps()[0])
			case "":
				if f.view.doubt = monitor.Doubt(); f.view.doubt != "" {
					f.view.doubts = append(f.view.doubts, f.view.doubt)
				}
			}
		})
	})
	return f
}

func (f *zkFollower) seen() zkView {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.view
}

func (f *zkFollower) app() string     { return f.seen().app }
func (f *zkFollower) members() string { return f.seen().members }
func (f *zkFollower) doubt() string   { return f.seen().doubt }

// zkServe hands each connection to a loopback port to handle, and returns the address.
func zkServe(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	zkMust(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// zkSessionCutter relays to a server. Its cut silences the sessions that exist, and nothing else.
func zkSessionCutter(t *testing.T, server string) (addr string, cut func()) {
	var mu sync.Mutex
	var upstreams []net.Conn
	addr = zkServe(t, func(client net.Conn) {
		upstream, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		defer upstream.Close()
		word := make([]byte, 4)
		_, _ = io.ReadFull(client, word)
		_, _ = upstream.Write(word)
		if string(word) == "srvr" {
			_, _ = io.Copy(client, upstream)
			return
		}
		mu.Lock()
		upstreams = append(upstreams, upstream)
		mu.Unlock()
		go func() { _, _ = io.Copy(client, upstream) }()
		_, _ = io.Copy(upstream, client)
		_, _ = io.Copy(io.Discard, client)
	})
	return addr, func() {
		mu.Lock()
		defer mu.Unlock()
		for _, upstream := range upstreams {
			_ = upstream.Close()
		}
	}
}

// zkResolver gives the harness's host name the address that lookup returns, and knows no other name.
func zkResolver(lookup func() netip.Addr) *net.Resolver {
	answer := func(conn net.Conn) {
		defer conn.Close()
		query := make([]byte, 512)
		if _, err := conn.Read(query); err != nil {
			return
		}
		// After the length and the header come the name, its type and its class.
		name, rest, _ := strings.Cut(string(query[14:]), "\x00")
		reply := append([]byte{query[2], query[3], 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, name+"\x00"+rest[:4]...)
		if name != "\x09zookeeper\x04test" {
			reply[3] |= 3 // No such name.
		} else if rest[1] == 1 {
			reply[7] = 1
			reply = append(append(reply, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4), lookup().AsSlice()...)
		}
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answer(server)
		return client, nil
	}}
}
