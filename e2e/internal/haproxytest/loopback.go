package haproxytest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"

	"github.com/pacer/pacer/e2e/internal/machine"
)

var loopback struct {
	sync.Mutex
	// claims are abstract sockets, one for each /16 taken. The kernel frees them with the process.
	claims []net.Listener
	block  byte
	used   int
}

// Loopback returns an address in 127.0.0.0/8 that no other call gets, in this process or in one
// that runs beside it, so that its holder can bind fixed ports. It panics if none is left.
// On a machine with only 127.0.0.1, such as macOS, it returns that.
func Loopback() netip.Addr {
	if machine.CheckLinux() != nil {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	const hosts = 254 // leaves out .0 and .255
	loopback.Lock()
	defer loopback.Unlock()
	if loopback.claims == nil || loopback.used == 256*hosts {
		claimBlock()
	}
	n := loopback.used
	loopback.used++
	return netip.AddrFrom4([4]byte{127, loopback.block, byte(n / hosts), byte(n%hosts + 1)})
}

func claimBlock() {
	var err error
	for _, n := range rand.Perm(200) {
		block := byte(50 + n)
		var claim net.Listener
		if claim, err = net.Listen("unix", fmt.Sprintf("@pacer-loopback-%d", block)); err == nil {
			loopback.claims, loopback.block, loopback.used = append(loopback.claims, claim), block, 0
			return
		}
	}
	panic(fmt.Sprintf("no block of loopback addresses is free: %v", err))
}
