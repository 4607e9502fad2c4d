package marathontest

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
)

// The ports that agents offer lie below those that Linux picks for outgoing connections.
const (
	firstPort = 20000
	portCount = 12000
	// recentPrograms is how many ended programs' ports are kept for use again.
	recentPrograms = 8
)

// agents hands out addresses.
type agents struct {
	addrs []netip.Addr
	next  int
	// running holds the programs that have ports, and ended the last that gave theirs back.
	running, ended []*program
}

// place chooses a program's agent and its n ports. Half the time it takes those of a program that has
// just ended, the app's own if there is one, as a load balancer must cope with both.
func (a *agents) place(p *program, n int, random *rand.Rand) {
	reuse, first := random.IntN(2) == 0, random.IntN(len(a.addrs))
	chosen := -1
	for i, old := range a.ended {
		if reuse && a.fits(p, old.agent) && (chosen < 0 || old.app == p.app || a.ended[chosen].app != p.app) {
			chosen = i
		}
	}
	if chosen >= 0 {
		old := a.ended[chosen]
		a.ended = slices.Delete(a.ended, chosen, chosen+1)
		p.agent, p.addrs = old.agent, slices.Clone(old.addrs[:min(n, len(old.addrs))])
	} else {
		// If no agent fits, the program fails to listen on the last, and is relaunched.
		for i := range a.addrs {
			if p.agent = a.addrs[(first+i)%len(a.addrs)]; a.fits(p, p.agent) {
				break
			}
		}
	}
	for len(p.addrs) < n {
		p.addrs = append(p.addrs, a.freePort(p.agent))
	}
	a.running = append(a.running, p)
}

// fits reports whether the ports that a program's checks name by number are free on an agent.
func (a *agents) fits(p *program, agent netip.Addr) bool {
	return !slices.ContainsFunc(a.running, func(other *program) bool {
		return other.agent == agent && slices.ContainsFunc(other.fixedPorts, func(port int) bool { return slices.Contains(p.fixedPorts, port) })
	})
}

func (a *agents) freePort(agent netip.Addr) netip.AddrPort {
	for range portCount {
		addr := netip.AddrPortFrom(agent, uint16(firstPort+a.next%portCount))
		a.next++
		if listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr)); err == nil {
			_ = listener.Close()
			return addr
		}
	}
	panic("marathontest: no port is free on " + agent.String())
}

func (a *agents) release(p *program) {
	a.running = slices.DeleteFunc(a.running, func(other *program) bool { return other == p })
	a.ended = append(a.ended[max(0, len(a.ended)+1-recentPrograms):], p)
}
