package e2e

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/dataplane"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

const contractPatience = time.Minute

const (
	contractSocketPort = 9000 + iota
	contractTCPPort
	contractStickyPort
	contractTaskPort
)

var (
	contractHTTP   = haproxy.SpareName(app.Profile{Mode: app.HTTP, Balance: app.RoundRobin}, 1)
	contractTCP    = haproxy.SpareName(app.Profile{Mode: app.TCP, Balance: app.RoundRobin}, 1)
	contractSticky = haproxy.SpareName(app.Profile{Mode: app.HTTP, Balance: app.RoundRobin, Sticky: true}, 1)
)

// contractLB is an HAProxy on pacer's configuration, with ways into its spares that need no route.
type contractLB struct {
	*haproxytest.Instance
	addr netip.Addr
}

func (lb *contractLB) at(port uint16) string { return netip.AddrPortFrom(lb.addr, port).String() }

func contractStart(t *testing.T, line string) *contractLB {
	t.Helper()
	dir, lb := haproxytest.Dir(t), &contractLB{addr: haproxytest.Loopback()}
	_, err := layout.Write(t.Context(), dir, layout.Config{
		Socket: haproxytest.Socket(dir), Bind: []netip.Addr{lb.addr}, HTTPPort: 8080, HTTPSPort: 8443, AppIDPort: 9091,
		ServicePorts: []layout.PortRange{{First: 10000, Last: 10001}}, Dynamic: line >= "3.4", Spares: layout.Spares(2),
	})
	contractMust(t, err)
	more := fmt.Sprintf(`
global
    stats socket ipv4@%s level admin
defaults contract
    mode http
    timeout connect 1m
    timeout client 1m
    timeout server 1m
frontend contract-tcp
    mode tcp
    bind %s
    default_backend %s
frontend contract-sticky
    bind %s
    default_backend %s
frontend contract-task
    bind %s
    http-request return status 200
backend declared_1
    balance roundrobin
    server declared 127.0.0.2:1 disabled
`, lb.at(contractSocketPort), lb.at(contractTCPPort), contractTCP, lb.at(contractStickyPort), contractSticky, lb.at(contractTaskPort))

	contractMust(t, os.WriteFile(filepath.Join(dir, "95-contract.cfg"), []byte(more), 0o644))
	lb.Instance = haproxytest.Run(t, haproxytest.Options{Line: line, Dir: dir, Docker: true})
	return lb
}

func contractAPI(t *testing.T, address string) *dataplane.Target {
	t.Helper()
	target, err := dataplane.New(dataplane.Config{URL: address})
	contractMust(t, err)
	return target
}

func contractMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contractSays(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error that says %q", err, words)
	}
}

func contractCommand(verb haproxy.Verb, backend string, server *haproxy.ServerSpec) haproxy.Command {
	return haproxy.Command{Verb: verb, Backend: backend, Server: server}
}

func contractEntry(verb haproxy.Verb, key haproxy.Key, value string) haproxy.Command {
	return haproxy.Command{Verb: verb, Key: key, Value: value}
}

// contractRig is one transport under test.
type contractRig struct {
	t      *testing.T
	name   string
	target haproxy.Target
	can    haproxy.Abilities
	// lb is nil if the HAProxy is not the test's own.
	lb *contractLB
}

func (r *contractRig) needLocal() {
	r.t.Helper()
	if r.lb == nil {
		r.t.Skip("this needs HAProxy's socket or its traffic")
	}
}

// command goes behind the transport's back.
func (r *contractRig) command(line string) string {
	r.t.Helper()
	r.needLocal()
	reply, err := r.lb.Command(line)
	contractMust(r.t, err)
	return reply
}

// backendID asks HAProxy itself, if its socket is at hand.
func (r *contractRig) backendID(name string) int {
	r.t.Helper()
	if r.lb == nil {
		return r.read(haproxy.Query{All: true}).Backends[name].ID
	}
	rows, err := csv.NewReader(strings.NewReader(r.command("show stat " + name + " 2 -1"))).ReadAll()
	if err != nil || len(rows) != 2 {
		r.t.Fatalf("the statistics of %s are %v: %v", name, rows, err)
	}
	id, _ := strconv.Atoi(rows[1][slices.Index(rows[0], "iid")])
	return id
}

