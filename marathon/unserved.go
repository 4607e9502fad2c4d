package marathon

import (
	"cmp"
	"slices"

	"github.com/pacer/pacer/reconcile"
)

// noteUnserved lists the ports of live tasks that no service leads to. Their hosts are not looked up.
func (d *draft) noteUnserved(throughAgent bool) {
	d.listUnserved(d.newest, throughAgent)
	for older := range d.counterparts {
		d.listUnserved(older, throughAgent)
	}
	slices.SortFunc(d.app.Unserved, func(a, b reconcile.Task) int { return cmp.Or(a.Addr.Compare(b.Addr), cmp.Compare(a.Host, b.Host)) })
}

// listUnserved does that for the tasks of one definition.
func (d *draft) listUnserved(own *taskDefinition, throughAgent bool) {
	isServed := make([]bool, len(own.ports))
	for i := range d.offers {
		if n := d.portIn(own, d.offers[i].ports.own); n != noPort && n < len(isServed) && d.offers[i].service.Exposure != reconcile.Closed {
			isServed[n] = true
		}
	}
	for n := range own.ports {
		if isServed[n] {
			continue
		}
		for _, t := range d.workload.tasks {
			if !t.lifecycle().HoldsAddress() || len(d.counterparts) > 0 && cmp.Or(d.definitionOf(t), d.newest) != own {
				continue
			}
			if addr := own.endpoint(t, n, throughAgent); addr.Port() != 0 {
				d.app.Unserved = append(d.app.Unserved, reconcile.Task{Host: t.Host, Addr: addr})
			}
		}
	}
}
