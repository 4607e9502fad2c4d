package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile/haproxy"
)

func (z *zkDrill) draining() {
	url := z.ensemble.URL() + z.registry
	expect := func(status int, want string, args ...string) {
		z.t.Helper()
		got := z.pacer.Run(append(args, "--zk", url)...)
		if got.Status != status || !strings.Contains(got.Stdout+got.Stderr, want) {
			z.t.Fatalf("%v: got %+v, want status %d and %q", args, got, status, want)
		}
	}
	marathon := "--marathon=" + z.marathon.URLs[0]
	tasks := z.deploy(webApp("/web", 10000), 1)
	drained := tasks[0]
	z.start("--zk", url)
	z.awaitAnswersFrom(drained)
	stream, err := rig.OpenStream(netip.AddrPortFrom(z.addr, 10000), "web.test")
	z.must(err)
	defer stream.Close()

	z.t.Log("the last task is refused, or else kept until there is another")
	expect(1, "/web with no task to serve", "drain", drained.ID, marathon)
	expect(0, "Nothing is drained", "drain", "--list")
	end := z.flawlessTraffic("/web", 10000)
	expect(0, "is drained until pacer undrain", "drain", drained.ID, "--reason", "a slow\ndisk")
	z.awaitLog("drain-last-task")
	other := z.grow("/web")
	z.awaitAnswersFrom(other)
	z.must(stream.Ping())
	expect(0, "a slow disk", "drain", "--list")
	expect(0, "an operator drained", "explain", "/web", marathon, "--haproxy", z.target)

	z.t.Log("a restart of pacer gives it no request")
	z.must(z.sidecar.Stop())
	z.start("--zk", url)
	z.awaitLists(2)
	if z.logged(drained, haproxy.OpEnableServer) > 0 {
		z.t.Error("the drained task was enabled")
	}
	expect(0, "has ended", "undrain", strings.ToUpper(drained.ID))
	z.awaitAnswersFrom(drained, other)
	end()
	expect(1, "there is no drain", "undrain", drained.ID)

	z.t.Log("an agent is drained by force, for a while")
	expect(0, other.ID, "drain", drained.Listing().Host, "--force", "--for", "1h", marathon)
	z.awaitRefusal(10000)
	expect(0, "is drained", "drain", drained.Listing().Host, "--force", "--for", "1s")
	z.awaitApp("/web", z.url(10000, "/"))
}

// awaitAnswersFrom waits until a round of requests reaches these tasks of /web, and no other.
func (z *zkDrill) awaitAnswersFrom(tasks ...*rig.Task) {
	z.t.Helper()
	want := map[string]bool{}
	for _, task := range tasks {
		want[task.ID] = true
	}
	z.await(func() error {
		got := map[string]bool{}
		for range 8 {
			reply, err := rig.Get(z.url(10000, "/"))
			if err != nil {
				return err
			}
			got[reply.Answer.Task] = true
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("%v answer, want %v", got, want)
		}
		return nil
	})
}
