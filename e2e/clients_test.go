package e2e

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
)

// clientAt connects from an address, and asks for serverName over TLS. It takes any certificate.
func clientAt(from netip.Addr, serverName string) *http.Client {
	return rig.NewClient(&http.Transport{
		DisableKeepAlives: true,
		ForceAttemptHTTP2: true,
		DialContext:       (&net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))}).DialContext,
		TLSClientConfig:   &tls.Config{ServerName: serverName, InsecureSkipVerify: true},
	})
}

// stranger does not come from 127.0.0.1, as other clients do.
func (c *cluster) stranger() *http.Client { return clientAt(c.addr, "") }

func (c *cluster) secureURL(port uint16, path string) string {
	return "https://" + netip.AddrPortFrom(c.addr, port).String() + path
}

// getSecurely asks for a host by both SNI and Host.
func (c *cluster) getSecurely(port uint16, host, path string) (rig.Reply, error) {
	return rig.GetWith(clientAt(c.addr, host), c.secureURL(port, path), "Host", host)
}

func (c *cluster) awaitAppSecurely(app string, port uint16, host string) (reply rig.Reply) {
	c.t.Helper()
	c.awaitEqual("the app behind TLS for "+host, app, func() string {
		reply, _ = c.getSecurely(port, host, "/")
		return reply.Answer.App
	})
	return reply
}

func (c *cluster) newCertificate(hosts ...string) []byte {
	c.t.Helper()
	pem, err := haproxytest.Certificate(hosts...)
	c.must(err)
	return pem
}

// save returns the path of the file that it wrote.
func (c *cluster) save(dir, name string, content []byte) string {
	c.t.Helper()
	path := filepath.Join(dir, name)
	c.must(os.WriteFile(path, content, 0o644))
	return path
}

// whoAnswers returns "" if no app does.
func (c *cluster) whoAnswers(url string, headers ...string) string {
	reply, _ := rig.Get(url, headers...)
	return reply.Answer.App
}
