package tasks

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile"
)

// checkCopy is HAProxy's copy of a health check. The zero value checks nothing.
type checkCopy struct {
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

func (d *definition) copyCheck(choice labels.CheckChoice, mode reconcile.Mode, throughAgent bool) checkCopy {
	c := cmp.Or(d.CheckFor(choice.Own), d.CheckFor(choice.Fallback))
	if choice.FirstWeb {
		c, choice.Target = d.FirstWebCheck()
	}
	if c == nil || choice.Unchecked {
		return checkCopy{}
	}
	m := checkCopy{target: choice.Target, check: &reconcile.Check{Interval: c.Interval(), Fall: c.FailuresAllowed() + 1}}
	direct := d.IsDirect(choice.Own, throughAgent)
	switch {
	case m.target != workload.NoPort || c.Port == 0:
	case d.Network == workload.HostNetwork, !strings.HasPrefix(c.Protocol, "MESOS_") && (direct || d.Network == workload.BridgeNetwork):
		m.check.Port = c.Port
	default:
		// The number is one inside the container, which HAProxy can reach only if it is mapped.
		m.target = slices.IndexFunc(d.Ports, func(p workload.Port) bool { return p.Inside == c.Port })
		if m.target < 0 {
			return checkCopy{}
		}
	}
	isSamePort := c.Port == 0 && c.PortIndex == choice.Target
	if choice.Target == workload.NoPort {
		isSamePort = c.Port != 0 || c.PortIndex == choice.Own
	}
	if m.target == choice.Own {
		m.target = workload.NoPort
	}
	if m.target != workload.NoPort && d.IsDirect(m.target, throughAgent) != direct {
		return checkCopy{} // HAProxy checks the address that it sends traffic to.
	}
	if mode == reconcile.HTTP && c.SpeaksHTTP() && !choice.ConnectOnly {
		path := "/" + strings.TrimPrefix(c.Path, "/")
		m.pathErr = reconcile.CheckText(path)
		if m.pathErr == nil {
			m.path, m.check.TLS = path, strings.HasSuffix(c.Protocol, "HTTPS")
		}
	}
	m.isWhole = len(d.Checks) == 1 && isSamePort && c.SpeaksHTTP() == (m.path != "")
	return m
}

// of returns the check of one task. Tasks share it where they can.
func (m checkCopy) of(t *workload.Task, d *definition, throughAgent bool) *reconcile.Check {
	if m.check == nil || m.target == workload.NoPort {
		return m.check
	}
	check := *m.check
	check.Port = d.PortNumber(t, m.target, throughAgent)
	if check.Port == 0 {
		return nil
	}
	return &check
}
