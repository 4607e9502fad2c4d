package zkhealth

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile/wake"
)

// Resolver is the part of [net.Resolver] that looks up a name.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// addresses are all that a host:port leads to, sorted. The families are kept apart, since nothing
// tells which IPv6 address belongs to the same member as which IPv4 one.
type addresses struct{ v4, v6 []netip.AddrPort }

func (e Ensemble) resolve(ctx context.Context, host string) (addresses, error) {
	name, port, err := splitHost(host)
	if err != nil {
		return addresses{}, err
	}
	ips, err := e.lookUp(ctx, name)
	if err != nil {
		return addresses{}, err
	}
	for i, ip := range ips {
		ips[i] = ip.Unmap()
	}
	slices.SortFunc(ips, netip.Addr.Compare)

	var found addresses
	for _, ip := range slices.Compact(ips) {
		if addr := netip.AddrPortFrom(ip, port); ip.Is4() {
			found.v4 = append(found.v4, addr)
		} else {
			found.v6 = append(found.v6, addr)
		}
	}
	return found, nil
}

func splitHost(host string) (name string, port uint16, err error) {
	name, portText, err := net.SplitHostPort(host)
	if err != nil {
		return "", 0, err
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	return name, uint16(number), err
}

// lookUp returns at least one address, or an error.
func (e Ensemble) lookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{ip}, nil
	}
	resolver := cmp.Or[Resolver](e.Resolver, net.DefaultResolver)
	ips, err := resolver.LookupNetIP(ctx, "ip", name)
	if err == nil && len(ips) == 0 {
		err = &net.DNSError{Err: "no address", Name: name, IsNotFound: true}
	}
	return slices.Clone(ips), err
}

// headStart is how long IPv4 is tried alone. It is the wait that Go's own dialer has.
const headStart = 300 * time.Millisecond

// tryFamilies calls overIPv4, and also overIPv6 if that fails or is slow. A success over IPv4 cancels
// the other call. It returns when both have.
func tryFamilies(ctx context.Context, overIPv4 func(context.Context) (worked bool), overIPv6 func(context.Context)) {
	var fallback sync.WaitGroup
	defer fallback.Wait()
	needed, cancel := context.WithCancel(ctx)
	defer cancel()
	waiting, stopWaiting := context.WithCancel(needed)
	defer stopWaiting()

	fallback.Go(func() {
		wake.Sleep(waiting, headStart)
		overIPv6(needed)
	})
	worked := overIPv4(ctx)
	if !worked {
		stopWaiting()
		fallback.Wait()
	}
}
