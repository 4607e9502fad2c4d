package reconcile

import (
	"fmt"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
)

// SparePrefix begins the name of every spare backend.
const SparePrefix = "spare."

// SpareName names a profile's nth spare backend. No service can have such a name.
func SpareName(p app.Profile, n int) string {
	return fmt.Sprintf("%s%s.%04d", SparePrefix, p, n)
}

// spareProfile returns the profile of a spare backend, or false for any other backend.
func spareProfile(backend string) (app.Profile, bool) {
	rest, hasPrefix := strings.CutPrefix(backend, SparePrefix)
	name, number, _ := strings.Cut(rest, ".")
	profile := app.ParseProfile(name)
	return profile, hasPrefix && profile != app.Profile{} && number != "" && strings.Trim(number, "0123456789") == ""
}

func isSpare(backend string) bool {
	_, found := spareProfile(backend)
	return found
}
