package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/reconcile/app"
)

const (
	staffUsers = "userlist staff\n    user ops insecure-password sesame\n"
	// shopBackend begins the declared backend of /shop, and asksPassword is a line for it.
	shopBackend  = "backend shop_10000 from pacer-http-roundrobin\n"
	asksPassword = "    http-request auth unless { http_auth(staff) }\n"
)

var idLine = regexp.MustCompile(`the line "(id [0-9]+)"`)

// lineToAdd returns the line that a plan asks for, as an operator would copy it.
func (c *cluster) lineToAdd() string {
	c.t.Helper()
	out := c.pacer.Run(append([]string{"plan"}, c.args(nil)...)...)
	found := idLine.FindStringSubmatch(out.Stdout)
	if found == nil {
		c.t.Fatalf("the plan names no line: %+v", out)
	}
	return "    " + found[1] + "\n"
}

func (c *cluster) expectClosing(want bool) {
	c.t.Helper()
	c.equal("the status of plan --check-closing", map[bool]int{true: 3}[want], c.once("plan", "--check-closing").Status)
}

func TestADeclaredBackendNamesItsRules(t *testing.T) {
	t.Parallel()
	for line, release := range map[string]string{"3.4": "", "2.6": dataplaneapi.Releases()[0]} {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			s := setup{line: line, own: staffUsers + shopBackend, mutable: []string{"50-own.cfg"}}
			if release != "" {
				s.config = []string{"--dataplane", "--spare-backends", "2"}
			}
			c := newCluster(t, s)
			if release != "" {
				c.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: release, Socket: c.haproxy.Socket()}).Address()
			}
			playChangingPassword(c)
		})
	}
}

func playChangingPassword(c *cluster) {
	const host = "shop.test"
	url := c.url(httpPort, "/")
	c.deploy(webApp("/shop", 10000, "HAPROXY_0_VHOST", host), 1)
	c.reconcile()
	c.expectApp("/shop", url, "Host", host)
	c.expectClosing(false)

	c.relabel("/shop", "HAPROXY_0_AUTH", "staff:ops:$6$salt$hashed-secret")
	c.expectClosing(true)
	line := c.lineToAdd()
	expectText(c.t, c.explain("/shop", "--haproxy", c.target).Declare, "has this backend already", line, "!hashed-secret")
	r := c.reconcile()
	c.expectProblem(r, "/shop", app.AccessNotEnforced, "HAPROXY_0_AUTH")
	c.keepsSecret(r.Outcome, "hashed-secret")
	c.expectStatus(http.StatusServiceUnavailable, url, "Host", host)

	c.save(c.dir, "50-own.cfg", []byte(staffUsers+shopBackend+line+asksPassword))
	c.must(c.haproxy.Restart())
	c.run("--resync", "1h")
	c.awaitStatus(http.StatusUnauthorized, url, "Host", host)
	withLogin := strings.Replace(url, "//", "//ops:sesame@", 1)
	c.awaitApp("/shop", withLogin, "Host", host)

	c.relabel("/shop", "HAPROXY_0_AUTH", "staff:ops:$6$salt$another")
	c.awaitStatus(http.StatusServiceUnavailable, withLogin, "Host", host)
	c.relabel("/shop", "HAPROXY_0_AUTH", "other realm:ops:$6$salt$hashed-secret")
	c.awaitApp("/shop", withLogin, "Host", host)
}

func TestAWarmStartNeedsTheIDOfTheRules(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{own: staffUsers, mutable: []string{"00-pacer.cfg", "pacer-layout.map"}})
	task := d.deploy(webApp("/shop", 10000, "HAPROXY_0_MODE", "http", "HAPROXY_0_AUTH", "staff:ops:hash"), 1)[0]
	restartWith := func(text string) {
		d.save(d.dir, "shop.declared", []byte(text))
		d.equal("the status of config --update", 0, d.pacer.Run("config", "--update", "--out", d.dir).Status)
		d.must(d.haproxy.Restart())
	}
	complete := shopBackend + d.lineToAdd() + asksPassword
	restartWith(complete)
	d.start()
	d.awaitSaved(d.dir, task.Addr.String(), true)
	d.must(d.sidecar.Stop())

	withLogin := strings.Replace(d.url(10000, "/"), "//", "//ops:sesame@", 1)
	restartWith(complete)
	d.expectApp("/shop", withLogin)
	restartWith(shopBackend)
	d.expectStatus(http.StatusServiceUnavailable, d.url(10000, "/"))
}

