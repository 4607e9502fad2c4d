package e2e

import (
	"encoding/csv"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// statsPage returns the body of a page on the statistics port.
func (c *cluster) statsPage(path string) string {
	c.t.Helper()
	response, err := rig.NewClient(&http.Transport{DisableKeepAlives: true}).Get(c.url(statsPort, path))
	c.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	c.must(err)
	c.equal("the status of "+path, http.StatusOK, response.StatusCode)
	return string(body)
}

// drained lists the servers whose tasks marathon-lb's deployment script would now kill.
func (c *cluster) drained(backend string) string {
	c.t.Helper()
	rows, err := csv.NewReader(strings.NewReader(c.statsPage("/haproxy?stats;csv"))).ReadAll()
	c.must(err)
	var servers []string
	for _, row := range rows[1:] {
		column := func(name string) string { return row[slices.Index(rows[0], name)] }
		if column("# pxname") == backend && column("status") == "MAINT" && column("scur") == "0" && column("qcur") == "0" {
			servers = append(servers, column("svname"))
		}
	}
	slices.Sort(servers)
	return strings.Join(servers, " ")
}

func (s site) blueGreen() {
	const host, service = "colours.test", "colours_10092"
	colour := func(name, startedAt string) marathontest.App {
		app, _ := s.define(name, "HAPROXY_0_VHOST", host, "HAPROXY_0_PORT", "10092", "HAPROXY_DEPLOYMENT_GROUP", "colours",
			"HAPROXY_DEPLOYMENT_COLOUR", name, "HAPROXY_DEPLOYMENT_STARTED_AT", startedAt, "HAPROXY_DEPLOYMENT_ALT_PORT", "10093",
			"HAPROXY_DEPLOYMENT_TARGET_INSTANCES", "2", "HAPROXY_DEPLOYMENT_NEW_INSTANCES", "0", "HAPROXY_APP_ID", "/colours")
		app.HealthChecks = checkedApp("", 0).HealthChecks
		return app
	}
	blue, green := colour("blue", "2024-05-01T10:00:00.000001"), colour("green", "2024-05-02T10:00:00.000001")
	old, next := s.startTasks("/colours", 2), s.startTasks("/colours", 2)
	blue.Tasks = []marathontest.Task{old[0].Listing(), old[1].Listing()}
	s.marathon.Put(blue)
	s.awaitApp("/colours", s.url(httpPort, "/"), "Host", host)
	s.awaitApp("/colours", s.url(appIDPort, "/"), "X-Marathon-App-Id", "/colours")
	s.equal("the backend", service, s.backend(service))

	info, err := s.haproxy.Info()
	s.must(err)
	s.equal("the processes", []string{info["Pid"]}, strings.Fields(s.statsPage("/_haproxy_getpids")))
	s.statsPage("/_haproxy_health_check")
	s.says(s.statsPage("/metrics?scope=backend"), `proxy="`+service+`"`)

	s.underLoad("/colours", host, func() {
		s.marathon.Put(green)
		for i, task := range next {
			s.marathon.PutTask(green.ID, task.Listing())
			s.awaitEqual("the drained servers", serverNameOf(old[i]), func() string { return s.drained(service) })
			s.equal("requests to a drained task", 0, s.spread(6, s.url(httpPort, "/"), "Host", host)[old[i].ID])
			s.marathon.KillTask(blue.ID, old[i].ID)
			s.awaitStat(service, old[i], "status", "")
		}
		s.marathon.Delete(blue.ID)
		s.awaitServers(service, next...)
		s.awaitEmptyPlan()
	})
}

func (s site) canary() {
	const host = "birds.test"
	member := func(name, share string, n int) []*rig.Task {
		app, _ := s.define(name, "HAPROXY_0_VHOST", host, "HAPROXY_0_PORT", "10094", "HAPROXY_DEPLOYMENT_GROUP", "birds", "PACER_SHARE", share)
		return s.deploy(app, n)
	}
	member("stable", "90", 3)
	canaries := member("canary", "10", 2)
	expectShare := func(percent float64) {
		s.t.Helper()
		s.awaitEmptyPlan()
		// Whole rounds of the weights give the share, but for a request to each of the five servers.
		round := 0
		for _, columns := range s.servers(s.backend("birds_10094")) {
			weight, err := strconv.Atoi(columns["uweight"])
			s.must(err)
			round += weight
		}
		requests := round * (300/round + 1)
		served := s.spread(requests, s.url(httpPort, "/"), "Host", host)
		if got := 100 * float64(served[canaries[0].ID]+served[canaries[1].ID]) / float64(requests); math.Abs(got-percent) > 1+100*5/float64(requests) {
			s.t.Errorf("the canary got %.1f%% of %d requests, want %v%%", got, requests, percent)
		}
	}
	expectShare(10)
	s.marathon.KillTask("/canary", canaries[0].ID)
	s.relabel("/canary", "PACER_SHARE", "60")
	expectShare(40)
	s.relabel("/canary", "PACER_SHARE", "0")
	s.awaitEmptyPlan()
	s.equal("requests to a canary with no share", 0, s.spread(20, s.url(httpPort, "/"), "Host", host)[canaries[1].ID])
}

func (s site) slowStart() {
	app := s.launch("slow", 1, "PACER_0_WEIGHT", "100")
	s.relabel(app.id, "PACER_0_SLOWSTART", "1h")
	late := s.startTasks(app.id, 1)[0]
	s.marathon.PutTask(app.id, late.Listing())
	s.awaitServers(app.service, app.tasks[0], late)
	s.equal("the full weight", "100", s.stat(app.service, late, "uweight"))
	if served := s.spread(60, s.url(httpPort, "/"), "Host", app.host); served[late.ID] > 10 {
		s.t.Errorf("a task that has just started got %d of 60 requests", served[late.ID])
	}
	s.equal("operations while it ramps up", opCounts{}, s.once("plan").kinds())

	// With nothing else to send requests to, slow tasks take them at once.
	lone, live := s.define("lone", "PACER_0_SLOWSTART", "1h")
	lone.HealthChecks = checkedApp("", 0).HealthChecks
	s.deploy(lone, 1)
	s.awaitApp(lone.ID, s.url(live.port, "/"))
}
