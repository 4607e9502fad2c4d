package cluster

import (
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

// WarmFlags are for the commands that keep HAProxy's folder, or check it.
type WarmFlags struct {
	WarmDir string `placeholder:"DIR" help:"Where the first HAProxy's folder is, if pacer sees it at a path of its own. \"off\" neither saves in a folder nor checks it."`
}

// IsOff reports whether no folder is to be kept.
func (f WarmFlags) IsOff() bool { return strings.EqualFold(strings.TrimSpace(f.WarmDir), "off") }

// Wire gives a mirror to each HAProxy on this machine, and to the first if its folder is named.
func (f WarmFlags) Wire(w *Wiring) error {
	if f.IsOff() {
		return nil
	}
	folders := &layout.Folders{}
	w.Mirrors = map[haproxy.Target]haproxy.Mirror{}
	for i, target := range w.Targets {
		isUnix := strings.HasPrefix(target.String(), "unix://")
		isLocal := isUnix || isOwnAddress(target.String())
		switch {
		case i == 0 && f.WarmDir != "":
			mirror, err := folders.Named(f.WarmDir, isLocal)
			if err != nil {
				return console.Usagef("--warm-dir: %w", err)
			}
			w.Mirrors[target] = mirror
		case isLocal:
			w.Mirrors[target] = folders.Found(!isUnix) // A port may be the near end of a tunnel.
		}
	}
	return nil
}

// isOwnAddress reports whether a URL names this machine. Another machine's HAProxy may have a folder of
// the same path, and its state must not be saved in the one that is here.
func isOwnAddress(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	host := parsed.Hostname()
	addr, err := netip.ParseAddr(host)
	if err != nil {
		own, _ := os.Hostname()
		return strings.EqualFold(host, "localhost") || host != "" && strings.EqualFold(host, own)
	}
	networks, _ := net.InterfaceAddrs()
	return addr.IsLoopback() || slices.ContainsFunc(networks, func(network net.Addr) bool {
		prefix, err := netip.ParsePrefix(network.String())
		return err == nil && prefix.Addr() == addr.Unmap()
	})
}
