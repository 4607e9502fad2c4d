package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

// These measures replace the task of one small app again and again, while other apps do their worst.

const (
	killedName  = "another app's killed task leaves"
	startedName = "its new task serves"
	loggedDown  = " is going DOWN for maintenance"
	// probeSpacing is short enough for any long wait to meet a probe, and too long for a burst.
	probeSpacing = 15 * time.Millisecond
)

// scaled is a stated size, of which any cluster but the standard one takes a fiftieth.
func (s *scene) scaled(full int) int {
	if s.size == standard {
		return full
	}
	return max(full/50, 2)
}

// bystander is the small app.
type bystander struct {
	*contender
	app string
	// kills is a second reader of HAProxy's log, as the two lines may come in either order.
	kills *tail
	// onNamedAgents gives each new task an agent that [testResolver] knows by name.
	onNamedAgents bool
}

func (s *scene) newBystander(c *contender) (*bystander, error) {
	kills, err := openTail(fmt.Sprintf("/proc/%d/fd/2", c.proxies[0].master))
	if err != nil {
		return nil, err
	}
	s.onClose(kills.close)
	return &bystander{contender: c, app: appID(0), kills: kills}, nil
}

// probe kills one task and starts another at the same moment, and times both.
func (b *bystander) probe(r *row) error {
	app, _ := b.cluster.Get(b.app)
	p, old, next := b.proxies[0], app.Tasks[0], b.cluster.newTask(b.app)
	byAddress := serverOf(next)
	if b.onNamedAgents {
		next.Host = agentPrefix + strings.ReplaceAll(next.Host, ".", "-")
	}
	b.kills.skip()
	p.log.skip()
	began := time.Now()
	b.cluster.KillTask(b.app, old.ID)
	b.cluster.PutTask(b.app, next)
	left, err := b.kills.await(serverName(addressOfAgent(old.Host), old.Ports[0])+loggedDown, 1)
	if err != nil {
		return err
	}
	ready, err := p.log.await(byAddress+loggedReady, 1)
	if err != nil {
		return err
	}
	r.series(killedName, milliseconds).addTime(left.Sub(began))
	r.series(startedName, milliseconds).addTime(ready.Sub(began))
	time.Sleep(probeSpacing)
	return p.confirm(b.app, b.cluster.size.Each, byAddress)
}

