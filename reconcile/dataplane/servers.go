package dataplane

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/haproxytech/client-native/v5/models"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/serveropts"
)

// runtimeServer adds the weight that the API has had since 3.3.1, and that the v5 model lacks.
type runtimeServer struct {
	models.RuntimeServer
	Weight *int64 `json:"weight,omitempty"`
}

// falseMaint spots a draining server that was declared "disabled": the API misreads its flags as
// maintenance, but a server that is really there is never up.
func (r runtimeServer) falseMaint() bool {
	return r.AdminState == models.RuntimeServerAdminStateMaint && r.OperationalState != models.RuntimeServerOperationalStateDown
}

func (r runtimeServer) server() haproxy.Server {
	server := haproxy.Server{
		Name:   r.Name,
		Weight: haproxy.UnknownWeight,
		Maint:  r.AdminState == models.RuntimeServerAdminStateMaint && !r.falseMaint(),
	}
	server.ID, _ = strconv.Atoi(r.ID)
	if addr, err := netip.ParseAddr(r.Address); err == nil {
		server.Addr = netip.AddrPortFrom(addr, uint16(orZero(r.Port)))
	}
	if r.Weight != nil {
		server.Weight = int(*r.Weight)
	}
	return server
}

func (s *session) listServers(ctx context.Context, backend string) (servers []haproxy.Server, err error) {
	var listed []runtimeServer
	if err := s.client.get(ctx, s.release.servers(backend, ""), &listed); err != nil {
		return nil, err
	}
	for _, entry := range listed {
		if entry.Name == "" {
			return nil, fmt.Errorf("the Data Plane API lists a server of %s that it could not read: check that it supports this HAProxy", backend)
		}
		servers = append(servers, entry.server())
	}
	return servers, nil
}

func (s *session) changeServer(ctx context.Context, verb haproxy.Verb, backend string, spec haproxy.ServerSpec, isBulk bool) error {
	if err := checkNames(backend, spec.Name); err != nil {
		return err
	}
	at := s.release.servers(backend, spec.Name)
	switch {
	case verb == haproxy.AddServer:
		return s.addServer(ctx, backend, spec, isBulk)
	case verb == haproxy.EnableServer:
		_, err := s.setState(ctx, at, models.RuntimeServerAdminStateReady)
		return err
	case verb == haproxy.DisableServer:
		return s.disableServer(ctx, at)
	case verb == haproxy.SetWeight && s.release.hasWeights():
		return s.setWeight(ctx, at, spec.Weight)
	case verb == haproxy.DeleteServer:
		return s.deleteServer(ctx, at)
	default:
		return unsupported(verb)
	}
}

func (s *session) addServer(ctx context.Context, backend string, spec haproxy.ServerSpec, isBulk bool) error {
	if !spec.Addr.IsValid() || spec.Addr.Addr().Zone() != "" {
		return fmt.Errorf("%q is not an address that HAProxy takes: give an IP address with no zone", spec.Addr)
	}
	server, err := newServer(spec, s.release)
	if err != nil {
		return fmt.Errorf("describing the server %s: %w", spec.Name, err)
	}
	err = s.client.send(ctx, http.MethodPost, s.release.servers(backend, ""), server, nil)
	// HAProxy 2.6 finds that the id is taken before it finds that the name is.
	exists := refused(err, http.StatusConflict) || said(err, "('server "+spec.Name+"')")
	if !exists && (err != nil || isBulk) {
		return err
	}
	var now runtimeServer
	if err := s.client.get(ctx, s.release.servers(backend, spec.Name), &now); refused(err, http.StatusNotFound) {
		return notApplied(nil, "%s has no server %s", backend, spec.Name)
	} else if err != nil {
		return err
	}
	if addr := now.server().Addr; addr != spec.Addr {
		return fmt.Errorf("the server %s/%s is at %s, not %s: delete or rename it", backend, spec.Name, addr, spec.Addr)
	}
	return nil
}

// HAProxy's defaults for a check.
const (
	defaultInterval = 2 * time.Second
	defaultFall     = 3
)

// newServer describes a server as layout.ServerArguments does, as far as the release allows.
func newServer(spec haproxy.ServerSpec, r release) (*models.RuntimeAddServer, error) {
	const enabled = "enabled"
	address := spec.Addr.String() // An IPv6 address needs its brackets.
	server := &models.RuntimeAddServer{
		Name:    spec.Name,
		Address: address[:strings.LastIndexByte(address, ':')],
		Port:    new(int64(spec.Addr.Port())),
		// Given no option at all, older releases send "enabled", which makes the server live at once
		// on HAProxy 2.6 and is refused by later ones. This one changes nothing.
		Downinter: new(defaultInterval.Milliseconds()),
	}
	check := spec.Check
	if !r.passesAllOptions() {
		// A bare "check" is all that would arrive, so it must be no stricter than the app's own.
		if check != nil && check.Port == 0 && !check.TLS && !spec.TLS && spec.Options == (app.ServerOptions{}) && check.Interval <= defaultInterval && check.Fall <= defaultFall {
			server.Check = enabled
		}
		return server, nil
	}
	fields := map[string]any{}
	serveropts.Each(&spec, func(option serveropts.Option) {
		switch {
		case option.Field == "":
		case option.IsNumber:
			fields[option.Field] = json.Number(option.Argument)
		default:
			fields[option.Field] = cmp.Or(option.Argument, enabled)
		}
	})
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return server, decoder.Decode(server)
}

// setState returns the server as the API read it back.
func (s *session) setState(ctx context.Context, at endpoint, state string) (now runtimeServer, err error) {
	if err := s.client.send(ctx, http.MethodPut, at, &models.RuntimeServer{AdminState: state}, &now); err != nil {
		return now, err
	}
	if now.AdminState != state {
		return now, notApplied(nil, "the server %s is in the state %q, not %q", now.Name, now.AdminState, state)
	}
	return now, nil
}

func (s *session) disableServer(ctx context.Context, at endpoint) error {
	now, err := s.setState(ctx, at, models.RuntimeServerAdminStateMaint)
	if refused(err, http.StatusNotFound, http.StatusInternalServerError) { // The latter before 3.2.
		return s.expectNoServer(ctx, at, err)
	}
	if err == nil && now.falseMaint() {
		// The API sends nothing for a state that it believes the server to be in.
		if _, err = s.setState(ctx, at, models.RuntimeServerAdminStateReady); err == nil {
			_, err = s.setState(ctx, at, models.RuntimeServerAdminStateMaint)
		}
	}
	return err
}

func (s *session) setWeight(ctx context.Context, at endpoint, weight int) error {
	var now runtimeServer
	if err := s.client.send(ctx, http.MethodPut, at, runtimeServer{Weight: new(int64(weight))}, &now); err != nil {
		return err
	}
	if now.server().Weight != weight {
		return notApplied(nil, "the server %s does not have the weight %d", now.Name, weight)
	}
	return nil
}

func (s *session) deleteServer(ctx context.Context, at endpoint) error {
	err := s.client.delete(ctx, at)
	switch {
	case said(err, "still has connections"):
		return haproxy.ErrBusy
	case unusable(err):
		return err
	default:
		return s.expectNoServer(ctx, at, err)
	}
}

func (s *session) expectNoServer(ctx context.Context, at endpoint, cause error) error {
	var now runtimeServer
	err := s.client.get(ctx, at, &now)
	switch {
	case refused(err, http.StatusNotFound):
		return nil
	case err != nil:
		return err
	default:
		return notApplied(cause, "the server %s is still there", now.Name)
	}
}
