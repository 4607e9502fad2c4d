package zkhealth

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func open(t *testing.T, e Ensemble) *Conn {
	conn := e.Connect()
	t.Cleanup(conn.Close)
	return conn
}

// describe prints a listing as in "a=1 b=2*", where the star marks an ephemeral node.
func describe(nodes []Node, err error) string {
	if err != nil {
		return "error"
	}
	var words []string
	for _, node := range nodes {
		words = append(words, node.Name+"="+string(node.Data)+map[bool]string{true: "*"}[node.Ephemeral])
	}
	return strings.Join(words, " ")
}

func wantErr(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: %v, want %v", what, err, want)
	}
}

func TestWritesBelowTheChroot(t *testing.T) {
	t.Parallel()
	s, ctx := newFakeServer(t), t.Context()
	conn := open(t, Ensemble{Hosts: []string{deadHost, s.host}, Chroot: "/root"})
	wantErr(t, "creating with its parents", conn.Create(ctx, "/rules/b", []byte("1")), nil)
	wantErr(t, "creating again", conn.Create(ctx, "/rules/b", nil), fs.ErrExist)
	wantErr(t, "setting", conn.Set(ctx, "/rules/b", []byte("2")), nil)
	wantErr(t, "setting nothing", conn.Set(ctx, "/rules/c", nil), fs.ErrNotExist)
	s.register("/root/rules/a", "0")
	if got := describe(conn.List(ctx, "/rules")); got != "a=0* b=2" {
		t.Errorf("the listing is %q", got)
	}
	wantErr(t, "deleting", conn.Delete(ctx, "/rules/b"), nil)
	wantErr(t, "deleting again", conn.Delete(ctx, "/rules/b"), fs.ErrNotExist)
	if got := describe(conn.List(ctx, "/missing")); got != "" {
		t.Errorf("a missing path lists %q", got)
	}
	if conn.Create(ctx, "/../outside", nil) == nil {
		t.Error("a path led out of the chroot")
	}
	conn.Close()
	wantErr(t, "after Close", conn.Delete(ctx, "/rules/a"), net.ErrClosed)
}

func TestUnreadableChildFailsTheListing(t *testing.T) {
	t.Parallel()
	s := newFakeServer(t)
	s.register("/r/open", "1")
	s.locked(func() { s.write("/r/secret", &fakeNode{data: "2", reader: "pacer:right"}) })
	for password, want := range map[string]error{"right": nil, "wrong": fs.ErrPermission} {
		_, err := open(t, Ensemble{Hosts: []string{s.host}, Logins: []Login{{"pacer", password}}}).List(t.Context(), "/r")
		wantErr(t, "with the "+password+" password", err, want)
	}
}

func TestWatchFollowsChangesAndOutages(t *testing.T) {
	t.Parallel()
	s := newFakeServer(t)
	conn := open(t, Ensemble{Hosts: []string{s.host}})
	var last atomic.Value
	var watcher sync.WaitGroup
	watcher.Go(func() {
		conn.Watch(t.Context(), "/r", func(nodes []Node, err error) { last.Store(describe(nodes, err)) })
	})
	t.Cleanup(watcher.Wait)

	await(t, "", last.Load)
	s.register("/r/a", "1")
	await(t, "a=1*", last.Load)
	s.register("/r/b", "2")
	await(t, "a=1* b=2*", last.Load)
	s.register("/r/a", "3")
	await(t, "a=3* b=2*", last.Load)
	s.locked(func() {
		if s.reads != 3 {
			t.Errorf("three writes cost %d reads of data", s.reads)
		}
	})
	s.remove("/r/b")
	await(t, "a=3*", last.Load)

	s.locked(func() { s.srvr = ""; s.dropSessions() })
	await(t, "error", last.Load)
	s.register("/r/a", "4")
	s.locked(func() { s.srvr = mode(Standalone) })
	await(t, "a=4*", last.Load)

	s.remove("/r/a")
	s.remove("/r")
	await(t, "", last.Load)
	s.register("/r/c", "5")
	await(t, "c=5*", last.Load)
}

func TestFindMarathon(t *testing.T) {
	t.Parallel()
	s := newFakeServer(t)
	e := Ensemble{Hosts: []string{s.host}, Chroot: "/marathon"}
	find := func(want ...string) {
		t.Helper()
		if got, err := e.FindMarathon(t.Context()); !slices.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("found %q (%v), want %q", got, err, want)
		}
	}
	find()
	s.register("/marathon/leader/member_-00000000", "marker:8080")
	s.register("/marathon/leader/member_0000000002", "old:8080")
	find("old:8080")
	for name, data := range map[string]string{
		"_c_z-latch-0000000001": "leader:8080", "_c_a-latch-0000000002": "standby:8080", "_c_b-latch-0000000003": "leader:8080", "_c_c-latch-0000000004": "not a host",
	} {
		s.register("/marathon/leader-curator/"+name, data)
	}
	find("leader:8080", "standby:8080")
}

func TestCallsEndWithTheirContextOrTheLastMember(t *testing.T) {
	t.Parallel()
	_, err := open(t, Ensemble{Hosts: []string{deadHost}}).List(t.Context(), "/")
	if !strings.Contains(fmt.Sprint(err), "no member") {
		t.Errorf("with no member: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	silent := listen(t, func(net.Conn) { cancel(); <-t.Context().Done() })
	_, err = open(t, Ensemble{Hosts: []string{silent}}).List(ctx, "/")
	wantErr(t, "with a silent member", err, context.Canceled)
}
