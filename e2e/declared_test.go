package e2e

import (
	"net/http"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
)

const ownFrontend = `
frontend mine
    mode tcp
    bind ADDR:13306
    default_backend db_13306
backend db_13306
    mode tcp
backend silent_13307
    mode tcp
`

func TestDeclaredBackendStartsFull(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		d := newDrill(t, setup{
			line: line, config: append([]string{"--service-ports", "10000-10010,16443"}, warmConfig...), own: ownFrontend,
			mutable: []string{"00-pacer.cfg", "pacer-layout.map"},
		})
		tasks := d.deploy(checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.example.com"), 2)
		for id, port := range map[string]int{"/db": 13306, "/silent": 13307, "/listed": 16443} {
			d.deploy(webApp(id, port), 1)
		}
		d.start()
		d.awaitApp("/db", d.url(13306, "/"))
		d.awaitApp("/listed", d.url(16443, "/"))
		d.equal("problems, where only one port has no listener", []string{"/silent " + string(app.PortOutOfRange)}, d.once("plan").codes())

		d.save(d.dir, "web.declared", []byte("backend web_10000 from pacer-http-roundrobin-httpchk\n    http-response set-header X-Declared yes"))
		d.awaitSaved(d.dir, "X-Declared", true)
		end := d.flawlessTraffic("/web", 10000)
		d.must(d.haproxy.Reload())
		d.awaitEqual("the backend", "web_10000", func() string { return d.backend("web_10000") })
		d.awaitEmptyPlan()
		end()
		tasks = append(tasks, d.grow("/web"))
		d.awaitSaved(d.dir, tasks[2].Addr.String(), true)
		d.must(d.sidecar.Stop())

		t.Log("with pacer down, and the folder written anew, HAProxy starts with every server")
		d.reconfigure(line)
		d.must(d.haproxy.Restart())
		reply := d.expectStatus(http.StatusOK, d.url(httpPort, "/"), "Host", "web.example.com")
		d.equal("the operator's header", "yes", reply.Header.Get("X-Declared"))
		d.equal("the tasks that serve", 3, len(d.spread(6, d.url(10000, "/"))))
	})
}
