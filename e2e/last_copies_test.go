package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
)

func TestALastGoodCopyFollowsItsAuthority(t *testing.T) {
	t.Parallel()
	for what, each := range map[string]struct {
		isDeleted, isPacerNew bool
		// name is the one in the spoilt file, and defaultCert the flag's value.
		name, defaultCert string
	}{
		"is damaged":                  {name: "*.x.test"},
		"is held":                     {name: "*.x.test", isDeleted: true},
		"is from an earlier pacer":    {name: "*.x.test", isPacerNew: true},
		"is beside the default":       {name: "*.x.test", defaultCert: "lb.pem"},
		"is the default, and deleted": {name: "other.test", defaultCert: "site.pem", isDeleted: true},
		"is the default for no host":  {name: "other.test", defaultCert: "site.pem", isPacerNew: true},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			certificates := t.TempDir()
			flags := []string{"--cert-dir", certificates}
			maker := &cluster{t: t}
			site := maker.newCertificate(each.name)
			maker.save(certificates, "site.pem", site)
			if each.defaultCert != "" {
				maker.save(certificates, "lb.pem", maker.newCertificate("lb.test"))
				flags = append(flags, "--default-cert", each.defaultCert)
			}
			d := newDrill(t, setup{config: flags})
			authorities, first, second := t.TempDir(), d.newAuthority("first"), d.newAuthority("second")
			flags = append(slices.Clip(flags), "--ca-dir", authorities, "--warm-dir", d.dir)
			d.save(authorities, "partners.pem", first.pem)
			d.deploy(webApp("/api", 10000, "HAPROXY_0_VHOST", "api.x.test", "PACER_0_CLIENT_CA", "partners.pem"), 1)
			d.deploy(webApp("/www", 10001, "HAPROXY_0_VHOST", "www.x.test"), 1)
			d.start(flags...)
			ann, bob := first.issue("ann"), caller{shows: second.issue("bob")}
			d.awaitEqual("the answer", "200 CN=ann", d.callOn("api.x.test", "/", caller{shows: ann}))
			if each.isDeleted {
				d.must(os.Remove(filepath.Join(certificates, "site.pem")))
			} else {
				d.save(certificates, "site.pem", site[:100])
			}
			if each.isDeleted && each.defaultCert == "" {
				d.awaitLog("removals are held")
			} else {
				d.awaitLog("bad-certificate")
			}
			d.steadily("as an authority is added", d.callers("ann", "api.x.test", ann), func() {
				if each.isPacerNew {
					d.must(d.sidecar.Stop())
					d.start(flags...)
				}
				d.save(authorities, "partners.pem", slices.Concat(first.pem, second.pem))
				d.awaitEqual("the answer to its client", "200 CN=bob", d.callOn("api.x.test", "/", bob))
				d.relabel("/www", "PACER_0_CLIENT_CA", "partners.pem")
				d.awaitEqual("the answer of a host that has begun to ask", "200 CN=bob", d.callOn("www.x.test", "/", bob))
			})
			d.equal("whether the host has the copy", true, d.shows(httpsPort, "api.x.test", site))
			d.must(d.sidecar.Stop())
			d.must(d.haproxy.Restart())
			d.equal("the answer after a warm start", "200 CN=bob", d.call("www.x.test", bob))
		})
	}
}

func TestAHostThatCannotAskWithoutItsFileIsReported(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	f, first := c.newFolders("*.x.test"), c.newAuthority("first")
	flags := append(f.flags(), cold)
	c.save(f.authorities, "partners.pem", first.pem)
	c.deploy(webApp("/api", 10000, "HAPROXY_0_VHOST", "api.x.test", "PACER_0_CLIENT_CA", "partners.pem"), 1)
	c.reconcile(flags...)
	c.save(f.certificates, "site.pem", c.newCertificate("*.x.test")[:100])
	c.equal("the problems while the copy asks", []string{" bad-certificate"}, c.once("reconcile", flags...).codes())
	c.save(f.authorities, "partners.pem", c.newAuthority("second").pem)
	c.expectProblem(c.once("reconcile", flags...), "/api", app.NoCertificate, "api.x.test", "fix its file")
}

func TestALastGoodCopyGivesWayToALaterCertificate(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	dir, last := t.TempDir(), c.lasting(30, 0, "www.test")
	flags := []string{"--cert-dir", dir, "--warm-dir", c.dir}
	c.save(dir, "site.pem", last)
	c.reconcile(flags...)
	c.save(dir, "site.pem", last[:100])
	c.save(dir, "other.pem", c.lasting(20, 0, "www.test"))
	c.reconcile(flags...)
	c.equal("whether the copy serves beside one that ends sooner", true, c.shows(httpsPort, "www.test", last))
	later := c.lasting(60, 0, "www.test")
	c.save(dir, "other.pem", later)
	c.reconcile(flags...)
	c.equal("whether one that ends later serves", true, c.shows(httpsPort, "www.test", later))
}
