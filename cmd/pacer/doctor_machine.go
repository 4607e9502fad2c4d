package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/procfs"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

// machine is what HAProxy says of its process, with what Linux says of it if it runs here.
type machine struct {
	info    map[string]string
	isLocal bool
	// facts holds those of the layout table that say where HAProxy listens.
	facts map[reconcile.Key]string
}

func (m machine) number(name string) int {
	n, _ := strconv.Atoi(m.info[name])
	return n
}

func (m machine) fact(name string) string {
	return m.facts[reconcile.Key{Table: reconcile.Layout, Name: name}]
}

// checkMachine says nothing over the Data Plane API, or of an HAProxy that other checks have found unreadable.
func (s survey) checkMachine(ctx context.Context, target reconcile.Target, subject string) []finding {
	socket, isSocket := target.(*runtimeapi.Target)
	if !isSocket {
		return nil
	}
	m, err := readMachine(ctx, socket)
	if err != nil {
		return nil
	}
	list := checklist{subject: subject}
	list.checkSharedPorts(m)
	list.checkDescriptors(m, s.checkedTasks())
	return list.findings
}

func readMachine(ctx context.Context, socket *runtimeapi.Target) (m machine, err error) {
	m.isLocal = strings.HasPrefix(socket.String(), "unix://")
	if m.info, err = socket.Info(ctx); err != nil {
		return m, err
	}
	session, err := socket.Connect(ctx)
	if err != nil {
		return m, err
	}
	defer session.Close()
	var query reconcile.Query
	for _, name := range []string{"bind", "http-port", "https-port", "app-id-port", "service-ports"} {
		query.Entries = append(query.Entries, reconcile.Key{Table: reconcile.Layout, Name: name})
	}
	state, err := session.Read(ctx, query)
	m.facts = state.Entries
	return m, err
}

// competes reports whether a socket takes connections that are meant for one of pacer's listeners.
func (m machine) competes(socket procfs.Listener) bool {
	addr, port := socket.Addr.Addr(), socket.Addr.Port()
	isBound := slices.ContainsFunc(strings.Split(m.fact("bind"), "|"), func(bound string) bool {
		return bound == addr.String() || bound == "0.0.0.0" && addr.Is4() || bound == "::" && addr.Is6()
	})
	ports := append(strings.Split(m.fact("service-ports"), "|"), m.fact("http-port"), m.fact("https-port"), m.fact("app-id-port"))
	return isBound && slices.ContainsFunc(ports, func(text string) bool {
		r, err := parsePortRange(text)
		return err == nil && r.First <= port && port <= r.Last
	})
}

func (c *checklist) checkSharedPorts(m machine) {
	const check = "shared ports"
	sockets := slices.DeleteFunc(procfs.Listeners(), func(socket procfs.Listener) bool { return !m.isLocal || !m.competes(socket) })
	own := procfs.Sockets(m.number("Pid"))
	// In another container, the same process id is some other process's.
	knowsOwn := slices.ContainsFunc(sockets, func(socket procfs.Listener) bool { return own[socket.Inode] })
	var shared []string
	seen := map[string]bool{}
	for _, socket := range sockets {
		addr := socket.Addr.String()
		if knowsOwn && !own[socket.Inode] || !knowsOwn && seen[addr] {
			shared = append(shared, addr)
		}
		seen[addr] = true
	}
	slices.Sort(shared)
	where := abridge(slices.Compact(shared))
	const fix = `find it with "ss -ltnp" and stop it, or move one of the two to other ports`
	switch {
	case len(sockets) == 0:
		c.note(check, skipped, "no port of pacer's configuration can be seen from here", "")
	case len(shared) == 0:
		c.note(check, passed, "no other process listens on its ports", "")
	case knowsOwn:
		c.note(check, failed, "another process listens on "+where+", and takes some of the connections", fix)
	default:
		c.note(check, warned, "several sockets listen on "+where+": unless HAProxy has thread groups, another process takes some of the connections", fix)
	}
}

// checkedTasks counts the servers that the warm folder would give a health check.
func (s survey) checkedTasks() (count int) {
	for _, app := range s.source.apps {
		for _, service := range app.Services {
			for _, task := range service.Tasks {
				if task.Check != nil && task.State != reconcile.Ended {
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
	if soft, hard := procfs.FileLimits(m.number("Pid")); m.isLocal && soft == limit && limit+1 < min(hard, ceiling) {
		// It has taken less than it may, so its maxconn is the operator's.
		limit, connections = min(hard, ceiling), m.number("Maxconn")
	}
	needed := checked + 2*connections + m.number("Listeners") + 3*m.number("Nbthread") + 48
	detail := fmt.Sprintf("a start from the warm folder takes about %d of %d, with %d checked servers", needed, limit, checked)
	switch {
	case limit == 0:
		c.note(check, skipped, "HAProxy does not say what its limit is", "")
	case needed+checked/10 > limit: // With room for the apps to grow.
		c.note(check, warned, detail+": HAProxy will not start once that is over the limit",
			fmt.Sprintf("raise HAProxy's limit to %d or more, by LimitNOFILE, --ulimit nofile or ulimit -n, before it next starts", 2*needed))
	default:
		c.note(check, passed, detail, "")
	}
}
