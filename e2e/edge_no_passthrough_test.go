package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/pacer/pacer/reconcile/app"
)

func TestWithoutTLSPassthrough(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newEdge(t, line, "--no-tls-passthrough", "--proxy-protocol")
		c.deploy(webApp("/any", 10012, "HAPROXY_0_VHOST", "*.edge.test"), 1)
		r := c.reconcile()
		c.expectProblem(r, "/through", app.ListenerOff, "through.edge.test", "--no-tls-passthrough")
		c.equal("problems", 1, len(r.Problems))
		c.equal("whether there is a loop", false, strings.Contains(c.command("show backend"), "pacer-to-https"))

		header := func(client string) string { return fmt.Sprintf("PROXY TCP4 %s 127.77.1.1 5000 443\r\n", client) }
		open, restricted, through := way{httpsPort, "open", true}, way{httpsPort, "staff", true}, way{httpsPort, "through", true}
		c.equal("what the app hears", fmt.Sprintf("[%s] [https] [%d]", visitor, httpsPort), c.dial(open, visitor, "").forwarded())
		c.equal("what it hears through the balancer", "["+visitor+"] [https] [443]", c.dial(open, outer, header(visitor)).forwarded())
		c.equal("the staff's status", http.StatusOK, c.dial(restricted, outer, header(staff)).status())
		c.equal("a visitor's status", http.StatusForbidden, c.dial(restricted, outer, header(visitor)).status())
		c.equal("the status for passthrough", http.StatusServiceUnavailable, c.dial(through, staff, "").status())
		status, answer := c.dial(way{10011, "through", true}, staff, "").get("/")
		c.equal("the answer at its service port", "200 /through", fmt.Sprint(status, " ", answer.App))
	})
}
