package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// memoryCap bounds the data of each pacer that meets a limit. One that needs more fails the measure.
const memoryCap = 512 << 20

// limit is one that pacer states, with the apps of a Marathon that takes n of it.
type limit struct {
	name string
	full int
	apps func(n int) []string
	// problem is part of what pacer must report at the full size, or is empty if it must report nothing.
	problem string
}

// appJSON describes an app in the group, with one task. Each label, and more, is written as JSON has it.
func appJSON(id string, ports int, more string, labels ...string) string {
	list := func(first int) string {
		return numbered(ports, ",", func(i int) string { return fmt.Sprint(first + i) })
	}
	return fmt.Sprintf(`{"id":%q,%s"ports":[%s],"labels":{%s},"tasks":[{"id":"%s.1","host":"127.1.0.1","ports":[%s],"state":"TASK_RUNNING"}]}`,
		id, more, list(10000), strings.Join(append(labels, `"HAPROXY_GROUP":"external"`), ","), id[1:], list(20000))
}

func oneApp(labels ...string) []string { return []string{appJSON("/a", 1, "", labels...)} }

func label(key, value string) string { return fmt.Sprintf("%q:%q", "HAPROXY_"+key, value) }

func padding(bytes int) string { return `"env":{"X":"` + strings.Repeat("x", bytes) + `"},` }

var limits = []limit{
	{"10,000 ranges", 10_000, func(n int) []string { return oneApp(label("0_BACKEND_NETWORK_ALLOWED_ACL", costlyRanges(n))) }, ""},
	{"10,000 hosts", 10_000, func(n int) []string { return oneApp(label("0_VHOST", numbered(n, ",", nthHost))) }, ""},
	{"10,000 paths behind an allow list", 10_000, func(n int) []string {
		paths := numbered(n, " ", func(i int) string { return fmt.Sprintf("/section/%05d", i) })
		return oneApp(label("0_VHOST", "a.test"), label("0_PATH", paths), label("0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.1"))
	}, ""},
	{"paths of 1,000 bytes, on 1,000 hosts", 1000, func(n int) []string {
		return oneApp(label("0_VHOST", numbered(1000, ",", nthHost)), label("0_PATH", "/"+strings.Repeat("p", n-1)))
	}, ""},
	{"1,000 routes by a template", 1000, func(n int) []string {
		return oneApp(label("0_VHOST", numbered(n/2, ",", nthHost)), label("0_HTTP_FRONTEND_ACL",
			"  acl host_{cleanedUpHostname} hdr_end(host) -i {hostname}\n  use_backend {backend} if host_{cleanedUpHostname}\n"),
			label("0_HTTP_FRONTEND_ACL_ONLY", "  acl host_{cleanedUpHostname} hdr_end(host) -i {hostname}\n"))
	}, ""},
	{"a template of 16 kB", 16 << 10, func(n int) []string {
		const line = "  timeout server 90s\n"
		return oneApp(label("0_VHOST", "a.test"), label("0_BACKEND_HTTP_OPTIONS", strings.Repeat(line, n/len(line))))
	}, ""},
	{"1,000 ports", 1000, func(n int) []string {
		return []string{appJSON("/a", n, "", numbered(n, ",", func(i int) string { return label(fmt.Sprint(i, "_VHOST"), nthHost(i)) }))}
	}, ""},
	{"20 ports of 10,000 routes each, refused", 10_000, func(n int) []string {
		paths := numbered(100, " ", func(i int) string { return fmt.Sprint("/p", i) })
		return []string{appJSON("/a", 20, "", numbered(20, ",", func(port int) string {
			hosts := numbered(max(n/100, 1), ",", func(i int) string { return nthHost(100*port + i) })
			return label(fmt.Sprint(port, "_VHOST"), hosts) + "," + label(fmt.Sprint(port, "_PATH"), paths)
		}))}
	}, "all the app's ports together"},
	{"1 MiB of unknown labels", 1 << 20, func(n int) []string {
		return oneApp(numbered(n/17, ",", func(i int) string { return label(fmt.Sprintf("X%06d", i), "y") }))
	}, "unknown-label"},
	{"a label of 31 MiB, refused", 31 << 20, func(n int) []string { return oneApp(label("0_VHOST", strings.Repeat("a,", n/2))) }, "labels have"},
	{"an app of 32 MiB", 32 << 20, func(n int) []string { return []string{appJSON("/a", 1, padding(n-1000))} }, ""},
	{"a reply of 512 MiB", 511, func(n int) []string { return otherGroups(n, padding(1<<20)) }, ""},
	{"500,000 ports of tasks", 500_000, func(n int) []string {
		tasks := numbered(n/500, ",", func(i int) string {
			return fmt.Sprintf(`{"id":"a.%d","host":"127.1.%d.%d","ports":[%s],"state":"TASK_RUNNING"}`,
				i, i/250, i%250+1, numbered(500, ",", func(port int) string { return fmt.Sprint(20000 + port) }))
		})
		head, _, _ := strings.Cut(appJSON("/a", 500, "", label("0_GROUP", "external")), `,"HAPROXY_GROUP"`)
		return []string{head + `},"tasks":[` + tasks + `]}`}
	}, ""},
	{"a group of 200 apps with shares", 200, func(n int) (apps []string) {
		for i := range n {
			app := appJSON(fmt.Sprint("/a", i), 1, "", label("DEPLOYMENT_GROUP", "a"), fmt.Sprintf(`"PACER_SHARE":"%d"`, 1+i%7))
			apps = append(apps, strings.Replace(app, "127.1.0.1", fmt.Sprint("127.1.0.", i+1), 1))
		}
		return apps
	}, ""},
}

