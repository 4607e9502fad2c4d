package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon/marathontest"
)

// design is all that a site's owner chooses about one app.
type design struct {
	// id is the app's, and group its HAPROXY_DEPLOYMENT_GROUP, if any. colour counts the group's apps.
	id, group string
	colour    int
	pod       bool

	hosts []string
	port  int
	// ports names the declared ports in order. Clients are to reach only "web".
	ports                    []string
	tcp, sticky, bridge      bool
	balance                  string
	weight, share, instances int

	// checkKind is empty for no check. checkPort is a port's name, or "fixed".
	checkKind, checkPath, checkPort string
	maxFailures                     int
	// shortGrace makes the grace period end before the first check may have run.
	shortGrace, readiness, broken bool

	upgrade marathontest.UpgradeStrategy
	stop    marathontest.Stop
	release int
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// designEdit changes one thing about the design of the site with this number.
type designEdit func(d *design, random *rand.Rand, site int)

// programEdits change how an app runs, and routeEdits how it is reached.
var (
	programEdits = []designEdit{
		func(d *design, r *rand.Rand, _ int) { d.checkPath = fmt.Sprintf("/health/%d", r.IntN(1000)) },
		func(d *design, r *rand.Rand, _ int) {
			d.checkKind = pick(r, "", "HTTP", "HTTP", "HTTP", "HTTPS", "TCP", "MESOS_HTTP", "MESOS_HTTP", "MESOS_TCP", "COMMAND")
		},
		func(d *design, r *rand.Rand, _ int) { d.checkPort = pick(r, "web", "web", "admin", "admin", "fixed") },
		func(d *design, r *rand.Rand, _ int) { d.maxFailures, d.shortGrace = 1+r.IntN(3), r.IntN(5) == 0 },
		func(d *design, r *rand.Rand, _ int) { d.readiness = r.IntN(2) == 0 },
		func(d *design, r *rand.Rand, _ int) { d.bridge = r.IntN(2) == 0 },
		func(d *design, r *rand.Rand, _ int) {
			d.balance = pick(r, "roundrobin", "roundrobin", "leastconn", "source")
		},
		func(d *design, r *rand.Rand, _ int) { d.weight, d.sticky = 1+r.IntN(4), r.IntN(5) == 0 },
		func(d *design, r *rand.Rand, _ int) { d.instances = pick(r, 1, 1, 1, 2, 3, 4) },
		func(d *design, r *rand.Rand, _ int) {
			d.upgrade = marathontest.UpgradeStrategy{MinimumHealthCapacity: pick(r, 1, 1, 1, 0.5, 0), MaximumOverCapacity: pick(r, 1, 1, 0.5, 0)}
		},
	}
	routeEdits = []designEdit{
		func(d *design, r *rand.Rand, site int) {
			d.hosts = []string{fmt.Sprintf("%s.site%d.test", pick(r, "a", "a", "b"), site), fmt.Sprintf("n%d.site%d.test", r.IntN(3), site)}[:1+r.IntN(2)]
		},
		func(d *design, r *rand.Rand, _ int) { d.tcp = !d.tcp && r.IntN(2) == 0 },
	}
)

// editPorts renumbers the web port or rearranges the ports. It never does both, after which nothing
// would say which port of an old task is which.
func editPorts(d *design, r *rand.Rand, site int) {
	if r.IntN(2) == 0 {
		d.port = 10000 + 4*site + (d.port+1)%4
	} else {
		d.ports = pick(r, []string{"web"}, []string{"web", "admin"}, []string{"web", "admin"}, []string{"admin", "web"})
	}
}

// routes returns the host names that lead to the app, and its service port after a colon.
func (d design) routes() []string {
	port := fmt.Sprint(":", d.port)
	if d.tcp {
		return []string{port}
	}
	return append(slices.Clone(d.hosts), port)
}

// canFail reports whether Marathon would notice that the app is broken.
func (d design) canFail() bool { return d.checkKind != "" || d.readiness && !d.pod }

func (d design) definition(site int) marathontest.Definition {
	app := marathontest.App{
		ID: d.id, Pod: d.pod, Instances: d.instances, ReadinessCheck: d.readiness && !d.pod,
		Env: map[string]string{"RELEASE": fmt.Sprint(d.release)}, Labels: map[string]string{"HAPROXY_GROUP": "external"},
	}
	if d.bridge {
		app.Network = marathontest.Bridge
	}
	web, admin := slices.Index(d.ports, "web"), slices.Index(d.ports, "admin")
	label := func(format string, port int, value any) { app.Labels[fmt.Sprintf(format, port)] = fmt.Sprint(value) }
	// Marathon gives no two apps the same service port, so those of a group get theirs by label.
	spare := 12000 + 1000*site + 2*d.colour
	app.Ports = make([]marathontest.Port, len(d.ports))
	app.Ports[web] = marathontest.Port{Name: "web", Service: d.port, Container: 80}
	if d.group != "" || d.pod {
		app.Ports[web].Service = spare
		label("HAPROXY_%d_PORT", web, d.port)
	}
	if admin >= 0 {
		app.Ports[admin] = marathontest.Port{Name: "admin", Service: spare + 1, Container: 81}
		label("HAPROXY_%d_ENABLED", admin, false)
	}
	label("HAPROXY_%d_BALANCE", web, d.balance)
	label("PACER_%d_WEIGHT", web, d.weight)
	if d.tcp {
		label("HAPROXY_%d_MODE", web, "tcp")
	} else {
		label("HAPROXY_%d_MODE", web, "http")
		label("HAPROXY_%d_VHOST", web, strings.Join(d.hosts, ","))
		label("HAPROXY_%d_STICKY", web, d.sticky)
	}
	if d.group != "" {
		app.Labels["HAPROXY_DEPLOYMENT_GROUP"] = d.group
		app.Labels["HAPROXY_DEPLOYMENT_STARTED_AT"] = time.Date(2020, 1, 1+d.colour, 0, 0, 0, 0, time.UTC).Format(time.RFC3339)
	}
	if d.share > 0 {
		app.Labels["PACER_SHARE"] = fmt.Sprint(d.share)
	}
	if d.checkKind != "" {
		check := d.check(site, web, admin)
		app.HealthChecks = []marathontest.HealthCheck{check}
		// This label counts in the order of service ports, and a borrowed HTTP check would end TCP mode.
		if check.Port == 0 && check.PortIndex > web && !d.tcp && !d.pod {
			label("HAPROXY_%d_BACKEND_HEALTHCHECK_PORT_INDEX", web, admin)
		}
	}
	return marathontest.Definition{App: app, Upgrade: &d.upgrade, Broken: d.broken, Stop: d.stop}
}

func (d design) check(site, web, admin int) marathontest.HealthCheck {
	check := marathontest.HealthCheck{Protocol: d.checkKind, Path: d.checkPath, PortIndex: web, Interval: time.Second, MaxFailures: d.maxFailures}
	switch {
	case d.checkPort == "admin" && admin >= 0:
		check.PortIndex = admin
	case d.checkPort == "fixed" && !d.pod && !d.bridge:
		check.Port = 7000 + site
	case d.checkKind == "HTTPS":
		check.Protocol = "HTTP" // The web port takes no TLS.
	}
	if d.shortGrace {
		check.Grace, check.Interval = time.Second, 2*time.Second
	}
	return check
}
