package e2e

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// lasting returns a certificate that ends in some days. Its key is RSA, unless bits is 0.
func (c *cluster) lasting(days, bits int, hosts ...string) []byte {
	c.t.Helper()
	var key crypto.Signer
	var err error
	if bits == 0 {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	} else {
		key, err = rsa.GenerateKey(rand.Reader, bits)
	}
	c.must(err)
	certificate, err := haproxytest.CertificateWith(key, time.Now().AddDate(0, 0, days), hosts...)
	c.must(err)
	return certificate
}

// uncheckableMismatch returns a certificate with an Ed448 key, which only HAProxy can tell is not its own.
func (c *cluster) uncheckableMismatch() []byte {
	leaf, _ := pem.Decode(c.newCertificate("mismatch.test"))
	key := append([]byte("\x30\x47\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x71\x04\x3b\x04\x39"), make([]byte, 57)...)
	return append(pem.EncodeToMemory(leaf), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
}

func (c *cluster) expectShown(port uint16, want map[string][]byte) {
	c.t.Helper()
	for host, certificate := range want {
		if !c.shows(port, host, certificate) {
			c.t.Errorf("port %d shows another certificate for %q, or none", port, host)
		}
	}
}

func TestAnExpiredWildcardYieldsToAnotherKeyType(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c, dir := &cluster{t: t}, t.TempDir()
		want := map[string][]byte{"shop.old.test": c.lasting(90, 2048, "shop.old.test"), "other.old.test": c.lasting(-1, 0, "*.old.test")}
		c.save(dir, "shop.pem", want["shop.old.test"])
		c.save(dir, "wildcard.pem", want["other.old.test"])
		c = newCluster(t, setup{line: line, config: append(fewSpares(line), "--cert-dir", dir)})
		c.expectShown(httpsPort, want)

		want["cart.old.test"] = c.lasting(90, 2048, "cart.old.test")
		c.save(dir, "cart.pem", want["cart.old.test"])
		c.deploy(webApp("/open", openPort), 1)
		c.reconcile("--cert-dir", dir)
		c.expectShown(httpsPort, want)
	})
}

// loadsFile fails unless HAProxy would start with a file as its certificate.
func (c *cluster) loadsFile(line, file string) {
	c.t.Helper()
	dir := haproxytest.Dir(c.t)
	c.save(dir, "check.cfg", fmt.Appendf(nil, "frontend check\n  timeout client 1s\n  bind 127.0.0.1:1 ssl crt %s\n", file))
	_, err := haproxytest.Check(haproxytest.Options{Line: line, Dir: dir, Mounts: []string{filepath.Dir(file)}})
	c.must(err)
}

// Each file is first given to HAProxy itself, so that the list holds only what it really loads.
func TestWhatHAProxyLoadsFromAFileIsServed(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c, dir := newCluster(t, setup{line: line, config: fewSpares(line)}), t.TempDir()
		old := string(c.newCertificate("old.test"))
		want := map[string][]byte{}
		c.must(os.Mkdir(filepath.Join(dir, "sub"), 0o755))
		for name, save := range map[string]func(leaf, key string) string{
			"windows.pem":   func(leaf, key string) string { return strings.ReplaceAll("\ufeff"+leaf+"\ufeff"+key, "\n", "\r\n") },
			"copied.pem":    func(leaf, key string) string { return leaf + strings.TrimSpace(key) + "\x1a" },
			"commented.pem": func(leaf, key string) string { return "#" + strings.ReplaceAll(old, "\n", "\n#") + "\n" + leaf + key },
			"sub/noted.pem": func(leaf, key string) string { return "from -----BEGIN on:\n" + key + leaf + "-----\n" },
			"a.pem.ecdsa":   func(leaf, key string) string { return leaf + key },
		} {
			host := fmt.Sprintf("h%d.test", len(want))
			want[host] = c.lasting(6, 0, host)
			leaf, key := pem.Decode(want[host])
			c.save(dir, name, []byte(save(string(pem.EncodeToMemory(leaf)), string(key))))
			c.loadsFile(line, filepath.Join(dir, name))
		}
		_, spare := pem.Decode([]byte(old))
		c.save(dir, "spare.pem", spare)
		c.save(dir, "sub/empty.pem", nil)
		c.deploy(webApp("/open", openPort), 1)
		c.equal("problems", 0, len(c.reconcile("--cert-dir", dir).codes()))
		c.expectShown(httpsPort, want)
	})
}