// otherGroups returns apps that are not served, after one that is. They share their text, but for the id.
func otherGroups(n int, fields string) []string {
	apps, rest := oneApp(), fields+`"tasks":[]}`
	for i := range n {
		apps = append(apps, fmt.Sprintf(`{"id":"/other%d"`, i), rest)
	}
	return apps
}

// serveApps is a Marathon that has nothing but a list, which is its parts joined by commas.
func serveApps(parts []string) *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/apps" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		for i, part := range parts {
			_, _ = io.WriteString(w, map[bool]string{true: `{"apps":[`, false: ","}[i == 0])
			_, _ = io.WriteString(w, part)
		}
		_, _ = io.WriteString(w, "]}")
	}))
}

// cost is what one pacer took, with the first problem that it reported.
type cost struct {
	CPU     time.Duration
	PeakMiB float64
	Problem string
}

// reconcileCapped runs pacer under a small parent, for the reason that [scene.timePacer] does.
func (s *scene) reconcileCapped(marathon string, p *proxy) (c cost, err error) {
	out := self.Run("capped", string(s.pacer), "reconcile", "--force", "--marathon", marathon, "--haproxy", p.Socket())
	if out.Status != 0 {
		return c, fmt.Errorf("pacer reconcile: %.500s", out.Stderr)
	}
	return c, json.Unmarshal([]byte(out.Stdout), &c)
}

// runCapped sets the memory cap for pacer to inherit.
func runCapped(args []string) error {
	if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: memoryCap, Max: memoryCap}); err != nil {
		return err
	}
	cmd := rig.Binary(args[0]).Command(context.Background(), args[1:]...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return err
	}
	state := cmd.ProcessState
	return json.NewEncoder(os.Stdout).Encode(cost{
		state.UserTime() + state.SystemTime(), float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024, string(regexp.MustCompile(`(?m)^! .*`).Find(out)),
	})
}

// The series of a limit.
const (
	tenthCPUName, fullCPUName   = "CPU at a tenth", "CPU in full"
	tenthPeakName, fullPeakName = "peak memory at a tenth", "peak memory in full"
)

// measureLimits has "pacer reconcile" create each limit's apps in HAProxy, and then remove them.
func measureLimits(s *scene) error {
	p, err := s.emptyProxy()
	if err != nil {
		return err
	}
	none := serveApps([]string{`{"id":"/other","tasks":[]}`})
	s.onClose(none.Close)
	var failures []error
	for _, l := range limits {
		r, full := s.row(title("The limit of "+l.name)), max(s.scaled(l.full), 20)
		var servers []*httptest.Server
		enter := func(n int, cpuName, peakName string) entrant {
			marathon := serveApps(l.apps(n))
			servers = append(servers, marathon)
			cpu, peak := r.series(cpuName, milliseconds), r.series(peakName, mebibytes)
			return entrant{s.share(70), func() error {
				made, errMade := s.reconcileCapped(marathon.URL, p)
				if errMade == nil && n == l.full && (!strings.Contains(made.Problem, l.problem) || l.problem == "" && made.Problem != "") {
					errMade = fmt.Errorf("pacer reports %q, want %q", made.Problem, l.problem)
				}
				removed, errRemoved := s.reconcileCapped(none.URL, p)
				cpu.addTime(made.CPU + removed.CPU)
				peak.add(max(made.PeakMiB, removed.PeakMiB))
				return errors.Join(errMade, errRemoved, p.confirmTotal(0))
			}}
		}
		if err := interleave(enter(full/10, tenthCPUName, tenthPeakName), enter(full, fullCPUName, fullPeakName)); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", l.name, err))
		}
		for _, server := range servers {
			server.Close()
		}
	}
	return errors.Join(failures...)
}

// judgeLimit gives no verdict on a row that is about something else.
func (r *row) judgeLimit() {
	r.atMost("CPU, full / tenth", r.find(fullCPUName).median()/r.find(tenthCPUName).median(), 12, times)
	r.atMost("memory, full / tenth", r.find(fullPeakName).median()/r.find(tenthPeakName).median(), 12, times)
}
