package e2e

import (
	"crypto/tls"
	"slices"
	"strings"
	"sync"
	"testing"
)

// stall begins a handshake, which stops when HAProxy asks for a certificate. Finish ends it, and returns the
// answers on that connection and in a resumed session.
func (c *cluster) stall(host string, shows *tls.Certificate) (finish func() []string) {
	c.t.Helper()
	asked, released, first := make(chan struct{}), make(chan struct{}), make(chan string, 1)
	release := sync.OnceFunc(func() { close(released) })
	c.t.Cleanup(release)
	ask := c.callOn(host, "/", caller{shows: shows, sessions: &anySession{}, stall: sync.OnceFunc(func() {
		close(asked)
		<-released
	})})
	go func() { first <- ask() }()
	select {
	case <-asked:
	case answer := <-first:
		c.t.Fatalf("%s asks for no certificate, and answers %s", host, answer)
	}
	return func() []string {
		release()
		return []string{<-first, ask()}
	}
}

func TestAHandshakeThatSpansAChangeOfAuthority(t *testing.T) {
	onEachTarget(t, nil, func(c *cluster, newApp appMaker) {
		f, first, second, other := c.newFolders("*.x.test"), c.newAuthority("first"), c.newAuthority("second"), c.newAuthority("other")
		c.save(f.authorities, "partners.pem", first.pem)
		c.save(f.authorities, "others.pem", other.pem)
		c.deploy(newApp("/api", 10000, "HAPROXY_0_VHOST", "api.x.test", "PACER_0_CLIENT_CA", "partners.pem"), 1)
		c.deploy(newApp("/rest", 10001, "HAPROXY_0_VHOST", "*.x.test", "PACER_0_CLIENT_CA", "others.pem"), 1)
		c.reconcile(f.flags()...)
		trust := func(authorities ...[]byte) func() {
			return func() { c.save(f.authorities, "partners.pem", slices.Concat(authorities...)) }
		}
		moveTo := func(host string) func() { return func() { c.relabel("/api", "HAPROXY_0_VHOST", host) } }
		ann, bob, eve := first.issue("ann"), second.issue("bob"), other.issue("eve")
		// This one sends an intermediate, which is in no file.
		ida := first.sign("issuing", true).issue("ida")

		for _, step := range []struct {
			what              string
			changes           []func()
			admitted, refused *tls.Certificate
		}{
			{"a root is added", []func(){trust(first.pem, second.pem)}, ida, nil},
			{"a root is removed", []func(){trust(second.pem)}, bob, ann},
			{"a root is replaced, and another added", []func(){trust(first.pem), trust(first.pem, other.pem)}, nil, bob},
			{"the host falls to a wildcard", []func(){moveTo("api.test")}, eve, ann},
			{"the host is taken from a wildcard", []func(){trust(first.pem), moveTo("api.x.test")}, nil, eve},
		} {
			pending := map[*tls.Certificate]func() []string{}
			for _, shows := range []*tls.Certificate{step.admitted, step.refused} {
				if shows != nil {
					pending[shows] = c.stall("api.x.test", shows)
				}
			}
			for _, change := range step.changes {
				change()
				c.reconcile(f.flags()...)
			}
			for shows, finish := range pending {
				answers, mayEnter := finish(), shows == step.admitted
				if slices.ContainsFunc(answers, func(answer string) bool { return strings.HasPrefix(answer, "200") != mayEnter }) {
					c.t.Errorf("as %s, a client who may enter (%t) got %q", step.what, mayEnter, answers)
				}
			}
		}

		// A client of the wildcard, whose issuer is in no file, has been here before.
		oli := other.sign("issuing", true).issue("oli")
		resume := c.callOn("www.x.test", "/", caller{shows: oli, sessions: &anySession{}})
		c.equal("the answer under the wildcard", "200 CN=oli", resume())
		finish := c.stall("www.x.test", oli)
		moveTo("api.test")()
		c.reconcile(f.flags()...)
		c.equal("the answers as another host falls to the wildcard", slices.Repeat([]string{"200 CN=oli"}, 3), append(finish(), resume()))
		c.equal("the plan", 0, len(c.once("plan", f.flags()...).Operations))
	})
}
