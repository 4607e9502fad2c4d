package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
)

// cpuTime adds up what processes have used, to the nanosecond, and what their finished children
// used, to the tick. Only reload has such children: "haproxy -c", and the workers that it replaces.
func cpuTime(pids ...int) (total time.Duration, err error) {
	const tick, childUser, childSystem = 10 * time.Millisecond, 13, 14
	for _, pid := range pids {
		var own unix.Timespec
		// This is the clock that clock_getcpuclockid(3) returns.
		if err := unix.ClockGettime(int32(^pid<<3|2), &own); err != nil {
			return 0, fmt.Errorf("the CPU clock of process %d: %w", pid, err)
		}
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			return 0, err
		}
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		user, _ := strconv.Atoi(fields[childUser])
		system, _ := strconv.Atoi(fields[childSystem])
		total += time.Duration(own.Nano()) + time.Duration(user+system)*tick
	}
	return total, nil
}

// procField returns the value of a "name: value" line.
func procField(file, name string) (string, error) {
	text, err := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", errors.Join(err, fmt.Errorf("%s has no %s", file, name))
}

func procMiB(file, name string) (float64, error) {
	value, err := procField(file, name)
	if err != nil {
		return 0, err
	}
	kiB, err := strconv.ParseFloat(strings.TrimSuffix(value, " kB"), 64)
	return kiB / 1024, err
}

// usage is what a one-shot command took.
type usage struct {
	Wall    time.Duration
	PeakMiB float64
}

// timePacer runs pacer under a small parent, because the peak memory that Linux reports for a child
// is never less than its parent's size.
func (s *scene) timePacer(args ...string) (u usage, err error) {
	out := self.Run(append([]string{"timed", string(s.pacer)}, args...)...)
	if out.Status != 0 {
		return u, fmt.Errorf("pacer %s: %s", args[0], out.Stderr)
	}
	return u, json.Unmarshal([]byte(out.Stdout), &u)
}

func runTimed(args []string) error {
	cmd := rig.Binary(args[0]).Command(context.Background(), args[1:]...)
	cmd.Stderr = os.Stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(usage{time.Since(began), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024})
}

// machine is what the figures depend on.
type machine struct {
	CPU       string  `json:"cpu"`
	Cores     int     `json:"cores"`
	MemoryGiB float64 `json:"memory_gib"`
	Kernel    string  `json:"kernel"`
	// Load is the load average as the run began.
	Load    string `json:"load"`
	HAProxy string `json:"haproxy"`
	Pacer   string `json:"pacer"`
}

func describeMachine(pacer rig.Binary) (machine, error) {
	version := pacer.Run("version")
	if version.Status != 0 {
		return machine{}, fmt.Errorf("%s does not run (%s): run \"make build\", or give -pacer", pacer, version.Stderr)
	}
	banner, err := haproxytest.Check(haproxytest.Options{Line: haproxyLine, Dir: os.DevNull, Plain: true, Args: []string{"-v"}})
	if err != nil {
		return machine{}, err
	}
	m := machine{Cores: runtime.NumCPU(), Pacer: strings.TrimSpace(version.Stdout)}
	m.HAProxy, _, _ = strings.Cut(banner, " - ")
	m.CPU, _ = procField("/proc/cpuinfo", "model name") // Some architectures name none.
	memory, errMemory := procMiB("/proc/meminfo", "MemTotal")
	kernel, errKernel := exec.Command("uname", "-srm").Output()
	load, errLoad := os.ReadFile("/proc/loadavg")
	m.MemoryGiB, m.Kernel = memory/1024, strings.TrimSpace(string(kernel))
	m.Load, _, _ = strings.Cut(string(load), " ")
	return m, errors.Join(errMemory, errKernel, errLoad)
}

func (m machine) String() string {
	return fmt.Sprintf("%s, %d cores, %.0f GiB, %s, load %s at the start\n%s; %s", m.CPU, m.Cores, m.MemoryGiB, m.Kernel, m.Load, m.HAProxy, m.Pacer)
}
