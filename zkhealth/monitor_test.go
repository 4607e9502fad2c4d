package zkhealth

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

func TestProbeNamesWhatItFinds(t *testing.T) {
	t.Parallel()
	saying := func(reply string) string {
		return listen(t, func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 1<<16))
			_, _ = io.WriteString(conn, reply)
		})
	}
	e := Ensemble{Hosts: []string{saying(mode(Leader)), saying(mode(ReadOnly)), saying("HTTP/1.1 400"), saying(""), deadHost}}
	for i, member := range e.Probe(t.Context()) {
		want := []State{Leader, ReadOnly, Unrecognized, Empty, Refused}[i]
		if member.Host != e.Hosts[i] || member.State != want || (member.Detail == "") != want.Serving() || member.Addr.IsValid() == (want == Refused) {
			t.Errorf("found %+v, want %s", member, want)
		}
	}
	if got := (Ensemble{Hosts: e.Hosts[2:3], TLS: &tls.Config{}}).Probe(t.Context())[0]; got.State != TLSFailed {
		t.Errorf("TLS to a plain port finds %+v", got)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	silent := listen(t, func(net.Conn) { <-t.Context().Done() })
	if got := (Ensemble{Hosts: []string{silent}}).Probe(ctx)[0]; got.State != TimedOut {
		t.Errorf("silence finds %+v", got)
	}
}

// run runs a monitor, and returns a function that takes the ids that it has announced.
func run(t *testing.T, config Config) (*Monitor, func(app string) bool) {
	m, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	var announced sync.Map
	var runner sync.WaitGroup
	runner.Go(func() { m.Run(t.Context(), func(app string) { announced.Store(app, true) }) })
	t.Cleanup(runner.Wait)
	return m, func(app string) bool {
		_, was := announced.LoadAndDelete(app)
		return was
	}
}

func TestMonitorFollowsARegistry(t *testing.T) {
	t.Parallel()
	s := newFakeServer(t)
	s.register("/r/a", `{"host":"127.0.0.2","port":1,"weight":7}`)
	m, announced := run(t, Config{Ensemble: Ensemble{Hosts: []string{s.host}}})
	a := appWith("/a", app.Service{Registry: "/r"}, app.Serving)
	m.Judge(a)
	m.Settle(t.Context())
	if task := taskOf(m.Judge(a)); task.State != app.Serving || task.Weight != 7 {
		t.Errorf("once settled, the task is %+v", task)
	}
	await(t, "true", func() bool { return announced("/a") })
	s.remove("/r/a")
	await(t, "true", func() bool { return announced("/a") })
	if task := taskOf(m.Judge(a)); task.State != app.Missing {
		t.Errorf("once unregistered, the task is %+v", task)
	}
}

func TestMonitorDoubtsAnEnsembleWithNoQuorum(t *testing.T) {
	t.Parallel()
	s := newFakeServer(t)
	m, announced := run(t, Config{Ensemble: Ensemble{Hosts: []string{s.host}}, ServicePort: 2181})
	summary := func() string {
		status := m.Status()
		return fmt.Sprint(status.Quorum, " doubt=", status.Doubt != "", " ", taskOf(m.Apps()[0]).State, " ", taskOf(m.Apps()[0]).Addr)
	}
	await(t, "yes doubt=false serving "+s.host, summary)
	await(t, "true", func() bool { return announced("") })

	s.locked(func() { s.srvr = "This ZooKeeper instance is not currently serving requests\n"; s.dropSessions() })
	await(t, "no doubt=true failing "+s.host, summary)
	await(t, "true", func() bool { return announced("") })
	if status := m.Status(); !status.LastSuccess.Before(status.LastAttempt) || status.Members[0].State != NotServing {
		t.Errorf("the status is %+v", status)
	}
}

func TestMonitorProbesTasksInClearTextIfTLSFails(t *testing.T) {
	t.Parallel()
	plain := listen(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1<<16))
		_, _ = io.WriteString(conn, mode(Follower))
	})
	m, _ := run(t, Config{Ensemble: Ensemble{TLS: &tls.Config{}}})
	a := appWith("/zk", app.Service{ProbeZooKeeper: true}, app.Serving)
	a.Services[0].Tasks = []app.Task{
		{Host: "agent", Addr: netip.MustParseAddrPort(plain), State: app.Serving},
		{Host: "agent", Addr: netip.MustParseAddrPort(deadHost), State: app.Serving},
	}
	m.Judge(a)
	m.Settle(t.Context())
	tasks := m.Judge(a).Services[0].Tasks
	if tasks[0].State != app.Serving || tasks[1].State != app.Failing || !strings.Contains(tasks[1].Reason, string(Refused)) {
		t.Errorf("the tasks are %+v", tasks)
	}
}
