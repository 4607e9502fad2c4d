package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/dataplane"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

// apiClientRig is the Data Plane API client, with the stand-in that it talks to.
type apiClientRig struct {
	contractRig
	api *dataplaneapi.Server
}

func newAPIClientRig(t *testing.T, lb *contractLB, options dataplaneapi.Options) *apiClientRig {
	t.Helper()
	if options.Socket == "" {
		options.Socket = lb.Socket()
	}
	api := dataplaneapi.Run(t, options)
	return &apiClientRig{contractRig{t: t, name: options.Release, target: contractAPI(t, api.Address()), lb: lb}, api}
}

// TestDataPlaneClient covers what is particular to the API, beyond the contract.
func TestDataPlaneClient(t *testing.T) {
	t.Parallel()
	lb := contractStart(t, slices.Max(haproxytest.Lines()))
	for _, release := range dataplaneapi.Releases() {
		for name, test := range map[string]func(*apiClientRig){
			"lost replies":      (*apiClientRig).lostReplies,
			"dropped commands":  (*apiClientRig).droppedCommands,
			"bulk":              (*apiClientRig).bulk,
			"cost of reads":     (*apiClientRig).costOfReads,
			"checks for later":  (*apiClientRig).checksForLater,
			"credentials":       (*apiClientRig).credentials,
			"error page":        (*apiClientRig).errorPage,
			"name taken":        (*apiClientRig).nameTaken,
			"weight from stats": (*apiClientRig).weightFromStats,
		} {
			t.Run(release+"/"+name, func(t *testing.T) { test(newAPIClientRig(t, lb, dataplaneapi.Options{Release: release})) })
		}
		t.Run(release+"/wrong maps_dir", func(t *testing.T) {
			r := newAPIClientRig(t, lb, dataplaneapi.Options{Release: release, MapsDir: "/etc/haproxy/maps"})
			_, err := r.tryRead(haproxy.Query{All: true})
			contractSays(t, err, `set its maps_dir to "pacer-state"`)
		})
		t.Run(release+"/HAProxy down", func(t *testing.T) {
			r := newAPIClientRig(t, lb, dataplaneapi.Options{Release: release, Socket: haproxytest.Socket(haproxytest.Dir(t))})
			r.expectFailure("its HAProxy is down")
		})
	}
	t.Run("TLS", func(t *testing.T) {
		newAPIClientRig(t, lb, dataplaneapi.Options{Release: "3.4.2", ClientCertificates: true}).handshakes()
	})
	t.Run("API stopped", func(t *testing.T) {
		r := newAPIClientRig(t, lb, dataplaneapi.Options{Release: "3.4.2"})
		r.api.Close()
		r.expectFailure("check that it runs")
	})
}

// expectFailure demands that reading and changing both fail for a cause, and give no secret away.
func (r *apiClientRig) expectFailure(cause string, secrets ...string) {
	r.t.Helper()
	_, err := r.tryRead(haproxy.Query{All: true})
	key := haproxy.Key{Table: haproxy.Hosts, Name: "failure.test/"}
	for _, err := range append(r.send(contractEntry(haproxy.AddEntry, key, "value")), err) {
		contractSays(r.t, err, cause)
		for _, secret := range append(secrets, dataplaneapi.Password) {
			if text := fmt.Sprint(r.target, err); strings.Contains(text, secret) {
				r.t.Errorf("%q gives away %q", text, secret)
			}
		}
	}
	r.equal("the hosts map", "", r.command("show map "+layout.Map(key.Table)))
}

func (r *apiClientRig) configure(config dataplane.Config) {
	r.t.Helper()
	target, err := dataplane.New(config)
	contractMust(r.t, err)
	r.target = target
}