func TestCertificatesAtTheEdge(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c, dir := &cluster{t: t}, t.TempDir()
		flags := []string{"--cert-dir", dir, "--default-cert", "lb.pem"}
		want := map[string][]byte{"": c.lasting(90, 0, "lb.test"), "shop.test": c.lasting(90, 0, "shop.test"), "gone.test": c.lasting(-1, 0, "shop.test", "gone.test")}
		want["unknown.test"] = want[""]
		c.save(dir, "lb.pem", want[""])
		c.save(dir, "shop-1.pem", want["gone.test"])
		c.save(dir, "shop-2.pem", want["shop.test"])
		c.save(dir, "shop-rsa.pem", c.lasting(1, 2048, "shop.test"))
		c.save(dir, "weak.pem", c.lasting(400, 1024, "shop.test"))
		c = newCluster(t, setup{line: line, config: append([]string{"--dataplane", "--spare-backends", "4"}, flags...), mutable: []string{"pacer-*.pem"}})
		c.expectShown(httpsPort, want)

		c.deploy(webApp("/port", 10000, "HAPROXY_0_SSL_CERT", "x.pem"), 1)
		c.deploy(webApp("/bare", 10001, "HAPROXY_0_VHOST", "bare.test,shop.test", "HAPROXY_0_REDIRECT_TO_HTTPS", "true"), 1)
		r := c.reconcile(flags...)
		c.equal("certificates added to those of the start", 0, r.kinds()[haproxy.OpAddCertificate])
		c.equal("problems", []string{" bad-certificate", " certificate-expired", " certificate-expiring", "/bare no-certificate"}, r.codes())
		c.expectProblem(r, "", app.BadCertificate, "weak.pem", "HAProxy refuses")
		c.expectProblem(r, "/bare", app.NoCertificate, "bare.test")
		c.expectShown(10000, want)
		conn, err := tls.Dial("tcp", netip.AddrPortFrom(c.addr, httpsPort).String(), &tls.Config{
			ServerName: "shop.test", InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256},
		})
		c.must(err)
		c.equal("the key for a client that knows only RSA", x509.RSA, conn.ConnectionState().PeerCertificates[0].PublicKeyAlgorithm)
		conn.Close()
		c.says(c.pacer.Run(append([]string{"doctor"}, c.args(flags)...)...).Stdout, "lb.pem: ECDSA for lb.test, until 20", "the default", "expired on")

		// The older file is given to HAProxy first, so only a filter keeps it from the name.
		renew := func() {
			want[""], want["gone.test"] = c.lasting(90, 0, "lb.test"), c.lasting(-1, 0, "shop.test", "gone.test")
			want["unknown.test"], want["shop.test"] = want[""], c.lasting(90, 0, "shop.test")
			c.save(dir, "lb.pem", want[""])
			c.save(dir, "shop-1.pem", want["gone.test"])
			c.save(dir, "shop-2.pem", want["shop.test"])
		}
		if release, has := map[string]string{"3.2": "3.2.15", "3.4": "3.4.2"}[line]; has {
			overAPI := *c
			overAPI.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: release, Socket: c.haproxy.Socket()}).Address()
			renew()
			c.expectProblem(overAPI.reconcile(flags...), "", app.BadCertificate, "weak.pem", "HAProxy refuses")
			c.expectShown(httpsPort, want)
		}
		// Neither a transaction that a killed pacer has left, nor one that fails, may block the others.
		c.command("new ssl cert pacer-cert.left.pem")
		c.says(c.command("set ssl cert pacer-cert.left.pem <<\n%s", want[""]), "Transaction created")
		c.save(dir, "a-mismatch.pem", c.uncheckableMismatch())
		renew()
		sidecar := c.run(append(flags, "--listen", netip.AddrPortFrom(c.addr, adminPort).String())...)
		c.awaitEqual("the warm folder's default", string(want[""]), func() string {
			saved, _ := os.ReadFile(filepath.Join(c.dir, "pacer-default.pem"))
			return string(saved)
		})
		// The old shop-1.pem goes only in the pass that follows the refusal of its rival, weak.pem.
		c.awaitShown(true, httpsPort, "gone.test", want["gone.test"])
		c.expectShown(httpsPort, want)
		c.expectShown(10000, want)
		c.awaitLog(sidecar, "inconsistencies between private key and certificate")
		admin := c.dial(way{port: adminPort}, visitor, "")
		_, metrics := admin.get("/metrics")
		c.says(metrics.URI, `pacer_certificate_expiry_timestamp_seconds{file="shop-rsa.pem"`, `pacer_certificate_renew_by_timestamp_seconds{file="shop-rsa.pem"`)
		c.must(sidecar.Stop())

		c.save(dir, "lb.pem", c.lasting(90, 1024, "lb.test"))
		c.expectProblem(c.reconcile(flags...), "", app.BadCertificate, "lb.pem", "HAProxy refuses")
		c.expectShown(httpsPort, want)
		c.must(c.haproxy.NoReload())
		c.must(c.haproxy.Restart())
		c.expectShown(httpsPort, want)

		c.equal("the status with an empty folder", 3, c.once("reconcile", "--cert-dir", t.TempDir()).Status)
		c.expectShown(httpsPort, want)
		live, renewed := t.TempDir(), c.lasting(90, 0, "shop.test")
		leaf, key := pem.Decode(renewed)
		authority, _ := pem.Decode(c.newCertificate("authority.test"))
		c.must(os.Mkdir(filepath.Join(live, "shop"), 0o755))
		c.save(live, "shop/cert.pem", pem.EncodeToMemory(leaf))
		c.save(live, "shop/chain.pem", pem.EncodeToMemory(authority))
		c.save(live, "shop/fullchain.pem", append(pem.EncodeToMemory(leaf), pem.EncodeToMemory(authority)...))
		c.save(live, "shop/privkey.pem", key)
		flags = []string{"--cert-dir", live, "--default-cert", "shop/cert.pem"}
		c.equal("the status when most certificates would go", 3, c.once("reconcile", flags...).Status)
		c.expectShown(httpsPort, map[string][]byte{"gone.test": want["gone.test"]})
		c.equal("problems with certbot's folder", []string{"/bare no-certificate"}, c.reconcile(append(flags, "--force")...).codes())
		c.expectShown(httpsPort, map[string][]byte{"shop.test": renewed, "": renewed, "gone.test": renewed})
	})
}
