package zkhealth

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

func TestTargetsAsPeopleTypeThem(t *testing.T) {
	for kind, texts := range map[app.OverrideKind]map[string]string{
		app.DrainOverride: {
			" Agent7.Example.COM.\r\n": "agent7.example.com", "\ufeffshop_web.0A-1": "shop_web.0a-1", "[0:0::1]": "::1", "::ffff:127.0.0.2": "127.0.0.2",
			"": "", "..": "", "/shop/web": "", "a/../b": "", "agent:5051": "", "two words": "", strings.Repeat("a", 513): "",
		},
		app.LabelOverride: {"\ufeff Shop/Web/\r\n": "/shop/web", "/a.b-c": "/a.b-c", "/": "", "/a/../b": "", "/a//b": "", "/a b": "", "/a;b": ""},
		app.BlockOverride: {
			"\ufeff 192.0.2.7\r\n": "192.0.2.7/32", "192.0.2.7/2": "", "192.0.0.0/2": "192.0.0.0/2", "192.0.2.7/24": "192.0.2.0/24", "192.0.2.0/255.255.255.0": "192.0.2.0/24", "[2001:DB8::1]": "2001:db8::1/128",
			"::ffff:192.0.2.0/120": "192.0.2.0/24", "0.0.0.0/0": "", "::/0": "", "192.0.2": "", "example.com": "", "192.0.2.0/33": "",
		},
	} {
		for text, want := range texts {
			if got, err := ParseTarget(kind, text); got != want || (err == nil) != (want != "") {
				t.Errorf("%.30q for a %s gives %q, %v", text, kind, got, err)
			}
		}
	}
}

var (
	since = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	// formatOne has nodes that every later version must read as this one does.
	formatOne = []struct {
		name, data string
		want       app.Override
	}{{
		"a", `{"format":1,"target":"a","reason":"disk","since":"2026-01-02T03:04:05Z","until":"2026-01-02T04:04:05Z","force":true}`,
		app.Override{OverrideKey: app.DrainOverride.Key("a"), Reason: "disk", Since: since, Until: since.Add(time.Hour), Force: true},
	}, {
		"::1", `{"format":1,"target":"::1","since":"2026-01-02T03:04:05Z","keepSessions":true}`,
		app.Override{OverrideKey: app.DrainOverride.Key("::1"), Since: since, KeepSessions: true},
	}, {
		"192.0.2.0%2F24", `{"format":1,"target":"192.0.2.0/24","since":"2026-01-02T03:04:05Z"}`,
		app.Override{OverrideKey: app.BlockOverride.Key("192.0.2.0/24"), Since: since},
	}, {
		"%2Fa", `{"format":1,"target":"/a","since":"2026-01-02T03:04:05Z","labels":[{"target":"/a","label":"PACER_SHARE","since":"2026-01-02T03:04:05Z","value":"5"}]}`,
		app.Override{OverrideKey: app.OverrideKey{Kind: app.LabelOverride, Target: "/a", Label: "PACER_SHARE"}, Value: "5", Since: since},
	}}
)

func TestFormat1(t *testing.T) {
	for _, stored := range formatOne {
		kind, want := stored.want.Kind, app.OverridesOf(stored.want)
		if data, err := encodeNode(kind, stored.want.Target, want); string(data) != stored.data {
			t.Errorf("%s is stored as %s, %v", stored.name, data, err)
		}
		for other, complaint := range map[string]string{`{"format":2,"target":["b"]}`: "upgrade", `{"target":"b"}`: "is not a", "b": "is not a", stored.data: "is not a"} {
			got := readOverrides(kind, []Node{{Name: stored.name, Data: []byte(stored.data)}, {Name: "b", Data: []byte(other)}})
			if !reflect.DeepEqual(got.overrides, want) || !strings.Contains(fmt.Sprint(got.err), complaint) || !slices.Equal(got.garbled, []string{"b"}) {
				t.Errorf("%s beside %s: got %+v", stored.name, other, got)
			}
		}
	}
}

// Whatever is read can be stored again, and is then read the same.
func FuzzOverrideNode(f *testing.F) {
	for _, stored := range formatOne {
		f.Add(stored.name, []byte(stored.data))
	}
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		for _, kind := range app.OverrideKinds() {
			read, err := decodeNode(kind, Node{Name: name, Data: data})
			if err != nil {
				continue
			}
			stored, err := encodeNode(kind, read.Sorted()[0].Target, read)
			if again, _ := decodeNode(kind, Node{Name: name, Data: stored}); err != nil || !again.Equal(read) {
				t.Errorf("%v is read back as %v, %v", read, again, err)
			}
		}
	})
}

// targets lists the drains that a monitor has, and ends in "?" if it is not sure of them.
func targets(m *Monitor) string {
	known := m.Overrides()
	var names []string
	for key := range known.Overrides.Of(app.DrainOverride) {
		names = append(names, key.Target)
	}
	slices.Sort(names)
	if known.Lists[app.DrainOverride] != app.ListCurrent {
		return strings.Join(names, " ") + "?"
	}
	return strings.Join(names, " ")
}

func TestMonitorFollowsDrains(t *testing.T) {
	t.Parallel()
	ensemble := Ensemble{Hosts: []string{newFakeServer(t).host}}
	conn := ensemble.Connect()
	defer conn.Close()
	store := func(target string, until time.Time) {
		t.Helper()
		if err := conn.Put(t.Context(), app.Override{OverrideKey: app.DrainOverride.Key(target), Until: until}); err != nil {
			t.Fatal(err)
		}
	}
	store("t0", time.Time{})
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
	store("y", time.Now().Add(time.Hour))
	awaitAnnounced("t0 y")
	store("y", time.Now().Add(300*time.Millisecond))
	await(t, "1", func() int { return len(m.Status().Drains) })
	if err := conn.Lift(t.Context(), app.DrainOverride, "t0"); err != nil {
		t.Fatal(err)
	}
	awaitAnnounced("y")

	store("z", time.Time{})
	if err := conn.Lift(t.Context(), app.DrainOverride, "y"); !errors.Is(err, fs.ErrNotExist) {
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
		m.recordOverrides(app.DrainOverride, nodes, err, func(string) {})
		got, said := targets(m), m.Status().DrainError
		if got != want || !strings.Contains(said, complaint) || complaint == "" && said != "" {
			t.Errorf("got %s and %q, want %s and %q", got, said, want, complaint)
		}
	}
	expect(nil, down, "?", "cannot be read")
	expect([]Node{{Name: "x", Data: []byte(`{"format":1,"target":"x"}`)}}, nil, "x", "")
	expect(nil, down, "x?", "last known")
	expect([]Node{}, nil, "", "")
	expect(nil, nil, "?", "") // The path itself is gone.
}
