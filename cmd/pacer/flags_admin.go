package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/cmd/pacer/internal/statsd"
)

type adminFlags struct {
	Listen         string `default:"127.0.0.1:8000" help:"Address of the status page, metrics and health checks. Empty turns them off."`
	AdminToken     string `help:"Token that writes need. Without one, they work only if --listen is on loopback. Prefer the variable, or the file."`
	AdminTokenFile string `placeholder:"FILE" help:"File with the token."`
	Statsd         string `placeholder:"HOST:PORT" help:"Send the main counters to this StatsD server, over UDP."`
	StatsdPrefix   string `placeholder:"NAME" help:"Prefix of the StatsD names (default: Bamboo's, or else pacer)."`
}

func (f *adminFlags) token() (string, error) {
	token, err := cluster.Secret(strings.TrimSpace(f.AdminToken), f.AdminTokenFile)
	switch {
	case err != nil:
		return "", err
	case token == "" && f.AdminTokenFile != "":
		return "", console.Usagef("--admin-token-file %s is empty: put a long random text in it", f.AdminTokenFile)
	case strings.ContainsFunc(token, func(char rune) bool { return char < ' ' || char > '~' }):
		return "", console.Usagef("the admin token travels in an HTTP header: make it one line of ASCII")
	}
	return token, nil
}

// listen returns nil if the server is off.
func (f *adminFlags) listen(ctx context.Context) (net.Listener, error) {
	address := strings.TrimSpace(f.Listen)
	if address == "" {
		return nil, nil
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
		return nil, console.Usagef("--listen must be host:port, such as 127.0.0.1:8000, or :8000 for every address")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give --listen a free address of this machine, or an empty one to turn the status page off", err)
	}
	return listener, nil
}

// statsd returns nil if none is named.
func (f *adminFlags) statsd(w *cluster.Wiring) (*statsd.Client, error) {
	address := cmp.Or(f.Statsd, w.Statsd)
	if address == "" {
		return nil, nil
	}
	client, err := statsd.New(address, cmp.Or(f.StatsdPrefix, w.StatsdPrefix, "pacer"))
	if err != nil {
		return nil, console.UsageError{Err: err}
	}
	return client, nil
}
