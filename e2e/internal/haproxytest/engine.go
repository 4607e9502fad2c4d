package haproxytest

import (
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/pacer/pacer/e2e/internal/machine"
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

// docker runs the image that it names.
type docker string

func (d docker) String() string { return "in Docker (" + string(d) + ")" }

func (d docker) argv(name string, folders, arguments []string) []string {
	argv := []string{
		"docker", "run", "--rm", "--name", name, "--pull", "never", "--network", "host", "--log-driver", "none",
		"--user", fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()), "--workdir", "/", "--entrypoint", "haproxy",
		"--security-opt", "label=disable", // SELinux would keep it out of the folders.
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

// plain runs the program that it names.
type plain string

func (plain) String() string { return "as a plain program" }

func (p plain) argv(_ string, _, arguments []string) []string {
	return append([]string{string(p)}, arguments...)
}

func (plain) signal(r *run, signal syscall.Signal) error {
	if err := syscall.Kill(-r.process.Pid, signal); err != nil || signal != syscall.SIGSTOP {
		return err
	}
	return machine.AwaitStop(r.process.Pid)
}

func (plain) hostPID(_ *run, pid int) (int, error) { return pid, nil }
