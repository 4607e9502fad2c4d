package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxy"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

// TestContract holds every transport to what [reconcile.Target] promises.
func TestContract(t *testing.T) {
	t.Parallel()
	for _, line := range haproxy.Lines() {
		t.Run("HAProxy "+line, func(t *testing.T) {
			t.Parallel()
			lb := contractStart(t, line)
			recent := line >= "3.0"
			socket := reconcile.Abilities{
				AddBackends: line >= "3.4", AddOptions: true, SetWeights: true, StartChecks: true,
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
	r.equal("a spare", reconcile.Backend{Mode: reconcile.TCP, Balance: reconcile.RoundRobin}, spare)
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

		for _, weight := range []int{reconcile.MaxWeight, 0} {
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
		Name: "options", Addr: netip.AddrPortFrom(haproxy.Loopback(), 1), Weight: 50, TLS: true, SlowStart: time.Minute,
		Check: &reconcile.Check{Interval: time.Hour, Fall: 3, Port: 2, TLS: true},
	}
	want := reconcile.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1, Maint: true, CheckStopped: r.can.StartChecks}
	if r.can.AddOptions {
		want.Weight = spec.Weight
	}
	r.twice(contractCommand(reconcile.AddServer, contractHTTP, spec))
	defer r.retire(contractHTTP, spec)
	r.expectServers(contractHTTP, want)
	if r.lb != nil && r.can.AddOptions {
		// The columns are srv_use_ssl and srv_check_port.
		lines := strings.Split(r.command("show servers state "+contractHTTP), "\n")
		r.equal("TLS and the check's port", []string{"1", "2"}, strings.Fields(lines[len(lines)-1])[20:22])
	}
	if r.can.StartChecks {
		r.twice(contractCommand(reconcile.StartCheck, contractHTTP, spec))
	}
	// During a slow start the effective weight is lower than the configured one.
	want.Maint, want.CheckStopped = false, false
	r.twice(contractCommand(reconcile.EnableServer, contractHTTP, spec))
	r.expectServers(contractHTTP, want)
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
		return reconcile.Command{Verb: verb, Backend: "dynamic_1", Profile: reconcile.Profile{Mode: reconcile.TCP, Balance: reconcile.LeastConn}}
	}
	if !r.can.AddBackends {
		r.refuse(command(reconcile.AddBackend))
		return
	}
	for _, verb := range []reconcile.Verb{reconcile.AddBackend, reconcile.PublishBackend, reconcile.UnpublishBackend} {
		r.twice(command(verb))
		want := reconcile.Backend{Mode: reconcile.TCP, Balance: reconcile.LeastConn, Unpublished: verb != reconcile.PublishBackend}
		r.equal(string(verb), want, r.read(reconcile.Query{Backends: []string{"dynamic_1"}}).Backends["dynamic_1"])
		r.equal(string(verb), want, r.read(reconcile.Query{All: true}).Backends["dynamic_1"])
	}
	r.twice(command(reconcile.DeleteBackend))
	r.twice(command(reconcile.UnpublishBackend))
	r.equal("what is left", map[string]reconcile.Backend{}, r.read(reconcile.Query{Backends: []string{"dynamic_1"}}).Backends)
}

func (r *contractRig) entries() {
	for _, key := range []reconcile.Key{
		{Table: reconcile.Hosts, Name: "contract.test/"},
		{Table: reconcile.Hosts, Name: "contract.test:8080/a%20b//../c+d"},
		{Table: reconcile.Ports, Name: "::1:10000"},
		{Table: reconcile.AppIDs, Name: "/contract/web"},
		{Table: reconcile.Allow, Name: "contract_1/00FF"},
		{Table: reconcile.Services, Name: "contract_1"},
	} {
		// HAProxy searches some tables by prefix, so a look-up of the longer key finds the shorter.
		longer := reconcile.Key{Table: key.Table, Name: key.Name + "0"}
		r.refuse(contractEntry(reconcile.SetEntry, key, "too|early"))
		r.twice(contractEntry(reconcile.AddEntry, key, "first|a"))
		r.twice(contractEntry(reconcile.AddEntry, key, "rival|b"))
		r.expectEntries(map[reconcile.Key]string{key: "first|a"}, key, longer)

		r.twice(contractEntry(reconcile.AddEntry, longer, "longer"))
		r.twice(contractEntry(reconcile.SetEntry, key, "new|/to?a=b,c&d"))
		r.expectEntries(map[reconcile.Key]string{key: "new|/to?a=b,c&d", longer: "longer"}, key, longer)

		r.twice(contractEntry(reconcile.DeleteEntry, longer, ""))
		r.expectEntries(map[reconcile.Key]string{key: "new|/to?a=b,c&d"}, key, longer)
		r.twice(contractEntry(reconcile.DeleteEntry, key, ""))
		r.expectEntries(nil, key, longer)
	}
}

// wildcardEntry allows for the releases of the API that refuse "*" in the address of an entry, as
// long as they say so.
func (r *contractRig) wildcardEntry() {
	r.needLocal()
	key := reconcile.Key{Table: reconcile.Hosts, Name: "*.contract.test/"}
	r.twice(contractEntry(reconcile.AddEntry, key, "wild"))
	r.expectEntries(map[reconcile.Key]string{key: "wild"}, key)
	if slices.Contains(dataplaneapi.Releases(), strings.TrimPrefix(r.name, "API ")) {
		for _, err := range r.send(contractEntry(reconcile.SetEntry, key, "new"), contractEntry(reconcile.DeleteEntry, key, "")) {
			contractSays(r.t, err, "can neither change nor delete")
		}
		r.expectEntries(map[reconcile.Key]string{key: "wild"}, key)
		r.command("del map " + layout.Map(key.Table) + " " + key.Name)
		return
	}
	r.twice(contractEntry(reconcile.SetEntry, key, "new"))
	r.expectEntries(map[reconcile.Key]string{key: "new"}, key)
	r.twice(contractEntry(reconcile.DeleteEntry, key, ""))
	r.expectEntries(nil, key)
}

func (r *contractRig) duplicates() {
	for _, key := range []reconcile.Key{{Table: reconcile.Hosts, Name: "twice.test/"}, {Table: reconcile.Owners, Name: "twice_1"}} {
		for _, value := range []string{"first", "second", "third"} {
			r.command(fmt.Sprintf("add map %s %s %s", layout.Map(key.Table), key.Name, value))
		}
		r.expectEntries(map[reconcile.Key]string{key: "first"}, key)
		contractMust(r.t, r.send(contractEntry(reconcile.DeleteEntry, key, ""))[0])
		r.expectEntries(nil, key)
	}
}

func (r *contractRig) unsafeText() {
	before := r.read(reconcile.Query{All: true})
	for _, text := range []string{"", "a b", "a;b", "a\nb", "a\r", `a\`, "<<", "#1"} {
		spec := &reconcile.ServerSpec{Name: text, Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1}
		r.refuse(contractCommand(reconcile.AddServer, contractHTTP, spec))
		r.refuse(contractCommand(reconcile.DeleteServer, text, &reconcile.ServerSpec{Name: "any"}))
		r.refuse(contractEntry(reconcile.AddEntry, reconcile.Key{Table: reconcile.Hosts, Name: text}, "value"))
		r.refuse(contractEntry(reconcile.DeleteEntry, reconcile.Key{Table: reconcile.Hosts, Name: text}, ""))
		r.refuse(contractEntry(reconcile.AddEntry, reconcile.Key{Table: reconcile.Hosts, Name: "unsafe.test/"}, text))
	}
	r.equal("the state", before, r.read(reconcile.Query{All: true}))
}

func (r *contractRig) certificateLife() {
	text, err := haproxy.Certificate("contract.test")
	contractMust(r.t, err)
	certificate := &reconcile.Certificate{Name: "contract-1.pem", PEM: text}
	add := reconcile.Command{Verb: reconcile.AddCertificate, Certificate: certificate}
	if !r.can.Certificates {
		r.refuse(add)
		return
	}
	before := r.read(reconcile.Query{All: true}).Certificates
	if r.lb != nil { // What a pass leaves that is killed at its first step.
		r.command("new ssl cert " + certificate.Name)
	}
	for round := range 2 {
		r.twice(add)
		r.equal("certificates", append(slices.Clone(before), certificate.Name), r.read(reconcile.Query{All: true}).Certificates)
		if round == 1 && r.lb != nil { // What two pacers leave that add it at once.
			r.command("add ssl crt-list " + layout.CertificateList + " " + certificate.Name)
		}
		r.twice(reconcile.Command{Verb: reconcile.DeleteCertificate, Certificate: certificate})
		r.equal("certificates", before, r.read(reconcile.Query{All: true}).Certificates)
	}
}

// contractProcess takes all the transports through one reload, one crash and two restarts.
func contractProcess(t *testing.T, lb *contractLB, rigs []*contractRig) {
	key := reconcile.Key{Table: reconcile.Hosts, Name: "process.test/"}
	ids := map[*contractRig][]string{}
	expect := func(when string, isNew bool) {
		t.Helper()
		for _, r := range rigs {
			r.t = t
			id := r.read(reconcile.Query{}).Process.ID
			if isNew && slices.Contains(ids[r], id) || !isNew && id != ids[r][len(ids[r])-1] {
				t.Fatalf("%s: %s the process is %q, having been %q", r.name, when, id, slices.Compact(ids[r]))
			}
			ids[r] = append(ids[r], id)
		}
	}
	expect("at first", true)
	// Uptime is rounded to seconds, so the watch must span the turn of one.
	for end := time.Now().Add(1100 * time.Millisecond); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		expect("a moment later", false)
	}

	var old []reconcile.Session
	for _, r := range rigs {
		session := r.connect()
		defer session.Close()
		_, err := session.Read(t.Context(), reconcile.Query{})
		contractMust(t, err)
		old = append(old, session)
	}
	contractMust(t, lb.Reload())
	expect("after a reload", true)
	for i, r := range rigs {
		if _, err := old[i].Read(t.Context(), reconcile.Query{}); err == nil {
			t.Errorf("%s: a session outlived a reload", r.name)
		}
		r.twice(contractEntry(reconcile.AddEntry, key, "value"))
		r.twice(contractEntry(reconcile.DeleteEntry, key, ""))
	}
	expect("after some changes", false)

	contractMust(t, lb.Crash())
	gone := &reconcile.ServerSpec{Name: "gone"}
	for _, r := range rigs {
		session, err := r.target.Connect(t.Context())
		if err != nil {
			continue
		}
		defer session.Close()
		for _, query := range []reconcile.Query{{}, {All: true}, {Servers: []string{contractHTTP}}, {Entries: []reconcile.Key{key}}} {
			if _, err := session.Read(t.Context(), query); err == nil {
				t.Errorf("%s: %+v was read from a dead HAProxy", r.name, query)
			}
		}
		deletions := []reconcile.Command{contractCommand(reconcile.DeleteServer, contractHTTP, gone), contractEntry(reconcile.DeleteEntry, key, "")}
		if results := session.Send(t.Context(), deletions); slices.Contains(results, nil) {
			t.Errorf("%s: a dead HAProxy gave %v", r.name, results)
		}
	}
	// In Docker, both restarts give the same pid.
	for range 2 {
		contractMust(t, lb.Restart())
		expect("after a restart", true)
		expect("just after a restart", false)
	}
}
