package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/marathon/marathontest"
)

const microseconds unit = "µs"

var requestLines = []string{"2.6", "3.0", "3.2", "3.4"}

func requestRow(line string) title { return title("CPU of HAProxy " + line + " for a request") }

// The series of such a row.
const (
	plainName         = "plain"
	byHostName        = "pacer, by host"
	byPortName        = "pacer, by service port"
	noRetryName       = "pacer, by host, with no retry of a GET"
	hostPortName      = "pacer, by a host with a port"
	manyRoutesName    = "pacer, by host, among 100 times the routes"
	plainTLSName      = "plain, HTTPS"
	tlsName           = "pacer, HTTPS"
	loopTLSName       = "pacer, HTTPS with passthrough"
	plainFeaturesName = "plain, with three features"
	featuresName      = "pacer, with three features"
)

const (
	webPort, securePort, servicePort = 8080, 8443, 10000
	// The features are an allow list, a stripped prefix and HSTS.
	allowedRange, strippedPrefix = "127.0.0.0/8", "/api"
)

// The first two apps take the requests: one has no feature, and the other has three.
var simpleHost, featuresHost = hostOf(appID(0)), hostOf(appID(1))

// measureRequest starts its processes several times, as each has its own luck with the layout of memory.
func measureRequest(s *scene) error {
	for _, line := range requestLines {
		r := s.row(requestRow(line))
		for range s.share(50) {
			if err := errors.Join(s.sampleRequests(r, line), s.close()); err != nil {
				return fmt.Errorf("HAProxy %s: %w", line, err)
			}
		}
	}
	return nil
}

func (s *scene) sampleRequests(r *row, line string) error {
	site, err := s.newRequestSite(line)
	if err != nil {
		return err
	}
	few, many := max(2, s.size.tasks()/100), max(2, s.size.tasks())
	plain, errPlain := site.startPlain(few)
	usual, errUsual := site.startPacers(few)
	noRetry, errNoRetry := site.startPacers(few, "--defaults", site.noRetryFile)
	looped, errLooped := site.startPacers(few, "--no-tls-passthrough=false")
	crowded, errCrowded := site.startPacers(many)
	if err := errors.Join(errPlain, errUsual, errNoRetry, errLooped, errCrowded); err != nil {
		return err
	}
	simple := func(port uint16, host string) probe { return probe{port: port, host: host, path: "/x", seenPath: "/x"} }
	byHost, secure := simple(webPort, simpleHost), simple(securePort, simpleHost)
	features := probe{port: webPort, host: featuresHost, path: strippedPrefix + "/x", seenPath: "/x", hasHSTS: true}
	loads := []struct {
		name  string
		proxy *proxy
		probe probe
	}{
		{plainName, plain, byHost},
		{byHostName, usual, byHost},
		{byPortName, usual, simple(servicePort, simpleHost)},
		{noRetryName, noRetry, byHost},
		{hostPortName, usual, simple(webPort, simpleHost+":"+strconv.Itoa(webPort))},
		{manyRoutesName, crowded, byHost},
		{plainTLSName, plain, secure},
		{tlsName, usual, secure},
		{loopTLSName, looped, secure},
		{plainFeaturesName, plain, features},
		{featuresName, usual, features},
	}
	all := make([]*clients, len(loads))
	for i, load := range loads {
		if all[i], err = s.connect(load.proxy, load.probe); err != nil {
			return fmt.Errorf("%s: %w", load.name, err)
		}
		r.series(load.name, microseconds)
	}
	for range s.share(12) {
		for _, i := range rand.Perm(len(loads)) {
			cost, err := all[i].sample()
			if err != nil {
				return fmt.Errorf("%s: %w", loads[i].name, err)
			}
			r.find(loads[i].name).add(cost)
		}
	}
	return nil
}

// judgeRequests does nothing to a row of another measure.
func (r *row) judgeRequests() {
	if !slices.ContainsFunc(requestLines, func(line string) bool { return r.Title == requestRow(line) }) {
		return
	}
	limit := 1.15
	if r.Title == requestRow("2.6") {
		limit = 1.2
	}
	r.atMost("by host / plain", r.ratio(byHostName, plainName), limit, times)
	r.atMost("by service port / plain", r.ratio(byPortName, plainName), limit, times)
	if r.Title == requestRow(haproxyLine) {
		r.atMost("HTTPS / plain", r.ratio(tlsName, plainTLSName), 1.15, times)
		r.atMost("HTTPS with passthrough / plain", r.ratio(loopTLSName, plainTLSName), 1.45, times)
		r.atMost("three features / plain", r.ratio(featuresName, plainFeaturesName), 1.4, times)
		r.atMost("10,000 routes / 100", r.ratio(manyRoutesName, byHostName), 1.05, times)
	}
}

