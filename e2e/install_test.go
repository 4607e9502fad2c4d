package e2e

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

const releaseTag = "v1.2.3-rc1"

// terminal runs programs in a folder, with further variables and none of pacer's or git's.
type terminal struct {
	t   *testing.T
	dir string
	env []string
}

func (term terminal) try(argv ...string) (string, error) {
	// Enough for two builds from nothing on a busy machine.
	ctx, cancel := context.WithTimeout(context.Background(), 12*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	inherited := slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(PACER_|GIT_|MAKE|DESTDIR=)`).MatchString)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = term.dir, &stderr
	cmd.Env = slices.Concat(inherited, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}, term.env)
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (term terminal) run(argv ...string) string {
	term.t.Helper()
	out, err := term.try(argv...)
	if err != nil {
		term.t.Fatal(err)
	}
	return out
}

// cloneRelease commits and tags the working tree in a scratch repository, and clones that by URL.
func cloneRelease(t *testing.T) terminal {
	t.Helper()
	_, err := machine.Program("git")
	machine.Require(t, err)
	origin, clone := t.TempDir(), terminal{t: t, dir: t.TempDir()}
	checkout := terminal{t: t, dir: "..", env: []string{"GIT_DIR=" + origin, "GIT_WORK_TREE=."}}
	clone.run("git", "init", "--bare", origin)
	checkout.run("git", "add", "--all")
	checkout.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "Release")
	checkout.run("git", "tag", releaseTag)
	clone.run("git", "clone", "file://"+origin, ".")
	return clone
}

// TestInstall builds in one clone, which is gone before anything that it built runs.
func TestInstall(t *testing.T) {
	t.Parallel()
	_, err := machine.Program("dpkg-deb")
	machine.Require(t, err)
	clone, away := cloneRelease(t), t.TempDir()
	clone.run("make", "install", "PREFIX="+filepath.Join(away, "my prefix"))
	clone.run("make", "install", "DESTDIR="+filepath.Join(away, "stage"), "PREFIX=/opt/pacer")
	clone.run("make", "dist")
	clone.run("mv", "dist", away)
	if err := os.RemoveAll(clone.dir); err != nil {
		t.Fatal(err)
	}
	dist := filepath.Join(away, "dist")
	release := func(arch, extension string) string {
		return filepath.Join(dist, "pacer_"+releaseTag[1:]+"_linux_"+arch+extension)
	}

	t.Run("clone", func(t *testing.T) {
		playMainJob(t, filepath.Join(away, "my prefix/bin/pacer"))
		terminal{t: t}.run("cmp", filepath.Join(away, "my prefix/bin/pacer"), filepath.Join(away, "stage/opt/pacer/bin/pacer"))
	})
	t.Run("checksums", func(t *testing.T) {
		if out := (terminal{t: t, dir: dist}).run("sha256sum", "--check", "--strict", "SHA256SUMS"); strings.Count(out, ": OK") != 4 {
			t.Errorf("want sums of two archives and two packages, got:\n%s", out)
		}
	})
	for arch, processor := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		check := func(t *testing.T, binary string) {
			requireStatic(t, binary, processor)
			if arch == runtime.GOARCH {
				playMainJob(t, binary)
			}
		}
		t.Run("archive/"+arch, func(t *testing.T) {
			root := terminal{t: t, dir: t.TempDir()}
			root.run("tar", "--strip-components=1", "-xzf", release(arch, ".tar.gz"))
			root.run("ls", "LICENSE", "docs/examples/systemd/pacer.service")
			check(t, filepath.Join(root.dir, "pacer"))
		})
		t.Run("deb/"+arch, func(t *testing.T) {
			check(t, filepath.Join(unpackDeb(t, release(arch, ".deb"), arch), "usr/bin/pacer"))
		})
	}
	t.Run("unit", func(t *testing.T) {
		verifyUnit(t, unpackDeb(t, release(runtime.GOARCH, ".deb"), runtime.GOARCH))
	})
}

func requireStatic(t *testing.T, binary string, processor elf.Machine) {
	t.Helper()
	file, err := elf.Open(binary)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if interpreter := file.Section(".interp"); file.Machine != processor || interpreter != nil {
		t.Errorf("want a static program for %s, got one for %s with the interpreter %v", processor, file.Machine, interpreter)
	}
}

// unpackDeb returns the scratch root that it unpacked the package into.
func unpackDeb(t *testing.T, deb, arch string) string {
	t.Helper()
	// dpkg insists on finding ldconfig, which is not on every user's path.
	root := terminal{t: t, dir: t.TempDir(), env: []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}}
	root.run("mkdir", "-p", "var/lib/dpkg")
	root.run("dpkg", "--root", root.dir, "--log", filepath.Join(root.dir, "log"), "--force-not-root,architecture", "--unpack", deb)
	got := root.run("dpkg-query", "--admindir", "var/lib/dpkg", "--show", "--showformat", "${Version} ${Architecture}${Conffiles}", "pacer")
	if want := "1.2.3~rc1 " + arch; !strings.HasPrefix(got, want) || !strings.Contains(got, "/etc/default/pacer") {
		t.Errorf("dpkg has %q, want %q with /etc/default/pacer as a conffile", got, want)
	}
	if mode := root.run("stat", "--format", "%a", "etc/default/pacer.dpkg-new"); mode != "600" {
		t.Errorf("the settings may hold passwords, but have the mode %s", mode)
	}
	return root.dir
}

func verifyUnit(t *testing.T, root string) {
	_, err := machine.Program("systemd-analyze")
	machine.Require(t, err)
	term := terminal{t: t, dir: root}
	const unit = "usr/lib/systemd/system/pacer.service"
	for _, setting := range []string{"User=pacer", "SupplementaryGroups=haproxy", "ExecReload=/bin/kill -HUP $MAINPID"} {
		term.run("grep", "--line-regexp", "--fixed-strings", setting, unit)
	}
	// An exposure of at most 2.5 out of 10.
	term.run("systemd-analyze", "security", "--offline=true", "--threshold=25", filepath.Join(root, unit))
	// The drop-in for certificates must pass as well.
	term.run("install", "-D", "-m", "644", "usr/share/doc/pacer/docs/examples/systemd/certificates.conf", unit+".d/certificates.conf")
	// systemd would look for the program on this machine. It only warns of a misspelt setting.
	term.run("sed", "-i", "s|^ExecStart=|&"+root+"/usr/bin/|", unit)
	if out := term.run("sh", "-c", `systemd-analyze verify "$PWD/$0" 2>&1`, unit); strings.Contains(out, "pacer.service") {
		t.Errorf("systemd-analyze verify:\n%s", out)
	}
}

// playMainJob has a binary write the configuration, fill a real HAProxy once, and then follow Marathon.
func playMainJob(t *testing.T, binary string) {
	t.Helper()
	c := &cluster{
		t: t, pacer: only(rig.Binary(binary)), marathon: marathontest.NewServer(marathontest.Options{}), addr: haproxytest.Loopback(), dir: haproxytest.Dir(t),
	}
	t.Cleanup(c.marathon.Close)
	c.target = haproxytest.Socket(c.dir)
	term := terminal{t: t, dir: c.dir}
	if got := term.run(binary, "version"); !strings.HasPrefix(got, "pacer "+releaseTag+" ") {
		t.Errorf("pacer version says %q, want %s", got, releaseTag)
	}
	term.run(binary, "config", "--haproxy-version", "3.4", "--out", ".", "--socket", c.target, "--bind", c.addr.String(),
		"--http-port", fmt.Sprint(httpPort), "--https-port", fmt.Sprint(httpsPort))
	c.haproxy = haproxytest.Run(t, haproxytest.Options{Line: "3.4", Dir: c.dir})

	c.deploy(webApp("/shop", 10000, "HAPROXY_0_VHOST", "shop.example.com"), 1)
	term.run(append([]string{binary, "reconcile"}, c.args(nil)...)...)
	c.awaitApp("/shop", c.url(httpPort, "/"), "Host", "shop.example.com")

	c.run()
	c.deploy(webApp("/blog", 10001), 1)
	c.awaitApp("/blog", c.url(10001, "/"))
}
