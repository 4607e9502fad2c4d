package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// contractProcess takes all the transports through one reload, one crash and two restarts.
func contractProcess(t *testing.T, lb *contractLB, rigs []*contractRig) {
	key := haproxy.Key{Table: haproxy.Hosts, Name: "process.test/"}
	ids := map[*contractRig][]string{}
	expect := func(when string, isNew bool) {
		t.Helper()
		for _, r := range rigs {
			r.t = t
			id := r.read(haproxy.Query{}).Process.ID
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

	var old []haproxy.Session
	for _, r := range rigs {
		session := r.connect()
		defer session.Close()
		_, err := session.Read(t.Context(), haproxy.Query{})
		contractMust(t, err)
		old = append(old, session)
	}
	contractMust(t, lb.Reload())
	expect("after a reload", true)
	for i, r := range rigs {
		if _, err := old[i].Read(t.Context(), haproxy.Query{}); err == nil {
			t.Errorf("%s: a session outlived a reload", r.name)
		}
		r.twice(contractEntry(haproxy.AddEntry, key, "value"))
		r.twice(contractEntry(haproxy.DeleteEntry, key, ""))
	}
	expect("after some changes", false)

	contractMust(t, lb.Crash())
	gone := &haproxy.ServerSpec{Name: "gone"}
	for _, r := range rigs {
		session, err := r.target.Connect(t.Context())
		if err != nil {
			continue
		}
		defer session.Close()
		for _, query := range []haproxy.Query{{}, {All: true}, {Servers: []string{contractHTTP}}, {Entries: []haproxy.Key{key}}} {
			if _, err := session.Read(t.Context(), query); err == nil {
				t.Errorf("%s: %+v was read from a dead HAProxy", r.name, query)
			}
		}
		deletions := []haproxy.Command{contractCommand(haproxy.DeleteServer, contractHTTP, gone), contractEntry(haproxy.DeleteEntry, key, "")}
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
