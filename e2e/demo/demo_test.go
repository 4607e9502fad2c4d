package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
)

func TestDemo(t *testing.T) {
	s, shown := playDemo(t, zookeeper.Start)
	if s.zookeeper == nil {
		machine.Require(t, zookeeper.ErrMissing)
	}
	for _, want := range []string{
		`! removals are held`, `(?s) 0 failed, ([5-9]|1[0-5]) went to /cart-next.*PACER_SHARE=25.* 0 failed, (2\d|30) went to /cart-next`, `(?s)/cart-next failed \d+ of .* 0 failed, 0 went to /cart-next`,
	} {
		if !regexp.MustCompile(want).MatchString(shown) {
			t.Errorf("nothing matches %q in:\n%s", want, shown)
		}
	}
	for _, member := range s.zookeeper.Members {
		if member.Mode(t.Context()) != "" {
			t.Errorf("ZooKeeper still runs on %s", member.Addr)
		}
	}
}

func TestDemoWithoutZooKeeper(t *testing.T) {
	_, shown := playDemo(t, func(context.Context, zookeeper.Options) (*zookeeper.Ensemble, error) {
		return nil, zookeeper.ErrMissing
	})
	if !strings.Contains(shown, "its scenes are left out") || strings.Contains(shown, "quorum") {
		t.Errorf("want the scenes to be left out, and to be told so:\n%s", shown)
	}
}

// playDemo checks what every showing must have, and returns the screen.
func playDemo(t *testing.T, startZooKeeper func(context.Context, zookeeper.Options) (*zookeeper.Ensemble, error)) (*stage, string) {
	t.Helper()
	if machine.CheckLinux() == nil { // Otherwise all showings have the same address.
		t.Parallel()
	}
	_, err := haproxytest.Newest()
	machine.Require(t, err)
	pacer, err := rig.Build(".", t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	s := &stage{pacer: pacer, pause: 100 * time.Millisecond, startZooKeeper: startZooKeeper}
	var screen strings.Builder
	s.narrator = &narrator{out: &screen}
	shown := func() string {
		s.mu.Lock()
		defer s.mu.Unlock()
		return screen.String()
	}

	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, s, true) }()
	_ = rig.Await(5*time.Minute, func() error {
		if len(ended) == 0 && !strings.Contains(shown(), "status page") {
			return errors.New("still playing")
		}
		return nil
	})
	tryInvitations(t, shown())
	interrupt()
	if err := <-ended; err != nil {
		t.Fatalf("%v\n%s", err, shown())
	}

	for _, want := range []string{
		`\+ add-backend +blog_10001`, `~ remove-server +shop_10000`, `full reads, 0 operations`,
		`as ops:guess +401\n.* as ops:demo +200`, `(as ops:demo +200\n.*){3}as ops:demo +429`,
		`(?s)requests: [1-9]\d* failed.*! ejecting an outlier: it failed \d+ of .*requests: 0 failed`,
		`- remove-backend +blog_10001`, `requests +[1-9]\d+\n`, `failures +0\n`, `reloads +0\n`,
	} {
		if !regexp.MustCompile(want).MatchString(shown()) {
			t.Errorf("nothing matches %q in:\n%s", want, shown())
		}
	}
	if _, err := os.Stat(filepath.Dir(s.haproxy.Socket())); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder is left: %v", err)
	}
	for _, url := range []string{s.url(httpPort), s.url(statusPort), s.marathon.URL} {
		if _, err := rig.Get(url); err == nil {
			t.Errorf("%s still answers", url)
		}
	}
	return s, shown()
}

// tryInvitations makes the requests that the demo suggests.
func tryInvitations(t *testing.T, shown string) {
	t.Helper()
	requests := regexp.MustCompile(`(?:curl|status page:) (?:-H '(.*): (.*)' )?(http\S+)`).FindAllStringSubmatch(shown, -1)
	if len(requests) != 4 {
		t.Errorf("want three curl commands and a page, got %q", requests)
	}
	for _, request := range requests {
		var headers []string
		if request[1] != "" {
			headers = request[1:3]
		}
		if reply, err := rig.Get(request[3], headers...); err != nil || reply.Status != http.StatusOK {
			t.Errorf("%s: status %d, error %v", request[0], reply.Status, err)
		}
	}
}

func TestABadTotalFailsTheDemo(t *testing.T) {
	good := totals{Totals: rig.Totals{Requests: 100}, operations: 10}
	if err := good.report(&narrator{out: io.Discard}); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*totals){
		"0 requests":    func(sum *totals) { sum.Requests = 0 },
		"1 failures":    func(sum *totals) { sum.Failures++ },
		"1 misrouted":   func(sum *totals) { sum.Misrouted++ },
		"1 reloads":     func(sum *totals) { sum.reloads++ },
		"1 streams cut": func(sum *totals) { sum.streamCut = io.EOF },
		"has changed":   func(sum *totals) { sum.reloadProof = errors.New("a file has changed") },
	} {
		bad := good
		spoil(&bad)
		if err := bad.report(&narrator{out: io.Discard}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}