func TestNoDeclaredBackendOpensWhatItCannotEnforce(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{own: shopBackend + "backend moved_10001 from pacer-http-roundrobin\n    http-request deny\n"})
	c.deploy(webApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.test"), 1)
	const bind, server = "ssl crt /a.pem ca-file /ca.pem verify required", "server {serverName} {host_ipv4}:{port} ssl verify required ca-file /ca.pem"
	for _, test := range []struct {
		label, value string
		code         app.Code
		named        string
	}{
		{"HAPROXY_0_BIND_OPTIONS", bind, "bad-authority", "ca.pem"},
		{"HAPROXY_0_BIND_OPTIONS", bind + " crl-file /crl.pem", "template-not-applied", "HAPROXY_0_BIND_OPTIONS"},
		{"HAPROXY_0_BACKEND_SERVER_OPTIONS", server, "bad-authority", "ca.pem"},
		{"HAPROXY_0_BACKEND_SERVER_OPTIONS", server + " crl-file /crl.pem", "template-not-applied", "HAPROXY_0_BACKEND_SERVER_OPTIONS"},
	} {
		c.reconcile()
		c.expectApp("/shop", c.url(httpPort, "/"), "Host", "shop.test")
		c.relabel("/shop", test.label, test.value)
		c.expectProblem(c.reconcile(), "/shop", test.code, test.named, "not served")
		c.expectStatus(http.StatusServiceUnavailable, c.url(httpPort, "/"), "Host", "shop.test")
		c.equal("servers", 0, len(c.servers("shop_10000")))
		c.relabel("/shop", test.label, "")
	}

	c.deploy(webApp("/moved", 10007, "HAPROXY_0_VHOST", "moved.test"), 1)
	r := c.reconcile()
	c.expectProblem(r, "/moved", app.BackendLeftBehind, "moved_10001", "moved_10007")
	c.expectProblem(r, "", app.BackendUnused, "moved_10001")
	c.expectStatus(http.StatusServiceUnavailable, c.url(httpPort, "/"), "Host", "moved.test")
}

