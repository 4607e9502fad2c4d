package runtimeapi

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/internal/dumplock"
	"github.com/pacer/pacer/reconcile/layout"
)

// question is a command that changes nothing, with the reader of its reply. A long reply is read in
// parts, so that a full read never holds it whole.
type question struct {
	command string
	read    func(reply string) error
	// absent holds the replies that say there is no such thing.
	absent []string
}

// showInfo asks for the start time in microseconds. A container that restarts within a second repeats both
// its pid and the second.
const showInfo = "show info float"

var (
	noSuchMap = []string{"Unknown map identifier"}
	// The second is from a build without TLS.
	noSuchList = []string{"didn't find the specified filename", "Unknown command"}
)

// Read implements [haproxy.Session], in one round trip once the session knows its process. Traffic takes more.
func (s *session) Read(ctx context.Context, query haproxy.Query) (haproxy.State, error) {
	state := haproxy.State{Backends: map[string]haproxy.Backend{}, Entries: map[haproxy.Key]string{}}
	var questions []question
	var err error
	if query.All {
		questions = askAll(&state, query.OtherTables)
	} else {
		questions, err = askSome(&state, query)
	}
	if err == nil {
		state.Process, err = s.askWithProcess(ctx, questions)
	}
	if err == nil && len(query.Traffic) > 0 {
		state.Traffic, err = s.readTraffic(ctx, query.Traffic, haproxy.HasConnections)
	}
	if err != nil {
		return haproxy.State{}, err
	}
	return state, nil
}

// askWithProcess also asks which process answers. A session's first dump waits for that answer, which
// says whether it needs a lock, and which one.
func (s *session) askWithProcess(ctx context.Context, questions []question) (process haproxy.Process, err error) {
	first := []question{{command: showInfo, read: func(reply string) (err error) {
		process, s.line, err = parseInfo(reply)
		return err
	}}}
	if s.processID != "" || !slices.ContainsFunc(questions, question.isDump) {
		first, questions = append(first, questions...), nil
	}
	err = s.ask(ctx, first)
	if err != nil {
		return process, err
	}
	s.processID = process.ID
	return process, s.ask(ctx, questions)
}

// ask puts the questions in one round trip. For a dump, the session must know its process.
func (s *session) ask(ctx context.Context, questions []question) error {
	end, err := s.beginDumps(ctx, questions)
	if err != nil {
		return err
	}
	defer end()
	s.isDumping.Store(slices.ContainsFunc(questions, question.dumpsState))
	defer s.isDumping.Store(false)

	commands := make([]string, len(questions))
	for i, q := range questions {
		commands[i] = q.command
	}
	var refusal error
	err = s.stream(ctx, commands, partSize, func(i int, part string) {
		if refusal == nil {
			refusal = questions[i].judge(part)
		}
	})
	return cmp.Or(refusal, err)
}

func (q question) dumpsState() bool      { return strings.HasPrefix(q.command, "show servers state") }
func (q question) dumpsStatistics() bool { return strings.HasPrefix(q.command, "show stat ") }

// isDump reports whether HAProxy can pause the reply at a server.
func (q question) isDump() bool { return q.dumpsState() || q.dumpsStatistics() }

// lock needs the process to be known.
func (s *session) lock() dumplock.Lock { return dumplock.New(s.processID, s.folders...) }

// beginDumps keeps deletions out until end is called, if one could crash HAProxy during the questions.
func (s *session) beginDumps(ctx context.Context, questions []question) (end func(), err error) {
	hasUnsafeState := s.line.HasUnsafeStateDump() && slices.ContainsFunc(questions, question.dumpsState)
	hasUnsafeStatistics := s.line.HasUnsafeStatistics() && slices.ContainsFunc(questions, question.dumpsStatistics)
	if !hasUnsafeState && !hasUnsafeStatistics {
		return func() {}, nil
	}
	return s.lock().BeginDump(ctx)
}

// Info returns the fields of "show info", such as "Ulimit-n", from the process that serves now.
func (t *Target) Info(ctx context.Context) (map[string]string, error) {
	s, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	replies, err := s.exchange(ctx, []string{"show info"})
	if err != nil {
		return nil, err
	}
	return infoFields(replies[0]), nil
}

func (q question) judge(reply string) error {
	switch {
	case !strings.HasPrefix(reply, "[3]: ") && !strings.HasPrefix(strings.TrimPrefix(reply, "[6]: "), "Unknown command"):
		return q.read(reply)
	case slices.ContainsFunc(q.absent, func(words string) bool { return strings.Contains(reply, words) }):
		return nil
	default:
		return unexpected(q.command, reply)
	}
}

func askAll(state *haproxy.State, otherTables []haproxy.Table) []question {
	questions := []question{
		{command: "show cli level", read: func(reply string) error {
			if reply != "[6]: admin" {
				return errLowLevel
			}
			return nil
		}},
		// Type 2 is backends alone. Their servers are far cheaper to read from the state dump.
		{command: "show stat -1 2 -1", read: func(reply string) error { return parseBackends(reply, state.Backends) }},
		// Type 8 is listeners.
		{command: "show stat -1 8 -1", read: func(reply string) error { return parseListeners(reply, &state.Ports) }},
		{command: "show servers state", read: func(reply string) error { return parseServers(reply, state.Backends) }},
		{command: "show env HAPROXY_CFGFILES", absent: []string{"Variable not found"}, read: func(reply string) error {
			state.ConfigFiles = strings.Split(strings.TrimPrefix(reply, "HAPROXY_CFGFILES="), ";")
			return nil
		}},
	}
	for _, table := range append(haproxy.Tables(), otherTables...) {
		questions = append(questions, question{
			command: "show map " + layout.Map(table),
			read:    func(reply string) error { return parseEntries(reply, table, state.Entries) },
			absent:  noSuchMap,
		})
	}
	state.Authorities = map[string]int{}
	return append(questions, question{
		command: "show ssl ca-file",
		read:    func(reply string) error { return parseAuthorities(reply, state.Authorities) },
		absent:  noSuchList,
	}, question{
		command: "show ssl crt-list " + layout.CertificateList,
		read: func(reply string) error {
			state.Certificates = append(state.Certificates, haproxy.ParseList(reply)...)
			return nil
		},
		absent: noSuchList,
	})
}

func askSome(state *haproxy.State, query haproxy.Query) ([]question, error) {
	var questions []question
	for _, name := range query.Backends {
		questions = append(questions, question{
			command: "show stat " + name + " 2 -1",
			read:    func(reply string) error { return parseBackends(reply, state.Backends) },
			absent:  []string{"No such proxy."},
		})
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(query.Backends, query.Servers)))) {
		if err := cli.CheckWords(name); err != nil {
			return nil, err
		}
		questions = append(questions, question{
			command: "show servers state " + name,
			read: func(reply string) error {
				if _, isListed := state.Backends[name]; !isListed {
					state.Backends[name] = haproxy.Backend{}
				}
				return parseServers(reply, state.Backends)
			},
			absent: []string{"Can't find backend."},
		})
	}
	for _, key := range query.Entries {
		if err := cli.CheckWords(key.Name); err != nil {
			return nil, fmt.Errorf("reading the %s map: %w", key.Table, err)
		}
		questions = append(questions, question{
			command: "get map " + layout.Map(key.Table) + " " + key.Name,
			read:    func(reply string) error { return parseLookup(reply, key, state.Entries) },
			absent:  noSuchMap,
		})
	}
	return questions, nil
}
