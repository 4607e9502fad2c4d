package e2e

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/rig"
)

// anySession offers the last session to any server name, as a dishonest client can.
type anySession struct {
	mu   sync.Mutex
	last *tls.ClientSessionState
}

func (s *anySession) Get(string) (*tls.ClientSessionState, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last, s.last != nil
}

func (s *anySession) Put(_ string, session *tls.ClientSessionState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session != nil {
		s.last = session
	}
}

// caller says how a client connects. With no name, it gives the request's host.
type caller struct {
	shows           *tls.Certificate
	name            string
	port            uint16
	keeps, speaksH2 bool
	sessions        tls.ClientSessionCache
	// wasAsked, if set, notes a request for a certificate.
	wasAsked *atomic.Bool
	// stall, if set, is called before it answers that request.
	stall func()
}

const subjectHeader = "X-Forwarded-Client-Subject"

// callOn returns a function that asks for a host and path, with a forged subject. Its result is the status and the subject
// that the task saw, or "refused".
func (c *cluster) callOn(host, path string, who caller) func() string {
	config := &tls.Config{
		ServerName: cmp.Or(who.name, host), InsecureSkipVerify: true, ClientSessionCache: who.sessions,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if who.wasAsked != nil {
				who.wasAsked.Store(true)
			}
			if who.stall != nil {
				who.stall()
			}
			return cmp.Or(who.shows, &tls.Certificate{}), nil
		},
	}
	client := rig.NewClient(&http.Transport{TLSClientConfig: config, DisableKeepAlives: !who.keeps, ForceAttemptHTTP2: who.speaksH2})
	c.t.Cleanup(client.CloseIdleConnections)
	// A POST is never sent again, so no failure is hidden.
	q := question{method: http.MethodPost, path: path, sends: []string{subjectHeader, "CN=forged"}, taskHeader: subjectHeader}
	return func() string {
		answer := q.ask(client, c.secureURL(cmp.Or(who.port, httpsPort), ""), "Host", host)
		if strings.HasPrefix(answer, "Post ") {
			return "refused"
		}
		return answer
	}
}

func (c *cluster) call(host string, who caller) string { return c.callOn(host, "/", who)() }

// callers returns a client of each kind, whose questions come after the same name.
func (c *cluster) callers(name, host string, shows *tls.Certificate) map[string]func() string {
	return map[string]func() string{
		name + " with new connections":  c.callOn(host, "/", caller{shows: shows}),
		name + " with resumed sessions": c.callOn(host, "/", caller{shows: shows, sessions: &anySession{}}),
		name + " on one connection":     c.callOn(host, "/", caller{shows: shows, keeps: true}),
		name + " on HTTP/2":             c.callOn(host, "/", caller{shows: shows, keeps: true, speaksH2: true}),
	}
}

