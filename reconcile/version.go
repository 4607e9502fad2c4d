package reconcile

import (
	"regexp"
	"slices"
	"strconv"
)

// Version is the major, minor and patch number of HAProxy or of its Data Plane API.
type Version [3]int

var versionPattern = regexp.MustCompile(`^\s*[vV]?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,4}))?\b`)

// ParseVersion reads the start of a text such as "3.2.1-1~bpo12". It returns zero if that is no version.
func ParseVersion(text string) (v Version) {
	if match := versionPattern.FindStringSubmatch(text); match != nil {
		for i := range v {
			v[i], _ = strconv.Atoi(match[i+1])
		}
	}
	return v
}

// AtLeast takes up to three numbers, as in AtLeast(2, 6).
func (v Version) AtLeast(oldest ...int) bool { return slices.Compare(v[:], oldest) >= 0 }

// CrashesWithLeastConn reports whether this HAProxy can crash once a server has been added to a
// leastconn backend. 3.3.10 counts as mended because it came out with 3.2.19, and fixes reach newer lines first.
func (v Version) CrashesWithLeastConn() bool {
	return v.AtLeast(3, 2, 6) && !v.AtLeast(3, 2, 19) || v.AtLeast(3, 3) && !v.AtLeast(3, 3, 10)
}

// LeastConnUpgrade is the remedy for [Version.CrashesWithLeastConn].
const LeastConnUpgrade = "upgrade HAProxy to 3.2.19, to 3.3.10, or to a later release of either"
