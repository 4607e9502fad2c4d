package haproxy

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

// HashesWholeID reports whether "balance source" may place a server by all bits of its id, so that a
// replacement would get other clients. Other releases ignore the bits of the [OptionsNumber].
func (v Version) HashesWholeID() bool { return v.AtLeast(3, 0) && !v.AtLeast(3, 2, 10) }

// CutsQuietStreams reports whether the client's timeout ends a quiet HTTP/2 stream, with no rule to raise it.
func (v Version) CutsQuietStreams() bool { return v.AtLeast(2, 7) && !v.AtLeast(2, 9) }

// DeletesServersInUse reports whether HAProxy deletes a server that a request has failed to connect to, while
// that waits for its next try. The request then uses freed memory. The same releases mended this and the state dump.
func (v Version) DeletesServersInUse() bool { return v.HasUnsafeStateDump() }

// HAProxy pauses a long list of servers whenever its buffer is full. The methods below say which lists
// crash it if servers are deleted during such a pause. A release counts as mended only if a changelog
// shows the fix in it, or in an older line before it came out.

// HasUnsafeStateDump is about "show servers state". On 3.4, deleting a backend is unsafe too.
func (v Version) HasUnsafeStateDump() bool {
	return !v.AtLeast(3, 2, 22) || v.AtLeast(3, 3) && !v.AtLeast(3, 4, 3)
}

// HasUnsafeStatistics is about "show stat" and the statistics page, which keep the server that they
// have reached, but not the next one. Even a list of backends alone can pause at a server.
func (v Version) HasUnsafeStatistics() bool { return !v.AtLeast(2, 8) }

// HasUnsafeExporter is about the servers in the Prometheus exporter.
func (v Version) HasUnsafeExporter() bool {
	return slices.ContainsFunc(UnsafeExporters(), func(r Releases) bool { return v.AtLeast(r.First[:]...) && !v.AtLeast(r.Mended[:]...) })
}

// Releases are those from First up to, but not including, Mended.
type Releases struct{ First, Mended Version }

// UnsafeExporters lists the releases for [Version.HasUnsafeExporter]. The fix that 2.6.17 got is not
// enough without one that only 2.8 has, and 3.2 dropped that one again.
func UnsafeExporters() []Releases {
	return []Releases{
		{Version{2, 6, 0}, Version{2, 8, 8}},
		{Version{2, 9, 0}, Version{3, 0, 0}},
		{Version{3, 2, 0}, Version{3, 2, 11}},
		{Version{3, 3, 0}, Version{3, 3, 10}},
	}
}
