package bamboo

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/marathon"
	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

func TestAppsAreRoutedAsByTheTemplate(t *testing.T) {
	for _, version := range []mt.Version{mt.Version0_7, mt.Version1_4, mt.Version1_11} {
		t.Run(string(version), func(t *testing.T) {
			labelled := web("/labelled", "HAPROXY_GROUP", "external", "HAPROXY_0_VHOST", "labelled.test")
			labelled.Labels = labelled.Env
			f := newFixture(t, version, marathon.Options{}, labelled, mt.App{ID: "/worker"},
				web("/group/plain"), web("/old"), web("/new"), web("/odd", "BAMBOO_TCP_PORT", "10020"), web("/part"),
				web("/tcp", "BAMBOO_TCP_PORT", " 10000 "), web("/typo", "BAMBOO_TCP_PORT", "80 ssl"))
			f.tree.store("/old", "hdr(host) -i old.test")
			f.tree.store("/new", `{"version":"2","config":{"Acl":"path_beg /n"}}`)
			f.tree.store("/odd", "hdr(x-key) hunter2")
			f.tree.store("/part", "hdr_sub(host) .part.test")
			f.tree.store("/gone", "path_beg /")
			overlaps := strings.Repeat(" !rule-overlap", 3) // With each of the first three apps.
			await(t, "/group/plain: */group/plain; /labelled: */labelled; /new: */n; /odd: port 10020 !rule-untranslatable; /old: old.test/"+overlaps+"; "+
				"/part: *.part.test/ !rule-narrowed"+overlaps+"; /tcp: */tcp port 10000; /typo: */typo !bad-tcp-port; /worker:", f.summary)
			if described := fmt.Sprint(f.app("/odd")); strings.Contains(described, "hunter2") {
				t.Errorf("a header's value is shown: %s", described)
			}
		})
	}
}

func TestServicesFollowTheFirstWebCheck(t *testing.T) {
	for want, checks := range map[string][]mt.HealthCheck{
		"http-leastconn tls=false <nil>; tcp-roundrobin tls=false <nil>": {{Protocol: "TCP"}, {Protocol: "MESOS_HTTPS", Path: "/m"}},
		"http-leastconn-httpchk/a tls=false &{5s 4 0 0 false}; tcp-roundrobin tls=false &{5s 4 0 0 false}": {
			{Protocol: "TCP"}, {Path: "/a", Interval: 5 * time.Second}, {Protocol: "HTTPS", Path: "/b"},
		},
		"http-leastconn-httpchk/b tls=true &{5s 4 0 31001 true}; tcp-roundrobin tls=false &{5s 4 0 31001 false}": {
			{Protocol: "HTTPS", Path: "/b", PortIndex: 1, Interval: 5 * time.Second},
		},
	} {
		app := web("/a", "BAMBOO_TCP_PORT", "10000")
		app.HealthChecks = checks
		var got, names []string
		for _, s := range newFixture(t, mt.Version1_4, marathon.Options{}, app).app("/a").Services {
			got = append(got, fmt.Sprintf("%s%s tls=%t %v", s.Profile, s.CheckPath, s.TLSToTasks, s.Tasks[0].Check))
			names = append(names, s.Name+" "+s.Tasks[0].Addr.String())
		}
		if strings.Join(got, "; ") != want || fmt.Sprint(names) != "[a_10000 127.0.0.2:31000 a_0 127.0.0.2:31000]" {
			t.Errorf("the services %v are %q, want %q", names, got, want)
		}
	}
}

func TestOnlyPortsThatBambooReachesAreServed(t *testing.T) {
	task := mt.Task{Host: "127.0.0.2", IP: "127.0.0.3"}
	mapped := mt.Task{Host: "127.0.0.2", IP: "127.0.0.3", Ports: []int{31000}}
	inside, outside := mt.Port{Service: 10000, Container: 80}, mt.Port{Service: 10001, Container: 81, OnHost: true}
	f := newFixture(t, mt.Version1_4, marathon.Options{},
		mt.App{ID: "/discovered", Network: mt.IPPerTask, Ports: []mt.Port{inside}, Tasks: []mt.Task{task}},
		mt.App{ID: "/hidden", Network: mt.Container, Ports: []mt.Port{inside}, Tasks: []mt.Task{task}},
		mt.App{ID: "/mapped", Network: mt.Container, Ports: []mt.Port{inside, outside}, Tasks: []mt.Task{mapped}},
		mt.App{ID: "/pod", Pod: true, Ports: []mt.Port{{}}, Tasks: []mt.Task{mapped}},
		mt.App{ID: "/udp", Ports: []mt.Port{{Service: 10002, UDP: true}}, Tasks: []mt.Task{mapped}})
	await(t, "/discovered: */discovered; /hidden:; /mapped: */mapped; /pod:; /udp:", f.summary)
	for id, want := range map[string]string{"/discovered": "127.0.0.3:80", "/mapped": "127.0.0.2:31000"} {
		if got := f.app(id).Services[0].Tasks[0].Addr.String(); got != want {
			t.Errorf("%s is reached at %s, want %s", id, got, want)
		}
	}
}

func TestGroupsNarrow(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{Groups: []string{"edge"}},
		web("/in", "HAPROXY_GROUP", "edge"), web("/none"), web("/port", "HAPROXY_GROUP", "edge", "HAPROXY_0_GROUP", "other"))
	await(t, "/in: */in; /none:; /port:", f.summary)
}