// ratio is the median over the rounds, so that whatever slows a whole round cancels out.
func (r *row) ratio(name, reference string) float64 {
	var ratios series
	for i, base := range r.find(reference).Samples {
		ratios.add(r.find(name).Samples[i] / base)
	}
	return ratios.median()
}

// requestSite is what the HAProxies of one line share.
type requestSite struct {
	*scene
	line                 string
	task                 netip.AddrPort
	certDir, noRetryFile string
}

const oneThread = "global\n    nbthread 1\n"

// taskConfig answers with the path and the forwarded headers that it gets.
const taskConfig = `frontend task
    bind %s
    http-request return status 200 content-type text/plain lf-string "%%[path] %%[req.hdr_cnt(x-forwarded-for)] %%[req.hdr(x-forwarded-port)] %%[req.hdr(x-forwarded-proto)]"
`

func (s *scene) newRequestSite(line string) (*requestSite, error) {
	task, err := s.newProxy()
	if err != nil {
		return nil, err
	}
	site := &requestSite{s, line, task.web, filepath.Join(task.dir, "certificates"), filepath.Join(task.dir, "no-retry")}
	certificate, err := haproxytest.Certificate(simpleHost)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		os.Mkdir(site.certDir, 0o700),
		os.WriteFile(filepath.Join(site.certDir, "site.pem"), certificate, 0o600),
		os.WriteFile(site.noRetryFile, []byte("retry-on conn-failure\n"), 0o600),
	)
	if err != nil {
		return nil, err
	}
	return site, task.startOn(haproxyLine, fmt.Sprintf(commonHead+taskConfig, haproxytest.Socket(task.dir), task.web))
}

// startOn runs a line of HAProxy on one thread. Its folder gets some more text, which comes first.
func (p *proxy) startOn(line, text string) (err error) {
	if err := os.WriteFile(filepath.Join(p.dir, "00-bench.cfg"), []byte(oneThread+text), 0o600); err != nil {
		return err
	}
	if p.Instance, err = haproxytest.Start(haproxytest.Options{Line: line, Dir: p.dir, Plain: true}); err != nil {
		return err
	}
	return p.findProcesses()
}

const (
	commonHead = `    stats socket %s level admin
    maxconn 1000
defaults
    mode http
    balance roundrobin
    retries 3
    option redispatch
    timeout connect 3s
    timeout client 30s
    timeout server 30s
    timeout http-request 15s
`
	plainFrontends = `frontend clear
    bind %[1]s
    http-request set-header X-Forwarded-Proto http
    use_backend %%[req.hdr(host),lower,field(1,:),map(%[4]s)]
frontend secure
    bind %[2]s ssl crt %[3]s alpn h2,http/1.1
    http-request set-header X-Forwarded-Proto https
    use_backend %%[req.hdr(host),lower,field(1,:),map(%[4]s)]
`
	plainBackend = `backend %s
    option forwardfor
    http-request set-header X-Forwarded-Port %%[dst_port]
    server task %s
`
	plainFeatures = `    http-request deny unless { src ` + allowedRange + ` }
    http-request replace-path ^` + strippedPrefix + `/?(.*) /\1
    http-response set-header Strict-Transport-Security max-age=15768000
`
)

// startPlain runs the reference: one map from hosts to backends, and a backend for each app.
func (s *requestSite) startPlain(apps int) (*proxy, error) {
	p, err := s.newProxy()
	if err != nil {
		return nil, err
	}
	var config, hosts strings.Builder
	hostsFile := filepath.Join(p.dir, "hosts.map")
	fmt.Fprintf(&config, commonHead, haproxytest.Socket(p.dir))
	fmt.Fprintf(&config, plainFrontends, p.web, netip.AddrPortFrom(p.web.Addr(), securePort), s.certDir, hostsFile)
	for n := range apps {
		app := appID(n)
		fmt.Fprintln(&hosts, hostOf(app), serviceOf(app))
		if fmt.Fprintf(&config, plainBackend, serviceOf(app), s.task); hostOf(app) == featuresHost {
			config.WriteString(plainFeatures)
		}
	}
	if err := os.WriteFile(hostsFile, []byte(hosts.String()), 0o600); err != nil {
		return nil, err
	}
	return p, p.startOn(s.line, config.String())
}

