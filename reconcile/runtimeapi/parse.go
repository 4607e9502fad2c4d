package runtimeapi

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// The parsers clone what they keep, so that one name does not hold a whole reply in memory.

// infoFields reads "show info".
func infoFields(reply string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(reply) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

func parseInfo(reply string) (haproxy.Process, haproxy.Version, error) {
	fields := infoFields(reply)
	version := fields["Version"]
	line := haproxy.ParseVersion(version)
	switch {
	case line == haproxy.Version{} || fields["Pid"] == "":
		return haproxy.Process{}, line, unexpected("show info", reply)
	case !line.AtLeast(2, 6):
		return haproxy.Process{}, line, fmt.Errorf("HAProxy %s cannot add servers while it runs: upgrade it to 2.6 or later", version)
	case fields["Stopping"] == "1":
		return haproxy.Process{}, line, errors.New("this HAProxy process is stopping: wait for the one that replaces it")
	}
	started, _ := strconv.ParseFloat(fields["Start_time_sec"], 64)
	descriptors, _ := strconv.Atoi(fields["Ulimit-n"])
	return haproxy.Process{
		ID:      fields["Pid"] + "@" + fields["Start_time_sec"],
		Version: strings.Clone(version), Started: time.UnixMicro(int64(started * 1e6)), Descriptors: descriptors,
		Can: haproxy.Abilities{
			AddBackends: line.AtLeast(3, 4), AddOptions: true, SetWeights: true, StartChecks: true, StopChecks: true,
			Cookies: true, SetCookies: line.AtLeast(3, 0), CutSessions: true, QuickTraffic: true, Certificates: true, LongAuthorities: line.AtLeast(2, 8),
		},
	}, line, nil
}

// columns finds the wanted names in a header, and returns one more than the highest position.
func columns(header []string, wanted ...string) (positions []int, width int, err error) {
	for _, name := range wanted {
		position := slices.Index(header, name)
		if position < 0 {
			return nil, 0, fmt.Errorf("HAProxy's reply has no %q column: it begins %.80q", name, strings.Join(header, " "))
		}
		positions, width = append(positions, position), max(width, position+1)
	}
	return positions, width, nil
}

// eachRow visits some columns of each row of "show stat". The visitor must not keep the slice.
func eachRow(reply string, wanted []string, visit func(fields []string) (ok bool)) error {
	header, rest, _ := strings.Cut(strings.TrimPrefix(reply, "# "), "\n")
	at, width, err := columns(strings.Split(header, ","), wanted...)
	if err != nil {
		return err
	}
	row, fields := make([]string, 0, width), make([]string, len(at))
	for line := range strings.Lines(rest) {
		if row = appendFields(row[:0], line, width); len(row) < width {
			return unexpected("show stat", line)
		}
		for i, position := range at {
			fields[i] = row[position]
		}
		if !visit(fields) {
			return unexpected("show stat", line)
		}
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

// parseListeners adds the ports in the listener rows of "show stat".
func parseListeners(reply string, ports *[]uint16) error {
	return eachRow(reply, []string{"addr"}, func(fields []string) bool {
		if addr, err := netip.ParseAddrPort(fields[0]); err == nil {
			*ports = append(*ports, addr.Port())
		}
		return true
	})
}

// parseBackends reads the backend rows of "show stat".
func parseBackends(reply string, backends map[string]haproxy.Backend) error {
	return eachRow(reply, []string{"pxname", "status", "mode", "algo", "iid", "cookie"}, func(fields []string) bool {
		id, _ := strconv.Atoi(fields[4]) // Without one, the backend is trusted with no access rule.
		backends[strings.Clone(fields[0])] = haproxy.Backend{
			ID:          id,
			Unpublished: strings.Contains(fields[1], "UNPUB"),
			Mode:        app.Mode(strings.Clone(fields[2])),
			Balance:     app.Balance(strings.Clone(fields[3])),
			LacksCookie: fields[5] == "",
		}
		return true
	})
}

// Bits of srv_admin_state and srv_check_state.
const (
	forcedMaint     = 0x01
	anyMaint        = 0x63
	checkConfigured = 0x02
	checkEnabled    = 0x04
)

// checkPassed is the lowest srv_check_result of a check that has passed.
const checkPassed = 3

// parseServers reads "show servers state".
func parseServers(reply string, backends map[string]haproxy.Backend) error {
	rest, isKnownFormat := strings.CutPrefix(reply, "1\n# ")
	if !isKnownFormat {
		return unexpected("show servers state", reply)
	}
	header, rest, _ := strings.Cut(rest, "\n")
	at, width, err := columns(strings.Fields(header),
		"be_name", "srv_name", "srv_addr", "srv_id", "srv_port", "srv_uweight", "srv_admin_state", "srv_check_state", "srv_op_state", "srv_check_port", "srv_check_result",
		"srv_use_ssl")
	if err != nil {
		return err
	}
	var row []string // One for all lines, which saves a full read megabytes.
	for line := range strings.Lines(rest) {
		row = slices.AppendSeq(row[:0], strings.FieldsSeq(line))
		server, ok := parseServer(row, at, width)
		if !ok {
			return unexpected("show servers state", line)
		}
		name := strings.Clone(row[at[0]])
		backend := backends[name]
		backend.Servers = append(backend.Servers, server)
		backends[name] = backend
	}
	return nil
}

func parseServer(row []string, at []int, width int) (haproxy.Server, bool) {
	if len(row) < width {
		return haproxy.Server{}, false
	}
	var numbers [9]int
	for i := range numbers {
		var err error
		if numbers[i], err = strconv.Atoi(row[at[3+i]]); err != nil {
			return haproxy.Server{}, false
		}
	}
	id, port, weight, admin, check, running, checkPort := numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5], numbers[6]
	server := haproxy.Server{
		Name:         strings.Clone(row[at[1]]),
		ID:           id,
		Weight:       weight,
		Maint:        admin&forcedMaint != 0,
		CheckStopped: check&(checkConfigured|checkEnabled) == checkConfigured,
		CheckRunning: check&checkEnabled != 0,
		CheckPassed:  numbers[7] >= checkPassed,
		CheckPort:    uint16(checkPort),
		UsesTLS:      numbers[8] == 1,
		Down:         running == 0 && admin&anyMaint == 0,
	}
	if addr, err := netip.ParseAddr(row[at[2]]); err == nil {
		server.Addr = netip.AddrPortFrom(addr, uint16(port))
	}
	return server, true
}

// parseEntries reads "show map", whose lines are a reference, a key and a value.
func parseEntries(reply string, table haproxy.Table, entries map[haproxy.Key]string) error {
	for line := range strings.Lines(reply) {
		reference, entry, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if !ok || !strings.HasPrefix(reference, "0x") {
			return unexpected("show map", line)
		}
		name, value, _ := strings.Cut(strings.Clone(entry), " ")
		key := haproxy.Key{Table: table, Name: name}
		if _, isDuplicate := entries[key]; !isDuplicate {
			entries[key] = value
		}
	}
	return nil
}

// parseLookup reads "get map", which has a line for each way that the configuration searches the
// map. A search by prefix may find a shorter key, which does not count.
func parseLookup(reply string, key haproxy.Key, entries map[haproxy.Key]string) error {
	if !strings.HasPrefix(reply, "type=") {
		return unexpected("get map", reply)
	}
	if _, rest, found := strings.Cut(reply, `, key="`+key.Name+`", value="`); found {
		value, _, _ := strings.Cut(rest, `", type="`)
		entries[key] = strings.Clone(value)
	}
	return nil
}

// parseAuthorities reads "show ssl ca-file", whose lines are as in "ca.pem - 2 certificate(s)".
func parseAuthorities(reply string, counts map[string]int) error {
	for line := range strings.Lines(reply) {
		if name, count, isFile := strings.Cut(line, " - "); isFile && !strings.HasPrefix(name, "*") {
			counts[strings.Clone(name)] = haproxy.CountIn(count)
		}
	}
	return nil
}