func TestAChangedRuleAsksForItsAppAlone(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{}, web("/a"), web("/b"))
	await(t, "/a: */a; /b: */b", f.summary)
	l := f.listen()
	f.tree.store("/nobody", "path_beg /x")
	f.tree.store("/b", "path_beg /c")
	await(t, "[* /b]", l.heard)
	await(t, "/a: */a; /b: */c", f.summary)
	f.tree.change(func() { delete(f.tree.nodes, root+"/%2Fb") })
	await(t, "[* /b /b]", l.heard)
	await(t, "/a: */a; /b: */b", f.summary)
}

func TestUnreadableRulesAreDoubt(t *testing.T) {
	for name, fail := range map[string]func(*memoryTree){
		"outage":    func(m *memoryTree) { m.failure = errors.New("no session") },
		"lost path": func(m *memoryTree) { clear(m.nodes) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, mt.Version0_7, marathon.Options{}, web("/a"), web("/b"))
			f.tree.store("/a", "hdr(host) a.test")
			await(t, "/a: a.test/; /b: */b", f.summary)
			l := f.listen()
			f.tree.change(func() { fail(f.tree) })
			await(t, "[* *]", l.heard)

			f.cluster.Hide("/b")
			await(t, "/a: a.test/ !rules-unreadable", f.summary)
			f.cluster.Hide()
			f.cluster.Put(web("/new"))
			await(t, "/a: a.test/ !rules-unreadable; /b: */b; /new: !rules-unreadable", f.summary)

			f.tree.change(func() { f.tree.failure, f.tree.nodes[root+"/%2Fa"] = nil, "hdr(host) a.test" })
			await(t, "[* * *]", l.heard)
			await(t, "/a: a.test/; /b: */b; /new: */new", f.summary)
		})
	}
}

func TestWithNoRulesEveryReadFails(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{}, web("/a"))
	f.tree.failure = errors.New("no session")
	await(t, "reading Bamboo's rules: no session", f.summary)
	if _, err := f.App(t.Context(), "/a"); !errors.Is(err, f.tree.failure) {
		t.Errorf("reading one app: %v", err)
	}
	f.tree.change(func() { f.tree.failure = nil })
	await(t, "/a: */a", f.summary)
}

func TestRulesLostBeforeTheFirstListFailIt(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{}, web("/a"))
	f.cluster.SetFault(mt.Overloaded)
	if _, err := f.Apps(t.Context()); err == nil {
		t.Fatal("an overloaded Marathon was read")
	}
	f.tree.change(func() { f.tree.failure = errors.New("no session") })
	await(t, "reading Bamboo's rules: no session", f.summary)
	f.cluster.SetFault(mt.NoFault)
	if got := f.summary(); got != "reading Bamboo's rules: no session" {
		t.Errorf("the default route would be lost: %s", got)
	}
}

func TestAnAppWhosePortsCannotBeReadIsNotTakenForAWorker(t *testing.T) {
	f := newFixture(t, mt.Version1_4, marathon.Options{}, web("/a"))
	f.cluster.Corrupt("/a", `{"id": "/a", "labels": {}, "ports": "many", "tasks": []}`)
	if app := f.app("/a"); !app.Unreadable {
		t.Errorf("its servers would be removed: %+v", app)
	}
}

func TestAPathThatNeverExistedExposesNothing(t *testing.T) {
	f := newFixture(t, mt.Version0_7, marathon.Options{}, web("/a"))
	clear(f.tree.nodes)
	if list, err := f.Apps(t.Context()); !errors.Is(err, errNoPath) {
		t.Fatalf("got %v and %v", list, err)
	}
	f.tree.mu.Lock()
	f.tree.nodes[root] = "" // No watch tells of this.
	f.tree.mu.Unlock()
	await(t, "/a: */a", f.summary)
}

func TestOldTaskKeepsItsTLS(t *testing.T) {
	own := web("/a")
	own.HealthChecks = []mt.HealthCheck{{Protocol: "HTTPS", Path: "/old"}}
	f := newFixture(t, mt.Version1_11, marathon.Options{}, own)
	f.cluster.Update("/a", func(a *mt.App) { a.HealthChecks = []mt.HealthCheck{{Path: "/new"}} })
	service := f.app("/a").Services[0]
	if old := service.Tasks[0]; service.TLSToTasks || *old.Settings != (app.TaskSettings{CheckPath: "/old", TLSToTasks: true}) || !old.Check.TLS {
		t.Errorf("the service has TLS %t, and the old task %+v and %+v", service.TLSToTasks, old.Settings, old.Check)
	}
	if path := f.known["/a"].outline.CheckPath; path != "/new" {
		t.Errorf("Bamboo's API would show the check path %q", path)
	}
}

func TestFailingListsLeaveNothingBehind(t *testing.T) {
	f := newFixture(t, mt.Version1_11, marathon.Options{}, web("/stays"), web("/zz"))
	await(t, "/stays: */stays; /zz: */zz", f.summary)
	f.cluster.Corrupt("/zz", "{")
	for i := range 20 {
		id := fmt.Sprint("/brief", i)
		f.cluster.Put(web(id))
		if _, err := f.Apps(t.Context()); err == nil {
			t.Fatal("the list did not fail")
		}
		f.cluster.Delete(id)
	}
	if len(f.known) > 3 || f.known["/stays"].read == 0 {
		t.Errorf("it knows %d apps, want the two that were listed and the last one met", len(f.known))
	}
}
