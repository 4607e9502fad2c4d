package zkhealth

// Verdict says whether an ensemble has a quorum.
type Verdict string

// The verdicts. Unknown means that too few members answered to tell.
const (
	Yes     Verdict = "yes"
	No      Verdict = "no"
	Unknown Verdict = "unknown"
)

// Quorum judges one round of probes of an ensemble's members.
//
// It is [Yes] if any member leads, follows or observes, which members do only as part of a quorum.
// It is [No] if so many say that they are outside one that the rest are no majority. A standalone
// server is a quorum only if it is the sole member.
func Quorum(members []Member) Verdict {
	outside := 0
	for _, member := range members {
		switch {
		case member.State.Serving() && (member.State != Standalone || len(members) == 1):
			return Yes
		case member.State.Alive():
			outside++
		}
	}
	if outside > 0 && len(members)-outside <= len(members)/2 {
		return No
	}
	return Unknown
}

// rounds is how many probes in a row it takes to change a verdict or fail a server. An ordinary
// election looks like a lost quorum for about a second.
const rounds = 3

// debounced is a verdict that withstands brief disagreement. It is empty until the first round.
type debounced struct {
	verdict Verdict
	dissent int
}

func (d *debounced) observe(round Verdict) {
	// Any mix of other verdicts counts, so that flapping between No and Unknown cannot keep a Yes.
	d.dissent++
	if d.verdict == "" || round == d.verdict || d.dissent == rounds {
		d.verdict, d.dissent = round, 0
	}
}
