package marathon

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// healthCheck is one of Marathon's health checks.
type healthCheck struct {
	checkTiming
	// Protocol is empty for the default, HTTP.
	Protocol string `json:"protocol"`
	Path     string `json:"path"`
	// Port wins over PortIndex.
	Port      uint16 `json:"port"`
	PortIndex int    `json:"portIndex"`
}

type checkTiming struct {
	GracePeriodSeconds     *uint32 `json:"gracePeriodSeconds"`
	IntervalSeconds        uint32  `json:"intervalSeconds"`
	TimeoutSeconds         uint32  `json:"timeoutSeconds"`
	DelaySeconds           uint32  `json:"delaySeconds"`
	MaxConsecutiveFailures *uint32 `json:"maxConsecutiveFailures"`
}

// Marathon's defaults, and the most that is passed on to HAProxy.
const (
	defaultGrace        = 300
	defaultInterval     = 60
	defaultCheckTimeout = 20
	defaultFailures     = 3
	maxFailures         = 1 << 20
	maxDuration         = 24 * 24 * time.Hour
)

// protocolName returns the check's protocol, even if it is the default.
func (c *healthCheck) protocolName() string { return cmp.Or(c.Protocol, "HTTP") }

// speaksHTTP reports whether the check is an HTTP or HTTPS request, whoever sends it.
func (c *healthCheck) speaksHTTP() bool { return strings.Contains(c.protocolName(), "HTTP") }

// interval returns the time between two checks.
func (c *healthCheck) interval() time.Duration {
	return seconds(cmp.Or(c.IntervalSeconds, defaultInterval))
}

// failuresAllowed returns how often in a row the check may fail.
func (c *healthCheck) failuresAllowed() int {
	return int(min(*cmp.Or(c.MaxConsecutiveFailures, new(uint32(defaultFailures))), maxFailures))
}

// checkFor returns the first network check that covers port n, or nil. As in marathon-lb, one with
// a fixed port covers them all.
func (d *definition) checkFor(n int) *healthCheck {
	for i := range d.checks {
		if c := &d.checks[i]; n != noPort && c.Protocol != "COMMAND" && (c.Port != 0 || c.PortIndex == n) {
			return c
		}
	}
	return nil
}

// grace returns how long a new task may take to pass all its checks, and how long it may take for
// each of them to have reported after that.
func (d *definition) grace() (period, withResult time.Duration) {
	for _, c := range d.checks {
		own := seconds(*cmp.Or(c.GracePeriodSeconds, new(uint32(defaultGrace))))
		round := seconds(c.DelaySeconds) + c.interval() + seconds(cmp.Or(c.TimeoutSeconds, defaultCheckTimeout))
		period, withResult = max(period, own), max(withResult, own+round)
	}
	return period, withResult
}

func seconds(n uint32) time.Duration { return min(time.Duration(n)*time.Second, maxDuration) }

func fractionalSeconds(n float64) time.Duration {
	return time.Duration(min(max(n, 0), maxDuration.Seconds()) * float64(time.Second))
}

// checkChoice holds the positions of the ports that decide how a service is checked.
type checkChoice struct {
	// own is the service's port. If that has no check, it borrows lender's.
	own, lender int
	// target overrides the port that is checked.
	target int
	// firstWeb takes [definition.firstWebCheck] instead, whichever port that is on.
	firstWeb bool
	// unchecked and connectOnly are set by templates that leave out the check, or its request.
	unchecked, connectOnly bool
}

// checked returns the position of the port that HAProxy checks.
func (c checkChoice) checked() int {
	if c.target == noPort {
		return c.own
	}
	return c.target
}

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
