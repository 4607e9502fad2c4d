package tasks

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

func TestAMovedAgentIsNoticedWithNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lastByte, moves atomic.Int32
		lastByte.Store(2)
		h := newHosts(func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, byte(lastByte.Load())})}, nil
		})
		defer h.Close()
		go h.Follow(t.Context(), func() { moves.Add(1) })
		h.await(t.Context(), "agent", time.Time{})
		time.Sleep(10 * time.Minute)
		equal(t, "moves at first", moves.Load(), 0)
		lastByte.Store(3)
		time.Sleep(41 * time.Second)
		equal(t, "moves", moves.Load(), 1)
		equal(t, "address", h.entry("agent", time.Time{}).addr.String(), "127.0.0.3")
	})
}

func TestNamesThatTimeOutHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waiting atomic.Int64
		tr := translator(t, func(ctx context.Context, host string) ([]netip.Addr, error) {
			if strings.HasPrefix(host, "good") {
				return []netip.Addr{netip.MustParseAddr("127.0.0.2")}, nil
			}
			waiting.Add(1)
			defer waiting.Add(-1)
			<-ctx.Done()
			return nil, ctx.Err()
		})
		// list reads an app on a good agent after one on many lost ones, and returns the time on the fake clock.
		list := func(good, lost string) time.Duration {
			r, start := tr.Begin(), time.Now()
			r.IsList = true
			bad := appWith("/bad")
			for i := range 2 * maxLookups {
				host := fmt.Sprintf(lost, i)
				bad.Tasks = append(bad.Tasks, running(host, host))
			}
			r.Add(bad)
			r.Add(appWith("/good", running(good, good)))
			apps, err := r.FinishList(t.Context(), false)
			if err != nil {
				t.Fatal(err)
			}
			equal(t, "servers and rechecks", fmt.Sprint(servers(apps...), apps[0].Recheck), "[good_80 127.0.0.2:1] true")
			return time.Since(start)
		}
		equal(t, "the first list", list("good1", "lost%d"), lookupTimeout)
		time.Sleep(2 * failureLife)
		equal(t, "while they are tried again", list("good2", "lost%d"), 0)
		synctest.Wait()
		equal(t, "retries under way", waiting.Load(), maxLookups)
		equal(t, "a later list with new names", list("good3", "other%d"), refreshPatience)
	})
}

func TestLookUps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		tr := translator(t, func(ctx context.Context, host string) ([]netip.Addr, error) {
			if host == "hangs" || broken.Load() {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			time.Sleep(time.Second)
			return []netip.Addr{netip.IPv6Loopback(), netip.MustParseAddr("127.0.0.9"), netip.MustParseAddr("::ffff:127.0.0.8")}, nil
		})
		read := func(wantTime time.Duration, hosts ...string) app.App {
			t.Helper()
			w, start := appWith("/a"), time.Now()
			for _, host := range hosts {
				w.Tasks = append(w.Tasks, running(host, host))
			}
			got := readApp(t, tr, w)
			equal(t, "time on the fake clock", time.Since(start), wantTime)
			return got
		}
		equal(t, "concurrent", servers(read(time.Second, "a", "b", "c")), slices.Repeat([]string{"a_80 127.0.0.8:1"}, 3))

		got := read(lookupTimeout, "a", "hangs")
		equal(t, "unresolved", states(t, got)+" "+codes(got.Problems), "a=serving hangs=unknown unresolved-host")
		equal(t, "port only", got.Services[0].Tasks[1].Addr, netip.AddrPortFrom(netip.Addr{}, 1))
		equal(t, "recheck", got.Recheck, true)

		broken.Store(true)
		for range 2 {
			time.Sleep(2 * addressLife)
			equal(t, "cached", states(t, read(0, "a", "hangs")), "a=serving hangs=unknown")
		}
	})
}

func TestNewTaskGetsItsAgentsNewAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var address, lookups, delay atomic.Int64
		tr := translator(t, func(context.Context, string) ([]netip.Addr, error) {
			lookups.Add(1)
			time.Sleep(time.Duration(delay.Load()))
			return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, byte(address.Load())})}, nil
		})
		// read moves the agent, and then reads an app whose last task is in the given state.
		read := func(tasks int, state string) string {
			address.Add(1)
			time.Sleep(time.Second)
			w := appWith("/a")
			for i := range tasks {
				w.Tasks = append(w.Tasks, running(fmt.Sprint(i), "agent"))
			}
			w.Tasks[tasks-1].State = state
			got := readApp(t, tr, w)
			return fmt.Sprint(got.Services[0].Tasks[tasks-1].Addr.Addr(), " after ", lookups.Load(), ", recheck ", got.Recheck)
		}
		delay.Store(int64(time.Millisecond))
		equal(t, "first", read(1, mt.Running), "127.0.0.1 after 1, recheck false")
		equal(t, "no task to add", read(2, mt.Staging), "127.0.0.1 after 1, recheck false")
		equal(t, "started", read(2, mt.Running), "127.0.0.3 after 2, recheck false")
		equal(t, "several added", read(9, mt.Running), "127.0.0.4 after 3, recheck false")

		delay.Store(int64(2 * time.Second))
		equal(t, "slow answer", read(10, mt.Running), "127.0.0.4 after 4, recheck true")
		equal(t, "still waiting", read(10, mt.Running), "127.0.0.4 after 4, recheck true")
		equal(t, "answered", read(10, mt.Running), "127.0.0.7 after 4, recheck false")
	})
}
