package doctor

import (
	"slices"
	"testing"

	"github.com/pacer/pacer/reconcile/haproxy"
)

func warningsOf(list checklist) (checks []string) {
	for _, f := range list.findings {
		if f.Status == Warned {
			checks = append(checks, f.Check)
		}
	}
	return checks
}

func TestDoctorJudgesTheStatsPort(t *testing.T) {
	type facts = map[string]string
	own := facts{"format": haproxy.LayoutFormat, "stats-port": "9090"}
	for _, c := range []struct {
		version string
		facts   facts
		want    []string
	}{
		{"3.2.10", facts{}, []string{"metrics"}},
		{"3.2.11", facts{}, nil},
		{"3.2.10", own, nil},
		{"2.6.12-1+deb12u3", facts{}, []string{"metrics", "stats page"}},
		{"2.6.12-1+deb12u3", own, []string{"stats page"}},
		{"2.6.12-1+deb12u3", facts{"format": haproxy.LayoutFormat, "stats-port": "0"}, nil},
	} {
		state := haproxy.State{Process: haproxy.Process{Version: c.version}, Entries: map[haproxy.Key]string{}}
		for name, value := range c.facts {
			state.Entries[haproxy.Key{Table: haproxy.Layout, Name: name}] = value
		}
		var list checklist
		list.checkStatsPort(state)
		if got := warningsOf(list); !slices.Equal(got, c.want) {
			t.Errorf("%s with %v: warned of %q, want %q", c.version, c.facts, got, c.want)
		}
	}
}

func TestDoctorWarnsOfASocketOnAnotherMachine(t *testing.T) {
	for _, c := range []struct {
		version, address string
		isWarned         bool
	}{
		{"3.0.11", "tcp://lb1.test:9999", true},
		{"3.4.7", "tcp://lb1.test:9999", false},
		{"3.0.11", "tcp://[::1]:9999", false},
		{"3.0.11", "tcp://localhost:9999", false},
		{"3.0.11", "unix:///run/haproxy/admin.sock", false},
		{"3.0.11", "http://lb1.test:5555", false},
	} {
		var list checklist
		list.checkDistance(c.version, c.address)
		if isWarned := len(warningsOf(list)) > 0; isWarned != c.isWarned {
			t.Errorf("%s at %s: got %+v", c.version, c.address, list.findings)
		}
	}
}