func TestClientCertificates(t *testing.T) {
	onEachTarget(t, nil, func(c *cluster, newApp appMaker) {
		f := c.newFolders("*.x.test", "api.x.test")
		flags := append(f.flags(), "--warm-dir", c.dir)
		// The second is the first's successor, with the same name.
		first, second, other := c.newAuthority("partners"), c.newAuthority("partners"), c.newAuthority("others")
		ann, bob, eve := first.issue("ann"), second.issue("bob"), other.issue("eve")
		c.save(f.authorities, "partners.pem", first.pem)
		c.save(f.authorities, "others.pem", other.pem)
		c.deploy(newApp("/api", 10000, "HAPROXY_0_VHOST", "api.x.test", "HAPROXY_0_SSL_CERT", "/a.pem"), 1)
		c.deploy(newApp("/www", 10001, "HAPROXY_0_VHOST", "www.x.test"), 1)
		c.deploy(newApp("/docs", 10002, "HAPROXY_0_VHOST", "api.x.test", "HAPROXY_0_PATH", "/docs"), 1)
		c.deploy(newApp("/acme", 10003, "HAPROXY_0_VHOST", "api.x.test", "HAPROXY_0_PATH", "/.well-known/acme-challenge"), 1)
		c.deploy(newApp("/db", 10004, "HAPROXY_0_VHOST", "db.x.test", "HAPROXY_0_MODE", "tcp", "HAPROXY_0_SSL_CERT", "/a.pem",
			"HAPROXY_0_BIND_OPTIONS", "ca-file /etc/ssl/others.pem verify required"), 1)
		c.reconcile(flags...)

		var wasAsked atomic.Bool
		neighbours := c.callers("the neighbour", "www.x.test", nil)
		neighbours["the neighbour, who is not asked"] = c.callOn("www.x.test", "/", caller{wasAsked: &wasAsked})
		early := c.callOn("api.x.test", "/", caller{shows: ann, keeps: true, speaksH2: true})
		c.equal("the answer with no label", "200", early())
		c.steadily("as the label is set", neighbours, func() {
			c.relabel("/api", "PACER_0_CLIENT_CA", "partners.pem")
			c.reconcile(flags...)
		})
		c.equal("the answer on an earlier connection", "refused", early())
		c.awaitEqual("the answer on the next connection", "200 CN=ann", early)
		c.checkEveryWayIn(ann, eve)

		// This one sends an intermediate, which is in no file.
		ida := first.sign("issuing", true).issue("ida")
		// This one's intermediate is listed, and is left behind when its root goes.
		listed := first.sign("listed", true)
		anns := merged(c.callers("ann", "api.x.test", ann), c.callers("liv", "api.x.test", listed.issue("liv")))
		idas := c.callers("ida", "api.x.test", ida)
		c.steadily("as an authority is added", merged(neighbours, anns, idas), func() {
			c.save(f.authorities, "partners.pem", slices.Concat(first.pem, listed.pem, second.pem))
			c.reconcile(flags...)
		})
		bobs := c.callers("bob", "api.x.test", bob)
		c.steadily("as the server's certificate is renewed", merged(neighbours, anns, bobs), func() {
			c.save(f.certificates, "site.pem", c.newCertificate("*.x.test", "api.x.test"))
			c.reconcile(flags...)
		})
		c.steadily("as an authority is removed", merged(neighbours, bobs), func() {
			c.save(f.authorities, "partners.pem", slices.Concat(listed.pem, second.pem))
			c.reconcile(flags...)
		})
		for name, ask := range merged(anns, idas) {
			if got := ask(); strings.HasPrefix(got, "200") {
				c.t.Errorf("with the authority gone, %s got %s", name, got)
			}
		}
		c.steadily("as the label names another file", merged(neighbours, bobs), func() {
			c.save(f.authorities, "both.pem", slices.Concat(other.pem, second.pem))
			c.relabel("/api", "PACER_0_CLIENT_CA", "both.pem")
			c.reconcile(flags...)
		})
		c.equal("the answer to the other authority's client", "200 CN=eve", c.call("api.x.test", caller{shows: eve}))
		c.equal("the plan", 0, len(c.once("plan", flags...).Operations))
		c.equal("the authorities in HAProxy", 3, strings.Count(c.command("show ssl ca-file"), "pacer-ca."))

		// The other authority, which another host still has, claims that the partners' key has signed a certificate.
		for _, file := range []string{"others.pem", "partners.pem"} {
			c.relabel("/api", "PACER_0_CLIENT_CA", file)
			c.reconcile(flags...)
		}
		c.equal("the answer to a forged issuer", "403", c.call("api.x.test", caller{shows: other.forge("mal", second), name: "db.x.test", port: 10000}))

		c.must(c.haproxy.NoReload())
		if out := c.pacer.Run(append([]string{"config", "--update", "--out", c.dir}, f.flags()...)...); out.Status != 0 {
			c.t.Fatalf("pacer config: %+v", out)
		}
		c.must(c.haproxy.Restart())
		c.checkEveryWayIn(bob, eve)

		c.steadily("as the label is removed", merged(neighbours, map[string]func() string{"bob": func() string { return c.call("api.x.test", caller{shows: bob})[:3] }}), func() {
			c.relabel("/api", "PACER_0_CLIENT_CA", "")
			c.reconcile(flags...)
		})
		c.equal("the answer with no label", "200", c.call("api.x.test", caller{wasAsked: &wasAsked}))
		c.equal("whether a client of an open host was asked", false, wasAsked.Load())
	})
}

