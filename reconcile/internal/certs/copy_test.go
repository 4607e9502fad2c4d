package certs

import (
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/internal/certs/certstest"
)

func TestACopyGetsTheLinesThatItsFileWould(t *testing.T) {
	names, past := []string{"a.x.test", "b.x.test", "*.x.test", "a.y.test"}, time.Now().Add(-time.Hour)
	files := tree{}
	for file, o := range map[string]options{
		"all.pem": {Names: names}, "old.pem": {Names: names[1:], NotAfter: past}, "wild.pem": {Names: names[2:3]}, "rsa.pem": {Names: names[:1], RSABits: 1024},
	} {
		chain, key := certstest.New(t, o)
		files[file] = chain + key
	}
	pairs := read(t, write(t, files)).Pairs
	askings := rapid.MapOf(rapid.SampledFrom(names), rapid.SampledFrom([]string{"one", "two", ""}))
	rapid.Check(t, func(t *rapid.T) {
		choice := Choose(rapid.SliceOfNDistinct(rapid.SampledFrom(pairs), 1, 3, rapid.ID).Draw(t, "pairs"))
		before, after := askings.Draw(t, "before"), askings.Draw(t, "after")
		for pair, lines := range choice.Lines(before, nil) {
			if len(lines) == 0 {
				continue
			}
			var filters [][]string
			for _, line := range lines {
				filters = append(filters, line.Filter)
			}
			use, isMade := UseOfCopy(UseName(lines[0].Name), pair.PEM, filters, time.Now())
			if !isMade {
				t.Fatalf("%s has no use", pair.File)
			}
			got, want := choice.With([]Use{use}).Lines(after, nil)[use.Pair], choice.Lines(after, nil)[pair]
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("the copy of %s gets %v, want %v", pair.File, got, want)
			}
		}
	})
}
