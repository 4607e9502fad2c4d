package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

// machine is what HAProxy says of its process, with what Linux says of it if it runs here.
type machine struct {
	info    map[string]string
	isLocal bool
	// facts holds those of the layout table that say where HAProxy listens.
	facts map[haproxy.Key]string
}

// portFacts name the ports in the layout table.
var portFacts = []string{"http-port", "https-port", "app-id-port", "stats-port", "service-ports"}

func (m machine) number(name string) int {
	n, _ := strconv.Atoi(m.info[name])
	return n
}

func (m machine) fact(name string) string {
	return m.facts[haproxy.Key{Table: haproxy.Layout, Name: name}]
}

// checkMachine says nothing over the Data Plane API, or of an HAProxy that other checks have found unreadable.
func (c *checklist) checkMachine(ctx context.Context, s cluster.Survey, target haproxy.Target) {
	socket, isSocket := target.(*runtimeapi.Target)
	if !isSocket {
		return
	}
	info, err := socket.Info(ctx)
	if err != nil {
		return
	}
	state, err := readFacts(ctx, socket, append([]string{"bind"}, portFacts...)...)
	if err != nil {
		return
	}
	m := machine{info: info, isLocal: strings.HasPrefix(socket.String(), "unix://"), facts: state.Entries}
	c.checkSharedPorts(m, listeningSockets(m.number("Pid")))
	c.checkDescriptors(m, checkedTasks(s.Listed))
}

// usesPort reports whether one of pacer's listeners has a port.
func (m machine) usesPort(port uint16) bool {
	for _, name := range portFacts {
		for text := range strings.SplitSeq(m.fact(name), "|") {
			if r, ok := layout.ParsePortRange(text); ok && r.First <= port && port <= r.Last {
				return true
			}
		}
	}
	return false
}

// binds reports whether pacer's listeners are on an address that satisfies a test.
func (m machine) binds(test func(netip.Addr) bool) bool {
	return slices.ContainsFunc(strings.Split(m.fact("bind"), "|"), func(text string) bool {
		bound, err := netip.ParseAddr(text)
		return err == nil && test(bound)
	})
}

// includes reports whether a socket on the first address also listens on the second.
func includes(wide, addr netip.Addr) bool {
	return wide == addr || wide.IsUnspecified() && wide.Is4() == addr.Is4()
}

// listeningSocket is a TCP listener of this machine.
type listeningSocket struct {
	addr netip.AddrPort
	// isOwn is set if it is known to be HAProxy's, which takes root or HAProxy's own user.
	isOwn bool
}

// listeningSockets takes HAProxy's process id. Where Linux does not tell, it finds nothing.
//
//nolint:staticcheck // The successor of NetTCP is a netlink library, which one check does not justify.
func listeningSockets(pid int) (sockets []listeningSocket) {
	const listening = 0x0A
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	var files []string
	if process, err := proc.Proc(pid); err == nil {
		files, _ = process.FileDescriptorTargets()
	}
	v4, _ := proc.NetTCP()
	v6, _ := proc.NetTCP6()
	slices.Sort(files)
	for _, line := range slices.Concat(v4, v6) {
		if line.St == listening {
			addr, _ := netip.AddrFromSlice(line.LocalAddr)
			_, isOwn := slices.BinarySearch(files, fmt.Sprintf("socket:[%d]", line.Inode))
			sockets = append(sockets, listeningSocket{netip.AddrPortFrom(addr.Unmap(), uint16(line.LocalPort)), isOwn})
		}
	}
	return sockets
}

