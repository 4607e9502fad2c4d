package entry

import (
	"encoding/base64"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// HAProxy records each override, so that a pacer which cannot read them applies those that HAProxy has. The keys
// are pacer/drain/TARGET and pacer/label/APP/KEY in the checks map, and the range in the blocks map, where HAProxy
// looks its clients up. The value is the start, the end, 1 if it is forced, 1 if it keeps sessions, and a label's
// value in base64.

func overridePrefix(kind app.OverrideKind) string { return "pacer/" + string(kind) + "/" }

// OverrideKey returns the address of an override's record.
func OverrideKey(key app.OverrideKey) haproxy.Key {
	if key.Kind == app.BlockOverride {
		return haproxy.Blocks.Key(key.Target)
	}
	return haproxy.Checks.Key(path.Join(overridePrefix(key.Kind), key.Target, key.Label))
}

// overrideAt is the inverse of [OverrideKey].
func overrideAt(key haproxy.Key) (_ app.OverrideKey, isOverride bool) {
	if key.Table != haproxy.Checks {
		return app.BlockOverride.Key(key.Name), key.Table == haproxy.Blocks
	}
	if target, isDrain := strings.CutPrefix(key.Name, overridePrefix(app.DrainOverride)); isDrain {
		return app.DrainOverride.Key(target), true
	}
	rest, isLabel := strings.CutPrefix(key.Name, overridePrefix(app.LabelOverride))
	if !isLabel {
		return app.OverrideKey{}, false
	}
	return app.OverrideKey{Kind: app.LabelOverride, Target: path.Dir("/" + rest), Label: path.Base(rest)}, true
}

// OverrideValue spells an override for its record.
func OverrideValue(o app.Override) string {
	fields := []string{timeField(o.Since), timeField(o.Until), flagField(o.Force), flagField(o.KeepSessions), base64.RawURLEncoding.EncodeToString([]byte(o.Value))}
	return strings.TrimSuffix(strings.Join(fields, ","), ",")
}

// ParseOverride returns the override that an entry records. A range that an operator has added to the blocks map
// by hand is none. In any other record, what cannot be read has no end.
func ParseOverride(key haproxy.Key, value string) (o app.Override, isOverride bool) {
	o.OverrideKey, isOverride = overrideAt(key)
	if !isOverride {
		return app.Override{}, false
	}
	fields := splitFields(value, 5)
	if o.Kind == app.BlockOverride && value != "" && fields[3] == "" {
		return app.Override{}, false
	}
	text, _ := base64.RawURLEncoding.DecodeString(fields[4])
	o.Since, o.Until, o.Force, o.KeepSessions, o.Value = parseTime(fields[0]), parseTime(fields[1]), fields[2] == "1", fields[3] == "1", string(text)
	return o, true
}

// splitFields returns so many of a record's fields. Those that it lacks are empty.
func splitFields(value string, count int) []string {
	fields := make([]string, count)
	copy(fields, strings.Split(value, ","))
	return fields
}

// timeField is in Unix milliseconds, or 0 for the zero time.
func timeField(t time.Time) string { return strconv.FormatInt(max(t.UnixMilli(), 0), 10) }

func parseTime(field string) time.Time {
	milliseconds, _ := strconv.ParseInt(field, 10, 64)
	if milliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}