func (r *contractRig) dial(port uint16, greeting string) net.Conn {
	r.t.Helper()
	conn, err := net.DialTimeout("tcp", r.lb.at(port), contractPatience)
	contractMust(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	contractMust(r.t, conn.SetDeadline(time.Now().Add(contractPatience)))
	_, err = io.WriteString(conn, greeting)
	contractMust(r.t, err)
	return conn
}

func (r *contractRig) connect() haproxy.Session {
	r.t.Helper()
	session, err := r.target.Connect(r.t.Context())
	contractMust(r.t, err)
	return session
}

func (r *contractRig) tryRead(query haproxy.Query) (haproxy.State, error) {
	session := r.connect()
	defer session.Close()
	return session.Read(r.t.Context(), query)
}

func (r *contractRig) read(query haproxy.Query) haproxy.State {
	r.t.Helper()
	state, err := r.tryRead(query)
	contractMust(r.t, err)
	return state
}

func (r *contractRig) send(commands ...haproxy.Command) []error {
	r.t.Helper()
	session := r.connect()
	defer session.Close()
	results := session.Send(r.t.Context(), commands)
	if len(results) != len(commands) {
		r.t.Fatalf("%d commands got %d results", len(commands), len(results))
	}
	return results
}

// twice demands that the commands succeed, and that they do again when their effect is there.
func (r *contractRig) twice(commands ...haproxy.Command) {
	r.t.Helper()
	for try := range 2 {
		if err := errors.Join(r.send(commands...)...); err != nil {
			r.t.Fatalf("try %d of %q: %v", try+1, commands[0].Verb, err)
		}
	}
}

func (r *contractRig) refuse(command haproxy.Command) {
	r.t.Helper()
	if r.send(command)[0] == nil {
		r.t.Errorf("%+v succeeded", command)
	}
}

// retire deletes a server as soon as HAProxy has let go of its last connection.
func (r *contractRig) retire(backend string, spec *haproxy.ServerSpec) {
	r.t.Helper()
	for end := time.Now().Add(contractPatience); ; time.Sleep(10 * time.Millisecond) {
		err := errors.Join(r.send(contractCommand(haproxy.DisableServer, backend, spec), contractCommand(haproxy.DeleteServer, backend, spec))...)
		if !errors.Is(err, haproxy.ErrBusy) || time.Now().After(end) {
			contractMust(r.t, err)
			return
		}
	}
}

func (r *contractRig) equal(what string, want, got any) {
	r.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.AddrPort{})); diff != "" {
		r.t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// expectServers reads a backend in every way. Only a transport that cannot set weights may be
// ignorant of them.
func (r *contractRig) expectServers(backend string, want ...haproxy.Server) {
	r.t.Helper()
	names := []string{backend}
	for _, query := range []haproxy.Query{{Servers: names}, {Backends: names}, {Servers: names, Backends: names}, {All: true}} {
		got, exists := r.read(query).Backends[backend]
		if !exists {
			r.t.Fatalf("%+v does not find %s", query, backend)
		}
		expected := slices.Clone(want)
		for i, server := range got.Servers[:min(len(got.Servers), len(want))] {
			if expected[i].ID = server.ID; server.ID == 0 {
				r.t.Errorf("%+v gives %s no id", query, server.Name)
			}
			if server.Weight == haproxy.UnknownWeight && !r.can.SetWeights {
				expected[i].Weight = haproxy.UnknownWeight
			}
		}
		r.equal(fmt.Sprintf("%+v", query), expected, got.Servers)
	}
}

// expectEntries reads the keys singly and with everything else.
func (r *contractRig) expectEntries(want map[haproxy.Key]string, keys ...haproxy.Key) {
	r.t.Helper()
	r.equal("the entries asked for", want, r.read(haproxy.Query{Entries: keys}).Entries)
	all := r.read(haproxy.Query{All: true}).Entries
	maps.DeleteFunc(all, func(key haproxy.Key, _ string) bool { return !slices.Contains(keys, key) })
	r.equal("the entries among all", want, all)
}
