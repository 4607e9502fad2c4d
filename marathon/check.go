package marathon

import (
	"cmp"
	"strings"
	"time"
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

// firstWebCheck returns the check, if any, and the position of its port unless it has a fixed one.
func (d *definition) firstWebCheck() (*healthCheck, int) {
	for i := range d.checks {
		switch c := &d.checks[i]; {
		case c.protocolName() != "HTTP" && c.protocolName() != "HTTPS":
		case c.Port != 0:
			return c, noPort
		case c.PortIndex >= 0 && c.PortIndex < len(d.ports):
			return c, c.PortIndex
		}
	}
	return nil, noPort
}

func (c healthCheck) byMesos() bool {
	return c.Protocol == "COMMAND" || strings.HasPrefix(c.Protocol, "MESOS_")
}
