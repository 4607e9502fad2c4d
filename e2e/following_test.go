package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/pacer/pacer/marathon/marathontest"
)

func TestFollowingMarathon(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.scenario("an event concerns one app", eventConcernsOneApp)
	c.scenario("polling", pollingOldMarathon)
	c.scenario("outage", marathonOutage)
	c.scenario("SIGTERM", stoppingLeavesHAProxyServing)
	c.scenario("credentials", marathonCredentials)
	c.scenario("groups and strict mode", groupsAndStrictMode)
}

// replaceMarathon keeps the apps that are named.
func (c *cluster) replaceMarathon(options marathontest.Options, apps ...string) {
	old := c.marathon
	c.marathon = marathontest.NewServer(options)
	c.t.Cleanup(c.marathon.Close)
	for _, id := range apps {
		app, _ := old.Get(id)
		app.Env = app.Labels
		c.marathon.Put(app)
	}
}

func eventConcernsOneApp(c *cluster) {
	relay := c.relay()
	c.run("--resync", "1h", "--poll", "1h")
	c.awaitEqual("the number of streams", "1", func() string { return fmt.Sprint(c.marathon.Stats().Streams) })
	tasks := c.deploy(webApp("/web", 10000), 1)
	c.awaitApp("/web", c.url(10000, "/"))

	// Opening the stream brings one more list, so the first event may not show the cost of one.
	c.await(func() error {
		c.marathon.ResetStats()
		relay.Reset()
		tasks = append(tasks, c.startTasks("/web", 1)...)
		c.marathon.PutTask("/web", tasks[len(tasks)-1].Listing())
		c.awaitServers("web_10000", tasks...)
		if stats := c.marathon.Stats(); stats.Lists+stats.PodLists > 0 || stats.Apps == 0 {
			return fmt.Errorf("one event cost %+v", stats)
		}
		for _, command := range relay.Commands() {
			if strings.HasPrefix(command, "show map") || command == "show servers state" || strings.Contains(command, "bystander") {
				return fmt.Errorf("one event cost %q", command)
			}
		}
		return nil
	})
}

func pollingOldMarathon(c *cluster) {
	c.replaceMarathon(marathontest.Options{Version: marathontest.Version0_7, Shuffle: true}, "/bystander")
	c.run("--poll", "50ms", "--resync", "1h")
	app := checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test")
	app.Env, app.Labels = app.Labels, nil
	tasks := c.deploy(app, 2)
	c.awaitApp("/web", c.url(httpPort, "/"), "Host", "web.test")
	c.marathon.KillTask("/web", tasks[0].ID)
	c.awaitServers("web_10000", tasks[1])

	// With no leader, this version lists every app without its tasks.
	c.underLoad("/web", "web.test", func() {
		c.marathon.SetFault(marathontest.NoLeader)
		c.marathon.ResetStats()
		c.awaitEqual("whether it was polled twice", "true", func() string { return fmt.Sprint(c.marathon.Stats().Lists >= 2) })
		c.marathon.SetFault(marathontest.NoFault)
	})
	c.marathon.Delete("/web")
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", "web.test")
}

func marathonOutage(c *cluster) {
	c.replaceMarathon(marathontest.Options{Nodes: 3}, "/bystander")
	tasks := c.deploy(checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 2)
	sidecar := c.run("--resync", "1h", "--poll", "100ms")
	c.awaitApp("/web", c.url(httpPort, "/"), "Host", "web.test")
	c.underLoad("/web", "web.test", func() {
		c.marathon.SetFault(marathontest.NoLeader)
		c.awaitLog(sidecar, "502")
		c.marathon.KillTask("/web", tasks[0].ID)
		c.marathon.LoseHealth(true)
		c.marathon.Stop(0)
		c.marathon.Elect(2)
		c.marathon.SetFault(marathontest.NoFault)
		c.awaitServers("web_10000", tasks[1])
	})
}

