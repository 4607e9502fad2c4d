// Package statsd sends counters and timers to a StatsD server, without ever making its caller wait.
package statsd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/wake"
)

const (
	// interval is the least time between two batches.
	interval    = time.Second
	sendTimeout = 2 * time.Second
	// maxPacket fits in an Ethernet frame.
	maxPacket = 1432
	// maxTimings is how many timings one batch holds. Later ones are dropped.
	maxTimings = 1000
)

var validPrefix = regexp.MustCompile(`^[\w.-]*$`)

// Client batches what it is told. A nil client discards it.
type Client struct {
	address, prefix string
	wake            wake.Signal

	mu      sync.Mutex
	counts  map[string]int
	timings []string
}

// New checks the address and the prefix, and makes no connection.
func New(address, prefix string) (*Client, error) {
	address, prefix = strings.TrimSpace(address), strings.Trim(strings.TrimSpace(prefix), ".")
	_, port, _ := net.SplitHostPort(address)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return nil, errors.New("StatsD's address must be host:port, such as 127.0.0.1:8125")
	}
	if len(prefix) > 200 || !validPrefix.MatchString(prefix) {
		return nil, errors.New("the StatsD prefix may hold up to 200 letters, digits and . _ -")
	}
	if prefix != "" {
		prefix += "."
	}
	return &Client{address: address, prefix: prefix, wake: wake.NewSignal(), counts: map[string]int{}}, nil
}

// Count adds to a counter.
func (c *Client) Count(name string, n int) {
	if c == nil || n == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[name] += n
	c.wake.Raise()
}

// Time adds a sample to a timer.
func (c *Client) Time(name string, d time.Duration) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.timings) < maxTimings {
		c.timings = append(c.timings, fmt.Sprintf("%s%s:%d|ms", c.prefix, name, d.Milliseconds()))
	}
	c.wake.Raise()
}

// Run sends batches until ctx ends, and then a last one. A batch that cannot be sent is lost.
func (c *Client) Run(ctx context.Context, log zerolog.Logger) {
	for failing := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-c.wake:
			err := c.send(c.take())
			if err != nil && !failing {
				log.Warn().Err(err).Msg("sending to StatsD failed")
			} else if err == nil && failing {
				log.Info().Msg("sending to StatsD works again")
			}
			failing = err != nil
		}
		wake.Sleep(ctx, interval)
	}
	_ = c.send(c.take())
}

func (c *Client) take() (lines []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.counts)) {
		lines = append(lines, fmt.Sprintf("%s%s:%d|c", c.prefix, name, c.counts[name]))
	}
	lines, c.timings = append(lines, c.timings...), nil
	clear(c.counts)
	c.wake.Clear()
	return lines
}

// send dials for each batch, so that it follows a name that moves.
func (c *Client) send(lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	conn, err := net.DialTimeout("udp", c.address, sendTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.SetDeadline(time.Now().Add(sendTimeout))
	for len(lines) > 0 && err == nil {
		packet := []byte(lines[0])
		for lines = lines[1:]; len(lines) > 0 && len(packet)+1+len(lines[0]) <= maxPacket; lines = lines[1:] {
			packet = append(append(packet, '\n'), lines[0]...)
		}
		_, err = conn.Write(packet)
	}
	return err
}
