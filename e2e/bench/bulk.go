package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// harmless matches the commands that change nothing in HAProxy. Any other counts as a change.
var harmless = regexp.MustCompile(`^(show |get |set severity-output |prompt\b|quit\b|\n)`)

// recordChanges runs "pacer reconcile" through a relay, and returns the changing commands that it sent.
func (s *scene) recordChanges(c *cluster, p *proxy) ([]byte, error) {
	socket := filepath.Join(p.dir, "relay.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	var (
		relays  sync.WaitGroup
		mu      sync.Mutex
		changes []byte
	)
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() {
				sent := relay(client, p.Socket())
				mu.Lock()
				defer mu.Unlock()
				for line := range bytes.Lines(sent) {
					if !harmless.Match(line) {
						changes = append(changes, line...)
					}
				}
			})
		}
	})
	err = errors.Join(s.runPacer(reconcileArgs(c, socket)...), listener.Close())
	relays.Wait()
	return changes, errors.Join(err, p.confirmTotal(s.size.tasks()))
}

// relay returns all that the client sent. A failure here shows as the client's.
func relay(client net.Conn, socket string) []byte {
	defer client.Close()
	server, err := net.DialTimeout("unix", socket, patience)
	if err != nil {
		return nil
	}
	var replies sync.WaitGroup
	defer replies.Wait()
	defer server.Close()
	replies.Go(func() { _, _ = io.Copy(client, server) })
	var sent bytes.Buffer
	_, _ = io.Copy(server, io.TeeReader(client, &sent))
	return sent.Bytes()
}

func countLines(text []byte) float64 { return float64(bytes.Count(text, []byte("\n"))) }

// measurePass times all of "pacer reconcile" on an HAProxy that is in step.
func measurePass(s *scene) error {
	c := s.newCluster()
	p, err := s.emptyProxy()
	if err != nil {
		return err
	}
	if err := s.runPacer(reconcileArgs(c, p.Socket())...); err != nil {
		return err
	}
	changes, err := s.recordChanges(c, p)
	if err != nil {
		return err
	}
	r := s.row(passRow)
	r.series(changingName, count).add(countLines(changes))
	return interleave(entrant{s.share(30), func() error {
		used, err := s.timePacer(reconcileArgs(c, p.Socket())...)
		if err == nil {
			r.series(timeName, milliseconds).addTime(used.Wall)
			r.series(peakName, mebibytes).add(used.PeakMiB)
		}
		return err
	}})
}

// measureFill times all of "pacer reconcile" on an empty HAProxy, reading Marathon included. Beside
// it are the same commands from memory, and a start from the warm folder.
func measureFill(s *scene) error {
	c := s.newCluster()
	p, err := s.emptyProxy()
	if err != nil {
		return err
	}
	commands, err := s.recordChanges(c, p)
	if err != nil {
		return err
	}
	warm, err := s.warmProxy(c)
	if err != nil {
		return err
	}

	r := s.row(fillRow)
	filling := func(name string, p *proxy, empty func() error, fill func() (time.Duration, error)) entrant {
		times := r.series(name, milliseconds)
		return entrant{s.share(25), func() error {
			if err := empty(); err != nil {
				return err
			}
			took, err := fill()
			if err := errors.Join(err, p.confirmTotal(s.size.tasks())); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			times.addTime(took)
			return nil
		}}
	}
	err = interleave(
		filling("pacer", p, func() error { return s.restartEmpty(p) }, func() (time.Duration, error) {
			used, err := s.timePacer(reconcileArgs(c, p.Socket())...)
			return used.Wall, err
		}),
		filling(bareName, p, func() error { return s.restartEmpty(p) }, func() (time.Duration, error) {
			socket, err := openPrompt(p.Socket())
			if err != nil {
				return 0, err
			}
			defer socket.Close()
			return timed(func() error { return socket.send(commands) })
		}),
		filling("start from the folder", warm, warm.Crash, func() (time.Duration, error) { return timed(warm.Restart) }),
	)
	r.series("commands", count).add(countLines(commands))
	return err
}

// restartEmpty takes away what pacer has saved.
func (s *scene) restartEmpty(p *proxy) error {
	if err := os.Remove(filepath.Join(p.dir, "pacer-state")); err != nil {
		return err
	}
	return errors.Join(s.runPacer("config", "--update", "--out", p.dir), p.Restart(), p.confirmTotal(0))
}

func timed(do func() error) (time.Duration, error) {
	began := time.Now()
	err := do()
	return time.Since(began), err
}

// warmProxy returns an HAProxy whose folder holds the whole cluster, with no pacer beside it.
func (s *scene) warmProxy(c *cluster) (*proxy, error) {
	p, err := s.emptyProxy()
	if err != nil {
		return nil, err
	}
	sidecar := &contender{name: "pacer", cluster: c, proxies: []*proxy{p}}
	if err := s.launchPacer(sidecar, "--haproxy", p.Socket()); err != nil {
		return nil, err
	}
	err = rig.Await(patience, func() error {
		text, err := os.ReadFile(filepath.Join(p.dir, "90-pacer-backends.cfg"))
		if n := bytes.Count(text, []byte(" server ")); err == nil && n != s.size.tasks() {
			err = fmt.Errorf("the warm folder has %d servers, want %d", n, s.size.tasks())
		}
		return err
	})
	return p, errors.Join(err, sidecar.process.Kill())
}
