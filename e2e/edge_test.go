package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// The outer balancers are in 127.77.0.0/24, and only staff is on the allow lists.
const outer, farther, staff, visitor = "127.77.0.1", "127.77.0.2", "127.78.0.1", "127.78.0.2"

const openPort, staffPort, staffTLSPort, staffTCPPort, hashedPort = 10000, 10001, 10002, 10003, 10004

// newEdge returns a cluster behind an outer balancer, with an app for each way in.
func newEdge(t *testing.T, line string, config ...string) *cluster {
	c := newCluster(t, setup{line: line, config: append(slices.Concat([]string{withPassthrough}, config), "--trusted-proxy", "127.77.0.0/24,::2", "--internal-network", "127.0.0.0/8,::3", "--request-log", "stdout", "--spare-backends", "9")})
	allow := []string{"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", staff + " ::3", "HAPROXY_0_MODE", "http"}
	c.deploy(webApp("/open", openPort, "HAPROXY_0_VHOST", "open.edge.test"), 1)
	c.deploy(webApp("/secure", 10010, "HAPROXY_0_VHOST", "secure.edge.test", "HAPROXY_0_REDIRECT_TO_HTTPS", "true"), 1)
	c.deploy(webApp("/staff", staffPort, append(allow, "HAPROXY_0_VHOST", "staff.edge.test")...), 1)
	c.deploy(webApp("/stafftls", staffTLSPort, append(allow, "HAPROXY_0_SSL_CERT", "x.pem")...), 1)
	c.deploy(webApp("/stafftcp", staffTCPPort, append(allow, "HAPROXY_0_MODE", "tcp")...), 1)
	c.deploy(webApp("/hashed", hashedPort, "HAPROXY_0_VHOST", "hashed.edge.test", "HAPROXY_0_BALANCE", "source"), 4)
	through := webApp("/through", 10011, "HAPROXY_0_VHOST", "through.edge.test", "PACER_0_TLS", "passthrough", allow[0], allow[1])
	through.Tasks = []marathontest.Task{c.startSecureTask(through.ID, c.newCertificate("through.edge.test")).Listing()}
	c.marathon.Put(through)
	certDir := t.TempDir()
	c.save(certDir, "edge.pem", c.newCertificate("*.edge.test"))
	c.reconcile("--cert-dir", certDir)
	return c
}

// way is a listener, with a host that leads to an app there.
type way struct {
	port  uint16
	host  string
	isTLS bool
}

// call is a connection that is kept for several requests.
type call struct {
	way
	conn    net.Conn
	replies *bufio.Reader
}

// dial connects from an address, and first sends a preamble, if there is one.
func (c *cluster) dial(w way, from, preamble string) call {
	c.t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	conn, err := dialer.Dial("tcp", netip.AddrPortFrom(c.addr, w.port).String())
	c.must(err)
	c.t.Cleanup(func() { conn.Close() })
	c.must(conn.SetDeadline(time.Now().Add(patience)))
	_, _ = io.WriteString(conn, preamble)
	if w.isTLS {
		conn = tls.Client(conn, &tls.Config{ServerName: w.host + ".edge.test", InsecureSkipVerify: true})
	}
	return call{w, conn, bufio.NewReader(conn)}
}

// get takes whole header lines. Its status is hungUp if there is no response.
func (c call) get(path string, headers ...string) (status int, answer rig.Answer) {
	lines := append([]string{"GET " + path + " HTTP/1.1", "Host: " + c.host + ".edge.test", "X-Marathon-App-Id: /" + c.host}, headers...)
	_, _ = io.WriteString(c.conn, strings.Join(lines, "\r\n")+"\r\n\r\n")
	response, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return hungUp, answer
	}
	body, _ := io.ReadAll(response.Body)
	if json.Unmarshal(body, &answer) != nil {
		answer.URI = string(body)
	}
	return response.StatusCode, answer
}

func (c call) status(headers ...string) int {
	status, _ := c.get("/", headers...)
	return status
}

// forwarded returns what the app is told of the client's address, scheme and port.
func (c call) forwarded(headers ...string) string {
	_, answer := c.get("/", headers...)
	return fmt.Sprint(answer.Header["X-Forwarded-For"], answer.Header["X-Forwarded-Proto"], answer.Header["X-Forwarded-Port"])
}

func (c *cluster) awaitLogged(pattern string) {
	c.t.Helper()
	c.awaitEqual("whether HAProxy has logged "+pattern, "true", func() string {
		return fmt.Sprint(regexp.MustCompile("(?m)" + pattern).MatchString(c.haproxy.Log()))
	})
}

var (
	staffWays = []way{
		{httpPort, "staff", false}, {httpsPort, "staff", true}, {appIDPort, "staff", false}, {staffPort, "staff", false}, {staffTLSPort, "staff", true},
	}
	openWays = []way{{httpPort, "open", false}, {httpsPort, "open", true}, {appIDPort, "open", false}, {openPort, "open", false}}
)

