package runtimeapi

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/internal/statrow"
)

// everyBackend stands for all of them in "show stat".
const everyBackend = "-1"

// ReadTraffic implements [haproxy.TrafficReader], in three round trips.
func (t *Target) ReadTraffic(ctx context.Context, backends []string, withServers func(string, haproxy.BackendTraffic) bool) (map[string]haproxy.BackendTraffic, error) {
	s, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if _, err := s.askWithProcess(ctx, nil); err != nil {
		return nil, err
	}
	if backends == nil {
		backends = []string{everyBackend}
	}
	return s.readTraffic(ctx, backends, withServers)
}

// readTraffic reads some backends, and then the servers of those for which withServers is true. The session must know its process.
func (s *session) readTraffic(ctx context.Context, names []string, withServers func(string, haproxy.BackendTraffic) bool) (map[string]haproxy.BackendTraffic, error) {
	if err := cli.CheckWords(names...); err != nil {
		return nil, err
	}
	backends := map[string]haproxy.BackendTraffic{}
	var forBackends, forServers []question
	readBackends := func(reply string) error {
		return parseStats(reply, func(name, _ string, row statrow.Row) {
			backend := row.Backend()
			if withServers(name, backend) && cli.CheckWords(name) == nil {
				backend.Servers = map[string]haproxy.ServerTraffic{}
				forServers = append(forServers, askServerTraffic(name, backend.Servers))
			}
			backends[name] = backend
		})
	}
	for _, name := range names {
		forBackends = append(forBackends, question{command: "show stat " + name + " 2 -1", absent: []string{"No such proxy."}, read: readBackends})
	}
	err := s.ask(ctx, forBackends)
	if err == nil && len(forServers) > 0 {
		err = s.ask(ctx, forServers)
	}
	return backends, err
}

func askServerTraffic(backend string, servers map[string]haproxy.ServerTraffic) question {
	// Type 4 is servers.
	return question{command: "show stat " + backend + " 4 -1", absent: []string{"No such proxy."}, read: func(reply string) error {
		return parseStats(reply, func(_, name string, row statrow.Row) { servers[name] = row.Server() })
	}}
}

// parseStats visits each row of "show stat". The texts that it passes on keep no reply in memory.
func parseStats(reply string, visit func(proxy, server string, row statrow.Row)) error {
	wanted := []string{
		"pxname", "svname", "mode", "status", "check_desc", "weight", "act", "bck", "check_code", "scur", "stot", "req_tot", "econ", "eresp", "lastsess",
		"hrsp_1xx", "hrsp_2xx", "hrsp_3xx", "hrsp_4xx", "hrsp_5xx",
	}
	return eachRow(reply, wanted, func(fields []string) bool {
		row := statrow.Row{Mode: fields[2], Status: fields[3], CheckDesc: strings.Clone(fields[4])}
		for i, number := range [...]*int64{
			&row.Weight, &row.Active, &row.Backup, &row.CheckCode, &row.Current, &row.Sessions, &row.Requests, &row.ConnectErrors, &row.ReplyErrors,
			&row.LastSession, &row.Replies[0], &row.Replies[1], &row.Replies[2], &row.Replies[3], &row.Replies[4],
		} {
			var err error
			if *number, err = strconv.ParseInt(cmp.Or(fields[5+i], "0"), 10, 64); err != nil {
				return false
			}
		}
		visit(strings.Clone(fields[0]), strings.Clone(fields[1]), row)
		return true
	})
}
