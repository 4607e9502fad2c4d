package dataplane

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/statrow"
)

// Read implements [haproxy.Session].
func (s *session) Read(ctx context.Context, query haproxy.Query) (haproxy.State, error) {
	if err := s.confirm(ctx, query.All); err != nil {
		return haproxy.State{}, err
	}
	state := haproxy.State{
		Process:  s.process.Process,
		Backends: map[string]haproxy.Backend{},
		Entries:  map[haproxy.Key]string{},
	}
	state.Process.Can = s.abilities()
	var err error
	switch {
	case query.All:
		err = s.readAll(ctx, &state, query.OtherTables)
	case len(query.Servers)+len(query.Backends)+len(query.Entries)+len(query.Traffic) > 0:
		err = s.readBackends(ctx, slices.Concat(query.Backends, query.Servers), state.Backends)
		if err == nil {
			err = s.readEntries(ctx, query.Entries, state.Entries)
		}
		if err == nil && len(query.Traffic) > 0 {
			state.Traffic, err = s.readTraffic(ctx, haproxy.HasConnections)
		}
	default:
		return state, nil
	}
	if !unusable(err) {
		// A dead HAProxy explains both what was missing and what was refused.
		err = cmp.Or(s.confirm(ctx, false), err)
	}
	if err != nil {
		s.process.maps.Store(nil)
		return haproxy.State{}, err
	}
	return state, nil
}

func (s *session) abilities() haproxy.Abilities {
	return haproxy.Abilities{
		AddOptions:   s.release.passesAllOptions(),
		SetWeights:   s.release.hasWeights(),
		Certificates: s.release.hasCertificates(),
		// The API passes no cookie on, but from 3.0 HAProxy derives one for a new server by itself.
		Cookies: haproxy.ParseVersion(s.process.Version).AtLeast(3, 0),
	}
}

// readMany reads some backends from the statistics, which have them all.
func (s *session) readMany(ctx context.Context, isWanted func(backend string) bool, into map[string]haproxy.Backend) error {
	backends, err := s.readStats(ctx)
	if err != nil {
		return err
	}
	for name, backend := range backends {
		if !isWanted(name) {
			continue
		}
		weightless := func(server haproxy.Server) bool { return server.Weight == haproxy.UnknownWeight }
		if s.release.hasWeights() && slices.ContainsFunc(backend.Servers, weightless) {
			if backend.Servers, err = s.listServers(ctx, name); err != nil {
				return err
			}
		}
		into[name] = backend
	}
	return nil
}

func (s *session) readAll(ctx context.Context, state *haproxy.State, otherTables []haproxy.Table) (err error) {
	if err := s.readMany(ctx, func(string) bool { return true }, state.Backends); err != nil {
		return err
	}
	s.process.maps.Store(nil) // The API's settings may have changed.
	for _, table := range append(haproxy.Tables(), otherTables...) {
		entries, err := s.readTable(ctx, table)
		if err != nil {
			return err
		}
		for name, value := range entries {
			state.Entries[haproxy.Key{Table: table, Name: name}] = value
		}
	}
	if !s.release.hasCertificates() {
		return nil
	}
	state.Certificates, err = s.listCertificates(ctx)
	if err != nil {
		return err
	}
	state.Authorities, err = s.listAuthorities(ctx)
	return err
}

// More than manyBackends, if they are also over a quarter of all, are read in one request.
const manyBackends = 256

func (s *session) readBackends(ctx context.Context, names []string, into map[string]haproxy.Backend) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if all := s.process.backends.Load(); all != nil && len(names) > max(manyBackends, len(*all)/4) {
		return s.readMany(ctx, func(name string) bool {
			_, found := slices.BinarySearch(names, name)
			return found
		}, into)
	}
	for _, name := range names {
		servers, exists, err := s.readBackend(ctx, name)
		if err != nil {
			return err
		}
		if exists {
			into[name] = haproxy.Backend{Servers: servers}
		}
	}
	return nil
}

// readEntries reads whole tables, because the API garbles a single entry whose value has "=" or ",".
func (s *session) readEntries(ctx context.Context, keys []haproxy.Key, into map[haproxy.Key]string) error {
	tables := map[haproxy.Table]map[string]string{}
	for _, key := range keys {
		entries, isRead := tables[key.Table]
		if !isRead {
			var err error
			if entries, err = s.readTable(ctx, key.Table); err != nil {
				return err
			}
			tables[key.Table] = entries
		}
		if value, exists := entries[key.Name]; exists {
			into[key] = value
		}
	}
	return nil
}

func (s *session) readBackend(ctx context.Context, name string) (servers []haproxy.Server, exists bool, err error) {
	if err := checkNames(name); err != nil {
		return nil, false, err
	}
	servers, err = s.listServers(ctx, name)
	switch {
	case refused(err, http.StatusNotFound):
		return nil, false, nil
	case s.release.admitsMissingBackends() || len(servers) > 0 || unusable(err):
		return servers, true, err
	}
	// Only the statistics tell an empty backend from none. Those of the last full read will do.
	if s.process.backends.Load() == nil {
		if _, err := s.readStats(ctx); err != nil {
			return nil, false, err
		}
	}
	if !(*s.process.backends.Load())[name] {
		return nil, false, nil
	}
	return nil, true, err
}

