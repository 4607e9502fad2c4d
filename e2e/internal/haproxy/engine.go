package haproxy

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// engine is a way to run HAProxy.
type engine interface {
	fmt.Stringer
	// argv returns a command that runs HAProxy in the foreground, under a name, seeing the folders.
	argv(name string, folders, arguments []string) []string
	// signal sends SIGKILL, SIGSTOP or SIGCONT to every process of a run.
	signal(r *run, signal syscall.Signal) error
	// hostPID translates a process id that HAProxy reports into this machine's.
	hostPID(r *run, pid int) (int, error)
}

func newName() string { return "pacer-e2e-" + strings.ToLower(rand.Text()) }

func runOnce(e engine, folders, arguments []string) (string, error) {
	return output(e.argv(newName(), folders, arguments)...)
}

// Lines returns the release lines to test: all four or, if HAPROXY_IMAGE is set, only that image's.
// A test that names another line still gets the image that e2e/setup.sh made.
func Lines() []string {
	if line, _ := customLine(); line != "" {
		return []string{line}
	}
	return []string{"2.6", "3.0", "3.2", "3.4"}
}

var customLine = sync.OnceValues(func() (string, error) {
	image := os.Getenv("HAPROXY_IMAGE")
	if image == "" {
		return "", nil
	}
	banner, err := runOnce(docker(image), nil, []string{"-v"})
	if err != nil {
		return "", fmt.Errorf("HAPROXY_IMAGE does not run: %w", err)
	}
	match := regexp.MustCompile(`HAProxy version (\d+\.\d+)`).FindStringSubmatch(banner)
	if match == nil {
		return "", fmt.Errorf("HAPROXY_IMAGE is not HAProxy 2.6 or later: it says %q", banner)
	}
	return match[1], nil
})

var haveDocker = sync.OnceValue(func() bool {
	why := "PACER_E2E_DOCKER is off"
	if os.Getenv("PACER_E2E_DOCKER") != "off" {
		if _, err := output("docker", "version"); err == nil {
			return true
		}
		why = "No Docker engine answers"
	}
	fmt.Fprintf(os.Stderr, "%s, so HAProxy runs as a plain program.\n", why)
	return false
})

func engineFor(options Options) (engine, error) {
	custom, err := customLine()
	if err != nil {
		return nil, err
	}
	if custom != "" && custom == options.Line && !options.Plain {
		return docker(os.Getenv("HAPROXY_IMAGE")), nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	root := filepath.Join(cache, "pacer", "haproxy", options.Line)
	if _, err := os.Stat(filepath.Join(root, "usr")); err != nil {
		return nil, fmt.Errorf("HAProxy %q is not unpacked: run e2e/setup.sh: %w", options.Line, err)
	}
	if options.Plain || !haveDocker() {
		return plain(root), nil
	}
	return docker("pacer-haproxy:" + options.Line), nil
}

// docker runs the image that it names.
type docker string

func (d docker) String() string { return "in Docker (" + string(d) + ")" }

func (d docker) argv(name string, folders, arguments []string) []string {
	argv := []string{
		"docker", "run", "--rm", "--name", name, "--pull", "never", "--network", "host", "--log-driver", "none",
		"--user", fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()), "--workdir", "/", "--entrypoint", "haproxy",
	}
	for _, folder := range folders {
		argv = append(argv, "--volume", folder+":"+folder)
	}
	return append(append(argv, string(d)), arguments...)
}

func (docker) signal(r *run, signal syscall.Signal) error {
	verb := map[syscall.Signal]string{syscall.SIGKILL: "kill", syscall.SIGSTOP: "pause", syscall.SIGCONT: "unpause"}
	_, err := output("docker", verb[signal], r.name)
	return err
}

func (docker) hostPID(r *run, pid int) (int, error) {
	listing, err := output("docker", "top", r.name, "-o", "pid")
	if err != nil {
		return 0, err
	}
	innermost := regexp.MustCompile(fmt.Sprintf(`(?m)^NSpid:.*\t%d$`, pid))
	for _, candidate := range strings.Fields(listing) {
		if status, err := os.ReadFile("/proc/" + candidate + "/status"); err == nil && innermost.Match(status) {
			return strconv.Atoi(candidate)
		}
	}
	return 0, fmt.Errorf("process %d of container %s is not visible from here", pid, r.name)
}

// plain runs the program that is unpacked in the folder that it names.
type plain string

func (plain) String() string { return "as a plain program" }

func (p plain) argv(_ string, _, arguments []string) []string {
	return append([]string{string(p) + "/haproxy"}, arguments...)
}

func (plain) signal(r *run, signal syscall.Signal) error {
	if err := syscall.Kill(-r.process.Pid, signal); err != nil || signal != syscall.SIGSTOP {
		return err
	}
	// A thread stops only when it is next scheduled, and until then its siblings keep serving.
	awake := regexp.MustCompile(fmt.Sprintf(`\) [RSD] \d+ %d `, r.process.Pid))
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		threads, _ := filepath.Glob("/proc/[0-9]*/task/*/stat")
		if !slices.ContainsFunc(threads, func(thread string) bool {
			stat, _ := os.ReadFile(thread)
			return awake.Match(stat)
		}) {
			return nil
		}
	}
	return fmt.Errorf("process group %d does not stop", r.process.Pid)
}

func (plain) hostPID(_ *run, pid int) (int, error) { return pid, nil }
