package dataplane

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }

func TestReleases(t *testing.T) {
	type can struct{ options, certificates, weights bool }
	for text, want := range map[string]can{
		" 1a2b3c4":            {},
		"v2.9.27 1a2b3c4":     {},
		"v3.0.17 1a2b3c4":     {},
		"v3.0.18 1a2b3c4":     {options: true},
		"v3.1.13 1a2b3c4":     {},
		"v3.1.14 1a2b3c4.dev": {options: true},
		"v3.2.0-ee1 1a2b3c4":  {options: true, certificates: true},
		"v3.3.0 1a2b3c4":      {options: true, certificates: true},
		"v3.3.1 1a2b3c4":      {true, true, true},
		"v3.10.0 1a2b3c4":     {true, true, true},
	} {
		r := release{Version: haproxy.ParseVersion(text)}
		if got := (can{r.passesAllOptions(), r.hasCertificates(), r.hasWeights()}); got != want {
			t.Errorf("%q can %+v, want %+v", text, got, want)
		}
	}
}

func TestBadAddressKeepsItsSecret(t *testing.T) {
	for _, address := range []string{
		"http://user:s3cret/x@lb:5555", "http://user:1/s3cret@lb:5555", "http://user:1#s3cret@lb", "http://user:1?s3cret@lb",
		"http://user:s3cret%@lb", "ftp://user:s3cret@lb", "user:s3cret@lb:5555", "http://user:s3cret@", "http://:s3cret@lb",
	} {
		if _, err := New(Config{URL: address}); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want an error without the password", address, err)
		}
	}
}

// TestProcessIdentity looks twice at one pid, with any delays and any phase of the uptime's seconds.
func TestProcessIdentity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := func(label string, least, most time.Duration) time.Duration {
			return time.Duration(rapid.Int64Range(int64(least), int64(most)).Draw(t, label))
		}
		look := func(started, at time.Time, requests int64) sighting {
			return sighting{
				sent: at.Add(-span("request", 0, 100*time.Millisecond)), received: at.Add(span("reply", 0, 100*time.Millisecond)),
				pid: 8, uptime: at.Sub(started).Truncate(time.Second), requests: requests,
			}
		}
		started := time.Unix(0, 0)
		age := span("age", 0, time.Hour)
		first := look(started, started.Add(age), 100)
		gap := span("gap", 100*time.Millisecond, time.Hour)
		then := first.received.Add(gap)
		if !first.sameProcess(look(started, then, 101)) {
			t.Error("one process was taken for two")
		}
		restarted := first.received.Add(span("restart", 0, gap))
		if first.sameProcess(look(restarted, then, 100)) {
			t.Error("a restart went unnoticed, although the count of requests did not rise")
		}
		if age >= 2*time.Second && first.sameProcess(look(restarted, then, 101)) {
			t.Error("the restart of a process two seconds old went unnoticed")
		}
	})
}

func FuzzAddress(f *testing.F) {
	f.Add("https://user:secret@lb:5555/api/v3/")
	f.Fuzz(func(t *testing.T, address string) {
		target, err := New(Config{URL: address})
		if err == nil && strings.Contains(target.String(), "@") {
			t.Errorf("%q keeps its credentials as %q", address, target)
		}
	})
}
