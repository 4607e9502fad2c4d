package e2e

import (
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
)

// unitUser stands for the user "pacer", and its group for "haproxy".
const unitUser = "4711"

// asUnitUser returns pacer as a program that runs as that user, with the capabilities that some unit files give it.
func (c *cluster) asUnitUser(units ...string) binaries {
	c.t.Helper()
	capabilities := "-all"
	for _, unit := range units {
		text, err := os.ReadFile(filepath.Join("../docs/examples/systemd", unit))
		c.must(err)
		for _, match := range regexp.MustCompile(`(?m)^AmbientCapabilities=CAP_(\w+)$`).FindAllStringSubmatch(string(text), -1) {
			capabilities += ",+" + strings.ToLower(match[1])
		}
	}
	dir := haproxytest.Dir(c.t)
	c.must(os.Chmod(dir, 0o755))
	terminal{t: c.t}.run("cp", string(raceBinary(c.t)), dir)
	script := "#!/bin/sh\nexec setpriv --pdeathsig keep --no-new-privs --reuid " + unitUser + " --regid " + unitUser + " --clear-groups --bounding-set " + capabilities +
		" --inh-caps " + capabilities + " --ambient-caps " + capabilities + " " + dir + "/pacer \"$@\"\n"
	c.save(dir, "script", []byte(script))
	// A file that this process has had open for writing may still be busy in a child that is being forked.
	terminal{t: c.t, dir: dir}.run("install", "script", "unit")
	return only(rig.Binary(filepath.Join(dir, "unit")))
}

func TestTheUnitsUserFollowsCertbot(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can run pacer as another user")
	}
	_, err := machine.Program("setpriv")
	machine.Require(t, err)
	d := newDrill(t, setup{})
	root := terminal{t: t, dir: haproxytest.Dir(t)}
	root.run("chmod", "755", ".", d.dir)
	root.run("chgrp", unitUser, d.target)
	live := filepath.Join(root.dir, "live")
	issue := func(version string) []byte {
		pem := d.newCertificate("web.test")
		root.run("install", "-d", "-m", "700", "archive", "live", "live/web")
		d.must(os.WriteFile(filepath.Join(root.dir, "archive", version), pem, 0o600))
		root.run("ln", "-sf", "../../archive/"+version, "live/web/fullchain.pem")
		return pem
	}
	task := d.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 1)[0]

	t.Log("before certbot's first run, plain HTTP is ready, and a folder that is root's is reported")
	d.pacer = d.asUnitUser("pacer.service")
	s := d.runWatched("--cert-dir", live)
	d.awaitStatus(http.StatusOK, s.url+"/readyz")
	s.awaitMatch("/api/v1/status", "The warm folder is out of date", "chown -R "+unitUser, "does not exist")
	root.run("chown", "-R", unitUser, d.dir)
	d.awaitSaved(d.dir, task.Addr.String(), true)

	t.Log("the plain unit cannot read what certbot writes, and says what to do")
	first := issue("1.pem")
	s.awaitMatch("/api/v1/status", "permission denied", "certificates.conf")
	d.must(s.Stop())

	t.Log("with the drop-in it can, also after a renewal")
	d.pacer = d.asUnitUser("pacer.service", "certificates.conf")
	d.run("--cert-dir", live, "--listen", netip.AddrPortFrom(d.addr, adminPort).String())
	d.awaitShown(true, httpsPort, "web.test", first)
	d.awaitShown(true, httpsPort, "web.test", issue("2.pem"))
}
