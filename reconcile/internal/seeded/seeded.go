// Package seeded makes a package's property tests draw the same values in each run.
package seeded

import (
	"errors"
	"flag"
	"testing"
)

// Main is the body of a TestMain. -rapid.seed=0 draws a new seed.
func Main(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "20"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}
