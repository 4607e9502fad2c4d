package zkhealth

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
)

// names is a resolver that gives every name the same addresses, which have spaces between them.
type names struct{ atomic.Value }

func resolvingTo(ips string) *names {
	n := new(names)
	n.Store(ips)
	return n
}

func (n *names) LookupNetIP(context.Context, string, string) (ips []netip.Addr, err error) {
	for ip := range strings.FieldsSeq(n.Load().(string)) {
		ips = append(ips, netip.MustParseAddr(ip))
	}
	return ips, nil
}

const notServing = "This ZooKeeper instance is not currently serving requests\n"

// answering is one server, which counts its requests as ZooKeeper does.
func answering(state State) func(net.Conn) {
	var received atomic.Int64
	return func(conn net.Conn) {
		command, _ := io.ReadAll(io.LimitReader(conn, 4))
		if string(command) != "srvr" {
			return
		}
		if state == NotServing {
			_, _ = io.WriteString(conn, notServing)
			return
		}
		_, _ = fmt.Fprintf(conn, "%sReceived: %d\n", mode(state), received.Add(1))
	}
}

// servers says what listens on each address.
type servers map[string]func(net.Conn)

// start has them all listen on one port, which it returns.
func (s servers) start(t *testing.T) string {
	// Holding the port on the usual address keeps other tests off it.
	_, port, _ := net.SplitHostPort(listen(t, func(net.Conn) {}))
	for ip, serve := range s {
		if ip == "::1" {
			trial, err := net.Listen("tcp", "[::1]:0")
			if err != nil {
				t.Skip("this machine has no IPv6")
			}
			_ = trial.Close()
		}
		listenAt(t, net.JoinHostPort(ip, port), serve)
	}
	return port
}

func TestANameStandsForEachOfItsMembers(t *testing.T) {
	t.Parallel()
	const a, b, c = "127.0.7.1", "127.0.7.2", "127.0.7.3"
	alone, leader := answering(Standalone), answering(Leader)
	for name, test := range map[string]struct {
		ips     string
		servers servers
		want    string
	}{
		"the first has no quorum": {
			c + " " + a + " " + b, servers{a: answering(NotServing), b: leader, c: answering(Follower)},
			"127.0.7.1 not-serving, 127.0.7.2 leader, 127.0.7.3 follower, yes",
		},
		"too few answer": {
			a + " " + b + " " + c, servers{a: answering(NotServing)},
			"127.0.7.1 not-serving, 127.0.7.2 refused, 127.0.7.3 refused, unknown",
		},
		"an address twice":     {a + " ::ffff:" + a, servers{a: leader}, "zk.test leader, yes"},
		"both families answer": {"::1 " + a, servers{a: leader, "::1": leader}, "zk.test leader, yes"},
		"only IPv4 answers":    {"::1 " + a, servers{a: leader}, "zk.test leader, yes"},
		"only IPv6 answers":    {"::1 " + a, servers{"::1": leader}, "zk.test leader, yes"},
		"neither answers":      {"::1 " + a, servers{}, "zk.test refused, unknown"},
		"IPv4 is silent": {
			"::1 " + a, servers{a: func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }, "::1": leader}, "zk.test leader, yes",
		},
		"several, in both families": {
			"::1 " + a + " " + b, servers{a: leader, "::1": leader}, "127.0.7.1 leader, 127.0.7.2 refused, yes",
		},
		"a standalone on one address of two": {a + " " + b, servers{b: alone}, "zk.test standalone, yes"},
		"a standalone on both":               {a + " " + b, servers{a: alone, b: alone}, "zk.test standalone, yes"},
		"two standalones": {
			a + " " + b, servers{a: answering(Standalone), b: answering(Standalone)}, "127.0.7.1 standalone, 127.0.7.2 standalone, no",
		},
		"no address": {"", servers{}, "zk.test unreachable, unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			port := test.servers.start(t)
			members := Ensemble{Hosts: []string{"zk.test:" + port}, Resolver: resolvingTo(test.ips)}.Probe(t.Context())
			got := ""
			for _, member := range members {
				got += fmt.Sprintf("%s %s, ", strings.TrimSuffix(member.Host, ":"+port), member.State)
				if cmp.Or(member.Name, member.Host) != "zk.test:"+port {
					t.Errorf("%+v has lost its name", member)
				}
			}
			got += string(Quorum(members))
			if got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}

func TestAMemberThatIsNamedTwiceCountsOnce(t *testing.T) {
	t.Parallel()
	port := servers{"127.0.7.1": answering(Standalone)}.start(t)
	e := Ensemble{Hosts: []string{"zk.test:" + port, "127.0.7.1:" + port}, Resolver: resolvingTo("127.0.7.1")}
	if members := e.Probe(t.Context()); len(members) != 1 || Quorum(members) != Yes {
		t.Errorf("got %+v", members)
	}
}

func TestASessionIsHadFromAnyAddressOfAName(t *testing.T) {
	t.Parallel()
	for _, good := range []string{"127.0.7.1", "127.0.7.3", "::1"} {
		t.Run(good, func(t *testing.T) {
			port := servers{good: newFakeServer(t).serve, "127.0.7.2": answering(NotServing)}.start(t)
			conn := open(t, Ensemble{Hosts: []string{"zk.test:" + port}, Resolver: resolvingTo("127.0.7.2 127.0.7.1 127.0.7.3 ::1")})
			_, err := conn.List(t.Context(), "/")
			wantErr(t, "listing", err, nil)
		})
	}
}

func TestOfferedMembersFollowTheirName(t *testing.T) {
	t.Parallel()
	const a, b, c, dead = "127.0.7.1", "127.0.7.2", "127.0.7.3", "127.0.7.4"
	port := servers{a: answering(Leader), b: answering(NotServing), c: answering(Follower)}.start(t)
	dns := resolvingTo("")
	e := Ensemble{Hosts: []string{"zk.test:" + port}, Resolver: dns}
	o, last := newOffered(e.Hosts), ""
	for i, round := range []struct{ ips, want string }{
		{a + " " + b, "1=serving 2=unknown"},
		{b + " " + a, "1=serving 2=unknown"},
		{a + " " + b + " " + c, "1=serving 2=failing 3=serving"},
		// One failed look-up takes no member away, and three do.
		{"", "name=unknown 1=serving 3=serving"},
		{a + " " + c, "1=serving 3=serving"},
		{"", "name=unknown 1=serving 3=serving"},
		{"", "name=unknown 1=serving 3=serving"},
		{"", "name=missing"},
		{a, "1=serving"},
		{c, "3=serving"},
		{dead, "4=unknown 3=serving"},
		{dead, "4=unknown 3=serving"},
		{dead, "4=missing"},
	} {
		dns.Store(round.ips)
		changed := o.observe(e.Probe(t.Context()))
		var words []string
		for _, task := range o.tasks() {
			where := "name"
			if task.Addr.IsValid() {
				where = strings.TrimPrefix(task.Addr.Addr().String(), "127.0.7.")
			}
			words = append(words, fmt.Sprint(where, "=", task.State))
			if task.Host != "zk.test" || fmt.Sprint(task.Addr.Port()) != port {
				t.Errorf("round %d has the task %+v", i, task)
			}
		}
		got := strings.Join(words, " ")
		if got != round.want || changed != (got != last) {
			t.Errorf("round %d: got %s (changed: %v), want %s", i, got, changed, round.want)
		}
		last = got
	}
}