// statRows returns HAProxy's statistics, in rows that are not nil and have Stats.
func (s *session) statRows(ctx context.Context) ([]*models.NativeStat, error) {
	reply, err := getOne[models.NativeStatsCollection](ctx, s.client, s.release, s.release.stats())
	if err != nil {
		return nil, err
	}
	if reply.Error != "" {
		return nil, fmt.Errorf("the Data Plane API could not read HAProxy's statistics: %s", s.client.printable(reply.Error))
	}
	if slices.ContainsFunc(reply.Stats, func(row *models.NativeStat) bool { return row == nil || row.Stats == nil }) {
		return nil, s.client.unavailable("its statistics have an empty row: check the address")
	}
	return reply.Stats, nil
}

func (s *session) readStats(ctx context.Context) (map[string]haproxy.Backend, error) {
	rows, err := s.statRows(ctx)
	if err != nil {
		return nil, err
	}
	backends, names := map[string]haproxy.Backend{}, map[string]bool{}
	for _, row := range rows {
		switch row.Type {
		case models.NativeStatTypeBackend:
			backend := backends[row.Name]
			backend.ID, backend.Mode = int(orZero(row.Stats.Iid)), app.Mode(row.Stats.Mode)
			backend.Unpublished = strings.Contains(row.Stats.Status, "UNPUB")
			backend.LacksCookie = row.Stats.Cookie == ""
			if row.Stats.Algo != "unknown" {
				backend.Balance = app.Balance(row.Stats.Algo)
			}
			backends[row.Name], names[row.Name] = backend, true
		case models.NativeStatTypeServer:
			backend := backends[row.BackendName]
			backend.Servers = append(backend.Servers, serverFromStats(row.Name, row.Stats))
			backends[row.BackendName], names[row.BackendName] = backend, true
		}
	}
	s.process.backends.Store(&names)
	return backends, nil
}

func serverFromStats(name string, stats *models.NativeStatStats) haproxy.Server {
	server := haproxy.Server{Name: name, ID: int(orZero(stats.Sid)), Weight: haproxy.UnknownWeight, Maint: stats.Status == "MAINT"}
	server.Addr, _ = netip.ParseAddrPort(stats.Addr)
	// This is the effective weight, which is the configured one only in full service.
	serving := stats.Status == "no check" || strings.HasPrefix(stats.Status, "UP")
	if serving && stats.Throttle == nil && stats.Weight != nil {
		server.Weight = int(*stats.Weight)
	}
	return server
}

// ReadTraffic implements [haproxy.TrafficReader].
func (t *Target) ReadTraffic(ctx context.Context, _ []string, withServers func(string, haproxy.BackendTraffic) bool) (map[string]haproxy.BackendTraffic, error) {
	s := &session{target: t, client: t.client}
	if err := s.confirm(ctx, false); err != nil {
		return nil, err
	}
	return s.readTraffic(ctx, withServers)
}

// readTraffic asks for all rows at once, since the API reads and parses all of them for any filter.
func (s *session) readTraffic(ctx context.Context, withServers func(string, haproxy.BackendTraffic) bool) (map[string]haproxy.BackendTraffic, error) {
	rows, err := s.statRows(ctx)
	if err != nil {
		return nil, err
	}
	backends := map[string]haproxy.BackendTraffic{}
	for _, row := range rows {
		if row.Type == models.NativeStatTypeBackend {
			backend := rowOf(row.Stats).Backend()
			if withServers(row.Name, backend) {
				backend.Servers = map[string]haproxy.ServerTraffic{}
			}
			backends[row.Name] = backend
		}
	}
	for _, row := range rows {
		if servers := backends[row.BackendName].Servers; servers != nil && row.Type == models.NativeStatTypeServer {
			servers[row.Name] = rowOf(row.Stats).Server()
		}
	}
	return backends, nil
}

func rowOf(s *models.NativeStatStats) statrow.Row {
	return statrow.Row{
		Mode: s.Mode, Status: s.Status, CheckDesc: s.CheckDesc,
		Weight: orZero(s.Weight), Active: orZero(s.Act), Backup: orZero(s.Bck), CheckCode: orZero(s.CheckCode),
		Current: orZero(s.Scur), Sessions: orZero(s.Stot), Requests: orZero(s.ReqTot),
		ConnectErrors: orZero(s.Econ), ReplyErrors: orZero(s.Eresp), LastSession: orZero(s.Lastsess),
		Replies: [...]int64{orZero(s.Hrsp1xx), orZero(s.Hrsp2xx), orZero(s.Hrsp3xx), orZero(s.Hrsp4xx), orZero(s.Hrsp5xx)},
	}
}
