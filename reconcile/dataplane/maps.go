package dataplane

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/layout"
)

// mapsDir is the API's maps_dir setting under which it reaches pacer's maps by name.
var mapsDir = path.Dir(layout.Map(haproxy.Hosts))

const (
	// reserved characters are refused in a path or a query since 2.9.23, 3.0.19, 3.2.11 and 3.3.3.
	reserved = `<>*;$#&{}"`
	// separators are those at which the API splits HAProxy's description of one entry.
	separators = "=,"
)

// handle returns the API's name for a table's map, or nothing if the configuration lacks it.
func (s *session) handle(ctx context.Context, table haproxy.Table) (string, error) {
	if handles := s.process.maps.Load(); handles != nil {
		return (*handles)[table], nil
	}
	var listed []models.Map
	if err := s.client.get(ctx, s.release.maps(), &listed); err != nil {
		return "", err
	}
	handles := map[haproxy.Table]string{}
	for _, m := range listed {
		table := haproxy.Table(strings.TrimSuffix(path.Base(m.File), ".map"))
		switch {
		case m.File != layout.Map(table):
		case m.StorageName != "":
			handles[table] = m.StorageName
		case handles[table] == "":
			handles[table] = "#" + m.ID // Only older releases take this.
		}
	}
	s.process.maps.Store(&handles)
	return handles[table], nil
}

// readTable returns the value in force for each key.
func (s *session) readTable(ctx context.Context, table haproxy.Table) (map[string]string, error) {
	handle, err := s.handle(ctx, table)
	if err != nil || handle == "" {
		return nil, err
	}
	var listed []models.MapEntry
	if err := s.client.get(ctx, s.release.entries(handle, ""), &listed); err != nil {
		return nil, explain(err, table, handle, "")
	}
	entries := make(map[string]string, len(listed))
	for _, entry := range slices.Backward(listed) {
		entries[entry.Key] = entry.Value
	}
	return entries, nil
}

// explain adds the remedy to a refusal of reserved characters.
func explain(err error, table haproxy.Table, handle, key string) error {
	switch {
	case !refused(err, http.StatusBadRequest, http.StatusUnprocessableEntity):
		return err
	case strings.ContainsAny(handle, reserved):
		return fmt.Errorf("the map %s is out of the Data Plane API's reach: set its maps_dir to %q, as docs/dataplane.md shows: %w", layout.Map(table), mapsDir, err)
	case strings.ContainsAny(key, reserved):
		return fmt.Errorf("this Data Plane API can neither change nor delete a key with any of %s: do it over HAProxy's socket: %w", reserved, err)
	default:
		return err
	}
}

func (s *session) changeEntry(ctx context.Context, verb haproxy.Verb, key haproxy.Key, value string, isBulk bool) error {
	if err := cli.CheckWords(key.Name); err != nil {
		return err
	}
	if err := cli.CheckWords(value); err != nil && verb != haproxy.DeleteEntry {
		return err
	}
	handle, err := s.handle(ctx, key.Table)
	if err != nil {
		return err
	}
	if handle == "" {
		return fmt.Errorf("HAProxy has no map %s: start it from a folder that pacer config wrote", layout.Map(key.Table))
	}
	switch verb {
	case haproxy.AddEntry:
		return explain(s.addEntry(ctx, handle, key, value, isBulk), key.Table, handle, "")
	case haproxy.SetEntry:
		return explain(s.setEntry(ctx, handle, key, value), key.Table, handle, key.Name)
	case haproxy.DeleteEntry:
		return explain(s.deleteEntry(ctx, handle, key), key.Table, handle, key.Name)
	default:
		return unsupported(verb)
	}
}

func (s *session) addEntry(ctx context.Context, handle string, key haproxy.Key, value string, isBulk bool) error {
	if strings.ContainsAny(key.Name, separators) { // It would miss the duplicate that a retry makes.
		return fmt.Errorf("the Data Plane API cannot keep the key %q unique: leave out = and ,", key.Name)
	}
	err := s.client.send(ctx, http.MethodPost, s.release.entries(handle, ""), &models.MapEntry{Key: key.Name, Value: value}, nil)
	switch {
	case refused(err, http.StatusConflict): // It has just found the key.
		return nil
	case err != nil || isBulk:
		return err
	}
	var now models.MapEntry
	if !strings.ContainsAny(key.Name, reserved) && s.client.get(ctx, s.release.entries(handle, key.Name), &now) == nil && now.Key == key.Name {
		return nil
	}
	entries, err := s.readTable(ctx, key.Table)
	if _, exists := entries[key.Name]; !exists {
		return lacksEntry(err, key)
	}
	return nil
}

func lacksEntry(cause error, key haproxy.Key) error {
	return notApplied(cause, "the %s map lacks %q", key.Table, key.Name)
}

// readBackEntries fails each addition whose key is missing, unless a later command has deleted it.
func (s *session) readBackEntries(ctx context.Context, commands []haproxy.Command, results []error) error {
	added := map[haproxy.Key]int{}
	for i, c := range commands {
		switch {
		case c.Verb == haproxy.AddEntry && results[i] == nil:
			added[c.Key] = i
		case c.Verb == haproxy.DeleteEntry:
			delete(added, c.Key)
		}
	}
	found := map[haproxy.Key]string{}
	if err := s.readEntries(ctx, slices.Collect(maps.Keys(added)), found); err != nil {
		return err
	}
	for key, i := range added {
		if _, exists := found[key]; !exists {
			results[i] = lacksEntry(nil, key)
		}
	}
	return nil
}

func (s *session) setEntry(ctx context.Context, handle string, key haproxy.Key, value string) error {
	var now models.MapEntry
	cause := s.client.send(ctx, http.MethodPut, s.release.entries(handle, key.Name), &models.MapEntry{Value: value}, &now)
	if cause == nil && now.Value == value || unusable(cause) {
		return cause
	}
	// Separators spoil the API's own reading back, so only the whole table can tell.
	entries, err := s.readTable(ctx, key.Table)
	if err == nil && entries[key.Name] != value {
		return notApplied(cause, "%q in the %s map does not have its new value", key.Name, key.Table)
	}
	return err
}

// deleteEntry goes on until HAProxy itself finds no such key: 3.4 deletes one copy at a time.
func (s *session) deleteEntry(ctx context.Context, handle string, key haproxy.Key) error {
	for range cli.MaxCopies {
		if err := s.client.delete(ctx, s.release.entries(handle, key.Name)); said(err, "Key not found") {
			return nil
		} else if err != nil {
			return err
		}
	}
	return notApplied(nil, "%q is still in the %s map after %d deletions", key.Name, key.Table, cli.MaxCopies)
}
