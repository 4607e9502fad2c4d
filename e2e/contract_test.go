package e2e

import (
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

// TestContract holds every transport to what [haproxy.Target] promises.
func TestContract(t *testing.T) {
	t.Parallel()
	for _, line := range haproxytest.Lines() {
		t.Run("HAProxy "+line, func(t *testing.T) {
			t.Parallel()
			lb := contractStart(t, line)
			recent := line >= "3.0"
			socket := haproxy.Abilities{
				AddBackends: line >= "3.4", AddOptions: true, SetWeights: true, StartChecks: true, StopChecks: true,
				Cookies: true, SetCookies: recent, CutSessions: true, QuickTraffic: true, Certificates: true, LongAuthorities: line >= "2.8",
			}
			var rigs []*contractRig
			add := func(name string, target haproxy.Target, can haproxy.Abilities) {
				rigs = append(rigs, &contractRig{name: name, target: target, can: can, lb: lb})
			}
			for name, address := range map[string]string{"unix": lb.Socket(), "tcp": "tcp://" + lb.at(contractSocketPort)} {
				target, err := runtimeapi.New(address)
				contractMust(t, err)
				add(name, target, socket)
			}
			releases := map[string]haproxy.Abilities{
				"2.9.27": {Cookies: recent},
				"3.2.15": {Cookies: recent, AddOptions: true, Certificates: true},
				"3.4.2":  {Cookies: recent, AddOptions: true, Certificates: true, SetWeights: true},
			}
			if line == "3.0" { // A release that fails to list a missing backend, and takes maps by id.
				releases["3.0.18"] = haproxy.Abilities{Cookies: true, AddOptions: true}
			}
			for release, can := range releases {
				options := dataplaneapi.Options{Release: release, Socket: lb.Socket()}
				if release == "3.0.18" {
					options.MapsDir = "/etc/haproxy/maps"
				}
				add("API "+release, contractAPI(t, dataplaneapi.Run(t, options).Address()), can)
			}
			for _, rig := range rigs {
				t.Run(rig.name, rig.run)
			}
			t.Run("process", func(t *testing.T) { contractProcess(t, lb, rigs) })
		})
	}
}

// TestContractRealDataPlaneAPI runs what it can of the contract against a real server, whose
// HAProxy must be idle. docs/dataplane.md says how.
func TestContractRealDataPlaneAPI(t *testing.T) {
	address := os.Getenv("PACER_E2E_DATAPLANE")
	if address == "" {
		t.Skip("PACER_E2E_DATAPLANE names no server")
	}
	rig := &contractRig{target: contractAPI(t, address), t: t}
	state := rig.read(haproxy.Query{All: true})
	for name, backend := range state.Backends {
		if strings.HasPrefix(name, haproxy.SparePrefix) && len(backend.Servers) > 0 {
			t.Fatalf("%s has servers: use an HAProxy that serves nothing", name)
		}
	}
	rig.can = state.Process.Can
	rig.run(t)
}

func (r *contractRig) run(t *testing.T) {
	for _, test := range []struct {
		name string
		run  func(*contractRig)
	}{
		{"abilities", (*contractRig).abilities},
		{"server", (*contractRig).serverLife},
		{"options", (*contractRig).serverOptions},
		{"id", (*contractRig).serverID},
		{"operator's drain", (*contractRig).operatorsDrain},
		{"busy server", (*contractRig).busyServer},
		{"stickiness", (*contractRig).stickiness},
		{"missing backend", (*contractRig).missingBackend},
		{"backend", (*contractRig).backendLife},
		{"entries", (*contractRig).entries},
		{"wildcard entry", (*contractRig).wildcardEntry},
		{"duplicates", (*contractRig).duplicates},
		{"unsafe text", (*contractRig).unsafeText},
		{"certificate", (*contractRig).certificateLife},
	} {
		t.Run(test.name, func(t *testing.T) {
			rig := *r
			rig.t = t
			test.run(&rig)
		})
	}
}

func (r *contractRig) abilities() {
	state := r.read(haproxy.Query{All: true})
	r.equal("abilities", r.can, state.Process.Can)
	spare := state.Backends[contractTCP]
	r.equal("a spare", haproxy.Backend{ID: r.backendID(contractTCP), Mode: app.TCP, Balance: app.RoundRobin, LacksCookie: true}, spare)
	layoutEntries := 0
	for key, value := range state.Entries {
		if key.Table == haproxy.Layout {
			layoutEntries++
			r.equal(key.Name, value, r.read(haproxy.Query{Entries: []haproxy.Key{key}}).Entries[key])
		}
	}
	if layoutEntries == 0 {
		r.t.Error("the layout map was not read")
	}
	r.equal("the zero query", haproxy.State{Process: state.Process}, r.read(haproxy.Query{}))
}

func (r *contractRig) serverLife() {
	for _, address := range []string{"127.0.0.2:31000", "[::1]:31000"} {
		spec := &haproxy.ServerSpec{Name: "life", Addr: netip.MustParseAddrPort(address), Weight: 1, ID: 7}
		want := haproxy.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1, Maint: true}
		r.twice(contractCommand(haproxy.AddServer, contractHTTP, spec))
		r.expectServers(contractHTTP, want)

		want.Maint = false
		r.twice(contractCommand(haproxy.EnableServer, contractHTTP, spec))
		r.expectServers(contractHTTP, want)

		for _, weight := range []int{app.MaxWeight, 0} {
			spec.Weight = weight
			if !r.can.SetWeights {
				r.refuse(contractCommand(haproxy.SetWeight, contractHTTP, spec))
				break
			}
			want.Weight = weight
			r.twice(contractCommand(haproxy.SetWeight, contractHTTP, spec))
			r.expectServers(contractHTTP, want)
		}

		want.Maint = true
		r.twice(contractCommand(haproxy.DisableServer, contractHTTP, spec))
		r.expectServers(contractHTTP, want)
		r.retire(contractHTTP, spec)
		r.retire(contractHTTP, spec)
		r.expectServers(contractHTTP)
	}
}

