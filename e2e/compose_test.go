package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/marathon/marathontest"
)

// composeTool returns the command that runs Compose, or skips the test.
func composeTool(t *testing.T) []string {
	t.Helper()
	term := terminal{t: t}
	if os.Getenv("PACER_E2E_DOCKER") == "off" {
		t.Skip("PACER_E2E_DOCKER is off")
	}
	if _, err := term.try("docker", "version"); err != nil {
		t.Skipf("no Docker engine answers: %v", err)
	}
	if _, err := term.try("docker", "compose", "version"); err == nil {
		return []string{"docker", "compose"}
	}
	if _, err := exec.LookPath("docker-compose"); err != nil {
		t.Skip(`neither "docker compose" nor docker-compose is installed`)
	}
	return []string{"docker-compose"}
}

// TestCompose runs the Compose file as it is shipped. So that nothing is pulled, pacer's image is the
// Dockerfile's prebuilt stage, and HAProxy's is the one from setup.sh.
func TestCompose(t *testing.T) {
	t.Parallel()
	tool := append(composeTool(t), "--file", "docs/examples/compose.yaml", "--project-name", "pacer-e2e-"+strings.ToLower(rand.Text()))
	compose := func(args ...string) []string { return slices.Concat(tool, args) }
	repository, err := haproxytest.Repository("3.4")
	machine.Require(t, err)
	c := &cluster{t: t, marathon: marathontest.NewServer(marathontest.Options{}), addr: haproxytest.Loopback()}
	t.Cleanup(c.marathon.Close)
	clone := cloneRelease(t)
	clone.env = []string{
		"PACER_STAGE=prebuilt", "HAPROXY_REPOSITORY=" + repository, "HAPROXY_VERSION=3.4", "PACER_BIND=" + c.addr.String(),
		"PACER_MARATHON=" + strings.Join(c.marathon.URLs, ","), "PACER_LISTEN=" + netip.AddrPortFrom(c.addr, adminPort).String(),
		// Compose 1 would otherwise leave the choice of builder to a newer docker command.
		"COMPOSE_DOCKER_CLI_BUILD=0",
	}
	clone.run("make", "image-files")
	t.Cleanup(func() {
		if t.Failed() {
			logs, err := clone.try(compose("logs", "--no-color")...)
			t.Log(logs, err)
		}
		clone.run(compose("down", "--timeout", "1", "--volumes", "--rmi", "local")...)
	})

	c.deploy(webApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.example.com"), 2)
	clone.run(compose("up", "--detach")...)
	c.awaitApp("/shop", c.url(httpPort, "/"), "Host", "shop.example.com")
	c.awaitStatus(http.StatusOK, c.url(adminPort, "/readyz"))
	c.deploy(webApp("/blog", 10001), 1)
	c.awaitApp("/blog", c.url(10001, "/"))

	sidecar, proxy := clone.run(compose("ps", "--quiet", "pacer")...), clone.run(compose("ps", "--quiet", "haproxy")...)
	for _, container := range []string{sidecar, proxy} {
		_, processes, _ := strings.Cut(clone.run("docker", "top", container, "-o", "uid,pid"), "\n")
		for process := range strings.Lines(processes) {
			if strings.Fields(process)[0] != "99" {
				t.Errorf("want only user 99 in a container, got this user and process: %s", process)
			}
		}
	}
	image := clone.run("docker", "inspect", "--format", "{{.Image}}", sidecar)
	if user := clone.run("docker", "inspect", "--format", "{{.Config.User}}", image); user != "99:99" {
		t.Errorf("without Compose, the image would run as %q", user)
	}
	if got := clone.run("docker", "exec", sidecar, "pacer", "version"); !strings.HasPrefix(got, "pacer "+releaseTag+" ") {
		t.Errorf("pacer version says %q, want %s", got, releaseTag)
	}
	requireText := func(path, text string) error {
		archive, err := clone.try("docker", "cp", "--follow-link", sidecar+":"+path, "-")
		if err == nil && !strings.Contains(archive, text) {
			err = fmt.Errorf("%s lacks %q", path, text)
		}
		return err
	}
	c.must(requireText("/etc/ssl/certs/ca-certificates.crt", "BEGIN CERTIFICATE"))

	// With pacer stopped, only the warm folder can tell a new HAProxy of the apps.
	c.await(func() error { return requireText("/etc/haproxy/pacer/pacer-state/ports.map", "blog_10001") })
	clone.run(compose("stop", "--timeout", "30", "pacer")...)
	clone.run(compose("up", "--detach", "--force-recreate", "--timeout", "1", "config", "haproxy")...)
	if clone.run(compose("ps", "--quiet", "haproxy")...) == proxy {
		t.Error("HAProxy's container was not replaced")
	}
	c.awaitApp("/shop", c.url(httpPort, "/"), "Host", "shop.example.com")
	c.awaitApp("/blog", c.url(10001, "/"))
	if state := clone.run("docker", "inspect", "--format", "{{.State.Status}} {{.State.ExitCode}}", sidecar); state != "exited 0" {
		t.Errorf("pacer should have stayed stopped, after a clean exit, but is %q", state)
	}
}
