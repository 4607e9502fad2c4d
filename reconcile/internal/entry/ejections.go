package entry

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// The checks map records each ejection under SERVICE/ejected/ADDRESS, or SERVICE/ejected/APP for a canary. The value
// is the start, the end, the times of the canary's definition and of an operator's share, the count, the errors and
// requests of the ejected one and of the others, and the task.

const ejectedInfix = "/ejected/"

// EjectionKey returns the address of an ejection's record.
func EjectionKey(e app.Ejection) haproxy.Key {
	return haproxy.Checks.Key(e.Service + ejectedInfix + e.Subject())
}

// IsEjectionKey takes a key of the checks map.
func IsEjectionKey(key haproxy.Key) bool { return strings.Contains(key.Name, ejectedInfix) }

// EjectionValue spells an ejection for its record.
func EjectionValue(e app.Ejection) string {
	return fmt.Sprintf("%s,%s,%s,%s,%d,%d,%d,%d,%d,%s", timeField(e.Since), timeField(e.Until), timeField(e.DefinedAt), timeField(e.SharedAt), e.Count,
		e.Own.Errors, e.Own.Requests, e.Others.Errors, e.Others.Requests, app.PlainWord(e.Task))
}

// ParseEjection is the inverse of [EjectionKey] and [EjectionValue]. The record of a task does not tell its app.
func ParseEjection(key haproxy.Key, value string) app.Ejection {
	fields := splitFields(value, 10)
	number := func(at int) int64 {
		n, _ := strconv.ParseInt(fields[at], 10, 64)
		return n
	}
	service, subject, _ := strings.Cut(key.Name, ejectedInfix)
	e := app.Ejection{
		Service: service, Task: fields[9], Count: int(number(4)),
		Since: parseTime(fields[0]), Until: parseTime(fields[1]), DefinedAt: parseTime(fields[2]), SharedAt: parseTime(fields[3]),
		Own: app.Tally{Errors: number(5), Requests: number(6)}, Others: app.Tally{Errors: number(7), Requests: number(8)},
	}
	e.Address, _ = netip.ParseAddrPort(subject)
	if e.IsOfCanary() {
		e.App = "/" + subject
	}
	return e
}
