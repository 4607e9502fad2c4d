package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
)

var (
	complaint = regexp.MustCompile(`(?im)^.*(\b(warn|warning|error|alert|failed|problems?)\b|^!|^pacer:).*$`)
	// HAProxy 3.4 rightly warns root, who is not the README's reader.
	warningForRoot = regexp.MustCompile(`(?m)^.*HAProxy was started as (the )?root.*$`)
)

// TestTheREADMEsFirstSteps gives a shell the commands as they are written. Only the addresses are the
// test's own, and the version is the line's, as the README says. [TestInstall] covers the commands of make.
func TestTheREADMEsFirstSteps(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		program, err := haproxytest.Program(line)
		machine.Require(t, err)
		c := newBareCluster(t)
		readme, err := os.ReadFile("../README.md")
		c.must(err)
		screen, _, _ := strings.Cut(string(readme), "\n## ")
		screen = strings.NewReplacer(
			"http://marathon.mesos:8080", c.marathon.URL, "127.0.0.1", c.addr.String(), "--haproxy-version 3.4", "--haproxy-version "+line,
		).Replace(screen)
		find := func(pattern string) []string {
			t.Helper()
			match := regexp.MustCompile(pattern).FindStringSubmatch(screen)
			if match == nil {
				t.Fatalf("nothing on the README's first screen matches %s", pattern)
			}
			return match[1:]
		}
		c.deploy(webApp("/shop", 10000, find("`(HAPROXY_GROUP)=(\\S+)` and `(HAPROXY_0_VHOST)=(\\S+)`")...), 1)

		// The last command runs until it is stopped, so it takes the shell's place.
		script := strings.Replace(find("(?s)```sh\n(pacer .*?)```")[0], "\npacer run", "\nexec pacer run", 1)
		page := find(`<http://(\S+)> shows`)[0]
		shell := exec.CommandContext(context.Background(), "sh", "-e", "-c", script)
		shell.Dir, shell.SysProcAttr = c.dir, machine.Child(syscall.SIGKILL)
		shell.Env = []string{
			"PATH=" + filepath.Dir(string(c.pacer.Binary)) + ":" + filepath.Dir(program) + ":" + os.Getenv("PATH"),
			"PACER_LISTEN=" + page, "GORACE=atexit_sleep_ms=0",
		}
		output, err := os.Create(filepath.Join(t.TempDir(), "output"))
		c.must(err)
		defer output.Close()
		shell.Stdout, shell.Stderr = output, output
		printed := func() string { text, _ := os.ReadFile(output.Name()); return string(text) }
		pidFile := filepath.Join(c.dir, find(`kill \$\(cat (\S+)\)`)[0])
		c.must(shell.Start())
		t.Cleanup(func() {
			_, _ = shell.Process.Kill(), shell.Wait()
			text, _ := os.ReadFile(pidFile)
			if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || syscall.Kill(pid, syscall.SIGTERM) != nil {
				t.Errorf("HAProxy cannot be stopped as the README says: its pid file has %q", text)
			}
			if t.Failed() {
				t.Logf("the commands printed:\n%s", printed())
			}
		})

		request := find("`curl -H '(\\S+): (\\S+)' (\\S+)`")
		c.awaitApp("/shop", "http://"+request[2], request[:2]...)
		c.awaitStatus(http.StatusOK, "http://"+page)
		c.awaitStatus(http.StatusOK, "http://"+page+"/readyz")
		if complaints := complaint.FindAllString(warningForRoot.ReplaceAllString(printed(), ""), -1); len(complaints) > 0 {
			t.Errorf("a newcomer would be alarmed by %q", complaints)
		}
		for _, port := range []uint16{httpPort, statsPort, appIDPort, 10000, 10100} {
			_, err := rig.Get(c.url(port, "/"))
			if number := fmt.Sprint(port); errors.Is(err, syscall.ECONNREFUSED) || !strings.Contains(printed(), number) || !strings.Contains(screen, number) {
				t.Errorf("the port %d is not open (%v), or not named by both the commands and the README", port, err)
			}
		}
	})
}
