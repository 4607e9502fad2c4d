package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

// authority issues certificates. Its chain is what their holders must send besides their own.
type authority struct {
	c           *cluster
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	pem         []byte
	chain       [][]byte
	// age dates the certificates that it signs back. They last a month.
	age time.Duration
}

func (c *cluster) newAuthority(name string) *authority { return (&authority{c: c}).sign(name, true) }

// sign returns a root if the authority is empty.
func (a *authority) sign(name string, isAuthority bool) *authority {
	return a.signWithKeyID(name, isAuthority, nil)
}

func (a *authority) signWithKeyID(name string, isAuthority bool, keyID []byte) *authority {
	a.c.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	a.c.must(err)
	start := time.Now().Add(-a.age)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotBefore: start.Add(-time.Hour), NotAfter: start.AddDate(0, 1, 0),
		IsCA: isAuthority, BasicConstraintsValid: true, SubjectKeyId: keyID,
	}
	parent, signer := template, key
	if a.key != nil {
		parent, signer = a.certificate, a.key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	a.c.must(err)
	signed := &authority{c: a.c, key: key, pem: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
	signed.certificate, err = x509.ParseCertificate(der)
	a.c.must(err)
	if a.key != nil {
		signed.chain = append([][]byte{der}, a.chain...)
	}
	return signed
}

// forge returns a certificate whose chain is good, but which names another authority's key as its issuer's.
func (a *authority) forge(name string, other *authority) *tls.Certificate {
	return a.signWithKeyID("forger", true, other.certificate.SubjectKeyId).issue(name)
}

func (a *authority) issue(name string) *tls.Certificate {
	leaf := a.sign(name, false)
	return &tls.Certificate{Certificate: leaf.chain, PrivateKey: leaf.key}
}

// folders are those of --cert-dir and --ca-dir.
type folders struct{ certificates, authorities string }

// newFolders has one certificate for some hosts, and no authority.
func (c *cluster) newFolders(hosts ...string) folders {
	f := folders{c.t.TempDir(), c.t.TempDir()}
	c.save(f.certificates, "site.pem", c.newCertificate(hosts...))
	return f
}

func (f folders) flags() []string {
	return []string{"--cert-dir", f.certificates, "--ca-dir", f.authorities}
}

// onEachTarget runs a test over the socket of each line, and over a Data Plane API that has certificates.
// The test gets a function that makes apps, which on HAProxy 3.0 are pods.
func onEachTarget(t *testing.T, config []string, test func(c *cluster, newApp appMaker)) {
	t.Parallel()
	for _, each := range []struct{ line, api string }{{"2.6", ""}, {"3.0", ""}, {"3.2", ""}, {"3.4", ""}, {"3.2", "3.2.15"}} {
		t.Run(strings.TrimSpace(each.line+" "+each.api), func(t *testing.T) {
			t.Parallel()
			s := setup{line: each.line, config: append([]string{"--spare-backends", "16"}, config...)}
			c := newCluster(t, s)
			if each.api != "" {
				c.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: each.api, Socket: c.haproxy.Socket()}).Address()
			}
			test(c, func(id string, port int, labels ...string) marathontest.App {
				app := webApp(id, port, append(labels, "HAPROXY_0_PORT", strconv.Itoa(port))...)
				if each.line == "3.0" {
					app.Pod, app.Ports = true, []marathontest.Port{{}}
				}
				return app
			})
		})
	}
}

type appMaker func(id string, port int, labels ...string) marathontest.App

// steadily repeats some questions while a change is made, and demands that each gets one answer throughout.
func (c *cluster) steadily(what string, questions map[string]func() string, change func()) {
	c.t.Helper()
	var clients sync.WaitGroup
	askers, done := map[string]*asker{}, make(chan struct{})
	for name, ask := range questions {
		a := &asker{}
		askers[name] = a
		a.note(ask())
		clients.Go(func() {
			for !isClosed(done) {
				a.note(ask())
			}
			a.note(ask())
		})
	}
	func() {
		defer clients.Wait()
		defer close(done)
		change()
	}()
	for name, a := range askers {
		if len(a.answers) != 1 || !strings.HasPrefix(a.answers[0], "200") {
			c.t.Errorf("%s, %s got %q", what, name, a.answers)
		}
	}
}

// startWarm gives a new HAProxy only what the folder has.
func (c *cluster) startWarm() {
	c.t.Helper()
	c.must(c.haproxy.NoReload())
	c.must(c.haproxy.Restart())
}

func TestAnAuthoritysEndIsAnnounced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	f := c.newFolders("api.test")
	c.deploy(webApp("/api", 10000, "HAPROXY_0_VHOST", "api.test", "PACER_0_CLIENT_CA", "ca.pem"), 1)
	c.deploy(webApp("/vault", 10001, "PACER_0_TASK_CA", "ca.pem"), 1)
	aged := func(days int) []byte {
		return (&authority{c: c, age: time.Duration(days) * 24 * time.Hour}).sign("root", true).pem
	}
	for code, content := range map[app.Code][]byte{app.CertificateExpiring: aged(27), app.CertificateExpired: aged(40)} {
		c.save(f.authorities, "ca.pem", content)
		r := c.once("plan", f.flags()...)
		c.expectProblem(r, "/api", code, "ca.pem")
		c.expectProblem(r, "/vault", code, "ca.pem")
		c.save(f.authorities, "ca.pem", append(aged(0), content...))
		c.equal("the problems with a successor", []string(nil), c.once("plan", f.flags()...).codes())
	}
}
