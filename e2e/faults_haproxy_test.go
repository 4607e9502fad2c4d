package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

func TestHAProxyIsRefilledWhileMarathonIsDown(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		d := newDrill(t, setup{line: line, config: []string{"--spare-backends", "8"}, isInDocker: true})
		tasks := d.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.example.com"), 2)
		d.start(append(eventsOnly, cold)...)
		awaitFilled := func() {
			t.Helper()
			d.awaitApp("/web", d.url(httpPort, "/"), "Host", "web.example.com")
			d.awaitServers("web_10000", tasks...)
		}
		awaitFilled()
		d.marathon.SetFault(marathontest.Down)

		d.must(d.haproxy.Restart())
		awaitFilled()

		stream, err := rig.OpenStream(netip.AddrPortFrom(d.addr, 10000), "web.example.com")
		d.must(err)
		defer stream.Close()
		d.must(d.haproxy.Reload())
		awaitFilled()
		d.must(stream.Ping())

		t.Log("the stream alone keeps the old process alive")
		d.must(stream.Close())
		d.await(func() error {
			pids, err := d.haproxy.PIDs()
			if err == nil && len(pids) != 1 {
				err = fmt.Errorf("the workers are %v", pids)
			}
			return err
		})

		d.marathon.SetFault(marathontest.NoFault)
		tasks = append(tasks, d.grow("/web"))
		awaitFilled()
	})
}

// Apps come and go faster than there are spares, so both pacers keep claiming the same ones.
func TestTwoPacersRace(t *testing.T) {
	t.Parallel()
	const apps, spares, rounds = 6, 3, 12
	d := newDrill(t, setup{line: "3.0", config: []string{"--spare-backends", fmt.Sprint(spares)}})
	id := func(i int) string { return fmt.Sprint("/app", i%apps) }
	host := func(i int) string { return fmt.Sprintf("app%d.example.com", i%apps) }
	service := func(i int) string { return fmt.Sprintf("app%d_%d", i%apps, 10000+i%apps) }
	var traffic []*rig.Traffic
	for i := range apps {
		traffic = append(traffic, rig.StartTraffic(id(i), 1, 5*time.Millisecond, d.url(httpPort, "/"), "Host", host(i)))
		defer traffic[i].Stop()
	}
	// An app of another profile keeps the list from ever being empty.
	d.deploy(webApp("/anchor", 10050, "HAPROXY_0_MODE", "tcp"), 1)
	d.start()
	d.start()
	d.awaitStreams(2)

	for round := range rounds {
		first, tasks := round*spares, map[int][]*rig.Task{}
		for i := first; i < first+spares; i++ {
			d.marathon.Delete(id(i + spares))
			tasks[i] = d.deploy(webApp(id(i), 10000+i%apps, "HAPROXY_0_VHOST", host(i)), 2)
		}
		for i := range tasks {
			d.awaitApp(id(i), d.url(httpPort, "/"), "Host", host(i))
			d.awaitServers(service(i), tasks[i]...)
			d.awaitStatus(http.StatusNotFound, d.url(httpPort, "/"), "Host", host(i+spares))
		}
	}
	d.awaitEmptyPlan()
	d.expectBackends(spares + 1)
	for i := range traffic {
		if totals := traffic[i].Stop(); totals.Misrouted > 0 || totals.Requests == totals.Failures {
			t.Errorf("the traffic to %s: %+v", id(i), totals)
		}
	}
}
