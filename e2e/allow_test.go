package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

var ipv6Blocks atomic.Int32

// freeIPv6Ports returns the first of ten ports on ::1, the one address that all tests must share.
// They lie below those that the kernel hands out.
func freeIPv6Ports(t *testing.T) uint16 {
	t.Helper()
	var err error
	for range 20 {
		first := uint16(20000 + (os.Getpid()*16+int(ipv6Blocks.Add(1)))%1000*10)
		var listener net.Listener
		if listener, err = net.Listen("tcp", netip.AddrPortFrom(netip.IPv6Loopback(), first).String()); err == nil {
			listener.Close()
			return first
		}
	}
	t.Skipf("::1 cannot be used here: %v", err)
	return 0
}

func TestAllowListCoversEveryWayIn(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		first := freeIPv6Ports(t)
		web, secure, byID, services := first, first+1, first+2, first+3
		c := newCluster(t, setup{line: line, config: append(fewSpares(line), "--bind", "::1", "--stats-port", "0", withPassthrough,
			"--http-port", fmt.Sprint(web), "--https-port", fmt.Sprint(secure), "--app-id-port", fmt.Sprint(byID),
			"--service-ports", fmt.Sprintf("%d-%d", services, services+4))})
		certDir, certificate := t.TempDir(), c.newCertificate("*.example.test")
		c.save(certDir, "site.pem", certificate)

		c.deploy(webApp("/http", int(services), "HAPROXY_0_VHOST", "http.example.test"), 1)
		c.deploy(webApp("/tcp", int(services+1)), 1)
		c.deploy(webApp("/https", int(services+2), "HAPROXY_0_MODE", "http", "HAPROXY_0_SSL_CERT", "site.pem"), 1)
		c.deploy(webApp("/tls", int(services+3), "HAPROXY_0_SSL_CERT", "site.pem"), 1)
		through := webApp("/through", int(services+4), "HAPROXY_0_VHOST", "through.example.test", "PACER_0_TLS", "passthrough")
		through.Tasks = []marathontest.Task{c.startSecureTask(through.ID, certificate).Listing()}
		c.marathon.Put(through)

		ways := []struct {
			app, scheme string
			port        uint16
			refusal     int
		}{
			{"http", "http", web, http.StatusForbidden}, {"http", "https", secure, http.StatusForbidden},
			{"http", "http", byID, http.StatusForbidden}, {"http", "http", services, http.StatusForbidden},
			{"tcp", "http", services + 1, hungUp}, {"https", "https", services + 2, http.StatusForbidden},
			{"tls", "https", services + 3, hungUp}, {"through", "https", secure, hungUp}, {"through", "https", services + 4, hungUp},
		}
		ipv4, ipv6 := netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()
		for list, allowed := range map[string]map[netip.Addr]bool{
			"127.0.0.0/31":               {ipv4: true},
			"::/127, 127.0.0.2/31":       {ipv6: true},
			"0.0.0.0/0":                  {ipv4: true, c.addr: true},
			c.addr.String() + " ::2/127": {c.addr: true},
			"2001:db8::/32 ::/96":        {ipv6: true},
			"":                           {ipv4: true, ipv6: true, c.addr: true},
		} {
			for _, way := range ways {
				c.relabel("/"+way.app, "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", list)
			}
			c.equal("problems", []string{}, c.reconcile("--cert-dir", certDir).codes())
			for from, to := range map[netip.Addr]netip.Addr{ipv4: c.addr, c.addr: c.addr, ipv6: ipv6} {
				for _, way := range ways {
					host, url := way.app+".example.test", way.scheme+"://"+netip.AddrPortFrom(to, way.port).String()
					reply, _ := rig.GetWith(clientAt(from, host), url, "Host", host, "X-Marathon-App-Id", "/"+way.app, "X-Forwarded-For", "127.0.0.1")
					want := way.refusal
					if allowed[from] {
						want = http.StatusOK
					}
					if reply.Status != want {
						t.Errorf("with the list %q, %s got the status %d from /%s at %s, want %d", list, from, reply.Status, way.app, url, want)
					}
				}
			}
		}

		// A task may be on IPv6 too, and is checked there.
		task, err := rig.StartTask("/six", netip.AddrPortFrom(ipv6, 0))
		c.must(err)
		defer task.Stop()
		six := checkedApp("/six", 1, "HAPROXY_0_VHOST", "six.test")
		six.Tasks = []marathontest.Task{task.Listing()}
		c.marathon.Put(six)
		c.reconcile()
		c.expectApp("/six", c.url(web, "/"), "Host", "six.test")
		c.awaitStat("six_1", task, "check_status", "L7OK")
		c.equal("operations of a second pass", opCounts{}, c.reconcile().kinds())
	})
}
