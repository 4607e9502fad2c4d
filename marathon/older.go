package marathon

import (
	"slices"

	"github.com/pacer/pacer/reconcile"
)

// portOffer is the part of an [offer] that is kept for as long as tasks run its definition.
type portOffer struct {
	ports checkChoice
	// number is the service port, and hosts are the routes by host name.
	number   uint16
	hosts    []reconcile.Route
	mode     reconcile.Mode
	settings reconcile.TaskSettings
	upstream upstream
}

// settingsOf returns the settings that a task keeps when its app's definition changes. A new option
// of servers needs only to be copied here.
func settingsOf(s *reconcile.Service) reconcile.TaskSettings {
	return reconcile.TaskSettings{CheckPath: s.CheckPath, CheckHost: s.CheckHost, Options: s.Options, SlowStart: s.SlowStart, TLSToTasks: s.TLSToTasks}
}

// binding is how a service reaches and checks the tasks of one definition.
type binding struct {
	// port is a position in that definition, or noPort if it has nothing for the service.
	port int
	mirror
	upstream upstream
	// settings is nil if the service's own apply.
	settings *reconcile.TaskSettings
}

// bind returns the binding of port n of an older definition to a service of the newest, whose own
// settings are current.
func (d *definition) bind(n int, service portOffer, current reconcile.TaskSettings, throughAgent bool) binding {
	if n == noPort {
		return binding{port: noPort}
	}
	// If its labels did not serve the port, they set nothing for it.
	own := portOffer{ports: checkChoice{own: n, lender: noPort, target: noPort, firstWeb: service.ports.firstWeb}, settings: current}
	for _, o := range d.offers {
		if o.ports.own == n && (own.mode == "" || o.mode == service.mode) {
			own = o
		}
	}
	b := binding{port: n, upstream: own.upstream, mirror: d.mirror(own.ports, service.mode, throughAgent)}
	if own.settings.CheckPath = b.path; own.settings != current {
		b.settings = &own.settings
	}
	return b
}

// portTraits is all by which a port can be recognized in another definition.
type portTraits struct {
	port
	position int
	// number is the service port, after labels.
	number uint16
	hosts  []reconcile.Route
}

func (d *definition) traits() []portTraits {
	all := make([]portTraits, len(d.ports))
	for i, p := range d.ports {
		all[i] = portTraits{port: p, position: i, number: p.service}
	}
	for _, o := range d.offers {
		all[o.ports.own].number, all[o.ports.own].hosts = o.number, o.hosts
	}
	return all
}

func (p *portTraits) sharesHost(other *portTraits) bool {
	return len(p.hosts) > 0 && len(other.hosts) > 0 && (slices.Contains(p.hosts, other.hosts[0]) || slices.Contains(other.hosts, p.hosts[0]))
}

// likeness scores the signs that two ports are one. Any of them can change in a deployment. What
// clients ask for and what the program listens on count most. Names such as "port0" may only follow
// the position, so even those two together count for less.
func (p *portTraits) likeness(other *portTraits) (score int) {
	if p.udp != other.udp {
		return 0
	}
	count := func(points int, holds bool) {
		if holds {
			score += points
		}
	}
	count(4, p.number != 0 && p.number == other.number)
	count(4, p.sharesHost(other))
	count(4, p.inside != 0 && p.inside == other.inside)
	count(2, p.service != 0 && p.service == other.service && p.number != other.number)
	count(2, p.name != "" && p.name == other.name)
	count(1, p.position == other.position)
	return score
}

// counterparts returns, for each port of a newer definition, its position in d or noPort. The most
// alike are paired first. A port of d is used twice only if its hosts have moved to a port with no pair.
func (d *definition) counterparts(newer *definition) []int {
	type pair struct{ older, newer, score int }
	older, current := d.traits(), newer.traits()
	var pairs []pair
	for n := range current {
		// Comparing each port with each other is for no more than an app may serve.
		first, end := 0, len(older)
		if len(older)*len(current) > maxPorts*maxPorts {
			first, end = n, min(n+1, end)
		}
		for i := first; i < end; i++ {
			if score := older[i].likeness(&current[n]); score > 0 {
				pairs = append(pairs, pair{i, n, score})
			}
		}
	}
	slices.SortStableFunc(pairs, func(a, b pair) int { return b.score - a.score })
	positions, taken := slices.Repeat([]int{noPort}, len(current)), make([]bool, len(older))
	for _, p := range pairs {
		if positions[p.newer] == noPort && (!taken[p.older] || older[p.older].sharesHost(&current[p.newer])) {
			positions[p.newer], taken[p.older] = p.older, true
		}
	}
	return positions
}