func stoppingLeavesHAProxyServing(c *cluster) {
	c.deploy(webApp("/web", 10000), 1)
	sidecar := c.run("--marathon-timeout", "1h")
	c.awaitApp("/web", c.url(10000, "/"))
	stream := c.stream(10000, "web.test")

	// It must not wait for a reply that never comes.
	hold := c.marathon.HoldNext("/web")
	defer hold.Release()
	c.awaitEqual("whether a reply is held", "true", func() string {
		c.relabel("/web", "PACER_0_WEIGHT", fmt.Sprint(1+c.marathon.Stats().Apps%200))
		select {
		case <-hold.Caught:
			return "true"
		default:
			return "false"
		}
	})
	c.must(sidecar.Stop())
	c.must(stream.Ping())
	c.expectApp("/web", c.url(10000, "/"))
}

func marathonCredentials(c *cluster) {
	const secret, wrong = "s3cret-word", "wr0ng-word"
	dir := c.t.TempDir()
	secretFile := c.save(dir, "secret", []byte("\ufeff"+secret+"\r\n"))
	accepted := func(args ...string) {
		c.t.Helper()
		r := c.once("plan", append(args, "--check")...)
		c.equal(fmt.Sprint("the status with ", args, r.Stderr), 0, r.Status)
		c.keepsSecret(r.Outcome, secret)
	}
	refused := func(cause string, args ...string) {
		c.t.Helper()
		r := c.once("reconcile", args...)
		c.fails(r, cause)
		c.keepsSecret(r.Outcome, secret, wrong)
	}

	c.replaceMarathon(marathontest.Options{User: "ops", Password: secret, Token: secret, BasePath: "/marathon"}, "/bystander")
	withPassword := func(password string) string { return strings.Replace(c.marathon.URL, "//", "//ops:"+password+"@", 1) }
	accepted("--marathon", withPassword(secret))
	accepted("--marathon-user", "ops", "--marathon-password-file", secretFile)
	accepted("--marathon-token-file", secretFile)
	refused("401")
	refused("401", "--marathon", withPassword(wrong))
	refused("401", "--marathon-token", wrong)

	c.replaceMarathon(marathontest.Options{TLS: true, ServiceAccount: true}, "/bystander")
	account := []string{"--marathon-service-account-file", c.save(dir, "account.json", c.marathon.ServiceAccount())}
	refused("certificate", account...)
	sidecar := c.run(append(account, "--marathon-ca", c.save(dir, "ca.pem", c.marathon.CertificatePEM()))...)
	tasks := c.deploy(webApp("/web", 10000), 2)
	c.awaitServers("web_10000", tasks...)
	c.marathon.SetTokens()
	c.marathon.KillTask("/web", tasks[0].ID)
	c.awaitServers("web_10000", tasks[1])
	if strings.Contains(sidecar.Log(), "PRIVATE KEY") {
		c.t.Error("the log has the account's key")
	}
}

func groupsAndStrictMode(c *cluster) {
	c.relabel("/bystander", "HAPROXY_0_ENABLED", "true")
	apps := []marathontest.App{
		webApp("/silent", 10000),
		webApp("/on", 10001, "HAPROXY_0_ENABLED", "Yes"),
		webApp("/off", 10002, "HAPROXY_0_ENABLED", "false"),
		webApp("/one", 10003, "HAPROXY_0_ENABLED", "1"),
		webApp("/inside", 10004, "HAPROXY_0_GROUP", "internal"),
		webApp("/spaced", 10005, "HAPROXY_GROUP", "internal, external"),
	}
	for _, app := range apps {
		c.deploy(app, 1)
	}
	// The steps build on each other. Where one drops a group, its removals need --force.
	for _, step := range []struct {
		args string
		want []string
	}{
		{"", []string{"/silent", "/on"}},
		{"--strict-mode", []string{"/on"}},
		{"--group external --group internal", []string{"/silent", "/on", "/inside", "/spaced"}},
		{"--force", []string{"/silent", "/on"}},
		{"--group *", []string{"/silent", "/on", "/inside", "/spaced"}},
	} {
		c.expectProblem(c.reconcile(strings.Fields(step.args)...), "/one", "bad-label", "HAPROXY_0_ENABLED")
		var served []string
		for _, app := range apps {
			if id := c.whoAnswers(c.url(uint16(app.Ports[0].Service), "/")); id != "" {
				served = append(served, id)
			}
		}
		c.equal("the apps served with "+step.args, step.want, served)
	}
}