// probeDuring makes a change, and probes from then until isOver has no complaint.
func (b *bystander) probeDuring(r *row, name string, change func(), isOver func() error) error {
	began := time.Now()
	for change(); ; {
		if err := b.probe(r); err != nil {
			return err
		}
		if err := isOver(); err == nil {
			r.series(name, milliseconds).addTime(time.Since(began))
			return nil
		} else if time.Since(began) > patience {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
}

// expectEntry fails unless a map has, or lacks, a key.
func (p *proxy) expectEntry(table haproxy.Table, key string, exists bool) error {
	reply, err := p.Command("get map " + layout.Map(table) + " " + key)
	if err == nil && strings.Contains(reply, `key="`+key+`"`) != exists {
		err = fmt.Errorf("the %s map says of %s: %s", table, key, reply)
	}
	return err
}

// expectEntries fails unless so many entries of a map name a service.
func (p *proxy) expectEntries(table haproxy.Table, service string, want int) error {
	reply, err := p.Command("show map " + layout.Map(table))
	if got := strings.Count(reply, " "+service); err == nil && got != want {
		err = fmt.Errorf("the %s map has %d entries of %s, want %d", table, got, service, want)
	}
	return err
}

// numbered joins n texts that differ in their number.
func numbered(n int, separator string, text func(i int) string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = text(i)
	}
	return strings.Join(items, separator)
}

// A range that ends one bit into a digit takes the most entries.
const entriesOfRange = 8

func costlyRanges(n int) string {
	return numbered(n, " ", func(i int) string { return fmt.Sprintf("127.%d.%d.0/25", 100+i/250, i%250) })
}

func nthHost(i int) string { return fmt.Sprintf("site%05d.example.test", i) }

// measureLargeApps creates and deletes an app with the most ranges, and one with the most routes.
func measureLargeApps(s *scene) error {
	n := s.scaled(10_000)
	for _, line := range []string{"2.6", haproxyLine} {
		s.line = line
		c, err := s.startPacer("pacer", "--spare-profile", "http-roundrobin="+strconv.Itoa(s.size.Apps+1))
		if err != nil {
			return err
		}
		b, err := s.newBystander(c)
		if err != nil {
			return err
		}
		err = errors.Join(
			b.besideLargeApp(s.row(title("Beside an app with the most routes, on "+line)), haproxy.Hosts, n,
				map[string]string{"HAPROXY_0_VHOST": numbered(n, ",", nthHost)}, nthHost(n-1)),
			b.besideLargeApp(s.row(title("Beside an app with the most ranges, on "+line)), haproxy.Sets, n*entriesOfRange,
				map[string]string{"HAPROXY_0_VHOST": nthHost(n - 1), "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL": costlyRanges(n)}, nthHost(n-1)),
			c.proxies[0].NoReload(), s.close())
		if err != nil {
			return fmt.Errorf("on %s: %w", line, err)
		}
	}
	return nil
}

// besideLargeApp fails unless the app's entries in a table are all there once its last host is routed, and any
// allow list is in force.
func (b *bystander) besideLargeApp(r *row, table haproxy.Table, entries int, labels map[string]string, lastHost string) error {
	p, id := b.proxies[0], appID(b.cluster.size.Apps)
	port, _ := strconv.Atoi(portOf(id))
	labels["HAPROXY_GROUP"] = "external"
	app := marathontest.App{ID: id, Ports: []marathontest.Port{{Service: port}}, Labels: labels, Tasks: []marathontest.Task{b.cluster.newTask(id)}}
	err := b.probeDuring(r, "creating it", func() { b.cluster.Put(app) }, func() error {
		return errors.Join(p.expectEntry(haproxy.Hosts, lastHost+"/", true), p.expectEntry(haproxy.Policies, serviceOf(id)+"/allow/set", table == haproxy.Sets))
	})
	backend, errBackend := p.backendOf(id)
	if err := errors.Join(err, errBackend, p.expectEntries(table, serviceOf(id), entries)); err != nil {
		return err
	}
	remove := func() { b.cluster.Delete(id) }
	// HAProxy 2.6 walks a whole map for each deletion, so this takes it minutes, and the start is the worst.
	if p.line == "2.6" && entries > 50_000 {
		return errors.Join(b.probeDuring(r, "the start of deleting it", remove, after(8*time.Second)), p.expectEntry(haproxy.Bindings, serviceOf(id), false))
	}
	// Its members are deleted in order, after its backend.
	reply, err := p.Command("show map " + layout.Map(haproxy.Sets))
	if err != nil {
		return err
	}
	lastMember := "none"
	if words := strings.Fields(reply); len(words) > 1 {
		lastMember = words[len(words)-2]
	}
	err = b.probeDuring(r, "deleting it", remove, func() error {
		return errors.Join(p.expectEntry(haproxy.Owners, backend, false), p.expectEntry(haproxy.Sets, lastMember, false))
	})
	return errors.Join(err, p.expectEntries(table, serviceOf(id), 0))
}

// after returns a check that fails until some time from now.
func after(span time.Duration) func() error {
	end := time.Now().Add(span)
	return func() error {
		if left := time.Until(end); left > 0 {
			return fmt.Errorf("%s are left", left)
		}
		return nil
	}
}

// measureShares builds a deployment group one app after another, gives each a second task, and then
// stops pacer while the group's shares are being changed.
func measureShares(s *scene) error {
	c, err := s.startPacer("pacer")
	if err != nil {
		return err
	}
	b, err := s.newBystander(c)
	if err != nil {
		return err
	}
	n, group, r := s.scaled(200), appID(s.size.Apps), s.row("Beside a deployment group of 200 apps with shares")
	port, _ := strconv.Atoi(portOf(group))
	member := func(i int) string { return "/member" + strconv.Itoa(i) }
	for tasks, name := range []string{"creating it", "doubling its tasks"} {
		next := 0
		grow := func() {
			for end := min(next+5, n); next < end; next++ {
				if task := c.cluster.newTask(member(next)); tasks > 0 {
					c.cluster.PutTask(member(next), task)
				} else {
					c.cluster.Put(marathontest.App{ID: member(next), Ports: []marathontest.Port{{Service: port}}, Tasks: []marathontest.Task{task}, Labels: map[string]string{
						"HAPROXY_GROUP": "external", "HAPROXY_0_VHOST": hostOf(group), "HAPROXY_DEPLOYMENT_GROUP": group[1:], "PACER_SHARE": strconv.Itoa(1 + next%7),
					}})
				}
			}
		}
		if err := b.probeDuring(r, name, grow, func() error { grow(); return c.proxies[0].confirm(group, n*(tasks+1)) }); err != nil {
			return err
		}
	}

	c.cluster.Update(member(0), func(app *marathontest.App) { app.Labels["PACER_SHARE"] = "500" })
	time.Sleep(2 * time.Millisecond) // The pass has begun by now.
	took, err := timed(func() error {
		c.isStopped = true
		return errors.Join(c.process.Signal(syscall.SIGTERM), rig.Await(patience, func() error {
			if state, err := procField(fmt.Sprintf("/proc/%d/status", c.process.Pid), "State"); err != nil || state[0] != 'Z' {
				return errors.Join(err, errors.New("pacer still runs"))
			}
			return nil
		}))
	})
	r.series(stopName, milliseconds).addTime(took)
	return err
}

const stopName = "SIGTERM to exit"

// judgeFairness gives no verdict on a row that is about something else.
func (r *row) judgeFairness() {
	r.atMost("slowest kill", r.find(killedName).worst(), 100, milliseconds)
	r.atMost("slowest new task", r.find(startedName).worst(), 250, milliseconds)
	r.atMost(stopName, r.find(stopName).worst(), 250, milliseconds)
}