const xff, viaHTTPS = "X-Forwarded-For: ", "X-Forwarded-Proto: https"

func TestBehindABalancerThatAddsHeaders(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newEdge(t, line)
		for _, w := range staffWays {
			for said, want := range map[string]int{
				staff: 200, "::3": 200, visitor + ", " + staff: 200, staff + ", " + farther: 200, staff + ", " + farther + ", ::2": 200,
				visitor: 403, staff + ", " + visitor: 403, staff + "\r\n" + xff + visitor: 403, staff + ", unknown": 403,
				staff + ", " + visitor + ", " + farther: 403, "": 403, staff + ":4711": 200, "[::3]:4711": 200, "[::3]": 200,
			} {
				c.equal(fmt.Sprintf("the status at %v for %q", w, said), want, c.dial(w, outer, "").status(xff+said))
			}
			c.equal(fmt.Sprint("a stranger's status at ", w), 403, c.dial(w, visitor, "").status(xff+staff))
			c.equal(fmt.Sprint("a direct client's status at ", w), 200, c.dial(w, staff, "").status(xff+visitor))
			kept := c.dial(w, outer, "")
			c.equal(fmt.Sprint("the statuses on one connection to ", w), []int{200, 200, 403}, []int{kept.status(xff + staff), kept.status(xff + staff), kept.status()})
		}
		for _, w := range openWays {
			said, scheme := []string{xff + staff + ", " + visitor, viaHTTPS, "X-Forwarded-Port: 444"}, map[bool]string{false: "http", true: "https"}[w.isTLS]
			kept := c.dial(w, outer, "")
			c.equal(fmt.Sprint("the balancer's word at ", w), "["+visitor+"] [https] [444]", kept.forwarded(said...))
			// A balancer appends to what its client wrote, and HAProxy splits no list inside quotes.
			for _, forged := range []string{staff, `"`, staff + `, "`, `"a", "b\`} {
				c.equal(fmt.Sprintf("its word after %q at %v", forged, w), "["+visitor+"] [https] [444]",
					kept.forwarded(xff+forged+", "+visitor, "X-Forwarded-Proto: "+forged+", https", "X-Forwarded-Port: "+forged, "X-Forwarded-Port: 444"))
			}
			c.equal(fmt.Sprint("its silence at ", w), fmt.Sprintf("[%s] [%s] [%d]", outer, scheme, w.port), kept.forwarded())
			c.equal(fmt.Sprint("a stranger's word at ", w), fmt.Sprintf("[127.78.0.9] [%s] [%d]", scheme, w.port), c.dial(w, "127.78.0.9", "").forwarded(said...))
		}

		secure := way{httpPort, "secure", false}
		c.equal("what the app hears of HTTPS", "["+outer+"] [https] [443]", c.dial(secure, outer, "").forwarded(viaHTTPS))
		c.equal("the status over HTTP", 301, c.dial(secure, outer, "").status("X-Forwarded-Proto: http"))
		c.equal("a stranger's status", 301, c.dial(secure, visitor, "").status(viaHTTPS))
		c.equal("the status over HTTP, encrypted anew", 301, c.dial(way{httpsPort, "secure", true}, outer, "").status("X-Forwarded-Proto: http"))
		c.equal("the status over HTTPS", 200, c.dial(way{httpsPort, "secure", true}, visitor, "").status())

		tasks := map[string]bool{}
		for n := range 40 {
			client := fmt.Sprintf("%s127.%d.%d.%d", xff, 80+n, 7*n%256, n+1)
			_, byHost := c.dial(way{httpPort, "hashed", false}, outer, "").get("/", client)
			_, byPort := c.dial(way{hashedPort, "hashed", false}, farther, "").get("/", client)
			c.equal("the task for one client", byHost.Task, byPort.Task)
			tasks[byHost.Task] = true
		}
		c.equal("whether clients are spread", true, len(tasks) > 1)

		for _, w := range append(openWays, way{staffTLSPort, "stafftls", true}) {
			path := fmt.Sprintf("/logged/%d", w.port)
			c.dial(w, outer, "").get(path, xff+staff)
			c.awaitLogged(`^` + staff + `:.* ` + w.host + `_1000\d/127_.* 200 .*GET ` + path + `( HTTP/1.1")?$`)
		}

		c.command("add map pacer-state/blocks.map %s/32 1; add map pacer-state/blocks.map 127.77.0.0/24 1", staff)
		for _, w := range slices.Concat(openWays, staffWays) {
			c.equal(fmt.Sprint("a blocked client's status at ", w), 403, c.dial(w, outer, "").status(xff+staff))
		}
		c.equal("another's status, through a balancer in a blocked range", 200, c.dial(openWays[0], outer, "").status(xff+visitor))
	})
}

