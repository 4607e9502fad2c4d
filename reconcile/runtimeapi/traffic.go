package runtimeapi

import (
	"context"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/internal/statrow"
)

// ReadTraffic implements [reconcile.TrafficReader], in two round trips.
func (t *Target) ReadTraffic(ctx context.Context, withServers func(string, reconcile.BackendTraffic) bool) (map[string]reconcile.BackendTraffic, error) {
	s, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()

	var backends map[string]reconcile.BackendTraffic
	var forServers []question
	err = s.ask(ctx, []question{{command: "show stat -1 2 -1", read: func(reply string) error {
		backends = make(map[string]reconcile.BackendTraffic, strings.Count(reply, "\n"))
		return parseStats(reply, func(name, _ string, row statrow.Row) {
			backend := row.Backend()
			if withServers(name, backend) && cli.CheckWords(name) == nil {
				backend.Servers = map[string]reconcile.ServerTraffic{}
				forServers = append(forServers, askServerTraffic(name, backend.Servers))
			}
			backends[name] = backend
		})
	}}})
	if err == nil && len(forServers) > 0 {
		err = s.ask(ctx, forServers)
	}
	return backends, err
}

func askServerTraffic(backend string, servers map[string]reconcile.ServerTraffic) question {
	// Type 4 is servers.
	return question{command: "show stat " + backend + " 4 -1", absent: []string{"No such proxy."}, read: func(reply string) error {
		return parseStats(reply, func(_, name string, row statrow.Row) { servers[name] = row.Server() })
	}}
}

// parseStats visits each row of "show stat". The texts that it passes on keep no reply in memory.
func parseStats(reply string, visit func(proxy, server string, row statrow.Row)) error {
	header, rest, _ := strings.Cut(strings.TrimPrefix(reply, "# "), "\n")
	at, width, err := columns(strings.Split(header, ","), "pxname", "svname", "mode", "status", "check_desc",
		"weight", "act", "bck", "check_code", "scur", "stot", "req_tot", "hrsp_5xx", "econ", "eresp")
	if err != nil {
		return err
	}
	fields := make([]string, 0, width)
	for line := range strings.Lines(rest) {
		if fields = appendFields(fields[:0], line, width); len(fields) < width {
			return unexpected("show stat", line)
		}
		row := statrow.Row{Mode: fields[at[2]], Status: fields[at[3]], CheckDesc: strings.Clone(fields[at[4]])}
		for i, number := range [...]*int64{
			&row.Weight, &row.Active, &row.Backup, &row.CheckCode, &row.Current, &row.Sessions, &row.Requests, &row.Replies5xx, &row.ConnectErrors, &row.ReplyErrors,
		} {
			if text := fields[at[5+i]]; text != "" {
				if *number, err = strconv.ParseInt(text, 10, 64); err != nil {
					return unexpected("show stat", line)
				}
			}
		}
		visit(strings.Clone(fields[at[0]]), strings.Clone(fields[at[1]]), row)
	}
	return nil
}

// appendFields appends up to n fields of a line, without the quotes that HAProxy puts round one with
// a comma. It copies no text, as package csv would for each of the thousand rows of every read.
func appendFields(fields []string, line string, n int) []string {
	start, isQuoted := 0, false
	for i := 0; i < len(line) && len(fields) < n; i++ {
		switch {
		case line[i] == '"':
			isQuoted = !isQuoted
		case line[i] == ',' && !isQuoted:
			field := line[start:i]
			if len(field) > 1 && field[0] == '"' {
				field = field[1 : len(field)-1]
			}
			fields, start = append(fields, field), i+1
		}
	}
	return fields
}
