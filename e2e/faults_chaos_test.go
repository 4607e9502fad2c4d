package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon/marathontest"
)

type chaosFault struct {
	name string
	// beats is the longest that it lasts.
	beats  int
	strike func() (mend func())
}

func (c *chaos) faults() []chaosFault {
	nothing := func() {}
	faults := []chaosFault{
		{"a new leader without health results", 10, func() func() {
			c.marathon.LoseHealth(true)
			c.marathon.Elect(c.random.IntN(chaosNodes))
			return func() { c.marathon.LoseHealth(false) }
		}},
		{"a fetch in flight", 4, func() func() { return c.marathon.HoldNext(c.pickApp().id).Release }},
		{"a list in flight", 4, func() func() {
			defer c.current.Resync()
			return c.marathon.HoldNext("").Release
		}},
		{"quorum loss, and a Marathon that omits apps", 10, c.loseQuorum},
		{"a frozen ZooKeeper leader", 30, c.freezeLeader},
		{"silenced ZooKeeper sessions", 1, func() func() {
			for _, cut := range c.cuts {
				cut()
			}
			return nothing
		}},
		{"HAProxy crashes", 1, func() func() { c.must(c.haproxy.Restart()); return nothing }},
		{"HAProxy is reloaded", 1, func() func() { c.must(c.haproxy.Reload()); return nothing }},
		{"pacer is restarted", 1, func() func() {
			c.current.stop()
			c.current = c.startPacer("main")
			return nothing
		}},
		{"a second pacer", 30, func() func() {
			c.rival = c.startPacer("rival")
			return func() { c.rival.stop(); c.rival = nil }
		}},
	}
	faults = append(faults, chaosFault{"saves fail, and HAProxy is reloaded from an old one", 20, c.blockSaves})
	if c.disk != "" {
		faults = append(faults, chaosFault{"a full disk", 20, func() func() { return fillDisk(c.disk) }})
	}
	marathonFault := func(name string, fault marathontest.Fault, beats int) {
		faults = append(faults, chaosFault{name, beats, func() func() {
			nodes := c.random.Perm(chaosNodes)[:1+c.random.IntN(chaosNodes)]
			c.marathon.SetFault(fault, nodes...)
			return func() { c.marathon.SetFault(marathontest.NoFault, nodes...) }
		}})
	}
	for _, row := range failoverFaults {
		marathonFault(row.name, row.fault, 6)
	}
	marathonFault("a closed stream", marathontest.ClosedStream, 6)
	marathonFault("a silent stream", marathontest.SilentStream, 15)
	return faults
}

// blockSaves takes the folder's lock.
func (c *chaos) blockSaves() (mend func()) {
	folder, err := os.Open(c.dir)
	c.must(err)
	c.must(syscall.Flock(int(folder.Fd()), syscall.LOCK_EX))
	return func() {
		c.must(c.haproxy.Reload())
		c.must(folder.Close())
	}
}

func (c *chaos) loseQuorum() (mend func()) {
	spared := c.random.IntN(len(c.ensemble.Members))
	dead := slices.Delete(slices.Clone(c.ensemble.Members), spared, spared+1)
	for _, member := range dead {
		member.Kill()
	}
	// A real Marathon needs far longer to go wrong than a pacer needs to notice.
	for _, p := range []*chaosPacer{c.current, c.rival} {
		zkAwait(c.t, "true", func() bool { return p == nil || p.monitor.Doubt() != "" })
	}
	var omitted []string
	for _, i := range c.random.Perm(chaosApps)[:1+c.random.IntN(chaosApps)] {
		omitted = append(omitted, c.apps[i].id)
	}
	c.marathon.Hide(omitted...)
	c.current.Resync()
	return func() {
		c.marathon.Hide()
		for _, member := range dead {
			c.must(member.Restart())
		}
	}
}

func (c *chaos) freezeLeader() (mend func()) {
	// Without a quorum there is no leader, and the last member stands in.
	var leader *zookeeper.Member
	for _, leader = range c.ensemble.Members {
		if leader.Mode(c.t.Context()) == "leader" {
			break
		}
	}
	c.must(leader.Freeze())
	return leader.Thaw
}

const (
	chaosApps     = 8
	chaosRegistry = "/services/chaos"
)

