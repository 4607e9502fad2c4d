package zkhealth

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

const maxDrainTarget = 512

var drainTarget = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

// ParseDrainTarget returns the one spelling of a task's id, a host name or an IP address.
func ParseDrainTarget(text string) (string, error) {
	target := reconcile.DrainName(trim(text))
	if addr, err := netip.ParseAddr(strings.Trim(target, "[]")); err == nil {
		return addr.Unmap().WithZone("").String(), nil
	}
	if len(target) > maxDrainTarget || !drainTarget.MatchString(target) {
		return "", fmt.Errorf("%.80q is neither a task nor an agent: give a task's id, or an agent's name or address with no port", text)
	}
	return target, nil
}