func merged(all ...map[string]func() string) map[string]func() string {
	questions := map[string]func() string{}
	for _, some := range all {
		maps.Copy(questions, some)
	}
	return questions
}

// checkEveryWayIn takes a client of /api, and one of /db.
func (c *cluster) checkEveryWayIn(partner, stranger *tls.Certificate) {
	c.t.Helper()
	const api = "api.x.test"
	leaf, err := x509.ParseCertificate(partner.Certificate[0])
	c.must(err)
	admitted := "200 " + leaf.Subject.String()
	// withSessionOf has a client resume, under another name, a session of the TCP app's.
	withSessionOf := func(who caller) caller {
		who.sessions = &anySession{}
		c.equal("the answer of the TCP app", "200 CN=forged", c.call("db.x.test", caller{shows: stranger, port: 10004, sessions: who.sessions}))
		return who
	}
	plain := rig.NewClient(&http.Transport{DisableKeepAlives: true})
	for what, answers := range map[string][2]string{
		"a partner":                       {admitted, c.call(api, caller{shows: partner})},
		"a partner on the service port":   {admitted, c.call(api, caller{shows: partner, port: 10000, speaksH2: true})},
		"a partner, for a neighbour":      {admitted, c.callOn(api, "/docs", caller{shows: partner})()},
		"no certificate":                  {"403", c.call(api, caller{})},
		"no certificate, for a neighbour": {"403", c.callOn(api, "/docs", caller{})()},
		"no certificate on the port":      {"403", c.call(api, caller{port: 10000})},
		"a stranger":                      {"refused", c.call(api, caller{shows: stranger})},
		"an open host's name":             {"421", c.call(api, caller{name: "www.x.test"})},
		"a stranger's own name":           {"421", c.call(api, caller{shows: stranger, name: "db.x.test"})},
		"that name on the port":           {"403", c.call(api, caller{shows: stranger, name: "db.x.test", port: 10000})},
		"clear text":                      {"403", question{}.ask(plain, c.url(httpPort, ""), "Host", api)},
		"the app id":                      {"403", question{}.ask(plain, c.url(appIDPort, ""), "X-Marathon-App-Id", "/api")},
		"a challenge":                     {"200", question{path: "/.well-known/acme-challenge/a"}.ask(plain, c.url(httpPort, ""), "Host", api)},
		"no certificate, in TCP mode":     {"refused", c.call("db.x.test", caller{port: 10004})},
		"a partner's name, in TCP mode":   {"refused", c.call(api, caller{shows: partner, port: 10004})},
		"another name's session":          {"403", c.call(api, withSessionOf(caller{port: 10000}))},
	} {
		c.equal("the answer to "+what, answers[0], answers[1])
	}
	client := rig.NewClient(&http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{ServerName: api, InsecureSkipVerify: true, Certificates: []tls.Certificate{*partner}}})
	c.equal("the certificate that the task gets", "200 "+base64.StdEncoding.EncodeToString(leaf.Raw),
		question{taskHeader: "X-Forwarded-Client-Cert"}.ask(client, c.secureURL(httpsPort, ""), "Host", api))
}

