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
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

// TestContract holds every transport to what [reconcile.Target] promises.
func TestContract(t *testing.T) {
	t.Parallel()
	for _, line := range haproxytest.Lines() {
		t.Run("HAProxy "+line, func(t *testing.T) {
			t.Parallel()
			lb := contractStart(t, line)
			recent := line >= "3.0"
			socket := reconcile.Abilities{
				AddBackends: line >= "3.4", AddOptions: true, SetWeights: true, StartChecks: true, StopChecks: true,
				Cookies: true, CutSessions: true, Certificates: true,
			}
			var rigs []*contractRig
			add := func(name string, target reconcile.Target, can reconcile.Abilities) {
				rigs = append(rigs, &contractRig{name: name, target: target, can: can, lb: lb})
			}
			for name, address := range map[string]string{"unix": lb.Socket(), "tcp": "tcp://" + lb.at(contractSocketPort)} {
				target, err := runtimeapi.New(address)
				contractMust(t, err)
				add(name, target, socket)
			}
			releases := map[string]reconcile.Abilities{
				"2.9.27": {Cookies: recent},
				"3.2.15": {Cookies: recent, AddOptions: true, Certificates: true},
				"3.4.2":  {Cookies: recent, AddOptions: true, Certificates: true, SetWeights: true},
			}
			if line == "3.0" { // A release that fails to list a missing backend, and takes maps by id.
				releases["3.0.18"] = reconcile.Abilities{Cookies: true, AddOptions: true}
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
	state := rig.read(reconcile.Query{All: true})
	for name, backend := range state.Backends {
		if strings.HasPrefix(name, reconcile.SparePrefix) && len(backend.Servers) > 0 {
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
	state := r.read(reconcile.Query{All: true})
	r.equal("abilities", r.can, state.Process.Can)
	spare := state.Backends[contractTCP]
	r.equal("a spare", reconcile.Backend{ID: r.backendID(contractTCP), Mode: app.TCP, Balance: app.RoundRobin}, spare)
	layoutEntries := 0
	for key, value := range state.Entries {
		if key.Table == reconcile.Layout {
			layoutEntries++
			r.equal(key.Name, value, r.read(reconcile.Query{Entries: []reconcile.Key{key}}).Entries[key])
		}
	}
	if layoutEntries == 0 {
		r.t.Error("the layout map was not read")
	}
	r.equal("the zero query", reconcile.State{Process: state.Process}, r.read(reconcile.Query{}))
}

func (r *contractRig) serverLife() {
	for _, address := range []string{"127.0.0.2:31000", "[::1]:31000"} {
		spec := &reconcile.ServerSpec{Name: "life", Addr: netip.MustParseAddrPort(address), Weight: 1, ID: 7}
		want := reconcile.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1, Maint: true}
		r.twice(contractCommand(reconcile.AddServer, contractHTTP, spec))
		r.expectServers(contractHTTP, want)

		want.Maint = false
		r.twice(contractCommand(reconcile.EnableServer, contractHTTP, spec))
		r.expectServers(contractHTTP, want)

		for _, weight := range []int{app.MaxWeight, 0} {
			spec.Weight = weight
			if !r.can.SetWeights {
				r.refuse(contractCommand(reconcile.SetWeight, contractHTTP, spec))
				break
			}
			want.Weight = weight
			r.twice(contractCommand(reconcile.SetWeight, contractHTTP, spec))
			r.expectServers(contractHTTP, want)
		}

		want.Maint = true
		r.twice(contractCommand(reconcile.DisableServer, contractHTTP, spec))
		r.expectServers(contractHTTP, want)
		r.retire(contractHTTP, spec)
		r.retire(contractHTTP, spec)
		r.expectServers(contractHTTP)
	}
}

// serverOptions leaves the check stopped until asked, and never takes a server live by adding it.
func (r *contractRig) serverOptions() {
	spec := &reconcile.ServerSpec{
		Name: "options", Addr: netip.AddrPortFrom(haproxytest.Loopback(), 1), Weight: 50, TLS: true, SlowStart: time.Minute,
		Check: &app.Check{Interval: time.Hour, Fall: 3, Port: 2, TLS: true}, Options: app.ServerOptions{MaxConn: 7, SendProxy: 2, HTTP2: true},
	}
	want := reconcile.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1, Maint: true, CheckStopped: r.can.StartChecks}
	if r.can.AddOptions {
		want.Weight = spec.Weight
	}
	if r.can.StopChecks {
		want.CheckPort = spec.Check.Port
	}
	r.twice(contractCommand(reconcile.AddServer, contractHTTP, spec))
	defer r.retire(contractHTTP, spec)
	r.expectServers(contractHTTP, want)
	if r.lb != nil && r.can.AddOptions {
		// The columns are srv_use_ssl and srv_check_port.
		lines := strings.Split(r.command("show servers state "+contractHTTP), "\n")
		r.equal("TLS and the check's port", []string{"1", "2"}, strings.Fields(lines[len(lines)-1])[20:22])
		r.equal("the limit of connections", true, strings.Contains(r.command("show stat "+contractHTTP+" 4 -1"), ",options,0,0,0,0,7,"))
	}
	if r.can.StartChecks {
		r.twice(contractCommand(reconcile.StartCheck, contractHTTP, spec))
	}
	// During a slow start the effective weight is lower than the configured one.
	want.Maint, want.CheckStopped, want.CheckRunning = false, false, r.can.StopChecks
	r.twice(contractCommand(reconcile.EnableServer, contractHTTP, spec))
	r.expectServers(contractHTTP, want)
	if !r.can.StopChecks {
		r.refuse(contractCommand(reconcile.StopCheck, contractHTTP, spec))
		return
	}
	r.command("set server " + contractHTTP + "/options health down")
	want.Down = true
	r.expectServers(contractHTTP, want)
	want.Down, want.CheckStopped, want.CheckRunning = false, true, false
	r.twice(contractCommand(reconcile.StopCheck, contractHTTP, spec))
	r.expectServers(contractHTTP, want)
}

// serverID needs all 31 bits of an id to arrive, since the high ones record the server's options.
func (r *contractRig) serverID() {
	spec := &reconcile.ServerSpec{Name: "numbered", Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1, ID: math.MaxInt32}
	r.twice(contractCommand(reconcile.AddServer, contractHTTP, spec))
	defer r.retire(contractHTTP, spec)
	for _, query := range []reconcile.Query{{Servers: []string{contractHTTP}}, {All: true}} {
		r.equal("that the id is kept", r.can.AddOptions, r.read(query).Backends[contractHTTP].Servers[0].ID == spec.ID)
	}
}

// operatorsDrain uses a server declared "disabled", whose drain the API misreads as maintenance.
func (r *contractRig) operatorsDrain() {
	spec := &reconcile.ServerSpec{Name: "declared", Addr: netip.MustParseAddrPort("127.0.0.2:1")}
	r.command("set server declared_1/declared state drain")
	want := reconcile.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1}
	r.expectServers("declared_1", want)
	want.Maint = true
	r.twice(contractCommand(reconcile.DisableServer, "declared_1", spec))
	r.expectServers("declared_1", want)
}

func (r *contractRig) busyServer() {
	r.needLocal()
	listener, err := net.Listen("tcp", netip.AddrPortFrom(r.lb.addr, 0).String())
	contractMust(r.t, err)
	defer listener.Close()
	spec := &reconcile.ServerSpec{Name: "busy", Addr: netip.MustParseAddrPort(listener.Addr().String()), Weight: 1}
	r.twice(contractCommand(reconcile.AddServer, contractTCP, spec), contractCommand(reconcile.EnableServer, contractTCP, spec))

	client := r.dial(contractTCPPort, "hello")
	contractMust(r.t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(contractPatience)))
	task, err := listener.Accept()
	contractMust(r.t, err)
	defer task.Close()

	r.twice(contractCommand(reconcile.DisableServer, contractTCP, spec))
	if err := r.send(contractCommand(reconcile.DeleteServer, contractTCP, spec))[0]; !errors.Is(err, reconcile.ErrBusy) {
		r.t.Errorf("deleting a server with a connection: got %v, want ErrBusy", err)
	}
	_, err = io.WriteString(task, "still here")
	contractMust(r.t, err)
	_, err = io.ReadFull(client, make([]byte, len("still here")))
	contractMust(r.t, err)

	if r.can.CutSessions {
		r.twice(contractCommand(reconcile.CutSessions, contractTCP, spec))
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
	spec := &reconcile.ServerSpec{Name: "sticky", Addr: netip.AddrPortFrom(r.lb.addr, contractTaskPort), Weight: 1, Cookie: "c0ffee"}
	r.twice(contractCommand(reconcile.AddServer, contractSticky, spec), contractCommand(reconcile.EnableServer, contractSticky, spec))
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
	for _, query := range []reconcile.Query{{Servers: names}, {Backends: names}, {All: true}} {
		backends := r.read(query).Backends
		_, missing := backends["missing_1"]
		_, empty := backends[contractHTTP]
		if missing || !empty {
			r.t.Errorf("%+v finds the missing backend: %t, and the empty one: %t", query, missing, empty)
		}
	}
	spec := &reconcile.ServerSpec{Name: "orphan", Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1}
	results := r.send(
		contractCommand(reconcile.AddServer, "missing_1", spec),
		contractCommand(reconcile.EnableServer, contractHTTP, spec),
		contractCommand(reconcile.AddServer, contractHTTP, spec),
	)
	if results[0] == nil || results[1] == nil || results[2] != nil {
		r.t.Errorf("got %v, want two refusals that do not stop the third command", results)
	}
	r.retire(contractHTTP, spec)
	r.retire("missing_1", spec)
}

func (r *contractRig) backendLife() {
	command := func(verb reconcile.Verb) reconcile.Command {
		return reconcile.Command{Verb: verb, Backend: "dynamic_1", Profile: app.Profile{Mode: app.TCP, Balance: app.LeastConn}}
	}
	if !r.can.AddBackends {
		r.refuse(command(reconcile.AddBackend))
		return
	}
	for _, verb := range []reconcile.Verb{reconcile.AddBackend, reconcile.PublishBackend, reconcile.UnpublishBackend} {
		r.twice(command(verb))
		want := reconcile.Backend{ID: r.backendID("dynamic_1"), Mode: app.TCP, Balance: app.LeastConn, Unpublished: verb != reconcile.PublishBackend}
		r.equal(string(verb), want, r.read(reconcile.Query{Backends: []string{"dynamic_1"}}).Backends["dynamic_1"])
		r.equal(string(verb), want, r.read(reconcile.Query{All: true}).Backends["dynamic_1"])
	}
	r.twice(command(reconcile.DeleteBackend))
	r.twice(command(reconcile.UnpublishBackend))
	r.equal("what is left", map[string]reconcile.Backend{}, r.read(reconcile.Query{Backends: []string{"dynamic_1"}}).Backends)
}
