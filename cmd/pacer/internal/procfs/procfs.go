// Package procfs reads what Linux says of sockets and processes. Where it cannot, it finds nothing.
package procfs

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Listener is a TCP socket that listens.
type Listener struct {
	Addr  netip.AddrPort
	Inode string
}

// Listeners returns those of this process's network.
func Listeners() []Listener {
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	return append(parseListeners(string(v4)), parseListeners(string(v6))...)
}

func parseListeners(table string) (listeners []Listener) {
	const listening = "0A"
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 10 || fields[3] != listening {
			continue
		}
		host, portText, _ := strings.Cut(fields[1], ":")
		octets, hostErr := hex.DecodeString(host)
		port, portErr := strconv.ParseUint(portText, 16, 16)
		if hostErr != nil || portErr != nil || len(octets) != 4 && len(octets) != 16 {
			continue
		}
		for word := range slices.Chunk(octets, 4) { // Each is printed as a number, in the machine's byte order.
			binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
		}
		addr, _ := netip.AddrFromSlice(octets)
		listeners = append(listeners, Listener{netip.AddrPortFrom(addr.Unmap(), uint16(port)), fields[9]})
	}
	return listeners
}

// Sockets returns the inodes of a process's sockets. That takes root, or the process's own user.
func Sockets(pid int) map[string]bool {
	inodes := map[string]bool{}
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, link := range links {
		target, _ := os.Readlink(link)
		if inode, isSocket := strings.CutPrefix(target, "socket:["); isSocket {
			inodes[strings.TrimSuffix(inode, "]")] = true
		}
	}
	return inodes
}

// FileLimits returns how many descriptors a process may have, and how far it may raise that.
func FileLimits(pid int) (soft, hard int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid))
	_, line, _ := strings.Cut(string(text), "Max open files")
	fields := append(strings.Fields(line), "", "")
	soft, _ = strconv.Atoi(fields[0])
	if hard, _ = strconv.Atoi(fields[1]); fields[1] == "unlimited" {
		hard = math.MaxInt
	}
	return soft, hard
}