func TestABadAuthorityClosesItsAppAlone(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{line: "2.6", config: fewSpares("2.6")})
	f, partners := d.newFolders("*.x.test"), d.newAuthority("partners")
	ann := caller{shows: partners.issue("ann")}
	d.deploy(webApp("/api", 10000, "HAPROXY_0_VHOST", "*.x.test", "PACER_0_CLIENT_CA", "partners.pem", "HAPROXY_0_REDIRECT_TO_HTTPS", "true"), 1)
	d.deploy(webApp("/www", 10001, "HAPROXY_0_VHOST", "www.test"), 1)
	for why, content := range map[string][]byte{
		"is bad, as a PEM block is damaged":     partners.pem[:100],
		"is bad, as it lacks the root":          partners.sign("issuing", true).pem,
		"has a revocation list":                 slices.Concat(partners.pem, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: []byte("any")})),
		"has over 14000 bytes":                  bytes.Repeat(partners.pem, 30),
		"put the authority's certificate there": nil,
	} {
		d.save(f.authorities, "partners.pem", partners.pem)
		d.reconcile(f.flags()...)
		d.equal("the answer with a good file", "200 CN=ann", d.call("api.x.test", ann))
		file := d.save(f.authorities, "partners.pem", content)
		if content == nil {
			d.must(os.Remove(file))
		}
		d.says(d.reconcile(f.flags()...).Stdout, "bad-authority", "partners.pem", why)
		d.equal("the answer when the file "+why, "503", d.call("api.x.test", ann))
		d.awaitApp("/www", d.url(httpPort, "/"), "Host", "www.test")
	}
	d.start(f.flags()...)
	d.awaitLog("bad-authority")
	d.save(f.authorities, "partners.pem", partners.pem)
	d.awaitEqual("the answer with a good file", "200 CN=ann", d.callOn("api.x.test", "/", ann))
	d.awaitStatus(http.StatusMovedPermanently, d.url(httpPort, "/"), "Host", "api.x.test")

	d.awaitEmptyPlan(f.flags()...)
	d.steadily("as pacer restarts", d.callers("ann", "api.x.test", ann.shows), func() {
		d.must(d.sidecar.Stop())
		d.start(f.flags()...)
		d.awaitLists(2)
	})
	d.must(d.sidecar.Stop())
	d.says(d.once("plan", "--cert-dir", f.certificates).Stdout, "bad-authority", "partners.pem", "--ca-dir")
	d.says(d.once("plan", "--ca-dir", f.authorities).Stdout, "bad-authority", "--cert-dir")
	d.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: dataplaneapi.Releases()[0], Socket: d.haproxy.Socket()}).Address()
	d.says(d.once("reconcile", f.flags()...).Stdout, "bad-authority", "upgrade it to 3.2")
	d.equal("the answer over an API with no authorities", "503", d.call("api.x.test", ann))
}

func TestAWildcardAsksNothingUnderAnotherAppsHost(t *testing.T) {
	onEachTarget(t, nil, func(c *cluster, newApp appMaker) {
		f, partners := c.newFolders("*.x.test"), c.newAuthority("partners")
		c.save(f.authorities, "partners.pem", partners.pem)
		ann, eve := partners.issue("ann"), c.newAuthority("others").issue("eve")
		c.deploy(newApp("/api", 10000, "HAPROXY_0_VHOST", "*.x.test", "PACER_0_CLIENT_CA", "partners.pem"), 1)
		c.deploy(newApp("/www", 10001, "HAPROXY_0_VHOST", "www.test"), 1)
		d := &drill{cluster: c}
		d.start(f.flags()...)
		c.awaitEqual("the wildcard's answer", "200 CN=ann", c.callOn("www.x.test", "/", caller{shows: ann}))
		for _, step := range []struct{ host, toAnn, toEve string }{{"www.x.test", "200", "200"}, {"www.test", "200 CN=ann", "refused"}} {
			c.steadily("as the other app moves to "+step.host, c.callers("ann", "api.x.test", ann), func() {
				c.relabel("/www", "HAPROXY_0_VHOST", step.host)
				c.awaitEqual("the answer to a partner", step.toAnn, c.callOn("www.x.test", "/", caller{shows: ann}))
				c.awaitEqual("the answer to a stranger", step.toEve, c.callOn("www.x.test", "/", caller{shows: eve}))
				d.awaitEmptyPlan(f.flags()...)
			})
			if got := c.call("api.x.test", caller{shows: eve, name: "www.x.test"}); strings.HasPrefix(got, "200") {
				c.t.Errorf("under the other app's name, a stranger got %s", got)
			}
		}
	})
}