func (r *apiClientRig) lostReplies() {
	// Every other change is carried out and goes unanswered, so each is retried.
	lost := 0
	lose := false
	r.api.LoseReplies(func(method, _ string) bool {
		if method == http.MethodGet {
			return false
		}
		if lose = !lose; lose {
			lost++
		}
		return lose
	})
	spec := &haproxy.ServerSpec{Name: "once", Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1}
	key := haproxy.Key{Table: haproxy.Hosts, Name: "once.test/"}
	r.twice(
		contractCommand(haproxy.AddServer, contractHTTP, spec),
		contractCommand(haproxy.EnableServer, contractHTTP, spec),
		contractEntry(haproxy.AddEntry, key, "value"),
	)
	r.expectServers(contractHTTP, haproxy.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1})
	r.equal("copies of the key", 1, strings.Count(r.command("show map "+layout.Map(key.Table)), key.Name))
	if r.read(haproxy.Query{}).Process.Can.Certificates {
		r.can.Certificates = true
		r.certificateLife()
	}
	r.retire(contractHTTP, spec)
	r.twice(contractEntry(haproxy.DeleteEntry, key, ""))
	r.expectServers(contractHTTP)
	r.expectEntries(nil, key)
	r.api.LoseReplies(nil)
	if lost < 10 {
		r.t.Errorf("only %d replies were lost", lost)
	}
}

func (r *apiClientRig) droppedCommands() {
	spec := &haproxy.ServerSpec{Name: "dropped", Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1}
	key := haproxy.Key{Table: haproxy.Hosts, Name: "dropped.test/"}
	commands := []haproxy.Command{
		contractCommand(haproxy.AddServer, contractHTTP, spec),
		contractCommand(haproxy.EnableServer, contractHTTP, spec),
		contractCommand(haproxy.DisableServer, contractHTTP, spec),
		contractCommand(haproxy.DeleteServer, contractHTTP, spec),
		contractEntry(haproxy.AddEntry, key, "old"),
		contractEntry(haproxy.SetEntry, key, "new"),
		contractEntry(haproxy.DeleteEntry, key, ""),
	}
	if r.read(haproxy.Query{}).Process.Can.SetWeights {
		commands = slices.Insert(commands, 1, contractCommand(haproxy.SetWeight, contractHTTP, &haproxy.ServerSpec{Name: spec.Name, Weight: 9}))
	}
	for _, command := range commands {
		r.api.DropCommands(func(string, string) bool { return true })
		contractSays(r.t, r.send(command)[0], "reported success, but")
		r.api.DropCommands(nil)
		r.twice(command)
	}
}

// bulk loses one addition of each kind among many, which have no read of their own.
func (r *apiClientRig) bulk() {
	const n, lost = 64, 40
	var servers, enabling, entries, cleanUp []haproxy.Command
	for i := range n {
		spec := &haproxy.ServerSpec{Name: fmt.Sprint("bulk", i), Addr: netip.MustParseAddrPort(fmt.Sprint("127.0.0.2:", i+1)), Weight: 1}
		key := haproxy.Key{Table: haproxy.Hosts, Name: spec.Name + ".test/"}
		servers = append(servers, contractCommand(haproxy.AddServer, contractHTTP, spec))
		enabling = append(enabling, contractCommand(haproxy.EnableServer, contractHTTP, spec))
		entries = append(entries, contractEntry(haproxy.AddEntry, key, "value"))
		cleanUp = append(cleanUp, contractCommand(haproxy.DisableServer, contractHTTP, spec), contractCommand(haproxy.DeleteServer, contractHTTP, spec),
			contractEntry(haproxy.DeleteEntry, key, ""))
	}
	for _, commands := range [][]haproxy.Command{slices.Concat(servers, enabling), entries} {
		posts, before := 0, len(r.api.Requests())
		r.api.DropCommands(func(method, _ string) bool {
			if method != http.MethodPost {
				return false
			}
			posts++
			return posts == lost+1
		})
		var failed []int
		for i, err := range r.send(commands...) {
			if err != nil {
				failed = append(failed, i%n)
			}
		}
		r.equal("what failed", []int{lost}, failed)
		if extra := len(r.api.Requests()) - before - len(commands); extra > 8 {
			r.t.Errorf("%d commands took %d requests more", len(commands), extra)
		}
	}
	r.api.DropCommands(nil)
	socket, err := runtimeapi.New(r.lb.Socket())
	contractMust(r.t, err)
	contractMust(r.t, errors.Join((&contractRig{t: r.t, target: socket}).send(cleanUp...)...))
}

