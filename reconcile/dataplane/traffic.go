package dataplane

import (
	"context"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/statrow"
)

// ReadTraffic implements [haproxy.TrafficReader]. It asks for all rows at once, since the API
// reads and parses all of them for any filter.
func (t *Target) ReadTraffic(ctx context.Context, withServers func(string, haproxy.BackendTraffic) bool) (map[string]haproxy.BackendTraffic, error) {
	s := &session{target: t, client: t.client}
	if err := s.confirm(ctx, false); err != nil {
		return nil, err
	}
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
		Replies5xx: orZero(s.Hrsp5xx), ConnectErrors: orZero(s.Econ), ReplyErrors: orZero(s.Eresp),
	}
}
