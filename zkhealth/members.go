package zkhealth

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Probe asks all members for their state at once, and returns the answers in the order of Hosts. A
// name gives a member for each of its addresses, and an address that several hosts lead to gives one.
// It waits until ctx ends, or for two seconds if ctx has no deadline.
func (e Ensemble) Probe(ctx context.Context) []Member {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, probeTimeout)
		defer cancel()
	}
	byHost := inParallel(e.Hosts, func(host string) []Member { return e.probeHost(ctx, host) })

	var members []Member
	seen := map[netip.AddrPort]bool{}
	for _, member := range slices.Concat(byHost...) {
		if !member.tried.IsValid() || !seen[member.tried] {
			members = append(members, member)
		}
		seen[member.tried] = true
	}
	return members
}

func inParallel[In, Out any](inputs []In, do func(In) Out) []Out {
	outputs := make([]Out, len(inputs))
	var calls sync.WaitGroup
	for i, input := range inputs {
		calls.Go(func() { outputs[i] = do(input) })
	}
	calls.Wait()
	return outputs
}

// probeHost returns the members behind one host:port. They are all of one family of addresses, so
// that a member with both an IPv4 and an IPv6 address counts once.
func (e Ensemble) probeHost(ctx context.Context, host string) []Member {
	found, err := e.resolve(ctx, host)
	if err != nil {
		state, detail := diagnose(ctx, err)
		return []Member{{Host: host, State: state, Detail: detail}}
	}
	probeAll := func(ctx context.Context, addrs []netip.AddrPort) []Member {
		return inParallel(addrs, func(addr netip.AddrPort) Member { return e.probeAddress(ctx, host, addr) })
	}
	var members, overIPv6 []Member
	tryFamilies(ctx, func(ctx context.Context) bool {
		members = probeAll(ctx, found.v4)
		return furthest(members) == answered
	}, func(ctx context.Context) {
		overIPv6 = probeAll(ctx, found.v6)
	})
	if furthest(overIPv6) > furthest(members) {
		members = overIPv6
	}

	if len(members) == 1 {
		return members
	}
	if sole, isSole := e.soleServer(ctx, members); isSole {
		return []Member{sole}
	}
	for i := range members {
		members[i].Host, members[i].Name = members[i].tried.String(), host
	}
	return members
}

// stage is how far a probe got.
type stage int

const (
	notTried stage = iota
	unrouted
	routed
	connected
	answered
)

func furthest(members []Member) stage {
	best := notTried
	for _, member := range members {
		switch {
		case member.State.Alive():
			return answered
		case member.Addr.IsValid():
			best = max(best, connected)
		case member.State != Unreachable:
			best = max(best, routed)
		default:
			best = max(best, unrouted)
		}
	}
	return best
}

// soleServer returns the standalone server behind a name's addresses, if no other server answers
// there. It has no peers, so the other addresses are those of its machine.
func (e Ensemble) soleServer(ctx context.Context, members []Member) (Member, bool) {
	alive := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.State.Alive() })
	if len(alive) == 0 || slices.ContainsFunc(alive, func(m Member) bool { return m.State != Standalone }) {
		return Member{}, false
	}
	for _, other := range alive[1:] {
		if !e.isSameServer(ctx, alive[0], other) {
			return Member{}, false
		}
	}
	return alive[0], true
}

// isSameServer probes a, b and a again. A server does not say who it is, but it counts every request,
// so the three counts rise only if one server has given them all.
func (e Ensemble) isSameServer(ctx context.Context, a, b Member) bool {
	var last uint64
	for _, member := range []Member{a, b, a} {
		count := e.probeAddress(ctx, member.Host, member.tried).received
		if count <= last {
			return false
		}
		last = count
	}
	return true
}

// parseReceived returns the count of requests in a reply to srvr, or 0.
func parseReceived(reply string) (count uint64) {
	_, rest, _ := strings.Cut(reply, "\nReceived: ")
	_, _ = fmt.Sscanf(rest, "%d", &count)
	return count
}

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