func (r *apiClientRig) costOfReads() {
	r.read(haproxy.Query{All: true})
	requestsOf := func(query haproxy.Query) []string {
		before := len(r.api.Requests())
		r.read(query)
		return r.api.Requests()[before:]
	}
	if requests := requestsOf(haproxy.Query{}); len(requests) != 1 {
		r.t.Errorf("the zero query made %q", requests)
	}
	requests := requestsOf(haproxy.Query{Servers: []string{contractHTTP, "missing_1"}, Backends: []string{contractTCP}})
	if len(requests) != 5 || strings.Contains(fmt.Sprint(requests), "/stats") {
		r.t.Errorf("reading three backends made %q, not a request for each and two for the process", requests)
	}
	many := haproxy.Query{Servers: []string{contractHTTP}}
	for i := range 1000 {
		many.Servers = append(many.Servers, fmt.Sprint("missing_", i))
	}
	if requests := requestsOf(many); len(requests) != 3 {
		r.t.Errorf("reading most backends made %d requests, not one for all and two for the process", len(requests))
	}
	r.equal("the backends that exist", []string{contractHTTP}, slices.Collect(maps.Keys(r.read(many).Backends)))
}

// checksForLater expects a check that the socket can start, unless it would be the wrong check.
func (r *apiClientRig) checksForLater() {
	socket, err := runtimeapi.New(r.lb.Socket())
	contractMust(r.t, err)
	overSocket := contractRig{t: r.t, target: socket}
	allOptions := r.read(haproxy.Query{}).Process.Can.AddOptions
	for check, want := range map[app.Check]bool{
		{Interval: time.Second, Fall: 3}:            true,
		{Interval: time.Minute, Fall: 3}:            allOptions,
		{Interval: time.Second, Fall: 3, Port: 2}:   allOptions,
		{Interval: time.Second, Fall: 3, TLS: true}: allOptions,
	} {
		spec := &haproxy.ServerSpec{Name: "checked", Addr: netip.MustParseAddrPort("127.0.0.2:1"), Weight: 1, Check: &check}
		r.twice(contractCommand(haproxy.AddServer, contractHTTP, spec))
		server := haproxy.Server{Name: spec.Name, Addr: spec.Addr, Weight: 1, Maint: true, CheckStopped: want}
		if want {
			server.CheckPort = check.Port
		}
		overSocket.expectServers(contractHTTP, server)
		r.retire(contractHTTP, spec)
	}
}

func (r *apiClientRig) nameTaken() {
	spec := &haproxy.ServerSpec{Name: "declared", Addr: netip.MustParseAddrPort("127.0.0.3:1"), Weight: 1}
	contractSays(r.t, r.send(contractCommand(haproxy.AddServer, "declared_1", spec))[0], "is at 127.0.0.2:1")
}

func (r *apiClientRig) weightFromStats() {
	r.command("set weight declared_1/declared 40; enable server declared_1/declared")
	r.equal("the weight", 40, r.read(haproxy.Query{All: true}).Backends["declared_1"].Servers[0].Weight)
}

func (r *apiClientRig) credentials() {
	const wrong = "hunter2-is-wrong"
	r.configure(dataplane.Config{URL: r.api.URL, User: dataplaneapi.User, Password: wrong})
	r.expectFailure("refused the user or the password", wrong)
	r.configure(dataplane.Config{URL: r.api.URL})
	r.expectFailure("wants a user and a password")

	stale := strings.Replace(r.api.Address(), dataplaneapi.Password, wrong, 1)
	r.configure(dataplane.Config{URL: " " + stale + "/v3/\n", Password: dataplaneapi.Password})
	r.read(haproxy.Query{})
	r.equal("the address", r.api.URL, r.target.String())
}