// Neither marathon-lb's frontends nor an operator's read pacer's maps.
func TestAFrontendWithoutMapsNeedsAnIDForAnAllowList(t *testing.T) {
	const sections = "frontend mine\n    mode http\n    bind ADDR:13306\n    default_backend shop_13306\nbackend shop_13306\n    mode http\n"
	const head = "global\n    stats socket %s level admin\ndefaults\n    timeout connect 3s\n    timeout client 30s\n    timeout server 30s\n"
	play := func(c *cluster, restartWith func(line string)) {
		c.deploy(webApp("/shop", 13306, "HAPROXY_0_MODE", "http", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.0/8"), 1)
		line := c.lineToAdd()
		expectText(c.t, c.explain("/shop", "--haproxy", c.target).Declare, line)
		restartWith(line)
		c.equal("problems", []string{}, c.reconcile().codes())
		c.expectApp("/shop", c.url(13306, "/"))
		c.expectClosing(false)

		c.relabel("/shop", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.9.9.9")
		c.expectClosing(true)
		c.expectProblem(c.reconcile(), "/shop", app.AccessNotEnforced, "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "in place of")
		c.expectStatus(http.StatusServiceUnavailable, c.url(13306, "/"))
	}
	t.Parallel()
	t.Run("adopted", func(t *testing.T) {
		t.Parallel()
		c := newBareCluster(t)
		text := fmt.Sprintf(head, c.target) + strings.ReplaceAll(sections, "ADDR", c.addr.String())
		c.save(c.dir, "haproxy.cfg", []byte(text))
		c.haproxy = haproxytest.Run(t, haproxytest.Options{Line: "3.0", Dir: c.dir, Mutable: []string{"haproxy.cfg"}})
		play(c, func(line string) {
			c.save(c.dir, "haproxy.cfg", []byte(text+line))
			c.must(c.haproxy.Restart())
		})
	})
	t.Run("own", func(t *testing.T) {
		t.Parallel()
		c := newCluster(t, setup{line: "3.2", config: fewSpares("3.2"), own: sections, mutable: []string{"50-own.cfg"}})
		play(c, func(line string) {
			c.save(c.dir, "50-own.cfg", []byte(strings.ReplaceAll(sections, "ADDR", c.addr.String())+line))
			c.must(c.haproxy.Restart())
		})
	})
}

func TestAnOldAPISendsNoClearTextToATLSTask(t *testing.T) {
	t.Parallel()
	c, _ := newAPICluster(t, dataplaneapi.Releases()[0])
	c.deploy(webApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.test", "HAPROXY_0_BACKEND_SERVER_OPTIONS", "server a {host_ipv4}:{port} ssl verify none"), 1)
	c.expectProblem(c.reconcile(), "/shop", app.OptionUnsupported, "TLS", "not served")
	c.expectStatus(http.StatusServiceUnavailable, c.url(httpPort, "/"), "Host", "shop.test")
}

// systemdStandIns are the only programs of systemd that the package's script can find. systemd-run insists on
// the unit's settings, and on the flags that pass the command's output and status on.
var systemdStandIns = map[string]string{
	"systemd-sysusers": "",
	"systemctl":        `echo "$1" >>calls; [ "$1" != is-active ] || [ -e active ]`,
	"systemd-run": `for flag in --wait --pipe --property=User=pacer --property=EnvironmentFile=/etc/default/pacer; do
	case " $* " in *" $flag "*) ;; *) exit 1 ;; esac
done
while [ "${1#--}" != "$1" ]; do shift; done
set -a; . ./settings; exec "$@"`,
}

func TestThePackageDoesNotRestartIntoClosingAnApp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{own: shopBackend})
	c.deploy(webApp("/shop", 10000, "HAPROXY_0_MODE", "http"), 1)
	c.deploy(webApp("/never", 10001, "HAPROXY_0_AUTH", "staff:ops:hash"), 1)
	c.reconcile()

	dir := t.TempDir()
	script, err := os.ReadFile("../.ci/debian/postinst")
	c.must(err)
	c.save(dir, "postinst", []byte(strings.NewReplacer("/run/systemd/system", dir, "/usr/bin/pacer", string(c.pacer.Binary)).Replace(string(script))))
	for name, text := range systemdStandIns {
		c.must(os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+text+"\n"), 0o755))
	}
	term := terminal{t: t, dir: dir, env: []string{"DPKG_ROOT=", "PATH=" + dir + ":" + os.Getenv("PATH")}}
	install := func(socket string, restarts bool, phrases ...string) {
		t.Helper()
		c.save(dir, "settings", fmt.Appendf(nil, "PACER_MARATHON=%s\nPACER_HAPROXY=%s\n", c.marathon.URL, socket))
		expectText(t, term.run("sh", "-c", "rm -f calls; sh postinst configure 2>&1"), phrases...)
		c.equal("whether pacer is restarted", restarts, strings.Contains(term.run("cat", "calls"), "restart"))
	}

	install(c.target, false, "!NOT restarted")
	c.save(dir, "active", nil)
	install(c.target, true, "!NOT restarted") // An app that is closed already is no reason to wait.
	install(filepath.Join(dir, "absent.sock"), false, "NOT restarted", "could not check")
	c.relabel("/shop", "HAPROXY_0_AUTH", "staff:ops:hash")
	install(c.target, false, "NOT restarted", "would no longer: shop_10000", `the line "id 1`)
}