// chaosApp is in Marathon while it has tasks. The first is never deleted, and its tasks must register.
type chaosApp struct {
	id, host, service string
	definition        marathontest.App
	tasks             []*rig.Task
	// ended tasks go on answering for a round, so that a request that strays to one is seen.
	ended []*rig.Task
}

func (c *chaos) createApps() {
	for i := range chaosApps {
		app := &chaosApp{id: fmt.Sprint("/app", i), host: fmt.Sprintf("app%d.example.com", i), service: fmt.Sprintf("app%d_%d", i, 10000+i)}
		if app.definition = webApp(app.id, 10000+i); i%2 == 1 {
			app.definition = checkedWebApp(app.id, 10000+i)
		}
		if app.definition.Labels["HAPROXY_0_VHOST"] = app.host; i == 0 {
			app.definition.Labels["PACER_0_ZK_PATH"] = chaosRegistry
		}
		c.apps = append(c.apps, app)
		for range 3 {
			c.launch(app)
		}
	}
	c.t.Cleanup(func() {
		for _, app := range c.apps {
			for _, task := range slices.Concat(app.tasks, app.ended) {
				task.Stop()
			}
		}
	})
}

func (c *chaos) pickApp() *chaosApp { return c.apps[c.random.IntN(chaosApps)] }

func (c *chaos) churn() {
	app, move := c.pickApp(), c.random.IntN(10)
	switch {
	case len(app.tasks) == 0:
		c.launch(app)
		c.launch(app)
	case move < 2 && app != c.apps[0]:
		c.note("delete %s", app.id)
		for len(app.tasks) > 0 {
			c.end(app)
		}
		c.marathon.Delete(app.id)
	case move < 4 && len(app.tasks) < 6:
		c.launch(app)
	case move < 6 && len(app.tasks) > 1:
		c.marathon.KillTask(app.id, c.end(app).ID)
	case move < 7:
		weight := fmt.Sprint(1 + c.random.IntN(9))
		c.marathon.Update(app.id, func(app *marathontest.App) { app.Labels["PACER_0_WEIGHT"] = weight })
	default:
		c.launch(app)
		c.marathon.KillTask(app.id, c.end(app).ID)
	}
}

// launch takes long to come back to a port: no load balancer can tell that an address has changed
// hands while Marathon is down.
func (c *chaos) launch(app *chaosApp) {
	c.launched++
	task, err := rig.StartTask(app.id, netip.AddrPortFrom(c.addr, uint16(11000+c.launched%4000)))
	c.must(err)
	c.note("launch %s of %s", task.Addr, app.id)
	if len(app.tasks) == 0 {
		c.marathon.Put(app.definition)
	}
	app.tasks = append(app.tasks, task)
	c.marathon.PutTask(app.id, task.Listing())
}

// end gives up an app's oldest task.
func (c *chaos) end(app *chaosApp) *rig.Task {
	task := app.tasks[0]
	c.note("end %s of %s", task.Addr, app.id)
	c.settled.Delete(task.Addr)
	app.tasks, app.ended = app.tasks[1:], append(app.ended, task)
	return task
}

// renewRegistrations registers the first app's tasks in a new session, and then ends the last one.
func (c *chaos) renewRegistrations() {
	client := zkClient(c.t, c.ensemble.Addrs()...)
	for _, task := range c.apps[0].tasks {
		c.await(func() error {
			for _, parent := range []string{"/services", chaosRegistry} {
				if _, err := client.Create(parent, nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll)); err != nil && !errors.Is(err, zk.ErrNodeExists) {
					return err
				}
			}
			_, err := client.Create(chaosRegistry+"/task-", []byte(nerveRegistration(task, "")), zk.FlagEphemeralSequential, zk.WorldACL(zk.PermAll))
			return err
		})
	}
	if c.registrar != nil {
		c.registrar.Close()
	}
	c.registrar = client
}

// settle begins a round. The first app's tasks are not protected, as their session may truly expire.
func (c *chaos) settle() {
	for i, app := range c.apps {
		for _, task := range app.ended {
			task.Stop()
		}
		app.ended = nil
		for _, task := range app.tasks {
			if i > 0 {
				c.settled.Store(task.Addr, true)
			}
		}
	}
}