func (c *checklist) checkSharedPorts(m machine, listeners []listeningSocket) {
	const check = "shared ports"
	// The rivals take connections that are meant for HAProxy. The wider ones get them only while it is away.
	var rivals []listeningSocket
	var wider []string
	for _, socket := range listeners {
		switch addr := socket.addr.Addr(); {
		case !m.isLocal || !m.usesPort(socket.addr.Port()):
		case m.binds(func(bound netip.Addr) bool { return includes(bound, addr) }):
			rivals = append(rivals, socket)
		case m.binds(func(bound netip.Addr) bool { return includes(addr, bound) }) && !socket.isOwn:
			wider = append(wider, socket.addr.String())
		}
	}
	// In another container, the same process id is some other process's.
	knowsOwn := slices.ContainsFunc(rivals, func(socket listeningSocket) bool { return socket.isOwn })
	var shared []string
	seen := map[netip.AddrPort]bool{}
	for _, socket := range rivals {
		if knowsOwn && !socket.isOwn || !knowsOwn && seen[socket.addr] {
			shared = append(shared, socket.addr.String())
		}
		seen[socket.addr] = true
	}
	list := func(addrs []string) string { return abridge(slices.Compact(slices.Sorted(slices.Values(addrs)))) }
	const fix = `find it with "ss -ltnp" and stop it, or move one of the two to other ports`
	switch {
	case len(rivals) == 0:
		c.note(check, Skipped, "no port of pacer's configuration can be seen from here", "")
	case len(shared) > 0 && knowsOwn:
		c.note(check, Failed, "another process listens on "+list(shared)+", and takes some of the connections", fix)
	case len(shared) > 0:
		c.note(check, Warned, "several sockets listen on "+list(shared)+": unless HAProxy has thread groups, another process takes some of the connections", fix)
	case len(wider) > 0:
		c.note(check, Warned, "another process listens on "+list(wider)+": it gets the connections whenever HAProxy stops, and may keep HAProxy from starting", fix)
	default:
		c.note(check, Passed, "no other process listens on its ports", "")
	}
}

// checkedTasks counts those that have a health check of their own.
func checkedTasks(apps []app.App) (count int) {
	for _, a := range apps {
		for _, service := range a.Services {
			for _, task := range service.Tasks {
				if task.State != app.Ended && task.Check != nil {
					count++
				}
			}
		}
	}
	return count
}

// checkDescriptors repeats HAProxy's own sum. It reserves a descriptor for each checked server in a
// file, though it takes any number of them while it runs.
func (c *checklist) checkDescriptors(m machine, checked int) {
	const (
		check = "descriptors"
		// HAProxy lowers a maxconn of its own choosing to fit the limit, but not below this.
		leastConnections = 100
		// ceiling is the fd-hard-limit of pacer's configuration.
		ceiling = 262144
	)
	limit, connections := m.number("Ulimit-n"), leastConnections
	if most := reconcile.MaxSavedChecks(limit); checked > most {
		c.note(check, Warned, fmt.Sprintf("%d descriptors leave room for %d of %d health checks, so a new HAProxy checks no server until pacer has replaced it", limit, most, checked),
			fmt.Sprintf("let HAProxy take %d or more, by LimitNOFILE, --ulimit nofile, ulimit -n or a higher maxconn", 4*checked+1024))
		return
	}
	if soft, hard := fileLimits(m.number("Pid")); m.isLocal && soft == limit && limit+1 < min(hard, ceiling) {
		// It has taken less than it may, so its maxconn is the operator's.
		limit, connections = min(hard, ceiling), m.number("Maxconn")
	}
	needed := checked + 2*connections + m.number("Listeners") + 3*m.number("Nbthread") + 48
	detail := fmt.Sprintf("a start from the warm folder takes about %d of %d, with %d checked servers", needed, limit, checked)
	switch {
	case limit == 0:
		c.note(check, Skipped, "HAProxy does not say what its limit is", "")
	case needed+checked/10 > limit: // With room for the apps to grow.
		c.note(check, Warned, detail+": HAProxy will not start once that is over the limit",
			fmt.Sprintf("raise HAProxy's limit to %d or more, by LimitNOFILE, --ulimit nofile or ulimit -n, before it next starts", 2*needed))
	default:
		c.note(check, Passed, detail, "")
	}
}

// fileLimits returns how many descriptors a process may have, and how far it may raise that. Both are zero
// where Linux does not tell. Package procfs has only the first.
func fileLimits(pid int) (soft, hard int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid))
	_, line, _ := strings.Cut(string(text), "Max open files")
	_, _ = fmt.Sscan(line, &soft, &hard) // Linux allows no "unlimited" here.
	return soft, hard
}
