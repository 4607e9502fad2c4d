package labels

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// label is one of an app's HAPROXY_ or PACER_ labels, and what has come of it so far.
type label struct {
	key, value string
	// name is the key as the table has it, and port its {n} or wholeApp.
	name string
	port int
	spec labelSpec
	// effect starts as the table's.
	effect string
	// backend and restricts are as in [app.Label].
	backend   string
	restricts bool
	// restrictsInMaps is set for a password or a template with an access rule, if pacer enforces that.
	restrictsInMaps bool
	// closes is set once it has closed a port as a [slip].
	closes bool
}

const wholeApp = -1

// parseLabels returns the labels that are, or look as if they are, meant for a load balancer,
// sorted by key. Those that are not in the table have no spec.
func parseLabels(all workload.Settings) []*label {
	var labels []*label
	for key, value := range all {
		if isForLoadBalancer(key) {
			l := &label{key: key, value: string(value)}
			l.name, l.port = splitKey(key)
			l.spec = labelTable[l.name]
			l.effect = l.spec.effect
			l.spec.text = cmp.Or(l.spec.text, l.trailingText())
			labels = append(labels, l)
		}
	}
	slices.SortFunc(labels, compareLabels)
	return labels
}

func compareLabels(a, b *label) int { return strings.Compare(a.key, b.key) }

// splitKey turns HAPROXY_2_PATH into HAPROXY_{n}_PATH and 2.
func splitKey(key string) (name string, port int) {
	prefix, rest, _ := strings.Cut(key, "_")
	digits, rest, _ := strings.Cut(rest, "_")
	if digits == "{n}" {
		return "", wholeApp
	}
	if digits != "" && digits[0] <= '9' {
		if n, err := strconv.Atoi(digits); err == nil && n >= 0 && strconv.Itoa(n) == digits {
			return prefix + "_{n}_" + rest, n
		}
	}
	return key, wholeApp
}

func (l *label) known() bool { return l.spec != labelSpec{} }

// secret reports whether the value must stay out of all output.
func (l *label) secret() bool {
	return !l.known() || l.spec.isSecret || l.spec.text != noText || l.value == workload.NotText
}

// text returns the value without a byte-order mark, and the space around it. That of a missing label is empty.
func (l *label) text() string {
	if l == nil {
		return ""
	}
	return strings.TrimSpace(strings.TrimPrefix(l.value, "\ufeff"))
}

// word is text in lower case.
func (l *label) word() string { return strings.ToLower(l.text()) }

func (l *label) String() string {
	switch {
	case !l.known():
		return fmt.Sprintf("%.100q", l.key)
	case l.secret():
		return l.key
	default:
		return fmt.Sprintf("%s=%.100q", l.key, l.value)
	}
}

func (l *label) explained() app.Label {
	explained := app.Label{Key: l.key, Effect: l.effect, Backend: l.backend, Restricts: l.restricts}
	if !l.secret() {
		explained.Value = l.value
	} else if l.name == labelAuth {
		explained.Realm, explained.User = l.realmAndUser()
	}
	return explained
}

func wholeNumber(lowest, highest int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < lowest || n > highest {
			return 0, fmt.Errorf("write a whole number from %d to %d", lowest, highest)
		}
		return n, nil
	}
}

// parseTime reads ISO 8601. With no zone, as deployment scripts write it, the time is UTC.
func parseTime(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{"2006-01-02T15:04:05", time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, errors.New("write a time like 2024-05-17T09:30:00")
}

func parseBindAddress(text string) (netip.Addr, error) {
	if text == "*" {
		return netip.Addr{}, nil
	}
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, errors.New("write one IP address, or * for all")
	}
	return addr, nil
}
