package route

import "strings"

// Certificates are renewed by answering a challenge on each host. One app usually answers for all of them, so
// a route for challenges on any host takes them from every host that has no such route of its own.

const (
	wellKnown = "/.well-known"
	// ChallengePath is where the challenges are.
	ChallengePath = wellKnown + "/acme-challenge/"
)

// IsChallenge reports whether a request's path is that of a challenge, and cannot lead anywhere else.
func IsChallenge(path string) bool {
	return strings.HasPrefix(path, ChallengePath) && !strings.Contains(path, "..") && !strings.Contains(path, "%")
}

// IsForChallenges reports whether a match names their path. One that only happens to take them, as "/" does, does not.
// To keep its own challenges a host need only name the folder above, but to take those of others it must name theirs.
func (m Match) IsForChallenges() bool {
	named := wellKnown
	if m.Kind() == OnAnyHost {
		named = strings.TrimSuffix(ChallengePath, "/")
	}
	return m.IsByHost() && strings.HasPrefix(m.pathKey(), named) && m.SharesPaths(Match{OnEveryHost, ChallengePath})
}
