package haproxy

import "testing"

func TestWhichListsOfServersAreUnsafe(t *testing.T) {
	type unsafe struct{ state, statistics, exporter bool }
	for text, want := range map[string]unsafe{
		"2.6.12-1+deb12u3": {true, true, true},
		"2.6.23":           {true, true, true},
		"2.8.7":            {true, false, true},
		"2.8.8":            {true, false, false},
		"2.9.4":            {true, false, true},
		"3.0.11":           {true, false, false},
		"3.2.10":           {true, false, true},
		"3.2.11":           {true, false, false},
		"3.2.21":           {true, false, false},
		"3.2.22":           {},
		"3.3.0":            {true, false, true},
		"3.3.10":           {true, false, false},
		"3.4.2":            {true, false, false},
		"3.4.3":            {},
		"3.5.0":            {},
	} {
		v := ParseVersion(text)
		if got := (unsafe{v.HasUnsafeStateDump(), v.HasUnsafeStatistics(), v.HasUnsafeExporter()}); got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}
