package dataplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/pacer/pacer/reconcile/haproxy"
)

const (
	// batchSize bounds the commands that can reach another process before its arrival is noticed.
	batchSize = 100
	// From bulkSize commands on, an addition gets no request of its own to read it back. Entries are
	// read a table at a time, and a server by the reply to the request that enables it.
	bulkSize = 64
)

// Send implements [haproxy.Session].
func (s *session) Send(ctx context.Context, commands []haproxy.Command) []error {
	results := make([]error, len(commands))
	if len(commands) == 0 {
		return results
	}
	confirmed := 0
	err := s.confirm(ctx, false)
	for err == nil && confirmed < len(commands) {
		end := min(confirmed+batchSize, len(commands))
		if err = s.runBatch(ctx, commands[confirmed:end], results[confirmed:end], len(commands) >= bulkSize); err == nil {
			confirmed = end
		}
	}
	for i := confirmed; i < len(results); i++ {
		results[i] = err
	}
	return results
}

// runBatch fills in the results, which count only if the same process turns out to be up after it.
func (s *session) runBatch(ctx context.Context, commands []haproxy.Command, results []error, isBulk bool) error {
	for i, command := range commands {
		if results[i] = s.run(ctx, command, isBulk); unusable(results[i]) {
			return results[i]
		}
	}
	if isBulk {
		if err := s.readBackEntries(ctx, commands, results); unusable(err) {
			return err
		} else if err != nil {
			return cmp.Or(s.confirm(ctx, false), err)
		}
	}
	return s.confirm(ctx, false)
}

func unusable(err error) bool { return errors.Is(err, errUnavailable) }

func (s *session) run(ctx context.Context, c haproxy.Command, isBulk bool) error {
	switch {
	case c.Server != nil:
		return s.changeServer(ctx, c.Verb, c.Backend, *c.Server, isBulk)
	case c.Key.Table != "":
		return s.changeEntry(ctx, c.Verb, c.Key, c.Value, isBulk)
	case c.Certificate != nil && s.release.hasCertificates():
		return s.changeCertificate(ctx, c.Verb, *c.Certificate)
	default:
		return unsupported(c.Verb)
	}
}

func unsupported(verb haproxy.Verb) error {
	return fmt.Errorf("this Data Plane API cannot %s: use HAProxy's socket", verb)
}

// notApplied is the error for a change that the API accepted, or refused with cause, to no effect.
func notApplied(cause error, format string, args ...any) error {
	if cause != nil {
		return cause
	}
	return fmt.Errorf("the Data Plane API reported success, but %s: check its log and HAProxy's", fmt.Sprintf(format, args...))
}

// namePattern matters because the API puts names into HAProxy's commands as they are.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9_:-][A-Za-z0-9_.:-]*$`)

func checkNames(names ...string) error {
	for _, name := range names {
		if !namePattern.MatchString(name) {
			return fmt.Errorf("%q is not a name that HAProxy takes: use letters, digits and . _ : - only", name)
		}
	}
	return nil
}