// startPacers runs what "pacer config" writes, and has pacer fill it with apps of one host and one task.
func (s *requestSite) startPacers(apps int, flags ...string) (*proxy, error) {
	p, err := s.newProxy()
	if err != nil {
		return nil, err
	}
	if s.line != haproxyLine && apps > 256 {
		flags = append(flags, "--spare-profile", "http-roundrobin="+strconv.Itoa(apps))
	}
	err = s.runPacer(append([]string{
		"config", "--haproxy-version", s.line, "--out", p.dir, "--socket", haproxytest.Socket(p.dir), "--cert-dir", s.certDir,
		"--bind", p.web.Addr().String(), "--http-port", strconv.Itoa(webPort), "--https-port", strconv.Itoa(securePort),
	}, flags...)...)
	if err != nil {
		return nil, err
	}
	if err := p.startOn(s.line, ""); err != nil {
		return nil, err
	}
	c := newCluster(shape{apps, 1}, s.marathon, s.sink.Port)
	defer c.Close()
	for _, app := range []string{appID(0), appID(1)} {
		c.Update(app, func(app *marathontest.App) {
			app.Tasks[0].Host, app.Tasks[0].Ports = s.task.Addr().String(), []int{int(s.task.Port())}
			if hostOf(app.ID) == featuresHost {
				app.Labels["HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL"] = allowedRange
				app.Labels["HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH"] = strippedPrefix
				app.Labels["HAPROXY_0_USE_HSTS"] = "true"
			}
		})
	}
	if err := s.runPacer(reconcileArgs(c, p.Socket())...); err != nil {
		return nil, err
	}
	return p, p.confirmTotal(apps - 1) // Two share an address.
}

const (
	clientCount = 32
	// A sample is this many volleys, after a few that fill the processor's caches again.
	volleys, warmingVolleys = 16, 2
)

// probe is a request, and what must come of it.
type probe struct {
	port       uint16
	host, path string
	// seenPath is the path that the task must get.
	seenPath string
	hasHSTS  bool
}

// clients sends one request over and over, on connections that it keeps.
type clients struct {
	proxy *proxy
	conns []net.Conn
	// Every reply must be the same as the first, which is checked in full.
	request, reply []byte
}

func (s *scene) connect(p *proxy, ask probe) (*clients, error) {
	c := &clients{proxy: p, request: fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", ask.path, ask.host)}
	scheme := "http"
	for range clientCount {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(p.web.Addr(), ask.port).String(), patience)
		if err != nil {
			return nil, err
		}
		s.onClose(func() { _ = conn.Close() })
		if ask.port == securePort {
			//nolint:gosec // The certificate is the benchmark's own, and HAProxy's work is the same.
			conn, scheme = tls.Client(conn, &tls.Config{ServerName: ask.host, InsecureSkipVerify: true}), "https"
		}
		c.conns = append(c.conns, conn)
	}
	if err := c.learnReply(fmt.Sprintf("%s 1 %d %s", ask.seenPath, ask.port, scheme), ask.hasHSTS); err != nil {
		return nil, fmt.Errorf("%s%s on port %d: %w", ask.host, ask.path, ask.port, err)
	}
	return c, c.send(volleys)
}

func (c *clients) learnReply(wantBody string, wantHSTS bool) error {
	conn := c.conns[0]
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := conn.Write(c.request); err != nil {
		return err
	}
	var raw bytes.Buffer
	response, err := http.ReadResponse(bufio.NewReader(io.TeeReader(conn, &raw)), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if hasHSTS := response.Header.Get("Strict-Transport-Security") != ""; err == nil && (string(body) != wantBody || hasHSTS != wantHSTS) {
		return fmt.Errorf("the reply is %q, want the body %q, and HSTS to be %t", &raw, wantBody, wantHSTS)
	}
	c.reply = raw.Bytes()
	return err
}

// send asks on every connection before it reads a reply, n times over. That keeps HAProxy busy, so
// that the cost of waking it does not hide that of its rules.
func (c *clients) send(n int) error {
	reply := make([]byte, len(c.reply))
	for _, conn := range c.conns {
		_ = conn.SetDeadline(time.Now().Add(patience))
	}
	for range n {
		for _, conn := range c.conns {
			if _, err := conn.Write(c.request); err != nil {
				return err
			}
		}
		for _, conn := range c.conns {
			if _, err := io.ReadFull(conn, reply); err != nil {
				return err
			}
			if !bytes.Equal(reply, c.reply) {
				return fmt.Errorf("a reply is %q, want %q", reply, c.reply)
			}
		}
	}
	return nil
}

// sample returns HAProxy's CPU time for one request, in microseconds.
func (c *clients) sample() (float64, error) {
	if err := c.send(warmingVolleys); err != nil {
		return 0, err
	}
	before, err := cpuTime(c.proxy.worker)
	if err != nil {
		return 0, err
	}
	if err := c.send(volleys); err != nil {
		return 0, err
	}
	after, err := cpuTime(c.proxy.worker)
	return float64(after-before) / float64(time.Microsecond) / (volleys * clientCount), err
}
