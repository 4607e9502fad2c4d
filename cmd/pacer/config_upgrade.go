package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/reconcile/runtimeapi"
)

// readOlderHAProxy returns the state of a folder's HAProxy if that runs an older format, and else nil. Such a
// folder may have no warm state, and the reload after its upgrade would then start empty.
func (c *configCmd) readOlderHAProxy(ctx context.Context, earlier layout.Record, term *console.Terminal) (*haproxy.State, error) {
	socket := c.Socket
	_ = json.Unmarshal(earlier.Flags["socket"], &socket) // A record that cannot be read leaves the given one.
	target, err := runtimeapi.New(socket)
	var running *haproxy.State
	if err == nil {
		running, err = layout.ReadOlder(ctx, target)
	}
	switch {
	case err == nil || !haproxy.IsOlderFormat(earlier.Format):
		return running, nil
	case errors.Is(err, runtimeapi.ErrNoSocket) || errors.Is(err, runtimeapi.ErrNoListener):
		term.Log.Warn().Msgf("no HAProxy answers on %s, so only the folder's warm state is kept: if one is running, run this again where its socket is, before you reload it", socket)
		return nil, nil
	default:
		return nil, fmt.Errorf("the upgrade needs the running HAProxy's state, so nothing was changed: %w", err)
	}
}