// serverOptions leaves the check stopped until asked, and never takes a server live by adding it.
func (r *contractRig) serverOptions() {
	spec := &haproxy.ServerSpec{
		Name: "options", Addr: netip.AddrPortFrom(haproxytest.Loopback(), 1), Weight: 50, TLS: true, SlowStart: time.Minute,
		Check: &app.Check{Interval: time.Hour, Fall: 3, Port: 2, TLS: true}, Options: app.ServerOptions{MaxConn: 7, SendProxy: 2, HTTP2: true},
	}
	want := haproxy.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1, Maint: true, CheckStopped: r.can.StartChecks}
	if r.can.AddOptions {
		want.Weight = spec.Weight
	}
	if r.can.StopChecks {
		want.CheckPort, want.UsesTLS = spec.Check.Port, true
	}
	r.twice(contractCommand(haproxy.AddServer, contractHTTP, spec))
	defer r.retire(contractHTTP, spec)
	r.expectServers(contractHTTP, want)
	if r.lb != nil && r.can.AddOptions {
		// The columns are srv_use_ssl and srv_check_port.
		lines := strings.Split(r.command("show servers state "+contractHTTP), "\n")
		r.equal("TLS and the check's port", []string{"1", "2"}, strings.Fields(lines[len(lines)-1])[20:22])
		r.equal("the limit of connections", true, strings.Contains(r.command("show stat "+contractHTTP+" 4 -1"), ",options,0,0,0,0,7,"))
	}
	if r.can.StartChecks {
		r.twice(contractCommand(haproxy.StartCheck, contractHTTP, spec))
	}
	// During a slow start the effective weight is lower than the configured one.
	want.Maint, want.CheckStopped, want.CheckRunning = false, false, r.can.StopChecks
	r.twice(contractCommand(haproxy.EnableServer, contractHTTP, spec))
	r.expectServers(contractHTTP, want)
	if !r.can.StopChecks {
		r.refuse(contractCommand(haproxy.StopCheck, contractHTTP, spec))
		return
	}
	r.command("set server " + contractHTTP + "/options health down")
	want.Down = true
	r.expectServers(contractHTTP, want)
	want.Down, want.CheckStopped, want.CheckRunning = false, true, false
	r.twice(contractCommand(haproxy.StopCheck, contractHTTP, spec))
	r.expectServers(contractHTTP, want)
}

// serverID needs all 31 bits of an id to arrive, since the high ones record the server's options.
func (r *contractRig) serverID() {
	spec := &haproxy.ServerSpec{Name: "numbered", Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1, ID: math.MaxInt32}
	r.twice(contractCommand(haproxy.AddServer, contractHTTP, spec))
	defer r.retire(contractHTTP, spec)
	for _, query := range []haproxy.Query{{Servers: []string{contractHTTP}}, {All: true}} {
		r.equal("that the id is kept", r.can.AddOptions, r.read(query).Backends[contractHTTP].Servers[0].ID == spec.ID)
	}
}

// operatorsDrain uses a server declared "disabled", whose drain the API misreads as maintenance.
func (r *contractRig) operatorsDrain() {
	spec := &haproxy.ServerSpec{Name: "declared", Addr: netip.MustParseAddrPort("127.0.0.2:1")}
	r.command("set server declared_1/declared state drain")
	want := haproxy.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1}
	r.expectServers("declared_1", want)
	want.Maint = true
	r.twice(contractCommand(haproxy.DisableServer, "declared_1", spec))
	r.expectServers("declared_1", want)
}

