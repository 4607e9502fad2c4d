package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/marathon/marathontest"
)

// namedTask refuses a handshake that has another name than it wants, unless that is empty. It answers with the name.
func (c *cluster) namedTask(certificate *tls.Certificate, wants string) []marathontest.Task {
	config := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if wants != "" && hello.ServerName != wants {
			return nil, errors.New("unknown name")
		}
		return certificate, nil
	}}
	return c.secureTaskWith(config, func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Name", r.TLS.ServerName) })
}

func (c *cluster) secureTaskWith(config *tls.Config, handler http.HandlerFunc) []marathontest.Task {
	listener, tasks := c.listenAsTask()
	server := &httptest.Server{Listener: tls.NewListener(listener, config), Config: &http.Server{Handler: handler, ReadHeaderTimeout: patience, ErrorLog: log.New(io.Discard, "", 0)}}
	server.Start()
	c.t.Cleanup(server.Close)
	return tasks
}

func TestVerifiedTasks(t *testing.T) {
	// With no retry, a task that fails its verification gives 503 at once.
	defaults := (&cluster{t: t}).save(t.TempDir(), "defaults", []byte("retries 0\n"))
	onEachTarget(t, []string{"--defaults", defaults}, func(c *cluster, newApp appMaker) {
		dir := c.t.TempDir()
		flags := []string{"--ca-dir", dir, "--warm-dir", c.dir}
		own, other := c.newAuthority("own"), c.newAuthority("other")
		c.save(dir, "own.pem", own.pem)
		c.save(dir, "other.crt", other.pem)
		vault := own.issue("vault.test")
		const line = "server {serverName} {host_ipv4}:{port} ssl "
		rows := []struct {
			labels        []string
			needs, answer string
		}{
			{[]string{"PACER_0_TASK_CA", "own.pem", "PACER_0_TASK_NAME", "vault.test"}, "vault.test", "200 vault.test"},
			{[]string{"PACER_0_TASK_CA", "own.pem"}, "", "200"},
			{[]string{"PACER_0_TASK_NAME", "any.test"}, "any.test", "200 any.test"},
			{[]string{"PACER_0_TASK_CA", "own.pem", "PACER_0_TASK_NAME", "$host", "HAPROXY_0_VHOST", "vault.test"}, "vault.test", "200 vault.test"},
			{[]string{"HAPROXY_0_BACKEND_SERVER_OPTIONS", line + "ca-file /etc/ssl/own.pem verifyhost vault.test check inter 20ms fall 1"}, "vault.test", "200 vault.test"},
			{[]string{"PACER_0_TASK_CA", "other.crt"}, "", "503"},
			{[]string{"PACER_0_TASK_CA", "own.pem", "PACER_0_TASK_NAME", "other.test"}, "", "503"},
			{[]string{"HAPROXY_0_BACKEND_SERVER_OPTIONS", line + "verify required ca-file missing.pem"}, "", "503"},
		}
		client := c.stranger()
		ask := func(n int) func() string {
			return func() string {
				return question{header: "Name"}.ask(client, c.url(appIDPort, ""), "Host", "vault.test:8080", "X-Marathon-App-Id", fmt.Sprint("/app", n))
			}
		}
		for n, row := range rows {
			app := newApp(fmt.Sprint("/app", n), 10000+n, append(row.labels, "HAPROXY_0_MODE", "http")...)
			app.Tasks = c.namedTask(vault, row.needs)
			c.marathon.Put(app)
		}
		checkAll := func(when string) {
			for n, row := range rows {
				c.equal(fmt.Sprint(when, ", the answer with ", row.labels), row.answer, ask(n)())
			}
		}
		c.says(c.reconcile(flags...).Stdout, "bad-authority", "missing.pem")
		checkAll("at first")
		c.startWarm()
		checkAll("after a warm start")

		// It takes several commands, where HAProxy and the transport allow that.
		renewed := slices.Concat(other.pem, own.pem)
		if c.line != "2.6" && c.target == c.haproxy.Socket() {
			renewed = slices.Concat(bytes.Repeat(other.pem, 60), own.pem)
		}
		c.steadily("as the authority is renewed", map[string]func() string{"a client": ask(0), "another": ask(1)}, func() {
			c.save(dir, "own.pem", renewed)
			c.reconcile(flags...)
		})
		checkAll("after a renewal")
		c.equal("the authorities in HAProxy", 2, strings.Count(c.command("show ssl ca-file"), "pacer-ca."))

		status := func() string { return ask(1)()[:3] }
		for _, labels := range [][]string{{"PACER_0_TASK_NAME", "vault.test"}, {"PACER_0_TASK_CA", ""}, {"PACER_0_TASK_CA", "own.pem"}} {
			c.steadily(fmt.Sprint("with ", labels), map[string]func() string{"a client": status}, func() {
				c.relabel("/app1", labels...)
				c.marathon.Update("/app1", func(app *marathontest.App) { app.Tasks = c.namedTask(vault, "") })
				c.reconcile(flags...)
			})
			c.equal(fmt.Sprint("the answer with ", labels), "200 vault.test", ask(1)())
		}

		c.save(dir, "own.pem", other.pem)
		c.reconcile(flags...)
		c.equal("the answer once the task's authority has gone", "503", ask(0)())
	})
}
