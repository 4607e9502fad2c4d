package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

// shows reports whether a port presents a certificate for a host.
func (c *cluster) shows(port uint16, host string, certificate []byte) bool {
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", netip.AddrPortFrom(c.addr, port).String(),
		&tls.Config{ServerName: host, InsecureSkipVerify: true})
	if err != nil {
		return false
	}
	defer conn.Close()
	leaf, _ := pem.Decode(certificate)
	return bytes.Equal(leaf.Bytes, conn.ConnectionState().PeerCertificates[0].Raw)
}

func (c *cluster) awaitShown(want bool, port uint16, host string, certificate []byte) {
	c.t.Helper()
	c.awaitEqual(fmt.Sprintf("whether port %d shows the certificate", port), fmt.Sprint(want), func() string {
		return fmt.Sprint(c.shows(port, host, certificate))
	})
}

func (s site) tlsPort() {
	for _, mode := range []string{"http", "tcp"} {
		app := s.launch("tls"+mode, 1)
		s.relabel(app.id, "HAPROXY_0_SSL_CERT", "/etc/ssl/site.pem", "HAPROXY_0_MODE", mode)
		s.awaitAppSecurely(app.id, app.port, app.host)
		s.expectStatus(hungUp, s.url(app.port, "/"))

		s.relabel(app.id, "HAPROXY_0_SSL_CERT", "", "HAPROXY_0_BIND_OPTIONS", "ssl crt /etc/ssl/site.pem verify required")
		s.awaitAppSecurely("", app.port, app.host)
		s.expectStatus(hungUp, s.url(app.port, "/"))

		s.relabel(app.id, "HAPROXY_0_BIND_OPTIONS", "")
		s.awaitApp(app.id, s.url(app.port, "/"))
	}
}

func (s site) passthrough() {
	app, live := s.define("through", "PACER_0_TLS", "passthrough")
	app.Labels["HAPROXY_0_VHOST"] += ",*.through.test"
	own := s.newCertificate(live.host)
	app.Tasks = []marathontest.Task{s.startSecureTask(app.ID, own).Listing()}
	s.marathon.Put(app)
	for _, host := range []string{live.host, "Any.Through.Test"} {
		s.awaitShown(true, httpsPort, host, own)
		s.awaitAppSecurely(app.ID, httpsPort, host)
		s.expectStatus(http.StatusNotFound, s.url(httpPort, "/"), "Host", host)
	}

	// An exact host beats a wildcard.
	exact := s.newCertificate("exact.through.test")
	defer os.Remove(s.save(s.certDir, "exact.pem", exact))
	ended := s.launch("ended", 1, "HAPROXY_0_VHOST", "exact.through.test")
	s.awaitAppSecurely(ended.id, httpsPort, "exact.through.test")
	reply, err := rig.GetWith(clientAt(s.addr, ended.host), s.secureURL(httpsPort, "/"), "Host", live.host)
	s.must(err)
	s.equal("the status for the host, in another's TLS", http.StatusMisdirectedRequest, reply.Status)

	s.relabel(app.ID, "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.1")
	s.awaitAppSecurely("", httpsPort, live.host)
	s.awaitShown(true, httpsPort, live.host, own)

	// SNI has no port, and no default.
	for _, hosts := range []string{"*", "ported.test:8443"} {
		s.relabel(app.ID, "HAPROXY_0_VHOST", hosts)
		s.expectProblem(s.once("plan"), app.ID, "bad-label", hosts)
	}
}

func (s site) httpsChecks() {
	app, live := s.define("checked", "HAPROXY_0_BACKEND_SERVER_OPTIONS", "  server {serverName} {host_ipv4}:{port}{cookieOptions}{healthCheckOptions} ssl verify none\n")
	app.HealthChecks = checkedApp("", 0).HealthChecks
	app.HealthChecks[0].Protocol = "MESOS_HTTPS"
	task := s.startSecureTask(app.ID, s.newCertificate(live.host))
	app.Tasks = []marathontest.Task{task.Listing()}
	s.marathon.Put(app)
	s.awaitApp(app.ID, s.url(httpPort, "/"), "Host", live.host)
	s.awaitStat(live.service, task, "check_status", "L7OK")
}

func (s site) certificateFolder() {
	const host = "own.test"
	a := s.launch("certified", 1, "HAPROXY_0_VHOST", host)
	port := s.launch("certifiedport", 1)
	s.relabel(port.id, "HAPROXY_0_SSL_CERT", "site.pem")
	first, second := s.newCertificate(host), s.newCertificate(host)

	file := s.save(s.certDir, "own.pem", first)
	s.awaitShown(true, httpsPort, host, first)
	s.awaitShown(true, port.port, host, first)
	s.awaitAppSecurely(a.id, httpsPort, host)

	s.save(s.certDir, "own.pem", second[:len(second)-60])
	s.awaitLog(s.sidecar, string(app.BadCertificate))
	s.equal("whether the old certificate still serves", true, s.shows(httpsPort, host, first))

	s.save(s.certDir, "own.pem", second)
	s.await(func() error {
		if _, err := s.getSecurely(httpsPort, host, "/"); err != nil {
			s.t.Errorf("during the renewal: %v", err)
		}
		if !s.shows(httpsPort, host, second) || !s.shows(port.port, host, second) {
			return fmt.Errorf("%s is not renewed", host)
		}
		return nil
	})

	s.must(os.Remove(file))
	s.awaitShown(false, httpsPort, host, second)
	s.awaitEqual("whether HAProxy has the certificate", "false", func() string { return fmt.Sprint(strings.Contains(s.command("show ssl cert"), "own")) })
	s.awaitAppSecurely(port.id, port.port, port.host)
}
