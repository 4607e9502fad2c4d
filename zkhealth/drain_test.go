package zkhealth

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

func TestDrainTargetsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		" Agent7.Example.COM.\r\n": "agent7.example.com", "\ufeffshop_web.0A-1": "shop_web.0a-1", "[0:0::1]": "::1", "::ffff:127.0.0.2": "127.0.0.2",
		"": "", "..": "", "/shop/web": "", "a/../b": "", "agent:5051": "", "two words": "", strings.Repeat("a", 513): "",
	} {
		if got, err := ParseDrainTarget(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%.30q gives %q, %v", text, got, err)
		}
	}
}

// Every later version must read this node as this one does.
func TestDrainFormat1(t *testing.T) {
	const stored = `{"format":1,"target":"a","reason":"disk","since":"2026-01-02T03:04:05Z","until":"2026-01-02T04:04:05Z","force":true}`
	since := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := app.Drains{"a": {Target: "a", Reason: "disk", Since: since, Until: since.Add(time.Hour), Force: true}}
	for other, complaint := range map[string]string{`{"format":2,"target":["b"]}`: "upgrade", `{"target":"b"}`: "not a drain", "b": "not a drain", stored: "not a drain"} {
		got, err := readDrains([]Node{{Name: "a", Data: []byte(stored)}, {Name: "b", Data: []byte(other)}})
		if !reflect.DeepEqual(got, want) || !strings.Contains(fmt.Sprint(err), complaint) {
			t.Errorf("beside %s: got %v, %v", other, got, err)
		}
	}
}

// targets lists the drains that a monitor has, and ends in "?" if they are stale.
func targets(m *Monitor) string {
	known := m.Drains()
	text := strings.Join(slices.Sorted(maps.Keys(known.Drains)), " ")
	if known.IsStale {
		return text + "?"
	}
	return text
}

func TestMonitorFollowsDrains(t *testing.T) {
	t.Parallel()
	ensemble := Ensemble{Hosts: []string{newFakeServer(t).host}}
	conn := ensemble.Connect()
	defer conn.Close()
	store := func(d app.Drain) {
		t.Helper()
		if err := conn.Drain(t.Context(), d); err != nil {
			t.Fatal(err)
		}
	}
	store(app.Drain{Target: "T0"})
	m, announced := run(t, Config{Ensemble: ensemble})
	m.Settle(t.Context())
	if got := targets(m); got != "t0" {
		t.Errorf("once settled, the drains are %s", got)
	}
	awaitAnnounced := func(want string) {
		t.Helper()
		var got string
		await(t, want, func() string {
			if announced("") {
				got = targets(m)
			}
			return got
		})
	}
	store(app.Drain{Target: "y", Until: time.Now().Add(time.Hour)})
	awaitAnnounced("t0 y")
	store(app.Drain{Target: "y", Until: time.Now().Add(300 * time.Millisecond)})
	await(t, "1", func() int { return len(m.Status().Drains) })
	if err := conn.Undrain(t.Context(), "t0"); err != nil {
		t.Fatal(err)
	}
	awaitAnnounced("y")

	store(app.Drain{Target: "z"})
	if err := conn.Undrain(t.Context(), "y"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the expired drain is still stored: %v", err)
	}
}

func TestDrainsOutlastAFailedRead(t *testing.T) {
	m, down := newMonitor(t, "127.0.0.2:2"), errors.New("down")
	if got := targets(m); got != "?" {
		t.Errorf("before any read, the drains are %q", got)
	}
	expect := func(nodes []Node, err error, want, complaint string) {
		t.Helper()
		m.recordDrains(nodes, err, func(string) {})
		got, said := targets(m), m.Status().DrainError
		if got != want || !strings.Contains(said, complaint) || complaint == "" && said != "" {
			t.Errorf("got %s and %q, want %s and %q", got, said, want, complaint)
		}
	}
	expect(nil, down, "?", "cannot be read")
	expect([]Node{{Name: "x", Data: []byte(`{"format":1,"target":"x"}`)}}, nil, "x", "")
	expect(nil, down, "x?", "last known")
	expect(nil, nil, "", "")
}
