package main

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/layout"
)

// neededPorts lists the service ports of a plan for an empty HAProxy, as --service-ports takes them.
// It is empty for any other plan.
func neededPorts(result reconcile.Result) string {
	if result.Target != layout.Empty().String() {
		return ""
	}
	var ports []int
	for _, op := range result.Operations {
		if op.NewRoute.IsByPort() {
			_, port := op.NewRoute.Listener()
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	var ranges []string
	for ports = slices.Compact(ports); len(ports) > 0; {
		n, text := 1, strconv.Itoa(ports[0])
		for n < len(ports) && ports[n] == ports[0]+n {
			n++
		}
		if n > 1 {
			text += "-" + strconv.Itoa(ports[n-1])
		}
		ranges, ports = append(ranges, text), ports[n:]
	}
	return strings.Join(ranges, ",")
}