func TestBehindABalancerThatSpeaksTheProxyProtocol(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newEdge(t, line, "--proxy-protocol")
		// The balancer's own port is another app's here, and must not decide the route.
		header := func(client string, port int) string {
			return fmt.Sprintf("PROXY TCP4 %s 127.77.1.1 5000 %d\r\n", client, port)
		}
		for _, w := range append(staffWays, way{staffTCPPort, "staff", false}, way{httpsPort, "through", true}) {
			status, answer := c.dial(w, outer, header(staff, openPort)).get("/")
			c.equal(fmt.Sprint("whether staff get their app at ", w), true, status == 200 && strings.HasPrefix(answer.App, "/"+w.host))
			c.equal(fmt.Sprint("a direct client's status at ", w), 200, c.dial(w, staff, "").status())
			for who, call := range map[string]call{
				"a visitor": c.dial(w, outer, header(visitor, openPort)), "a stranger": c.dial(w, visitor, header(staff, openPort)),
				"a balancer with no header":        c.dial(w, outer, ""),
				"a client in the balancer's range": c.dial(w, outer, header(farther, openPort)),
				"a client that it does not name":   c.dial(w, outer, "PROXY UNKNOWN\r\n"),
			} {
				c.equal(fmt.Sprint("whether ", who, " gets in at ", w), false, call.status(xff+staff) == 200)
			}
		}
		c.equal("what the app hears", "["+visitor+"] [http] [81]", c.dial(openWays[0], outer, header(visitor, 81)).forwarded(xff+staff, viaHTTPS))
		c.equal("what it hears at a TLS port", "["+staff+"] [https] [82]", c.dial(staffWays[4], outer, header(staff, 82)).forwarded())
		secure := way{httpPort, "secure", false}
		c.equal("the status for port 80", 301, c.dial(secure, outer, header(visitor, 80)).status(viaHTTPS))
		c.equal("what the app hears for port 443", "["+visitor+"] [https] [443]", c.dial(secure, outer, header(visitor, 443)).forwarded())
		c.equal("the stats port's status", 200, func() int {
			status, _ := c.dial(way{port: statsPort}, outer, "").get("/_pacer_ready")
			return status
		}())

		c.command("add map pacer-state/blocks.map %s/32 1", staff)
		for _, w := range slices.Concat(openWays, staffWays, []way{{staffTCPPort, "staff", false}, {httpsPort, "through", true}}) {
			c.equal(fmt.Sprint("whether a blocked client gets in at ", w), false, c.dial(w, outer, header(staff, openPort)).status() == 200)
		}
		c.equal("another's status", 200, c.dial(openWays[0], outer, header(visitor, openPort)).status())
	})
}

// hangUpApp deploys an app whose task closes each connection without an answer, and counts them.
func (c *cluster) hangUpApp(port int) *atomic.Int64 {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(c.addr, 0).String())
	c.must(err)
	var requests atomic.Int64
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		requests.Add(1)
		panic(http.ErrAbortHandler)
	})}
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(func() { server.Close() })
	app := webApp("/mute", port, "HAPROXY_0_VHOST", "mute.edge.test")
	app.Tasks = []marathontest.Task{{Host: c.addr.String(), Ports: []int{listener.Addr().(*net.TCPAddr).Port}}}
	c.marathon.Put(app)
	return &requests
}

func TestSiteDefaults(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		defaults := (&cluster{t: t}).save(haproxytest.Dir(t), "site", []byte(`defaults
    mode http
    log stdout format raw local0
    log-format "site %[var(txn.service)] %ST %HU"
    timeout server 1s
    retry-on conn-failure
    http-error status 404 content-type text/plain string "our 404"
    http-error status 503 content-type text/plain string "our 503"
    http-response set-status 202
`))
		c := newCluster(t, setup{line: line, config: append(fewSpares(line), "--defaults", defaults)})
		c.deploy(webApp("/open", openPort, "HAPROXY_0_VHOST", "open.edge.test"), 1)
		c.deploy(webApp("/empty", 10001, "HAPROXY_0_VHOST", "empty.edge.test"), 0)
		requests := c.hangUpApp(10002)
		c.reconcile()
		for host, want := range map[string]string{"open": "202 /", "nowhere": "404 our 404", "empty": "503 our 503"} {
			status, answer := c.dial(way{httpPort, host, false}, visitor, "").get("/")
			c.equal("the reply for "+host, want, fmt.Sprint(status, " ", answer.URI))
		}
		c.expectStatus(http.StatusGatewayTimeout, c.url(openPort, "/?delay=20s"))
		c.expectStatus(http.StatusBadGateway, c.url(10002, "/"))
		c.equal("the tries of a GET", int64(1), requests.Load())
		c.awaitLogged(`^site open_10000 202 /$`)
	})
}
