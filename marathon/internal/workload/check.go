package workload

import (
	"cmp"
	"strings"
	"time"
)

// HealthCheck is one of Marathon's health checks.
type HealthCheck struct {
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
	MaxDuration         = 24 * 24 * time.Hour
)

// ProtocolName returns the check's protocol, even if it is the default.
func (c *HealthCheck) ProtocolName() string { return cmp.Or(c.Protocol, "HTTP") }

// SpeaksHTTP reports whether the check is an HTTP or HTTPS request, whoever sends it.
func (c *HealthCheck) SpeaksHTTP() bool { return strings.Contains(c.ProtocolName(), "HTTP") }

// Interval returns the time between two checks.
func (c *HealthCheck) Interval() time.Duration {
	return seconds(cmp.Or(c.IntervalSeconds, defaultInterval))
}

// FailuresAllowed returns how often in a row the check may fail.
func (c *HealthCheck) FailuresAllowed() int {
	return int(min(*cmp.Or(c.MaxConsecutiveFailures, new(uint32(defaultFailures))), maxFailures))
}

// CheckFor returns the first network check that covers port n, or nil. As in marathon-lb, one with
// a fixed port covers them all.
func (d *Definition) CheckFor(n int) *HealthCheck {
	for i := range d.Checks {
		if c := &d.Checks[i]; n != NoPort && c.Protocol != "COMMAND" && (c.Port != 0 || c.PortIndex == n) {
			return c
		}
	}
	return nil
}

// Grace returns how long a new task may take to pass all its checks, and how long it may take for
// each of them to have reported after that.
func (d *Definition) Grace() (period, withResult time.Duration) {
	for _, c := range d.Checks {
		own := seconds(*cmp.Or(c.GracePeriodSeconds, new(uint32(defaultGrace))))
		round := seconds(c.DelaySeconds) + c.Interval() + seconds(cmp.Or(c.TimeoutSeconds, defaultCheckTimeout))
		period, withResult = max(period, own), max(withResult, own+round)
	}
	return period, withResult
}

func seconds[N uint32 | float64](n N) time.Duration {
	return time.Duration(min(max(float64(n), 0), MaxDuration.Seconds()) * float64(time.Second))
}

// FirstWebCheck returns the check, if any, and the position of its port unless it has a fixed one.
func (d *Definition) FirstWebCheck() (*HealthCheck, int) {
	for i := range d.Checks {
		switch c := &d.Checks[i]; {
		case c.ProtocolName() != "HTTP" && c.ProtocolName() != "HTTPS":
		case c.Port != 0:
			return c, NoPort
		case c.PortIndex >= 0 && c.PortIndex < len(d.Ports):
			return c, c.PortIndex
		}
	}
	return nil, NoPort
}

// ByMesos reports whether Mesos runs the check, and not Marathon.
func (c HealthCheck) ByMesos() bool {
	return c.Protocol == "COMMAND" || strings.HasPrefix(c.Protocol, "MESOS_")
}