func (r *contractRig) busyServer() {
	r.needLocal()
	listener, err := net.Listen("tcp", netip.AddrPortFrom(r.lb.addr, 0).String())
	contractMust(r.t, err)
	defer listener.Close()
	spec := &haproxy.ServerSpec{Name: "busy", Addr: netip.MustParseAddrPort(listener.Addr().String()), Weight: 1}
	r.twice(contractCommand(haproxy.AddServer, contractTCP, spec), contractCommand(haproxy.EnableServer, contractTCP, spec))

	client := r.dial(contractTCPPort, "hello")
	contractMust(r.t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(contractPatience)))
	task, err := listener.Accept()
	contractMust(r.t, err)
	defer task.Close()

	r.twice(contractCommand(haproxy.DisableServer, contractTCP, spec))
	if err := r.send(contractCommand(haproxy.DeleteServer, contractTCP, spec))[0]; !errors.Is(err, haproxy.ErrBusy) {
		r.t.Errorf("deleting a server with a connection: got %v, want ErrBusy", err)
	}
	unused := &haproxy.ServerSpec{Name: "unused", Addr: spec.Addr, Weight: 1}
	r.twice(contractCommand(haproxy.AddServer, contractTCP, unused))
	traffic := r.read(haproxy.Query{Traffic: []string{contractTCP, "missing"}}).Traffic[contractTCP]
	if !traffic.MayAwaitRetry(spec.Name) || traffic.MayAwaitRetry(unused.Name) {
		r.t.Errorf("want a recent request for %s alone, in %+v", spec.Name, traffic)
	}
	r.twice(contractCommand(haproxy.DeleteServer, contractTCP, unused))
	_, err = io.WriteString(task, "still here")
	contractMust(r.t, err)
	_, err = io.ReadFull(client, make([]byte, len("still here")))
	contractMust(r.t, err)

	if r.can.CutSessions {
		r.twice(contractCommand(haproxy.CutSessions, contractTCP, spec))
	} else {
		client.Close()
		task.Close()
	}
	r.retire(contractTCP, spec)
	r.expectServers(contractTCP)
}

// stickiness checks that the ability is claimed exactly where a new server gets a cookie.
func (r *contractRig) stickiness() {
	r.needLocal()
	spec := &haproxy.ServerSpec{Name: "sticky", Addr: netip.AddrPortFrom(r.lb.addr, contractTaskPort), Weight: 1, Cookie: "c0ffee"}
	r.twice(contractCommand(haproxy.AddServer, contractSticky, spec), contractCommand(haproxy.EnableServer, contractSticky, spec))
	defer r.retire(contractSticky, spec)
	response, err := io.ReadAll(r.dial(contractStickyPort, "GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n"))
	contractMust(r.t, err)
	hasCookie := strings.Contains(string(response), "mesosphere_server_id=") && !strings.Contains(string(response), "mesosphere_server_id=;")
	if !strings.HasPrefix(string(response), "HTTP/1.1 200") || hasCookie != r.can.Cookies {
		r.t.Errorf("the ability to set cookies is %t, and the response is:\n%s", r.can.Cookies, response)
	}
}

func (r *contractRig) missingBackend() {
	names := []string{"missing_1", contractHTTP}
	for _, query := range []haproxy.Query{{Servers: names}, {Backends: names}, {All: true}} {
		backends := r.read(query).Backends
		_, missing := backends["missing_1"]
		_, empty := backends[contractHTTP]
		if missing || !empty {
			r.t.Errorf("%+v finds the missing backend: %t, and the empty one: %t", query, missing, empty)
		}
	}
	spec := &haproxy.ServerSpec{Name: "orphan", Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1}
	results := r.send(
		contractCommand(haproxy.AddServer, "missing_1", spec),
		contractCommand(haproxy.EnableServer, contractHTTP, spec),
		contractCommand(haproxy.AddServer, contractHTTP, spec),
	)
	if results[0] == nil || results[1] == nil || results[2] != nil {
		r.t.Errorf("got %v, want two refusals that do not stop the third command", results)
	}
	r.retire(contractHTTP, spec)
	r.retire("missing_1", spec)
}

func (r *contractRig) backendLife() {
	command := func(verb haproxy.Verb) haproxy.Command {
		return haproxy.Command{Verb: verb, Backend: "dynamic_1", Profile: app.Profile{Mode: app.TCP, Balance: app.LeastConn}}
	}
	if !r.can.AddBackends {
		r.refuse(command(haproxy.AddBackend))
		return
	}
	for _, verb := range []haproxy.Verb{haproxy.AddBackend, haproxy.PublishBackend, haproxy.UnpublishBackend} {
		r.twice(command(verb))
		want := haproxy.Backend{ID: r.backendID("dynamic_1"), Mode: app.TCP, Balance: app.LeastConn, Unpublished: verb != haproxy.PublishBackend, LacksCookie: true}
		r.equal(string(verb), want, r.read(haproxy.Query{Backends: []string{"dynamic_1"}}).Backends["dynamic_1"])
		r.equal(string(verb), want, r.read(haproxy.Query{All: true}).Backends["dynamic_1"])
	}
	r.twice(command(haproxy.DeleteBackend))
	r.twice(command(haproxy.UnpublishBackend))
	r.equal("what is left", map[string]haproxy.Backend{}, r.read(haproxy.Query{Backends: []string{"dynamic_1"}}).Backends)
}
