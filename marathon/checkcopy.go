package marathon

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

// mirror is HAProxy's copy of a health check. The zero value checks nothing.
type mirror struct {
	check *reconcile.Check
	// path is empty for a TCP connect.
	path string
	// target is the position of the port to check, if that differs from task to task.
	target int
	// isWhole is set if it asks all that Marathon asks of a task, at the same port.
	isWhole bool
	// pathErr says why an HTTP check had to become a TCP connect.
	pathErr error
}

func (d *taskDefinition) mirror(choice checkChoice, mode reconcile.Mode, throughAgent bool) mirror {
	c := cmp.Or(d.checkFor(choice.own), d.checkFor(choice.lender))
	if choice.firstWeb {
		c, choice.target = d.firstWebCheck()
	}
	if c == nil || choice.unchecked {
		return mirror{}
	}
	m := mirror{target: choice.target, check: &reconcile.Check{Interval: c.interval(), Fall: c.failuresAllowed() + 1}}
	direct := d.direct(choice.own, throughAgent)
	switch {
	case m.target != noPort || c.Port == 0:
	case d.network == hostNetwork, !strings.HasPrefix(c.Protocol, "MESOS_") && (direct || d.network == bridgeNetwork):
		m.check.Port = c.Port
	default:
		// The number is one inside the container, which HAProxy can reach only if it is mapped.
		if m.target = slices.IndexFunc(d.ports, func(p port) bool { return p.inside == c.Port }); m.target < 0 {
			return mirror{}
		}
	}
	isSamePort := c.Port != 0 && choice.target == noPort || c.Port == 0 && c.PortIndex == choice.checked()
	if m.target == choice.own {
		m.target = noPort
	}
	if m.target != noPort && d.direct(m.target, throughAgent) != direct {
		return mirror{} // HAProxy checks the address that it sends traffic to.
	}
	if mode == reconcile.HTTP && c.speaksHTTP() && !choice.connectOnly {
		path := "/" + strings.TrimPrefix(c.Path, "/")
		if m.pathErr = reconcile.CheckText(path); m.pathErr == nil {
			m.path, m.check.TLS = path, strings.HasSuffix(c.Protocol, "HTTPS")
		}
	}
	m.isWhole = len(d.checks) == 1 && isSamePort && c.speaksHTTP() == (m.path != "")
	return m
}

// of returns the check of one task. Tasks share it where they can.
func (m mirror) of(t *task, d *taskDefinition, throughAgent bool) *reconcile.Check {
	if m.check == nil || m.target == noPort {
		return m.check
	}
	check := *m.check
	if check.Port = d.portNumber(t, m.target, throughAgent); check.Port == 0 {
		return nil
	}
	return &check
}
