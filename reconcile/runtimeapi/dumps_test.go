package runtimeapi

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/dumplock"
)

// ofRelease returns a session that knows its process.
func ofRelease(t *testing.T, version string) *session {
	t.Helper()
	s := scripted(t, map[string]string{
		"show info": "Name: HAProxy\nVersion: " + version + "\nPid: 8\nStart_time_sec: " + t.Name() + "\n",
		"del ":      "[6]: Server deleted.\n",
	})
	_, err := s.Read(t.Context(), haproxy.Query{})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestOnlyDeletionsGiveWayAndOnlyToAnUnsafeDump(t *testing.T) {
	server := &haproxy.ServerSpec{Name: "s"}
	for _, c := range []struct {
		version, command string
		want             error
	}{
		{"2.6.12", "show servers state", haproxy.ErrBusy},
		{"2.6.12", "show stat -1 2 -1", haproxy.ErrBusy},
		{"2.6.12", "show map m", nil},
		{"3.0.11", "show servers state b", haproxy.ErrBusy},
		{"3.0.11", "show stat b 4 -1", nil},
		{"3.4.2", "show servers state", haproxy.ErrBusy},
		{"3.4.3", "show servers state", nil},
	} {
		reader, writer := ofRelease(t, c.version), ofRelease(t, c.version)
		var results []error
		err := reader.ask(t.Context(), []question{{command: c.command, read: func(string) error {
			results = writer.Send(t.Context(), []haproxy.Command{
				{Verb: haproxy.DeleteServer, Backend: "b", Server: server},
				{Verb: haproxy.DeleteBackend, Backend: "b"},
				{Verb: haproxy.DisableServer, Backend: "b", Server: server},
			})
			return nil
		}}})
		if err != nil || !errors.Is(results[0], c.want) || !errors.Is(results[1], c.want) || results[2] != nil {
			t.Errorf("during %q on %s: got %v and %v", c.command, c.version, results, err)
		}
	}
}

func TestTheFirstReadOfASessionWaitsForADeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		end, _ := ofRelease(t, "3.0.11").lock().BeginDeleting()
		defer end()
		fresh := ofRelease(t, "3.0.11")
		fresh.line, fresh.processID = haproxy.Version{}, ""
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := fresh.Read(ctx, haproxy.Query{Servers: []string{"b"}})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAnUnwantedDumpGetsAMomentToEnd(t *testing.T) {
	for pause, isReadOut := range map[time.Duration]bool{dumpGrace / 2: true, 2 * dumpGrace: false} {
		synctest.Test(t, func(t *testing.T) {
			client, server := net.Pipe()
			ctx, cancel := context.WithCancel(t.Context())
			s := &session{wire: newWire(client), line: haproxy.Version{3, 2, 26}}
			s.greeted = true
			defer s.Close()
			written := make(chan error)
			go func() {
				_, _ = bufio.NewReader(server).ReadString('\n')
				cancel()
				time.Sleep(pause)
				_, err := io.WriteString(server, "1\n> ")
				written <- err
			}()
			_ = s.ask(ctx, []question{{command: "show servers state", read: func(string) error { return nil }}})
			if err := <-written; (err == nil) != isReadOut {
				t.Errorf("after a pause of %s, HAProxy's write gave %v", pause, err)
			}
		})
	}
}

// Pacers in separate containers have no other folder in common.
func TestTheLockIsAlsoOnTheSocketsFolder(t *testing.T) {
	t.Chdir(t.TempDir()) // The whole path may be too long for a socket.
	listener, err := net.Listen("unix", "admin.sock")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	target, _ := New("admin.sock")
	s, err := target.connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if !reflect.DeepEqual(s.lock(), dumplock.New("", ".")) {
		t.Errorf("the lock is %+v", s.lock())
	}
}
