package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

// recordedFlags are those of "pacer config" that the folder keeps: all but the ones tagged "unrecorded".
type recordedFlags struct {
	parsed *kong.Context
	flags  []*kong.Flag
}

func newRecordedFlags(parsed *kong.Context) recordedFlags {
	return recordedFlags{parsed, slices.DeleteFunc(slices.Clone(parsed.Selected().Flags), func(flag *kong.Flag) bool { return flag.Tag.Has("unrecorded") })}
}

// values returns what each flag is now. Defaults are included, so that a pacer with others moves nothing.
func (r recordedFlags) values() (values map[string]json.RawMessage, err error) {
	values = map[string]json.RawMessage{}
	for _, flag := range r.flags {
		if values[flag.Name], err = json.Marshal(flag.Target.Interface()); err != nil {
			return nil, fmt.Errorf("recording --%s: %w", flag.Name, err)
		}
	}
	return values, nil
}

func (r recordedFlags) isGiven(flag *kong.Flag) bool {
	return slices.ContainsFunc(r.parsed.Path, func(part *kong.Path) bool { return part.Flag == flag }) ||
		slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" })
}

// keep gives each flag that was left out its earlier value.
func (r recordedFlags) keep(earlier map[string]json.RawMessage) error {
	for _, name := range slices.Sorted(maps.Keys(earlier)) {
		at := slices.IndexFunc(r.flags, func(flag *kong.Flag) bool { return flag.Name == name })
		switch {
		case at < 0 && showValue(earlier[name]) != unset:
			return fmt.Errorf("it was written with --%s, which this pacer does not know", name)
		case at < 0 || r.isGiven(r.flags[at]):
		case json.Unmarshal(earlier[name], r.flags[at].Target.Addr().Interface()) != nil:
			return fmt.Errorf("it records %.80s for --%s, which is not valid for that flag", earlier[name], name)
		}
	}
	return nil
}

// keepEarlierFlags does the work of --update. err is the error with which the record was read.
func (c *configCmd) keepEarlierFlags(flags recordedFlags, earlier layout.Record, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no configuration to update: %w: check --out, or leave out --update to write a new one", err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: run this as the user who owns the folder", err)
	case err != nil:
	case !haproxy.IsOlderFormat(earlier.Format) && earlier.Format != haproxy.LayoutFormat:
		err = fmt.Errorf("it has the format %q, which this pacer does not know", earlier.Format)
	case earlier.IsEdited && !c.Force:
		edit := ""
		if earlier.Edit != "" {
			edit = " (" + earlier.Edit + ")"
		}
		return fmt.Errorf("00-pacer.cfg in %s was edited by hand%s, and an update would undo that, even if it moved a port: "+
			"make each edit a flag, or move it to a *.cfg file of your own, and then give both --update and --force", c.Out, edit)
	default:
		err = flags.keep(earlier.Flags)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be updated, as %w: give all of its flags again, with --force in place of --update", c.Out, err)
	}
	return nil
}

// changedFlags has a line for each flag that differs.
func changedFlags(before, after map[string]json.RawMessage) (lines []string) {
	names := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if was, is := showValue(before[name]), showValue(after[name]); was != is {
			lines = append(lines, fmt.Sprintf("--%s\t%s -> %s", name, console.Printable(was), console.Printable(is)))
		}
	}
	return lines
}

const unset = "(not set)"

// showValue writes a recorded value as it is typed.
func showValue(recorded json.RawMessage) string {
	var value any
	_ = json.Unmarshal(recorded, &value) // A missing value stays nil.
	var parts []string
	switch value := value.(type) {
	case nil:
	case float64: // Zero is a value: it turns a listener off.
		parts = append(parts, string(recorded))
	case []any:
		for _, item := range value {
			parts = append(parts, fmt.Sprint(item))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, fmt.Sprint(key, "=", value[key]))
		}
	default:
		if !reflect.ValueOf(value).IsZero() {
			parts = append(parts, fmt.Sprint(value))
		}
	}
	return cmp.Or(strings.Join(parts, ","), unset)
}