func (r *apiClientRig) errorPage() {
	for status, requests := range map[int]int{http.StatusOK: 2, http.StatusNotFound: 2, http.StatusInternalServerError: 2, http.StatusBadGateway: 6} {
		before := len(r.api.Requests())
		r.api.ServeErrorPage(status)
		r.expectFailure(fmt.Sprintf("HTML page (status %d)", status))
		r.equal(fmt.Sprintf("requests for two calls that get %d", status), requests, len(r.api.Requests())-before)
	}
	r.api.ServeErrorPage(http.StatusFound)
	r.expectFailure("is redirected")
	r.api.ServeErrorPage(0)
	r.read(haproxy.Query{All: true})
}

func (r *apiClientRig) handshakes() {
	r.configure(dataplane.Config{URL: r.api.URL})
	r.expectFailure("--haproxy-ca")
	r.configure(dataplane.Config{URL: r.api.URL, TLS: &tls.Config{RootCAs: r.api.Roots}})
	r.expectFailure("--haproxy-cert")
	r.configure(dataplane.Config{URL: r.api.URL, TLS: &tls.Config{RootCAs: r.api.Roots, Certificates: []tls.Certificate{r.api.Client}}})
	r.read(haproxy.Query{All: true})

	plain := newAPIClientRig(r.t, r.lb, dataplaneapi.Options{Release: "3.4.2"})
	plain.configure(dataplane.Config{URL: strings.Replace(plain.api.Address(), "http:", "https:", 1)})
	plain.expectFailure("use http://")
}

func TestDataPlaneClientWithoutMaps(t *testing.T) {
	t.Parallel()
	dir := haproxytest.Dir(t)
	config := fmt.Sprintf("global\n maxconn 50\n stats socket %s level admin\nbackend own_1\n balance roundrobin\n", haproxytest.Socket(dir))
	contractMust(t, os.WriteFile(filepath.Join(dir, "haproxy.cfg"), []byte(config), 0o644))
	lb := &contractLB{Instance: haproxytest.Run(t, haproxytest.Options{Line: haproxytest.Lines()[0], Dir: dir})}
	key := haproxy.Key{Table: haproxy.Hosts, Name: "own.test/"}
	for _, release := range dataplaneapi.Releases() {
		r := newAPIClientRig(t, lb, dataplaneapi.Options{Release: release})
		r.expectServers("own_1")
		state := r.read(haproxy.Query{All: true})
		r.equal("entries and certificates", 0, len(state.Entries)+len(state.Certificates))
		r.expectEntries(nil, key)
		contractSays(t, r.send(contractEntry(haproxy.AddEntry, key, "value"))[0], "HAProxy has no map")
	}
}

// TestDataPlaneStandInRecordsViolations shows that the stand-in's own checks can fail.
func TestDataPlaneStandInRecordsViolations(t *testing.T) {
	t.Parallel()
	api, err := dataplaneapi.Start(dataplaneapi.Options{Release: "3.4.2", Socket: haproxytest.Socket(haproxytest.Dir(t)), Validate: true})
	contractMust(t, err)
	defer api.Close()
	calls := map[string]string{
		"configuration/backends/b/servers":           "could reload",
		"storage/maps":                               "could reload",
		"runtime/maps/hosts/entries?force_sync=true": "could reload",
	}
	if dataplaneapi.CanValidate() {
		calls["runtime/backends/b/servers"] = "breaks the specification"
	}
	for path, want := range calls {
		before := len(api.Violations())
		response, err := http.Post(api.Address()+"/v3/services/haproxy/"+path, "application/json", strings.NewReader(`{"name":"s","port":0}`))
		contractMust(t, err)
		response.Body.Close()
		if got := api.Violations()[before:]; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("POST %s was recorded as %q, want %q", path, got, want)
		}
	}
}
