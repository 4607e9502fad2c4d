package main

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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

const webPort, securePort, servicePort = 8080, 8443, 10000

// threeFeatures are an allow list, a stripped prefix and HSTS.
var threeFeatures = feature{
	labels: map[string]string{"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL": "127.0.0.0/8", "HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH": "/api", "HAPROXY_0_USE_HSTS": "true"},
	plain: `    http-request deny unless { src 127.0.0.0/8 }
    http-request replace-path ^/api/?(.*) /\1
    http-response set-header Strict-Transport-Security max-age=15768000
`,
}

// The first app has no feature, and each of the next has one of a site's.
var simpleHost, featuresHost = hostOf(appID(0)), hostOf(appID(1))

func measureRequest(s *scene) error { return s.measureLines(requestRow, s.sampleRequests) }

// measureLines fills a row for each line of HAProxy. It starts the processes several times, as each has its own
// luck with the layout of memory.
func (s *scene) measureLines(rowOf func(line string) title, sample func(r *row, line string) error) error {
	for _, line := range requestLines {
		r := s.row(rowOf(line))
		for range s.share(50) {
			if err := errors.Join(sample(r, line), s.close()); err != nil {
				return fmt.Errorf("HAProxy %s: %w", line, err)
			}
		}
	}
	return nil
}

func (s *scene) sampleRequests(r *row, line string) error {
	site, err := s.newRequestSite(line, []feature{threeFeatures})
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
	features := probe{port: webPort, host: featuresHost, path: "/api/x", seenPath: "/x", wantHeader: "Strict-Transport-Security"}
	return s.sampleLoads(r, []requestLoad{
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
	})
}

// requestLoad is one series of a row.
type requestLoad struct {
	name  string
	proxy *proxy
	probe probe
}

// sampleLoads takes a sample of each in every round, in a new order.
func (s *scene) sampleLoads(r *row, loads []requestLoad) (err error) {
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
	features             []feature
}

const oneThread = "global\n    nbthread 1\n"

// taskConfig answers with the path and the forwarded headers that it gets.
const taskConfig = `frontend task
    bind %s
    http-request return status 200 content-type text/plain lf-string "%%[path] %%[req.hdr_cnt(x-forwarded-for)] %%[req.hdr(x-forwarded-port)] %%[req.hdr(x-forwarded-proto)]"
`

func (s *scene) newRequestSite(line string, features []feature) (*requestSite, error) {
	task, err := s.newProxy()
	if err != nil {
		return nil, err
	}
	site := &requestSite{s, line, task.web, filepath.Join(task.dir, "certificates"), filepath.Join(task.dir, "no-retry"), features}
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
    # HAProxy keeps idle connections to tasks only while it uses under a fifth of its descriptors.
    maxconn 4000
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
)

// featureOf returns the zero feature for an app that has none.
func (s *requestSite) featureOf(app int) feature {
	if app == 0 || app > len(s.features) {
		return feature{}
	}
	return s.features[app-1]
}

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
		fmt.Fprintf(&config, plainBackend, serviceOf(app), s.task)
		config.WriteString(s.featureOf(n).plain)
	}
	config.WriteString(userList)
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
	for n := range 1 + len(s.features) {
		c.Update(appID(n), func(app *marathontest.App) {
			app.Tasks[0].Host, app.Tasks[0].Ports = s.task.Addr().String(), []int{int(s.task.Port())}
			maps.Copy(app.Labels, s.featureOf(n).labels)
		})
	}
	if err := s.runPacer(reconcileArgs(c, p.Socket())...); err != nil {
		return nil, err
	}
	return p, p.confirmTotal(apps - len(s.features)) // Those that take requests share an address.
}
